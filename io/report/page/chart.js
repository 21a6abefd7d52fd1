// Line charts. A line is {label, pen, points, thin, dotted, best}, and a point {x, y, low, high,
// weight, non_finite}, whose y is null if it has no finite value. `best` is a point to mark.

// Beyond eight, dashes tell lines apart.
const pen = index => ({
  colour: `var(--c${index % 8})`,
  dashes: ["", "6 3", "2 3"][Math.floor(index / 8) % 3],
});
const GREY = {colour: "var(--faint)", dashes: ""};

const stroke = (line, d) =>
  svg("path", {d, class: line.thin ? "line thin" : "line", "stroke-dasharray": line.pen.dashes});
const ring = (cx, cy) => svg("circle", {class: "best", cx, cy, r: 6});
const key = line =>
  svg(
    "svg",
    {class: "key", viewBox: "0 0 24 10", style: `color: ${line.pen.colour}`},
    line.isRing ? ring(12, 5) : stroke(line, "M0 5H24"),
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
  if (decades < 1) return roundTicks(low, high, wanted);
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

const pointAt = (x, y) => ({x, y, low: y, high: y, weight: 1, non_finite: 0});

// Their weighted mean, and the span of their values.
function joined(points) {
  const known = points.filter(point => point.y !== null),
    weight = total(known.map(point => point.weight));
  return {
    x: total(points.map(point => point.x)) / points.length,
    y: known.length ? total(known.map(point => point.y * (point.weight / weight))) : null,
    low: least(known.map(point => point.low)),
    high: most(known.map(point => point.high)),
    weight,
    non_finite: total(points.map(point => point.non_finite)),
  };
}

function thinned(points, room) {
  const size = Math.ceil(points.length / room);
  if (size <= 1) return points;
  return Array.from({length: Math.ceil(points.length / size)}, (_, i) =>
    joined(points.slice(i * size, (i + 1) * size)),
  );
}

// A line that leaves the range is cut at its edge.
function within(points, [low, high]) {
  const cut = (a, b, x) => {
    if (!b || a.y === null || b.y === null || !(a.x < x && x < b.x)) return [];
    const blend = name => a[name] + ((b[name] - a[name]) * (x - a.x)) / (b.x - a.x);
    return [{...pointAt(x, blend("y")), low: blend("low"), high: blend("high"), isCut: true}];
  };
  return points.flatMap((point, i) => [
    ...(low <= point.x && point.x <= high ? [point] : []),
    ...cut(point, points[i + 1], low),
    ...cut(point, points[i + 1], high),
  ]);
}

function unbrokenStretches(points) {
  const stretches = [[]];
  for (const point of points)
    if (point.y === null) stretches.push([]);
    else stretches.at(-1).push(point);
  return stretches.filter(stretch => stretch.length);
}

function drawLine(line, {left, top}) {
  const path = (points, value) =>
    points.map(point => `${left(point.x).toFixed(1)} ${top(point[value]).toFixed(1)}`).join("L");
  const spacing = (left(line.points.at(-1).x) - left(line.points[0].x)) / line.points.length;
  const marks = unbrokenStretches(line.points).map(stretch => [
    stretch.some(point => point.high > point.y || point.low < point.y) &&
      svg("path", {
        class: "band",
        d: `M${path(stretch, "high")}L${path([...stretch].reverse(), "low")}Z`,
      }),
    stroke(line, `M${path(stretch, "y")}`),
    (stretch.length === 1 || (line.dotted && spacing > 9)) &&
      stretch
        .filter(point => !point.isCut)
        .map(point => svg("circle", {class: "dot", cx: left(point.x), cy: top(point.y), r: 3.2})),
  ]);
  const crosses = line.points
    .filter(point => point.non_finite)
    .map(point => `M${left(point.x).toFixed(1)} 5m-3 -3l6 6m0 -6l-6 6`)
    .join("");
  return svg(
    "g",
    {style: `color: ${line.pen.colour}`, role: "img", "aria-label": line.label || ""},
    marks,
    line.best && ring(left(line.best.x), top(line.best.y)),
    crosses && svg("path", {class: "line", d: crosses}),
  );
}

// Beside the pointer, on the side that has more room.
function showTip(plot, tip, at, rows) {
  plot.append(refill(tip, rows));
  const start = at > plot.clientWidth / 2 ? at - 14 - tip.offsetWidth : at + 14;
  tip.style.left = `${Math.max(0, Math.min(start, plot.clientWidth - tip.offsetWidth))}px`;
}

const tipRow = (label, value) => html("div", {}, label, html("b", {}, value));

function followPointer(plot, {drawing, left, bottom, pointer}, lines, xText) {
  const cursor = svg("line", {class: "cursor", y1: 0, y2: bottom}),
    tip = html("div", {class: "tip"});
  drawing.addEventListener("pointerleave", () => [cursor, tip].forEach(each => each.remove()));
  drawing.addEventListener("pointermove", event => {
    const [at] = pointer(event),
      distance = point => Math.abs(left(point.x) - at);
    const nearest = points => points.reduce((a, b) => (distance(b) < distance(a) ? b : a));
    const found = lines.map(line => nearest(line.points)),
      {x} = nearest(found);
    const place = ({x, steps}) =>
        steps && steps[0] < steps[1] ? `steps ${steps.map(count).join(" to ")}` : xText(x),
      heading = place(nearest(found));
    const reaches = points => left(points[0].x) - 20 < at && at < left(points.at(-1).x) + 20;
    const rows = lines.map((line, i) => {
      const where = found[i].x !== x && html("span", {class: "muted"}, `, ${place(found[i])}`);
      const isShown = reaches(line.points) || !where;
      return isShown && tipRow([key(line), named(line.label), where], number(found[i].y));
    });
    drawing.append(fill(cursor, {x1: left(x), x2: left(x)}, []));
    showTip(plot, tip, at, [html("div", {class: "muted"}, heading), rows]);
  });
}

// Dragging gives `zoom` a range, and a double click gives it null.
function allowZoom({drawing, bottom, pointer, valueAt}, zoom) {
  const selection = svg("rect", {class: "selection", y: 14, height: bottom - 14});
  let from = null;
  drawing.classList.add("zooms");
  drawing.ondblclick = () => zoom(null);
  drawing.onpointerdown = event => {
    if (event.button !== 0) return;
    [from] = pointer(event);
    drawing.setPointerCapture(event.pointerId);
  };
  drawing.onpointermove = event => {
    const [to] = pointer(event);
    if (from !== null)
      drawing.append(fill(selection, {x: Math.min(from, to), width: Math.abs(to - from)}, []));
  };
  drawing.onpointerup = drawing.onpointercancel = event => {
    const ends = [from, pointer(event)[0]].sort((a, b) => a - b).map(valueAt);
    const isDrag = from !== null && Math.abs(pointer(event)[0] - from) > 5;
    from = null;
    selection.remove();
    if (isDrag && event.type === "pointerup" && ends[0] < ends[1]) zoom(ends);
  };
}

// Fills a plot with the axes for some values. `left` and `top` then give a value's pixel.
function drawAxes(plot, chart, xs, ys) {
  const width = plot.clientWidth,
    height = Math.min(chart.height, 0.95 * width),
    bottom = height - 38;
  const span = values => (values.length ? [least(values), most(values)] : [0, 1]);
  const y = axis(...span(ys), Math.round(height / 55), {
    log: chart.log,
    finest: chart.yFinest,
    tight: chart.isSquare,
  });
  const labels = tickLabels(y.ticks);
  const start =
    10 + 7 * most(labels.map(label => label.length).concat(2)) + (chart.yTitle ? 18 : 0);
  const length = width - start - 12;
  const x = axis(...span(xs), Math.max(2, length / (chart.x.tick ? 85 : 60)), {
    tight: true,
    finest: chart.x.finest,
  });
  const xLabels = chart.x.tick ? x.ticks.map(tick => chart.x.tick(tick)) : tickLabels(x.ticks);
  const left = value => start + x.position(value) * length;
  const top = value => bottom - y.position(value) * (bottom - 14);
  const text = (attributes, content) =>
    svg("text", {"text-anchor": "middle", ...attributes}, content);
  const drawing = svg(
    "svg",
    {viewBox: `0 0 ${width} ${height}`, role: "figure", "aria-label": chart.title},
    ys.length > 0 &&
      y.ticks.map((tick, i) => [
        svg("line", {class: "rule", x1: start, x2: width - 12, y1: top(tick), y2: top(tick)}),
        text({class: "y", x: start - 8, y: top(tick), "text-anchor": "end", dy: 4}, labels[i]),
      ]),
    x.ticks.map((tick, i) => [
      svg("line", {class: "rule", x1: left(tick), x2: left(tick), y1: 14, y2: bottom + 4}),
      text({class: "x", x: left(tick), y: bottom + 18}, xLabels[i]),
    ]),
    text({x: start + length / 2, y: height - 3}, chart.x.title),
    chart.yTitle && text({transform: `translate(10 ${bottom / 2}) rotate(-90)`}, chart.yTitle),
  );
  plot.replaceChildren(drawing);
  const pointer = event => {
    const box = drawing.getBoundingClientRect();
    return [event.clientX - box.left, event.clientY - box.top];
  };
  const [first, last] = span(xs);
  const valueAt = pixel =>
    first + (last - first) * Math.min(Math.max((pixel - start) / length, 0), 1);
  return {drawing, left, top, bottom, pointer, valueAt};
}

const finiteValues = lines =>
  lines
    .flatMap(line => [...line.points, ...(line.best ? [line.best] : [])])
    .flatMap(point => (point.y === null ? [] : [point.low, point.y, point.high]));

// `chart` is {title, lines, height, log, fromZero, whole, x: {title, tick, text, finest}, yTitle,
// range, zoom}.
function drawChart(plot, chart) {
  const xs = chart.lines.flatMap(line => line.points.map(point => point.x));
  const range = chart.range || [least(xs) < most(xs) / 2 ? 0 : least(xs), most(xs)];
  const room = chart.whole ? Infinity : plot.clientWidth / 5;
  const lines = chart.lines
    .map(line => ({
      ...line,
      points: thinned(within(line.points, range), room),
      best: line.best && within([line.best], range)[0],
    }))
    .filter(line => line.points.length);
  const ys = finiteValues(lines);
  if (ys.length && chart.fromZero && !chart.log) ys.push(0);
  const axes = drawAxes(plot, chart, range, ys);
  axes.drawing.append(...lines.map(line => drawLine(line, axes)));
  const labelled = lines
    .map(line => ({...line, points: line.points.filter(point => !point.isCut)}))
    .filter(line => line.label && line.points.length);
  if (labelled.length) followPointer(plot, axes, labelled, chart.x.text);
  if (chart.zoom) allowZoom(axes, chart.zoom);
}

// A plot is drawn at its real width, so that its text keeps its size.
const plots = new Map();

function drawPlots(parent = document) {
  for (const [plot, draw] of plots)
    if (!plot.isConnected) plots.delete(plot);
    else if (parent.contains(plot)) draw();
}

function plotOf(chart, draw = drawChart) {
  const plot = html("div", {class: "plot"});
  plots.set(plot, () => draw(plot, chart));
  return plot;
}

// `logs` keeps the reader's choice of a scale for each title, while cards are made anew.
function chartCard(chart, logs = new Map()) {
  const plot = plotOf(chart),
    ys = finiteValues(chart.lines);
  const span = least(ys) > 0 ? most(ys) / least(ys) : 0;
  const non_finite = total(chart.lines.flatMap(line => line.points.map(point => point.non_finite)));
  chart.log = span > 1.5 && (logs.get(chart.title) ?? (Boolean(chart.suitsLog) && span > 8));
  const element = card(
    chart.title,
    plot,
    chart.legend && legend(chart.legend),
    non_finite > 0 &&
      remark(
        `× marks ${plural(non_finite, "value")} that ${non_finite > 1 ? "were" : "was"} NaN or infinite.`,
      ),
  );
  const rescale = log => {
    logs.set(chart.title, (chart.log = log));
    drawChart(plot, chart);
  };
  if (span > 1.5) element.firstChild.append(checkbox("log scale", chart.log, rescale));
  return element;
}
