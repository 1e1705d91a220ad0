// What the pointer and the keyboard do to the roofline.
(() => {
  const source = document.getElementById("roofline-data");
  if (!source) return;
  const plot = new RooflinePlot(JSON.parse(source.textContent));
  const section = document.getElementById("roofline");
  const svg = section.querySelector("svg");
  const pile = document.getElementById("pile");
  const SHORTEST_DRAG = 8;
  let dragStart = null;

  // Dots that cover each other are told apart in a list, which stays put while it is being used.
  function listPile(dot) {
    if (pile.contains(document.activeElement) && pile.querySelector(`[data-launch="${dot?.launch.index}"]`)) {
      return;
    }
    const links = (dot ? plot.pileAt(dot) : []).map(({ launch, name }) => linkTo(launch, name));
    pile.replaceChildren(element("span", "faint", `${links.length} launches lie here:`), ...links);
    pile.hidden = links.length < 2;
  }

  function draw() {
    drawRoofline(svg, plot);
    listPile(plot.marked()[0]);
    for (const button of section.querySelectorAll("[data-level]")) {
      button.setAttribute("aria-pressed", plot.levels[button.dataset.level] === plot.level);
    }
  }

  function tipOf(dot) {
    const { name, launch, rate, peak, intensity } = dot;
    const here = plot.pileAt(dot).length;
    return [
      `${name}: ${duration(launch.time)}, bound by ${launch.bound}`,
      `${count(rate)}OP/s, ${percent(rate / peak)} of its roof`,
      intensity === Infinity
        ? `No ${plot.level.name} traffic`
        : `${count(intensity)} operations for each byte of ${plot.level.name}`,
      ...(here > 1 ? [`Click to list the ${here} launches here.`] : []),
    ].join("\n");
  }

  const pointOf = (event) =>
    new DOMPoint(event.clientX, event.clientY).matrixTransform(svg.getScreenCTM().inverse());

  function draggedBox(event) {
    const [from, to] = [dragStart, pointOf(event)];
    return {
      x: Math.min(from.x, to.x),
      y: Math.min(from.y, to.y),
      width: Math.abs(to.x - from.x),
      height: Math.abs(to.y - from.y),
    };
  }

  function press(event) {
    if (event.button || event.target.closest("[data-term]")) return;
    dragStart = pointOf(event);
    svg.setPointerCapture(event.pointerId);
  }

  function move(event) {
    const dot = !dragStart && plot.dotAt(pointOf(event));
    showTip(event, dot && tipOf(dot));
    if (!dragStart) return;
    for (const [name, value] of Object.entries(draggedBox(event))) {
      svg.querySelector(".drag").setAttribute(name, value);
    }
  }

  function release(event) {
    if (!dragStart) return;
    const { x, y, width, height } = draggedBox(event);
    dragStart = null;
    showTip(event);
    if (Math.max(width, height) < SHORTEST_DRAG) {
      return selection.set(plot.dotAt(pointOf(event))?.launch ?? null, svg);
    }
    const low = plot.powersAt({ x, y: y + height });
    const high = plot.powersAt({ x: x + width, y });
    plot.show({ x: [low[0], high[0]], y: [low[1], high[1]] });
    draw();
  }

  function cancel() {
    dragStart = null;
    draw();
  }

  function wheel(event) {
    if (!event.ctrlKey && !event.metaKey) return;
    event.preventDefault();
    plot.zoom(Math.exp(Math.sign(event.deltaY) * 0.25), pointOf(event));
    draw();
  }

  function key(event) {
    if (event.ctrlKey || event.metaKey || event.altKey) return;
    const next = itemAfterKey(event.key, plot.dots, plot.dots.indexOf(plot.marked()[0]));
    const factor = ZOOM_KEYS[event.key];
    if (!next && !factor) return;
    event.preventDefault();
    svg.focus({ preventScroll: true });
    if (next) return selection.step(next.launch, svg);
    plot.zoom(factor);
    draw();
  }

  svg.addEventListener("pointerdown", press);
  svg.addEventListener("pointermove", move);
  svg.addEventListener("pointerup", release);
  svg.addEventListener("pointercancel", cancel);
  svg.addEventListener("pointerleave", (event) => showTip(event));
  svg.addEventListener("wheel", wheel, { passive: false });
  svg.addEventListener("keydown", key);
  for (const button of section.querySelectorAll("[data-level], [data-magnify]")) {
    const { level, magnify } = button.dataset;
    button.addEventListener("click", () => {
      if (level) plot.chooseLevel(level);
      else plot.zoom(Number(magnify));
      draw();
    });
  }
  selection.onChange(() => {
    if (plot.marked().length && !plot.marked(plot.visible()).length) plot.show(plot.whole);
    draw();
  });

  plot.chooseLevel(0);
  draw();
})();
