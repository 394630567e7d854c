// A tab's state is plain JSON, and a field is a dotted path into it.

export function read(state, field) {
  return field.split(".").reduce((value, name) => value?.[name], state) ?? null;
}

export function write(state, field, value) {
  const names = field.split(".");
  const last = names.pop();
  names.reduce((parent, name) => (parent[name] ??= {}), state)[last] = structuredClone(value);
}

/** The entries of `after` that `before` does not have, or has with another value. */
export function differences(before, after) {
  const differs = ([name, value]) => JSON.stringify(before[name]) !== JSON.stringify(value);
  return Object.fromEntries(Object.entries(after).filter(differs));
}
