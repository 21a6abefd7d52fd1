// A regression's sample: predicted against true, and its residuals. A point is {truth, error,
// predicted, index}.

const HISTOGRAM_BINS = 30,
  LARGEST_ERRORS = 5;

const samplePoints = (head, column) =>
  column.truth.flatMap((truth, i) => {
    const error = column.errors[i];
    if (truth === null || error === null) return [];
    return [{truth, error, predicted: truth + error, index: head.indices[i]}];
  });

// The chart names the members `across` and `up` of its points. `isSquare` gives both one range.
function drawScatter(plot, chart) {
  const {points, across, up, isSquare} = chart;
  const [xs, ys] = [across, up].map(name => points.map(point => point[name]));
  const all = isSquare ? [...xs, ...ys] : xs,
    margin = (most(all) - least(all)) / 30;
  const ends = [least(all) - margin, most(all) + margin];
  const axes = drawAxes(plot, chart, ends, isSquare ? ends : [...ys, 0]);
  const {drawing, left, top} = axes;
  const [x1, x2] = ends,
    [y1, y2] = isSquare ? ends : [0, 0];
  const pixels = points.map(point => [left(point[across]), top(point[up])]);
  const r = points.length > 300 ? 2 : 3;
  fill(drawing, {}, [
    pixels.map(([x, y]) => svg("circle", {class: "point", cx: x.toFixed(1), cy: y.toFixed(1), r})),
    svg("line", {class: "guide", x1: left(x1), x2: left(x2), y1: top(y1), y2: top(y2)}),
  ]);

  const tip = html("div", {class: "tip"}),
    mark = ring(0, 0);
  drawing.onpointerleave = () => [mark, tip].forEach(each => each.remove());
  drawing.onpointermove = event => {
    const [x, y] = axes.pointer(event);
    const distances = pixels.map(pixel => Math.hypot(pixel[0] - x, pixel[1] - y));
    const nearest = distances.indexOf(least(distances)),
      point = points[nearest];
    drawing.append(fill(mark, {cx: pixels[nearest][0], cy: pixels[nearest][1]}, []));
    showTip(plot, tip, x, [
      html("div", {class: "muted"}, `index ${point.index}`),
      tipRow("true", number(point.truth)),
      tipRow("predicted", number(point.predicted)),
      tipRow("error", number(point.error)),
    ]);
  };
}

function drawHistogram(plot, chart) {
  const errors = chart.points.map(point => point.error);
  const {ticks: edges} = axis(least(errors), most(errors), HISTOGRAM_BINS);
  const counts = edges.slice(1).map(() => 0);
  for (const error of errors) {
    const above = edges.findIndex(edge => edge > error);
    counts[above < 0 ? counts.length - 1 : Math.max(above - 1, 0)]++;
  }
  const {drawing, left, top} = drawAxes(plot, chart, edges, [0, ...counts]);
  const bar = (n, i) =>
    svg(
      "rect",
      {
        class: "bin",
        x: left(edges[i]),
        y: top(n),
        width: 0.92 * (left(edges[i + 1]) - left(edges[i])),
        height: top(0) - top(n),
      },
      svg("title", {}, `${count(n)} from ${number(edges[i])} to ${number(edges[i + 1])}`),
    );
  drawing.append(...counts.map(bar));
}

function scatterCards(head, column, name) {
  const points = samplePoints(head, column),
    lost = column.truth.filter(isNumber).length - points.length;
  const plotted = (title, draw, xTitle, more) =>
    card(title, plotOf({title, points, height: 300, x: {title: xTitle}, ...more}, draw));
  const residual = "predicted − true";
  return [
    lost > 0 && note(`${count(lost)} of the predictions drawn here are NaN or infinite.`),
    points.length > 0 &&
      html(
        "div",
        {class: "grid thirds"},
        plotted("Predicted against true", drawScatter, `true ${name}`, {
          across: "truth",
          up: "predicted",
          isSquare: true,
          yTitle: `predicted ${name}`,
        }),
        plotted("Residuals", drawScatter, `predicted ${name}`, {
          across: "predicted",
          up: "error",
          yTitle: residual,
        }),
        plotted("Histogram of residuals", drawHistogram, residual, {yTitle: "count", yFinest: 1}),
      ),
  ];
}

function largestErrorsCard(head, column, name) {
  const rows = samplePoints(head, column)
    .sort((a, b) => Math.abs(b.error) - Math.abs(a.error))
    .slice(0, LARGEST_ERRORS)
    .map(({index, truth, predicted, error}) => [
      String(index),
      ...[truth, predicted, error].map(value => number(value)),
    ]);
  const headings = ["Index", "true", "predicted", "error"];
  return rows.length > 0 && card(`Largest errors in ${name}`, table(headings, rows));
}
