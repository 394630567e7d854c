// The page inside somebody's post.
/** @import { Page } from "./page.js" */
import { appAddress, linkQuery } from "./address.js";
import { make } from "./dom.js";

/** @param {HTMLElement} bar @param {Page} page */
export function embed(bar, page) {
  const root = bar.closest("gradio-app") ?? document.body;
  root.classList.add("tg-embed");
  const full = new URL(linkQuery(), appAddress());
  for (const name of ["embed", "figure", "title", "caption"]) full.searchParams.delete(name);
  const link = make("a", "tg-full-app", "Open in Tokenglass ↗");
  bar.after(wayBack(root, page), Object.assign(link, { href: full, target: "_blank", rel: "noopener" }));
  tellHeight(/** @type {HTMLElement} */ (bar.closest(".column")));
}

/** A button may lead to another tab. That one shows its inputs, and this way back. @param {Element} root @param {Page} page */
function wayBack(root, page) {
  const home = page.current.name;
  const back = Object.assign(make("button", "tg-back", "← Back"), { onclick: () => page.show(home) });
  page.onShow = (tab) => root.classList.toggle("tg-away", tab !== home);
  return back;
}

/** For embed.js in the page around us, which is told nothing but a height. @param {HTMLElement} content */
function tellHeight(content) {
  const tell = () =>
    parent.postMessage({ tokenglassHeight: Math.ceil(content.getBoundingClientRect().bottom + scrollY + 8) }, "*");
  new ResizeObserver(tell).observe(content);
  addEventListener("message", ({ data }) => data === "tokenglass-height" && tell());
}
