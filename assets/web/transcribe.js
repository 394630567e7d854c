// Writes down what an element shows as SVG that stands alone. So a download needs no drawing code of its own.
// It knows boxes, borders, text, images and inline SVG, and takes nothing to be cut off or scrolled away.
import { drawing } from "./dom.js";

const BASELINE = 0.8; // of a line's height, in the usual system fonts
const LEFT_OUT = ".tg-unseen, .tg-button:not(td *), [type=range], [type=checkbox], details:not([open]) > :not(summary)";
const COLOURS = ["fill", "stroke"];
const INHERITED = [
  "stroke-width",
  "stroke-dasharray",
  "stroke-linecap",
  "stroke-linejoin",
  "font-family",
  "font-size",
  "font-style",
  "font-weight",
  "text-anchor",
  "dominant-baseline",
  "paint-order",
  "image-rendering",
];
/** @type {Record<string, string>} */
const DASHES = { dashed: "4 3", dotted: "2 2" };
const SIDES = { top: [0, 0, 1, 0], right: [1, 0, 1, 1], bottom: [0, 1, 1, 1], left: [0, 0, 0, 1] };

/** @typedef {Record<string, string | number>} Attributes */
/** @typedef {{x: number, y: number, width: number, height: number}} Box */

const rounded = (/** @type {number} */ value) => Math.round(100 * value) / 100;

/** A computed colour in the form that every SVG program reads. @param {string} name @param {string} colour */
function paint(name, colour, opacity = 1) {
  if (!/^(rgb|color)/.test(colour)) return { [name]: colour.replace(/^url\("?[^#]*(#[^")]*).*/, "url($1)") };
  const [red, green, blue, alpha = 1] = (colour.match(/[\d.]+(e-\d+)?/g) ?? []).map(Number);
  const scale = colour.startsWith("color") ? 255 : 1;
  const channels = [red, green, blue].map((channel) => Math.round(scale * channel));
  return { [name]: alpha ? `rgb(${channels})` : "none", [`${name}-opacity`]: rounded(alpha * opacity) };
}

/** @param {CSSStyleDeclaration} style @returns {Attributes} */
function inherited(style) {
  const colours = COLOURS.map((name) =>
    paint(name, style.getPropertyValue(name), Number(style.getPropertyValue(`${name}-opacity`))),
  );
  return Object.assign(Object.fromEntries(INHERITED.map((name) => [name, style.getPropertyValue(name)])), ...colours);
}

/** Not by `instanceof`, which can fail for the nodes of another frame. @param {Node} node @returns {node is Element} */
const isElement = (node) => node.nodeType === Node.ELEMENT_NODE;

/**
 * A sketch stretches its lines but not their pen, which in a file would no longer grow with the picture.
 * @param {SVGPathElement} original of straight pieces @param {Element} copy
 */
function unstretch(original, copy) {
  const { a, d } = /** @type {DOMMatrix} */ (original.getScreenCTM());
  const path = original.getAttribute("d")?.replace(/(?<=[ML])[-\d.]+/g, (x) => String(rounded((Number(x) * a) / d)));
  copy.setAttribute("d", path ?? "");
  copy.setAttribute("transform", `scale(${d / a} 1)`);
  copy.removeAttribute("vector-effect");
}

/** With its style written into it. @param {Element} original @param {Attributes} above @returns {Element} */
function copyOfSvg(original, above = {}) {
  const style = getComputedStyle(original);
  const own = inherited(style);
  const copy = /** @type {Element} */ (original.cloneNode());
  for (const name of ["class", "style", "tabindex", "opacity", ...Object.keys(own)]) copy.removeAttribute(name);
  for (const [name, value] of Object.entries(own)) if (value !== above[name]) copy.setAttribute(name, String(value));
  if (style.opacity !== "1") copy.setAttribute("opacity", style.opacity);
  if (original.matches("path[vector-effect]")) unstretch(/** @type {SVGPathElement} */ (original), copy);
  for (const child of original.childNodes) {
    if (!isElement(child)) copy.append(child.cloneNode());
    else if (isShown(getComputedStyle(child))) copy.append(copyOfSvg(child, own));
  }
  return copy;
}

/** @param {CSSStyleDeclaration} style */
const isShown = (style) => style.display !== "none" && style.visibility === "visible" && style.opacity !== "0";

/** The pieces of a text, one for each line on which it stands. @param {Text} text */
function linesOf(text) {
  const range = new Range();
  /** @type {{start: number, end: number, left: number, right: number, top: number, height: number}[]} */
  const lines = [];
  /** @param {number} start @param {string} piece a word, or one letter of a word that is broken */
  const add = (start, piece) => {
    const end = start + piece.length;
    range.setStart(text, start);
    range.setEnd(text, end);
    const boxes = [...range.getClientRects()].filter(({ width }) => width);
    const letters = [...piece.matchAll(/./gu)];
    if (boxes.some(({ top }) => top !== boxes[0].top) && letters.length > 1) {
      for (const letter of letters) add(start + letter.index, letter[0]);
      return;
    }
    for (const { left, right, top, height } of boxes) {
      const last = lines.at(-1);
      if (!last || Math.abs(last.top - top) > height / 2) lines.push({ start, end, left, right, top, height });
      else Object.assign(last, { end, left: Math.min(last.left, left), right: Math.max(last.right, right) });
    }
  };
  for (const word of text.data.matchAll(/\S+/g)) add(word.index, word[0]);
  return lines;
}

/** @param {Box} box @param {number} by */
function grown({ x, y, width, height }, by) {
  return { x: x - by, y: y - by, width: width + 2 * by, height: height + 2 * by };
}

/** @param {string} colour @param {number} width @param {string} kind */
function pen(colour, width, kind = "solid") {
  return {
    fill: "none",
    ...paint("stroke", colour),
    "stroke-width": width,
    "stroke-dasharray": DASHES[kind] ?? "none",
  };
}

/** Its ground, its borders, its outline, and a shadow that serves as a line. @param {Box} box @param {CSSStyleDeclaration} style */
function decoration(box, style) {
  const rx = Math.min(Number.parseFloat(style.borderTopLeftRadius), box.height / 2);
  const ground = paint("fill", style.backgroundColor);
  const parts = ground.fill === "none" ? [] : [drawing("rect", { ...box, rx, ...ground })];
  const borders = Object.entries(SIDES).flatMap(([side, ends]) => {
    const [colour, width, kind] = ["color", "width", "style"].map((of) =>
      style.getPropertyValue(`border-${side}-${of}`),
    );
    return Number.parseFloat(width) ? [{ ends, stroke: pen(colour, Number.parseFloat(width), kind) }] : [];
  });
  if (borders.length === 4) parts.push(drawing("rect", { ...grown(box, -0.5), rx, ...borders[0].stroke }));
  for (const { ends, stroke } of borders.length === 4 ? [] : borders) {
    const places = ends.map((end, at) => (at % 2 ? box.y + end * box.height : box.x + end * box.width));
    parts.push(drawing("polyline", { points: places.join(" "), ...stroke }));
  }
  const outline = style.outlineStyle === "none" ? 0 : Number.parseFloat(style.outlineWidth);
  if (outline) {
    const around = grown(box, outline / 2 + Number.parseFloat(style.outlineOffset));
    parts.push(drawing("rect", { ...around, rx, ...pen(style.outlineColor, outline, style.outlineStyle) }));
  }
  const [, colour, drop, spread] = /^(\w+\(.*?\)) 0px (\d+)px 0px ([\d.]+)px/.exec(style.boxShadow) ?? [];
  if (Number(spread)) parts.push(drawing("rect", { ...box, rx, ...pen(colour, Number(spread)) }));
  if (Number(drop))
    parts.push(drawing("rect", { ...box, y: box.y + box.height, height: drop, ...paint("fill", colour) }));
  return parts;
}

class Transcript {
  /** Each background image is written once, however many boxes show a part of it. @type {Map<string, Element>} */
  images = new Map();
  #origin;

  /** @param {DOMRect} origin */
  constructor(origin) {
    this.#origin = origin;
  }

  /** @param {Element} element @returns {Element[]} */
  of(element) {
    const style = getComputedStyle(element);
    if (!isShown(style) || element.matches(LEFT_OUT)) return [];
    const box = this.#placed(element.getBoundingClientRect());
    if (element.matches("svg")) {
      const copy = copyOfSvg(element);
      for (const [name, value] of Object.entries(box)) copy.setAttribute(name, String(value));
      copy.setAttribute("overflow", style.overflowX === "visible" ? "visible" : "hidden");
      return [copy];
    }
    if (element.matches("img")) return [drawing("image", { ...box, href: element.getAttribute("src") ?? "" })];
    if (element.matches("input, select")) {
      const { value, selectedOptions } = /** @type {HTMLSelectElement} */ (element);
      const place = { x: box.x + 4, y: box.y + box.height / 2 + 0.35 * Number.parseFloat(style.fontSize) };
      return [drawing("text", { ...place, ...font(style) }, selectedOptions?.[0]?.text ?? value)];
    }
    const parts = [
      ...[...element.getClientRects()].flatMap((line) => decoration(this.#placed(line), style)),
      ...this.#background(box, style),
      ...[...element.childNodes].flatMap((child) =>
        isElement(child) ? this.of(child) : this.#text(/** @type {Text} */ (child), style),
      ),
    ];
    return style.opacity === "1" ? parts : [drawing("g", { opacity: style.opacity }, ...parts)];
  }

  /** @param {DOMRect} box @returns {Box} */
  #placed({ x, y, width, height }) {
    const place = { x: rounded(x - this.#origin.x), y: rounded(y - this.#origin.y) };
    return { ...place, width: rounded(width), height: rounded(height) };
  }

  /** Each line keeps its length, also where the reader has other fonts. @param {Text} text @param {CSSStyleDeclaration} style */
  #text(text, style) {
    return linesOf(text).map(({ start, end, left, right, top, height }) => {
      const { x, y, width } = this.#placed(new DOMRect(left, top + BASELINE * height, right - left));
      const length = { textLength: width, lengthAdjust: "spacingAndGlyphs" };
      return drawing("text", { x, y, ...length, ...font(style) }, text.data.slice(start, end));
    });
  }

  /** The part of a sprite that a box shows, with size and place in percent. @param {Box} box @param {CSSStyleDeclaration} style */
  #background(box, style) {
    const href = /^url\("(data:.*)"\)$/.exec(style.backgroundImage)?.[1];
    if (!href) return [];
    const square = { width: 1, height: 1, preserveAspectRatio: "none" };
    const id = `image-${this.images.size}`;
    const image = this.images.get(href) ?? drawing("image", { id, href, ...square, "image-rendering": "pixelated" });
    this.images.set(href, image);
    const shares = (/** @type {string} */ values) => values.split(" ").map((value) => Number.parseFloat(value) / 100);
    const sizes = shares(style.backgroundSize).map((size) => 1 / size);
    const places = shares(style.backgroundPosition).map((place, axis) => place * (1 - sizes[axis]));
    const window = { viewBox: [...places, ...sizes].join(" "), preserveAspectRatio: "none" };
    return [drawing("svg", { ...box, ...window }, drawing("use", { href: `#${image.id}` }))];
  }
}

/** What differs from the whole drawing's. @param {CSSStyleDeclaration} style @returns {Attributes} */
function font({ fontSize, fontFamily, fontWeight, fontStyle, textDecorationLine, color }) {
  const special = {
    "font-family": fontFamily.includes("mono") ? "ui-monospace, monospace" : "normal",
    "font-weight": fontWeight === "400" ? "normal" : fontWeight,
    "font-style": fontStyle,
    "text-decoration": textDecorationLine === "none" ? "normal" : textDecorationLine,
  };
  const given = Object.entries(special).filter(([, value]) => value !== "normal");
  return { "font-size": fontSize, ...paint("fill", color), ...Object.fromEntries(given) };
}

/** @param {HTMLElement} element which must be laid out @returns {SVGElement} */
export function transcribe(element) {
  const origin = element.getBoundingClientRect();
  const transcript = new Transcript(origin);
  const parts = transcript.of(element);
  const size = { width: Math.ceil(origin.width), height: Math.ceil(origin.height) };
  const frame = { ...size, viewBox: `0 0 ${size.width} ${size.height}`, "font-family": "system-ui, sans-serif" };
  const svg = drawing("svg", frame, drawing("defs", {}, ...transcript.images.values()));
  for (const part of parts) svg.append(part);
  return svg;
}
