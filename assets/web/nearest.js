// Which of a file's drawings answers a click. No DOM is touched here.
/** @import { Fields, Values } from "./types.js" */
import { same } from "./paths.js";

// What it costs to differ in one field from what the reader asked for.
const UNSET = 0.5;
const OTHER_FIELD = 1;
const NEARBY = 1.5;
const IGNORED = 3;
const CHOSEN_EDGES = "stack chosen-edges"; // the style of the box in ui/tabs/causes/graph/card.py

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

/**
 * As `nearest`, where the browser follows some lists by itself. They only decide between drawings that are otherwise
 * alike, so choosing an edge never costs the reader their head.
 * @param {Fields[]} selections @param {number} shown @param {Fields} click @param {Fields} lists the reader's
 */
export function nearestWithLists(selections, shown, click, lists) {
  if (!Object.keys(lists).length) return nearest(selections, shown, click);
  const others = selections.map((selection) => ({ ...selection, ...lists }));
  const { row, isExact } = nearest(others, shown, click);
  const fitting = selections.findIndex((selection) => same(selection, others[row]));
  return { row: fitting < 0 ? row : fitting, isExact };
}

/**
 * Makes a drawing for one list of edges true of the reader's: the buttons follow, and what it says of its own list goes.
 * @param {Values} drawing @param {string} field @param {unknown[]} drawn @param {unknown[]} list
 */
export function renewList(drawing, field, drawn, list) {
  if (same(drawn, list)) return;
  const blocks = walk(drawing);
  const edges = blocks.find((block) => block.edge_field === field)?.edges ?? [];
  const inPicture = drawn.filter((id) => edges.some((/** @type {Values} */ edge) => edge.id === id));
  const isToggle = (/** @type {Values} */ block) => "pressed" in block && block.assign?.[field];
  const itemOf = (/** @type {Values} */ { pressed, assign }) =>
    pressed ? inPicture.find((id) => !assign[field].includes(id)) : assign[field].at(-1);
  for (const [at, block] of blocks.entries()) {
    block.children &&= block.children.filter((/** @type {Values} */ inner) => inner.style !== CHOSEN_EDGES);
    if (isToggle(block)) {
      const item = itemOf(block);
      block.pressed = list.includes(item);
      block.assign = { [field]: block.pressed ? list.filter((other) => other !== item) : [...list, item] };
    } else if (block.assign?.[field]?.length) {
      // It chooses all of the table below it.
      const table = blocks.slice(at).find(({ type }) => type === "table") ?? {};
      block.assign = { [field]: [...new Set([...list, ...walk(table).filter(isToggle).map(itemOf)])] };
    }
  }
}

/** @param {Values | string} block a table's cell may be a string @returns {Values[]} */
function walk(block) {
  return typeof block === "string" ? [] : [block, ...(block.children ?? block.rows?.flat() ?? []).flatMap(walk)];
}
