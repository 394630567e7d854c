// The page as a whole: it reads the link once, and holds the panels and what they share.
/** @import { Stop } from "./trail.js" */
/** @import { Goto, Host, Values } from "./types.js" */
import { isGuest, linkQuery } from "./address.js";
import { make } from "./dom.js";
import { embed } from "./embedded.js";
import { History } from "./history.js";
import { Keeper } from "./keeper.js";
import { navigation } from "./navigation.js";
import { Panel } from "./panel.js";
import { joined } from "./paths.js";
import { Post } from "./post.js";
import { hideRepeats } from "./repeats.js";
import { Share } from "./share.js";
import { Shared, TabState } from "./tab_state.js";
import { learnTerms } from "./terms.js";
import { currentEntry, Trail } from "./trail.js";
import { forgetVisit, keepForReturn, recall } from "./visit.js";

const UNDONE = "Undo put this tab back as it was before its last change. Redo makes the change again.";
const STILL_SHELVED = "Your adapters are still on the shelf.";

export class Page {
  /** @type {Record<string, Panel>} */
  panels = {};
  share = new Share(this);
  post = new Post(this);
  /** @type {(tab: string) => void} */
  onShow = () => {};
  /** Null in an embed or in somebody's page, as is the trail. @type {Keeper | null} */
  keeper = null;
  /** @type {Trail | null} */
  #trail = null;
  #isForgotten = false;
  #shown;
  /** @type {Map<string, {element: HTMLElement, host: Host}>} */
  #mounted = new Map();

  /** @param {Values} first the server's answer to `boot` @param {string} visit @param {Values} histories */
  constructor(first, visit, histories) {
    this.visit = visit;
    /** @type {number} */
    this.largestRequest = first.largestRequest;
    /** @type {boolean} */
    this.isReturning = first.returning;
    /** @type {boolean} */
    this.isEmbed = first.embed;
    /** @type {string} */
    this.#shown = first.tab;
    /** @type {Record<string, string>} */
    this.titles = Object.fromEntries(first.groups.flatMap((/** @type {any[]} */ [, tabs]) => tabs));
    this.navigation = navigation(first.groups, this.show.bind(this), this.#toggleGuide.bind(this));
    const shared = new Shared(first.shared);
    for (const [name, values] of Object.entries(first.states)) {
      const tabHistory = new History(histories[name]?.past, histories[name]?.future);
      // A change in the bar is undone from the tab in which it was made.
      const history = name === "bar" ? () => this.current.state.history : () => tabHistory;
      this.panels[name] = new Panel(name, new TabState(values, shared, first.rules[name], history), this);
    }
    for (const panel of this.#tabs) panel.press({ action: "open" });
  }

  /** Takes the browser's history and its lasting storage into use. @param {string} link @param {Values} place */
  settleIn(link, place) {
    this.keeper = new Keeper(this, place);
    const entry = currentEntry();
    if (entry && entry.tab === this.#shown) this.#openLesson(entry); // Back from another site may skip to any entry
    this.#trail = new Trail(this.#stop, link, (stop) => {
      if (!Object.hasOwn(this.titles, stop.tab)) return;
      this.#shown = stop.tab;
      this.#openLesson(stop);
      this.show(stop.tab);
    });
  }

  /** @returns {Stop} */
  get #stop() {
    return { tab: this.#shown, lesson: this.current.value("lesson") ?? null };
  }

  /** @param {Stop} stop */
  #openLesson({ tab, lesson = null }) {
    if (tab === "start") this.panels.start.assign({ lesson });
  }

  /** Shows other work in place of this. @param {Values} first as from `boot` @param {string} visit */
  become({ tab, states, shared }, visit) {
    this.visit = visit;
    const trail = this.#trail;
    this.#trail = null; // or each change on the way would be a step
    this.isReturning = true;
    this.panels.bar.state.replace({ bar: shared.bar, shelf: { ...this.current.value("shelf"), ...shared.shelf } });
    for (const panel of this.#tabs) {
      panel.notify(null);
      panel.state.replace(states[panel.name]);
      panel.press({ action: "open" });
    }
    this.panels.bar.notify(null);
    this.show(tab);
    trail?.replace(this.#stop);
    this.#trail = trail;
  }

  /** @param {string} link */
  leave(link) {
    if (this.#isForgotten) return;
    this.keeper?.flush();
    const { page, ...rest } = this.lasting;
    keepForReturn(link, { ...rest, page: { ...page, place: this.keeper?.place } });
  }

  /** @param {string} address */
  startAfresh(address) {
    this.#isForgotten = true;
    forgetVisit();
    this.post.forget();
    location.replace(address);
  }

  /** The visitor has done more than look. @param {Panel} panel */
  workedIn({ name }) {
    this.keeper?.workedIn(name === "bar" ? this.#shown : name);
  }

  hideRepeats() {
    if (this.panels.bar) hideRepeats([this.current.element, this.panels.bar.element]);
  }

  get #tabs() {
    return Object.values(this.panels).filter(({ name }) => name !== "bar");
  }

  /** The tab that is showing. @returns {Panel} */
  get current() {
    return this.panels[this.#shown];
  }

  /** A tab is attached when it is first shown, so one that nobody opens computes nothing. @param {string} tab */
  show(tab) {
    this.#shown = tab;
    this.navigation.select(tab);
    for (const [name, { element, host }] of this.#mounted) {
      element.hidden = name !== tab && name !== "bar";
      if (!element.hidden && !this.panels[name].host) this.panels[name].attach(element, host);
    }
    this.panels.bar.element.dataset.over = tab;
    this.share.leaveCard();
    this.onShow(tab);
    this.changed();
  }

  /** @param {string} name @param {HTMLElement} element @param {Host} host */
  mount(name, element, host) {
    this.#mounted.set(name, { element, host });
    if (name === "bar" || name === this.#shown) this.show(this.#shown);
    if (name !== "bar") return;
    element.prepend(this.navigation.element, this.keeper?.element ?? "");
    element.querySelector(":scope > .tg-notices")?.before(this.post.element);
    element.append(this.share.element);
  }

  #toggleGuide() {
    const { bar } = this.panels;
    bar.assign({ "open.guide": !bar.value("open.guide") });
  }

  get lasting() {
    const byTab = (/** @type {(state: TabState) => Values} */ part) =>
      Object.fromEntries(this.#tabs.map(({ name, state }) => [name, part(state)]));
    return {
      visit: this.visit,
      shelf: this.current.value("shelf"),
      page: { tab: this.current.name, states: byTab((state) => ({ ...state.lasting, shelf: {} })) },
      histories: byTab((state) => state.history),
    };
  }

  /** @param {Goto} destination */
  go({ tab, assign, action, add, args }) {
    const panel = this.panels[tab];
    panel.showOnly(null);
    const drafts = Object.entries(add).map(([field, text]) => [field, joined(text, panel.value(field))]);
    panel.press({ assign: { ...assign, ...Object.fromEntries(drafts) }, action: action ?? undefined, args });
    this.show(tab);
    window.scrollTo(0, 0);
  }

  /** @param {"undo" | "redo"} way */
  travel(way) {
    this.current.notify(null);
    this.workedIn(this.current);
    const hadAdapters = this.current.value("bar.adapters").length;
    if (!this.current.state.travel(way) || way === "redo") return;
    const tookAnAdapter = this.current.value("bar.adapters").length < hadAdapters;
    this.current.say(tookAnAdapter ? `${UNDONE} ${STILL_SHELVED}` : UNDONE, "plain");
  }

  /** The bar's Undo, Redo and link are about the tab that is showing. */
  changed() {
    this.#trail?.step(this.#stop);
    this.panels.bar?.paint();
    this.share.refresh();
    this.keeper?.changed();
  }
}

const styled = new Promise((onload) => {
  const href = new URL("style.css", import.meta.url);
  document.head.append(Object.assign(make("link"), { rel: "stylesheet", href, onload }));
});
/** @type {(opened: {page: Page, first: Values}) => void} */
let onOpened;
/** @type {Promise<{page: Page, first: Values}>} */
const opening = new Promise((resolve) => {
  onOpened = resolve;
});

/** @param {HTMLElement} element @param {Host} host */
export async function mount(element, host) {
  const name = element.dataset.tab ?? "";
  if (name === "bar") await boot(element, host);
  const [{ page, first }] = await Promise.all([opening, styled]);
  const panel = page.panels[name];
  page.mount(name, element, host);
  if (name === "bar") panel.notify(first.notice);
  return panel;
}

/** @param {HTMLElement} element @param {Host} host */
async function boot(element, host) {
  const { visit, shelf, link, page: kept } = recall(isGuest());
  const { histories = {}, place, ...earlier } = kept ?? {};
  const reply = await host.server.boot({ query: linkQuery(), kept: earlier, shelf });
  const first = JSON.parse(reply ?? "{}");
  if (!first.states) {
    element.textContent = first.notice?.blocks[0].children[0].text ?? "The server did not answer. Reload the page.";
    return;
  }
  const page = new Page(first, visit, histories);
  Object.assign(window, { tokenglass: page }); // for the console and the tests
  learnTerms(first.terms);
  if (first.embed) embed(element, page);
  if (first.embed) page.current.showOnly(first.excerpt.card ?? null, first.excerpt);
  else if (first.excerpt.card && !first.returning) page.current.reveal(first.excerpt.card);
  // The first format did not say where the visitor had worked.
  if (!first.embed && !isGuest()) page.settleIn(link, place ?? { worked: first.returning ? [first.tab] : [] });
  addEventListener("pagehide", () => page.leave(link));
  document.addEventListener("visibilitychange", () => page.leave(link)); // a phone may drop a hidden page unannounced
  addEventListener("keydown", (event) => undoByKey(event, page));
  // Drawing is use, and what is in use does not expire.
  const renew = () => [page.panels.bar, page.current].map((panel) => panel.redraw());
  setInterval(renew, 1000 * Math.max(60, first.renewalSeconds));
  onOpened({ page, first });
}

/** @param {KeyboardEvent} event @param {Page} page */
function undoByKey(event, page) {
  const isInABox = event.target instanceof Element && event.target.matches("textarea, [type=text], [type=number]");
  if (isInABox || !(event.ctrlKey || event.metaKey) || event.key.toLowerCase() !== "z") return;
  event.preventDefault();
  page.travel(event.shiftKey ? "redo" : "undo");
}
