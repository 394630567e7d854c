// A white sheet of a given width, on which blocks are drawn as the page draws them: the preview, and what is downloaded.
// It is a frame of its own, so that a narrow sheet takes the styles of a phone, and never the dark theme.
/** @import { Block, Surface } from "./types.js" */
import { make } from "./dom.js";
import { render } from "./render.js";

/** Arcs, and whatever follows its box's size, are drawn a frame after the layout. */
async function nextFrames() {
  await new Promise(requestAnimationFrame);
  await new Promise(requestAnimationFrame);
}

export class Paper {
  element = make("div", "tg-preview");
  #frame = Object.assign(make("iframe"), { title: "Preview", srcdoc: '<!doctype html><html lang="en">' });
  #content = make("div", "tg tg-stack");
  sheet = make("div", "tg-paper", this.#content);
  /** @type {Promise<unknown> | undefined} */
  #ready;

  /** @param {Block[]} blocks whose plots have their sketches @param {Surface} surface @param {number} width */
  async show(blocks, surface, width) {
    this.element.hidden = !blocks.length;
    if (!blocks.length) return;
    this.#ready ??= this.#open();
    await this.#ready;
    this.#frame.style.width = `${width}px`;
    render(this.#content, blocks, surface);
    await nextFrames();
    // What cannot be made narrower, such as a table, widens the sheet.
    const whole = width + this.#content.scrollWidth - this.#content.clientWidth;
    this.#frame.style.width = `${whole}px`;
    if (whole > width) await nextFrames();
    const scale = Math.min(1, this.element.clientWidth / whole);
    Object.assign(this.#frame.style, { height: `${this.sheet.offsetHeight}px`, scale });
    this.element.style.height = `${scale * this.sheet.offsetHeight}px`;
  }

  async #open() {
    await new Promise((onload) => this.element.append(Object.assign(this.#frame, { onload })));
    const page = /** @type {Document} */ (this.#frame.contentDocument);
    const href = new URL("style.css", import.meta.url);
    page.body.append(this.sheet);
    await new Promise((onload) => page.head.append(Object.assign(make("link"), { rel: "stylesheet", href, onload })));
  }
}
