// A drawing on the page as an SVG or a PNG of its own.
import { drawing, make, saveFile } from "./dom.js";
import { transcribe } from "./transcribe.js";

const SHARPNESS = 3;
const MOST_PIXELS = 16_000; // along a side of a canvas

/** @param {HTMLElement} sheet @param {string} name @param {string} kind SVG or PNG */
export async function saveFigure(sheet, name, kind) {
  const svg = transcribe(sheet);
  const title = drawing("title", {}, sheet.querySelector(".tg-own-title")?.textContent ?? "");
  svg.prepend(title, drawing("rect", { width: "100%", height: "100%", fill: "white" }));
  // XML cannot hold most control characters, and a prompt may.
  const source = new XMLSerializer().serializeToString(svg).replace(/[^\P{Cc}\t\n]|[\ufffe\uffff]/gu, " ");
  const file = new Blob([source], { type: "image/svg+xml" });
  saveFile(`${name}.${kind.toLowerCase()}`, kind === "SVG" ? file : await asPng(file));
}

/** @param {Blob} svg @returns {Promise<Blob>} */
async function asPng(svg) {
  const image = Object.assign(new Image(), { src: URL.createObjectURL(svg) });
  await image.decode();
  const scale = Math.min(SHARPNESS, MOST_PIXELS / Math.max(image.width, image.height));
  const canvas = Object.assign(make("canvas"), { width: scale * image.width, height: scale * image.height });
  canvas.getContext("2d")?.drawImage(image, 0, 0, canvas.width, canvas.height);
  URL.revokeObjectURL(image.src);
  return new Promise((resolve) => canvas.toBlob((blob) => resolve(/** @type {Blob} */ (blob))));
}
