// Elements and numbers. A child that is a string becomes a text node, and nothing is ever parsed as
// markup, so names from the user stay text.

function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children.flat(Infinity).filter(child => child || child === 0));
  return element;
}

const html = (tag, attributes = {}, ...children) =>
  fill(document.createElement(tag), attributes, children);

// The parser knows SVG's namespace, which spares the page an address.
const SVG = new DOMParser().parseFromString("<svg>", "text/html").body.firstChild.namespaceURI;
const svg = (tag, attributes = {}, ...children) =>
  fill(document.createElementNS(SVG, tag), attributes, children);

const named = text => html("span", {class: "name", title: text}, text);
const remark = (...children) => html("p", {class: "muted"}, children);
const note = text =>
  html(
    "p",
    {class: "note"},
    text.split("`").map((part, i) => (i % 2 ? html("code", {}, part) : part)),
  );
const card = (title, ...children) =>
  html("div", {class: "card"}, html("header", {}, html("h3", {}, title)), children);
const section = (title, ...children) =>
  html("section", {}, html("header", {}, html("h2", {}, title)), children);

function checkbox(label, isOn, change) {
  const box = html("input", {type: "checkbox"});
  box.checked = isOn;
  box.onchange = () => change(box.checked);
  return html("label", {class: "control"}, box, label);
}

// A menu, which is left out if it has nothing to choose from. `change` gets an index.
function menu(label, options, chosen, change) {
  const list = html(
    "select",
    {"aria-label": label},
    options.map(text => html("option", {}, text)),
  );
  list.selectedIndex = chosen;
  list.onchange = () => change(list.selectedIndex);
  return options.length > 1 && html("label", {class: "control"}, label, list);
}

const refill = (element, ...children) => {
  element.replaceChildren();
  return fill(element, {}, children);
};

// The first `texts` columns hold text, and the others numbers.
function table(headings, rows, texts = 1) {
  const row = (tag, cells) =>
    html(
      "tr",
      {},
      cells.map((cell, i) => html(tag, i < texts ? {class: "text"} : {}, cell)),
    );
  return html(
    "div",
    {class: rows.length > 16 ? "scroll long" : "scroll"},
    html(
      "table",
      {},
      html("thead", {}, row("th", headings)),
      html(
        "tbody",
        {},
        rows.map(cells => row("td", cells)),
      ),
    ),
  );
}

const isNumber = Number.isFinite;
const total = values => values.reduce((sum, value) => sum + value, 0);
const distinct = values => [...new Set(values)];
const least = values => values.reduce((a, b) => Math.min(a, b), Infinity);
const most = values => values.reduce((a, b) => Math.max(a, b), -Infinity);
const count = value => Math.round(value).toLocaleString("en-US");
const plural = (n, noun) => `${count(n)} ${noun}${n === 1 ? "" : "s"}`;
const percent = share => `${(100 * share).toFixed(share < 0.1 ? 1 : 0)}%`;
const rate = share => (isNumber(share) ? share.toFixed(3) : "–");
const exponential = value => value.toExponential().replace("e+", "e");

function number(value, digits = 4) {
  if (!isNumber(value)) return value === undefined ? "–" : "NaN";
  const size = Math.abs(value),
    rounded = Number(value.toPrecision(digits));
  if (size >= 1e7 || (size > 0 && size < 1e-3)) return exponential(rounded);
  return size >= 10 ** (digits - 1) ? count(value) : String(rounded);
}

function amount(value, digits = 3) {
  const power = Math.min(Math.max(Math.floor(Math.log10(Math.abs(value)) / 3), 0), 5);
  return number(value / 1000 ** power, digits) + ["", "k", "M", "G", "T", "P"][power];
}

function duration(seconds) {
  if (!isNumber(seconds)) return "–";
  if (seconds < 0.9995) return `${number(1000 * seconds, 3)} ms`;
  if (seconds < 59.95) return `${number(seconds, 3)} s`;
  const whole = Math.round(seconds),
    minutes = Math.floor(whole / 60);
  return minutes < 60
    ? `${minutes} min ${whole % 60} s`
    : `${Math.floor(minutes / 60)} h ${minutes % 60} min`;
}
