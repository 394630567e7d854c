// Undo and redo for one tab. A step holds only the fields that it changed, so going back disturbs nothing else.
import { overlaps, same } from "./paths.js";

/** @typedef {Record<string, {from: any, to: any}>} Step */

const MOST_STEPS = 50;

/** @param {Step} step */
const changesNothing = (step) => Object.values(step).every(({ from, to }) => same(from, to));

export class History {
  /** The step that more typing or dragging would extend. @type {Step | null} */
  #gradual = null;

  /** @param {Step[]} past @param {Step[]} future */
  constructor(past = [], future = []) {
    this.past = past;
    this.future = future;
  }

  /**
   * Makes `step` the latest. A job records its one step again each time that it adds to it.
   * @param {Step} step @param {string[]} results
   */
  record(step, results) {
    this.#gradual = null;
    this.past = this.past.filter((other) => other !== step);
    if (changesNothing(step)) return;
    this.past = [...this.past, step].slice(-MOST_STEPS);
    // What was undone can still be redone, unless it would now be mixed with something newer.
    const fields = Object.keys(step);
    const taken = fields.some((field) => overlaps(field, results)) ? [...fields, ...results] : fields;
    if (this.future.some((other) => Object.keys(other).some((field) => overlaps(field, taken)))) this.future = [];
  }

  /** Many small changes of one control are one step. @param {Step} step @param {string[]} results */
  recordGradual(step, results) {
    const open = this.#gradual;
    const goesOn = open !== null && same(Object.keys(open), Object.keys(step));
    if (goesOn) for (const field of Object.keys(step)) open[field].to = step[field].to;
    this.record(goesOn ? open : step, results);
    this.#gradual = goesOn ? open : step;
  }

  clear() {
    this.#gradual = null;
    this.past = [];
    this.future = [];
  }

  /** @param {"undo" | "redo"} way @param {(step: Step) => Step} reverse takes a step back, and returns what it did */
  move(way, reverse) {
    const [source, target] = way === "undo" ? [this.past, this.future] : [this.future, this.past];
    const step = source.pop();
    this.#gradual = null;
    if (step) target.push(reverse(step));
  }
}
