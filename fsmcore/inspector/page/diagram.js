// Renders the graph's SVG. Graphviz gives each shape a <title> with the id that the server maps to a path.

const SVG_NAMESPACE = "http://www.w3.org/2000/svg";
const HIGHLIGHT_DURATION_MS = 250;
const MIN_SCALE = 0.45; // A diagram that would need a smaller scale to fit starts zoomed, with scrollbars.

export class Diagram {
  constructor(container, zoomButton, onSelect) {
    Object.assign(this, { container, zoomButton, onSelect });
    Object.assign(this, { boxes: new Map(), routes: new Map(), highlightTimers: new Map() });
    zoomButton.onclick = () => this.setZoomed(!container.classList.contains("zoomed"));
  }

  setZoomed(zoomed) {
    this.container.classList.toggle("zoomed", zoomed);
    this.zoomButton.setAttribute("aria-pressed", zoomed);
    this.scrolledPath = null;
  }

  // Scroll the state at `path` into view when it becomes active, if it is outside the viewport.
  scrollToState(path) {
    if (path === this.scrolledPath || !this.boxes.has(path)) return;
    this.scrolledPath = path;
    const box = this.boxes.get(path).shape.getBoundingClientRect();
    const viewport = this.container.getBoundingClientRect();
    const isClippedX = box.left < viewport.left || box.right > viewport.right;
    if (isClippedX || box.top < viewport.top || box.bottom > viewport.bottom) {
      const getOffset = (start, size) => box[start] + box[size] / 2 - viewport[start] - viewport[size] / 2;
      this.container.scrollBy(getOffset("left", "width"), getOffset("top", "height"));
    }
  }

  draw(layout) {
    this.boxes.clear();
    this.routes.clear();
    this.highlightTimers.clear();
    if (!layout.svg) return this.container.replaceChildren(layout.note);
    const svg = new DOMParser().parseFromString(layout.svg, "image/svg+xml").documentElement;
    this.container.replaceChildren(svg);
    const { width, height } = svg.viewBox.baseVal;
    const scale = Math.min(this.container.clientWidth / width, (0.62 * innerHeight) / height);
    this.setZoomed(scale < MIN_SCALE);

    const shapes = [...svg.querySelectorAll("g > title")].map((title) => {
      const shape = title.parentNode;
      title.remove();
      return [title.textContent, shape];
    });
    const shapesByTitle = new Map(shapes);
    for (const [path, id] of layout.boxes) {
      const shape = shapesByTitle.get(`cluster_${id}`) ?? shapesByTitle.get(id);
      shape.classList.add("box");
      shape.dataset.path = path;
      shape.addEventListener("click", () => this.onSelect(path));
      this.boxes.set(path, { shape, badge: createBadge(shape) });
    }
    for (const [route, arrows] of layout.routes) {
      // An arrow to or from a cluster consists of two segments that meet at its label.
      const matchesRoute = (title) =>
        arrows.some(
          ([from, to]) => title === `${from}->${to}` || title.split("->").includes(`${from}_${to}`),
        );
      const routeShapes = shapes.filter(([title]) => matchesRoute(title)).map(([, shape]) => shape);
      this.routes.set(JSON.stringify(route), routeShapes);
    }
  }

  update(states, active, fired) {
    const counts = new Map(states);
    for (const [path, { shape, badge }] of this.boxes) {
      const count = counts.get(path) ?? 0;
      const [background, text] = badge.children;
      text.textContent = count.toLocaleString("en");
      const width = 11 + 6.5 * text.textContent.length;
      background.setAttribute("x", -width / 2);
      background.setAttribute("width", width);
      badge.classList.toggle("empty", count === 0);
      shape.classList.toggle("active", active.includes(path));
    }
    this.scrollToState(active.at(-1));
    for (const shape of fired.flatMap((route) => this.routes.get(JSON.stringify(route)) ?? [])) {
      shape.classList.add("lit");
      clearTimeout(this.highlightTimers.get(shape));
      this.highlightTimers.set(shape, setTimeout(() => shape.classList.remove("lit"), HIGHLIGHT_DURATION_MS));
    }
  }
}

function createBadge(shape) {
  const { x, y, width } = shape.getBBox();
  const transform = `translate(${x + width - 8} ${y + 1})`;
  const badge = createSvgElement("g", { class: "badge", transform });
  badge.append(createSvgElement("rect", { y: -8, height: 16, rx: 8 }));
  badge.append(createSvgElement("text", { y: 4 }));
  return shape.parentNode.appendChild(badge); // As the last child, it is painted above the arrows.
}

function createSvgElement(name, attributes) {
  const element = document.createElementNS(SVG_NAMESPACE, name);
  for (const [key, value] of Object.entries(attributes)) element.setAttribute(key, value);
  return element;
}
