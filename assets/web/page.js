// The page as a whole: it reads the link once, and holds the panels and what they share.
import { make } from "./dom.js";
import { Panel } from "./panel.js";
import { keepOnLeaving, recall } from "./reload.js";

const page = {
  bar: null,
  panels: {},

  /** The tab that is showing. */
  get current() {
    const shown = [...document.querySelectorAll(".tg:not([data-tab=bar])")].find((element) => element.offsetParent);
    return this.panels[shown?.dataset.tab ?? "chat"];
  },

  go(name, assign, action) {
    const panel = this.panels[name];
    if ("shown" in assign && !action) panel.waiting = null;
    panel.assign(assign);
    if (action && panel.host) panel.press({ action });
    else if (action) panel.waiting = { action };
    this.panels.bar.host.navigate(name);
    window.scrollTo(0, 0);
  },

  /** After an action the bar may be out of date; after a change of model or adapter, every tab is. */
  refreshOthers(origin, all = false) {
    const panels = all || origin.name === "bar" ? Object.values(this.panels) : [this.panels.bar];
    for (const panel of panels) if (panel !== origin) panel.redraw();
  },
};
window.tokenglass = page; // for the console and the tests

const styled = new Promise((onload) => {
  const href = new URL("style.css", import.meta.url);
  document.head.append(Object.assign(make("link"), { rel: "stylesheet", href, onload }));
});
let opened;
const opening = new Promise((resolve) => (opened = resolve));

export async function mount(element, host) {
  const name = element.dataset.tab;
  if (name === "bar") await boot(element, host);
  const [first] = await Promise.all([opening, styled]);
  const panel = page.panels[name];
  // Gradio shows the first tab for a moment even when a link names another. It need not compute anything for that.
  if (name !== "bar" && name !== first.tab) await whenShown(element, first);
  panel.attach(element, host);
  if (name === "bar") panel.notify(first.notice);
  return panel;
}

async function boot(element, host) {
  const first = await host.server.boot({ query: location.search, kept: recall() });
  if (!first?.states) {
    element.textContent = first?.notice?.[0].children[0].text ?? "The server did not answer. Reload the page.";
    return;
  }
  page.bar = first.bar;
  for (const [name, state] of Object.entries(first.states)) page.panels[name] = new Panel(name, state, page);
  page.panels.bar.waiting = null;
  if (first.tab !== "chat") host.navigate(first.tab);
  if (first.embed) embed(element);
  keepOnLeaving(page);
  opened(first);
}

function whenShown(element, first) {
  return new Promise((resolve) => {
    let wasHidden = element.dataset.tab !== "chat" || first.tab === "chat";
    element.style.minHeight = "1px";
    const observer = new ResizeObserver(() => {
      if (!element.offsetParent) wasHidden = true;
      else if (wasHidden) resolve(observer.disconnect());
    });
    wasHidden ||= !element.offsetParent;
    observer.observe(element);
  });
}

function embed(element) {
  document.body.classList.add("tg-embed");
  const full = new URL(location.href);
  full.searchParams.delete("embed");
  const link = make("a", "tg-full-app", "Open in Tokenglass ↗");
  element.after(Object.assign(link, { href: full, target: "_blank", rel: "noopener" }));
}
