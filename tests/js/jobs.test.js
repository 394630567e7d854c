import assert from "node:assert/strict";
import test from "node:test";
import { Jobs } from "../../assets/web/jobs.js";
import { aTab } from "./support.js";

function setUp(context, answer = {}) {
  context.mock.timers.enable({ apis: ["setTimeout"] });
  const [tab, started, asked, onLost] = [aTab(), [], [], context.mock.fn()];
  const onEnd = context.mock.fn();
  const jobs = new Jobs(tab, {
    start: (event) => started.push(structuredClone(event)) > 0,
    ask: async (name) => (asked.push(name) ? answer : null),
    onProgress() {},
    onGrowth() {},
    onEnd,
    onLost,
  });
  jobs.open();
  const send = (draft) => {
    tab.assign({ draft }, true);
    jobs.add({ action: "run" });
  };
  const end = (changes) => jobs.receive({ ticket: started.at(-1).ticket, done: true, changes });
  return { tab, jobs, started, asked, onLost, onEnd, send, end };
}

test("a second message waits, says so, and starts from the first one's result", (context) => {
  const { jobs, started, send, end } = setUp(context);
  send("one");
  send("two");
  assert.match(jobs.progress.message, /1 more after this: “two”$/);
  end({ draft: "", turns: ["one"] });
  assert.deepEqual([started[1].state.draft, started[1].state.turns], ["two", ["one"]]);
});

test("Enter twice sends once", (context) => {
  const { jobs, started, send, end } = setUp(context);
  send("one");
  jobs.add({ action: "run" });
  end({ draft: "", turns: ["one"] });
  assert.deepEqual([started.length, jobs.progress], [1, null]);
});

test("Stop gives every unanswered message back, in order", (context) => {
  const { tab, jobs, asked, onEnd, send, end } = setUp(context);
  for (const text of ["one", "two", "three"]) send(text);
  jobs.stop();
  end({});
  assert.deepEqual([asked, tab.value("draft")], [["stop"], "one\ntwo\nthree"]);
  assert.match(onEnd.mock.calls[0].arguments[0].blocks[0].children[0].text, /back in its box/);
});

test("an action that cuts in stops the job that runs, and starts from what that has made", (context) => {
  const { tab, jobs, started, asked, onEnd, send, end } = setUp(context);
  tab.rules = { ...tab.rules, actions: { ...tab.rules.actions, edit: { job: true, takes: [], cutsIn: true } } };
  send("one");
  jobs.add({ action: "edit" });
  end({ draft: "", turns: ["o"] });
  assert.deepEqual([asked, started[1].state.turns, onEnd.mock.calls[0].arguments[0]], [["stop"], ["o"], undefined]);
});

test("a press stops the opening example", (context) => {
  const { jobs, started, asked } = setUp(context);
  jobs.add({ action: "open" });
  jobs.add({ action: "retry" });
  assert.deepEqual([started[0].opening, asked], [true, ["stop"]]);
});

test("a frame of another job is ignored", (context) => {
  const { tab, jobs, send } = setUp(context);
  send("one");
  jobs.receive({ ticket: "earlier", done: true, changes: { turns: ["stale"] } });
  assert.deepEqual([tab.value("turns"), jobs.progress.message], [[], "Starting"]);
});

test("a server that is gone ends the job and gives the message back", async (context) => {
  const { tab, jobs, onLost, send } = setUp(context, null);
  send("one");
  context.mock.timers.tick(3000);
  await new Promise(setImmediate);
  assert.deepEqual([onLost.mock.callCount(), jobs.progress, tab.value("draft")], [1, null, "one"]);
});

test("a job's next piece is a new event, goes before what waits, and is undone with it", (context) => {
  const { tab, jobs, started, send, end } = setUp(context);
  send("one");
  jobs.add({ action: "retry" });
  const again = { action: "restore", args: { turn: 0 } };
  jobs.receive({ ticket: started[0].ticket, done: true, changes: { draft: "", turns: ["o"] }, again });
  assert.deepEqual([started[1].action, started[1].args, started[1].state.turns], ["restore", { turn: 0 }, ["o"]]);
  assert.notEqual(started[1].ticket, started[0].ticket);
  end({ turns: ["one"] });
  assert.equal(started[2].action, "retry");
  end({});
  tab.travel("undo");
  assert.deepEqual([tab.value("turns"), tab.value("draft")], [[], "one"]);
});

test("Stop between two pieces starts no other", (context) => {
  const { jobs, started, send } = setUp(context);
  send("one");
  jobs.stop();
  jobs.receive({ ticket: started[0].ticket, done: true, changes: {}, again: { action: "retry", args: {} } });
  assert.deepEqual([started.length, jobs.progress], [1, null]);
});
