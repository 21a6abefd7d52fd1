// Line charts. A line is {label, pen, points, thin, dotted}, and a point {x, y, low, high, non_finite},
// whose y is null if it has no finite value.

// Beyond eight, dashes tell lines apart.
const pen = index => ({
  colour: `var(--c${index % 8})`,
  dashes: ["", "6 3", "2 3"][Math.floor(index / 8) % 3],
});
const GREY = {colour: "var(--faint)", dashes: ""};

const stroke = (line, d) =>
  svg("path", {d, class: line.thin ? "line thin" : "line", "stroke-dasharray": line.pen.dashes});
const key = line =>
  svg(
    "svg",
    {class: "key", viewBox: "0 0 24 10", style: `color: ${line.pen.colour}`},
    stroke(line, "M0 5H24"),
    line.dotted && svg("circle", {class: "dot", cx: 12, cy: 5, r: 3.2}),
  );
const legend = lines =>
  html(
    "div",
    {class: "legend"},
    lines.map(line =>
      html("span", {}, key(line), named(line.label), line.value && html("b", {}, line.value)),
    ),
  );

// Multiples of 1, 2 or 5 times a power of ten, which enclose the range.
function roundTicks(low, high, wanted, finest = 0) {
  const rough = Math.max((high - low) / wanted, finest),
    power = 10 ** Math.floor(Math.log10(rough));
  const step = power * [1, 2, 5, 10].find(factor => factor * power >= 0.8 * rough);
  const first = Math.floor(low / step + 1e-9),
    last = Math.ceil(high / step - 1e-9);
  return Array.from({length: last - first + 1}, (_, i) => (first + i) * step);
}

function logTicks(low, high, wanted) {
  const first = Math.floor(Math.log10(low)),
    last = Math.ceil(Math.log10(high));
  const decades = Math.log10(high / low),
    every = Math.ceil(decades / wanted);
  if (decades < 0.7) return roundTicks(low, high, wanted);
  const factors = 3 * decades <= wanted + 2 ? [1, 2, 5] : 2 * decades <= wanted + 2 ? [1, 3] : [1];
  return Array.from({length: last - first + 1}, (_, i) => first + i)
    .filter(power => power % every === 0)
    .flatMap(power => factors.map(factor => Number(`${factor}e${power}`)));
}

// `position` goes from 0 to 1 along the axis. A tight one ends at the data, and not at a tick.
function axis(low, high, wanted, {log, tight, finest} = {}) {
  if (high - low <= Math.max(1e-9 * Math.abs(high), log ? 0 : 1e-290)) {
    const margin = Math.max(Math.abs(high) / 10, finest || 0) || 1;
    [low, high] = [low >= 0 ? Math.max(low - margin, 0) : low - margin, high + margin];
  }
  let ticks = log ? logTicks(low, high, wanted) : roundTicks(low, high, wanted, finest);
  if (!log && !tight) [low, high] = [ticks[0], ticks.at(-1)];
  const scale = log ? Math.log : value => value,
    pad = log ? 0.03 : 0;
  const position = value =>
    pad + ((1 - 2 * pad) * (scale(value) - scale(low))) / (scale(high) - scale(low));
  ticks = ticks.filter(tick => position(tick) > -1e-6 && position(tick) < 1 + 1e-6);
  return {ticks, position};
}

// All in one notation.
function tickLabels(ticks) {
  const sizes = ticks.filter(Boolean).map(Math.abs);
  if (least(sizes) < 1e-3 || most(sizes) >= 1e15)
    return ticks.map(tick => (tick ? exponential(Number(tick.toPrecision(10))) : "0"));
  return ticks.map(tick => (most(sizes) < 1e4 ? number : amount)(tick, 10));
}

// Joins neighbours until there are no more than `room`: their mean, and the span of their values.
function thinned(points, room) {
  const size = Math.ceil(points.length / room),
    groups = [];
  for (let i = 0; i < points.length; i += size) {
    const group = points.slice(i, i + size),
      known = group.filter(point => point.y !== null);
    groups.push({
      x: total(group.map(point => point.x)) / group.length,
      y: known.length ? total(known.map(point => point.y)) / known.length : null,
      low: least(known.map(point => point.low)),
      high: most(known.map(point => point.high)),
      non_finite: total(group.map(point => point.non_finite)),
    });
  }
  return groups;
}

function unbrokenStretches(points) {
  const stretches = [[]];
  for (const point of points)
    if (point.y === null) stretches.push([]);
    else stretches.at(-1).push(point);
  return stretches.filter(stretch => stretch.length);
}

function drawLine(line, left, top) {
  const path = (points, value) =>
    points.map(point => `${left(point.x).toFixed(1)} ${top(point[value]).toFixed(1)}`).join("L");
  const spacing = (left(line.points.at(-1).x) - left(line.points[0].x)) / line.points.length;
  const marks = unbrokenStretches(line.points).map(stretch => [
    stretch.some(point => point.high > point.low) &&
      svg("path", {
        class: "band",
        d: `M${path(stretch, "high")}L${path([...stretch].reverse(), "low")}Z`,
      }),
    stroke(line, `M${path(stretch, "y")}`),
    (stretch.length === 1 || (line.dotted && spacing > 9)) &&
      stretch.map(point =>
        svg("circle", {class: "dot", cx: left(point.x), cy: top(point.y), r: 3.2}),
      ),
  ]);
  const crosses = line.points
    .filter(point => point.non_finite)
    .map(point => `M${left(point.x).toFixed(1)} 5m-3 -3l6 6m0 -6l-6 6`)
    .join("");
  return svg(
    "g",
    {style: `color: ${line.pen.colour}`},
    marks,
    crosses && svg("path", {class: "line", d: crosses}),
  );
}

function followPointer(plot, drawing, lines, left, bottom, xText) {
  const cursor = svg("line", {class: "cursor", y1: 0, y2: bottom}),
    tip = html("div", {class: "tip"});
  drawing.onpointerleave = () => [cursor, tip].forEach(element => element.remove());
  drawing.onpointermove = event => {
    const at = event.clientX - drawing.getBoundingClientRect().left;
    const distance = point => Math.abs(left(point.x) - at);
    const nearest = points => points.reduce((a, b) => (distance(b) < distance(a) ? b : a));
    const found = lines.map(line => nearest(line.points)),
      x = nearest(found).x;
    const reaches = points => left(points[0].x) - 20 < at && at < left(points.at(-1).x) + 20;
    tip.replaceChildren(
      html("div", {class: "muted"}, xText(x)),
      ...lines.flatMap((line, i) =>
        reaches(line.points) || found[i].x === x
          ? html("div", {}, key(line), named(line.label), html("b", {}, number(found[i].y)))
          : [],
      ),
    );
    drawing.append(fill(cursor, {x1: left(x), x2: left(x)}, []));
    plot.append(tip);
    const start = at > plot.clientWidth / 2 ? at - 14 - tip.offsetWidth : at + 14;
    tip.style.left = `${Math.max(0, Math.min(start, plot.clientWidth - tip.offsetWidth))}px`;
  };
}

const finiteValues = (lines, value) =>
  lines.flatMap(line => line.points.filter(point => point.y !== null).map(point => point[value]));

// `chart` is {title, lines, height, log, fromZero, whole, x: {title, tick, text, finest}, yTitle}.
function drawChart(plot, chart) {
  const width = plot.clientWidth,
    height = Math.min(chart.height, 0.95 * width),
    bottom = height - 38;
  const lines = chart.lines
    .filter(line => line.points.length)
    .map(line => (chart.whole ? line : {...line, points: thinned(line.points, width / 5)}));
  const xs = chart.lines.flatMap(line => line.points.map(point => point.x));
  const lows = finiteValues(lines, "low"),
    highs = finiteValues(lines, "high");
  const y = axis(
    lows.length ? Math.min(least(lows), chart.fromZero && !chart.log ? 0 : Infinity) : 0,
    highs.length ? most(highs) : 1,
    Math.round(height / 55),
    {log: chart.log},
  );
  const labels = tickLabels(y.ticks);
  const start =
    10 + 7 * most(labels.map(label => label.length).concat(2)) + (chart.yTitle ? 18 : 0);
  const x = axis(
    least(xs) < most(xs) / 2 ? 0 : least(xs),
    most(xs),
    Math.max(2, (width - start) / 85),
    {tight: true, finest: chart.x.finest},
  );
  const left = value => start + x.position(value) * (width - start - 12);
  const top = value => bottom - y.position(value) * (bottom - 14);

  const drawing = svg(
    "svg",
    {viewBox: `0 0 ${width} ${height}`, role: "img", "aria-label": chart.title},
    lows.length > 0 &&
      y.ticks.map((tick, i) => [
        svg("line", {class: "rule", x1: start, x2: width - 12, y1: top(tick), y2: top(tick)}),
        svg("text", {x: start - 8, y: top(tick) + 4, "text-anchor": "end"}, labels[i]),
      ]),
    x.ticks.map(tick => [
      svg("line", {class: "rule", x1: left(tick), x2: left(tick), y1: 14, y2: bottom + 4}),
      svg("text", {x: left(tick), y: bottom + 18, "text-anchor": "middle"}, chart.x.tick(tick)),
    ]),
    svg(
      "text",
      {x: (start + width - 12) / 2, y: height - 3, "text-anchor": "middle"},
      chart.x.title,
    ),
    chart.yTitle &&
      svg(
        "text",
        {transform: `translate(10 ${bottom / 2}) rotate(-90)`, "text-anchor": "middle"},
        chart.yTitle,
      ),
    lines.map(line => drawLine(line, left, top)),
  );
  plot.replaceChildren(drawing);
  followPointer(
    plot,
    drawing,
    lines.filter(line => line.label),
    left,
    bottom,
    chart.x.text,
  );
}

// A plot is drawn at its real width, so that its text keeps its size.
const plots = new Map();

function drawPlots() {
  for (const [plot, chart] of plots)
    if (plot.isConnected) drawChart(plot, chart);
    else plots.delete(plot);
}

function plotOf(chart) {
  const plot = html("div", {class: "plot"});
  plots.set(plot, chart);
  return plot;
}

function chartCard(chart) {
  const plot = plotOf(chart),
    lows = finiteValues(chart.lines, "low");
  const span = least(lows) > 0 ? most(finiteValues(chart.lines, "high")) / least(lows) : 0;
  const non_finite = total(chart.lines.flatMap(line => line.points.map(point => point.non_finite)));
  chart.log = Boolean(chart.suitsLog) && span > 8;
  const element = card(
    chart.title,
    plot,
    chart.legend && legend(chart.lines),
    non_finite > 0 &&
      remark(
        `× marks ${plural(non_finite, "value")} that ${non_finite > 1 ? "were" : "was"} NaN or infinite.`,
      ),
  );
  if (span > 1.5)
    element.firstChild.append(
      toggle("log scale", chart.log, log => drawChart(plot, Object.assign(chart, {log}))),
    );
  return element;
}
