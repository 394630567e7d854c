// The point of a sketch that is under the pointer, and what Plotly's hover label would say of it.
/** @import { Figure, SketchAxis, Values } from "./types.js" */
import { isPickedAlongX } from "./picking.js";

/** @type {Record<string, string>} */
const ENTITIES = { "&lt;": "<", "&gt;": ">", "&amp;": "&" };

/** @param {SketchAxis} axis @param {number} place a share of the width, or a height in pixels */
export function valueAt({ low, high, start, end, isLog }, place) {
  const value = low + ((place - start) / (end - start)) * (high - low);
  return isLog ? 10 ** value : value;
}

/** @param {SketchAxis} axis @param {number} value */
function placeAt({ low, high, start, end, isLog }, value) {
  return start + (((isLog ? Math.log10(value) : value) - low) / (high - low)) * (end - start);
}

/**
 * Each trace's nearest point, the nearest of all first.
 * @param {Figure} figure @param {Record<string, SketchAxis>} axes @param {Values} place `x`, `y` and `width` in pixels
 * @returns {Values[]}
 */
export function pointsAt(figure, axes, place) {
  const isAlongX = figure.layout.hovermode === "x" || isPickedAlongX(figure);
  return figure.data
    .filter(({ hoverinfo }) => hoverinfo !== "skip")
    .flatMap((trace) => {
      const x = axes[trace.xaxis ?? "x"];
      const y = axes[trace.yaxis ?? "y"];
      return trace.type === "heatmap" ? cellAt(trace, x, y, place) : nearest(trace, x, y, place, isAlongX);
    })
    .sort((one, other) => one.distance - other.distance);
}

/** @param {Values} trace @param {SketchAxis} x @param {SketchAxis} y @param {Values} place @returns {Values[]} */
function cellAt(trace, x, y, place) {
  const { x0 = 0, dx = 1, y0 = 0, dy = 1, z } = trace;
  const [rows, columns] = z.shape.split(",").map(Number);
  const column = Math.round((valueAt(x, place.x / place.width) - x0) / dx);
  const row = Math.round((valueAt(y, place.y) - y0) / dy);
  if (column < 0 || column >= columns || row < 0 || row >= rows) return [];
  const value = z.bdata && float32At(z.bdata, row * columns + column);
  const text = trace.text?.[row]?.[column];
  const customdata = trace.customdata?.[row]?.[column];
  return [{ trace, x: x0 + column * dx, y: y0 + row * dy, z: value, text, customdata, distance: 0 }];
}

/** Decodes only the letters that hold it: four letters are three bytes. @param {string} base64 @param {number} index */
function float32At(base64, index) {
  const first = 4 * Math.floor((4 * index) / 3);
  const bytes = Uint8Array.from(atob(base64.slice(first, first + 8)), (letter) => letter.charCodeAt(0));
  return new DataView(bytes.buffer).getFloat32((4 * index) % 3, true);
}

/**
 * @param {Values} trace @param {SketchAxis} x @param {SketchAxis} y @param {Values} place @param {boolean} isAlongX
 * @returns {Values[]}
 */
function nearest(trace, x, y, place, isAlongX) {
  const isLying = trace.orientation === "h";
  const ignoresY = isAlongX || (trace.type === "bar" && !isLying);
  let best = { at: -1, distance: Infinity };
  for (const [at, value] of trace.y.entries()) {
    const across = isLying ? 0 : placeAt(x, trace.x[at]) * place.width - place.x;
    const distance = Math.hypot(across, ignoresY ? 0 : placeAt(y, value) - place.y);
    if (value !== null && distance < best.distance) best = { at, distance };
  }
  const { at, distance } = best;
  const text = Array.isArray(trace.text) ? trace.text[at] : trace.text;
  return at < 0 ? [] : [{ trace, x: trace.x[at], y: trace.y[at], text, customdata: trace.customdata?.[at], distance }];
}

/** The few of d3's formats that the figures use. @param {any} value */
function formatted(value, format = ".6g") {
  const parts = /^(\+?),?(?:\.(\d+))?~?([efg%]?)/.exec(format);
  if (typeof value !== "number" || !parts) return String(value ?? "");
  const digits = Number(parts[2] ?? 6);
  const sign = value >= 0 ? parts[1] : "";
  if (parts[3] === "%") return `${sign}${(100 * value).toFixed(digits)}%`;
  return sign + (parts[3] === "f" ? value.toFixed(digits) : Number(value.toPrecision(Math.max(digits, 1))));
}

/** @param {Figure} figure @param {Values} point */
function said({ layout }, point) {
  const { name, hovertemplate = `${name ? "%{name}: " : ""}%{x}, %{y}`, yaxis = "y" } = point.trace;
  /** @type {Values} */
  const axes = { x: layout.xaxis, y: layout[yaxis.replace("y", "yaxis")] };
  /** @param {string} _ @param {string} field @param {string | undefined} index @param {string | undefined} format */
  const filled = (_, field, index, format) => {
    const value = field === "name" ? name : index ? point[field]?.[index] : point[field];
    const axis = axes[field];
    return axis?.ticktext?.[axis.tickvals.indexOf(value)] ?? formatted(value, format ?? axis?.tickformat);
  };
  return hovertemplate
    .replaceAll("<br>", "\n")
    .replace(/<extra>.*<\/extra>|<\/?b>/g, "")
    .replace(/%\{(\w+)(?:\[(\d+)\])?(?::([^}]*))?\}/g, filled);
}

/** @param {Figure} figure @param {Values[]} points as from `pointsAt` */
export function readout(figure, points) {
  if (!points.length) return "";
  let lines = [said(figure, points[0])];
  if (figure.layout.hovermode === "x") {
    const level = points.filter(({ x }) => x === points[0].x);
    const named = level.map((point) => [point.trace.name, said(figure, point)]);
    lines = named.map(([name, words]) => (!name || words.includes(name) ? words : `${name}: ${words}`));
    lines.unshift(`${figure.layout.xaxis.title?.text ?? ""} ${formatted(points[0].x)}`);
  }
  return lines.join("\n").replace(/&(?:lt|gt|amp);/g, (entity) => ENTITIES[entity]);
}
