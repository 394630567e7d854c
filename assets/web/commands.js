// What a button can ask the browser to do.
/** @import { Page } from "./page.js" */
/** @import { Panel } from "./panel.js" */
/** @import { Values } from "./types.js" */
import { saveFile } from "./dom.js";
import { offlinePage } from "./offline.js";

/** @type {Record<string, (panel: Panel, args: Values) => unknown>} */
export const commands = {
  undo: ({ page }) => page.travel("undo"),
  redo: ({ page }) => page.travel("redo"),
  share: ({ page }, { embed = null }) => page.share.show(embed),
  copy: ({ page }) => page.share.copy(),
  save: (panel) => panel.call("save", panel.page.share.request),
  dismiss: (panel) => panel.notify(null),
  offline: async ({ page: { current } }) => saveFile(`tokenglass-${current.name}.html`, await offlinePage(current)),
};

/** @param {Page} page @param {string} command */
export function canRun(page, command) {
  const { past, future } = page.current.state.history;
  return { undo: past.length > 0, redo: future.length > 0 }[command] ?? true;
}
