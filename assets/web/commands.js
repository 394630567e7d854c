// What a button can ask the browser to do.
import { saveFile } from "./dom.js";
import { offlinePage } from "./offline.js";

function sharing(page, embed = false) {
  const { name, state } = page.current;
  return { tab: name, state: { ...state }, address: location.origin + location.pathname, embed };
}

function deliver({ name, base64 }) {
  if (name) saveFile(name, new Blob([Uint8Array.from(atob(base64), (letter) => letter.charCodeAt(0))]));
}

export const commands = {
  download: async (panel, { file }) => deliver(await panel.call("download", { state: { ...panel.state }, action: file })),
  share: (panel, { embed }) => panel.call("share", sharing(panel.page, embed)),
  save: async (panel) => deliver(await panel.call("save", sharing(panel.page))),
  dismiss: (panel) => panel.notify([]),

  async offline(panel) {
    const current = panel.page.current;
    saveFile(`tokenglass-${current.name}.html`, await offlinePage(current));
  },

  async copy(panel, { text }) {
    // Selected in any case: inside a frame the clipboard may be closed to us, and then Ctrl+C still works.
    getSelection().selectAllChildren(document.querySelector(".tg-shared"));
    const button = document.activeElement;
    try {
      await navigator.clipboard.writeText(text);
      button.textContent = "Copied";
    } catch {
      button.textContent = "Press Ctrl+C";
    }
  },
};
