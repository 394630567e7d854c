// A graph that the server has laid out. A click chooses a node or some edges, and the arrow keys walk the nodes.
/** @import { Graph, GraphNode, Mark, Part, Surface } from "./types.js" */
import { changeDetector, drawing, make, setAttribute } from "./dom.js";

const ROOMY = 0.9; // below this share of its width, a graph shows its short labels
const POINT = /([-\d.]+) ([-\d.]+)/g;
const INVITATION = "Click a head, or one or more edges.";
/** @type {Record<string, [number, number] | undefined>} */
const STEPS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };

/** @param {Mark} mark */
const drawn = ({ tag, style, attributes, text }) =>
  drawing(tag, { ...attributes, class: style.replace(/\S+/g, "tg-as-$&") }, text);

/** The nearest node in a direction: in the same row, or else in the next one.
 * @param {GraphNode[]} nodes @param {GraphNode} from @param {[number, number]} step */
function neighbour(nodes, from, [right, down]) {
  const ahead = nodes.filter(({ x, y }) => (down ? down * (y - from.y) > 0 : y === from.y && right * (x - from.x) > 0));
  const distance = (/** @type {GraphNode} */ { x, y }) => 1000 * Math.abs(y - from.y) + Math.abs(x - from.x);
  return ahead.sort((one, other) => distance(one) - distance(other))[0];
}

/** By itself, Firefox would only scroll to the whole drawing. @param {SVGElement | undefined} item */
function focus(item) {
  if (!item) return;
  item.focus();
  const { top, bottom } = item.getBoundingClientRect();
  scrollBy(0, Math.min(top, 0) + Math.max(bottom - innerHeight, 0));
}

/** @param {Graph} block @param {Surface} surface @returns {Part<Graph>} */
export function graph(block, surface) {
  const readout = make("p", "tg-pointed");
  const scene = drawing("g");
  const canvas = drawing("svg", { role: "group", "aria-description": "The arrow keys move; Enter chooses." }, scene);
  const key = make("div", "tg-graph-key");
  const frame = make("div", "", readout, canvas);
  const element = make("div", "tg-graph", frame, key);
  const hasChanged = changeDetector();
  /** @type {Map<string, SVGElement>} */
  const items = new Map();
  /** @type {string | undefined} */
  let hovered;

  const idAt = (/** @type {Event} */ { target }) =>
    (target instanceof Element && target.closest("[data-id]")?.getAttribute("data-id")) || undefined;
  /** @returns {string[]} */
  const chosenEdges = () => surface.value(block.edge_field) ?? [];

  /** @param {string | undefined} id */
  function toggle(id) {
    const chosen = chosenEdges();
    if (id && block.edges.some((edge) => edge.id === id)) {
      const others = chosen.filter((other) => other !== id);
      surface.assign({ [block.edge_field]: chosen.includes(id) ? others : [...chosen, id] });
    } else {
      surface.assign({ [block.node_field]: id && id !== surface.value(block.node_field) ? id : null });
    }
    highlight();
  }

  function highlight() {
    const chosen = chosenEdges();
    const node = block.nodes.find(({ id }) => id === surface.value(block.node_field));
    const looked = [hovered, node?.id];
    const lit = block.edges.filter(
      ({ id, source, target }) => chosen.includes(id) || [id, source, target].some((name) => looked.includes(name)),
    );
    const bright = new Set(lit.flatMap(({ id, source, target }) => [id, source, target]));
    const dims = node || block.edges.some(({ id }) => chosen.includes(id));
    for (const [id, item] of items) {
      item.classList.toggle("tg-lit", bright.has(id));
      item.classList.toggle("tg-dim", Boolean(dims) && !bright.has(id));
      item.classList.toggle("tg-chosen", chosen.includes(id) || id === node?.id);
    }
    for (const { id } of block.nodes) {
      const item = /** @type {SVGElement} */ (items.get(id));
      setAttribute(item, "aria-pressed", id === node?.id);
      item.tabIndex = id === (node ?? block.nodes.at(-1))?.id ? 0 : -1;
    }
    const told = hovered ?? chosen.at(-1) ?? node?.id;
    // Drawn by the style sheet, as it follows the pointer and is no part of the state.
    const about = [...block.nodes, ...block.edges].find(({ id }) => id === told)?.about;
    readout.style.setProperty("--about", JSON.stringify(about ?? INVITATION));
  }

  function fill() {
    const { name, width, height, ground, edges, nodes } = block;
    items.clear();
    for (const { id, line } of edges) {
      items.set(id, drawing("g", { "data-id": id }, drawing("path", { class: "tg-reach" }), drawn(line)));
    }
    const lines = drawing("g", { fill: "none" }, ...items.values());
    const boxes = nodes.map(({ id, about, marks }) => {
      const item = drawing("g", { "data-id": id, role: "button", "aria-description": about }, ...marks.map(drawn));
      items.set(id, item);
      return item;
    });
    setAttribute(canvas, "aria-label", name);
    setAttribute(canvas, "height", height);
    canvas.style.maxWidth = `${width}px`;
    scene.replaceChildren(...ground.map(drawn), lines, ...boxes);
    const sample = (/** @type {Mark[]} */ marks) =>
      drawing("svg", { width: 30, height: 14, "aria-hidden": "true" }, drawing("g", {}, ...marks.map(drawn)));
    key.replaceChildren(...block.key.map(({ marks, words }) => make("span", "", sample(marks), words)));
  }

  /** @param {string | undefined} id */
  function hover(id) {
    hovered = id;
    highlight();
  }

  /** The marks' places across are percentages, which a path cannot have. */
  function fit() {
    const share = canvas.getBoundingClientRect().width / block.width || 1;
    for (const group of element.querySelectorAll("svg > g")) group.classList.toggle("tg-squeezed", share < ROOMY);
    for (const { id, line } of block.edges) {
      const d = String(line.attributes.d).replace(POINT, (_, x, y) => `${(share * x).toFixed(1)} ${y}`);
      for (const path of items.get(id)?.children ?? []) setAttribute(path, "d", d);
    }
  }

  new ResizeObserver(fit).observe(frame);
  canvas.onclick = (event) => toggle(idAt(event));
  canvas.onpointerover = (event) => hover(event.pointerType === "touch" ? undefined : idAt(event));
  canvas.onpointerleave = () => hover(undefined);
  element.onkeydown = (event) => {
    const step = STEPS[event.key];
    const here = block.nodes.find(({ id }) => id === idAt(event));
    if (!here || !(step || ["Enter", " ", "Escape"].includes(event.key))) return;
    event.preventDefault();
    if (step) focus(items.get(neighbour(block.nodes, here, step)?.id));
    else toggle(event.key === "Escape" ? undefined : here.id);
  };

  const update = (/** @type {Graph} */ now) => {
    block = now;
    if (hasChanged(now)) {
      fill();
      fit();
    }
    highlight();
  };
  return { element, update };
}
