// Draws a list of blocks into an element. What is already there is updated in place, so focus and scroll survive.
/** @import * as T from "./types.js" */
import { button, control } from "./controls.js";
import { classes, make, setText } from "./dom.js";
import { figure } from "./figure.js";
import { graph } from "./graph.js";
import { heads } from "./heads.js";
import { chip, link, meter, picture, text, tick } from "./leaves.js";
import { player } from "./player.js";
import { prose } from "./prose.js";
import { strip } from "./strip.js";
import { upload } from "./uploads.js";

/** @typedef {T.Part<any> & {key: string, block?: T.Block}} Drawn */

/** @type {WeakMap<Element, Drawn>} */
const drawn = new WeakMap();
// These show the state, the hints or the history as well as their block. The others change only with their block.
const LIVE = ["box", "menu", "fold", "slot", "control", "button"];

const SCROLLING = ["conversation", "replies", "reading"];

/** For blocks that are only looked at. @param {Pick<T.Surface, "value" | "slot">} source @returns {T.Surface} */
export function lookingAt(source) {
  return {
    value: (field) => source.value(field),
    slot: (name) => source.slot(name),
    messagesFor: () => [],
    can: () => true,
    assign() {},
    press() {},
    redraw() {},
    async send() {},
  };
}

/** @param {Element} parent @param {T.Block[]} given @param {T.Surface} surface */
export function render(parent, given, surface) {
  const blocks = given.flatMap((block) => withMessage(block, surface));
  const existing = new Map([...parent.children].map((element) => [drawn.get(element)?.key, element]));
  /** @type {Map<string, number>} */
  const counts = new Map();
  const parts = blocks.map((block) => {
    const name = identity(block);
    counts.set(name, (counts.get(name) ?? 0) + 1);
    const key = `${name}/${counts.get(name)}`;
    const old = existing.get(key);
    existing.delete(key);
    return (old && drawn.get(old)) ?? { ...makers[block.type](block, surface), key };
  });
  for (const element of existing.values()) element.remove();
  parts.forEach((/** @type {Drawn} */ part, index) => {
    const block = blocks[index];
    drawn.set(part.element, part);
    if (parent.children[index] !== part.element) parent.insertBefore(part.element, parent.children[index] ?? null);
    if (part.block !== block || LIVE.includes(block.type)) part.update(block);
    part.block = block;
  });
}

/** @param {T.Block[]} blocks @param {string} field @returns {boolean} */
export function holdsControl(blocks, field) {
  return blocks.some((block) =>
    "children" in block ? holdsControl(block.children, field) : block.type === "control" && block.field === field,
  );
}

/** An element is used again only for a block that means the same. @param {T.Values} block */
function identity({ type, kind, style, name, field, action, command, assign }) {
  const sets = type === "button" ? Object.keys(assign ?? {})[0]?.split(".")[0] : "";
  return [type, kind, style, name, field, action, command, sets].join("/");
}

/** @param {T.Block} block @param {T.Surface} surface @returns {T.Block[]} */
function withMessage(block, surface) {
  if (block.type !== "control") return [block];
  const children = surface.messagesFor(block.field);
  return children.length ? [block, { type: "box", style: "beside", name: block.field, children }] : [block];
}

/** @param {T.Box} block @param {T.Surface} surface @returns {T.Part<T.Box>} */
function box(block, surface) {
  const element = make("div", classes(block.style));
  if (block.card) element.dataset.card = block.card;
  if (SCROLLING.includes(block.style)) Object.assign(element, { tabIndex: 0, role: "group", ariaLabel: block.style });
  let following = true;
  element.onscroll = () => {
    following = element.scrollHeight - element.scrollTop - element.clientHeight < 40;
  };
  /** @type {T.Box | undefined} */
  let last;
  const update = (/** @type {T.Box} */ now) => {
    const grew = now.children.length > (last?.children.length ?? 0);
    render(element, now.children, surface);
    if (now.follow && now !== last && (following || grew)) element.scrollTop = element.scrollHeight;
    last = now;
  };
  return { element, update };
}

/** @param {T.Fold} block @param {T.Surface} surface @returns {T.Part<T.Fold>} */
function fold(block, surface) {
  const [title, body] = [make("summary"), make("div", "tg-stack")];
  const element = make("details", "tg-fold", title, body);
  title.onclick = (event) => {
    event.preventDefault();
    surface.assign({ [block.field]: !element.open });
  };
  const update = (/** @type {T.Fold} */ now) => {
    setText(title, now.title);
    element.open = Boolean(surface.value(now.field));
    render(body, now.children, surface);
  };
  return { element, update };
}

/** @param {T.Menu} block @param {T.Surface} surface @returns {T.Part<T.Menu>} */
function menu(block, surface) {
  const [title, list] = [make("summary", "tg-button tg-tool", block.label), make("div", "tg-stack")];
  const element = make("details", "tg-menu", title, list);
  const close = () => {
    element.open = false;
  };
  list.onclick = close;
  element.addEventListener("focusout", ({ relatedTarget }) => {
    if (!(relatedTarget instanceof Node && element.contains(relatedTarget)) && !element.matches(":hover")) close();
  });
  element.onkeydown = (event) => {
    if (event.key === "Escape") close();
  };
  return { element, update: (now) => render(list, now.children, surface) };
}

/** @param {T.Slot} block @param {T.Surface} surface @returns {T.Part<T.Slot>} */
function slot(block, surface) {
  const element = make("div", "tg-slot");
  return { element, update: () => render(element, surface.slot(block.name), surface) };
}

/** @param {T.Table} block @param {T.Surface} surface @returns {T.Part<T.Table>} */
function table(block, surface) {
  const grid = make("table");
  const element = Object.assign(make("div", "tg-table", grid), { tabIndex: 0, role: "group", ariaLabel: block.name });
  const [head, body] = [grid.createTHead().insertRow(), grid.createTBody()];
  const update = (/** @type {T.Table} */ { header, rows, selected }) => {
    head.replaceChildren(...header.map((name) => make(name ? "th" : "td", "", name)));
    while (body.rows.length > rows.length) body.deleteRow(-1);
    rows.forEach((cells, index) => {
      const row = body.rows[index] ?? body.insertRow();
      row.classList.toggle("tg-selected", index === selected);
      while (row.cells.length > cells.length) row.deleteCell(-1);
      cells.forEach((content, column) => {
        const cell = row.cells[column] ?? row.insertCell();
        render(
          cell,
          [typeof content === "string" ? { type: "text", style: "plain", text: content } : content],
          surface,
        );
      });
    });
  };
  return { element, update };
}

/** @type {Record<T.Block["type"], (block: any, surface: T.Surface) => T.Part<any>>} */
const makers = {
  box,
  menu,
  prose,
  player,
  fold,
  slot,
  table,
  text,
  link,
  chip,
  meter,
  picture,
  button,
  control,
  upload,
  strip,
  figure,
  graph,
  heads,
  tick,
};
