// The timeline and the memory maps: boxes on canvases that share one zoomable axis of time.
const view = { from: 0, to: data.latency || 1 };
const charts = [];
const tip = document.getElementById("tip");
const LEFT = 150, RIGHT = 6, AXIS = 22, LANE = 20;

function setView(from, to) {
  const whole = data.latency || 1;
  const span = Math.min(whole, Math.max(to - from, whole * 1e-7, 1e-3));
  view.from = Math.min(Math.max(0, from), whole - span);
  view.to = view.from + span;
  drawAll();
}

function zoom(factor, about = (view.from + view.to) / 2) {
  setView(about - (about - view.from) * factor, about + (view.to - about) * factor);
}

function drawAll(changed = charts) {
  const style = getComputedStyle(document.documentElement);
  const known = {};
  const colour = (name) => (known[name] ??= style.getPropertyValue(`--${name}`));
  for (const chart of changed) chart.draw(colour);
}

// A box is { start, end, top, bottom, colour, label, fullLabel, inset, tip(), launch, bracket }.
class Chart {
  constructor(canvas, height, boxes, labels, arrows = []) {
    Object.assign(this, { canvas, height, boxes, labels, arrows, drag: null });
    canvas.addEventListener("pointerdown", (event) => {
      if (event.button) return;
      this.drag = [event.offsetX, event.offsetX];
      canvas.setPointerCapture(event.pointerId);
    });
    canvas.addEventListener("pointermove", (event) => this.move(event));
    canvas.addEventListener("pointerup", (event) => this.release(event));
    canvas.addEventListener("pointercancel", () => { this.drag = null; drawAll(); });
    canvas.addEventListener("pointerleave", () => { tip.hidden = true; });
    canvas.addEventListener("wheel", (event) => {
      if (!event.ctrlKey && !event.metaKey) return;
      event.preventDefault();
      zoom(Math.exp(Math.sign(event.deltaY) * 0.25), this.timeAt(event.offsetX));
    }, { passive: false });
    charts.push(this);
  }

  x(time) { return LEFT + ((time - view.from) / (view.to - view.from)) * (this.width - LEFT - RIGHT); }
  timeAt(x) { return view.from + ((x - LEFT) / (this.width - LEFT - RIGHT)) * (view.to - view.from); }

  boxAt({ offsetX: x, offsetY: y }) {
    const near = (slack) => this.boxes.findLast((box) =>
      y >= box.top - slack && y <= box.bottom + slack && x >= this.x(box.start) - slack && x <= this.x(box.end) + slack);
    return x < LEFT ? undefined : near(0) ?? near(2);
  }

  move(event) {
    if (this.drag) { this.drag[1] = event.offsetX; drawAll([this]); }
    const box = !this.drag && this.boxAt(event);
    tip.hidden = !box;
    if (!box) return;
    tip.textContent = box.tip();
    tip.style.left = `${Math.max(0, Math.min(event.clientX + 12, innerWidth - tip.offsetWidth - 20))}px`;
    tip.style.top = `${Math.min(event.clientY + 14, innerHeight - tip.offsetHeight - 4)}px`;
  }

  release(event) {
    if (!this.drag) return;
    const [from, to] = this.drag.sort((a, b) => a - b);
    this.drag = null;
    if (to - from > 4) return setView(this.timeAt(Math.max(LEFT, from)), this.timeAt(Math.min(this.width - RIGHT, to)));
    drawAll([this]);
    tip.hidden = true;
    const launch = this.boxAt(event)?.launch;
    if (launch !== undefined) table.open(launch);
  }

  draw(colour) {
    const { canvas, height } = this, ratio = Math.max(2, devicePixelRatio);
    const width = (this.width = canvas.clientWidth || 800);
    Object.assign(canvas, { width: width * ratio, height: (height + AXIS) * ratio });
    const pen = canvas.getContext("2d");
    pen.scale(ratio, ratio);
    Object.assign(pen, { font: "12px system-ui, sans-serif", textBaseline: "middle" });
    for (const { y, name, group } of this.labels) {
      Object.assign(pen, { fillStyle: colour("faint"), textAlign: "left" });
      if (group) pen.fillText(group, 0, y);
      Object.assign(pen, { fillStyle: colour("text"), textAlign: "right" });
      pen.fillText(fitted(pen, name, LEFT - 14 - pen.measureText(group ?? "").width), LEFT - 8, y);
    }
    this.drawAxis(pen, colour);
    pen.beginPath();
    pen.rect(LEFT, 0, width - LEFT - RIGHT, height);
    pen.clip();
    this.drawBoxes(pen, colour);
    pen.strokeStyle = pen.fillStyle = colour("text");
    const visible = this.arrows.filter(([from, to]) => to.start >= view.from && from.end <= view.to);
    for (const [from, to] of visible.length <= 300 ? visible : []) {
      const [x, y] = [this.x(to.start), (to.top + to.bottom) / 2];
      pen.stroke(new Path2D(`M${this.x(from.end) - 3} ${(from.top + from.bottom) / 2}H${x - 3}V${y}h3`));
      pen.fill(new Path2D(`M${x + 5} ${y}l-6 -4v8z`));
    }
    if (this.drag) {
      pen.globalAlpha = 0.2;
      pen.fillRect(this.drag[0], 0, this.drag[1] - this.drag[0], height);
    }
  }

  drawAxis(pen, colour) {
    const rough = ((view.to - view.from) * 110) / Math.max(110, this.width - LEFT);
    const power = 10 ** Math.floor(Math.log10(rough));
    const step = power * [1, 2, 5, 10].find((factor) => factor * power >= rough);
    for (let tick = Math.ceil(view.from / step); tick * step <= view.to; tick++) {
      const x = this.x(tick * step);
      pen.fillStyle = colour("rule");
      pen.fillRect(x, 0, 1, this.height + 4);
      Object.assign(pen, { fillStyle: colour("faint"), textAlign: x > this.width - 36 ? "right" : "center" });
      pen.fillText(duration(tick * step, 9), x, this.height + 14);
    }
  }

  drawBoxes(pen, colour) {
    const reached = {};
    pen.textAlign = "left";
    for (const box of this.boxes) {
      if (box.end < view.from || box.start > view.to) continue;
      const left = Math.max(LEFT - 2, this.x(box.start)), right = Math.min(this.width, this.x(box.end));
      const width = right - left, height = box.bottom - box.top;
      // Of many boxes of one colour that cover the same pixels, only the first is drawn.
      const row = Math.round(box.top) * 1024 + Math.round(height), pixels = Math.floor(left) * 65536 + Math.floor(width);
      if ((reached[box.colour] ??= new Map()).get(row) === pixels) continue;
      reached[box.colour].set(row, pixels);
      if (width > 36 && height >= 13 && !box.bracket) {
        pen.fillStyle = colour("card"); // an edge, which shows where it lies on another
        pen.fillRect(left - 1, box.top, 1, height);
      }
      pen.fillStyle = colour(box.colour);
      if (box.bracket) {
        pen.fillRect(left, box.bottom - 4, Math.max(1, width - 1), 1.5);
        for (const x of [left, left + Math.max(0, width - 2.5)]) pen.fillRect(x, box.bottom - 4, 1.5, 4);
      } else {
        pen.fillRect(left, box.top, width > 4 ? width - 1 : Math.max(1, width), height > 5 ? height - 1 : height);
      }
      if (width > 36 && height >= 13) {
        pen.fillStyle = colour(box.bracket ? "text" : "ink");
        const inset = box.inset ?? 0, room = width - 9 - inset;
        const roomy = box.fullLabel && pen.measureText(box.fullLabel).width <= room;
        pen.fillText(roomy ? box.fullLabel : fitted(pen, box.label, room), left + 4 + inset, box.top + (box.bracket ? 7 : height / 2));
      }
    }
  }
}

// Paths differ at their ends, so there it is the start that gives way.
function fitted(pen, label, width) {
  const whole = pen.measureText(label).width;
  if (whole <= width) return label;
  const kept = Math.floor((label.length * (width - 14)) / whole);
  if (kept < 4) return "";
  return /[./]/.test(label) ? `\u2026${label.slice(-kept).replace(/^\./, "")}` : `${label.slice(0, kept)}\u2026`;
}

function timeline(canvas) {
  const boxes = [], labels = [], onStream = new Map();
  let y = 0, previous = null;
  for (const { group, name, launches: members = [], lanes = [], spans = [] } of data.tracks) {
    if (previous && group !== previous) y += 8;
    labels.push({ y: y + LANE / 2, name, group: group === previous ? "" : group });
    members.forEach((index, position) => {
      const launch = launches[index], top = y + lanes[position] * LANE;
      const box = {
        start: launch.start, end: launch.start + launch.time, top, bottom: top + LANE, colour: launch.kind, launch: index,
        label: layers.length && group === "stream" ? launch.owner : launch.name,
        tip: () => `${launch.name}${launch.owner ? ` (${launch.owner})` : ""}${launch.phase ? `\n${launch.phase}, ${launch.line}` : ""}\n${duration(launch.time)} from ${duration(launch.start)}, bound by ${launch.bound}`,
      };
      boxes.push(box);
      if (group === "stream") onStream.set(index, box);
    });
    for (const [launch, start, end, label, colour = name] of spans) {
      boxes.push({
        start, end, top: y, bottom: y + LANE, colour, launch, label: text(label),
        tip: () => `${text(label)}\n${duration(end - start)} from ${duration(start)}`,
      });
    }
    y += LANE * (1 + lanes.reduce((a, b) => Math.max(a, b), 0)) + 3;
    previous = group;
  }
  for (const [, waiting] of data.waits) onStream.get(waiting).inset = 5;
  new Chart(canvas, y, boxes, labels, data.waits.map((pair) => pair.map((index) => onStream.get(index))));
}

function memoryMap({ title, boxes: buffers, ticks, guards }) {
  const styles = { t: "tensor", s: "scratch", x: "bad", r: "latency" };
  const top = 7 + LANE * guards.reduce((most, guard) => Math.max(most, guard[3] + 1), 0);
  const height = !ticks.length ? 36 : buffers.length > 4 ? 170 : 110;
  const y = (share) => top + (1 - share) * height;
  const boxes = buffers.map(([name, start, end, low, high, offset, bytes, style]) => ({
    start, end, top: Math.min(y(high), y(low) - 2), bottom: y(low), colour: styles[style], bytes,
    label: text(name), fullLabel: `${text(name)}, ${size(bytes)}`,
    tip: () => `${text(name)}${style === "x" ? ", spilled from L3" : ""}\n${size(bytes)}${style === "r" ? "" : ` at 0x${offset.toString(16)}`}, ${duration(start)} to ${duration(end)}`,
  }));
  // The small ones go on top, where they can be seen.
  boxes.sort((a, b) => b.bytes - a.bytes);
  for (const [name, start, end, lane] of guards) {
    boxes.push({
      start, end, top: lane * LANE, bottom: (lane + 1) * LANE, colour: "scratch", bracket: true, label: `guard in ${text(name)}`,
      tip: () => `A guard in ${text(name)}\n${duration(start)} to ${duration(end)}`,
    });
  }
  const canvas = element("canvas");
  canvas.setAttribute("role", "img");
  canvas.setAttribute("aria-label", title);
  document.getElementById("maps").append(element("h3", "", title), canvas);
  new Chart(canvas, top + height + 3, boxes, ticks.map(([share, name]) => ({ y: y(share), name })));
}

if (data.tracks) timeline(document.querySelector("#timeline canvas"));
(data.maps ?? []).forEach(memoryMap);
for (const button of document.querySelectorAll("[data-zoom], [data-pan]")) {
  button.addEventListener("click", () => {
    const shift = Number(button.dataset.pan) * (view.to - view.from);
    if (button.dataset.zoom) zoom(Number(button.dataset.zoom));
    else setView(view.from + shift, view.to + shift);
  });
}
for (const button of document.querySelectorAll("[data-step]")) button.addEventListener("click", () => setView(...data.step));
addEventListener("resize", () => drawAll());
for (const query of ["(prefers-color-scheme: dark)", "print"]) matchMedia(query).addEventListener("change", () => drawAll());
drawAll();
