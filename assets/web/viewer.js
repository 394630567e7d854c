// Draws a view that was saved as an offline page. Figures still answer the pointer and download; nothing asks a server.

import { make } from "./dom.js";
import { render } from "./render.js";
import { learnTerms } from "./terms.js";

const { view, terms } = JSON.parse(document.getElementById("view")?.textContent ?? "{}");
const body = make("div", "tg-stack");
const remark = make("p", "tg-caption", "A saved Tokenglass view. It is a still: nothing here can be selected or run.");
document.body.append(make("main", "tg", remark, body));
learnTerms(terms);
render(body, view, {
  value: () => null,
  slot: () => [],
  messagesFor: () => [],
  can: () => true,
  assign() {},
  press() {},
  redraw() {},
  async send() {},
});
for (const cell of document.querySelectorAll(".tg-heads button")) cell.setAttribute("disabled", "");
