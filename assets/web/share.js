// The card with the link. While it is open, it follows whatever is on screen.
/** @import { Page } from "./page.js" */
/** @import { Block } from "./types.js" */
import { appAddress } from "./address.js";

export class Share {
  /** @type {Record<string, Block[]>} */
  slots = {};
  /** Whether the open card is for embedding; null while it is closed. @type {boolean | null} */
  embed = null;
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

  get request() {
    const { name, state } = this.#page.current;
    return { tab: name, state: state.values, address: appAddress(), embed: Boolean(this.embed) };
  }

  /** @param {boolean | null} embed */
  show(embed) {
    this.embed = embed;
    this.#paint({});
    this.refresh();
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
      const { card = [] } = await this.#page.panels.bar.call("share", this.request);
      if (this.embed !== null) this.#paint({ share: card });
    }
  }

  /** @param {Record<string, Block[]>} slots */
  #paint(slots) {
    this.slots = slots;
    this.#page.panels.bar.paint();
  }
}
