// The tabs in their groups. They are one tab stop; the arrow keys move along them.

import { make, setAttribute } from "./dom.js";

/** @typedef {[string, [string, string][]][]} Groups each group's name, and its tabs' names and titles */

/** @param {Groups} groups @param {(tab: string) => void} onChoice @param {() => void} onGuide */
export function navigation(groups, onChoice, onGuide) {
  /** @type {Map<string, HTMLElement>} */
  const tabs = new Map();
  const list = Object.assign(make("div", "tg-tabs"), { role: "tablist", ariaLabel: "Tokenglass" });
  for (const [group, members] of groups) {
    const label = Object.assign(make("span", "", group), { ariaHidden: "true" });
    for (const [name, title] of members) {
      tabs.set(name, Object.assign(make("button", "", title), { role: "tab", onclick: () => onChoice(name) }));
    }
    list.append(make("div", "tg-group", label, ...members.flatMap(([name]) => tabs.get(name) ?? [])));
  }
  list.onkeydown = (event) => {
    const all = [...tabs.values()];
    const at = all.indexOf(/** @type {HTMLElement} */ (event.target));
    const next = { ArrowLeft: at - 1, ArrowRight: (at + 1) % all.length, Home: 0, End: -1 }[event.key];
    if (next === undefined) return;
    event.preventDefault();
    all.at(next)?.focus();
    all.at(next)?.click();
  };
  const guide = Object.assign(make("button", "tg-button tg-quiet", "Guide"), { onclick: onGuide });
  return {
    element: make("nav", "tg-navigation", make("p", "tg-brand", "Tokenglass"), list, guide),
    /** @param {string} current */
    select(current) {
      for (const [name, tab] of tabs) {
        setAttribute(tab, "aria-selected", name === current);
        tab.tabIndex = name === current ? 0 : -1;
      }
    },
  };
}
