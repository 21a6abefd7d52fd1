// The runs, the overview of their scores, and where their time went.

const PHASES = [
  ["compute_seconds", "compute"],
  ["communication_seconds", "communication"],
  ["data_seconds", "data"],
  ["update_seconds", "update"],
];
const MOST_KEY_COLUMNS = 5;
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
    `${run.scored_step === run.summary?.best.step ? "best.h5," : "at"} step\u00a0${count(run.scored_step)}`;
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
  const keys = differingKeys(),
    columns = keys.length > MOST_KEY_COLUMNS ? [] : keys;
  const title = run => [key(run), named(run.name)];
  const rows = runs.map((run, i) => [
    title(run),
    ...columns.map(([, cells]) => cells[i]),
    state(run),
    ...facts(run).map(([, value, aside]) => html("span", {title: aside || ""}, value)),
  ]);
  const headings = [
    "Run",
    ...columns.map(([name]) => html("code", {}, name)),
    "State",
    ...facts(runs[0]).map(([heading]) => named(heading)),
  ];
  return html(
    "div",
    {class: "card stack overview"},
    table(headings, rows, 2 + columns.length),
    runs.some(run => run.scores) && remark("Scores are those of each run's best checkpoint."),
    keys.length > columns.length &&
      table(
        ["Keys that differ", ...runs.map(title)],
        keys.map(([name, cells]) => [html("code", {}, name), ...cells]),
        Infinity,
      ),
  );
}

// A line holds the means of the steps since the line before, so the first has no span of its own.
function timeBar(run) {
  const steps = run.train.get("step"),
    clock = run.train.get("seconds");
  if (!clock || !PHASES.every(([name]) => run.train.has(name))) return null;
  const span = steps.last - steps.first;
  const parts = PHASES.map(([name, label], i) => ({
    label,
    colour: `var(--phase${i})`,
    seconds: span > 0 ? run.train.get(name).integral / span : run.train.get(name).last || 0,
  }));
  const rest = (clock.last - clock.first) / span - total(parts.map(part => part.seconds));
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
        html(
          "span",
          {class: "muted"},
          `${duration(whole)} a step`,
          span > 0 && rest > 0 && `, plus ${duration(rest)} for validation, saving and the rest`,
        ),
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
  return bars.length > 0 && section("Time of a step", html("div", {class: "card"}, bars));
}
