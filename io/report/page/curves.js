// The curves of all runs. They share one x axis, one zoom and one smoothing.

const USUAL_LOG_EVERY = 50;

function horizontalAxis(byTime) {
  if (!byTime)
    return {
      name: "step",
      unit: 1,
      title: "step",
      finest: 1,
      tick: x => amount(x, 10),
      text: x => `step ${count(x)}`,
    };
  const longest = most(runs.map(run => reached(run, "seconds")));
  const [unit, title] =
    longest > 7200 ? [3600, "hours"] : longest > 180 ? [60, "minutes"] : [1, "seconds"];
  return {name: "seconds", unit, title, tick: x => number(x, 10), text: x => duration(x * unit)};
}

// A run's last line may cover a single short batch, whose noise would look like a trend.
function withoutShortEnd(points) {
  const [before, last] = points.slice(-2);
  if (!last || last.y === null || before.y === null || 2 * last.weight > before.weight)
    return points;
  const x = (before.x * before.weight + last.x * last.weight) / (before.weight + last.weight);
  return [
    ...points.slice(0, -2),
    {...joined([before, last]), x, steps: before.steps && [before.steps[0], last.steps[1]]},
  ];
}

// A centred moving average, which does not lag. It narrows towards the start, where a loss falls
// fastest. The band keeps the values as they were.
function smoothed(points, reach) {
  return points.map(point => {
    const near = Math.min(reach, point.x - points[0].x) * (1 + 1e-9);
    let sum = 0,
      weight = 0;
    for (const other of points)
      if (other.y !== null && Math.abs(other.x - point.x) <= near) {
        sum += other.y * other.weight;
        weight += other.weight;
      }
    return point.y === null || !weight ? point : {...point, y: sum / weight};
  });
}

// How many steps each training line covers. A forked run's first line does not begin at step 1.
function stepsCovered(run) {
  const steps = run.train.get("step")?.mean || [];
  const gaps = steps.slice(1).map((step, i) => step - steps[i]);
  const period = Number(run.summary?.keys["train.log_every"] ?? USUAL_LOG_EVERY);
  return [Math.min(steps[0], most([period, ...gaps])), ...gaps].map(gap => Math.max(gap, 1));
}

// A mean of steps lies in their middle. At their end it would lag behind the validation loss.
function pointsOf(run, split, name, x) {
  const series = run[split].get(name),
    peaks = (split === "train" && run.train.get(`${name}_max`)) || series,
    xs = run[split].get(x.name)?.mean || [];
  if (!series) return [];
  const weights = split === "train" && stepsCovered(run);
  const areMeans = weights && name !== "lr" && run.train.has("loss_max") && !series.low;
  const middle = i =>
    x.name === "step" ? xs[i] - (weights[i] - 1) / 2 : (xs[i] + (xs[i - 1] ?? xs[i])) / 2;
  const bounded = value => Math.max(-1e290, Math.min(value, 1e290)); // so that sums stay finite
  return xs
    .map((at, i) => ({
      x: (areMeans ? middle(i) : at) / x.unit,
      y: series.mean[i] === null ? null : bounded(series.mean[i]),
      low: bounded((series.low || series.mean)[i]),
      high: bounded((peaks.high || peaks.mean)[i] ?? (series.high || series.mean)[i]),
      weight: weights ? weights[i] : 1,
      steps: areMeans && x.name === "step" && [at - weights[i] + 1, at],
      non_finite: series.non_finite[i],
    }))
    .filter((point, i) => xs[i] !== null && (point.y !== null || point.non_finite));
}

// From the exact scores of best.h5, since a point of a long log is a mean.
function bestPoint(run, name, x) {
  const step = run.summary?.best.step,
    value = run.scores?.[name];
  if (step !== run.scored_step || !isNumber(value)) return null;
  const distances = run.validation.get("step").mean.map(each => Math.abs(each - step));
  const seconds = run.validation.get("seconds")?.mean[distances.indexOf(least(distances))];
  return pointAt(x.name === "step" ? step : seconds / x.unit, value);
}

// Alone, a run's two splits have a colour each. Otherwise each run has one, and training is thin.
function linesOf(name, view, x, isSmoothed = true) {
  const line = (run, split) => {
    const isValidation = split === "validation",
      title = isValidation ? "validation" : "training";
    let points = pointsOf(run, split, name, x);
    if (isSmoothed && !isValidation) points = withoutShortEnd(points);
    if (isSmoothed && view.window) points = smoothed(points, view.window / 2);
    return {
      points,
      title,
      dotted: isValidation,
      thin: !isAlone && !isValidation && runs.some(other => other.validation.has(name)),
      best: isValidation && bestPoint(run, name, x),
      pen: isAlone ? pen(Number(isValidation)) : run.pen,
      label: isAlone ? title : `${run.name}: ${title}`,
    };
  };
  return ["train", "validation"]
    .filter(split => view[split])
    .flatMap(split => runs.map(run => line(run, split)))
    .filter(({points}) => points.length);
}

function legendOf(lines) {
  const neutral = {colour: "var(--muted)", dashes: ""};
  const splits = distinct(lines.map(line => line.title)).map(title => ({
    ...lines.find(line => line.title === title),
    ...(!isAlone && {pen: neutral}),
    label: title,
  }));
  const best = lines.some(line => line.best) && {
    isRing: true,
    pen: isAlone ? pen(1) : neutral,
    label: isAlone ? `best.h5, step ${count(runs[0].scored_step)}` : "best.h5",
  };
  const names = isAlone ? [] : runs.map(run => ({pen: run.pen, label: run.name}));
  return [...names, ...splits, ...(best ? [best] : [])];
}

const hasConstantRate = run =>
  distinct(["mean", "low", "high"].flatMap(part => run.train.get("lr")?.[part] || [])).length <= 1;

// From 0, unless all runs are forks that begin late.
function wholeRange(x) {
  const xs = runs.flatMap(run =>
    ["train", "validation"].flatMap(split => pointsOf(run, split, x.name, x)),
  );
  const first = least(xs.map(point => point.x)),
    last = most(runs.map(run => reached(run, x.name))) / x.unit;
  return [first < last / 2 ? 0 : Math.min(first, last), last];
}

function curveCards(view, zoom) {
  const x = horizontalAxis(view.byTime);
  const range = view.range || wholeRange(x);
  const falls = name =>
    runs.some(run => run.validation.get(name)?.last < run.validation.get(name)?.first);
  const terms = distinct(
    runs.flatMap(run => [...run.train.keys(), ...run.validation.keys()]),
  ).filter(name => name.startsWith("loss/"));
  const loss = (title, name) => {
    const lines = linesOf(name, view, x);
    return {title, lines, suitsLog: true, legend: legendOf(lines)};
  };
  const cards = charts =>
    charts
      .filter(chart => chart?.lines?.length)
      .map(chart => chartCard({height: 220, x, range, zoom, ...chart}, view.logs));
  const others = cards([
    ...terms.map(name => loss(name, name)),
    ...metrics
      .filter(name => !terms.includes(name))
      .map(name => ({
        title: name,
        lines: linesOf(name, {...view, train: false}, x),
        suitsLog: falls(name),
      })),
    !runs.every(hasConstantRate) && {
      title: "Learning rate",
      lines: linesOf("lr", view, x, false),
      fromZero: true,
    },
    {title: "Examples/s", lines: linesOf("examples_per_second", view, x), fromZero: true},
  ]);
  return [
    cards([{...loss("Loss", "loss"), height: 320}]),
    html("div", {class: [2, 4].includes(others.length) ? "grid pairs" : "grid"}, others),
  ];
}

function curveRemarks() {
  const hasMeans = runs.some(run => run.train.has("loss_max") && most(stepsCovered(run)) > 1);
  const old = runs.filter(run => run.train.has("loss") && !run.train.has("loss_max"));
  const rates = distinct(runs.map(run => run.train.get("lr")?.last)).filter(isNumber);
  return remark(
    hasMeans && "A training point is the mean of the steps around it. ",
    old.length > 0 &&
      `In the log of ${old.map(run => run.name).join(", ")}, each training loss is of a single batch. `,
    html(
      "span",
      {class: "of-bands"},
      "A band spans the values that a line averages, up to the largest loss of any step. ",
    ),
    runs.every(hasConstantRate) &&
      rates.length > 0 &&
      `The learning rate is constant: ${rates.map(each => number(each)).join(", ")}.`,
  );
}

function curves() {
  if (runs.every(run => !run.train.size && !run.validation.size))
    return section("Curves", note("No step has been logged yet."));
  const view = {train: true, validation: true, byTime: false, range: null, logs: new Map()};
  const charts = html("div", {class: "stack"}),
    width = html("output");
  const slider = html("input", {type: "range", max: 20, value: 0, "aria-label": "Smoothing"});
  const reset = html("button", {type: "button"}, "Reset zoom");

  // The slider goes up to a fifth of the longest run, in ever larger strides.
  const update = changes => {
    const x = horizontalAxis(Object.assign(view, changes).byTime);
    const length = most(runs.map(run => reached(run, x.name)));
    const window = (length / 5) * (slider.value / 20) ** 2;
    view.window = window / x.unit;
    width.textContent = !window
      ? "off"
      : view.byTime
        ? duration(window)
        : plural(Math.ceil(window), "step");
    reset.disabled = !view.range;
    refill(
      charts,
      curveCards(view, range => update({range})),
    );
    if (charts.isConnected) drawPlots(charts);
  };
  slider.oninput = () => update({});
  reset.onclick = () => update({range: null});
  update({});
  const controls = html(
    "div",
    {class: "controls"},
    checkbox("training", true, train => update({train})),
    checkbox("validation", true, validation => update({validation})),
    menu("x axis", ["steps", "time"], 0, chosen => update({byTime: chosen > 0, range: null})),
    html("label", {class: "control"}, "smoothing", slider, width),
    html("span", {class: "control end"}, "Drag across a chart to zoom", reset),
  );
  return section("Curves", controls, charts, curveRemarks());
}
