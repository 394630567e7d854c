import assert from "node:assert/strict";
import { beforeEach, test } from "node:test";
import { forget, forgetAll, keep, keptWork, MOST_KEPT } from "../../assets/web/kept.js";

/** Like a browser's: its entries are its own keys, and it refuses what does not fit. */
function storage(room = Number.POSITIVE_INFINITY) {
  return Object.create({
    getItem(key) {
      return this[key] ?? null;
    },
    setItem(key, value) {
      if (Object.values({ ...this, [key]: value }).join("").length > room) throw new Error("full");
      this[key] = value;
    },
    removeItem(key) {
      delete this[key];
    },
  });
}

const use = (name, value) => Object.defineProperty(globalThis, name, { value, configurable: true });
const work = (states, worked = Object.keys(states)) => ({ visit: "v", shelf: {}, tab: "chat", states, worked });
const drafts = () => keptWork().map(({ states }) => states.chat.draft);

beforeEach((context) => {
  let now = 1000;
  context.mock.method(Date, "now", () => now++);
  context.mock.method(console, "warn", () => {});
  use("localStorage", storage());
  use("sessionStorage", storage());
});

test("a page replaces only the entry that it goes on from", () => {
  const { key } = keep(work({ chat: { draft: "both" } }), null);
  const first = keep(work({ chat: { draft: "one" } }), key);
  keep(work({ chat: { draft: "other" } }), key);
  keep(work({ chat: { draft: "one, later" } }), first.key);
  assert.deepEqual(drafts(), ["one, later", "other"]);
});

test("the oldest visit makes way", () => {
  for (let visit = 0; visit <= MOST_KEPT; visit++) keep(work({ chat: { draft: visit } }), null);
  assert.deepEqual([drafts().length, drafts().at(-1)], [MOST_KEPT, 1]);
});

test("full storage drops examples first, then keeps a tab as it last fitted, and names it", () => {
  use("localStorage", storage(600));
  const large = { text: "x".repeat(1000) };
  keep(work({ chat: { draft: "earlier" } }), null);
  const first = keep(work({ chat: { draft: "a" }, train: { text: "b" }, logs: large }, ["chat", "train"]), null);
  const second = keep(work({ chat: { draft: "c" }, train: large }), first.key);
  assert.deepEqual([first.lost, second.lost], [[], ["train"]]);
  assert.deepEqual(keptWork()[0].states, { chat: { draft: "c" }, train: { text: "b" } });
  assert.deepEqual(drafts(), ["c", "earlier"]);
});

test("what was kept stays when nothing new fits", () => {
  use("localStorage", storage(300));
  const { key } = keep(work({ chat: { draft: "a" } }), null);
  assert.deepEqual(keep({ ...work({ chat: { draft: "b" } }), visit: "v".repeat(300) }, key), { key, lost: ["chat"] });
  assert.deepEqual(drafts(), ["a"]);
});

test("storage that is switched off keeps nothing, and says so", () => {
  use("localStorage", null);
  assert.deepEqual([keep(work({ chat: {} }), null), keptWork()], [{ key: null, lost: ["chat"] }, []]);
});

test("a damaged or newer entry is not offered, but is forgotten with the rest", () => {
  localStorage.setItem("tokenglass-work-cut", '{"version": 2, "sta');
  localStorage.setItem("tokenglass-work-newer", JSON.stringify({ ...work({}), version: 3 }));
  localStorage.setItem("another app's", "1");
  assert.deepEqual(keptWork(), []);
  forgetAll();
  assert.deepEqual(Object.keys(localStorage), ["another app's"]);
});

test("forgotten work is not left for Back to find", () => {
  const { key } = keep(work({ chat: { draft: "secret" } }), null);
  sessionStorage.setItem("tokenglass?tab=chat", JSON.stringify({ version: 2, place: { key } }));
  forget(key);
  assert.deepEqual([keptWork(), Object.keys(sessionStorage)], [[], []]);
});
