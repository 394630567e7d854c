// Offers a returning visitor the work that the browser has kept.
/** @import { KeptWork } from "./kept.js" */
import { make, setText } from "./dom.js";

const WHEN = new Intl.DateTimeFormat("en-GB", { day: "numeric", month: "short", hour: "2-digit", minute: "2-digit" });

/** @param {string[]} words */
export const listed = (words) => new Intl.ListFormat("en-GB").format(words);

/** @param {KeptWork} work @param {Record<string, string>} titles of the tabs */
export function described({ time, worked, states, shelf }, titles) {
  const parts = Object.keys(titles).flatMap((tab) => (worked.includes(tab) && states[tab] ? titles[tab] : []));
  const adapters = Object.values(shelf).filter(({ removed }) => !removed).length;
  if (adapters) parts.push(`${adapters} adapter${adapters === 1 ? "" : "s"}`);
  return WHEN.format(time) + (parts.length ? ` (${listed(parts)})` : "");
}

/**
 * @param {Record<string, string>} titles
 * @param {{open: (work: KeptWork) => unknown, forget: (work: KeptWork) => unknown, close: () => void}} on
 */
export function workOffer(titles, on) {
  /** @type {KeptWork[]} */
  let offered = [];
  const words = make("p");
  const choice = Object.assign(make("select"), { ariaLabel: "Visit" });
  const choosing = make("label", "tg-control", choice);
  const chosen = () => offered[choice.selectedIndex];
  /** A double click must not also hit the visit that is offered next. @param {string} label @param {() => unknown} act */
  const button = (label, act, style = "") =>
    Object.assign(make("button", `tg-button ${style}`, label), {
      onclick: (/** @type {MouseEvent} */ event) => event.detail > 1 || act(),
    });
  const buttons = make(
    "div",
    "tg-row",
    button("Open my work", () => on.open(chosen()), "tg-primary"),
    button("Forget it", () => on.forget(chosen())),
    button("Not now", on.close, "tg-quiet"),
  );
  const element = make("section", "tg-offer", words, choosing, buttons);
  Object.assign(element, { hidden: true, ariaLabel: "Your earlier work" });
  return {
    element,
    /** @param {KeptWork[]} entries with none, there is no offer */
    show(entries) {
      const place = entries.findIndex(({ key }) => key === chosen()?.key);
      const names = entries.map((work) => described(work, titles));
      offered = entries;
      element.hidden = !entries.length;
      choosing.hidden = entries.length < 2;
      choice.replaceChildren(...names.map((name) => make("option", "", name)));
      choice.selectedIndex = Math.max(place, 0);
      setText(words, `This browser has kept your work of ${names.length > 1 ? `${names.length} visits` : names[0]}.`);
    },
  };
}
