// A text as tokens to click. It is one tab stop; the arrow keys move along it.
import { changed, make, setAttribute, shadeColour } from "./dom.js";

let count = 0;

export function strip(block, panel) {
  const element = Object.assign(make("div", "tg-strip"), { role: "listbox", ariaLabel: block.name, tabIndex: 0 });
  const name = `tg-strip-${count++}`;
  let tokens = [];
  let selected = null;

  const mark = (token) => {
    if (token === selected) return;
    selected?.removeAttribute("aria-selected");
    selected = token;
    setAttribute(element, "aria-activedescendant", token ? (token.id = `${name}-${token.position}`) : null);
    token?.setAttribute("aria-selected", "true");
    if (token) requestAnimationFrame(() => reveal(element, token));
  };
  const pick = (token) => {
    const { field, assign } = element.block;
    if (!field || token?.position === undefined) return;
    mark(token);
    panel.assign({ ...assign, [field]: token.position });
  };
  element.onclick = (event) => pick(event.target);
  element.onkeydown = (event) => {
    const at = selected?.position ?? -1;
    const next = { ArrowLeft: at - 1, ArrowRight: at + 1, Home: 0, End: tokens.length - 1 }[event.key];
    if (next === undefined) return;
    event.preventDefault();
    pick(tokens[next]);
  };

  element.update = (now) => {
    if (changed(element, "tokens", now.labels)) {
      tokens = now.labels.map((label, position) => Object.assign(make("span", "", label), { position, role: "option" }));
      const lines = document.createDocumentFragment();
      for (const token of tokens) lines.append(token, ...(token.textContent.endsWith("↵") ? [make("br")] : []));
      element.replaceChildren(lines);
    }
    element.classList.toggle("tg-tinted", Boolean(now.tinted));
    tokens.forEach((token, position) => {
      const [shade, marks] = [now.shades?.[position] ?? 0, now.marks[position]];
      if (token.shade !== shade) token.style.backgroundColor = shadeColour((token.shade = shade));
      if (token.marks !== marks) token.className = (token.marks = marks).replace(/\S+/g, "tg-$&");
    });
    mark(tokens[now.selected] ?? null);
  };
  return element;
}

/** Scrolls the strip, but never the page. */
function reveal(element, token) {
  const top = token.offsetTop - element.scrollTop;
  if (top < 0 || top + token.offsetHeight > element.clientHeight) {
    element.scrollTop = token.offsetTop - element.clientHeight / 2;
  }
}
