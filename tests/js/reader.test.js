import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import test from "node:test";
import { rowReader } from "../../assets/web/columns.js";
import { nearest, nearestWithLists, renewList } from "../../assets/web/nearest.js";

test("each drawing of the sample is that of its selection", () => {
  const { card } = JSON.parse(readFileSync(new URL("../samples/post-v1.json", import.meta.url))).parts[1];
  const selectionAt = rowReader(card.selections);
  const drawingAt = rowReader(card.drawings);
  const blocks = (block) => [block, ...(block.children ?? []).flatMap(blocks)];
  const chosen = [...card.selections.shape_of.keys()].filter((row) => "query" in selectionAt(row));
  assert.ok(chosen.length > 2);
  for (const row of chosen) {
    assert.equal(blocks(drawingAt(row)).find(({ type }) => type === "strip").selected, selectionAt(row).query);
  }
});

const at = (query, head, key = null) => ({ query, head, key });

test("a click finds its own drawing, and one that changes nothing stays", () => {
  const held = [at(0, 0), at(1, 0), at(1, 1), at(0, 1)];
  assert.deepEqual(nearest(held, 1, { head: 1 }), { row: 2, isExact: true });
  assert.deepEqual(nearest(held, 1, { query: 1, key: null }), { row: 1, isExact: true });
});

test("without that combination, the click counts for more than an earlier choice", () => {
  const held = [at(0, 0), at(0, 1), at(5, 0), at(4, 1)];
  assert.deepEqual(nearest(held, 1, { query: 5 }), { row: 2, isExact: false });
});

test("a cell that is not held keeps the head, and selects its row", () => {
  const held = [at(0, 0), at(0, 1), at(3, 0, 2), at(3, 1)];
  assert.deepEqual(nearest(held, 1, { query: 3, key: 2 }), { row: 3, isExact: false });
});

test("an arrow key goes on to the next that is held, and never back", () => {
  const held = [at(0, 0), at(8, 0), at(9, 0), at(20, 0), at(40, 0)];
  assert.equal(nearest(held, 2, { query: 10, key: null }).row, 3);
  assert.deepEqual(nearest(held, 4, { query: 41 }), { row: 4, isExact: false });
});

test("choosing an edge keeps the head, and takes the drawing for that list where there is one", () => {
  const held = [
    { node: "a", chosen: ["x"] },
    { node: "b", chosen: ["x"] },
    { node: "a", chosen: [] },
  ];
  assert.deepEqual(nearestWithLists(held, 1, {}, { chosen: ["x", "y"] }), { row: 1, isExact: true });
  assert.deepEqual(nearestWithLists(held, 0, {}, { chosen: [] }), { row: 2, isExact: true });
  assert.deepEqual(nearestWithLists(held, 2, { node: "b" }, { chosen: [] }), { row: 1, isExact: true });
  assert.deepEqual(nearestWithLists(held, 2, {}, { chosen: ["x"] }), { row: 0, isExact: true });
});

test("a drawing for the author's edges marks the reader's, and no longer speaks of the author's", () => {
  const button = (pressed, chosen) => ({ type: "button", pressed, assign: { chosen } });
  const rows = [button(true, []), button(false, ["x", "y"]), button(false, ["x", "z"])].map((one) => [one, "+1"]);
  const graph = { type: "graph", edge_field: "chosen", edges: [{ id: "x" }, { id: "y" }, { id: "z" }] };
  const drawing = { children: [graph, { type: "table", rows }, { style: "stack chosen-edges", children: [] }] };
  renewList(drawing, "chosen", ["not in the picture", "x"], ["x", "y"]);
  assert.deepEqual(
    rows.map(([one]) => one),
    [button(true, ["y"]), button(true, ["x"]), button(false, ["x", "y", "z"])],
  );
  assert.equal(drawing.children.length, 2);
});

test("Choose all adds its table's edges to the reader's, and not to the author's", () => {
  const all = { type: "button", assign: { chosen: ["author's", "y", "z"] } };
  const rows = ["y", "z"].map((id) => [{ type: "button", pressed: false, assign: { chosen: ["author's", id] } }]);
  renewList({ children: [all, { type: "table", rows }] }, "chosen", ["author's"], ["x", "z"]);
  assert.deepEqual(all.assign, { chosen: ["x", "z", "y"] });
});
