// Draws a list of blocks into an element. What is already there is updated in place, so focus and scroll survive.
import { button, control, upload } from "./controls.js";
import { changed, make, setAttribute, setText, shadeColour } from "./dom.js";
import { figure } from "./figure.js";
import { heads } from "./heads.js";
import { strip } from "./strip.js";

export function render(parent, blocks, panel) {
  const counts = new Map();
  const existing = new Map([...parent.children].map((element) => [element.key, element]));
  const wanted = blocks.map((block) => {
    const name = [block.type, block.kind, block.style, block.name, block.field].join("/");
    counts.set(name, (counts.get(name) ?? 0) + 1);
    const key = `${name}/${counts.get(name)}`;
    const element = existing.get(key) ?? Object.assign(makers[block.type](block, panel), { key });
    existing.delete(key);
    return element;
  });
  for (const element of existing.values()) element.remove();
  wanted.forEach((element, index) => {
    if (parent.children[index] !== element) parent.insertBefore(element, parent.children[index] ?? null);
    element.block = blocks[index];
    element.update(blocks[index]);
  });
}

function box(block, panel) {
  const element = make("div", block.style.replace(/\S+/g, "tg-$&"));
  let following = true;
  element.onscroll = () => (following = element.scrollHeight - element.scrollTop - element.clientHeight < 40);
  element.update = ({ children, follow }) => {
    const grew = children.length > element.children.length;
    render(element, children, panel);
    if (follow && (following || grew)) element.scrollTop = element.scrollHeight;
  };
  return element;
}

function fold(block, panel) {
  const [title, body] = [make("summary"), make("div", "tg-stack")];
  const element = make("details", "tg-fold", title, body);
  title.onclick = (event) => {
    event.preventDefault();
    element.open = !element.open;
    panel.assign({ [block.field]: element.open });
  };
  element.update = (now) => {
    setText(title, now.title);
    element.open = Boolean(panel.value(now.field));
    render(body, now.children, panel);
  };
  return element;
}

function text(block) {
  const element = make(block.style === "title" ? "h3" : "p", block.style.replace(/\S+/g, "tg-$&"));
  if (block.style === "alert") element.role = "alert";
  element.update = (now) => setText(element, now.text);
  return element;
}

function link() {
  const element = Object.assign(make("a", "tg-button"), { target: "_blank", rel: "noopener" });
  element.update = ({ label, url }) => Object.assign(element, { textContent: label, href: url });
  return element;
}

function chip(block, panel) {
  const element = make(block.assign ? "button" : "span", "tg-token");
  element.onclick = () => element.block.assign && panel.assign(element.block.assign);
  element.update = ({ label, shade, hint }) => {
    setText(element, label);
    setAttribute(element, "title", hint);
    element.style.backgroundColor = shadeColour(shade);
  };
  return element;
}

function meter() {
  const [bar, label] = [make("i"), make("span")];
  const element = make("div", "tg-meter", bar, label);
  element.update = (now) => {
    bar.style.width = `${100 * now.fraction}%`;
    setText(label, now.label);
  };
  return element;
}

function table(block, panel) {
  const grid = make("table");
  const element = Object.assign(make("div", "tg-table", grid), { tabIndex: 0, role: "group", ariaLabel: block.name });
  const [head, body] = [grid.createTHead().insertRow(), grid.createTBody()];
  element.update = ({ header, rows, selected }) => {
    if (changed(element, "header", header)) head.replaceChildren(...header.map((name) => make("th", "", name)));
    while (body.rows.length > rows.length) body.deleteRow(-1);
    rows.forEach((cells, index) => {
      const row = body.rows[index] ?? body.insertRow();
      row.classList.toggle("tg-selected", index === selected);
      while (row.cells.length > cells.length) row.deleteCell(-1);
      cells.forEach((content, column) => {
        const cell = row.cells[column] ?? row.insertCell();
        const inner = typeof content === "string" ? { type: "text", style: "plain", text: content } : content;
        render(cell, [inner], panel);
      });
    });
  };
  return element;
}

function picture() {
  const [image, veil] = [make("img"), make("div", "tg-veil")];
  const element = make("div", "tg-picture", image, veil);
  element.update = ({ source, label, overlay = [] }) => {
    setAttribute(image, "src", source);
    image.alt = label;
    veil.style.gridTemplateColumns = `repeat(${overlay[0]?.length ?? 1}, 1fr)`;
    const cells = overlay.flat().map((shade) => {
      const cell = make("i");
      cell.style.opacity = 0.8 * (1 - shade / 100);
      return cell;
    });
    veil.replaceChildren(...cells);
  };
  return element;
}

const makers = { box, fold, text, link, chip, meter, table, picture, button, control, upload, strip, figure, heads };
