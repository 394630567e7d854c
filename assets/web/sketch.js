// A plot without Plotly. The server has drawn it (ui/framework/plots.py); here it answers the pointer.
/** @import { Figure, Sketch, Surface, SvgNode, Values } from "./types.js" */
import { drawing, make } from "./dom.js";
import { choose, zoomTo } from "./picking.js";
import { pointsAt, readout, valueAt } from "./readout.js";

const LEAST_DRAG = 8; // pixels

/** @param {SvgNode | string} node @returns {Node | string} */
function built(node) {
  if (typeof node === "string") return node;
  const [tag, attributes, ...children] = node;
  return drawing(tag, attributes, ...children.map(built));
}

/** @param {Figure} figure @param {Sketch} sketch @param {Surface} surface */
export function sketched(figure, sketch, surface) {
  const entries = sketch.legend.map(([sign, name]) => make("span", "", built(sign), name));
  const svg = drawing("svg", { width: "100%", height: sketch.height, overflow: "visible" }, ...sketch.nodes.map(built));
  const area = make("div", "tg-plot", svg);
  area.style.margin = `0 ${sketch.right}px 0 ${sketch.left}px`;
  area.classList.toggle("tg-pickable", Boolean(figure.pick));
  listen(area, figure, sketch, surface);
  return make("div", "tg-sketch", make("div", "tg-legend", ...entries), area);
}

/** @param {HTMLElement} area @param {Figure} figure @param {Sketch} sketch @param {Surface} surface */
function listen(area, figure, { axes }, surface) {
  const label = make("div", "tg-readout");
  const frame = make("div", "tg-dragged");
  /** Where a drag began. @type {Values | null} */
  let origin = null;
  const placeOf = (/** @type {MouseEvent} */ { clientX, clientY }) => {
    const { left, top, width } = area.getBoundingClientRect();
    return { x: Math.min(Math.max(clientX - left, 0), width), y: clientY - top, width };
  };
  const isDrag = (/** @type {Values} */ place) => origin !== null && Math.abs(place.x - origin.x) > LEAST_DRAG;
  /** Left, right, top and bottom, in pixels. @param {Values} from @param {Values} to */
  const dragged = (from, to) => {
    const heights = figure.layout.yaxis.fixedrange ? [axes.y.start, axes.y.end] : [from.y, to.y];
    const top = Math.max(Math.min(...heights), axes.y.end);
    return [Math.min(from.x, to.x), Math.max(from.x, to.x), top, Math.min(Math.max(...heights), axes.y.start)];
  };

  area.onpointerdown = (event) => {
    // Under a finger, a drag scrolls the page and does not zoom.
    origin = figure.zoom && event.pointerType === "mouse" ? placeOf(event) : null;
    if (origin) area.setPointerCapture(event.pointerId);
  };
  area.onpointermove = (event) => {
    const place = placeOf(event);
    if (origin && event.buttons && isDrag(place)) {
      const [left, right, top, bottom] = dragged(origin, place);
      frame.style.inset = `${top}px ${place.width - right}px ${area.offsetHeight - bottom}px ${left}px`;
      area.append(frame);
    }
    label.textContent = readout(figure, pointsAt(figure, axes, place));
    area.append(label);
    label.style.left = `${Math.max(0, Math.min(place.x + 12, place.width - label.offsetWidth))}px`;
    label.style.top = `${Math.max(0, place.y - label.offsetHeight - 8)}px`;
  };
  area.onpointerleave = () => label.remove();
  area.onclick = (event) => {
    const place = placeOf(event);
    frame.remove();
    if (figure.zoom && origin && isDrag(place)) {
      const [left, right, ...heights] = dragged(origin, place);
      const across = [left, right].map((x) => valueAt(axes.x, x / place.width));
      const up = heights.map((y) => valueAt(axes.y, y));
      zoomTo(figure.zoom, across, up, surface);
      return;
    }
    const [nearest] = pointsAt(figure, axes, place);
    if (nearest && figure.pick) choose(figure.pick, nearest, surface);
  };
}
