// The card with the link. While it is open, it follows whatever is on screen.
/** @import { Page } from "./page.js" */
/** @import { Block, Surface } from "./types.js" */
import { appAddress } from "./address.js";
import { make } from "./dom.js";
import { render } from "./render.js";

const AROUND_AN_EMBED = 44; // pixels, for the margins and the link to the app

/** In a post's column. @param {Block[]} view @param {Surface} surface */
function heightOf(view, surface) {
  const body = make("div", "tg-stack");
  const stage = make("div", "tg-embed tg-offstage", make("div", "tg", body));
  document.body.append(stage);
  render(body, view, surface);
  const height = body.offsetHeight + AROUND_AN_EMBED;
  stage.remove();
  return height;
}

export class Share {
  /** @type {Record<string, Block[]>} */
  slots = {};
  /** Whether the open card is for embedding; null while it is closed. @type {boolean | null} */
  embed = null;
  /** The card to embed, if not the whole view. @type {string | null} */
  #card = null;
  #height = 640;
  /** That card as it is drawn alone. @type {Block[] | null} */
  #alone = null;
  #isDue = false;
  /** @type {Promise<void> | null} */
  #refreshing = null;
  #page;

  /** @param {Page} page */
  constructor(page) {
    this.#page = page;
  }

  get isIdle() {
    return !this.#refreshing;
  }

  /** What the open card is about. */
  async view() {
    await this.#refreshing;
    return (this.#card && this.#alone) || this.#page.current.view;
  }

  get request() {
    const { name, state } = this.#page.current;
    return {
      tab: name,
      state: state.values,
      address: appAddress(),
      embed: Boolean(this.embed),
      card: this.#card,
      height: this.#height,
    };
  }

  /** @param {boolean | null} embed @param {string | null} card */
  show(embed, card) {
    [this.embed, this.#card] = [embed, card];
    this.#paint({});
    this.refresh();
    if (card) this.#page.panels.bar.element.scrollIntoView({ block: "start" });
  }

  /** A card belongs to its tab. */
  leaveCard() {
    this.#card = null;
  }

  refresh() {
    this.#isDue = true;
    if (this.embed === null) return;
    this.#refreshing ??= this.#catchUp().finally(() => {
      this.#refreshing = null;
    });
  }

  async copy() {
    await this.#refreshing;
    const shown = this.#page.panels.bar.element.querySelector(".tg-shared");
    if (!shown) return;
    // Selected in any case: inside a frame the clipboard may be closed to us, and then Ctrl+C still works.
    getSelection()?.selectAllChildren(shown);
    let text = "Copied.";
    try {
      await navigator.clipboard.writeText(shown.textContent ?? "");
    } catch {
      text = "Press Ctrl+C.";
    }
    this.#paint({ ...this.slots, copied: [{ type: "text", style: "caption", text }] });
  }

  async #catchUp() {
    while (this.#isDue && this.embed !== null) {
      this.#isDue = false;
      const { card = [], preview } = await this.#page.panels.bar.call("share", this.request);
      this.#alone = preview;
      const height = preview ? heightOf(preview, this.#page.current) : this.#height;
      if (height !== this.#height) [this.#height, this.#isDue] = [height, true];
      else if (this.embed !== null) this.#paint({ share: card });
    }
  }

  /** @param {Record<string, Block[]>} slots */
  #paint(slots) {
    this.slots = slots;
    this.#page.panels.bar.paint();
  }
}
