// Draws a view that was saved as an offline page. Figures still answer the pointer; nothing asks a server.
import { make } from "./dom.js";
import { read } from "./paths.js";
import { render } from "./render.js";

const { state, view, slots } = JSON.parse(document.getElementById("view")?.textContent ?? "{}");
const body = make("div", "tg-stack");
document.body.append(make("div", "tg", make("p", "tg-caption", "A saved Tokenglass view."), body));
render(body, view, {
  value: (field) => read(state, field),
  slot: (name) => slots[name] ?? [],
  messagesFor: () => [],
  can: () => false,
  assign() {},
  press() {},
  redraw() {},
  async send() {},
});
for (const input of document.querySelectorAll("input, select, textarea")) input.setAttribute("disabled", "");
