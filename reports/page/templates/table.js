// The table of layers and launches. Only a page of its rows is in the document at a time.
(() => {
  const section = document.getElementById("table");
  if (!section) return;
  const PAGE = 100;
  const MOST_SUGGESTIONS = 200;
  const [filter, loosely, more] = ["filter", "loosely", "more"].map((id) => document.getElementById(id));
  const body = section.querySelector("tbody");
  const state = {
    rows: layers.length ? layers : launches,
    key: "time",
    sign: -1,
    limit: PAGE,
    isLoose: false,
    opened: new Set(),
    pinned: null,
  };
  const lines = new Map();
  const anyOwner = launches.some((launch) => launch.owner);
  const manyStreams = new Set(launches.map((launch) => launch.stream)).size > 1;

  function columns() {
    const ofLayers = state.rows === layers;
    const owner = ofLayers ? "Operators" : layers.length ? "Layer" : data.origins ? "Module" : "Operator";
    return [
      { key: "name", title: ofLayers ? "Layer" : "Launch" },
      ...(anyOwner ? [{ key: "owner", title: owner }] : []),
      ...(data.origins
        ? [
            { key: "line", title: "Line" },
            { key: "phase", title: "Phase" },
          ]
        : []),
      ...(manyStreams && !ofLayers ? [{ key: "stream", title: "Stream" }] : []),
      { key: "start", title: "Start", spell: duration },
      { key: "time", title: "Time", spell: duration },
      { key: "bound", title: "Bound by" },
      { key: "bytes", title: "gm traffic", spell: size },
      { key: "operations", title: "Operations", spell: count },
      ...(launches[0]?.joules == null ? [] : [{ key: "joules", title: "Energy", spell: energy }]),
    ];
  }

  function explanation(row) {
    const cell = element("td", "", ...details.inFull(row));
    cell.colSpan = columns().length;
    return element("tr", "detail", cell);
  }

  function open(row) {
    state.opened.add(row);
    lines.get(row).setAttribute("aria-expanded", true);
    lines.get(row).after(explanation(row));
  }

  function close(row) {
    state.opened.delete(row);
    lines.get(row)?.setAttribute("aria-expanded", false);
    lines.get(row)?.nextSibling.remove();
  }

  function toggle(row) {
    const wasOpen = state.opened.has(row);
    (wasOpen ? close : open)(row);
    if (!wasOpen || selection.thing === row) selection.set(wasOpen ? null : row, body);
  }

  function pressed(event, row) {
    const shown = [...lines.keys()];
    const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    if (step) lines.get(shown[shown.indexOf(row) + step])?.focus();
    else if (event.key === "Enter" || event.key === " ") toggle(row);
    else return;
    event.preventDefault();
  }

  function cell(row, { key, spell }) {
    if (spell) return element("td", `number ${key}`, spell(row[key]));
    if (key !== "bound") return element("td", "words", ...breakable(row[key]));
    // The keyboard meets this term in the open row, so that Tab goes from row to row.
    const unit = Object.assign(term(row.bound), { tabIndex: -1 });
    return element("td", "", element("span", `key ${row.kind}`, unit));
  }

  function line(row) {
    const made = element("tr", "row", ...columns().map((column) => cell(row, column)));
    made.tabIndex = 0;
    made.setAttribute("aria-expanded", state.opened.has(row));
    made.addEventListener("click", () => toggle(row));
    made.addEventListener("keydown", (event) => pressed(event, row));
    lines.set(row, made);
    return state.opened.has(row) ? [made, explanation(row)] : [made];
  }

  function header({ key, title, spell }) {
    const button = element("button", "", title);
    const meaning = term(title).dataset?.term;
    Object.assign(button.dataset, { key }, meaning && { term: meaning });
    button.addEventListener("click", () => {
      const firstSign = spell && key !== "start" ? -1 : 1;
      update({ key, sign: state.key === key ? -state.sign : firstSign, pinned: null });
      section.querySelector(`[data-key="${key}"]`).focus();
    });
    const made = element("th", spell ? `number ${key}` : key, button);
    if (state.key === key) made.setAttribute("aria-sort", state.sign > 0 ? "ascending" : "descending");
    return made;
  }

  const collator = new Intl.Collator("en", { numeric: true });
  const orders = new Map();
  function sorted(rows, key, sign) {
    const name = `${rows === layers} ${key} ${sign}`;
    const order = (a, b) => (typeof a === "number" ? a - b : a === b ? 0 : collator.compare(a, b));
    if (!orders.has(name)) {
      orders.set(
        name,
        [...rows].sort((a, b) => sign * order(a[key], b[key])),
      );
    }
    return orders.get(name);
  }

  function mark() {
    for (const [row, made] of lines) made.classList.toggle("selected", selection.marked.has(row));
  }

  function update(changes) {
    const { rows, key, sign, limit, isLoose, pinned } = Object.assign(state, changes);
    const { strict, loose } = filterRows(sorted(rows, key, sign), filter.value);
    const found = isLoose ? loose : strict;
    const shown = found.slice(0, limit);
    if (pinned && !shown.includes(pinned)) shown.unshift(pinned);
    lines.clear();
    section.querySelector("thead").replaceChildren(element("tr", "", ...columns().map(header)));
    body.replaceChildren(...shown.flatMap(line));
    mark();

    const part = found.length > limit ? `${limit.toLocaleString("en")} of ` : "";
    const many =
      rows === layers
        ? counted(found.length, "layer", "layers")
        : counted(found.length, "launch", "launches");
    document.getElementById("shown").textContent =
      `${part}${many}, taking ${duration(sum(found, "time"))} in all`;
    more.hidden = found.length <= limit;
    const others = (loose.length - strict.length).toLocaleString("en");
    loosely.hidden = loose.length === strict.length;
    loosely.textContent = `${isLoose ? "Leave out" : "Add"} ${others} with it fused in or in a longer name`;
    for (const button of section.querySelectorAll("[data-rows]")) {
      button.setAttribute("aria-pressed", (button.dataset.rows === "layers") === (rows === layers));
    }
  }

  // The row that stands for the selection, among layers or launches.
  function rowOf(thing, rows) {
    if (thing?.type === "launch") return rows === layers ? thing.layer : thing;
    if (thing?.type === "layer") return rows === layers ? thing : thing.own[0];
    return null;
  }

  function show(rows) {
    const pinned = rowOf(selection.thing, rows);
    const key = rows === layers && state.key === "stream" ? "time" : state.key;
    update({ rows, key, pinned, limit: PAGE, opened: new Set([pinned]) });
  }

  selection.onChange((thing, source) => {
    const rows = thing?.type === "launch" && !thing.layer ? launches : state.rows;
    const row = rowOf(thing, rows);
    if (source === body) return mark();
    if (row && !lines.has(row)) return show(rows);
    // A buffer chosen in an open row leaves that row open.
    if (row || !thing) state.opened.forEach(close);
    if (row) open(row);
    mark();
  });
  for (const button of section.querySelectorAll("[data-rows]")) {
    button.addEventListener("click", () => show(button.dataset.rows === "layers" ? layers : launches));
  }
  filter.addEventListener("input", () => update({ pinned: null, limit: PAGE, isLoose: false }));
  loosely.addEventListener("click", () => update({ isLoose: !state.isLoose }));
  more.addEventListener("click", () => {
    const before = new Set(lines.keys());
    update({ limit: state.limit + 5 * PAGE });
    lines.get([...lines.keys()].find((row) => !before.has(row)))?.focus();
  });

  const operators = new Set([
    ...layers.flatMap((layer) => layer.operators),
    ...launches.map((launch) => launch.name),
  ]);
  const suggestions = [...operators].slice(0, MOST_SUGGESTIONS).sort(collator.compare);
  document.getElementById("operators").append(...suggestions.map((name) => new Option("", name)));
  update({});
})();
