// What a run predicts for one head, with menus for the column, the example and the slice.

const columnName = (head, column) =>
  head.names[column.channel] ??
  (head.channels > 1 ? `${head.target}[${column.channel}]` : head.target);

function errorsCard(head) {
  const scores = column =>
    head.class_count
      ? [rate(1 - column.error)]
      : [column.error, column.mae, column.bias, column.r2].map(value => number(value ?? undefined));
  const headings = head.class_count ? ["accuracy"] : ["rmse", "mae", "mean error", "r2"];
  return card(
    head.sampled < head.of ? "Scores of the sample" : "Scores",
    table(
      ["Target", ...headings],
      head.columns.map(column => [named(columnName(head, column)), ...scores(column)]),
    ),
    head.columns.length < head.channels &&
      remark(`These are ${head.columns.length} of ${count(head.channels)}, evenly spaced.`),
  );
}

function stepsCard(head, column, name) {
  const points = column.steps.map(([step, error]) => pointAt(step, error));
  const score = head.class_count ? "error rate" : "rmse";
  return chartCard({
    title: "Error by step of the rollout",
    lines: [{label: score, pen: pen(0), points, dotted: true}],
    x: {title: "step", finest: 1, text: step => `step ${count(step)}`},
    yTitle: `${score} of ${name}`,
    height: 220,
    fromZero: true,
    whole: true,
  });
}

function exampleLabel(head, example, i) {
  const ranks = [[], ["only"], ["lowest", "highest"], ["lowest", "median", "highest"]];
  const error = head.class_count
    ? `${percent(example.error)} wrong`
    : `rmse ${number(example.error, 3)}`;
  return `${ranks[head.examples.length][i]} error: index ${example.index}, ${error}`;
}

function headPanel(head) {
  const isField = head.picture_rank > 0,
    slices = head.examples[0]?.pictures[0] || [];
  const view = {
    column: 0,
    example: head.examples.length >> 1,
    slice: head.has_steps ? slices.length - 1 : slices.length >> 1,
  };
  const body = html("div", {class: "stack"});
  const update = changes => {
    const column = head.columns[Object.assign(view, changes).column],
      name = columnName(head, column);
    const pictures = head.examples[view.example]?.pictures[view.column];
    refill(
      body,
      pictures && pictureCards(head, pictures, view.slice, name),
      !head.class_count && scatterCards(head, column, name),
      html(
        "div",
        {class: "grid pairs"},
        errorsCard(head),
        column.steps.length > 0 && stepsCard(head, column, name),
        !isField && largestErrorsCard(head, column, name),
      ),
    );
    if (body.isConnected) drawPlots(body);
  };
  update({});

  const choice = (label, name, options) =>
    menu(label, options, view[name], i => update({[name]: i}));
  const sliceLabel = ({at}) =>
    `${head.has_steps ? `${at[0] + 1} of` : `index ${at[0]} of`} ${head.leading[0]}`;
  const examples = plural(head.of, "validation example");
  return html(
    "div",
    {class: "stack head"},
    html(
      "header",
      {},
      html("h3", {}, `Predictions of ${head.target}`),
      html(
        "span",
        {class: "muted"},
        `by layer ${head.input}, on `,
        head.sampled < head.of
          ? `a random ${count(head.sampled)} of ${examples}`
          : `all ${examples}`,
      ),
    ),
    html(
      "div",
      {class: "controls"},
      choice(
        isField ? "channel" : "column",
        "column",
        head.columns.map(column => columnName(head, column)),
      ),
      choice(
        "example",
        "example",
        head.examples.map((example, i) => exampleLabel(head, example, i)),
      ),
      choice(head.has_steps ? "step" : "first axis", "slice", slices.map(sliceLabel)),
      head.picture_rank > 1 &&
        checkbox("row 0 at the bottom", false, isOn => body.classList.toggle("flipped", isOn)),
    ),
    body,
  );
}
