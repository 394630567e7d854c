// Formatted text, from the nodes that the server has parsed. Only these tags and attributes are ever made.
/** @import { Part, Prose, Surface, Values } from "./types.js" */

import { appAddress } from "./address.js";
import { changeDetector, classes, make } from "./dom.js";

const TAGS = /^(p|ul|ol|li|blockquote|table|thead|tbody|tr|th|td|em|strong|s|br|hr|code|span|h[3-6])$/;
const MATH_TAGS =
  /^(math|m(row|[ion]|text|space|frac|sqrt|root|sub|sup|subsup|under|over|underover|table|tr|td|style|enclose))$/;
const ATTRIBUTES = /^(class|start|display|mathvariant|stretchy|fence|form|accent|linethickness|notation)$/;
const MATHML = "http://www.w3.org/1998/Math/MathML";

/** @param {Prose} block @param {Surface} surface @returns {Part<Prose>} */
export function prose(block, surface) {
  const element = make("div", classes(`prose ${block.style}`));
  const hasChanged = changeDetector();
  const update = (/** @type {Prose} */ { nodes }) => {
    if (hasChanged(nodes)) element.replaceChildren(...nodes.map((node) => built(node, surface)));
  };
  return { element, update };
}

/** @param {any} node @param {Surface} surface @returns {Node | string} */
function built(node, surface) {
  if (typeof node === "string") return node;
  const [tag, attributes, inner] = node;
  const children = inner.map((/** @type {any} */ child) => built(child, surface));
  if (tag === "a") return link(attributes, children, surface);
  if (tag === "pre") return codeBlock(children);
  const element = TAGS.test(tag) ? make(tag) : document.createElementNS(MATHML, MATH_TAGS.test(tag) ? tag : "mrow");
  for (const [name, value] of Object.entries(attributes)) if (ATTRIBUTES.test(name)) element.setAttribute(name, value);
  if (/^(p|li|ul|ol|h.)$/.test(tag)) element.dir = "auto";
  element.append(...children);
  return tag === "table" ? Object.assign(make("div", "tg-table", element), { tabIndex: 0 }) : element;
}

/** @param {Values} attributes @param {(Node | string)[]} children @param {Surface} surface */
function link({ href, query, assign }, children, surface) {
  if (assign) return Object.assign(make("button", "tg-inline", ...children), { onclick: () => surface.assign(assign) });
  const address = query ? `${appAddress()}?${query}` : href;
  if (!/^https?:\/\//i.test(address)) return make("span", "", ...children);
  const safely = { target: "_blank", rel: "noopener noreferrer nofollow" };
  return Object.assign(make("a", "", ...children), { href: address, title: address, ...safely });
}

/** @param {(Node | string)[]} children */
function codeBlock(children) {
  const [code, copy] = [
    Object.assign(make("pre", "", ...children), { tabIndex: 0 }),
    make("button", "tg-button tg-tool", "Copy"),
  ];
  copy.onclick = async () => {
    // Selected in any case: inside a frame the clipboard may be closed to us, and then Ctrl+C still works.
    getSelection()?.selectAllChildren(code);
    const isCopied = await navigator.clipboard?.writeText(code.textContent ?? "").then(
      () => true,
      () => false,
    );
    copy.textContent = isCopied ? "Copied" : "Press Ctrl+C";
  };
  copy.onblur = () => copy.replaceChildren("Copy");
  return make("div", "tg-listing", code, copy);
}
