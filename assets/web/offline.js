// The current view as one HTML file: the same drawing code, with its data, style and Plotly inside.
import { make } from "./dom.js";
import { plotlyAddress } from "./figure.js";

const MODULES = ["viewer.js", "render.js", "controls.js", "dom.js", "figure.js", "heads.js", "state.js", "strip.js"];

async function source(name) {
  const response = await fetch(new URL(name, import.meta.url));
  if (!response.ok) throw new Error(`${name}: ${response.status}`);
  return response.text();
}

function dataAddress(code) {
  return new Promise((resolve) => {
    const reader = new FileReader();
    reader.onload = () => resolve(reader.result);
    reader.readAsDataURL(new Blob([code], { type: "text/javascript;charset=utf-8" }));
  });
}

/** Drops what needs the server: inputs, and folds that are closed and so have no content. */
function still(blocks) {
  return blocks
    .filter((block) => block.style !== "inputs" && !(block.type === "fold" && !block.children.length))
    .map(({ zoom, ...block }) => (block.children ? { ...block, children: still(block.children) } : block));
}

export async function offlinePage({ name, state, view }) {
  const imports = {};
  for (const module of MODULES) {
    imports[module] = await dataAddress((await source(module)).replaceAll('from "./', 'from "'));
  }
  // With every "<" escaped, no text in the data can end its script element.
  const json = (value) => JSON.stringify(value).replaceAll("<", "\\u003c");
  const script = (properties, code = "") => Object.assign(make("script", "", code), properties);
  const page = document.implementation.createHTMLDocument(`Tokenglass: ${name}`);
  page.head.append(
    Object.assign(make("meta"), { name: "viewport", content: "width=device-width, initial-scale=1" }),
    make("style", "", await source("style.css")),
    script({ type: "importmap" }, json({ imports })),
    script({ type: "application/json", id: "view" }, json({ state: { ...state }, view: still(view) })),
    script({ src: await dataAddress(await source(plotlyAddress())) }),
    script({ type: "module", src: imports["viewer.js"] }),
  );
  page.body.className = "tg-offline";
  return new Blob(["\ufeff<!doctype html>", page.documentElement.outerHTML], { type: "text/html" });
}
