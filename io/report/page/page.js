// The page: an overview, curves and times of all runs, and then the details of each.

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
      drawn = run.heads.find(({input, target}) => `${input} against ${target}` === head);
    const cards = scoreCards(own, run.classes, drawn?.names || []);
    const heading = heads.length > 1 && html("h3", {}, head);
    return cards.length ? [heading, html("div", {class: "grid pairs"}, cards)] : [];
  });
}

function details(run) {
  const grids = headGrids(run);
  const element = section(
    isAlone ? "The model" : [key(run), run.name],
    run.gaps.map(note),
    run.damaged_lines > 0 &&
      note(`${plural(run.damaged_lines, "line")} of the log could not be read.`),
    run.heads.map(headPanel),
    grids,
    run.summary && modelCards(run.summary),
  );
  const steps = new Set([
    ...(run.scores ? [count(run.scored_step)] : []),
    ...(run.evaluated ? [count(run.evaluated_step)] : []),
    ...run.heads.map(head => count(head.step)),
  ]);
  if (grids.length || run.heads.length)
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
