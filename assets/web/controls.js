// Buttons and inputs. An input shows the panel's own state, never the server's copy, so a late reply cannot undo typing.
/** @import { Button, Control, Part, Surface } from "./types.js" */
import { changeDetector, classes, make, setAttribute, setText } from "./dom.js";

/** The command of the button that was last clicked, if it had one. @type {string | undefined} */
let lastCommand;

/** @param {Button} block @param {Surface} surface @returns {Part<Button>} */
export function button(block, surface) {
  const element = make("button", classes(`button ${block.style ?? ""}`));
  element.onclick = (event) => {
    // The second click of a double click was aimed at what stood here before the first. Only Undo and Redo repeat.
    const isRepeat = block.command === lastCommand && (lastCommand === "undo" || lastCommand === "redo");
    if (event.detail > 1 && !isRepeat) return;
    lastCommand = block.command;
    surface.press(block);
    if (block.reveals) surface.reveal?.(block.reveals);
  };
  const update = (/** @type {Button} */ now) => {
    block = now;
    setText(element, now.label);
    setAttribute(
      element,
      "aria-pressed",
      now.command === "edges" ? Boolean(document.querySelector(".tg-edges")) : now.pressed,
    );
    setAttribute(element, "title", now.hint);
    // A sign needs a name, and so does a tool that every card has, such as "Share".
    const isNamedByHint =
      !/\w/.test(now.label) || (now.style === "tool" && now.hint?.toLowerCase().includes(now.label.toLowerCase()));
    setAttribute(element, "aria-label", isNamedByHint ? now.hint : null);
    element.disabled = Boolean(now.disabled) || (now.command !== undefined && !surface.can(now.command));
  };
  return { element, update };
}

/**
 * @typedef {object} Kind
 * @property {"input" | "textarea" | "select"} tag
 * @property {string} [type]
 * @property {(input: any, block: Control) => unknown} read
 * @property {(input: any, value: unknown, block: Control) => void} write
 */

/** @type {Kind["write"]} */
function writeValue(input, value) {
  input.value = value ?? "";
}

/** @type {Pick<Kind, "read" | "write">} */
const numeric = {
  read: (input) => (Number.isFinite(input.valueAsNumber) ? input.valueAsNumber : null),
  write: writeValue,
};
/** @type {Pick<Kind, "read" | "write">} */
const textual = { read: (input) => input.value, write: writeValue };
/** @type {Record<Control["kind"], Kind>} */
const kinds = {
  text: { tag: "input", type: "text", ...textual },
  textarea: { tag: "textarea", ...textual },
  number: { tag: "input", type: "number", ...numeric },
  slider: { tag: "input", type: "range", ...numeric },
  check: {
    tag: "input",
    type: "checkbox",
    read: (input) => input.checked,
    write(input, on) {
      input.checked = on;
    },
  },
  select: {
    tag: "select",
    read: (input, { options = [] }) => options[input.selectedIndex][0],
    write(input, value, { options = [], fallback }) {
      const place = (/** @type {unknown} */ wanted) => options.findIndex(([option]) => option === wanted);
      input.selectedIndex = Math.max(0, place(value) >= 0 ? place(value) : place(fallback));
    },
  },
};

/** @param {Control} block @param {Surface} surface @returns {Part<Control>} */
export function control(block, surface) {
  const kind = kinds[block.kind];
  const [input, label, output] = [make(kind.tag), make("span"), make("output")];
  setAttribute(input, "type", kind.type);
  if (block.kind.startsWith("text")) input.dir = "auto";
  const element = make("label", `tg-control tg-is-${block.kind}`, label, input);
  if (block.kind === "slider") element.append(output);
  const isTyped = ["text", "textarea", "number"].includes(block.kind);
  const optionsHaveChanged = changeDetector();

  input.oninput = () => {
    const assign = { ...block.assign, [block.field]: kind.read(input, block) };
    if (block.on_change) surface.press({ assign, action: block.on_change });
    else surface.assign(assign, isTyped || block.kind === "slider");
  };
  input.onkeydown = (event) => {
    if (event.key !== "Enter" || event.shiftKey || event.isComposing || !block.submit) return;
    event.preventDefault();
    if (!event.repeat) surface.press({ action: block.submit });
  };
  input.onblur = () => update(block);

  /** @param {Control} now */
  function update(now) {
    block = now;
    setText(label, now.bare ? "" : now.label);
    setAttribute(input, "aria-label", now.label);
    setAttribute(input, "aria-invalid", surface.messagesFor(now.field).length > 0 || null);
    setAttribute(element, "title", now.hint);
    for (const name of /** @type {const} */ (["min", "max", "step", "placeholder", "maxlength"])) {
      setAttribute(input, name, now[name]);
    }
    input.disabled = Boolean(now.disabled);
    if (now.kind === "textarea") input.style.minHeight = `${1.4 * (now.rows ?? 1) + 1.15}em`;
    if (now.kind === "select" && now.options && optionsHaveChanged(now.options)) {
      input.replaceChildren(...now.options.map(([, name]) => make("option", "", name)));
    }
    const held = now.disabled ? null : surface.value(now.field);
    const isBeingCleared = isTyped && held === null && document.activeElement === input;
    const value = (isBeingCleared ? null : (held ?? now.fallback)) ?? null;
    if (kind.read(input, now) !== value) kind.write(input, value, now);
    const stop = now.kind === "slider" ? now.options?.[Number(input.value)]?.[1] : undefined;
    setAttribute(input, "aria-valuetext", stop);
    setText(output, stop ?? String(value));
  }
  return { element, update };
}
