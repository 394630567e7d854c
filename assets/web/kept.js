// The work that outlasts the browser: one entry for each visit in which something was done. No DOM is touched here.
//
// An entry is never written to again. A page writes a new one and removes the one that it goes on from, so neither a
// link nor a second browser tab can replace work that it has not seen.
/** @import { Values } from "./types.js" */
import { same } from "./paths.js";
import { Store } from "./storage.js";
import { forgetPagesOf, randomName } from "./visit.js";

/**
 * @typedef {object} Work
 * @property {string} visit
 * @property {Values} shelf
 * @property {string} tab the one that was showing
 * @property {Record<string, Values>} states
 * @property {string[]} worked the tabs in which the visitor did something
 */
/** @typedef {Work & {key: string, time: number}} KeptWork */

export const MOST_KEPT = 10;
const PREFIX = "tokenglass-work-";
const local = new Store("localStorage");

/** The latest first. @returns {KeptWork[]} */
export function keptWork() {
  const entries = local.keys(PREFIX).map((key) => /** @type {KeptWork} */ ({ ...local.load(key), key }));
  const whole = entries.filter(({ states, shelf, worked }) => states && shelf && Array.isArray(worked));
  return whole.sort((one, other) => other.time - one.time);
}

/**
 * Where there is no room for all of it, tabs are left out: first those that were only looked at, then the largest.
 * @param {Work} work @param {string | null} earlier the key of the entry that it goes on from
 * @returns {{key: string | null, lost: string[]}} `lost` names the tabs whose latest work is not kept
 */
export function keep(work, earlier) {
  const key = PREFIX + randomName();
  const before = earlier && local.load(earlier);
  if (earlier) local.remove(earlier);
  for (const states of everSmaller(work, before ? before.states : {})) {
    if (!local.save(key, { ...work, states, time: Date.now() })) continue;
    if (local.keys(PREFIX).length > MOST_KEPT) for (const old of keptWork().slice(MOST_KEPT)) local.remove(old.key);
    return { key, lost: work.worked.filter((tab) => !same(states[tab], work.states[tab])) };
  }
  if (earlier && before) local.save(earlier, before);
  return { key: earlier, lost: work.worked };
}

/** A tab that was worked in falls back on what was kept of it. @param {Work} work @param {Work["states"]} before */
function* everSmaller({ states, worked }, before) {
  yield states;
  const fewer = Object.fromEntries(Object.entries(states).filter(([tab]) => worked.includes(tab)));
  yield fewer;
  const growth = (/** @type {string} */ tab) =>
    JSON.stringify(states[tab]).length - JSON.stringify(before[tab] ?? null).length;
  for (const tab of Object.keys(fewer).sort((one, other) => growth(other) - growth(one))) {
    if (before[tab]) fewer[tab] = before[tab];
    else delete fewer[tab];
    if (Object.keys(fewer).length) yield fewer;
  }
}

/** @param {string} key */
export function forget(key) {
  local.remove(key);
  forgetPagesOf(key);
}

/** Also what is damaged, or of a later release. */
export function forgetAll() {
  for (const key of local.keys(PREFIX)) local.remove(key);
}
