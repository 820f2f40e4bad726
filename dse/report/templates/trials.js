// The page's trials, as dse/report/excerpt.py wrote them. A row is an index into their arrays.
const { trials, plots } = JSON.parse(document.getElementById("data").textContent);
const [PASS, TOO_CLOSE, FAIL, UNJUDGED] = [0, 1, 2, 3];
const CONFIG = { displaylogo: false, showSendToCloud: false, responsive: true, typesetMath: false,
  modeBarButtonsToRemove: ["select2d", "lasso2d", "autoScale2d"], toImageButtonOptions: { scale: 2 } };

const byId = (id) => document.getElementById(id);
const allRows = () => trials.trial.map((_, row) => row);
const figureOf = (name) => trials.figures.find((figure) => figure.name === name);
const lowOf = (figure, row) => (figure.low || figure.value)[row];
const highOf = (figure, row) => (figure.high || figure.value)[row];
const settingsOf = (row) => trials.knobs.map((knob) => `${knob.name}=${knob.values[knob.codes[row]]}`);
const digits = (value) => String(Math.abs(value) >= 1e4 ? Math.round(value) : Number(value.toPrecision(4)));
const amount = (figure, value) => `${digits(value)} ${figure.unit}`.trim();

// Plotly would act on <b> and <a>.
const escaped = (text) => text.replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

function interval(figure, row) {
  const [low, high] = [digits(lowOf(figure, row)), digits(highOf(figure, row))];
  return low === high ? "" : `${low} to ${high}`;
}

// The weakest among the figures that the budget judges.
function provenanceOf(row) {
  const judged = trials.limits.filter((limit) => limit.value !== null).map((limit) => limit.figure);
  const ranks = [trials.objective, ...judged].map(figureOf)
    .filter((figure) => figure && figure.value[row] !== null).map((figure) => figure.provenance[row]);
  return ranks.length ? trials.provenances[Math.max(...ranks)] : "";
}
