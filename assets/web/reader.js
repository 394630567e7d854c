// A post in its own file. Each card draws what ui/posts has drawn for the reader's selection; nothing asks a server.
/** @import { Block, Fields, Surface, Values } from "./types.js" */
import { rowReader } from "./columns.js";
import { make } from "./dom.js";
import { nearestWithLists, renewList } from "./nearest.js";
import { same, write } from "./paths.js";
import { lookingAt, render } from "./render.js";
import { learnTerms } from "./terms.js";

const NEAREST = "This file does not hold that choice, so it shows the nearest one.";
const MISSING = "This file does not hold that choice.";
const INERT = lookingAt({ value: () => null, slot: () => [] });

/** @param {Values} post */
export function show({ title, terms, parts }) {
  learnTerms(terms);
  const main = make("main", "tg", make("h1", title ? "" : "tg-unseen", title || "Tokenglass"));
  document.body.append(main);
  for (const { text, card } of parts) {
    const section = main.appendChild(make("section", card ? "tg-stack tg-carried" : "tg-between"));
    if (card) showCard(section, card);
    else render(section, [text], INERT);
  }
}

/** @param {HTMLElement} section @param {Values} card */
function showCard(section, { start, own, cells, selections: stored, drawings, note, link }) {
  for (const z of drawings.pools.z ?? []) if (z.values) z.bdata = asPlotlys(z.values);
  const selectionAt = rowReader(stored);
  const drawingAt = rowReader(drawings);
  /** @type {Fields[]} */
  const selections = stored.shape_of.map((/** @type {number} */ _, /** @type {number} */ row) => ({
    ...start,
    ...selectionAt(row),
  }));
  /** The fields that need no other drawing, such as a fold's. @type {Fields} */
  const followed = {};
  let shown = 0;
  const lists = () =>
    Object.fromEntries(
      Object.entries({ ...start, ...followed }).filter(([field, value]) => own.includes(field) && Array.isArray(value)),
    );

  const body = make("div");
  const remark = Object.assign(make("p", "tg-remark"), { role: "status" });
  const toApp = link ? appLink(link, start) : null;
  section.append(body, remark, make("p", "tg-caption", note, " ", toApp?.element ?? ""));

  /** @type {Surface} */
  const surface = {
    ...INERT,
    value: (field) => ({ ...selections[shown], ...lists(), ...followed })[field] ?? null,
    assign(fields) {
      /** @type {Fields} */
      const click = {};
      for (const [field, value] of Object.entries(fields)) (own.includes(field) ? followed : click)[field] = value;
      const { row, isExact } = nearestWithLists(selections, shown, click, lists());
      remark.textContent = isExact ? "" : row === shown ? MISSING : NEAREST;
      toApp?.follow({ ...selections[shown], ...click, ...followed });
      shown = row;
      draw();
    },
    press({ assign, action, args = {} }) {
      if (assign) this.assign(assign);
      if (action) this.assign(cellAt(cells[action], args));
    },
  };
  const draw = () => {
    const drawing = drawingAt(shown);
    for (const [field, list] of Object.entries(lists())) renewList(drawing, field, selections[shown][field], list);
    render(body, [/** @type {Block} */ (drawing)], surface);
  };
  draw();
}

/** A heatmap's values as figures hold them. @param {string} values with spaces between them */
function asPlotlys(values) {
  return base64Of(Float32Array.from(values.split(" "), Number).buffer);
}

/** @param {ArrayBuffer} bytes */
function base64Of(bytes) {
  return btoa(String.fromCharCode(...new Uint8Array(bytes)));
}

/** What the cell nearest to a point sets. @param {[[number, number], Fields][]} cells @param {Values} point */
function cellAt(cells, point) {
  const distances = cells.map(([[x, y]]) => Math.hypot(x - point.x, y - point.y));
  return cells[distances.indexOf(Math.min(...distances))][1];
}

/** A link to the app, whose state takes on what the reader has asked for. @param {string} link @param {Fields} start */
function appLink(link, start) {
  const element = make("a", "", "Open this in Tokenglass for the rest, and to run the model ↗");
  Object.assign(element, { href: link, target: "_blank", rel: "noopener" });
  const address = new URL(link);
  const [version, letters] = address.searchParams.get("s")?.split(".") ?? [];
  let writing = Promise.resolve();

  /** @param {Fields} fields */
  const rewrite = async (fields) => {
    const base64 = letters.replaceAll("-", "+").replaceAll("_", "/");
    const bytes = Uint8Array.from(atob(base64), (letter) => letter.charCodeAt(0));
    const state = await piped(bytes, new DecompressionStream("deflate")).json();
    for (const [field, value] of Object.entries(fields)) if (!same(value, start[field])) write(state, field, value);
    const packed = await piped(JSON.stringify(state), new CompressionStream("deflate")).arrayBuffer();
    const written = base64Of(packed);
    address.searchParams.set("s", `${version}.${written.replaceAll("+", "-").replaceAll("/", "_").replace(/=+$/, "")}`);
    element.href = address.href;
  };
  return {
    element,
    /** @param {Fields} fields */
    follow(fields) {
      if (letters) writing = writing.then(() => rewrite(fields));
    },
  };
}

/** @param {BlobPart} content @param {CompressionStream | DecompressionStream} stream */
function piped(content, stream) {
  return new Response(new Blob([content]).stream().pipeThrough(stream));
}
