import { History } from "../../assets/web/history.js";
import { Shared, TabState } from "../../assets/web/tab_state.js";

const RULES = {
  drafts: ["draft"],
  results: ["turns"],
  selection: ["position"],
  passing: ["streaming"],
  edits: { rewards: "turns" },
  actions: {
    run: { job: true, takes: ["draft"], givesWay: false },
    retry: { job: true, takes: [], givesWay: false },
    restore: { job: true, takes: [], givesWay: false },
  },
};

/** A tab that is like Chat, with edits and a passing field as GRPO has them. */
export function aTab(shared = new Shared({ bar: { model: "a", adapters: [] }, shelf: {} })) {
  const history = new History();
  const values = { draft: "", turns: [], position: null, form: { seed: 1, heat: 1 }, rewards: {}, streaming: [] };
  return Object.assign(new TabState(values, shared, RULES, () => history), { shared });
}

/** Picks from a list, the same way for the same seed. */
export function seeded(seed) {
  let number = seed;
  return (options) => {
    number = (number * 48271) % 2147483647;
    return options[number % options.length];
  };
}
