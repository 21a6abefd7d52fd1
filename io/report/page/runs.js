// The page: an overview, curves and times of all runs, and then the details of each.

const PHASES = [
  ["compute_seconds", "compute"],
  ["communication_seconds", "communication"],
  ["data_seconds", "data"],
  ["update_seconds", "update"],
];
const NO_METRICS = ["step", "epoch", "seconds", "loss", "examples"];

const byName = list => new Map(list.map(series => [series.name, series]));
const runs = JSON.parse(document.getElementById("runs").textContent).map((run, index) => ({
  ...run,
  name: run.directory.replace(/(.)\/+$/, "$1"),
  pen: pen(index),
  train: byName(run.train),
  validation: byName(run.validation),
}));
const isAlone = runs.length === 1;
const metrics = [...new Set(runs.flatMap(run => [...run.validation.keys()]))].filter(
  name => !NO_METRICS.includes(name),
);

// Of the log, which is ahead of the checkpoint while a run goes on.
const reached = (run, name) =>
  most(
    [run.train.get(name)?.last, run.validation.get(name)?.last, run.summary?.[name], 0].filter(
      isNumber,
    ),
  );

function state(run) {
  if (!run.summary) return "no checkpoint";
  if (!run.summary.finished) return "unfinished";
  return run.summary.step < run.summary.steps ? "stopped early" : "finished";
}

function usualThroughput(run) {
  const rates = (run.train.get("examples_per_second")?.mean || []).filter(isNumber);
  return rates.sort((a, b) => a - b)[rates.length >> 1];
}

// Each is a heading, a value and a remark on it.
function facts(run) {
  const scored =
    run.scores &&
    `${run.scored_step === run.summary?.best.step ? "best.h5," : "at"} step ${count(run.scored_step)}`;
  const scores = new Map(Object.entries(run.scores || {})),
    throughput = usualThroughput(run);
  const hasValidation = runs.some(other => other.scores);
  return [
    [
      "Steps",
      count(reached(run, "step")),
      state(run) +
        (run.summary && reached(run, "step") < run.summary.steps
          ? `, of ${count(run.summary.steps)}`
          : ""),
    ],
    hasValidation
      ? ["Validation loss", number(scores.get("loss")), scored]
      : ["Training loss", number(run.train.get("loss")?.last), "in the last line of the log"],
    ...metrics.map(name => [name, number(scores.get(name)), scored]),
    [
      "Parameters",
      run.summary ? amount(run.summary.parameters) : "–",
      run.summary && `${amount(run.summary.flops)} FLOPs`,
    ],
    ["Examples/s", throughput ? amount(throughput) : "–", "median"],
    ["Time", duration(reached(run, "seconds")), `epoch ${count(reached(run, "epoch"))}`],
  ];
}

function overview() {
  if (isAlone)
    return html(
      "div",
      {class: "tiles"},
      facts(runs[0]).map(([heading, value, aside]) =>
        html(
          "div",
          {class: "card"},
          html("div", {class: "muted"}, heading),
          html("b", {}, value),
          html("div", {class: "muted"}, aside),
        ),
      ),
    );
  const rows = runs.map(run => [
    [key(run), named(run.name)],
    state(run),
    ...facts(run).map(([, value, aside]) => html("span", {title: aside || ""}, value)),
  ]);
  return html(
    "div",
    {class: "card"},
    table(["Run", "State", ...facts(runs[0]).map(([heading]) => named(heading))], rows, 2),
    runs.some(run => run.scores) && remark("Scores are those of each run's best checkpoint."),
  );
}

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

function lineOf(run, split, name, x) {
  const series = run[split].get(name),
    peaks = (split === "train" && run.train.get(`${name}_max`)) || series,
    xs = run[split].get(x.name)?.mean || [];
  const bounded = value => Math.max(-1e300, Math.min(value, 1e300)); // so that spans stay finite
  const points = !series
    ? []
    : xs
        .map((at, i) => ({
          x: at / x.unit,
          y: series.mean[i] === null ? null : bounded(series.mean[i]),
          low: bounded((series.low || series.mean)[i]),
          high: bounded((peaks.high || peaks.mean)[i] ?? (series.high || series.mean)[i]),
          non_finite: series.non_finite[i],
        }))
        .filter((point, i) => xs[i] !== null && (point.y !== null || point.non_finite));
  const dotted = split === "validation";
  return {
    points,
    dotted,
    pen: isAlone ? pen(Number(dotted)) : run.pen,
    label: !isAlone ? run.name : dotted ? "validation" : "training",
  };
}

function curveCards(byTime) {
  const x = horizontalAxis(byTime);
  const lines = (split, name) =>
    runs.map(run => lineOf(run, split, name, x)).filter(line => line.points.length);
  const falls = name =>
    runs.some(run => run.validation.get(name)?.last < run.validation.get(name)?.first);
  const termLines = name => [...lines("train", name), ...(isAlone ? lines("validation", name) : [])];
  const loss = {suitsLog: true, height: 300, legend: true};
  const losses = isAlone
    ? [{...loss, title: "Loss", lines: [...lines("train", "loss"), ...lines("validation", "loss")]}]
    : [
        {...loss, title: "Training loss", lines: lines("train", "loss")},
        {...loss, title: "Validation loss", lines: lines("validation", "loss")},
      ];
  const terms = [...new Set(runs.flatMap(run => [...run.train.keys()]))].filter(name =>
    name.startsWith("loss/"),
  );
  const others = [
    ...[...new Set([...metrics, ...terms])].map(name => ({
      title: name,
      lines: terms.includes(name) ? termLines(name) : lines("validation", name),
      suitsLog: terms.includes(name) || falls(name),
      legend: terms.includes(name),
    })),
    {title: "Learning rate", lines: lines("train", "lr"), fromZero: true},
    {title: "Examples a second", lines: lines("train", "examples_per_second"), fromZero: true},
  ];
  const cards = charts =>
    charts.filter(chart => chart.lines.length).map(chart => chartCard({height: 220, x, ...chart}));
  return [
    html("div", {class: "grid pairs"}, cards(losses)),
    html("div", {class: [2, 4].includes(others.length) ? "grid pairs" : "grid"}, cards(others)),
    remark("Where values crowd, a line is their mean and its band their whole span."),
  ];
}

function curves(byTime = false) {
  if (runs.every(run => !run.train.size && !run.validation.size))
    return section("Curves", note("No step has been logged yet."));
  const element = section("Curves", curveCards(byTime));
  element.firstChild.append(
    toggle("against time", byTime, chosen => {
      element.replaceWith(curves(chosen));
      drawPlots();
    }),
  );
  return element;
}

// A line holds the means of the steps since the line before, so the first has no span of its own.
function timeBar(run) {
  const steps = run.train.get("step"),
    clock = run.train.get("seconds");
  if (!clock || !PHASES.every(([name]) => run.train.has(name))) return null;
  const span = steps.last - steps.first;
  const parts = PHASES.map(([name, label], i) => ({
    label,
    colour: pen(i).colour,
    seconds: span > 0 ? run.train.get(name).integral / span : run.train.get(name).last || 0,
  }));
  const rest = (clock.last - clock.first) / span - total(parts.map(part => part.seconds));
  if (span > 0 && rest > 0)
    parts.push({label: "validation, saving and the rest", colour: GREY.colour, seconds: rest});
  const whole = total(parts.map(part => part.seconds)),
    shown = parts.filter(part => part.seconds > 0);
  return (
    whole > 0 &&
    html(
      "div",
      {class: "time"},
      html(
        "header",
        {},
        html("h3", {}, run.name),
        html("span", {class: "muted"}, `${duration(whole)} a step`),
      ),
      html(
        "div",
        {class: "bar"},
        shown.map(part =>
          html("div", {
            style: `color: ${part.colour}; flex: ${(1e3 * part.seconds) / whole}`,
            title: `${part.label}: ${duration(part.seconds)}`,
          }),
        ),
      ),
      html(
        "div",
        {class: "legend"},
        shown.map(part =>
          html(
            "span",
            {},
            html("i", {class: "swatch", style: `color: ${part.colour}`}),
            part.label,
            html("b", {}, percent(part.seconds / whole)),
          ),
        ),
      ),
    )
  );
}

function times() {
  const bars = runs.map(timeBar).filter(Boolean);
  return bars.length > 0 && section("Where the time went", html("div", {class: "card"}, bars));
}

// The fewest removals and additions that turn `before` into `after`, by Myers's method: each line
// as [sign, text]. A path has used up `x` lines of the one and `y` of the other.
function lineDiff(before, after) {
  const extend = (path, sign) =>
    path && {
      x: path.x + (sign !== "+"),
      y: path.y + (sign !== "-"),
      line: [sign, sign === "+" ? after[path.y] : before[path.x]],
      earlier: path,
    };
  const slide = path => {
    while (path.x < before.length && before[path.x] === after[path.y]) path = extend(path, " ");
    return path;
  };
  const further = (a, b) => (!b || a?.x > b.x ? a : b);
  const isDone = path => path.x === before.length && path.y === after.length;
  let paths = [slide({x: 0, y: 0})];
  while (!paths.some(isDone))
    paths = [...paths, null].map((path, i) =>
      slide(further(extend(paths[i - 1], "-"), extend(path, "+"))),
    );
  const lines = [];
  for (let path = paths.find(isDone); path.earlier; path = path.earlier) lines.push(path.line);
  return lines.reverse();
}

function jobText(job) {
  const first = runs.find(run => run.summary);
  if (job === first.summary.job) return html("pre", {}, job);
  const tags = {"-": "del", "+": "ins", " ": "span"};
  const lines = lineDiff(...[first.summary.job, job].map(text => text.trimEnd().split("\n")));
  return [
    remark("Compared with the job of ", named(first.name), ": - is only there, and + only here."),
    html(
      "pre",
      {},
      lines.map(([sign, text]) => html(tags[sign], {}, `${sign} ${text}\n`)),
    ),
  ];
}

function modelCards({fields, layers, parameters, flops, job}) {
  const costs = layer => [
    layer.parameters ? count(layer.parameters) : "",
    layer.flops ? amount(layer.flops) : "",
  ];
  const rows = [...fields, ...layers].map(layer => [
    named(layer.name),
    [layer.type || "field", layer.activation].filter(Boolean).join(", "),
    `[${layer.shape.join(", ")}]`,
    ...costs(layer),
  ]);
  const folded = (title, content) =>
    html("details", {class: "card"}, html("summary", {}, title), content);
  return [
    folded(
      "Layers",
      table(
        ["Layer", "Type", "Output", "Parameters", "FLOPs"],
        [...rows, ["total", "", "", ...costs({parameters, flops})]],
        3,
      ),
    ),
    folded("Job", jobText(job)),
  ];
}

// A grid for each pair of an output and its target, so that no table mixes two.
function headGrids(run) {
  const logged = name =>
    run.subjects.find(({metric}) => metric === name) ||
    run.subjects.find(({metric}) => metric === name.replace(/_per_(class|column)$/, ""));
  const evaluated = name => ({
    ...run.evaluated_subject,
    ...(name !== "confusion" && {threshold: null}),
  });
  const arrays = [...arraysOf(run.scores, logged), ...arraysOf(run.evaluated, evaluated)];
  const heads = [...new Set(arrays.map(array => array.head))];
  return heads.flatMap(head => {
    const own = arrays.filter(array => array.head === head),
      cards = scoreCards(own, run.classes);
    const heading = heads.length > 1 && html("h3", {}, head);
    return cards.length ? [heading, html("div", {class: "grid pairs"}, cards)] : [];
  });
}

function details(run) {
  const grids = headGrids(run);
  const element = section(
    isAlone ? "The model" : [key(run), run.name],
    run.gap && note(run.gap),
    run.damaged_lines > 0 &&
      note(`${plural(run.damaged_lines, "line")} of the log could not be read.`),
    grids,
    run.summary && modelCards(run.summary),
  );
  const steps = new Set([
    ...(run.scores ? [count(run.scored_step)] : []),
    ...(run.evaluated ? [count(run.evaluated_step)] : []),
  ]);
  if (grids.length)
    element.firstChild.append(
      html("span", {class: "muted"}, `on the validation set, at step ${[...steps].join(" and ")}`),
    );
  return element;
}

const title = isAlone ? runs[0].name : plural(runs.length, "run");
document.title = `${title} – Lockstep report`;
fill(document.querySelector("main"), {}, [
  html("p", {class: "brand"}, "Lockstep report"),
  html("h1", {}, title),
  overview(),
  curves(),
  times(),
  runs.map(details),
]);
drawPlots();

let drawnWidth = document.body.clientWidth;
new ResizeObserver(() => {
  if (drawnWidth !== document.body.clientWidth) drawPlots();
  drawnWidth = document.body.clientWidth;
}).observe(document.body);
addEventListener("beforeprint", () =>
  document.querySelectorAll("details").forEach(element => (element.open = true)),
);
