// The roofline: a dot for each launch, on logarithmic axes that zoom. Places are powers of ten.
(() => {
  const source = document.getElementById("roofline-data");
  if (!source) return;
  const { levels, roofs, points } = JSON.parse(source.textContent);
  const section = document.getElementById("roofline"), svg = section.querySelector("svg");
  const WIDTH = 620, HEIGHT = 380, AREA = { left: 62, right: 500, top: 12, bottom: 338 };
  const MOST_LABELS = 6, LONGEST_LABEL = 22, LETTER = 6.8, REACH = 12, SAME_PLACE = 4;
  const log = Math.log10, highest = log(roofs[0].rate);
  const state = { level: 0, whole: null, x: null, y: null, drag: null };

  // The longest come first.
  const longest = launches[points[0].launches[0]].time || 1;
  const dots = points.map((point) => {
    const own = point.launches.map((number) => launches[number]);
    return { ...point, own, launch: own[0], radius: 3 + 5 * Math.sqrt(own[0].time / longest) };
  });
  const nameOf = ({ name, owner, layer }) => (layer?.own.length === 1 ? owner : layer ? `${owner} ${name}` : name);
  const shortened = (name, most) => (name.length > most ? `\u2026${name.slice(1 - most)}` : name);
  const isMarked = (dot) => dot.own.some((launch) => selection.marked.has(launch));

  const along = (value, [low, high], start, end) => start + ((value - low) / (high - low)) * (end - start);
  const toX = (power) => along(power, state.x, AREA.left, AREA.right);
  const toY = (power) => along(power, state.y, AREA.bottom, AREA.top);
  const powersAt = ({ x, y }) => [along(x, [AREA.left, AREA.right], ...state.x), along(y, [AREA.bottom, AREA.top], ...state.y)];

  // Launches that move next to nothing at this level stand in a column of their own, past `far`.
  function chooseLevel(level) {
    const bandwidth = log(levels[level].rate), ridge = highest - bandwidth, lowest = log(roofs.at(-1).rate);
    const powers = dots.map((dot) => log(dot.intensities[level] ?? Infinity));
    const near = powers.filter((power) => power < ridge + 3), rates = dots.map((dot) => log(dot.rate));
    const first = Math.floor(Math.min(...near, lowest - bandwidth - 1)), far = Math.ceil(Math.max(...near, ridge + 0.5));
    const column = near.length < powers.length ? (far - first) / 8 : 0;
    dots.forEach((dot, place) => { dot.power = powers[place] <= far ? powers[place] : far + column / 2; });
    const whole = { x: [first, far + column], y: [Math.floor(Math.min(...rates, lowest - 1.5)), Math.max(...rates, highest) + 0.35] };
    Object.assign(state, { level, far, whole }, whole);
    for (const button of section.querySelectorAll("[data-level]")) button.setAttribute("aria-pressed", Number(button.dataset.level) === level);
    draw();
  }

  function showRanges(ranges) {
    for (const axis of ["x", "y"]) {
      const [low, high] = ranges[axis], [least, most] = state.whole[axis];
      const span = clamp(high - low, 0.02, most - least), start = clamp((low + high - span) / 2, least, most - span);
      state[axis] = [start, start + span];
    }
    draw();
  }

  // About a point, or else the selected dot, or else the middle.
  function zoom(factor, point = dots.find(isMarked)) {
    const middle = { x: (AREA.left + AREA.right) / 2, y: (AREA.top + AREA.bottom) / 2 };
    const [x, y] = powersAt(point ?? middle), about = (centre) => (end) => centre + (end - centre) * Math.min(factor, 1e3);
    showRanges({ x: state.x.map(about(x)), y: state.y.map(about(y)) });
  }

  function shape(tag, attributes, ...children) {
    const made = document.createElementNS(svg.namespaceURI, tag);
    for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
    made.append(...children);
    return made;
  }
  const line = (style, x1, y1, x2, y2) => shape("line", { class: style, x1, y1, x2, y2 });
  const words = (x, y, content, more = {}) => shape("text", { x, y, ...more }, content);
  const centred = { "text-anchor": "middle" };

  function meaning(key) {
    const name = term(key).dataset?.term;
    return name ? { class: "term", tabindex: 0, "data-term": name } : {};
  }

  // Whole powers of ten, or round numbers where the range is narrow.
  function ticks(low, high) {
    if (high - low < 0.7) return [0.1, 0.5, 0.9].map((share) => Number((10 ** (low + share * (high - low))).toPrecision(3)));
    const values = [], factors = high - low < 2.5 ? [1, 2, 5] : [1], step = Math.ceil((high - low) / 9);
    for (let power = Math.floor(low); power <= high; power += step) values.push(...factors.map((factor) => factor * 10 ** power));
    return values.filter((value) => log(value) >= low - 1e-9 && log(value) <= high + 1e-9);
  }

  function axes() {
    const { left, right, top, bottom } = AREA, { name } = levels[state.level], parts = [];
    const lastTick = Math.min(state.x[1], state.far), columnLeft = Math.max(left, toX(state.far));
    for (const value of lastTick > state.x[0] ? ticks(state.x[0], lastTick) : []) {
      const x = toX(log(value));
      parts.push(line("grid", x, top, x, bottom), words(x, bottom + 16, count(value), centred));
    }
    for (const value of ticks(...state.y)) {
      const y = toY(log(value));
      parts.push(line("grid", left, y, right, y), words(left - 6, y + 4, count(value), { "text-anchor": "end" }));
    }
    if (right - columnLeft > 1) {
      parts.push(shape("rect", { class: "column", x: columnLeft, y: top, width: right - columnLeft, height: bottom - top }));
      parts.push(words(Math.max(columnLeft + 22, right - 26), bottom + 16, `next to no ${name} traffic`));
    }
    const upright = { transform: `translate(12 ${(top + bottom) / 2}) rotate(-90)`, ...centred };
    const across = words((left + right) / 2, HEIGHT - 6, `Operations for each byte of ${name} traffic`, { ...centred, ...meaning("intensity") });
    return [...parts, across, words(0, 0, "Operations a second", upright)];
  }

  // The roofs' labels are in the margin, clear of the dots and of each other.
  function roofLabels() {
    let free = AREA.top;
    return roofs.flatMap(({ rate, engine, example }) => {
      const y = toY(log(rate)), x = AREA.right + 13, first = Math.max(y - 2, free + 8);
      if (y < AREA.top || y > AREA.bottom) return [];
      free = first + (example ? 32 : 20);
      const lines = [words(x, first, `${count(rate)}OP/s`, { class: "label" }), words(x, first + 13, engine, meaning(engine))];
      if (example) lines.push(words(x, first + 25, `as in ${shortened(example, 12)}`, { class: "small" }));
      return [line("leader", AREA.right, y, x - 3, first - 3), shape("g", { class: "roof-name" }, ...lines)];
    });
  }

  // Each as [x1, y1, x2, y2], with the slope first.
  function limits() {
    const bandwidth = log(levels[state.level].rate), start = Math.max(state.x[0], state.y[0] - bandwidth);
    const end = Math.max(start, highest - bandwidth);
    const flat = roofs.map(({ rate }) => [toX(log(rate) - bandwidth), toY(log(rate)), toX(state.whole.x[1]), toY(log(rate))]);
    return [[toX(start), toY(start + bandwidth), toX(end), toY(end + bandwidth)], ...flat];
  }

  // No dot lies above the slope, so its label does.
  function slopeLabel([x1, y1, x2, y2]) {
    const { name, label } = levels[state.level], angle = (Math.atan2(y2 - y1, x2 - x1) * 180) / Math.PI;
    return words(24, -7, `${name} ${label}`, { transform: `translate(${x1} ${y1}) rotate(${angle})`, ...meaning(name) });
  }

  function pointsOn([x1, y1, x2, y2]) {
    const steps = Array.from({ length: 80 }, (_, step) => step / 80);
    return steps.map((share) => ({ x: x1 + share * (x2 - x1), y: y1 + share * (y2 - y1), radius: 2 }));
  }

  const distance = (a, b) => Math.hypot(a.x - b.x, a.y - b.y);
  const inView = () => dots.filter(({ x, y }) => x >= AREA.left && x <= AREA.right && y >= AREA.top && y <= AREA.bottom);
  const pileAt = (dot) => dots.filter((other) => distance(dot, other) < SAME_PLACE);

  // For the selected dots and the longest. A leader line joins each to its own dot.
  function labels(lines) {
    const underSlopeLabel = pointsOn(lines[0]).filter((point) => distance(point, { x: lines[0][0], y: lines[0][1] }) < 120);
    const visible = inView(), obstacles = [...lines.flatMap(pointsOn), ...underSlopeLabel.map((point) => ({ ...point, y: point.y - 12, radius: 9 }))];
    const placer = new LabelPlacer(AREA, [...visible, ...obstacles]);
    const named = [], parts = [];
    for (const dot of [...visible.filter(isMarked), ...visible].slice(0, 10 * MOST_LABELS)) {
      if (named.length === MOST_LABELS || named.some((other) => distance(dot, other) < REACH)) continue;
      const others = pileAt(dot).length - 1;
      const name = shortened(nameOf(dot.launch), LONGEST_LABEL) + (others ? ` +${others}` : "");
      const box = placer.place(dot, name.length * LETTER + 4, isMarked(dot));
      if (!box) continue;
      named.push(dot);
      const label = words((box.left + box.right) / 2, box.bottom - 3, name, { class: "label", ...centred });
      parts.push(shape("g", { class: "dot-name" }, line("leader", dot.x, dot.y, box.x, box.y), label));
    }
    return parts;
  }

  function circle(dot) {
    const style = `${dot.launch.kind}${isMarked(dot) ? " selected" : ""}`;
    return shape("circle", { class: style, cx: dot.x, cy: dot.y, r: dot.radius, "data-dot": dot.launch.index });
  }

  // From a selected dot up to the most that its own roof and the slope allow.
  function headroom(dot) {
    const ceiling = Math.min(log(dot.peak), dot.power + log(levels[state.level].rate));
    return line("headroom", dot.x, dot.y, dot.x, toY(ceiling));
  }

  function draw() {
    for (const dot of dots) Object.assign(dot, { x: toX(dot.power), y: toY(log(dot.rate)) });
    const lines = limits(), marked = dots.filter(isMarked);
    const { left: x, top: y } = AREA, frame = { x, y, width: AREA.right - x, height: AREA.bottom - y };
    const clipped = [...lines.map((ends) => line("roof", ...ends)), slopeLabel(lines[0]), ...marked.slice(0, MOST_LABELS).map(headroom)];
    const visible = inView();
    svg.classList.toggle("has-selection", marked.length > 0);
    svg.replaceChildren(
      ...axes(),
      shape("clipPath", { id: "roofline-area" }, shape("rect", frame)),
      shape("g", { "clip-path": "url(#roofline-area)" }, ...clipped),
      ...roofLabels(),
      ...visible.filter((dot) => !isMarked(dot)).map(circle),
      ...labels(lines),
      ...visible.filter(isMarked).map(circle),
      shape("rect", { class: "drag" }),
    );
    listPile(marked[0]);
  }

  // Dots that cover each other are told apart in a list.
  function listPile(dot) {
    const list = document.getElementById("pile"), pile = dot ? pileAt(dot) : [];
    if (!(list.contains(document.activeElement) && list.querySelector(`[data-launch="${dot?.launch.index}"]`))) {
      const links = pile.map(({ launch }) => linkTo(launch, nameOf(launch)));
      list.replaceChildren(element("span", "faint", `${pile.length} launches lie here:`), ...links);
      list.hidden = pile.length < 2;
    }
  }

  const pointOf = (event) => new DOMPoint(event.clientX, event.clientY).matrixTransform(svg.getScreenCTM().inverse());

  // The one whose centre is nearest, so that a small dot inside a large one can be reached.
  function dotAt(point) {
    const near = inView().filter((dot) => distance(dot, point) < REACH);
    return near.sort((a, b) => distance(a, point) - distance(b, point))[0];
  }

  function tipOf(dot) {
    const { launch, rate, peak, intensities } = dot, { name } = levels[state.level], others = pileAt(dot).length - 1;
    const intensity = intensities[state.level];
    return [
      `${nameOf(launch)}: ${duration(launch.time)}, bound by ${launch.bound}`,
      `${count(rate)}OP/s, ${percent(rate / peak)} of its roof`,
      intensity === null ? `No ${name} traffic` : `${count(intensity)} operations for each byte of ${name}`,
      ...(others ? [`Click to list the ${others + 1} launches here.`] : []),
    ].join("\n");
  }

  function draggedBox(event) {
    const [from, to] = [state.drag, pointOf(event)];
    return { x: Math.min(from.x, to.x), y: Math.min(from.y, to.y), width: Math.abs(to.x - from.x), height: Math.abs(to.y - from.y) };
  }

  svg.addEventListener("pointerdown", (event) => {
    if (event.button || event.target.closest("[data-term]")) return;
    state.drag = pointOf(event);
    svg.setPointerCapture(event.pointerId);
  });
  svg.addEventListener("pointermove", (event) => {
    const dot = !state.drag && dotAt(pointOf(event));
    showTip(event, dot && tipOf(dot));
    if (state.drag) svg.querySelector(".drag").replaceWith(shape("rect", { class: "drag", ...draggedBox(event) }));
  });
  svg.addEventListener("pointerup", (event) => {
    if (!state.drag) return;
    const { x, y, width, height } = draggedBox(event);
    state.drag = null;
    showTip(event);
    if (Math.max(width, height) < 8) return selection.set(dotAt(pointOf(event))?.launch ?? null, svg);
    const [low, high] = [powersAt({ x, y: y + height }), powersAt({ x: x + width, y })];
    showRanges({ x: [low[0], high[0]], y: [low[1], high[1]] });
  });
  svg.addEventListener("pointercancel", () => {
    state.drag = null;
    draw();
  });
  svg.addEventListener("pointerleave", (event) => showTip(event));
  svg.addEventListener("wheel", (event) => {
    if (!event.ctrlKey && !event.metaKey) return;
    event.preventDefault();
    zoom(Math.exp(Math.sign(event.deltaY) * 0.25), pointOf(event));
  }, { passive: false });
  svg.addEventListener("keydown", (event) => {
    if (event.ctrlKey || event.metaKey || event.altKey) return;
    const next = itemAfterKey(event.key, dots, dots.findIndex(isMarked)), factor = ZOOM_KEYS[event.key];
    if (next) selection.step(next.launch, svg);
    else if (factor) zoom(factor);
    else return;
    svg.focus({ preventScroll: true });
    event.preventDefault();
  });
  for (const button of section.querySelectorAll("[data-level], [data-magnify]")) {
    const { level, magnify } = button.dataset;
    button.addEventListener("click", () => (level ? chooseLevel(Number(level)) : zoom(Number(magnify))));
  }
  selection.onChange(() => {
    const marked = dots.filter(isMarked);
    if (marked.length && !inView().some(isMarked)) showRanges(state.whole);
    else draw();
  });

  svg.setAttribute("viewBox", `0 0 ${WIDTH} ${HEIGHT}`);
  chooseLevel(0);
})();
