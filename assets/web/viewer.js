// Draws a view that was saved as an offline page. Figures still answer the pointer; nothing asks a server.
import { make } from "./dom.js";
import { render } from "./render.js";
import { read } from "./state.js";

const { state, view } = JSON.parse(document.getElementById("view").textContent);
const body = make("div", "tg-stack");
document.body.append(make("div", "tg", make("p", "tg-caption", "A saved Tokenglass view."), body));
render(body, view, { value: (field) => read(state, field), assign() {}, press() {} });
for (const input of document.querySelectorAll("input, select, textarea")) input.disabled = true;
