// Finds places for labels beside dots, clear of every dot and line and of each other.
class LabelPlacer {
  static HEIGHT = 13;
  static DISTANCES = [12, 26, 44];
  // Below and to the right first, since roofs are above and to the left.
  static ANGLES = [45, 90, 0, 135, -45, 180, -90, -135].map((degrees) => (degrees * Math.PI) / 180);

  // `area` is { left, right, top, bottom }, and each obstacle is { x, y, radius }.
  constructor(area, obstacles) {
    this.area = area;
    this.taken = obstacles.map(({ x, y, radius }) => ({
      left: x - radius,
      right: x + radius,
      top: y - radius,
      bottom: y + radius,
    }));
  }

  // The end of a leader line from the dot and the label's box there, or null if there is no room.
  place(dot, width, isNeeded) {
    const places = LabelPlacer.DISTANCES.flatMap((distance) =>
      LabelPlacer.ANGLES.map((angle) => this.beside(dot, width, distance, angle)),
    );
    const inside = places.filter((box) => this.isInside(box));
    const found = inside.find((box) => this.isClear(box)) ?? (isNeeded ? inside[0] : null);
    if (found) this.taken.push(found);
    return found ?? null;
  }

  beside(dot, width, distance, angle) {
    const [across, down] = [Math.cos(angle), Math.sin(angle)];
    const [x, y] = [dot.x + across * (dot.radius + distance), dot.y + down * (dot.radius + distance)];
    const left = x + ((Math.round(across) - 1) * width) / 2;
    const top = y + ((Math.round(down) - 1) * LabelPlacer.HEIGHT) / 2;
    return { x, y, left, right: left + width, top, bottom: top + LabelPlacer.HEIGHT };
  }

  isInside({ left, right, top, bottom }) {
    return (
      left >= this.area.left && right <= this.area.right && top >= this.area.top && bottom <= this.area.bottom
    );
  }

  isClear({ left, right, top, bottom }) {
    return this.taken.every(
      (other) => right < other.left || left > other.right || bottom < other.top || top > other.bottom,
    );
  }
}
