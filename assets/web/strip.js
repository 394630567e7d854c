// A text as tokens to click. It is one tab stop; the arrow keys move along it.
/** @import { Part, Strip, Surface } from "./types.js" */
import { arcs } from "./arcs.js";
import { changeDetector, classes, drawing, make, setAttribute, shadeColour } from "./dom.js";

// A longer text is laid out in passages, so that a click repaints only those in sight.
const MOST_IN_ONE_PIECE = 512;
const PASSAGE_TOKENS = 192;

let count = 0;

/** A label's dots stand for spaces, unless the token holds a real one. @param {string} label @param {string} marks */
export const asText = (label, marks) => (marks.includes("literal") ? label : label.replaceAll("·", " "));

/** @param {Strip} block @param {Surface} surface @returns {Part<Strip>} */
export function strip(block, surface) {
  const element = Object.assign(make("div", "tg-strip"), { role: "listbox", ariaLabel: block.name, tabIndex: 0 });
  const name = `tg-strip-${count++}`;
  const labelsHaveChanged = changeDetector();
  /** @type {{span: HTMLElement, shade: number, marks: string}[]} */
  let tokens = [];
  /** @type {HTMLElement | undefined} */
  let selected;

  const sky = drawing("svg", { class: "tg-arcs", "aria-hidden": "true" });
  const drawArcs = () => {
    const targets = (block.arcs ?? []).map(
      ([at, share]) => /** @type {[HTMLElement, number]} */ ([tokens[at].span, share]),
    );
    sky.replaceChildren(...(selected?.isConnected && targets.length ? arcs(sky, selected, targets) : []));
  };
  const resizing = new ResizeObserver(() => {
    if (!element.isConnected) return resizing.disconnect();
    measurePassages(element);
    drawArcs();
  });

  /** @param {number} position */
  const mark = (position) => {
    const span = tokens[position]?.span;
    if (span === selected) return;
    for (const attribute of ["aria-selected", "id"]) selected?.removeAttribute(attribute);
    selected = span;
    setAttribute(element, "aria-activedescendant", span && `${name}-${position}`);
    if (!span) return;
    Object.assign(span, { id: `${name}-${position}`, ariaSelected: "true" });
    requestAnimationFrame(() => reveal(element, span));
  };
  /** @param {number} position */
  const pick = (position) => {
    if (!block.field || !tokens[position]) return;
    mark(position);
    sky.replaceChildren();
    surface.assign({ ...block.assign, [block.field]: position });
  };
  element.onclick = (event) => pick(tokens.findIndex(({ span }) => span === event.target));
  element.onkeydown = (event) => {
    const at = tokens.findIndex(({ span }) => span === selected);
    const next = { ArrowLeft: at - 1, ArrowRight: at + 1, Home: 0, End: tokens.length - 1 }[event.key];
    if (next === undefined) return;
    event.preventDefault();
    pick(next);
  };

  const update = (/** @type {Strip} */ now) => {
    block = now;
    if (labelsHaveChanged(now.labels)) {
      tokens = now.labels.map((label, position) => {
        const span = Object.assign(make("span", "", asText(label, now.marks[position])), { role: "option" });
        if (!span.textContent?.trim()) span.ariaLabel = "space";
        return { span, shade: 0, marks: "" };
      });
      const pieces = tokens.map(({ span }, at) => (now.labels[at].endsWith("↵") ? [span, make("br")] : [span]));
      element.replaceChildren(
        sky,
        ...(tokens.length > MOST_IN_ONE_PIECE ? passages(pieces, now.labels) : pieces.flat()),
      );
      measurePassages(element);
    }
    element.classList.toggle("tg-read-only", !now.field);
    element.classList.toggle("tg-tinted", Boolean(now.tinted));
    tokens.forEach((token, position) => {
      const [shade, marks] = [now.shades?.[position] ?? 0, now.marks[position]];
      if (token.shade !== shade) token.span.style.backgroundColor = shadeColour(shade);
      if (token.marks !== marks) token.span.className = classes(marks);
      token.shade = shade;
      token.marks = marks;
    });
    element.classList.toggle("tg-arched", Boolean(now.arcs));
    mark(now.selected ?? -1);
    if (now.arcs || tokens.length > MOST_IN_ONE_PIECE) resizing.observe(element);
    if (now.arcs || sky.firstChild) requestAnimationFrame(drawArcs);
  };
  return { element, update };
}

/** Scrolls the strip, but never the page. @param {HTMLElement} element @param {HTMLElement} token */
function reveal(element, token) {
  const box = token.getBoundingClientRect();
  const top = box.top - element.getBoundingClientRect().top;
  if (top < 0 || top + box.height > element.clientHeight) element.scrollTop += top - element.clientHeight / 2;
}

/**
 * A passage ends after a line or a sentence if one comes soon, or else before a word.
 * @param {HTMLElement[][]} pieces the elements of each token @param {string[]} labels
 */
function passages(pieces, labels) {
  const found = [];
  for (let start = 0; start < labels.length; ) {
    const least = start + PASSAGE_TOKENS;
    const ahead = labels.slice(least, least + PASSAGE_TOKENS);
    const places = [
      ahead.findIndex((_, at) => labels[least + at - 1].endsWith("↵")),
      ahead.findIndex((label, at) => label.startsWith("·") && /[.!?]$/.test(labels[least + at - 1])),
      ahead.findIndex((label) => label.startsWith("·")),
    ];
    const end = least + (places.find((at) => at >= 0) ?? 0);
    found.push(Object.assign(make("div", "tg-passage", ...pieces.slice(start, end).flat()), { role: "none" }));
    start = end;
  }
  return found;
}

/** Lays all passages out for one frame. Those out of sight are then skipped, and keep their height. @param {HTMLElement} element */
function measurePassages(element) {
  const all = [...element.children].filter((child) => child instanceof HTMLDivElement);
  const show = (/** @type {string} */ visibility) => {
    for (const passage of all) passage.style.contentVisibility = visibility;
  };
  show("visible");
  if (all.length) requestAnimationFrame(() => requestAnimationFrame(() => show("auto")));
}
