import assert from "node:assert/strict";
import { test } from "node:test";
import { isGuest } from "../../assets/web/address.js";
import { Trail } from "../../assets/web/trail.js";

/** Makes this process look like a frame in a page of that origin. Returns what the page is told. */
function framedBy(origin, search) {
  const told = [];
  const around = { postMessage: (...message) => told.push(message) };
  const write = (state, _, address = location.search) => {
    history.state = state;
    location.search = address;
  };
  Object.assign(globalThis, {
    window: globalThis,
    parent: around,
    top: around,
    location: { search },
    document: { referrer: `${origin}/spaces/a/b`, querySelector: () => null },
    history: { pushState: write, replaceState: write },
    addEventListener() {},
  });
  return told;
}

test("a Space's page is told the tab, without the link's state or the Hub's signature", () => {
  const told = framedBy("https://huggingface.co", "?tab=chat&text=Hi&s=1.abc&__sign=secret");
  const trail = new Trail({ tab: "chat", lesson: null }, location.search, () => {});
  trail.step({ tab: "chat", lesson: null });
  trail.step({ tab: "start", lesson: "sft" });
  trail.step({ tab: "start", lesson: "sft" });
  trail.step({ tab: "train", lesson: null });
  assert.deepEqual(told, [
    [{ queryString: "tab=start&card=sft" }, "https://huggingface.co"],
    [{ queryString: "tab=train" }, "https://huggingface.co"],
  ]);
  assert.deepEqual([location.search, isGuest()], ["?tab=train&__sign=secret", false]);
});

test("in any other site's frame the app is a guest", () => {
  framedBy("https://huggingface.co.example", "");
  assert.equal(isGuest(), true);
});
