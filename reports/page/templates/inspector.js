// The panel at the foot of the window, which describes the selection and leads to it in each view.
(() => {
  const panel = document.getElementById("inspector");
  const [heading, links, close] = panel.querySelector(".bar").children;
  const facts = panel.querySelector(".facts");
  const VIEWS = { timeline: "Timeline", memory: "Memory map", roofline: "Roofline", table: "Table" };
  // A notebook's frame is as tall as the page, so there the panel stands beside what was clicked.
  const isFramed = document.body.classList.toggle("framed", window !== window.top);
  let origin = null;

  function viewLinks(thing) {
    const hasMark = (id) => (["roofline", "table"].includes(id) ? `#${id} .selected` : `#${id}`);
    const shown = Object.entries(VIEWS).filter(([id]) => document.querySelector(hasMark(id)));
    const margin = (thing.end - thing.start) * 2;
    const zoom = actionLink("Zoom to it", () => timeAxis.show(thing.start - margin, thing.end + margin));
    return [
      ...shown.map(([id, title]) => Object.assign(element("a", "", title), { href: `#${id}` })),
      ...(timeAxis.charts.length && thing.type !== "group" ? [zoom] : []),
    ];
  }

  selection.onChange((thing, source) => {
    // A link leads here, but a chart, the table and the roofline's list keep the focus.
    const isFromLink = source && !source.matches("canvas, svg, tbody, #pile *");
    if (source?.isConnected && !panel.contains(source)) origin = source;
    if (!thing && panel.contains(document.activeElement)) origin?.focus({ preventScroll: true });
    panel.hidden = !thing;
    if (!thing) return;
    if (isFramed) origin?.closest("main > *")?.after(panel);
    heading.replaceChildren(...details.title(thing));
    links.replaceChildren(...viewLinks(thing));
    // The table's open row already has the facts.
    facts.replaceChildren(...(source?.matches("tbody") ? [] : details.body(thing)));
    facts.scrollTop = 0;
    if (isFromLink) panel.focus({ preventScroll: true });
  });

  close.addEventListener("click", () => selection.set(null, panel));
  document.addEventListener("keydown", (event) => {
    if (event.key === "Escape" && selection.thing && !event.target.matches("input")) {
      selection.set(null, panel);
    }
  });
  // The page's end, and anything that is scrolled to, stay clear of the panel.
  new ResizeObserver(() => {
    const height = `${isFramed ? 0 : panel.offsetHeight}px`;
    document.body.style.paddingBottom = document.documentElement.style.scrollPaddingBottom = height;
  }).observe(panel);
})();
