// A tab's state is plain JSON, and a field is a dotted path into it.
/** @import { Fields, Values } from "./types.js" */

/** @param {unknown} value @returns {value is Values} */
const isObject = (value) => typeof value === "object" && value !== null && !Array.isArray(value);

/** @param {Values} state @param {string} field @returns {any} */
export function read(state, field) {
  /** @type {any} */
  let value = state;
  for (const name of field.split(".")) value = value && Object.hasOwn(value, name) ? value[name] : null;
  return value ?? null;
}

/** @param {Values} state @param {string} field @param {unknown} value */
export function write(state, field, value) {
  const names = field.split(".");
  if (names.includes("__proto__")) throw new Error(`${field} is not a field.`);
  const last = /** @type {string} */ (names.pop());
  let holder = state;
  for (const name of names) {
    if (!Object.hasOwn(holder, name) || holder[name] === null) holder[name] = {};
    holder = holder[name];
  }
  holder[last] = structuredClone(value);
}

/** Equality of JSON values, whatever the order of their keys. @param {any} one @param {any} other @returns {boolean} */
export function same(one, other) {
  if (typeof one !== "object" || typeof other !== "object" || !one || !other) return (one ?? null) === (other ?? null);
  const keys = Object.keys(one);
  if (Array.isArray(one) !== Array.isArray(other) || keys.length !== Object.keys(other).length) return false;
  return keys.every((key) => Object.hasOwn(other, key) && same(one[key], other[key]));
}

/** Whether `field` is one of `holders`, or inside one. @param {string} field @param {Iterable<string>} holders */
export function within(field, holders) {
  return [...holders].some((holder) => field === holder || field.startsWith(`${holder}.`));
}

/** Whether writing `field` changes any of `others`. @param {string} field @param {Iterable<string>} others */
export function overlaps(field, others) {
  return within(field, others) || [...others].some((other) => within(other, [field]));
}

/**
 * The smallest writes that give `state` these fields.
 * @param {Values} state @param {Fields} fields @param {string[]} whole fields that are never written in part
 * @returns {Fields}
 */
export function differences(state, fields, whole) {
  /** @type {Fields} */
  const found = {};
  for (const [field, value] of Object.entries(fields)) {
    const old = read(state, field);
    if (same(old, value)) continue;
    const onlyGrows = isObject(old) && isObject(value) && Object.keys(old).every((key) => Object.hasOwn(value, key));
    if (onlyGrows && !whole.includes(field)) {
      const inner = Object.entries(value).map(([key, part]) => [`${field}.${key}`, part]);
      Object.assign(found, differences(state, Object.fromEntries(inner), whole));
    } else found[field] = value;
  }
  return found;
}

/** Two drafts as one, so that neither is lost. @param {any} first @param {any} second */
export function joined(first, second) {
  if (Array.isArray(first)) return [...new Set([...first, ...second])];
  return [...new Set([first, second])].filter(Boolean).join("\n");
}
