// Carries a visit over a reload, which Gradio itself forces after a restart, and over leaving and coming back.
/** @import { Values } from "./types.js" */

const VERSION = 1;
const VISIT = "tokenglass-visit"; // the shelf, which any link in this browser tab finds again
const pageKey = () => `tokenglass${location.search}`;

export function randomName() {
  return crypto.getRandomValues(new Uint32Array(4)).join("-");
}

/** @returns {{visit: string, shelf: Values, page: Values | null}} */
export function recall() {
  const [navigation] = /** @type {PerformanceNavigationTiming[]} */ (performance.getEntriesByType("navigation"));
  const isReturn = navigation?.type === "reload" || navigation?.type === "back_forward";
  const { visit = randomName(), shelf = {} } = load(VISIT) ?? {};
  return { visit, shelf, page: isReturn ? load(pageKey()) : null };
}

/** @param {() => {visit: string, shelf: Values, page: Values, histories: Values}} gather */
export function keepOnLeaving(gather) {
  const keep = () => {
    const { visit, shelf, page, histories } = gather();
    save(VISIT, { visit, shelf });
    // The browser's storage is small, and the work matters more than the way back through it.
    if (!save(pageKey(), { ...page, histories })) save(pageKey(), page);
  };
  addEventListener("pagehide", keep);
  document.addEventListener("visibilitychange", keep); // a phone may drop a hidden page without another word
}

/** A frame on another site may have no storage. The page then opens from its link again. @param {string} key */
function load(key) {
  try {
    return JSON.parse(sessionStorage.getItem(key) ?? "null");
  } catch (error) {
    console.warn("Tokenglass cannot read what it kept:", error);
    return null;
  }
}

/** @param {string} key @param {Values} value */
function save(key, value) {
  try {
    sessionStorage.setItem(key, JSON.stringify({ version: VERSION, ...value }));
    return true;
  } catch (error) {
    console.warn("Tokenglass cannot keep all of this visit:", error);
    return false;
  }
}
