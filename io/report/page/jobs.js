// The runs' jobs: the keys in which they differ, their text and their layers.

// Each as [key, a cell for each run]. A run without a checkpoint has no job to compare.
function differingKeys() {
  const jobs = runs.map(run => run.summary && new Map(Object.entries(run.summary.keys)));
  const known = jobs.filter(Boolean);
  const text = value => (Array.isArray(value) ? `[${value.join(", ")}]` : value);
  const cell = value =>
    value === undefined ? html("span", {class: "muted"}, "not set") : named(text(value));
  return distinct(known.flatMap(job => [...job.keys()]))
    .filter(name => distinct(known.map(job => text(job.get(name)))).length > 1)
    .map(name => [name, jobs.map(job => (job ? cell(job.get(name)) : "–"))]);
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
