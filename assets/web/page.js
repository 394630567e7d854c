// The page as a whole: it reads the link once, and holds the panels and what they share.
/** @import { Goto, Host, Values } from "./types.js" */
import { linkQuery } from "./address.js";
import { make } from "./dom.js";
import { embed } from "./embedded.js";
import { History } from "./history.js";
import { navigation } from "./navigation.js";
import { Panel } from "./panel.js";
import { joined } from "./paths.js";
import { Share } from "./share.js";
import { Shared, TabState } from "./tab_state.js";
import { learnTerms } from "./terms.js";
import { guidedTour } from "./tour.js";
import { keepOnLeaving, recall } from "./visit.js";

const UNDONE = "Undo took back your last result. Redo brings it back, and any adapter is still on the shelf.";

export class Page {
  /** @type {Record<string, Panel>} */
  panels = {};
  share = new Share(this);
  /** @type {(tab: string) => void} */
  onShow = () => {};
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
    /** @type {string} */
    this.#shown = first.tab;
    this.navigation = navigation(first.groups, this.show.bind(this), this.#toggleGuide.bind(this));
    this.tour = guidedTour(this, first.tour);
    const shared = new Shared(first.shared);
    for (const [name, values] of Object.entries(first.states)) {
      const tabHistory = new History(histories[name]?.past, histories[name]?.future);
      // A change in the bar is undone from the tab in which it was made.
      const history = name === "bar" ? () => this.current.state.history : () => tabHistory;
      this.panels[name] = new Panel(name, new TabState(values, shared, first.rules[name], history), this);
    }
    for (const panel of this.#tabs) panel.press({ action: "open" });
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
    this.tour.leave();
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
    element.prepend(this.navigation.element);
    element.append(this.tour.element);
  }

  #toggleGuide() {
    const { bar } = this.panels;
    bar.assign({ "open.guide": !bar.value("open.guide") });
  }

  get lasting() {
    const byTab = (/** @type {(state: TabState) => unknown} */ part) =>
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
    if (this.current.state.travel(way) && way === "undo") this.current.say(UNDONE, "plain");
  }

  /** The bar's Undo, Redo and link are about the tab that is showing. */
  changed() {
    this.panels.bar?.paint();
    this.share.refresh();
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
  const { visit, shelf, page: kept } = recall();
  const { histories = {}, ...earlier } = kept ?? {};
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
  if (first.card && first.embed) page.current.showOnly(first.card);
  else if (first.card && !first.returning) page.current.reveal(first.card);
  keepOnLeaving(() => page.lasting);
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
