// Keeps the page's work as it changes, offers that of earlier visits, and forgets either.
/** @import { KeptWork, Work } from "./kept.js" */
/** @import { Page } from "./page.js" */
/** @import { Block, Values } from "./types.js" */
import { changeDetector } from "./dom.js";
import { forget, forgetAll, keep, keptWork } from "./kept.js";
import { listed, workOffer } from "./offer.js";
import { addressOf } from "./trail.js";

const KEEPING_PAUSE_MS = 400;
const KEPT = "This browser keeps your work, and offers it when you return.";
const SURE =
  "This clears the page and all earlier work from this browser, and deletes their adapters and runs from the server. It cannot be undone.";

/** @param {string} label @param {string} step @returns {Block} */
const button = (label, step) => ({ type: "button", label, command: "keeping", args: { step } });

/** @param {unknown} value @returns {string[]} */
function stringsIn(value) {
  if (typeof value === "string") return [value];
  return Object.values(value ?? {}).flatMap(stringsIn);
}

export class Keeper {
  /** The entry that this page's work is kept in. @type {string | null} */
  #key;
  /** Until the visitor does something, there is nothing to keep. @type {Set<string>} */
  #worked;
  /** @type {KeptWork[]} */
  #others = [];
  #isOffering;
  #isAsking = false;
  #isBusy = false;
  #hasChanged = changeDetector();
  /** The tabs that the visitor has been told are not kept. */
  #told = "";
  /** @type {ReturnType<typeof setTimeout> | undefined} */
  #pause;
  #offer;
  #page;

  /** @param {Page} page @param {{key?: string | null, worked?: string[]}} before as `place` was before a reload */
  constructor(page, { key = null, worked = [] }) {
    this.#page = page;
    this.#key = key;
    this.#worked = new Set(worked);
    this.#isOffering = !keptWork().some((work) => work.key === key);
    this.#offer = workOffer(page.titles, {
      open: (work) => this.#alone(() => this.#open(work)),
      forget: (work) => this.#alone(() => this.#forget(work)),
      close: () => this.#setOffering(false),
    });
    this.#look();
    addEventListener("storage", () => this.#look());
  }

  get element() {
    return this.#offer.element;
  }

  get isIdle() {
    return !this.#isBusy;
  }

  get place() {
    return { key: this.#key, worked: [...this.#worked] };
  }

  /** For the top bar's Models panel. @returns {Block[]} */
  get blocks() {
    const children = this.#isAsking
      ? [button("Forget everything", "forget"), button("Keep it", "cancel")]
      : [button("Forget my work", "ask"), ...(this.#others.length ? [button("Earlier work", "offer")] : [])];
    return [
      { type: "text", style: this.#isAsking ? "warning" : "caption", text: this.#isAsking ? SURE : KEPT },
      { type: "box", style: "row", children },
    ];
  }

  /** @param {Values} args of one of those buttons */
  press({ step }) {
    if (step === "forget") this.#alone(() => this.#forgetEverything());
    if (step === "offer") this.#setOffering(true);
    this.#isAsking = step === "ask";
    this.#page.panels.bar.paint();
  }

  /** @param {string} tab */
  workedIn(tab) {
    this.#worked.add(tab);
    this.changed();
  }

  /** Soon, and not only on leaving, as a browser may be killed. */
  changed() {
    if (this.#worked.size) this.#pause ??= setTimeout(() => this.flush(), KEEPING_PAUSE_MS);
  }

  flush() {
    clearTimeout(this.#pause);
    this.#pause = undefined;
    if (!this.#worked.size) return;
    const work = this.#work;
    if (!this.#hasChanged(work)) return;
    const { key, lost } = keep(work, this.#key);
    this.#key = key;
    const names = listed(lost.map((tab) => this.#page.titles[tab]));
    if (names) this.#hasChanged = changeDetector(); // there may be room next time
    if (names === this.#told) return;
    this.#told = names;
    const advice = "Forget earlier work under Models and adapters, or download a saved view under Share.";
    const problem = `This browser's storage is full or switched off, so your latest work in ${names} is not kept.`;
    if (names) this.#page.panels.bar.say(`${problem} ${advice}`);
    else this.#page.panels.bar.notify(null);
  }

  /** @returns {Work} */
  get #work() {
    const { visit, shelf, page } = this.#page.lasting;
    return { visit, shelf: structuredClone(shelf), ...page, worked: [...this.#worked] };
  }

  #look() {
    this.#others = keptWork().filter(({ key }) => key !== this.#key);
    // What another browser tab keeps later does not push its way in.
    this.#isOffering &&= this.#others.length > 0;
    this.#offer.show(this.#isOffering ? this.#others : []);
    this.#page.panels.bar.paint();
  }

  /** @param {boolean} isOffering */
  #setOffering(isOffering) {
    this.#isOffering = isOffering;
    this.#look();
  }

  /** @param {() => Promise<void>} task */
  async #alone(task) {
    if (this.#isBusy) return;
    this.#isBusy = true;
    try {
      await task();
    } finally {
      this.#isBusy = false;
    }
  }

  /** What was done on this page so far stays kept, as a visit of its own. @param {KeptWork} work */
  async #open({ key, worked, visit, shelf, tab, states }) {
    const first = await this.#page.panels.bar.call("boot", { query: "", kept: { tab, states }, shelf });
    if (!first.states) return;
    this.flush();
    this.#key = key;
    this.#worked = new Set(worked.filter((name) => name in this.#page.titles));
    this.#page.become(first, visit);
    this.#setOffering(false);
  }

  /** @param {KeptWork} work */
  async #forget(work) {
    // Visits can have a shelf or a run in common. The server is given no id that the others still name.
    const staying = [this.#work, ...this.#others.filter(({ key }) => key !== work.key)];
    const inUse = new Set(stringsIn(staying));
    const own = JSON.parse(JSON.stringify(work, (_, value) => (inUse.has(value) ? undefined : value)));
    if (await this.#forgetOnServer(own)) forget(work.key);
    this.#look();
    this.changed();
  }

  async #forgetEverything() {
    await Promise.all(Object.values(this.#page.panels).map((panel) => panel.stop())); // or they would store more
    for (const work of [this.#work, ...keptWork()]) if (!(await this.#forgetOnServer(work))) return;
    this.#worked.clear();
    forgetAll();
    this.#page.startAfresh(addressOf(this.#page.current.name));
  }

  /** If this fails the browser's entry stays, since nothing else holds the ids. @param {Work} work */
  async #forgetOnServer({ states, shelf }) {
    return !(await this.#page.panels.bar.call("forget", { states, shelf })).hasFailed;
  }
}
