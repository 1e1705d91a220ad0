// A sweep's table, which sorts and filters, and its charts, which zoom.
const charts = JSON.parse(document.getElementById("data").textContent);
const body = document.querySelector("#table tbody");
const rows = [...body.rows];
const headers = [...document.querySelectorAll("#table th")];
const byText = new Intl.Collator("en", { numeric: true }).compare;

// In either direction, numbers come before text, and empty cells last.
function sortBy(column, sign) {
  const kind = (cell) => ("value" in cell.dataset ? 0 : cell.textContent ? 1 : 2);
  const order = (a, b) => kind(a) - kind(b)
    || sign * (kind(a) ? byText(a.textContent, b.textContent) : a.dataset.value - b.dataset.value);
  body.append(...rows.toSorted((a, b) => order(a.cells[column], b.cells[column])));
}
headers.forEach((header, column) => header.querySelector("button").addEventListener("click", () => {
  const rising = header.getAttribute("aria-sort") !== "ascending";
  for (const each of headers) each.removeAttribute("aria-sort");
  header.setAttribute("aria-sort", rising ? "ascending" : "descending");
  sortBy(column, rising ? 1 : -1);
}));

// A row stays if each word is in one of its cells. KEY=VALUE must match that column's whole cell.
const titles = headers.map((header) => header.textContent.trim().toLowerCase());
function matches(row, word) {
  const cells = [...row.cells].map((cell) => cell.textContent.toLowerCase());
  const [key, value] = word.split("=");
  if (value && titles.includes(key)) return cells[titles.indexOf(key)].replaceAll(" ", "") === value;
  return cells.some((cell) => cell.includes(word));
}
document.getElementById("filter").addEventListener("input", (event) => {
  const words = event.target.value.toLowerCase().split(/\s+/).filter(Boolean);
  for (const row of rows) row.hidden = !words.every((word) => matches(row, word));
  const shown = rows.filter((row) => !row.hidden).length;
  document.getElementById("shown").textContent = words.length ? `${shown} of ${rows.length} shown` : "";
});

// A table that is too wide is set tighter. If that is not enough, each row takes several lines.
const table = body.parentElement;
for (const row of rows) {
  for (const cell of row.cells) cell.dataset.title = headers[cell.cellIndex].textContent;
}
function fitTable() {
  table.className = "";
  for (const step of ["tight", "folded"]) {
    if (table.offsetWidth > table.parentElement.clientWidth) table.classList.add(step);
  }
}
addEventListener("resize", fitTable);
fitTable();

const places = [...document.querySelectorAll("div.plot")];
const resetOf = (place) => place.closest("section").querySelector("button.reset");
function draw(place) {
  const colour = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`);
  const themed = (axis) => ({
    ...axis, title: { ...axis.title, standoff: 12 }, ticks: "outside", tickcolor: colour("rule"), automargin: true,
    gridcolor: colour("rule"), zerolinecolor: colour("rule"),
  });
  const { data, layout } = charts[places.indexOf(place)];
  Plotly.react(place, data, {
    xaxis: themed(layout.xaxis), yaxis: themed(layout.yaxis),
    height: 320 + 14 * data.length, margin: { t: 12, r: 12, b: 40, l: 50 },
    paper_bgcolor: "rgba(0,0,0,0)", plot_bgcolor: "rgba(0,0,0,0)",
    font: { family: "system-ui, sans-serif", color: colour("text") },
    legend: { orientation: "h", yref: "container", y: 0, yanchor: "bottom", font: { size: 11 } },
  }, { responsive: true, displayModeBar: false, showTips: false });
  resetOf(place).setAttribute("aria-disabled", true);
}
for (const query of ["(prefers-color-scheme: dark)", "print"]) {
  matchMedia(query).addEventListener("change", () => places.forEach(draw));
}
for (const place of places) {
  draw(place);
  place.on("plotly_relayout", () => {
    resetOf(place).setAttribute("aria-disabled", Boolean(place.layout.xaxis.autorange && place.layout.yaxis.autorange));
  });
  resetOf(place).addEventListener("click", () => draw(place));
}
