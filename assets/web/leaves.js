// The small blocks that hold no others.
/** @import { Chip, Link, Meter, Part, Picture, Surface, Text, Tick } from "./types.js" */
import { classes, make, setAttribute, setText, shadeColour } from "./dom.js";
import { withTerms } from "./terms.js";

/** @type {Record<string, "h1" | "h2" | "h3" | undefined>} */
const HEADINGS = { headline: "h1", question: "h2", title: "h3" };
const OUR_WORDS = ["question", "title", "takeaway", "lead", "subtitle", "caption"];

/** @param {Text} block @returns {Part<Text>} */
export function text(block) {
  const element = make(HEADINGS[block.style] ?? "p", classes(block.style));
  if (block.style === "alert") element.role = "alert";
  if (block.style === "code shared") element.tabIndex = 0; // a long link scrolls, also by keyboard
  if (!OUR_WORDS.includes(block.style)) {
    element.dir = "auto";
    return { element, update: (now) => setText(element, now.text) };
  }
  const update = (/** @type {Text} */ now) => {
    if (element.textContent !== now.text) element.replaceChildren(...withTerms(now.text));
  };
  return { element, update };
}

/** @returns {Part<Link>} */
export function link() {
  const element = Object.assign(make("a", "tg-button"), { target: "_blank", rel: "noopener" });
  return { element, update: ({ label, url }) => Object.assign(element, { textContent: label, href: url }) };
}

/** @param {Chip} block @param {Surface} surface @returns {Part<Chip>} */
export function chip(block, surface) {
  const element = make(block.assign ? "button" : "span", "tg-token");
  element.onclick = () => block.assign && surface.assign(block.assign);
  const update = (/** @type {Chip} */ now) => {
    block = now;
    setText(element, now.label);
    setAttribute(element, "title", now.hint);
    element.style.backgroundColor = shadeColour(now.shade);
  };
  return { element, update };
}

/** @returns {Part<Meter>} */
export function meter() {
  const [bar, label] = [make("i"), make("span")];
  const element = make("div", "tg-meter", bar, label);
  const update = (/** @type {Meter} */ now) => {
    element.className = classes(`meter${now.signed ? " signed" : ""}${now.fraction < 0 ? " negative" : ""}`);
    bar.style.width = `${now.signed ? 50 * Math.abs(now.fraction) : 100 * now.fraction}%`;
    setText(label, now.label);
  };
  return { element, update };
}

/** @returns {Part<Picture>} */
export function picture() {
  const [image, veil] = [make("img"), make("div", "tg-veil")];
  const update = (/** @type {Picture} */ { source, label, overlay = [] }) => {
    setAttribute(image, "src", source);
    image.alt = label;
    veil.style.gridTemplateColumns = `repeat(${overlay[0]?.length ?? 1}, 1fr)`;
    const cells = overlay.flat().map((shade) => {
      const cell = make("i");
      cell.style.opacity = String(0.8 * (1 - shade / 100));
      return cell;
    });
    veil.replaceChildren(...cells);
  };
  return { element: make("div", "tg-picture", image, veil), update };
}

/** @param {Tick} block @param {Surface} surface @returns {Part<Tick>} */
export function tick(block, surface) {
  const element = Object.assign(make("span"), { hidden: true });
  const timer = setInterval(() => {
    if (!element.isConnected) clearInterval(timer);
    else if (!document.hidden) surface.redraw();
  }, 1000 * block.seconds);
  return { element, update() {} };
}
