// Where the roofline's dots lie, on logarithmic axes that zoom. Ranges are in powers of ten.
class RooflinePlot {
  static AREA = { left: 62, right: 500, top: 12, bottom: 338 };
  // How near the pointer must come to a dot, and how near dots are that count as one pile.
  static REACH = 12;
  static SAME_PLACE = 4;

  // The longest launches come first, and so does the highest roof.
  constructor({ levels, roofs, points }) {
    const longest = launches[points[0].launches[0]].time || 1;
    Object.assign(this, { levels, roofs });
    this.dots = points.map((point) => {
      const own = point.launches.map((number) => launches[number]);
      const [launch] = own;
      const { name, owner, layer } = launch;
      return {
        ...point,
        own,
        launch,
        name: !layer ? name : layer.own.length === 1 ? owner : `${owner} ${name}`,
        radius: 3 + 5 * Math.sqrt(launch.time / longest),
      };
    });
  }

  // Launches that move next to nothing at this level stand in a column of their own, past `far`.
  chooseLevel(number) {
    this.level = this.levels[number];
    for (const dot of this.dots) dot.intensity = dot.intensities[number] ?? Infinity;
    const bandwidth = Math.log10(this.level.rate);
    const [highest, lowest] = [0, -1].map((place) => Math.log10(this.roofs.at(place).rate));
    const ridge = highest - bandwidth;
    const near = this.dots.map((dot) => Math.log10(dot.intensity)).filter((power) => power < ridge + 3);
    const first = Math.floor(Math.min(...near, lowest - bandwidth - 1));
    this.far = Math.ceil(Math.max(...near, ridge + 0.5));

    const isFar = (dot) => Math.log10(dot.intensity) > this.far;
    const column = this.dots.some(isFar) ? (this.far - first) / 8 : 0;
    for (const dot of this.dots) dot.power = isFar(dot) ? this.far + column / 2 : Math.log10(dot.intensity);
    const rates = this.dots.map((dot) => Math.log10(dot.rate));
    this.whole = {
      x: [first, this.far + column],
      y: [Math.floor(Math.min(...rates, lowest - 1.5) - 0.05), Math.max(...rates, highest) + 0.35],
    };
    this.show(this.whole);
  }

  show(ranges) {
    for (const axis of ["x", "y"]) {
      const [low, high] = ranges[axis];
      const [least, most] = this.whole[axis];
      const span = clamp(high - low, 0.02, most - least);
      const start = clamp((low + high - span) / 2, least, most - span);
      this[axis] = [start, start + span];
    }
    for (const dot of this.dots) {
      Object.assign(dot, { x: this.toX(dot.power), y: this.toY(Math.log10(dot.rate)) });
    }
  }

  // About a point, or else the selected dot, or else the middle.
  zoom(factor, point = this.marked()[0]) {
    const { left, right, top, bottom } = RooflinePlot.AREA;
    const [x, y] = this.powersAt(point ?? { x: (left + right) / 2, y: (top + bottom) / 2 });
    const about = (centre) => (end) => centre + (end - centre) * factor;
    this.show({ x: this.x.map(about(x)), y: this.y.map(about(y)) });
  }

  static rescaled(value, [low, high], [start, end]) {
    return start + ((value - low) / (high - low)) * (end - start);
  }

  toX(power) {
    const { left, right } = RooflinePlot.AREA;
    return RooflinePlot.rescaled(power, this.x, [left, right]);
  }

  toY(power) {
    const { bottom, top } = RooflinePlot.AREA;
    return RooflinePlot.rescaled(power, this.y, [bottom, top]);
  }

  powersAt({ x, y }) {
    const { left, right, top, bottom } = RooflinePlot.AREA;
    return [RooflinePlot.rescaled(x, [left, right], this.x), RooflinePlot.rescaled(y, [bottom, top], this.y)];
  }

  visible() {
    const { left, right, top, bottom } = RooflinePlot.AREA;
    return this.dots.filter(({ x, y }) => x >= left - 1 && x <= right + 1 && y >= top - 1 && y <= bottom + 1);
  }

  marked(dots = this.dots) {
    return dots.filter((dot) => dot.own.some((launch) => selection.marked.has(launch)));
  }

  static distance(a, b) {
    return Math.hypot(a.x - b.x, a.y - b.y);
  }

  pileAt(dot) {
    return this.dots.filter((other) => RooflinePlot.distance(dot, other) < RooflinePlot.SAME_PLACE);
  }

  // The one whose centre is nearest, so that a small dot inside a large one can be reached.
  dotAt(point) {
    const away = (dot) => RooflinePlot.distance(dot, point);
    const near = this.visible().filter((dot) => away(dot) < RooflinePlot.REACH);
    return near.sort((a, b) => away(a) - away(b))[0];
  }
}
