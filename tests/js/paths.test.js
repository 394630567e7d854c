import assert from "node:assert/strict";
import test from "node:test";
import { differences, joined, overlaps, read, write } from "../../assets/web/paths.js";
import { seeded } from "./support.js";

test("a path reads only a state's own fields", () => {
  const state = { form: { text: "a" }, turns: [{ reply: "b" }] };
  assert.equal(read(state, "turns.0.reply"), "b");
  for (const field of ["form.other", "nothing.at.all", "constructor", "form.__proto__"]) {
    assert.equal(read(state, field), null);
  }
});

test("no path reaches a prototype", () => {
  assert.throws(() => write({ form: {} }, "form.__proto__.x", 1), /not a field/);
  write({}, "constructor.prototype.x", 1);
  assert.equal({}.x, undefined);
});

test("fields overlap only where one holds the other", () => {
  assert.ok(overlaps("form", ["form.text"]) && overlaps("form.text", ["form"]));
  assert.ok(!overlaps("form.text", ["form.texts", "formula"]));
});

test("the differences turn any state into any other", () => {
  const pick = seeded(1);
  const some = (depth) => {
    if (!depth || pick([true, false, false])) return pick([0, 1, "", "a", [], [1, [2]], false]);
    return Object.fromEntries(["a", "b", "c"].filter(() => pick([1, 1, 0])).map((key) => [key, some(depth - 1)]));
  };
  for (let round = 0; round < 500; round += 1) {
    const [state, wanted] = [{ top: some(3) }, { top: some(3) }];
    for (const [field, value] of Object.entries(differences(state, wanted, []))) write(state, field, value);
    assert.deepEqual(state, wanted);
  }
});

test("a result is written whole, and a form field by field", () => {
  const state = { shown: { a: 1, b: 1 }, form: { a: 1, b: 1 } };
  const news = { shown: { a: 1, b: 2 }, form: { a: 1, b: 2 } };
  assert.deepEqual(differences(state, news, ["shown"]), { shown: { a: 1, b: 2 }, "form.b": 2 });
});

test("joining two drafts loses neither, and repeats neither", () => {
  assert.deepEqual([joined("a", "b"), joined("", "b"), joined("a", "a")], ["a\nb", "b", "a"]);
  assert.deepEqual(joined(["x"], ["x", "y"]), ["x", "y"]);
});
