// The visitor's post while it is written: cards from any tab, each with the text before it. The server makes its file.
/** @import { Page } from "./page.js" */
/** @import { Block, Fields, Press, Values } from "./types.js" */
import { appAddress, isGuest } from "./address.js";
import { make } from "./dom.js";
import { read, write } from "./paths.js";
import { lookingAt, render } from "./render.js";
import { Store } from "./storage.js";

const KEY = "tokenglass-post";
const ABOUT =
  "Your cards and your text become one HTML file, which needs no server. To add a card from any tab, press its " +
  "Share button, and then Interactive file under Download. The text may use Markdown.";
const LINKED = "A link holds its tab's prompts and settings, as one from Share does.";
const LOCAL = "This app runs on your own machine, so other people cannot follow the links.";
const NOT_KEPT = "This browser's storage is full or switched off, so a reload would lose this post.";

/** @typedef {{tab: string, card: string | null, state: Values, before: string, name: string}} PostedCard */
/** @typedef {{title: string, cards: PostedCard[], ending: string, isLinked: boolean}} Draft */

const isLocal = () => /^(localhost|127\.0\.0\.1|\[::1\])$/.test(new URL(appAddress()).hostname);
/** @param {string[]} texts */
const paragraphs = (...texts) => texts.filter(Boolean).join("\n\n");
/** @returns {Draft} */
const blank = () => ({ title: "", cards: [], ending: "", isLinked: !isLocal() });

/** @param {string} style @param {(Block | false)[]} children @returns {Block} */
const box = (style, ...children) => ({ type: "box", style, children: children.filter((child) => child !== false) });
/** @param {string} style @param {string} words @returns {Block} */
const text = (style, words) => ({ type: "text", style, text: words });
/** @param {string} label @param {string} command @param {Values} more @returns {Block} */
const button = (label, command, more = {}) => ({ type: "button", label, command, ...more });
/** @param {string} field @param {string} label @returns {Block} */
const passage = (field, label) => ({ type: "control", kind: "textarea", field, label, bare: true, placeholder: label });

export class Post {
  element = make("div", "tg-drafting");
  #store = new Store(isGuest() ? "sessionStorage" : "localStorage");
  #draft = blank();
  #isOpen = false;
  #isKept = true;
  #page;

  /** @param {Page} page */
  constructor(page) {
    this.#page = page;
    this.#load();
    addEventListener("storage", ({ key }) => key === KEY && this.#load()); // another browser tab has changed it
  }

  /** Takes a card as it is now. @param {Values} shared as `Share` asks for it */
  add({ tab, state, card, title, caption }) {
    const heading =
      card && this.#page.panels[tab].element.querySelector(`[data-card="${card}"] > .tg-title`)?.textContent;
    const name = `${this.#page.titles[tab]}: ${heading ?? card ?? "the whole view"}`;
    // What was written at the end leads up to the new card.
    const before = paragraphs(this.#draft.ending, title && `## ${title}`);
    this.#draft.cards.push({ tab, card, state: structuredClone(state), before, name });
    this.#draft.ending = caption;
    this.#isOpen = true;
    this.#changed();
    this.element.scrollIntoView({ block: "nearest" });
    [...this.element.querySelectorAll("textarea")].at(-2)?.focus();
  }

  forget() {
    this.#store.remove(KEY);
  }

  /** @param {string} field */
  value(field) {
    return read(this.#draft, field);
  }

  /** @param {Fields} fields */
  assign(fields) {
    for (const [field, value] of Object.entries(fields)) write(this.#draft, field, value);
    this.#changed();
  }

  /** @param {Press} press */
  press({ command, args: { at = 0, to = 0 } = {} }) {
    const { cards } = this.#draft;
    if (command === "save") return this.#save();
    if (command === "move") cards.splice(to, 0, ...cards.splice(at, 1));
    if (command === "remove") this.#remove(at);
    if (command === "toggle") this.#isOpen = !this.#isOpen;
    this.#changed();
    // The focus goes with the card, or else to what took the button's place.
    const row = this.element.querySelectorAll(".tg-posted")[command === "move" ? to : at];
    const buttons = (command !== "toggle" && row ? row : this.element).querySelectorAll("button:enabled");
    if (command === "move" || !this.element.contains(document.activeElement)) {
      /** @type {HTMLElement | undefined} */ (buttons[to > at && buttons.length > 2 ? 1 : 0])?.focus();
    }
  }

  /** Its text stays, with that which follows it. @param {number} at */
  #remove(at) {
    const [{ before }] = this.#draft.cards.splice(at, 1);
    const next = at < this.#draft.cards.length ? `cards.${at}.before` : "ending";
    write(this.#draft, next, paragraphs(before, this.value(next)));
  }

  #save() {
    const { title, cards, ending, isLinked } = this.#draft;
    const args = {
      title,
      cards: cards.map(({ name, ...card }) => card),
      ending,
      address: isLinked ? appAddress() : null,
    };
    this.#page.panels.bar.press({ action: "write_post", args: structuredClone(args) });
  }

  #load() {
    const kept = this.#store.load(KEY);
    this.#draft = Array.isArray(kept?.cards) ? /** @type {Draft} */ (kept) : blank();
    this.#paint();
  }

  #changed() {
    this.#isKept = this.#store.save(KEY, this.#draft);
    this.#paint();
  }

  #paint() {
    const { length } = this.#draft.cards;
    const opener = button(`Your post: ${length} card${length > 1 ? "s" : ""}`, "toggle", { style: "chip" });
    render(this.element, this.#isOpen ? [this.#editor()] : length ? [opener] : [], {
      ...lookingAt({ value: (field) => this.value(field), slot: () => [] }),
      assign: (fields) => this.assign(fields),
      press: (press) => this.press(press),
    });
  }

  #editor() {
    const { cards, isLinked } = this.#draft;
    return box(
      "card",
      text("title", "Your post"),
      text("caption", ABOUT),
      box("compose", { type: "control", kind: "text", field: "title", label: "Title", maxlength: 200 }),
      ...cards.flatMap(({ name }, at) => [
        passage(`cards.${at}.before`, `Text before card ${at + 1}`),
        box(
          "row posted",
          text("plain", `${at + 1}. ${name}`),
          ...Object.entries({ Up: at - 1, Down: at + 1 }).map(([way, to]) =>
            button(way, "move", {
              args: { at, to },
              style: "tool",
              hint: `Move card ${at + 1} ${way.toLowerCase()}`,
              disabled: !cards[to],
            }),
          ),
          button("Remove", "remove", { args: { at }, style: "tool", hint: `Remove card ${at + 1}` }),
        ),
      ]),
      passage("ending", "Text at the end"),
      { type: "control", kind: "check", field: "isLinked", label: "Link each card to this app" },
      isLinked && text("caption", isLocal() ? `${LINKED} ${LOCAL}` : LINKED),
      !this.#isKept && text("warning", NOT_KEPT),
      box(
        "row",
        button("Make the file", "save", { style: "primary", disabled: !cards.length }),
        button("Hide", "toggle"),
      ),
    );
  }
}
