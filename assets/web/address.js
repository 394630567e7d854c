// Where the app is. As a <gradio-app> in somebody's page, that is not the address in the browser's bar.

export const HUB = "https://huggingface.co";

export const appAddress = () => new URL("../../", import.meta.url).href;

/** The link's query. Gradio drops one in `src`, so it is read from there. */
export function linkQuery() {
  const source = document.querySelector("gradio-app[src]:has(.tg)")?.getAttribute("src");
  return source ? new URL(source, location.href).search : location.search;
}

/** A Space's own page shows the app in a frame. */
export function isOnSpacePage() {
  if (parent === window || parent !== top) return false;
  // Not every browser names the pages around a frame.
  return (location.ancestorOrigins?.[0] ?? document.referrer.split("/", 3).join("/")) === HUB;
}

/** In somebody else's page, whose history and storage are not ours to use. */
export function isGuest() {
  const isComponent = document.querySelector("gradio-app:is([src], [space]):has(.tg)") !== null;
  return isComponent || (parent !== window && !isOnSpacePage());
}
