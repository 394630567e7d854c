// Buttons and inputs. An input shows the panel's own state, never the server's copy, so a late reply cannot undo typing.
import { changed, make, setAttribute, setText } from "./dom.js";

const TYPING_PAUSE_MS = 150;

export function button(block, panel) {
  const element = make("button", `tg-button ${block.style ? `tg-${block.style}` : ""}`);
  element.onclick = () => panel.press(element.block);
  element.update = ({ label, pressed, hint, action }) => {
    setText(element, label);
    setAttribute(element, "aria-pressed", pressed);
    setAttribute(element, "title", hint);
    element.classList.toggle("tg-acts", Boolean(action));
  };
  return element;
}

export function upload(block, panel) {
  const input = Object.assign(make("input"), { type: "file", multiple: true, accept: block.accept });
  const element = make("label", "tg-button tg-upload tg-acts", block.label, input);
  input.onchange = async () => {
    await panel.send([...input.files], element.block);
    input.value = "";
  };
  element.update = () => {};
  return element;
}

const numeric = {
  read: (input) => (Number.isFinite(input.valueAsNumber) ? input.valueAsNumber : null),
  write: (input, value) => (input.value = value ?? ""),
};
const textual = { read: (input) => input.value, write: numeric.write };
const kinds = {
  text: { tag: "input", type: "text", ...textual },
  textarea: { tag: "textarea", ...textual },
  number: { tag: "input", type: "number", ...numeric },
  slider: { tag: "input", type: "range", ...numeric },
  check: { tag: "input", type: "checkbox", read: (input) => input.checked, write: (input, on) => (input.checked = on) },
  select: {
    tag: "select",
    read: (input, { options }) => options[input.selectedIndex][0],
    write: (input, value, { options, fallback }) => {
      const place = (wanted) => options.findIndex(([own]) => own === wanted);
      input.selectedIndex = Math.max(0, place(value) >= 0 ? place(value) : place(fallback));
    },
  },
};

export function control(block, panel) {
  const kind = kinds[block.kind];
  const [input, label, output] = [make(kind.tag), make("span"), make("output")];
  if (kind.type) input.type = kind.type;
  const element = make("label", `tg-control tg-is-${block.kind}`, label, input);
  if (block.kind === "slider") element.append(output);
  const isTyped = ["text", "textarea", "number"].includes(block.kind);

  input.oninput = () => {
    const now = element.block;
    const value = kind.read(input, now);
    changed(element, "value", value);
    output.textContent = value;
    const assign = { ...now.assign, [now.field]: value };
    if (now.on_change) panel.press({ assign, action: now.on_change });
    else panel.assign(assign, isTyped ? TYPING_PAUSE_MS : 0);
  };
  input.onkeydown = (event) => {
    if (event.key !== "Enter" || event.shiftKey || event.isComposing || !element.block.submit) return;
    event.preventDefault();
    panel.press({ action: element.block.submit });
  };
  input.onblur = () => element.update(element.block);

  element.update = (now) => {
    setText(label, now.bare ? "" : now.label);
    setAttribute(input, "aria-label", now.label);
    setAttribute(element, "title", now.hint);
    for (const name of ["min", "max", "step", "placeholder", "maxlength"]) setAttribute(input, name, now[name]);
    if (block.kind === "textarea") input.style.minHeight = `${1.4 * (now.rows ?? 1) + 1.15}em`;
    if (now.options && changed(element, "options", now.options)) {
      input.replaceChildren(...now.options.map(([, name]) => make("option", "", name)));
      delete element.seen.value;
    }
    const own = panel.value(now.field);
    const isBeingCleared = isTyped && own === null && document.activeElement === input;
    const value = own ?? now.fallback ?? null;
    if (!isBeingCleared && changed(element, "value", value)) kind.write(input, value, now);
    output.textContent = value;
  };
  return element;
}
