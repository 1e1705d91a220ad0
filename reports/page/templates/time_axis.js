// The one zoomable axis of time that the timeline and the memory maps share.
const timeAxis = {
  from: 0,
  to: data.latency || 1,
  charts: [],

  show(from, to) {
    const whole = data.latency || 1;
    const span = Math.min(whole, Math.max(to - from, whole * 1e-7, 1e-3));
    this.from = clamp(from, 0, whole - span);
    this.to = this.from + span;
    this.draw();
  },

  zoom(factor, about = (this.from + this.to) / 2) {
    this.show(about - (about - this.from) * factor, about + (this.to - about) * factor);
  },

  pan(share) {
    const shift = share * (this.to - this.from);
    this.show(this.from + shift, this.to + shift);
  },

  // Moves along, without zooming, if the thing is out of sight.
  reveal(thing) {
    if (!thing || (thing.end >= this.from && thing.start <= this.to)) return this.draw();
    this.pan((thing.start - this.from) / (this.to - this.from) - 0.4);
  },

  draw(charts = this.charts) {
    const style = getComputedStyle(document.documentElement);
    const known = {};
    const colour = (name) => (known[name] ??= style.getPropertyValue(`--${name}`));
    for (const chart of charts) chart.draw(colour);
  },
};

for (const button of document.querySelectorAll("[data-zoom], [data-pan], [data-step]")) {
  const { zoom, pan } = button.dataset;
  button.addEventListener("click", () => {
    if (zoom) timeAxis.zoom(Number(zoom));
    else if (pan) timeAxis.pan(Number(pan));
    else timeAxis.show(...data.step);
  });
}
selection.onChange((thing) => timeAxis.reveal(thing));
for (const query of ["(prefers-color-scheme: dark)", "print"]) {
  matchMedia(query).addEventListener("change", () => timeAxis.draw());
}
