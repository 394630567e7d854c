// A figure as an SVG or a PNG of its own: it is drawn out of sight, on white, as the page draws it.
/** @import { Block, Surface } from "./types.js" */

import { drawing, make, saveFile } from "./dom.js";
import { render } from "./render.js";
import { transcribe } from "./transcribe.js";

const SHARPNESS = 3;
const MOST_PIXELS = 16_000; // along a side of a canvas

/** For blocks that are only looked at. @param {Pick<Surface, "value" | "slot">} source @returns {Surface} */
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

/**
 * @param {Block[]} blocks whose plots have their sketches @param {Surface} surface
 * @param {{name: string, kind: string, width: number}} file `kind` is SVG or PNG
 */
export async function saveFigure(blocks, surface, { name, kind, width }) {
  const svg = await drawn(blocks, lookingAt(surface), width);
  // XML cannot hold most control characters, and a prompt may.
  const source = new XMLSerializer().serializeToString(svg).replace(/[^\P{Cc}\t\n]|[\ufffe\uffff]/gu, " ");
  const file = new Blob([source], { type: "image/svg+xml" });
  saveFile(`${name}.${kind.toLowerCase()}`, kind === "SVG" ? file : await asPng(file));
}

/** @param {Block[]} blocks @param {Surface} surface @param {number} width */
async function drawn(blocks, surface, width) {
  const sheet = make("div", "tg");
  const stage = Object.assign(make("div", "tg-paper tg-offstage", sheet), { inert: true });
  stage.style.width = `${width}px`;
  document.documentElement.append(stage); // outside the body, which carries the dark theme
  try {
    render(sheet, blocks, surface);
    await Promise.all([...sheet.querySelectorAll("img")].map((image) => image.decode()));
    await nextFrames();
    const overhang = sheet.scrollWidth - sheet.clientWidth;
    if (overhang > 0) {
      stage.style.width = `${width + overhang}px`;
      await nextFrames();
    }
    const svg = transcribe(stage);
    svg.prepend(drawing("title", {}, sheet.querySelector(".tg-own-title")?.textContent ?? ""));
    return svg;
  } finally {
    stage.remove();
  }
}

/** Arcs, and whatever follows its box's size, are drawn a frame after the layout. */
async function nextFrames() {
  await new Promise(requestAnimationFrame);
  await new Promise(requestAnimationFrame);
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
