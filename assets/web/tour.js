// The guided tour: one card and one idea a step. It changes no tab's state, so leaving it loses nothing.
/** @import { Page } from "./page.js" */

import { make, setText } from "./dom.js";
import { withTerms } from "./terms.js";

/** @typedef {{field: string, card: string, text: string}} Sequel Where a click's answer is on another card. */

/** @param {Page} page @param {{tab: string, card: string, text: string, sequel?: Sequel}[]} steps */
export function guidedTour(page, steps) {
  /** @type {number | null} */
  let at = null;
  const [count, words] = [make("p", "tg-heading"), Object.assign(make("p", "tg-lead"), { ariaLive: "polite" })];
  /** @param {string} label @param {() => void} onclick */
  const button = (label, onclick, style = "") =>
    Object.assign(make("button", `tg-button ${style}`, label), { onclick });
  const [back, next] = [button("Back", () => go((at ?? 0) - 1)), button("Next", () => go((at ?? 0) + 1), "tg-primary")];
  const buttons = make("div", "tg-row", back, next, button("Leave the tour", leave, "tg-quiet"));
  const element = Object.assign(make("section", "tg-tour", count, words, buttons), { hidden: true, ariaLabel: "Tour" });
  element.onkeydown = (event) => {
    if (event.key === "Escape") leave();
  };

  function leave() {
    if (at !== null) page.panels[steps[at].tab].showOnly(null);
    at = null;
    element.hidden = true;
  }

  /** @param {number} step */
  function go(step) {
    leave();
    if (step >= steps.length) return;
    page.panels[steps[step].tab].showOnly(steps[step].card);
    page.show(steps[step].tab);
    at = step;
    setText(count, `Tour, step ${step + 1} of ${steps.length}`);
    words.replaceChildren(...withTerms(steps[step].text));
    setText(next, step + 1 < steps.length ? "Next" : "Finish");
    back.disabled = step === 0;
    element.hidden = false;
    next.focus({ preventScroll: true });
    scrollTo(0, 0);
  }

  /** @param {Record<string, unknown>} fields that the visitor has set */
  function assigned(fields) {
    const sequel = at !== null && steps[at].sequel;
    if (!sequel || !(sequel.field in fields)) return;
    page.current.showOnly(sequel.card);
    words.replaceChildren(...withTerms(sequel.text));
  }

  return { element, go, leave, assigned };
}
