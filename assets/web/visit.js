// Carries a visit over a reload, which Gradio itself forces after a restart, and over leaving and coming back.
// It ends with the browser tab. What outlasts that is in kept.js.
/** @import { Values } from "./types.js" */
import { Store } from "./storage.js";
import { currentEntry } from "./trail.js";

const PREFIX = "tokenglass";
const VISIT = "tokenglass-visit"; // the shelf, which any link in this browser tab finds again
const session = new Store("sessionStorage");

export function randomName() {
  return crypto.getRandomValues(new Uint32Array(4)).join("-");
}

/**
 * A page is kept under the link that opened it, since its address moves on with the tabs.
 * @param {boolean} isGuest
 * @returns {{visit: string, shelf: Values, link: string, page: Values | null}}
 */
export function recall(isGuest) {
  const [navigation] = /** @type {PerformanceNavigationTiming[]} */ (performance.getEntriesByType("navigation"));
  const { visit = randomName(), shelf = {}, link: lastLink } = session.load(VISIT) ?? {};
  const isReload = navigation?.type === "reload";
  if (!isReload && navigation?.type !== "back_forward") return { visit, shelf, link: location.search, page: null };
  const entry = isGuest ? undefined : currentEntry();
  const link = entry?.link ?? (isReload && !isGuest ? lastLink : undefined) ?? location.search;
  const page = session.load(PREFIX + link);
  return { visit, shelf, link, page: page && { ...page, tab: entry?.tab ?? page.tab } };
}

/** @param {string} link @param {{visit: string, shelf: Values, page: Values, histories: Values}} lasting */
export function keepForReturn(link, { visit, shelf, page, histories }) {
  session.save(VISIT, { visit, shelf, link });
  // The browser's storage is small, and the work matters more than the way back through it.
  const isSaved = session.save(PREFIX + link, { ...page, histories }) || session.save(PREFIX + link, page);
  if (!isSaved) session.remove(PREFIX + link); // an older state would pass for the last one
}

/** Or Back would bring forgotten work up again. @param {string} kept the key of its entry in kept.js */
export function forgetPagesOf(kept) {
  for (const key of session.keys(PREFIX)) if (session.load(key)?.place?.key === kept) session.remove(key);
}

export function forgetVisit() {
  for (const key of session.keys(PREFIX)) session.remove(key);
}
