// The browser's history: an entry for each tab that is shown, so that Back and Forward step through them.
//
// A link's parameters stay on the entry that it opened. Every later entry names only its tab.
import { HUB, isOnSpacePage } from "./address.js";

/** @typedef {{tab: string, link: string}} Entry `link` is the query that the page was opened with. */

/** Gradio's and the Hub's own, such as the theme and a private Space's signature. @param {[string, string]} parameter */
const isPlatforms = ([name]) => name.startsWith("__");

/** Gradio empties it when it shows the API's page. @returns {Entry | undefined} */
export const currentEntry = () => history.state?.tokenglass;

/** @param {string} tab */
export function addressOf(tab) {
  const lasting = [...new URLSearchParams(location.search)].filter(isPlatforms);
  return `?${new URLSearchParams([["tab", tab], ...lasting])}`;
}

/** The Hub puts this query into the address of the Space's page. */
function tellSpacePage() {
  const ours = [...new URLSearchParams(location.search)].filter((parameter) => !isPlatforms(parameter));
  if (isOnSpacePage()) parent.postMessage({ queryString: String(new URLSearchParams(ours)) }, HUB);
}

export class Trail {
  #entry;

  /** @param {Entry} first @param {(tab: string) => void} onTravel */
  constructor(first, onTravel) {
    this.#entry = first;
    history.replaceState({ tokenglass: first }, "");
    addEventListener("popstate", () => {
      const tab = currentEntry()?.tab ?? new URLSearchParams(location.search).get("tab") ?? first.tab;
      this.#entry = { ...first, tab };
      onTravel(tab);
      tellSpacePage();
    });
  }

  /** @param {string} tab */
  step(tab) {
    if (tab !== this.#entry.tab) this.#write("pushState", tab);
  }

  /** For when the page no longer shows what its link says. @param {string} tab */
  replace(tab) {
    this.#write("replaceState", tab);
  }

  /** @param {"pushState" | "replaceState"} how @param {string} tab */
  #write(how, tab) {
    this.#entry = { ...this.#entry, tab };
    history[how]({ tokenglass: this.#entry }, "", addressOf(tab));
    tellSpacePage();
  }
}
