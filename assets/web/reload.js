// Carries the page's state over a reload, which Gradio itself forces when the server comes back after a restart.
const KEY = "tokenglass";

export function keepOnLeaving(page) {
  addEventListener("pagehide", () => {
    const states = Object.fromEntries(Object.values(page.panels).map(({ name, state }) => [name, { ...state }]));
    withStorage((storage) => storage.setItem(KEY, JSON.stringify({ tab: page.current.name, states })));
  });
}

export function recall() {
  const isReload = performance.getEntriesByType("navigation")[0]?.type === "reload";
  return isReload ? withStorage((storage) => JSON.parse(storage.getItem(KEY))) : null;
}

/** A frame on another site may have no storage. The page then opens from its link again. */
function withStorage(use) {
  try {
    return use(sessionStorage);
  } catch (error) {
    console.warn("Tokenglass cannot keep its state over a reload:", error);
    return null;
  }
}
