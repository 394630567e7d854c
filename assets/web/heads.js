// The grid of all heads: a column for each layer, a row for each head.
/** @import { Heads, Part, Surface } from "./types.js" */
import { changeDetector, make, setAttribute, shadeColour } from "./dom.js";

/** @param {Heads} _ @param {Surface} surface @returns {Part<Heads>} */
export function heads(_, surface) {
  const element = Object.assign(make("div", "tg-heads"), { role: "group", ariaLabel: "All heads" });
  const gridHasChanged = changeDetector();
  /** @type {HTMLElement[]} */
  let cells = [];
  const update = (/** @type {Heads} */ { selected, ...grid }) => {
    if (gridHasChanged(grid)) cells = fill(element, grid, surface);
    grid.heads.forEach(([layer, head], index) => {
      setAttribute(cells[index], "aria-pressed", layer === selected[0] && head === selected[1]);
    });
  };
  return { element, update };
}

/** @param {HTMLElement} element @param {Omit<Heads, "selected">} grid @param {Surface} surface */
function fill(element, { heads: all, sprite, values, shades, ablated }, surface) {
  const layers = [...new Set(all.map(([layer]) => layer))];
  const rows = Math.max(...all.map(([, head]) => head)) + 1;
  /** @param {HTMLElement} cell @param {number} row @param {number} column */
  const place = (cell, row, column) => {
    cell.style.gridArea = `${row + 2} / ${column + 2}`;
    return cell;
  };
  element.style.setProperty("--sprite", sprite ? `url("${sprite}")` : "none");
  element.style.gridTemplateColumns = `auto repeat(${layers.length}, minmax(30px, 48px))`;
  const cells = all.map(([layer, head], index) => {
    const cell = make("button", ablated.includes(index) ? "tg-ablated" : "", values?.[index] ?? "");
    cell.title = cell.ariaLabel = `Layer ${layer}, head ${head}`;
    cell.onclick = () => surface.assign({ layer, head });
    cell.style.backgroundColor = shadeColour(shades?.[index]);
    cell.style.backgroundSize = `100% ${100 * all.length}%`;
    cell.style.backgroundPositionY = `${(100 * index) / Math.max(1, all.length - 1)}%`;
    return place(cell, head, layers.indexOf(layer));
  });
  element.replaceChildren(
    place(make("span", "", "layer"), -1, -1),
    ...layers.map((layer, column) => place(make("span", "", String(layer)), -1, column)),
    ...Array.from({ length: rows }, (_, head) => place(make("span", "", `head ${head}`), head, -1)),
    ...cells,
  );
  return cells;
}
