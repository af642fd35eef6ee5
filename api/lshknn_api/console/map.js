// The items as points on a canvas. It knows nothing of the service.

const COLORS = ["#1f77b4", "#ff7f0e", "#2ca02c", "#d62728", "#9467bd", "#8c564b", "#e377c2", "#bcbd22", "#17becf", "#393b79",
  "#9edae5", "#ffbb78", "#98df8a", "#ff9896", "#c5b0d5", "#c49c94", "#f7b6d2", "#dbdb8d"];
const GREY = "#9a9fa8", REACH = 14, DRAG = 5; // the last two in pixels
const STEPS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };

const textOf = (label) => (typeof label === "string" ? label : JSON.stringify(label));

// The colour of each label, and the legend: a scale for quantities, else a colour for each of the most common.
function palette(labels, isQuantity) {
  const known = labels.filter((label) => label !== null), counts = Map.groupBy(known, textOf);
  if (isQuantity && counts.size > COLORS.length && known.every((label) => typeof label === "number")) {
    const sorted = known.toSorted((a, b) => a - b), at = (share) => sorted[Math.floor(share * (sorted.length - 1))];
    const [low, high] = [at(0.02), at(0.98)];
    const color = (value) => `hsl(${260 - 220 * Math.min(1, Math.max(0, (value - low) / (high - low || 1)))} 70% 50%)`;
    return { color: (label) => (label === null ? GREY : color(label)), legend: [0.02, 0.5, 0.98].map(at).map((v) => [`${v}`, color(v)]) };
  }
  const common = [...counts.keys()].sort((a, b) => counts.get(b).length - counts.get(a).length).slice(0, COLORS.length);
  const colors = new Map(common.sort((a, b) => a.localeCompare(b, "en", { numeric: true })).map((text, i) => [text, COLORS[i]]));
  return { color: (label) => (label !== null && colors.get(textOf(label))) || GREY, legend: [...colors] };
}

export class Plane {
  #canvas; #onPoint; #points = []; #marked = new Set(); #current; #centre; #size; #zoom = 1; #grip;

  // `onPoint` gets a text for the point under the pointer, and `onOpen` the id of one that is chosen.
  constructor(canvas, onPoint, onOpen) {
    this.#canvas = canvas;
    this.#onPoint = onPoint;
    canvas.onpointerdown = ({ offsetX, offsetY, pointerId }) => {
      this.#grip = { at: [offsetX, offsetY], centre: this.#centre, isDrag: false };
      canvas.setPointerCapture(pointerId);
    };
    canvas.onpointermove = ({ offsetX, offsetY }) => (this.#grip ? this.#drag([offsetX, offsetY]) : this.#point(this.#under([offsetX, offsetY])));
    canvas.onpointercancel = () => (this.#grip = undefined);
    canvas.onpointerup = ({ offsetX, offsetY }) => {
      const point = this.#grip?.isDrag === false && this.#under([offsetX, offsetY]);
      this.#grip = undefined;
      if (point) onOpen(this.#point(point).id);
    };
    canvas.onkeydown = (event) => {
      if (event.key === "Enter" && this.#current) onOpen(this.#current.id);
      if (!STEPS[event.key] || !this.#points.length) return;
      event.preventDefault();
      this.#step(STEPS[event.key]);
    };
    new ResizeObserver(() => this.#draw()).observe(canvas);
  }

  // Returns the legend, as pairs of a text and a colour.
  show({ ids = [], points = [], labels } = {}, isQuantity = true) {
    const { color, legend } = palette((labels ??= ids.map(() => null)), isQuantity);
    this.#points = ids.map((id, i) => ({ id, at: [points[i][0], -points[i][1]], label: labels[i], color: legend.length ? color(labels[i]) : COLORS[0] }));
    const ends = [0, 1].map((axis) => this.#points.map(({ at }) => at[axis]).sort((a, b) => a - b)).map((all) => [all[0], all.at(-1)]);
    this.#centre = ends.map(([low, high]) => (low + high) / 2);
    this.#size = ends.map(([low, high]) => 1.06 * (high - low) || 1);
    [this.#zoom, this.#current] = [1, undefined];
    this.#draw();
    return legend;
  }

  mark(ids) {
    this.#marked = new Set(ids);
    this.#draw();
  }

  zoom(factor) {
    this.#zoom = Math.min(64, Math.max(1, this.#zoom * factor));
    if (factor > 1) this.#centre = (this.#points.find(({ id }) => this.#marked.has(id)) ?? this.#current)?.at ?? this.#centre;
    this.#draw();
  }

  get #pixels() {
    return [this.#canvas.clientWidth, this.#canvas.clientHeight];
  }

  get #scale() {
    return this.#zoom * Math.min(...this.#pixels.map((length, axis) => length / this.#size[axis]));
  }

  // What gives a point's place on the canvas.
  #placer() {
    const scale = this.#scale, [width, height] = this.#pixels, [x, y] = this.#centre;
    return ({ at }) => [width / 2 + (at[0] - x) * scale, height / 2 + (at[1] - y) * scale];
  }

  // The point of least cost, by its offset in pixels from a place, if that cost is below `most`.
  #best([x, y], cost, most = Infinity) {
    let best;
    const place = this.#points.length && this.#placer();
    for (const point of this.#points) {
      const [px, py] = place(point), value = cost(px - x, py - y);
      if (value < most) [best, most] = [point, value];
    }
    return best;
  }

  #under(place) {
    return this.#best(place, Math.hypot, REACH);
  }

  #step([right, down]) {
    const from = this.#current ? this.#placer()(this.#current) : this.#pixels.map((length) => length / 2);
    const next = this.#best(from, (x, y) => (x * right + y * down > 4 ? Math.hypot(x, y) + 2 * Math.abs(x * down + y * right) : Infinity));
    if (next && this.#zoom > 1) this.#centre = next.at;
    this.#point(next ?? this.#current);
  }

  #drag(to) {
    const grip = this.#grip, moved = to.map((place, axis) => place - grip.at[axis]);
    if (!this.#points.length || !(grip.isDrag ||= Math.hypot(...moved) > DRAG)) return;
    this.#centre = grip.centre.map((place, axis) => place - moved[axis] / this.#scale);
    this.#draw();
  }

  #point(point) {
    if (point && point !== this.#current) {
      this.#current = point;
      this.#onPoint(point.label === null ? point.id : `${point.id}: ${textOf(point.label)}`);
      this.#draw();
    }
    return point;
  }

  #draw() {
    const canvas = this.#canvas, context = canvas.getContext("2d");
    [canvas.width, canvas.height] = this.#pixels.map((length) => length * devicePixelRatio);
    if (!this.#points.length) return;
    const place = this.#placer(), side = Math.min(7, Math.max(2, (200 / Math.sqrt(this.#points.length)) * this.#zoom ** 0.4));
    context.scale(devicePixelRatio, devicePixelRatio);
    for (const point of this.#points) {
      const [x, y] = place(point);
      context.fillStyle = point.color;
      context.fillRect(x - side / 2, y - side / 2, side, side);
    }
    context.strokeStyle = getComputedStyle(canvas).color;
    for (const point of this.#points.filter((point) => point === this.#current || this.#marked.has(point.id))) {
      context.beginPath();
      context.arc(...place(point), side / 2 + (point === this.#current ? 6 : 2), 0, 2 * Math.PI);
      context.stroke();
    }
  }
}
