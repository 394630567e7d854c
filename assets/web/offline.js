// The current view as one HTML file: the same drawing code, with its data, style and Plotly inside.
/** @import { Panel } from "./panel.js" */
/** @import { Values } from "./types.js" */

import { make } from "./dom.js";
import { plotlyAddress } from "./figure.js";
import { knownTerms } from "./terms.js";

/** @param {string | URL} name */
async function source(name) {
  const response = await fetch(new URL(name, import.meta.url));
  if (!response.ok) throw new Error(`${name}: ${response.status}`);
  return response.text();
}

/** @param {string} code @returns {Promise<string>} */
function dataAddress(code) {
  return new Promise((resolve) => {
    const reader = new FileReader();
    reader.onload = () => resolve(String(reader.result));
    reader.readAsDataURL(new Blob([code], { type: "text/javascript;charset=utf-8" }));
  });
}

/** A module and all that it imports, by name. @param {string} name @param {Record<string, string>} found */
async function withImports(name, found = {}) {
  const code = await source(name);
  found[name] = await dataAddress(code.replaceAll('from "./', 'from "'));
  for (const [, other] of code.matchAll(/^(?:import .*|\}) from "\.\/(\w+\.js)";$/gm)) {
    if (!found[other]) await withImports(other, found);
  }
  return found;
}

/** A control as its label and its value. @param {Values} control @param {Panel} panel */
function setting({ field, label, bare, options, fallback, placeholder, kind }, panel) {
  const value = panel.value(field) ?? fallback ?? null;
  const name = options?.find((/** @type {unknown[]} */ [option]) => option === value)?.[1];
  const shown = kind === "check" ? (value ? "on" : "off") : String(name ?? value ?? placeholder ?? "");
  return shown && (bare ? shown : `${label}: ${shown}`);
}

/** What needs the server becomes text, or else nothing. @param {Values} block @param {Panel} panel @returns {Values} */
function still(block, panel, isInATable = false) {
  const text = (/** @type {string} */ words, style = "setting") => ({
    type: "text",
    style: words ? style : "gone",
    text: words,
  });
  const children = (block.type === "slot" ? panel.slot(block.name) : block.children)?.map(
    (/** @type {Values} */ child) => still(child, panel),
  );
  switch (block.type) {
    case "control":
      return text(setting(block, panel));
    case "button":
      if (block.command === "download" && block.args.kind !== "CSV") return block;
      return text(
        block.pressed || (isInATable && block.action !== "append" && block.action !== "branch") ? block.label : "",
      );
    case "upload":
    case "tick":
      return text("");
    case "fold":
      return {
        type: "box",
        style: "stack",
        children: children.length ? [text(block.title, "subtitle"), ...children] : [],
      };
    case "slot":
      return { type: "box", style: "slot", children };
    case "table":
      return {
        ...block,
        rows: block.rows.map((/** @type {any[]} */ row) =>
          row.map((cell) => (cell.type ? still(cell, panel, true) : cell)),
        ),
      };
    default:
      if (block.type === "box" && /^inputs|actions$/.test(block.style)) return text("");
      return { ...block, children, zoom: undefined, pick: undefined, assign: undefined, field: undefined };
  }
}

/** @param {Panel} panel @param {Values[]} blocks */
export async function offlinePage(panel, blocks) {
  const imports = await withImports("viewer.js");
  // With every "<" escaped, no text in the data can end its script element.
  const json = (/** @type {unknown} */ value) => JSON.stringify(value).replaceAll("<", "\\u003c");
  const script = (/** @type {object} */ properties, code = "") => Object.assign(make("script", "", code), properties);
  const page = document.implementation.createHTMLDocument(`Tokenglass: ${panel.name}`);
  const view = blocks.map((block) => still(block, panel));
  page.head.append(
    Object.assign(make("meta"), { name: "viewport", content: "width=device-width, initial-scale=1" }),
    make("style", "", await source("style.css")),
    script({ type: "importmap" }, json({ imports })),
    script({ type: "application/json", id: "view" }, json({ view, terms: knownTerms() })),
    script({ src: await dataAddress(await source(plotlyAddress())) }),
    script({ type: "module", src: imports["viewer.js"] }),
  );
  Object.assign(page.documentElement, { lang: "en", className: "tg-offline" });
  return new Blob(["\ufeff<!doctype html>", page.documentElement.outerHTML], { type: "text/html" });
}
