// The table of layers and launches. Only a page of its rows is in the document at a time.
const table = (() => {
  const section = document.getElementById("table");
  if (!section) return { open() {} };
  const PAGE = 100;
  const filter = document.getElementById("filter");
  const state = { rows: layers.length ? layers : launches, key: "time", sign: -1, limit: PAGE, opened: new Set(), pinned: null };
  const anyOwner = launches.some((launch) => launch.owner);
  const manyStreams = new Set(launches.map((launch) => launch.stream)).size > 1;

  function columns() {
    const ofLayers = state.rows === layers;
    return [
      { key: "name", title: ofLayers ? "Layer" : "Launch" },
      ...(anyOwner ? [{ key: "owner", title: ofLayers ? "Operators" : layers.length ? "Layer" : data.origins ? "Module" : "Operator" }] : []),
      ...(data.origins ? [{ key: "line", title: "Line" }, { key: "phase", title: "Phase" }] : []),
      ...(manyStreams && !ofLayers ? [{ key: "stream", title: "Stream" }] : []),
      { key: "start", title: "Start", spell: duration },
      { key: "time", title: "Time", spell: duration },
      { key: "bound", title: "Bound by" },
      { key: "bytes", title: "gm traffic", spell: size },
      { key: "operations", title: "Operations", spell: count },
      ...(launches[0]?.joules == null ? [] : [{ key: "joules", title: "Energy", spell: energy }]),
    ];
  }

  const described = (details) => element("dl", "", ...details.map((number, place) => element(place % 2 ? "dd" : "dt", "", text(number))));

  function explanation(row) {
    const share = (launch) => `${((100 * launch.time) / (data.latency || 1)).toFixed(1)}% of the latency`;
    const heading = (launch) => element("h3", "", `${launch.name}: ${duration(launch.time)}, ${share(launch)}, bound by ${launch.bound}`);
    const parts = (row.own ?? [row]).flatMap((launch) => [heading(launch), described(launch.details)]);
    const cell = element("td", "", ...(row.own ? [described(row.details)] : []), ...parts);
    cell.colSpan = columns().length;
    return element("tr", "detail", cell);
  }

  function line(row) {
    const cells = columns().map(({ key, spell }) => {
      if (key === "bound") return element("td", "", element("span", `key ${row.kind}`, row.bound));
      return spell ? element("td", `number ${key}`, spell(row[key])) : element("td", "words", ...breakable(row[key]));
    });
    const made = element("tr", "row", ...cells);
    made.tabIndex = 0;
    made.setAttribute("aria-expanded", state.opened.has(row));
    const toggle = () => {
      const closed = state.opened.delete(row);
      if (closed) made.nextSibling.remove();
      else { state.opened.add(row); made.after(explanation(row)); }
      made.setAttribute("aria-expanded", !closed);
    };
    made.addEventListener("click", toggle);
    made.addEventListener("keydown", (event) => event.key === "Enter" && toggle());
    return state.opened.has(row) ? [made, explanation(row)] : [made];
  }

  function header({ key, title, spell }) {
    const button = element("button", "", title);
    button.dataset.key = key;
    button.addEventListener("click", () => {
      Object.assign(state, { sign: state.key === key ? -state.sign : spell && key !== "start" ? -1 : 1, key, pinned: null });
      render();
      section.querySelector(`[data-key="${key}"]`).focus();
    });
    const cell = element("th", spell ? `number ${key}` : key, button);
    if (state.key === key) cell.setAttribute("aria-sort", state.sign > 0 ? "ascending" : "descending");
    return cell;
  }

  const collator = new Intl.Collator("en", { numeric: true });
  const orders = new Map();
  function sorted(rows, key, sign) {
    const name = `${rows === layers} ${key} ${sign}`;
    const order = (a, b) => (typeof a === "number" ? a - b : a === b ? 0 : collator.compare(a, b));
    if (!orders.has(name)) orders.set(name, [...rows].sort((a, b) => sign * order(a[key], b[key])));
    return orders.get(name);
  }

  function render() {
    const { key, sign, limit, pinned } = state;
    const words = filter.value.toLowerCase().split(/\s+/).filter(Boolean);
    const matches = (row) => {
      const all = `${row.name} ${row.owner} ${row.stream ?? ""} ${row.line ?? ""} ${row.phase ?? ""} ${row.bound}`.toLowerCase();
      return words.every((word) => all.includes(word));
    };
    const found = sorted(state.rows, key, sign).filter((row) => !words.length || matches(row));
    const shown = found.slice(0, limit);
    if (pinned && !shown.includes(pinned)) shown.unshift(pinned);
    section.querySelector("thead").replaceChildren(element("tr", "", ...columns().map(header)));
    section.querySelector("tbody").replaceChildren(...shown.flatMap(line));
    const total = duration(found.reduce((sum, row) => sum + row.time, 0));
    const part = found.length > limit ? `${limit.toLocaleString("en")} of ` : "";
    const [one, many] = state.rows === layers ? ["layer", "layers"] : ["launch", "launches"];
    document.getElementById("shown").textContent = `${part}${found.length.toLocaleString("en")} ${found.length === 1 ? one : many}, taking ${total} in all`;
    document.getElementById("more").hidden = found.length <= limit;
    for (const button of section.querySelectorAll("[data-rows]")) {
      button.setAttribute("aria-pressed", (button.dataset.rows === "layers") === (state.rows === layers));
    }
  }

  function show(rows, pinned = null) {
    if (state.key === "stream") state.key = "time";
    Object.assign(state, { rows, pinned, limit: PAGE });
    render();
  }

  for (const button of section.querySelectorAll("[data-rows]")) {
    button.addEventListener("click", () => show(button.dataset.rows === "layers" ? layers : launches));
  }
  filter.addEventListener("input", () => { Object.assign(state, { pinned: null, limit: PAGE }); render(); });
  document.getElementById("more").addEventListener("click", () => { state.limit += 5 * PAGE; render(); });
  render();
  return {
    open(index) {
      filter.value = "";
      state.opened = new Set([launches[index]]);
      show(launches, launches[index]);
      section.querySelector('[aria-expanded="true"]').scrollIntoView({ block: "center" });
    },
  };
})();

for (const link of document.querySelectorAll("[data-launch]")) {
  link.addEventListener("click", () => table.open(Number(link.dataset.launch)));
}
