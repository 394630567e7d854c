// Selecting a point of a figure, by pointer or by the arrow keys.
/** @import { Fields, Figure, Pick, Surface, Values, Zoom } from "./types.js" */

/** @type {Record<string, [number, number] | undefined>} */
const STEPS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, 1], ArrowDown: [0, -1] };

/** @param {Partial<Pick>} pick @param {Values} point @param {Surface} surface */
export function choose({ x, y, rows, custom = [], action, assign: also }, point, surface) {
  if (action) surface.press({ action, args: { x: point.x, y: point.y } });
  /** @type {Fields} */
  const assign = { ...also };
  if (x) assign[x] = Math.round(point.x);
  if (y) assign[y] = rows ? rows[Math.round(point.y)] : Math.round(point.y);
  if (point.customdata) for (const [index, field] of custom.entries()) assign[field] = point.customdata[index];
  if (Object.keys(assign).length) surface.assign(assign);
}

/** On curves where only the place along x is picked, a click need not hit a point. @param {Figure} figure */
export function isPickedAlongX({ pick, data }) {
  return Boolean(pick?.x && !pick.y && !pick.custom?.length) && data.every(({ type }) => type === "scatter");
}

/** @param {Zoom} zoom @param {number[]} across the dragged range of x @param {number[]} up @param {Surface} surface */
export function zoomTo({ field, assign }, across, up, surface) {
  const edges = [across, up].flatMap((range) => [Math.round(Math.min(...range)), Math.ceil(Math.max(...range) + 0.5)]);
  surface.assign({ ...assign, [field]: edges.map((edge) => Math.max(0, edge)) });
}

/** Where the first trace's points or cells lie, along x and along y. @param {Figure} figure @returns {number[][]} */
function places({ data }) {
  const trace = data.find((each) => each.hoverinfo !== "skip") ?? data[0];
  if (trace.type !== "heatmap") return [trace.x, [0]];
  const [rows, columns] = trace.z.shape.split(",").map(Number);
  /** @param {number} length @param {string} axis */
  const along = (length, axis) =>
    Array.from({ length }, (_, at) => (trace[`${axis}0`] ?? 0) + at * (trace[`d${axis}`] ?? 1));
  return [along(columns, "x"), along(rows, "y")];
}

/** The place nearest to the middle of the shape that marks the selection. @param {Figure} figure @param {number[][]} lists */
function marked({ layout }, lists) {
  const shape = layout.shapes.at(-1);
  return ["x", "y"].map((axis, index) => {
    const middle = shape ? (shape[`${axis}0`] + shape[`${axis}1`]) / 2 : lists[index][0];
    const distances = lists[index].map((place) => Math.abs(place - middle));
    return distances.indexOf(Math.min(...distances));
  });
}

/** Keeps its own cursor, since keys come faster than drawings. @param {() => Figure} current @param {Surface} surface */
export function walking(current, surface) {
  /** @type {number[] | null} */
  let cursor = null;
  return {
    forget() {
      cursor = null;
    },
    /** @param {KeyboardEvent} event */
    onKey(event) {
      const [figure, step] = [current(), STEPS[event.key]];
      if (!step || !figure.pick) return;
      event.preventDefault();
      const [lists, [low, high] = [0, 1]] = [places(figure), figure.layout.yaxis.range];
      const moves = [step[0], low > high ? -step[1] : step[1]];
      cursor = (cursor ?? marked(figure, lists)).map((at, axis) =>
        Math.max(0, Math.min(at + moves[axis], lists[axis].length - 1)),
      );
      const customdata = figure.data[0].customdata?.[cursor[0]];
      choose(figure.pick, { x: lists[0][cursor[0]], y: lists[1][cursor[1]], customdata }, surface);
    },
  };
}
