// Reads the rows that ui/posts/columns.py has stored by column.
/** @import { Values } from "./types.js" */

/** @typedef {{shapes: any[], shape_of: number[], steps: number[][][], pools: Record<string, any[]>}} Columns */

/** @param {Columns} columns @returns {(row: number) => Values} */
export function rowReader({ shapes, shape_of, steps, pools }) {
  const seen = shapes.map(() => 0);
  const ranks = shape_of.map((shape) => seen[shape]++); // among the rows of the same shape
  const places = steps.map((columns) => columns.map(runningSums));
  return (row) => {
    const columns = places[shape_of[row]].values();
    /** @param {any} shape @returns {any} */
    const filled = (shape) => {
      if (Array.isArray(shape)) return shape.map(filled);
      if (typeof shape !== "string") {
        return Object.fromEntries(Object.entries(shape).map(([key, part]) => [key, filled(part)]));
      }
      const column = /** @type {number[]} */ (columns.next().value);
      return pools[shape][column[ranks[row]] ?? column.at(-1) ?? 0];
    };
    return filled(shapes[shape_of[row]]);
  };
}

/** @param {number[]} steps */
function runningSums(steps) {
  let sum = 0;
  return steps.map((step) => {
    sum += step;
    return sum;
  });
}
