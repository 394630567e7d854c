// The dialog that links to, embeds or downloads a view, a card or a figure. While open, it follows what is on screen.
/** @import { Page } from "./page.js" */
/** @import { Block, Fields, Surface, Values } from "./types.js" */
import { appAddress } from "./address.js";
import { make } from "./dom.js";
import { saveFigure } from "./exporting.js";
import { Paper } from "./paper.js";
import { lookingAt, render } from "./render.js";

const AROUND_AN_EMBED = 44; // pixels, for the margins and the link to the app
const WHOLE_VIEW = { card: null, figure: null, title: "", caption: "" };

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
  #form = make("div", "tg-stack");
  #paper = new Paper();
  element = Object.assign(make("dialog", "tg-dialog", this.#form, this.#paper.element), { ariaLabel: "Share" });
  /** The fields of `Sharing` in ui/sharing/dialog.py that the visitor chooses. @type {Values} */
  #chosen = { way: "link", width: 400, ...WHOLE_VIEW };
  /** The author's title and caption for each card, so that closing loses neither. @type {Map<string, Values>} */
  #words = new Map();
  #height = 640;
  /** @type {{form: Block[], preview: Block[]}} */
  #drawn = { form: [], preview: [] };
  /** @type {Block[]} */
  #copied = [];
  #isDue = false;
  /** @type {Promise<void> | null} */
  #refreshing = null;
  #page;
  /** The form's. @type {Surface} */
  #surface;
  /** The preview's: a click in it is a click in the tab. @type {Surface} */
  #shown;

  /** @param {Page} page */
  constructor(page) {
    this.#page = page;
    this.#surface = {
      ...lookingAt({ value: (field) => this.#chosen[field], slot: () => this.#copied }),
      assign: (fields) => this.#choose(fields),
      press: ({ assign, ...press }) => (assign ? this.#choose(assign) : page.panels.bar.press(press)),
    };
    this.#shown = {
      ...lookingAt({ value: (field) => page.current.value(field), slot: (name) => page.current.slot(name) }),
      assign: (fields, gradual) => page.current.assign(fields, gradual),
      press: (press) => page.current.press(press),
      isStill: true,
    };
    this.element.onkeydown = (event) => {
      if (event.key === "Escape") this.close();
    };
  }

  get isIdle() {
    return !this.#refreshing;
  }

  /** @returns {Values} */
  get request() {
    const { name, state } = this.#page.current;
    return { tab: name, state: state.values, address: appAddress(), height: this.#height, ...this.#chosen };
  }

  /** @param {Values} chosen the way, and the card and figure if not the whole view */
  async show(chosen) {
    this.#turnTo(chosen);
    this.#drawn = { form: [], preview: [] };
    this.#paint();
    this.element.show();
    this.refresh();
    await this.#refreshing;
    /** @type {HTMLElement | null} */ (this.#form.querySelector("[aria-pressed=true]"))?.focus();
  }

  close() {
    this.element.close();
  }

  /** A card belongs to its tab. */
  leaveCard() {
    this.#turnTo({});
  }

  refresh() {
    this.#isDue = true;
    if (!this.element.open) return;
    this.#refreshing ??= this.#catchUp().finally(() => {
      this.#refreshing = null;
    });
  }

  async copy() {
    await this.#refreshing;
    const shown = this.#form.querySelector(".tg-shared");
    if (!shown) return;
    // Selected in any case: inside a frame the clipboard may be closed to us, and then Ctrl+C still works.
    getSelection()?.selectAllChildren(shown);
    let text = "Copied.";
    try {
      await navigator.clipboard.writeText(shown.textContent ?? "");
    } catch {
      text = "Press Ctrl+C.";
    }
    this.#copied = [{ type: "text", style: "caption", text }];
    this.#paint();
  }

  /** @param {string} name @param {string} kind SVG or PNG */
  async download(name, kind) {
    await this.#refreshing;
    await saveFigure(this.#paper.sheet, name, kind);
  }

  get #place() {
    return `${this.#page.current.name} ${this.#chosen.card}`;
  }

  /** @param {Values} chosen */
  #turnTo(chosen) {
    Object.assign(this.#chosen, WHOLE_VIEW, chosen);
    Object.assign(this.#chosen, this.#words.get(this.#place));
  }

  /** @param {Fields} fields */
  #choose(fields) {
    const { title, caption } = Object.assign(this.#chosen, fields);
    this.#words.set(this.#place, { title, caption });
    this.refresh();
  }

  async #catchUp() {
    while (this.#isDue && this.element.open) {
      this.#isDue = false;
      const { form, preview, hasFailed } = await this.#page.panels.bar.call("share", this.request);
      if (hasFailed) return this.close(); // the page says why
      const isEmbed = this.#chosen.way === "embed";
      const height = isEmbed ? heightOf(preview, this.#shown) : this.#height;
      this.#isDue ||= height !== this.#height;
      this.#height = height;
      this.#drawn = { form, preview };
      this.#copied = [];
      await this.#paint();
    }
  }

  #paint() {
    const { card, way, width } = this.#chosen;
    render(this.#form, this.#drawn.form, this.#surface);
    return this.#paper.show(card && way !== "link" ? this.#drawn.preview : [], this.#shown, width);
  }
}
