// What a validation says of each class or column: confusion matrices, ROC curves and tables.

const MOST_IN_A_TABLE = 20,
  MOST_PIXELS = 128,
  MOST_CURVES = 12,
  WEAKEST_CURVES = 6;

const shapeOf = value => (Array.isArray(value) ? [value.length, ...shapeOf(value[0])] : []);
const weight = value => (Number.isInteger(value) ? count(value) : number(value, 3));

// By its square root, so that rare mistakes still show.
const shade = share => Math.sqrt(share || 0);

function matrixTable(matrix, label) {
  const labels = matrix.map((_, i) => label(i));
  const isTurned = matrix.length > 4 && labels.some(name => name.length > 3);
  const text = value => (value < 1e4 ? weight(value) : amount(value, 2));
  const letters = texts => most(texts.map(each => each.length));
  const ems =
    matrix.length * (0.65 * letters(matrix.flat().map(text)) + 0.5) +
    0.6 * Math.min(letters(labels), 15) +
    1;
  const cell = (value, row, truth, choice) =>
    html(
      "td",
      {
        class: value ? "" : "zero",
        style: `background: color-mix(in srgb, var(--heat) ${100 * shade(value / total(row))}%, transparent)`,
        title: `${labels[truth]} → ${labels[choice]}: ${weight(value)} of ${weight(total(row))}`,
      },
      text(value),
    );
  return html(
    "div",
    {class: "scroll square"},
    html(
      "table",
      {
        class: isTurned ? "matrix turned" : "matrix",
        style: `--ems: ${ems}; --rows: ${matrix.length}`,
      },
      html(
        "thead",
        {},
        html(
          "tr",
          {},
          html("th"),
          labels.map(name => html("th", {}, named(name))),
        ),
      ),
      html(
        "tbody",
        {},
        matrix.map((row, truth) =>
          html(
            "tr",
            {},
            html("th", {}, named(labels[truth])),
            row.map((value, choice) => cell(value, row, truth, choice)),
          ),
        ),
      ),
    ),
  );
}

function matrixPicture(matrix) {
  const size = Math.ceil(matrix.length / MOST_PIXELS),
    side = Math.ceil(matrix.length / size);
  const blocks = Array.from({length: side}, () => Array(side).fill(0));
  matrix.forEach((row, truth) =>
    row.forEach((value, choice) => {
      blocks[Math.floor(truth / size)][Math.floor(choice / size)] += value;
    }),
  );
  const canvas = html("canvas", {
    width: side,
    height: side,
    role: "img",
    "aria-label": "Confusion matrix",
  });
  const brush = canvas.getContext("2d");
  brush.fillStyle = "#2b86cf";
  blocks.forEach((row, y) => {
    const sum = total(row);
    row.forEach((value, x) => {
      brush.globalAlpha = shade(value / sum);
      brush.fillRect(x, y, 1, 1);
    });
  });
  return [canvas, size > 1 && remark(`Each square joins ${size} classes by ${size}.`)];
}

function mistakesCard(title, matrix, label) {
  const mistakes = matrix.flatMap((row, truth) =>
    row.flatMap((value, choice) => (value && truth !== choice ? [{truth, choice, value}] : [])),
  );
  const rows = mistakes
    .sort((a, b) => b.value - a.value)
    .slice(0, 14)
    .map(({truth, choice, value}) => [
      named(label(truth)),
      named(label(choice)),
      weight(value),
      percent(value / total(matrix[truth])),
    ]);
  const headings = ["True", "Predicted", "Count", "Of its class"];
  return rows.length > 0 && card(title, table(headings, rows, 2));
}

const matrixCard = (title, matrix, label) =>
  card(
    title,
    html(
      "div",
      {class: "titled"},
      html("div", {class: "muted across"}, "predicted class"),
      html("div", {class: "muted down"}, "true class"),
      matrix.length > MOST_IN_A_TABLE
        ? html("div", {}, matrixPicture(matrix))
        : matrixTable(matrix, label),
    ),
    remark("Shades are shares of a row."),
  );

const areaUnder = curve =>
  total(curve.slice(1).map(([x, y], i) => ((x - curve[i][0]) * (y + curve[i][1])) / 2));

function rocCard(title, curves, areas, label) {
  const asPoints = curve => curve.map(([x, y]) => pointAt(x, y));
  const defined = curves.flatMap((curve, i) =>
    curve[0][0] === null
      ? []
      : [{label: label(i), area: areas ? areas[i] : areaUnder(curve), points: asPoints(curve)}],
  );
  const isCrowded = defined.length > MOST_CURVES;
  if (isCrowded) defined.sort((a, b) => a.area - b.area);
  const shown = defined
    .slice(0, isCrowded ? WEAKEST_CURVES : MOST_CURVES)
    .map((line, i) => ({...line, pen: pen(i), value: rate(line.area)}));
  const others = defined.slice(shown.length).map(({points}) => ({points, pen: GREY, thin: true}));
  const chance = {
    points: asPoints([
      [0, 0],
      [1, 1],
    ]),
    pen: {...GREY, dashes: "3 4"},
    thin: true,
  };
  if (!defined.length)
    return card(
      title,
      remark("None is defined: a curve needs finite scores, of its class and of another."),
    );
  return card(
    title,
    plotOf({
      title,
      lines: [chance, ...others, ...shown],
      height: 370,
      whole: true,
      yTitle: "true positive rate",
      x: {title: "false positive rate", tick: number, text: x => `false positive rate ${rate(x)}`},
    }),
    legend(shown),
    remark(
      `Each class against the rest, with the area under its curve: ${number(total(defined.map(line => line.area)) / defined.length)} on average.`,
      isCrowded && ` The ${WEAKEST_CURVES} weakest of ${count(defined.length)} are in colour.`,
    ),
  );
}

// Columns of a table, from each class's [right, chosen, wanted].
const countColumns = counts => [
  ["count", counts.map(([, , wanted]) => weight(wanted))],
  ["precision", counts.map(([right, chosen]) => rate(right / chosen))],
  ["recall", counts.map(([right, , wanted]) => rate(right / wanted))],
  ["f1", counts.map(([right, chosen, wanted]) => rate((2 * right) / (chosen + wanted)))],
];

function matrixColumns(matrix) {
  if (shapeOf(matrix).length === 2)
    return countColumns(
      matrix.map((row, i) => [row[i], total(matrix.map(other => other[i])), total(row)]),
    );
  const cells = ["true no", "false yes", "false no", "true yes"].map((heading, i) => [
    heading,
    matrix.map(output => weight(output.flat()[i])),
  ]);
  return [
    ...cells,
    ...countColumns(
      matrix.map(([[, falseYes], [falseNo, trueYes]]) => [
        trueYes,
        trueYes + falseYes,
        trueYes + falseNo,
      ]),
    ).slice(1),
  ];
}

function listingCard(noun, columns, label, title = `By ${noun.toLowerCase()}`) {
  const element = card(
    title,
    table(
      [noun, ...columns.map(([heading]) => named(heading))],
      columns[0][1].map((_, i) => [named(label(i)), ...columns.map(([, values]) => values[i])]),
    ),
  );
  element.classList.toggle("wide", columns.length > 5);
  return element;
}

// The arrays among the scores, each as {name, value, shape, head, threshold}.
const arraysOf = (scores, subjectOf) =>
  Object.entries(scores || {})
    .filter(([, value]) => Array.isArray(value))
    .map(([name, value]) => {
      const {input, target, threshold} = subjectOf(name) || {};
      const head = input ? `${input} against ${target}` : "earlier metrics";
      return {name, value, shape: shapeOf(value), head, threshold};
    });

// Of one head. Arrays are told by their shapes, since a job may give its metrics any names.
function scoreCards(arrays, classes, columnNames) {
  const isSquare = ({shape}) => shape.at(-1) === shape.at(-2);
  const matrices = arrays.filter(a => a.shape.length > 1 && isSquare(a) && (a.shape[2] || 2) === 2);
  const curves = arrays.filter(a => a.shape[2] === 2 && !isSquare(a));
  const lists = suffix =>
    arrays.filter(a => a.shape.length === 1 && a.shape[0] > 1 && a.name.endsWith(suffix));
  const columnsOf = (suffix, show) =>
    lists(suffix).map(a => [a.name.slice(0, -suffix.length), a.value.map(value => show(value))]);
  const hasOutputs = matrices.some(a => a.shape.length === 3);
  const label = i => (!hasOutputs && classes[i]) || String(i);
  const curveLabel = i => (hasOutputs ? `output ${i}` : classes[i] || `class ${i}`);
  const titled = (title, a, all) =>
    title +
    (all.length > 1 ? `: ${a.name}` : "") +
    (a.threshold ? `, at threshold ${number(a.threshold)}` : "");

  const squares = matrices.filter(a => a.shape.length === 2);
  const areaLists = lists("_per_class"),
    areas = curves.length === 1 && areaLists.length === 1 && areaLists[0].value;
  const byClass = [
    ...(matrices.length === 1 ? matrixColumns(matrices[0].value) : []),
    ...columnsOf("_per_class", rate),
  ];
  const byLength = columns =>
    [...new Set(columns.map(([, values]) => values.length))].map(length =>
      columns.filter(([, values]) => values.length === length),
    );
  return [
    squares.map(a => matrixCard(titled("Confusion matrix", a, matrices), a.value, label)),
    curves.map(a =>
      rocCard(
        titled("ROC curves", a, curves),
        a.value,
        areas && areas.length === a.shape[0] && areas,
        i => curveLabel(a.shape[0] === 1 ? 1 : i),
      ),
    ),
    byLength(byClass).map(columns =>
      hasOutputs && matrices.length === 1
        ? listingCard("Output", columns, label, titled("By output", matrices[0], matrices))
        : listingCard(hasOutputs ? "Output" : "Class", columns, label),
    ),
    matrices.length > 1 &&
      matrices
        .filter(a => a.shape.length === 3)
        .map(a =>
          listingCard("Output", matrixColumns(a.value), String, titled("By output", a, matrices)),
        ),
    squares
      .filter(a => a.shape[0] > MOST_IN_A_TABLE)
      .map(a => mistakesCard(titled("Commonest mistakes", a, matrices), a.value, label)),
    byLength(columnsOf("_per_column", number)).map(columns =>
      listingCard("Column", columns, i => columnNames[i] ?? String(i)),
    ),
  ]
    .flat()
    .filter(Boolean);
}
