// Pictures of a field: the prediction, the truth and the error. io/report/picture.c packs them.

const BASE_64 = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789-_",
  NOT_FINITE = 2 ** 18 - 1;

const rgb = hex => [16, 8, 0].map(shift => (hex >> shift) & 255);
const cssColour = colour => `rgb(${colour.join(" ")})`;
const VIRIDIS = [0x440154, 0x3b528b, 0x21918c, 0x5ec962, 0xfde725].map(rgb),
  BLUE_TO_RED = [0x2166ac, 0x92c5de, 0xf7f7f7, 0xf4a582, 0xb2182b].map(rgb),
  CLASS_COLOURS = [
    0x3a4250, 0xe69f00, 0x56b4e9, 0x009e73, 0xf0e442, 0x0072b2, 0xd55e00, 0xcc79a7,
  ].map(rgb),
  [RIGHT, WRONG, MAGENTA] = [0xe4e7ec, 0xb2182b, 0xff00ff].map(rgb);

// Beyond the eighth, hues are a golden angle apart.
const classColour = i =>
  CLASS_COLOURS[i] ||
  [0, 1, 2].map(part => Math.round(150 + (i % 2 ? 100 : 60) * Math.cos(2.4 * i + 2.094 * part)));

function unpacked({low, high, codes}) {
  return Array.from({length: codes.length / 3}, (_, i) => {
    const digit = place => BASE_64.indexOf(codes[3 * i + place]);
    const code = 4096 * digit(0) + 64 * digit(1) + digit(2),
      share = code / (NOT_FINITE - 1);
    return code === NOT_FINITE ? NaN : low * (1 - share) + high * share;
  });
}

function valuesOf(picture, areClasses) {
  const [truth, error] = [picture.truth, picture.error].map(packed =>
    areClasses ? unpacked(packed).map(Math.round) : unpacked(packed),
  );
  return {truth, error, predicted: truth.map((value, i) => value + error[i])};
}

// A scale is {colour, text, key}: of a value, and what explains them below a picture.
function colourScale(stops, low, high, [isBelow, isAbove] = []) {
  const colour = value => {
    const share = high > low ? (value - low) / (high - low) : 0.5;
    const at = (stops.length - 1) * Math.min(Math.max(share, 0), 1),
      i = Math.min(Math.floor(at), stops.length - 2);
    return stops[i].map((part, k) => part + (stops[i + 1][k] - part) * (at - i));
  };
  const needed = Math.ceil(Math.log10(Math.max(Math.abs(low), Math.abs(high)) / (high - low)));
  const digits = 3 + (isNumber(needed) ? Math.min(Math.max(needed, 0), 12) : 0);

  // To a share of the range, so that what packing has made of a zero reads as one.
  const text = (value, share = 1 / NOT_FINITE) => {
    const unit = 10 ** Math.ceil(Math.log10((high - low) * share));
    return number(unit > 0 ? Math.round(value / unit) * unit : value, digits);
  };
  const key = () =>
    low <= high &&
    html(
      "div",
      {class: "colour-bar"},
      html("div", {style: `background: linear-gradient(90deg, ${stops.map(cssColour)})`}),
      ends([
        (isBelow ? "≤ " : "") + text(low),
        text((low + high) / 2, 1e-3),
        (isAbove ? "≥ " : "") + text(high),
      ]),
    );
  return {colour, text, key};
}

function classScale(classes, colour, text) {
  const swatch = i => html("i", {class: "swatch", style: `color: ${cssColour(colour(i))}`});
  const key = () =>
    html(
      "div",
      {class: "legend"},
      classes.slice(0, MOST_IN_A_TABLE).map(i => html("span", {}, swatch(i), named(text(i)))),
      classes.length > MOST_IN_A_TABLE && `and ${count(classes.length - MOST_IN_A_TABLE)} more`,
    );
  return {colour, text, key};
}

// For the values, and for the errors. They span all slices, so that colours can be compared.
function scalesOf(head, slices) {
  const values = slices
    .flatMap(each => [each.truth, each.predicted])
    .flat()
    .filter(isNumber);
  if (head.class_count)
    return [
      classScale(
        distinct(values).sort((a, b) => a - b),
        classColour,
        i => head.classes[i] ?? `class ${i}`,
      ),
      classScale(
        [0, 1],
        error => (error ? WRONG : RIGHT),
        error => (error ? "wrong" : "right"),
      ),
    ];
  const largest = most(slices.flatMap(each => each.error.filter(isNumber).map(Math.abs)));
  const truths = slices.flatMap(each => each.truth.filter(isNumber));
  const spanned = least(truths) < most(truths) ? truths : values; // a wild prediction would wash it out
  const [low, high] = [least(spanned), most(spanned)];
  return [
    colourScale(VIRIDIS, low, high, [least(values) < low, most(values) > high]),
    colourScale(BLUE_TO_RED, -largest, largest),
  ];
}

const ends = (texts, more = "") =>
  html(
    "div",
    {class: `ends ${more}`},
    texts.map(text => html("span", {}, String(text))),
  );

// What has no truth stays transparent, and shows the hatching behind it.
function imageCard(title, {size, stride}, values, truth, scale, describe) {
  const [height, width] = size.map((length, i) => Math.ceil(length / stride[i]));
  const aspect = size[0] === 1 ? 8 : Math.min(Math.max(size[1] / size[0], 0.6), 4);
  const style = `aspect-ratio: ${aspect}`;
  const canvas = html("canvas", {width, height, style, role: "img", "aria-label": title});
  const image = new ImageData(width, height);
  values.forEach((value, i) => {
    if (isNumber(truth[i]))
      image.data.set([...(isNumber(value) ? scale.colour(value) : MAGENTA), 255], 4 * i);
  });
  canvas.getContext("2d").putImageData(image, 0, 0);

  const tip = html("div", {class: "tip"});
  const rows = ends(size[0] > 1 ? [0, size[0] - 1] : [], "down");
  const plot = html("div", {class: "plot field"}, rows, canvas, ends([0, size[1] - 1]));
  canvas.onpointerleave = () => tip.remove();
  canvas.onpointermove = ({offsetX, offsetY}) => {
    const cell = (share, cells) => Math.min(Math.max(Math.floor(share * cells), 0), cells - 1);
    const row = cell(offsetY / canvas.clientHeight, height),
      column = cell(offsetX / canvas.clientWidth, width);
    const where = [...(size[0] > 1 ? [row * stride[0]] : []), column * stride[1]].join(", ");
    const heading = html("div", {class: "muted"}, `at [${where}]`);
    showTip(plot, tip, offsetX + canvas.offsetLeft, [heading, describe(row * width + column)]);
  };
  return card(title, plot, scale.key());
}

function imageCards(head, picture, slice, slices) {
  const [scale, errorScale] = scalesOf(head, slices),
    {truth, predicted, error} = slice;
  const describe = i =>
    isNumber(truth[i])
      ? [
          tipRow("predicted", scale.text(predicted[i])),
          tipRow("true", scale.text(truth[i])),
          tipRow("error", errorScale.text(error[i])),
        ]
      : html("div", {}, "no truth");
  const errorTitle = head.class_count ? "Error" : "Error: predicted − true";
  return [
    imageCard("Prediction", picture, predicted, truth, scale, describe),
    imageCard("Truth", picture, truth, truth, scale, describe),
    imageCard(errorTitle, picture, error, truth, errorScale, describe),
  ];
}

function profileCards(head, picture, {truth, predicted, error}, name) {
  const isOfSteps = head.has_steps && !picture.at.length,
    title = isOfSteps ? "step" : "position";
  const line = (label, values, i) => ({
    label,
    pen: pen(i),
    points: values.map((y, at) => ({
      ...pointAt(at * picture.stride[1] + isOfSteps, isNumber(y) ? y : null),
      non_finite: Number(isNumber(truth[at]) && !isNumber(y)),
    })),
  });
  const x = {title, finest: 1, text: at => `${title} ${count(at)}`};
  const chart = {x, height: 260, whole: true},
    lines = [line("truth", truth, 6), line("prediction", predicted, 1)];
  return [
    chartCard({...chart, title: "Prediction and truth", yTitle: name, lines, legend: lines}),
    chartCard({...chart, title: "Error: predicted − true", lines: [line("error", error, 0)]}),
  ];
}

// `pictures` are one channel's, at each of the steps or slices that the page has.
function pictureCards(head, pictures, chosen, name) {
  const slices = pictures.map(picture => valuesOf(picture, head.class_count > 0));
  const picture = pictures[chosen],
    {truth, error} = slices[chosen];
  const isImage = head.picture_rank > 1 || head.class_count > 0;
  const strides = picture.stride.slice(-head.picture_rank);
  return [
    html(
      "div",
      {class: isImage ? "grid thirds" : "grid pairs"},
      isImage
        ? imageCards(head, picture, slices[chosen], slices)
        : profileCards(head, picture, slices[chosen], name),
    ),
    remark(
      picture.at.length > 1 &&
        `This slice is at [${picture.at.join(", ")}] of the first axes, [${head.leading.join(", ")}]. `,
      most(strides) > 1 && `The pictures take one point in ${strides.join(" × ")}. `,
      isImage && !truth.every(isNumber) && "Hatched points are masked, or their truth is NaN. ",
      isImage &&
        truth.some((value, i) => isNumber(value) && !isNumber(error[i])) &&
        "Magenta marks predictions that are NaN or infinite.",
    ),
  ];
}
