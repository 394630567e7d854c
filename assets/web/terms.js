// Terms of art explain themselves on hover, focus or tap.

import { make } from "./dom.js";

/** @type {Map<string, string>} */
let meanings = new Map();
let pattern = /(?!)/g;

/** @param {Record<string, string>} terms */
export function learnTerms(terms) {
  const names = Object.keys(terms).sort((one, other) => other.length - one.length);
  meanings = new Map(names.map((name) => [name.toLowerCase(), terms[name]]));
  // What stands in quotation marks is somebody's own text, and is passed over.
  pattern = new RegExp(`“[^”]*”|\\b(${names.join("|")})s?\\b`, "gi");
}

/** The text, with each term marked where it first occurs. @param {string} text @returns {(Node | string)[]} */
export function withTerms(text) {
  /** @type {(Node | string)[]} */
  const parts = [];
  const seen = new Set();
  let done = 0;
  for (const match of text.matchAll(pattern)) {
    const meaning = meanings.get(match[1]?.toLowerCase());
    if (!meaning || seen.has(meaning)) continue;
    seen.add(meaning);
    parts.push(text.slice(done, match.index), term(match[0], meaning));
    done = match.index + match[0].length;
  }
  return [...parts, text.slice(done)];
}

/** @param {string} word @param {string} meaning */
function term(word, meaning) {
  const element = Object.assign(make("span", "tg-term", word), { tabIndex: 0, ariaDescription: meaning });
  element.dataset.meaning = meaning;
  element.onpointerenter = element.onfocus = () => {
    const { left } = element.getClientRects()[0];
    const room = document.documentElement.clientWidth - left - 290;
    element.style.setProperty("--shift", `${Math.max(Math.min(0, room), 4 - left)}px`);
  };
  element.onkeydown = (event) => {
    if (event.key === "Escape") element.blur();
  };
  return element;
}
