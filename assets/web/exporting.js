// A figure as an SVG or a PNG of its own: on white, under its title, its prompt and its model.
/** @import { Block, Figure, Heads, Strip, Values } from "./types.js" */

import { drawing, make, saveFile, shadeColour } from "./dom.js";
import { loadPlotly } from "./figure.js";
import { asText } from "./strip.js";

const [WIDTH, MARGIN, LINE, SHARPNESS, MOST_PIXELS] = [860, 18, 26, 3, 16_000];
const [INK, FAINT, FONT] = ["#1f2937", "#566070", "system-ui, sans-serif"];

/** @param {Block[]} blocks @returns {Values[]} */
const flattened = (blocks) =>
  blocks.flatMap((block) => [block, ...flattened("children" in block ? block.children : [])]);

/** @param {Block[]} view @param {Values} choice the card, the path in it, the figure's name and the kind of file */
export async function saveFigure(view, { card, path, name, kind }) {
  const all = flattened(view);
  let block = /** @type {Values} */ (all.find((each) => each.card === card));
  for (const at of path) block = block.children[at];
  const about =
    all.find((each) => each.style === "subject")?.children.map((/** @type {Values} */ line) => line.text) ?? [];
  const head = heading(name, about);
  const body = await (block.type === "figure" ? plot : block.type === "heads" ? grid : texts)(
    /** @type {any} */ (block),
  );
  const [width, height] = [Math.max(WIDTH, body.width ?? 0) + 2 * MARGIN, head.height + body.height + 2 * MARGIN];
  const svg = drawing(
    "svg",
    { width, height, viewBox: `0 0 ${width} ${height}`, "font-family": FONT, "font-size": 15, fill: INK },
    drawing("rect", { width, height, fill: "white" }),
    drawing("g", { transform: `translate(${MARGIN} ${MARGIN})` }, ...head.parts),
    drawing("g", { transform: `translate(${MARGIN} ${MARGIN + head.height})` }, ...body.parts),
  );
  // XML cannot hold most control characters, and a prompt may.
  const source = new XMLSerializer().serializeToString(svg).replace(/[^\P{Cc}\t\n]/gu, " ");
  const file = new Blob([source], { type: "image/svg+xml" });
  saveFile(`${name}.${kind.toLowerCase()}`, kind === "SVG" ? file : await asPng(file, width, height));
}

/** @param {string} text @param {number} size */
function widthOf(text, size) {
  const pen = /** @type {CanvasRenderingContext2D} */ (make("canvas").getContext("2d"));
  pen.font = `${size}px ${FONT}`;
  return pen.measureText(text).width;
}

/** @param {string} title @param {string[]} about */
function heading(title, about) {
  const lines = about.flatMap((text) => text.match(/.{1,120}(\s|$)|.{120}/gu) ?? []);
  const parts = lines.map((line, at) => drawing("text", { y: 36 + 18 * at, "font-size": 13, fill: FAINT }, line));
  parts.unshift(drawing("text", { y: 14, "font-size": 17, "font-weight": 600 }, title));
  return { parts, height: 32 + 18 * lines.length };
}

/** @typedef {{parts: Element[], height: number, width?: number}} Body */

/** @param {Figure} block @returns {Promise<Body>} */
async function plot(block) {
  const [plotly, holder, height] = [await loadPlotly(), make("div", "tg-offstage"), Math.max(block.layout.height, 300)];
  const { data, layout } = structuredClone(block);
  document.body.append(holder);
  await plotly.newPlot(holder, data, { ...layout, width: WIDTH, height }, { staticPlot: true });
  const parts = [...holder.querySelectorAll("svg.main-svg")].map(
    (layer) => /** @type {Element} */ (layer.cloneNode(true)),
  );
  plotly.purge(holder);
  holder.remove();
  return { parts, height };
}

/** @param {Block} block a strip, or a box of them @returns {Body} */
function texts(block) {
  const strips = /** @type {Strip[]} */ (flattened([block]).filter(({ type }) => type === "strip"));
  const parts = [];
  let y = 0;
  for (const { name, labels, marks, shades } of strips) {
    const left = strips.length > 1 ? 84 : 0;
    if (left) parts.push(drawing("text", { y: y + 16, "font-size": 13, fill: FAINT }, name));
    let x = left;
    for (const [at, label] of labels.entries()) {
      const text = asText(label, marks[at]).replaceAll(" ", "\u00a0");
      const width = widthOf(text, 15);
      if (x > left && (x + width > WIDTH || labels[at - 1].endsWith("↵"))) [x, y] = [left, y + LINE];
      const struck = { "text-decoration": marks[at].includes("clipped") ? "line-through" : "none" };
      parts.push(drawing("rect", { x, y, width, height: 22, fill: shadeColour(shades?.[at]) || "none" }));
      parts.push(drawing("text", { x, y: y + 16, ...struck }, text));
      x += width;
    }
    y += LINE + 4;
  }
  return { parts, height: y };
}

/** @param {Heads} block @returns {Body} */
function grid({ heads, values = [], shades = [] }) {
  const [layers, rows] = [0, 1].map((axis) => Math.max(...heads.map((place) => place[axis])) + 1);
  const hasMlp = heads.some(([, head]) => head < 0);
  /** @param {number} column @param {number} row @param {string} text */
  const label = (column, row, text) =>
    drawing("text", { x: 76 + 40 * column, y: 37 + 22 * row, "font-size": 11, "text-anchor": "middle" }, text);
  const parts = heads.flatMap(([layer, head], at) => {
    const row = head < 0 ? rows : head;
    const cell = {
      x: 57 + 40 * layer,
      y: 23 + 22 * row,
      width: 38,
      height: 20,
      fill: shadeColour(shades[at]) || "none",
    };
    return [drawing("rect", cell), label(layer, row, values[at])];
  });
  for (let layer = -1; layer < layers; layer += 1) parts.push(label(layer, -1, layer < 0 ? "layer" : String(layer)));
  for (let row = 0; row < rows + Number(hasMlp); row += 1)
    parts.push(label(-1.1, row, row < rows ? `head ${row}` : "MLP"));
  return { parts, height: 24 + 22 * (rows + Number(hasMlp)), width: 58 + 40 * layers };
}

/** @param {Blob} svg @param {number} width @param {number} height @returns {Promise<Blob>} */
async function asPng(svg, width, height) {
  const image = Object.assign(new Image(), { src: URL.createObjectURL(svg) });
  await image.decode();
  const scale = Math.min(SHARPNESS, MOST_PIXELS / height);
  const canvas = Object.assign(make("canvas"), { width: scale * width, height: scale * height });
  canvas.getContext("2d")?.drawImage(image, 0, 0, canvas.width, canvas.height);
  URL.revokeObjectURL(image.src);
  return new Promise((resolve) => canvas.toBlob((blob) => resolve(/** @type {Blob} */ (blob))));
}
