// The model as a grid: a column for each layer, a row for each head, and the MLPs below. The arrow keys walk it.

/** @import { Heads, Part, Surface } from "./types.js" */
import { changeDetector, make, setAttribute, shadeColour } from "./dom.js";

const MLP = -1;
/** @type {Record<string, [number, number] | undefined>} */
const STEPS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };

/** @typedef {{element: HTMLElement, column: number, row: number}} Cell */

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
    const next = cells.find(({ column, row }) => column === here.column + step[0] && row === here.row + step[1]);
    next?.element.focus();
    next?.element.click();
  };
  const update = (/** @type {Heads} */ { selected, ablated, ...grid }) => {
    if (gridHasChanged(grid)) cells = fill(element, grid, surface);
    const chosen = grid.heads.findIndex(([layer, head]) => layer === selected[0] && head === selected[1]);
    cells.forEach((cell, index) => {
      setAttribute(cell.element, "aria-pressed", index === chosen);
      cell.element.tabIndex = index === Math.max(chosen, 0) ? 0 : -1;
      cell.element.classList.toggle("tg-ablated", ablated.includes(index));
    });
  };
  return { element, update };
}

/** @param {HTMLElement} element @param {Omit<Heads, "selected" | "ablated">} grid @param {Surface} surface */
function fill(element, { heads: all, sprite, values, shades, field }, surface) {
  const layers = [...new Set(all.map(([layer]) => layer))].sort((one, other) => one - other);
  const rows = Math.max(...all.map(([, head]) => head)) + 1;
  const names = Array.from({ length: rows }, (_, head) => `head ${head}`);
  if (all.some(([, head]) => head === MLP)) names.push("MLP");
  /** @param {HTMLElement} cell @param {number} row @param {number} column */
  const place = (cell, row, column) => {
    cell.style.gridArea = `${row + 2} / ${column + 2}`;
    return cell;
  };
  element.classList.toggle("tg-numbers", !sprite);
  element.style.setProperty("--sprite", sprite ? `url("${sprite}")` : "none");
  element.style.gridTemplateColumns = `max-content repeat(${layers.length}, minmax(30px, ${sprite ? 48 : 56}px))`;
  const cells = all.map(([layer, head], index) => {
    const [cell, column, row] = [
      make("button", "", values?.[index] ?? ""),
      layers.indexOf(layer),
      head < 0 ? rows : head,
    ];
    cell.title = `Layer ${layer}, ${names[row]}`;
    cell.ariaLabel = values ? `${cell.title}: ${values[index]}` : cell.title;
    cell.onclick = () => surface.assign(field ? { [field]: { layer, head } } : { layer, head });
    cell.classList.toggle("tg-slight", Math.abs(shades?.[index] ?? 100) < 4);
    cell.style.backgroundColor = shadeColour(shades?.[index]);
    cell.style.backgroundSize = `100% ${100 * all.length}%`;
    cell.style.backgroundPositionY = `${(100 * index) / Math.max(1, all.length - 1)}%`;
    return { element: place(cell, row, column), column, row };
  });
  element.replaceChildren(
    place(make("span", "tg-row-label", "layer"), -1, -1),
    ...layers.map((layer, column) => place(make("span", "", String(layer)), -1, column)),
    ...names.map((name, row) => place(make("span", "tg-row-label", name), row, -1)),
    ...cells.map((cell) => cell.element),
  );
  return cells;
}
