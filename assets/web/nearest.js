// Which of a file's drawings answers a click. No DOM is touched here.
/** @import { Fields } from "./types.js" */
import { same } from "./paths.js";

// What it costs to differ in one field from what the reader asked for.
const UNSET = 0.5;
const OTHER_FIELD = 1;
const NEARBY = 1.5;
const IGNORED = 3;

/**
 * The selection that was asked for, or else the nearest that goes some way towards the click.
 * @param {Fields[]} selections each with every field @param {number} shown @param {Fields} click
 * @returns {{row: number, isExact: boolean}} `row` is `shown` if no other will do
 */
export function nearest(selections, shown, click) {
  const now = selections[shown];
  const wanted = Object.entries({ ...now, ...click });
  const clicked = Object.keys(click).filter((field) => !same(click[field], now[field]));
  /** @param {string} field @param {unknown} value */
  const goesTheWay = (field, value) =>
    same(value, click[field]) ||
    (typeof value === "number" &&
      typeof click[field] === "number" &&
      (typeof now[field] !== "number" || (value - now[field]) * (click[field] - now[field]) > 0));
  /** @param {string} field @param {any} value @param {any} asked */
  const cost = (field, value, asked) => {
    if (same(value, asked)) return 0;
    if (!clicked.includes(field)) return OTHER_FIELD;
    if (value === null) return UNSET;
    return goesTheWay(field, value) ? NEARBY + Math.abs(value - asked) * 1e-9 : IGNORED;
  };
  // A click may also clear a field or set a flag. That alone does not answer it.
  const telling = clicked.filter((field) => click[field] !== null && typeof click[field] !== "boolean");
  const aims = telling.length ? telling : clicked;

  let best = { row: shown, cost: clicked.length ? Infinity : 0 };
  selections.forEach((selection, row) => {
    if (!aims.some((field) => goesTheWay(field, selection[field]))) return;
    const total = wanted.reduce((sum, [field, asked]) => sum + cost(field, selection[field], asked), 0);
    if (total < best.cost) best = { row, cost: total };
  });
  return { row: best.row, isExact: best.cost === 0 };
}
