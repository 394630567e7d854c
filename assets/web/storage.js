// Versioned JSON in the browser's storage, which may be full, or closed to a frame.
/** @import { Values } from "./types.js" */

const VERSION = 2;

export class Store {
  #name;

  /** @param {"localStorage" | "sessionStorage"} name */
  constructor(name) {
    this.#name = name;
  }

  /** @param {string} prefix */
  keys(prefix) {
    return (this.#use((storage) => Object.keys(storage)) ?? []).filter((key) => key.startsWith(prefix));
  }

  /** What a later release wrote is left for that one to read. @param {string} key @returns {Values | null} */
  load(key) {
    const value = this.#use((storage) => JSON.parse(storage.getItem(key) ?? "null"));
    return value?.version <= VERSION ? value : null;
  }

  /** Returns whether it fitted. @param {string} key @param {Values} value */
  save(key, value) {
    const done = this.#use((storage) => {
      storage.setItem(key, JSON.stringify({ ...value, version: VERSION }));
      return true;
    });
    return done ?? false;
  }

  /** @param {string} key */
  remove(key) {
    this.#use((storage) => storage.removeItem(key));
  }

  /** @template T @param {(storage: Storage) => T} use @returns {T | null} null if the browser refuses */
  #use(use) {
    try {
      return use(globalThis[this.#name]);
    } catch (error) {
      console.warn(`Tokenglass cannot use ${this.#name}:`, error);
      return null;
    }
  }
}
