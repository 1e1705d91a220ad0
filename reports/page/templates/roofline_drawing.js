// Draws a RooflinePlot: its axes, its roofs, its dots and their names.
function drawRoofline(svg, plot) {
  const { AREA, REACH, distance } = RooflinePlot;
  const HEIGHT = svg.viewBox.baseVal.height;
  const MOST_LABELS = 6;
  const LONGEST_LABEL = 22;
  const LETTER = 6.8;
  const log = Math.log10;
  const shortened = (name, most) => (name.length > most ? `\u2026${name.slice(1 - most)}` : name);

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
    if (high - low < 0.7) {
      return [0.1, 0.5, 0.9].map((share) => Number((10 ** (low + share * (high - low))).toPrecision(3)));
    }
    const values = [];
    const factors = high - low < 2.5 ? [1, 2, 5] : [1];
    const step = Math.ceil((high - low) / 9);
    for (let power = Math.floor(low); power <= high; power += step) {
      values.push(...factors.map((factor) => factor * 10 ** power));
    }
    return values.filter((value) => log(value) >= low - 1e-9 && log(value) <= high + 1e-9);
  }

  function axes() {
    const { left, right, top, bottom } = AREA;
    const { name } = plot.level;
    const parts = [];
    const lastTick = Math.min(plot.x[1], plot.far);
    const columnLeft = Math.max(left, plot.toX(plot.far));
    for (const value of lastTick > plot.x[0] ? ticks(plot.x[0], lastTick) : []) {
      const x = plot.toX(log(value));
      parts.push(line("grid", x, top, x, bottom), words(x, bottom + 16, count(value), centred));
    }
    for (const value of ticks(...plot.y)) {
      const y = plot.toY(log(value));
      parts.push(
        line("grid", left, y, right, y),
        words(left - 6, y + 4, count(value), { "text-anchor": "end" }),
      );
    }
    if (right - columnLeft > 1) {
      parts.push(
        shape("rect", {
          class: "column",
          x: columnLeft,
          y: top,
          width: right - columnLeft,
          height: bottom - top,
        }),
      );
      parts.push(words(Math.max(columnLeft + 22, right - 26), bottom + 16, `next to no ${name} traffic`));
    }
    const upright = { transform: `translate(12 ${(top + bottom) / 2}) rotate(-90)`, ...centred };
    const across = words((left + right) / 2, HEIGHT - 6, `Operations for each byte of ${name} traffic`, {
      ...centred,
      ...meaning("intensity"),
    });
    return [...parts, across, words(0, 0, "Operations a second", upright)];
  }

  // The roofs' labels are in the margin, clear of the dots and of each other.
  function roofLabels() {
    let free = AREA.top;
    return plot.roofs.flatMap(({ rate, engine, example }) => {
      const y = plot.toY(log(rate));
      const x = AREA.right + 13;
      const first = Math.max(y - 2, free + 8);
      if (y < AREA.top || y > AREA.bottom) return [];
      free = first + (example ? 32 : 20);
      const lines = [
        words(x, first, `${count(rate)}OP/s`, { class: "label" }),
        words(x, first + 13, engine, meaning(engine)),
      ];
      if (example) lines.push(words(x, first + 25, `as in ${shortened(example, 12)}`, { class: "small" }));
      return [line("leader", AREA.right, y, x - 3, first - 3), shape("g", { class: "roof-name" }, ...lines)];
    });
  }

  // Each as [x1, y1, x2, y2], with the slope first.
  function limits() {
    const bandwidth = log(plot.level.rate);
    const start = Math.max(plot.x[0], plot.y[0] - bandwidth);
    const end = Math.max(start, log(plot.roofs[0].rate) - bandwidth);
    const flat = plot.roofs.map(({ rate }) => [
      plot.toX(log(rate) - bandwidth),
      plot.toY(log(rate)),
      plot.toX(plot.whole.x[1]),
      plot.toY(log(rate)),
    ]);
    return [
      [plot.toX(start), plot.toY(start + bandwidth), plot.toX(end), plot.toY(end + bandwidth)],
      ...flat,
    ];
  }

  // No dot lies above the slope, so its label does.
  function slopeLabel([x1, y1, x2, y2]) {
    const { name, label } = plot.level;
    const angle = (Math.atan2(y2 - y1, x2 - x1) * 180) / Math.PI;
    return words(24, -7, `${name} ${label}`, {
      transform: `translate(${x1} ${y1}) rotate(${angle})`,
      ...meaning(name),
    });
  }

  function pointsOn([x1, y1, x2, y2]) {
    const steps = Array.from({ length: 80 }, (_, step) => step / 80);
    return steps.map((share) => ({ x: x1 + share * (x2 - x1), y: y1 + share * (y2 - y1), radius: 2 }));
  }

  // For the selected dots and the longest. A leader line joins each to its own dot.
  function labels(lines, marked) {
    const underSlopeLabel = pointsOn(lines[0]).filter(
      (point) => distance(point, { x: lines[0][0], y: lines[0][1] }) < 120,
    );
    const visible = plot.visible();
    const obstacles = [
      ...lines.flatMap(pointsOn),
      ...underSlopeLabel.map((point) => ({ ...point, y: point.y - 12, radius: 9 })),
    ];
    const placer = new LabelPlacer(AREA, [...visible, ...obstacles]);
    const named = [];
    const parts = [];
    for (const dot of [...marked, ...visible].slice(0, 10 * MOST_LABELS)) {
      if (named.length === MOST_LABELS || named.some((other) => distance(dot, other) < REACH)) continue;
      const others = plot.pileAt(dot).length - 1;
      const name = shortened(dot.name, LONGEST_LABEL) + (others ? ` +${others}` : "");
      const box = placer.place(dot, name.length * LETTER + 4, marked.includes(dot));
      if (!box) continue;
      named.push(dot);
      const label = words((box.left + box.right) / 2, box.bottom - 3, name, { class: "label", ...centred });
      parts.push(shape("g", { class: "dot-name" }, line("leader", dot.x, dot.y, box.x, box.y), label));
    }
    return parts;
  }

  function circle(dot, mark) {
    const style = `${dot.launch.kind} ${mark}`;
    return shape("circle", {
      class: style,
      cx: dot.x,
      cy: dot.y,
      r: dot.radius,
      "data-dot": dot.launch.index,
    });
  }

  // From a selected dot up to the most that its own roof and the slope allow.
  function headroom(dot) {
    const ceiling = Math.min(log(dot.peak), dot.power + log(plot.level.rate));
    return line("headroom", dot.x, dot.y, dot.x, plot.toY(ceiling));
  }

  const lines = limits();
  const visible = plot.visible();
  const marked = plot.marked(visible);
  const frame = { x: AREA.left, y: AREA.top, width: AREA.right - AREA.left, height: AREA.bottom - AREA.top };
  const clipped = [
    ...lines.map((ends) => line("roof", ...ends)),
    slopeLabel(lines[0]),
    ...marked.slice(0, MOST_LABELS).map(headroom),
  ];
  svg.classList.toggle("has-selection", marked.length > 0);
  svg.replaceChildren(
    ...axes(),
    shape("clipPath", { id: "roofline-area" }, shape("rect", frame)),
    shape("g", { "clip-path": "url(#roofline-area)" }, ...clipped),
    ...roofLabels(),
    ...visible.filter((dot) => !marked.includes(dot)).map((dot) => circle(dot, "")),
    ...labels(lines, marked),
    ...marked.map((dot) => circle(dot, "selected")),
    shape("rect", { class: "drag" }),
  );
}
