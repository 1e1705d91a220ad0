// Links that select or lead to a place on the page, Back and Forward, and a notebook's frame.
(() => {
  const TYPES = ["launch", "layer", "buffer", "group"];
  const SELECTING = TYPES.map((type) => `[data-${type}]`).join(", ");

  function thingOf(link) {
    const type = TYPES.find((each) => each in link.dataset);
    return selection.find(type, link.dataset[type]);
  }

  // The focus goes along, so that the keyboard carries on from there.
  function goTo(id) {
    const place = document.getElementById(id);
    if (!place) return;
    const row =
      place.querySelector('tr.row.selected[aria-expanded="true"]') ?? place.querySelector("tr.row.selected");
    if (!place.hasAttribute("tabindex")) place.tabIndex = -1;
    (row ?? place).scrollIntoView({ block: row ? "center" : "start" });
    (row ?? place).focus({ preventScroll: true });
  }

  document.addEventListener("click", (event) => {
    const link = event.target.closest(`${SELECTING}, a[href^="#"]`);
    if (!link) return;
    // In a frame, a link would lead to the notebook's own address.
    event.preventDefault();
    if (link.matches(SELECTING)) return selection.set(thingOf(link), link);
    const id = link.getAttribute("href").slice(1);
    selection.remember(id);
    goTo(id);
  });

  // Anything else that selects answers the keyboard as a button does.
  for (const link of document.querySelectorAll(`:is(${SELECTING}):not(button, a)`)) {
    if (!link.hasAttribute("tabindex")) link.setAttribute("tabindex", 0);
    link.addEventListener("keydown", (event) => {
      if (event.target !== link || (event.key !== "Enter" && event.key !== " ")) return;
      event.preventDefault();
      selection.set(thingOf(link), link);
    });
  }

  selection.onChange((thing) => {
    for (const link of document.querySelectorAll(SELECTING)) {
      link.classList.toggle("selected", thing !== null && thingOf(link) === thing);
    }
  });
  addEventListener("popstate", () => selection.restore());
  goTo(selection.restore());

  if (window.frameElement) {
    const fit = () => {
      window.frameElement.style.height = `${document.body.scrollHeight + 2}px`;
    };
    new ResizeObserver(() => requestAnimationFrame(fit)).observe(document.body);
  }
})();
