// What a button can ask the browser to do.
/** @import { Page } from "./page.js" */
/** @import { Panel } from "./panel.js" */
/** @import { Values } from "./types.js" */

/** @type {Record<string, (panel: Panel, args: Values) => unknown>} */
export const commands = {
  undo: ({ page }) => page.travel("undo"),
  redo: ({ page }) => page.travel("redo"),
  share: ({ page }, chosen) => (chosen.way ? page.share.show(chosen) : page.share.close()),
  go: ({ page }, { tab, assign = {}, action = null, args = {} }) => page.go({ tab, assign, action, args, add: {} }),
  edges: (panel) => {
    document.body.classList.toggle("tg-edges");
    panel.paint();
  },
  download: (panel, { name, kind }) =>
    kind === "CSV" ? panel.call("numbers", panel.page.share.request) : panel.page.share.download(name, kind),
  copy: (panel, { field }) => (field ? copyField(panel, field) : panel.page.share.copy()),
  save: (panel) => panel.call("save", panel.page.share.request),
  dismiss: (panel) => panel.notify(null),
  post: ({ page: { post, share } }) => {
    share.close();
    post.add(share.request);
  },
};

/** @param {Panel} panel @param {string} field */
async function copyField(panel, field) {
  try {
    await navigator.clipboard.writeText(panel.value(field));
    panel.say("Copied.", "plain");
  } catch {
    panel.say("The browser keeps its clipboard closed to this page. Select the text, and press Ctrl+C.");
  }
}

/** @param {Page} page @param {string} command */
export function canRun(page, command) {
  const { past, future } = page.current.state.history;
  return { undo: past.length > 0, redo: future.length > 0 }[command] ?? true;
}
