// One tab's state, and the rules by which the visitor and the server's actions share it. No DOM is touched here.
//
// An action works on a copy, taken at the press. What it changes is written back only where the visitor has written
// nothing since. If the visitor has replaced a result that the action makes, the action is abandoned.
/** @import { History, Step } from "./history.js" */
/** @import { Fields, Rules, Values } from "./types.js" */
import { differences, joined, overlaps, read, same, within, write } from "./paths.js";

const SHARED = ["bar", "shelf"];

/** The model, the adapters and the shelf, which all tabs have in common. */
export class Shared {
  /** @type {TabState[]} */
  tabs = [];

  /** @param {Values} values */
  constructor(values) {
    this.values = values;
  }
}

/** One action, from its press to its end. */
export class Attempt {
  /** Written by others since the press. @type {Set<string>} */
  touched = new Set();
  /** Written by this action. @type {Set<string>} */
  written = new Set();
  /** @type {Step} */
  step = {};
  /** What was taken out of the visitor's boxes. @type {Fields} */
  taken = {};
  hasStarted = false;
  isAbandoned = false;

  /** @param {Values} state @param {boolean} onlyRestores it computes again what is shown, which is nothing to undo */
  constructor(state, onlyRestores) {
    this.state = state;
    this.onlyRestores = onlyRestores;
  }
}

export class TabState {
  /** Told which fields have changed. @type {(fields: string[]) => void} */
  onChange = () => {};
  /** @type {Set<Attempt>} */
  #attempts = new Set();
  #values;
  #shared;
  #history;

  /** @param {Values} values @param {Shared} shared @param {Rules} rules @param {() => History} history */
  constructor(values, shared, rules, history) {
    this.#values = values;
    this.#shared = shared;
    this.#history = history;
    this.rules = rules;
    shared.tabs.push(this);
  }

  get values() {
    return { ...this.#values, ...this.#shared.values };
  }

  get history() {
    return this.#history();
  }

  /** The values to open with after a reload: text that a waiting action holds is back in its box. */
  get lasting() {
    const values = structuredClone(this.values);
    for (const attempt of [...this.#attempts].reverse()) {
      for (const field of Object.keys(attempt.taken)) {
        write(values, field, joined(read(attempt.state, field), read(values, field)));
      }
    }
    return values;
  }

  /** @param {string} field */
  value(field) {
    return read(this.values, field);
  }

  /** @param {string} field */
  isDraft(field) {
    return within(field, this.rules.drafts);
  }

  /** Whether it only says where the visitor looks. @param {string} field */
  isView(field) {
    return within(field, [...this.rules.selection, "open"]);
  }

  /** A change by the visitor. @param {Fields} fields @param {boolean} gradual */
  assign(fields, gradual = false) {
    const after = structuredClone(this.#fieldsIn(fields));
    for (const [field, value] of Object.entries(fields)) write(after, field, value);
    const step = this.#stepTo(differences(this.values, after, this.#whole));
    // Typing has the box's own undo.
    const isWorthAStep = Object.keys(step).some((field) => !this.isView(field) && !(gradual && this.isDraft(field)));
    if (isWorthAStep && gradual) this.history.recordGradual(step, this.rules.results);
    else if (isWorthAStep) this.history.record(step, this.rules.results);
    this.#write(fields);
  }

  /** Takes up other work, to which the steps of Undo so far do not apply. @param {Values} values */
  replace(values) {
    this.history.clear();
    this.#write(values);
  }

  /** Returns whether a result changed. @param {"undo" | "redo"} way */
  travel(way) {
    /** @type {Fields} */
    const fields = {};
    this.history.move(way, (step) => {
      for (const [field, { from, to }] of Object.entries(step)) {
        const now = this.value(field);
        const hasTypedSince = (this.isDraft(field) || this.#isTakeable(field)) && !same(now, to);
        fields[field] = hasTypedSince ? joined(from, now) : from;
      }
      return this.#stepTo(fields);
    });
    this.#write(fields);
    return Object.keys(fields).some((field) => within(field, this.rules.results));
  }

  /** @param {string[]} takes boxes to empty at once, so that typing can go on */
  begin(takes = [], onlyRestores = false) {
    const attempt = new Attempt(structuredClone(this.values), onlyRestores);
    for (const field of takes) attempt.taken[field] = read(attempt.state, field);
    this.#write(Object.fromEntries(takes.map((field) => [field, attempt.taken[field].slice(0, 0)])));
    this.#attempts.add(attempt);
    return attempt;
  }

  /** Takes a job's changes so far. @param {Attempt} attempt @param {Values} changes */
  receive(attempt, changes) {
    const news = differences(attempt.state, changes, this.#whole);
    const { results, passing, edits } = this.rules;
    const isResult = (/** @type {string} */ field) => within(field, results);
    attempt.isAbandoned ||= Object.keys(news).some((field) => isResult(field) && overlaps(field, attempt.touched));

    /** @type {Fields} */
    const fields = {};
    for (const [field, value] of Object.entries(news)) {
      const isPassing = within(field, passing);
      if (attempt.isAbandoned && !isPassing && !within(field, ["shelf"])) continue;
      write(attempt.state, field, value);
      if (field in attempt.taken) this.#noteTaken(attempt, field, value);
      else if (isPassing || !overlaps(field, attempt.touched)) fields[field] = value;
    }
    // Edits that were made meanwhile were made to the old result, and go with it.
    for (const [field, result] of Object.entries(edits)) {
      if (result in fields && !attempt.onlyRestores) fields[field] = changes[field];
    }
    this.#keep(attempt, fields);
  }

  /** Ends a job, and gives back what it took but did not use. @param {Attempt} attempt */
  finish(attempt) {
    this.#attempts.delete(attempt);
    const unused = Object.keys(attempt.taken).filter((field) => read(attempt.state, field).length);
    this.#write(
      Object.fromEntries(unused.map((field) => [field, joined(read(attempt.state, field), this.value(field))])),
    );
    for (const field of this.rules.passing) if (attempt.written.has(field)) this.#write({ [field]: [] });
  }

  /**
   * Takes a quick action's changes as the visitor's own. Returns false if they rest on something that has changed
   * meanwhile, unless `anyway`; the action can then be asked again.
   * @param {Attempt} attempt @param {Values} changes
   */
  commit(attempt, changes, anyway = false) {
    this.#attempts.delete(attempt);
    const news = Object.entries(differences(attempt.state, changes, this.#whole));
    const overtaken = news.filter(([field]) => overlaps(field, attempt.touched)).map(([field]) => field);
    if (overtaken.some((field) => !this.isView(field)) && !anyway) return false;
    const wanted = news.filter(([field]) => !(overtaken.includes(field) && this.isView(field)));
    const isNewOnShelf = (/** @type {[string, unknown]} */ [field]) => /^shelf\.\w+$/.test(field);
    this.#write(Object.fromEntries(wanted.filter(isNewOnShelf)));
    this.assign(Object.fromEntries(wanted.filter((change) => !isNewOnShelf(change))));
    return true;
  }

  get #whole() {
    return ["bar", ...this.rules.results];
  }

  /** @param {string} field */
  #isTakeable(field) {
    return Object.values(this.rules.actions).some(({ takes }) => takes.includes(field));
  }

  /** The top-level values that these fields are in. @param {Fields} fields @returns {Values} */
  #fieldsIn(fields) {
    const values = this.values;
    return Object.fromEntries(Object.keys(fields).map((field) => [field.split(".")[0], values[field.split(".")[0]]]));
  }

  /** @param {Fields} fields @returns {Step} */
  #stepTo(fields) {
    const step = Object.entries(fields).map(([field, to]) => [field, { from: this.value(field), to }]);
    return structuredClone(Object.fromEntries(step));
  }

  /** Undoing a sent message puts it back in its box. @param {Attempt} attempt @param {string} field @param {any} held */
  #noteTaken(attempt, field, held) {
    if (held.length) delete attempt.step[field];
    else attempt.step[field] = { from: attempt.taken[field], to: held };
  }

  /** Writes a job's fields. All that one job changes is one step. @param {Attempt} attempt @param {Fields} fields */
  #keep(attempt, fields) {
    const lasting = Object.entries(this.#stepTo(fields)).filter(
      ([field]) => !within(field, [...this.rules.passing, "shelf"]),
    );
    for (const [field, change] of lasting)
      attempt.step[field] = { ...change, from: (attempt.step[field] ?? change).from };
    if (lasting.length && !attempt.onlyRestores) this.history.record(attempt.step, this.rules.results);
    for (const field of Object.keys(fields)) attempt.written.add(field);
    this.#write(fields, attempt);
  }

  /** @param {Fields} fields @param {Attempt} [writer] the job that writes them, if it is not the visitor */
  #write(fields, writer) {
    for (const [field, value] of Object.entries(fields)) {
      write(within(field, SHARED) ? this.#shared.values : this.#values, field, value);
    }
    for (const tab of this.#shared.tabs) {
      const changed = Object.keys(fields).filter((field) => tab === this || within(field, SHARED));
      for (const attempt of tab.#attempts) {
        if (attempt === writer) continue;
        const isNextInLine = writer && tab === this && !attempt.hasStarted;
        for (const field of changed) {
          if (isNextInLine && !(field in attempt.taken)) write(attempt.state, field, fields[field]);
          else tab.#touch(attempt, field);
        }
      }
      if (changed.length) tab.onChange(changed);
    }
  }

  /** @param {Attempt} attempt @param {string} field */
  #touch(attempt, field) {
    attempt.touched.add(field);
    if (within(field, this.rules.results) && (attempt.onlyRestores || overlaps(field, attempt.written))) {
      attempt.isAbandoned = true;
    }
  }
}
