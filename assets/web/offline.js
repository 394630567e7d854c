// The current view as one HTML file: the same drawing code, with its data, style and Plotly inside.
/** @import { Panel } from "./panel.js" */
/** @import { Block } from "./types.js" */
import { make } from "./dom.js";
import { plotlyAddress } from "./figure.js";

const MODULES = ["viewer", "render", "controls", "dom", "figure", "heads", "leaves", "paths", "strip", "uploads"];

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

/**
 * Drops what needs the server: inputs, and folds that are closed and so have no content.
 * @param {Block[]} blocks @returns {Block[]}
 */
function still(blocks) {
  return blocks
    .filter(
      (block) =>
        !(block.type === "box" && block.style === "inputs") && !(block.type === "fold" && !block.children.length),
    )
    .map((block) => (block.type === "figure" ? { ...block, zoom: undefined } : block))
    .map((block) => ("children" in block ? { ...block, children: still(block.children) } : block));
}

/** @param {Panel} panel */
export async function offlinePage({ name, state, view, slots }) {
  /** @type {Record<string, string>} */
  const imports = {};
  for (const module of MODULES.map((stem) => `${stem}.js`)) {
    imports[module] = await dataAddress((await source(module)).replaceAll('from "./', 'from "'));
  }
  // With every "<" escaped, no text in the data can end its script element.
  const json = (/** @type {unknown} */ value) => JSON.stringify(value).replaceAll("<", "\\u003c");
  const script = (/** @type {object} */ properties, code = "") => Object.assign(make("script", "", code), properties);
  const page = document.implementation.createHTMLDocument(`Tokenglass: ${name}`);
  page.head.append(
    Object.assign(make("meta"), { name: "viewport", content: "width=device-width, initial-scale=1" }),
    make("style", "", await source("style.css")),
    script({ type: "importmap" }, json({ imports })),
    script(
      { type: "application/json", id: "view" },
      json({ state: { ...state.values, shelf: {} }, view: still(view), slots }),
    ),
    script({ src: await dataAddress(await source(plotlyAddress())) }),
    script({ type: "module", src: imports["viewer.js"] }),
  );
  page.body.className = "tg-offline";
  return new Blob(["\ufeff<!doctype html>", page.documentElement.outerHTML], { type: "text/html" });
}
