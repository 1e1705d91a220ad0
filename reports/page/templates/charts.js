// Boxes against time on a canvas: the timeline, or a memory map.
const LANE = 20;

// A box is { start, end, top, bottom, colour, label, tip(), thing }, where `thing` is what a click
// selects. It may have a `fullLabel()`, an `inset` for its label, a `leastWidth`, and a `shape`:
// "bracket", "moment", or "slice" for one that is seen only while it is marked.
// A label is { y, name, group }, and `stops` are the things that the arrow keys go through.
class Chart {
  static AXIS = 22;
  static MOST_ARROWS = 300;
  static MOST_OUTLINES = 400;

  constructor(parent, { title, height, boxes, labels, stops, arrows = [] }) {
    const canvas = element("canvas");
    Object.assign(this, { canvas, height, boxes, stops, arrows, drag: null });
    canvas.tabIndex = 0;
    canvas.setAttribute("role", "application");
    canvas.setAttribute("aria-label", `${title}. The arrow keys select, and + and - zoom.`);
    canvas.style.height = `${height + Chart.AXIS}px`;
    parent.append(element("div", "chart", element("div", "labels", ...labels.map(Chart.label)), canvas));

    canvas.addEventListener("pointerdown", (event) => this.press(event));
    canvas.addEventListener("pointermove", (event) => this.move(event));
    canvas.addEventListener("pointerup", (event) => this.release(event));
    canvas.addEventListener("pointercancel", () => this.endDrag());
    canvas.addEventListener("pointerleave", (event) => showTip(event));
    canvas.addEventListener("keydown", (event) => this.key(event));
    canvas.addEventListener("wheel", (event) => this.wheel(event), { passive: false });
    new ResizeObserver(() => canvas.clientWidth !== this.width && timeAxis.draw([this])).observe(canvas);
    timeAxis.charts.push(this);
  }

  static label({ y, name, group = "" }) {
    const made = element("div", "", element("span", "faint", group), element("span", "", name));
    made.style.top = `${y - LANE / 2}px`;
    if (typeof name === "string") made.lastChild.title = name;
    return made;
  }

  x(time) {
    return ((time - timeAxis.from) / (timeAxis.to - timeAxis.from)) * this.width;
  }

  timeAt(x) {
    return timeAxis.from + (x / this.width) * (timeAxis.to - timeAxis.from);
  }

  // Its left edge and its width, kept near the canvas.
  extent(box, leastWidth = box.leastWidth ?? 0) {
    const left = Math.max(-2, this.x(box.start));
    const right = Math.min(this.width + 2, this.x(box.end));
    return [Math.min(left, this.width - leastWidth), Math.max(leastWidth, right - left)];
  }

  isInView(box) {
    return box.end >= timeAxis.from && box.start <= timeAxis.to;
  }

  boxAt({ offsetX: x, offsetY: y }) {
    const near = (slack) =>
      this.boxes.findLast((box) => {
        if (box.shape === "slice" || y < box.top - slack || y > box.bottom + slack || !this.isInView(box)) {
          return false;
        }
        const [left, width] = this.extent(box);
        return x >= left - slack && x <= left + width + slack;
      });
    return near(0) ?? near(3);
  }

  press(event) {
    if (event.button) return;
    this.drag = [event.offsetX, event.offsetX];
    this.canvas.setPointerCapture(event.pointerId);
  }

  move(event) {
    showTip(event, !this.drag && this.boxAt(event)?.tip());
    if (!this.drag) return;
    this.drag[1] = clamp(event.offsetX, 0, this.width);
    timeAxis.draw([this]);
  }

  release(event) {
    if (!this.drag) return;
    const [from, to] = this.drag.sort((a, b) => a - b);
    this.drag = null;
    showTip(event);
    if (to - from > 6) timeAxis.show(this.timeAt(from), this.timeAt(to));
    else selection.set(this.boxAt(event)?.thing ?? null, this.canvas);
  }

  endDrag() {
    this.drag = null;
    timeAxis.draw([this]);
  }

  wheel(event) {
    if (!event.ctrlKey && !event.metaKey) return;
    event.preventDefault();
    timeAxis.zoom(Math.exp(Math.sign(event.deltaY) * 0.25), this.timeAt(event.offsetX));
  }

  key(event) {
    if (event.ctrlKey || event.metaKey || event.altKey) return;
    const own = this.stops.indexOf(selection.thing);
    const place = own < 0 ? this.stops.findIndex((thing) => selection.marked.has(thing)) : own;
    const next = itemAfterKey(event.key, this.stops, place);
    const factor = ZOOM_KEYS[event.key];
    if (next) selection.step(next, this.canvas);
    else if (factor) timeAxis.zoom(factor, selection.thing?.start);
    else return;
    event.preventDefault();
  }

  draw(colour) {
    const { canvas, height } = this;
    const ratio = Math.max(2, devicePixelRatio);
    this.width = canvas.clientWidth || 800;
    Object.assign(canvas, { width: this.width * ratio, height: (height + Chart.AXIS) * ratio });
    const pen = canvas.getContext("2d");
    pen.scale(ratio, ratio);
    Object.assign(pen, { font: "12px system-ui, sans-serif", textBaseline: "middle" });
    this.drawAxis(pen, colour);
    this.drawSelectedTime(pen, colour);
    this.labelAreas = [];
    this.drawBoxes(pen, colour);
    this.drawLines(pen, colour);
    if (this.drag) {
      pen.globalAlpha = 0.2;
      pen.fillRect(this.drag[0], 0, this.drag[1] - this.drag[0], height);
    }
  }

  drawAxis(pen, colour) {
    const rough = ((timeAxis.to - timeAxis.from) * 110) / Math.max(110, this.width);
    const power = 10 ** Math.floor(Math.log10(rough));
    const step = power * [1, 2, 5, 10].find((factor) => factor * power >= rough);
    for (let tick = Math.ceil(timeAxis.from / step); tick * step <= timeAxis.to; tick++) {
      const x = this.x(tick * step);
      pen.fillStyle = colour("rule");
      pen.fillRect(x, 0, 1, this.height + 4);
      pen.fillStyle = colour("faint");
      pen.textAlign = x < 30 ? "left" : x > this.width - 30 ? "right" : "center";
      pen.fillText(duration(tick * step, 9), x, this.height + 14);
    }
    pen.textAlign = "left";
  }

  // A band through every chart, for the time in which the selected launch or layer runs.
  drawSelectedTime(pen, colour) {
    const { thing } = selection;
    if (thing?.time === undefined || !this.isInView(thing)) return;
    const [left, width] = this.extent(thing, 3);
    pen.fillStyle = colour("chosen");
    pen.fillRect(left, 0, width, this.height + 4);
  }

  // Where some boxes are marked, the others are paler.
  drawBoxes(pen, colour) {
    const marked = [];
    const others = [];
    for (const box of this.boxes) {
      if (!this.isInView(box) || box.shape === "moment") continue;
      if (selection.marked.has(box.thing)) marked.push(box);
      else if (box.shape !== "slice") others.push(box);
    }
    const ink = colour(marked.length ? "text" : "ink");
    pen.globalAlpha = marked.length ? 0.35 : 1;
    for (const box of this.distinct(others)) this.drawBox(pen, colour, box, ink);
    pen.globalAlpha = 1;
    const lit = this.distinct(marked);
    for (const box of lit) this.drawBox(pen, colour, box, colour("ink"));
    Object.assign(pen, { strokeStyle: colour("text"), lineWidth: 1.5 });
    for (const box of lit.length <= Chart.MOST_OUTLINES ? lit : []) {
      if (box.shape === "slice") continue;
      const [left, width] = this.extent(box, box.leastWidth ?? 3);
      pen.strokeRect(left, box.top, width - 1, Math.max(2, box.bottom - box.top - 1));
    }
    pen.lineWidth = 1;
  }

  // Of many boxes of one colour that cover the same pixels, only the first is drawn.
  distinct(boxes) {
    const reached = {};
    return boxes.filter((box) => {
      const left = Math.max(0, this.x(box.start));
      const width = Math.min(this.width, this.x(box.end)) - left;
      const row = Math.round(box.top) * 1024 + Math.round(box.bottom - box.top);
      const pixels = Math.floor(left) * 8192 + Math.floor(width);
      const rows = (reached[box.colour] ??= new Map());
      return rows.get(row) !== pixels && rows.set(row, pixels);
    });
  }

  drawBox(pen, colour, box, ink) {
    const [left, width] = this.extent(box);
    const height = box.bottom - box.top;
    const isBracket = box.shape === "bracket";
    const hasLabel = box.label && width > 30 && height >= 13;
    if (hasLabel && !isBracket) {
      pen.fillStyle = colour("card"); // an edge, which shows where it lies on another
      pen.fillRect(left - 1, box.top, 1, height);
    }
    pen.fillStyle = colour(box.colour);
    if (isBracket) {
      pen.fillRect(left, box.bottom - 4, Math.max(1, width - 1), 1.5);
      for (const x of [left, left + Math.max(0, width - 2.5)]) pen.fillRect(x, box.bottom - 4, 1.5, 4);
    } else {
      pen.fillRect(
        left,
        box.top,
        width > 4 ? width - 1 : Math.max(1, width),
        height > 5 ? height - 1 : height,
      );
    }
    if (!hasLabel) return;
    const inset = box.inset ?? 0;
    const room = width - 7 - inset;
    const alpha = pen.globalAlpha;
    const full = box.fullLabel?.();
    const roomy = full && pen.measureText(full).width <= room;
    Object.assign(pen, { fillStyle: isBracket ? colour("text") : ink, globalAlpha: Math.max(alpha, 0.7) });
    const label = roomy ? full : fitted(pen, box.label, room);
    const [x, y] = [left + 4 + inset, box.top + (isBracket ? 7 : height / 2)];
    pen.fillText(label, x, y);
    pen.globalAlpha = alpha;
    if (label) this.labelAreas.push([x - 1, y - 7, pen.measureText(label).width + 2, 14]);
  }

  // Arrows and moments lie over the boxes, but pass behind their labels.
  drawLines(pen, colour) {
    const unlabelled = new Path2D();
    unlabelled.rect(0, 0, this.width, this.height + Chart.AXIS);
    for (const area of this.labelAreas) unlabelled.rect(...area);
    pen.save();
    pen.clip(unlabelled, "evenodd");
    pen.strokeStyle = pen.fillStyle = colour("text");
    this.drawArrows(pen);
    for (const box of this.boxes) {
      if (box.shape === "moment" && this.isInView(box)) this.drawMoment(pen, colour, box);
    }
    pen.restore();
  }

  // A dashed line down the chart, from a flag that is the box.
  drawMoment(pen, colour, box) {
    const x = clamp(this.x(box.start), 1, this.width - 1);
    const [left, width] = this.extent(box);
    pen.setLineDash([4, 3]);
    pen.stroke(new Path2D(`M${x} ${box.top}V${this.height + 4}`));
    pen.setLineDash([]);
    pen.fillStyle = colour("text");
    pen.fillRect(left, box.top, width, box.bottom - box.top);
    pen.fillStyle = colour("card");
    pen.fillText(box.label, left + 5, (box.top + box.bottom) / 2 + 1, width - 10);
  }

  drawArrows(pen) {
    const visible = this.arrows.filter(([from, to]) => to.start >= timeAxis.from && from.end <= timeAxis.to);
    for (const [from, to] of visible.length <= Chart.MOST_ARROWS ? visible : []) {
      const [x, y] = [this.x(to.start), (to.top + to.bottom) / 2];
      // It runs in the gap beside the track that it leaves.
      const [edge, gap] = y > from.top ? [from.bottom - 4, from.bottom + 1] : [from.top + 3, from.top - 2];
      pen.stroke(new Path2D(`M${this.x(from.end) - 3} ${edge}V${gap}H${x - 3}V${y}h3`));
      pen.fill(new Path2D(`M${x + 5} ${y}l-6 -4v8z`));
    }
  }
}

// Paths differ at their ends, so there it is the start that gives way.
function fitted(pen, label, width) {
  const whole = pen.measureText(label).width;
  if (whole <= width) return label;
  const kept = Math.floor((label.length * (width - 14)) / whole);
  if (kept < 4) return "";
  return /[./]/.test(label)
    ? `\u2026${label.slice(-kept).replace(/^\./, "")}`
    : `${label.slice(0, kept)}\u2026`;
}
