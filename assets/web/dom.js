// Small helpers. Nothing in this folder parses a string as HTML: text only ever goes in through textContent.

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag @param {string} className @param {(Node | string)[]} children
 */
export function make(tag, className = "", ...children) {
  const element = document.createElement(tag);
  if (className) element.className = className;
  element.append(...children);
  return element;
}

/** Our classes for a block's styles or marks. @param {string} names */
export function classes(names) {
  return names.replace(/\S+/g, "tg-$&");
}

/** @param {Element} element @param {string} text */
export function setText(element, text) {
  if (element.textContent !== text) element.textContent = text;
}

/** @param {Element} element @param {string} name @param {unknown} value */
export function setAttribute(element, name, value) {
  if (value === undefined || value === null) element.removeAttribute(name);
  else if (element.getAttribute(name) !== String(value)) element.setAttribute(name, String(value));
}

/**
 * The ground for a shade from -100 to 100: orange below zero, blue above, light enough to read text on.
 * @param {number | undefined} shade
 */
export function shadeColour(shade) {
  if (!shade) return "";
  return `rgba(${shade > 0 ? "37,122,235" : "230,120,20"},${(Math.abs(shade) * 0.0062).toFixed(3)})`;
}

/** Returns a function that says whether it was last given another value. */
export function changeDetector() {
  /** @type {string | undefined} */
  let last;
  /** @type {unknown} */
  let lastValue;
  return (/** @type {unknown} */ value) => {
    if (value === lastValue) return false;
    const before = last;
    lastValue = value;
    last = JSON.stringify(value);
    return last !== before;
  };
}

/** @param {string} name @param {Blob} blob */
export function saveFile(name, blob) {
  const link = make("a");
  link.href = URL.createObjectURL(blob);
  link.download = name;
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), 10_000);
}

/** @param {{name: string, base64: string}} file as the server sends one */
export function deliver({ name, base64 }) {
  saveFile(name, new Blob([Uint8Array.from(atob(base64), (letter) => letter.charCodeAt(0))]));
}

/** @param {string} tag @param {Record<string, string | number>} attributes @param {(Node | string)[]} children */
export function drawing(tag, attributes = {}, ...children) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, String(value));
  element.append(...children);
  return element;
}
