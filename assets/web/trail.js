// The browser's history: an entry for each tab and each lesson that is shown, so that Back and Forward step through them.
//
// A link's parameters stay on the entry that it opened. Every later entry names only its tab and its lesson.
import { HUB, isOnSpacePage } from "./address.js";

/** @typedef {{tab: string, lesson?: string | null}} Stop */
/** @typedef {Stop & {link: string}} Entry `link` is the query that the page was opened with. */

/** Gradio's and the Hub's own, such as the theme and a private Space's signature. @param {[string, string]} parameter */
const isPlatforms = ([name]) => name.startsWith("__");

/** Gradio empties it when it shows the API's page. @returns {Entry | undefined} */
export const currentEntry = () => history.state?.tokenglass;

/** @param {string} tab @param {string | null} [lesson] */
export function addressOf(tab, lesson) {
  const lasting = [...new URLSearchParams(location.search)].filter(isPlatforms);
  return `?${new URLSearchParams([["tab", tab], ...(lesson ? [["card", lesson]] : []), ...lasting])}`;
}

/** The Hub puts this query into the address of the Space's page. */
function tellSpacePage() {
  const ours = [...new URLSearchParams(location.search)].filter((parameter) => !isPlatforms(parameter));
  if (isOnSpacePage()) parent.postMessage({ queryString: String(new URLSearchParams(ours)) }, HUB);
}

export class Trail {
  #entry;

  /** @param {Stop} first @param {string} link @param {(stop: Stop) => void} onTravel */
  constructor(first, link, onTravel) {
    this.#entry = { ...first, link };
    history.replaceState({ tokenglass: this.#entry }, "");
    addEventListener("popstate", () => {
      const query = new URLSearchParams(location.search);
      const tab = query.get("tab") ?? first.tab;
      this.#entry = currentEntry() ?? { tab, lesson: tab === "start" ? query.get("card") : null, link };
      onTravel(this.#entry);
      tellSpacePage();
    });
  }

  /** @param {Stop} stop */
  step(stop) {
    if (stop.tab !== this.#entry.tab || stop.lesson !== (this.#entry.lesson ?? null)) this.#write("pushState", stop);
  }

  /** For when the page no longer shows what its link says. @param {Stop} stop */
  replace(stop) {
    this.#write("replaceState", stop);
  }

  /** @param {"pushState" | "replaceState"} how @param {Stop} stop */
  #write(how, stop) {
    this.#entry = { ...this.#entry, ...stop };
    history[how]({ tokenglass: this.#entry }, "", addressOf(stop.tab, stop.lesson));
    tellSpacePage();
  }
}
