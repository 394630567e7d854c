// The model as a grid: a column for each layer, a row for each head, and the MLPs below. The arrow keys walk it.
// In a narrow box, style.css turns it so that the layers run down the page.

/** @import { Heads, Part, Surface } from "./types.js" */
import { changeDetector, make, setAttribute, setText, shadeColour } from "./dom.js";

const MLP = -1;
const MOST_PRINTED = 12;
const LEAST_PRINTED_SHADE = 8;
/** @type {Record<string, [number, number] | undefined>} */
const STEPS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };

/** @typedef {{element: HTMLElement, column: number, row: number, isPrinted: boolean}} Cell */

/** @param {Heads} block @param {Surface} surface @returns {Part<Heads>} */
export function heads(block, surface) {
  const element = Object.assign(make("div", "tg-heads"), { role: "group", ariaLabel: block.name ?? "All heads" });
  const gridHasChanged = changeDetector();
  /** @type {Cell[]} */
  let cells = [];

  element.onkeydown = (event) => {
    const [step, here] = [STEPS[event.key], cells.find((cell) => cell.element === event.target)];
    if (!step || !here) return;
    event.preventDefault();
    const isTurned = getComputedStyle(element).getPropertyValue("--turned") === "1";
    const [layers, rows] = isTurned ? [step[1], step[0]] : step;
    const next = cells.find(({ column, row }) => column === here.column + layers && row === here.row + rows);
    next?.element.focus();
    next?.element.click();
  };
  const update = (/** @type {Heads} */ { selected, ablated, ...grid }) => {
    if (gridHasChanged(grid)) cells = fill(element, grid, surface);
    const chosen = grid.heads.findIndex(([layer, head]) => layer === selected[0] && head === selected[1]);
    cells.forEach((cell, index) => {
      setAttribute(cell.element, "aria-pressed", index === chosen);
      setText(cell.element, cell.isPrinted || index === chosen ? (grid.values?.[index] ?? "") : "");
      cell.element.tabIndex = index === Math.max(chosen, 0) ? 0 : -1;
      cell.element.classList.toggle("tg-ablated", ablated.includes(index));
    });
  };
  return { element: make("div", "tg-heads-box", element), update };
}

/** The cells whose numbers matter. Any other has its number on hover, and when selected. @param {number[]} shades */
function strongest(shades) {
  const sizes = shades.map(Math.abs);
  const bySize = [...sizes.keys()].sort((one, other) => sizes[other] - sizes[one]);
  return new Set(bySize.slice(0, MOST_PRINTED).filter((index) => sizes[index] >= LEAST_PRINTED_SHADE));
}

/** @param {HTMLElement} element @param {Omit<Heads, "selected" | "ablated">} grid @param {Surface} surface */
function fill(element, { heads: all, sprite, values, shades, field }, surface) {
  const layers = [...new Set(all.map(([layer]) => layer))].sort((one, other) => one - other);
  const rows = Math.max(...all.map(([, head]) => head)) + 1;
  const names = Array.from({ length: rows }, (_, head) => `head ${head}`);
  if (all.some(([, head]) => head === MLP)) names.push("MLP");
  /** @param {HTMLElement} cell @param {number} row @param {number} column */
  const place = (cell, row, column) => {
    cell.style.setProperty("--head", String(row + 2));
    cell.style.setProperty("--layer", String(column + 2));
    return cell;
  };
  element.classList.toggle("tg-numbers", !sprite);
  element.style.setProperty("--sprite", sprite ? `url("${sprite}")` : "none");
  element.style.setProperty("--layers", String(layers.length));
  element.style.setProperty("--heads", String(names.length));
  const printed = strongest(shades ?? []);
  const cells = all.map(([layer, head], index) => {
    const cell = make("button");
    const column = layers.indexOf(layer);
    const row = head < 0 ? rows : head;
    cell.title = `Layer ${layer}, ${names[row]}${values ? `: ${values[index]}` : ""}`;
    cell.ariaLabel = cell.title;
    cell.onclick = () => surface.assign(field ? { [field]: { layer, head } } : { layer, head });
    cell.style.backgroundColor = shadeColour(shades?.[index]);
    cell.style.backgroundSize = `100% ${100 * all.length}%`;
    cell.style.backgroundPositionY = `${(100 * index) / Math.max(1, all.length - 1)}%`;
    return { element: place(cell, row, column), column, row, isPrinted: printed.has(index) };
  });
  element.replaceChildren(
    place(make("span", "tg-row-label tg-layer-label", "layer"), -1, -1),
    ...layers.map((layer, column) => place(make("span", "tg-layer-label", String(layer)), -1, column)),
    ...names.map((name, row) => place(make("span", "tg-row-label", name), row, -1)),
    ...cells.map((cell) => cell.element),
  );
  return cells;
}
