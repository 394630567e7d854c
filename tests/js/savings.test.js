import assert from "node:assert/strict";
import { test } from "node:test";
import { Savings } from "../../assets/web/savings.js";

test("a part that was left out comes back as the same object, also from inside another", () => {
  const savings = new Savings();
  const strip = (name, labels, selected) => ({ "#": name, value: { type: "strip", labels, selected } });
  const [first] = savings.restored([{ type: "box", children: [strip("a", { "#": "words", value: ["x"] }, 0)] }]);
  const [again] = savings.restored([{ "#": "a" }]);
  assert.equal(again, first.children[0]);
  const [moved] = savings.restored([strip("b", { "#": "words" }, 1)]);
  assert.deepEqual(moved, { type: "strip", labels: ["x"], selected: 1 });
  assert.equal(moved.labels, again.labels);
  assert.deepEqual(savings.known.sort(), ["b", "words"]);
});
