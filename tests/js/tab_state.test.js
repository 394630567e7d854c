import assert from "node:assert/strict";
import test from "node:test";
import { aTab, seeded } from "./support.js";

function send(tab, text) {
  tab.assign({ draft: text }, true);
  return Object.assign(tab.begin(["draft"]), { hasStarted: true });
}

function exchange(tab, text) {
  const attempt = send(tab, text);
  tab.receive(attempt, { draft: "", turns: [...tab.value("turns"), text], rewards: {} });
  tab.finish(attempt);
}

test("typing on after Enter is kept", () => {
  const tab = aTab();
  const attempt = send(tab, "one");
  assert.equal(tab.value("draft"), "");
  tab.assign({ draft: "two" }, true);
  tab.receive(attempt, { draft: "", turns: ["one"] });
  tab.finish(attempt);
  assert.deepEqual([tab.value("draft"), tab.value("turns")], ["two", ["one"]]);
});

test("a message that was not answered goes back in front of what was typed since", () => {
  const tab = aTab();
  const attempt = send(tab, "one");
  tab.assign({ draft: "two" }, true);
  assert.equal(tab.lasting.draft, "one\ntwo");
  tab.finish(attempt);
  assert.equal(tab.value("draft"), "one\ntwo");
});

test("a new chat during a reply wins", () => {
  const tab = aTab();
  const attempt = send(tab, "one");
  tab.receive(attempt, { draft: "", turns: ["on"] });
  tab.assign({ turns: [] });
  tab.receive(attempt, { draft: "", turns: ["one"] });
  assert.deepEqual([attempt.isAbandoned, tab.value("turns")], [true, []]);
});

test("a model chosen during training wins, and the adapter still reaches the shelf", () => {
  const tab = aTab();
  const attempt = Object.assign(tab.begin(), { hasStarted: true });
  aTab(tab.shared).assign({ bar: { model: "b", adapters: [] } });
  tab.receive(attempt, { bar: { model: "a", adapters: ["new"] }, shelf: { key: { id: "new" } } });
  assert.deepEqual([tab.value("bar.model"), tab.value("shelf.key.id")], ["b", "new"]);
});

test("a job changes one field of a form, and the visitor another", () => {
  const tab = aTab();
  const attempt = Object.assign(tab.begin(), { hasStarted: true });
  tab.assign({ "form.heat": 2 });
  tab.receive(attempt, { form: { seed: 9, heat: 1 } });
  assert.deepEqual(tab.value("form"), { seed: 9, heat: 2 });
});

test("edits go with the result that they were made to, and Undo brings both back", () => {
  const tab = aTab();
  exchange(tab, "old");
  const attempt = Object.assign(tab.begin(), { hasStarted: true });
  tab.assign({ "rewards.0": 5 });
  tab.receive(attempt, { turns: ["new"], rewards: {} });
  tab.finish(attempt);
  assert.deepEqual(tab.value("rewards"), {});
  tab.travel("undo");
  assert.deepEqual([tab.value("turns"), tab.value("rewards")], [["old"], { 0: 5 }]);
});

test("all that a job streams is one step, and undoing it keeps the draft", () => {
  const tab = aTab();
  const attempt = send(tab, "one");
  for (const reply of ["o", "on", "one"]) tab.receive(attempt, { draft: "", turns: [reply] });
  tab.finish(attempt);
  tab.assign({ draft: "two" }, true);
  tab.travel("undo");
  assert.deepEqual([tab.value("turns"), tab.value("draft"), tab.history.past], [[], "one\ntwo", []]);
});

test("a drag is one step; a selection and typing are none", () => {
  const tab = aTab();
  for (const heat of [2, 3, 4]) tab.assign({ "form.heat": heat }, true);
  tab.assign({ position: 3 });
  tab.assign({ draft: "a" }, true);
  assert.deepEqual(tab.history.past, [{ "form.heat": { from: 1, to: 4 } }]);
});

test("a quick action that was overtaken is to be asked again", () => {
  const tab = aTab();
  const attempt = Object.assign(tab.begin(), { hasStarted: true });
  tab.assign({ draft: "typed" }, true);
  assert.equal(tab.commit(attempt, { draft: "taken back" }), false);
  assert.equal(tab.value("draft"), "typed");
});

test("undoing everything and redoing it gives the first state and the last", () => {
  for (let seed = 1; seed <= 50; seed += 1) {
    const [tab, pick] = [aTab(), seeded(seed)];
    const made = () => structuredClone(["turns", "form", "bar"].map((field) => tab.value(field)));
    const first = made();
    for (let step = 0; step < 20; step += 1) {
      pick([
        () => exchange(tab, `message ${step}`),
        () => tab.assign({ turns: [] }),
        () => tab.assign({ "form.heat": step }, true),
        () => tab.assign({ "bar.model": `model ${step}` }),
      ])();
    }
    const last = made();
    while (tab.history.past.length) tab.travel("undo");
    assert.deepEqual(made(), first);
    while (tab.history.future.length) tab.travel("redo");
    assert.deepEqual(made(), last);
  }
});
