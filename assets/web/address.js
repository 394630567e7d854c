// Where the app is. As a <gradio-app> in somebody's page, that is not the address in the browser's bar.

export const appAddress = () => new URL("../../", import.meta.url).href;

/** The link's query. Gradio drops one in `src`, so it is read from there. */
export function linkQuery() {
  const source = document.querySelector("gradio-app[src]:has(.tg)")?.getAttribute("src");
  return source ? new URL(source, location.href).search : location.search;
}
