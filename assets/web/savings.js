// The server leaves out the large parts of a drawing that the last one had. ui/framework/savings.py marks them.
/** @import { Block, Values } from "./types.js" */

export class Savings {
  /**
   * The last drawing's parts by digest, each with the digests of the parts inside it.
   * @type {Map<string, {value: any, inner: string[]}>}
   */
  #parts = new Map();

  get known() {
    return [...this.#parts.keys()];
  }

  /**
   * A part that was left out is the very object that it was, so that nothing is drawn again for it.
   * @param {Values[]} sent @returns {Block[]}
   */
  restored(sent) {
    const before = this.#parts;
    this.#parts = new Map();
    /** @param {Values} mark @returns {any} */
    const part = (mark) => {
      const kept = before.get(mark["#"]) ?? opened(mark.value);
      this.#parts.set(mark["#"], kept);
      for (const name of kept.inner) if (!this.#parts.has(name)) part({ "#": name });
      return kept.value;
    };
    /** @param {any} value */
    const opened = (value) => {
      const marks = value.type ? Object.entries(value).filter(([, field]) => field?.["#"]) : [];
      for (const [name, mark] of marks) value[name] = part(mark);
      return { value, inner: marks.map(([, mark]) => mark["#"]) };
    };
    /** @param {Values} given @returns {Block} */
    const block = (given) => {
      if (given.children) return /** @type {Block} */ ({ ...given, children: given.children.map(block) });
      return given["#"] ? part(given) : opened(given).value;
    };
    return sent.map(block);
  }
}
