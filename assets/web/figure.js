// A Plotly figure that reports clicks and zooms, follows its box's width, and downloads as PNG.
import { changed, make, saveFile } from "./dom.js";

const CONFIG = { displayModeBar: false, doubleClick: false, showTips: false };
let loading;

export const plotlyAddress = () => new URL("../plotly/plotly.min.js", import.meta.url);

/** Plotly is large, so it loads only when the first figure is drawn. */
function loadPlotly() {
  loading ??= window.Plotly
    ? Promise.resolve()
    : new Promise((onload, onerror) => {
        document.head.append(Object.assign(make("script"), { src: plotlyAddress(), onload, onerror }));
      });
  return loading;
}

export function figure(block, panel) {
  const plot = Object.assign(make("div"), { role: "img", ariaLabel: block.name });
  const save = Object.assign(make("button", "tg-png", "PNG"), { ariaLabel: `Download ${block.name} as PNG` });
  const element = make("div", "tg-figure", plot, save);
  let [width, inView, stale] = [0, false, true];

  // A figure that is out of sight waits until it is scrolled to, which keeps every click quick.
  const draw = async () => {
    await loadPlotly();
    if (!stale || !width || !(inView || !plot.on)) return;
    stale = false;
    const isNew = !plot.on;
    const { data, layout } = structuredClone(element.block);
    await Plotly.react(plot, data, { ...layout, width }, CONFIG);
    if (isNew) listen(plot, element, panel);
  };
  const resizing = new ResizeObserver(([{ contentRect }]) => {
    if (!element.isConnected) return dispose();
    const now = Math.floor(contentRect.width);
    if (!now || now === width) return;
    [width, stale] = [now, true];
    draw();
  });
  const scrolling = new IntersectionObserver((entries) => {
    inView = entries.at(-1).isIntersecting;
    draw();
  });
  const dispose = () => {
    resizing.disconnect();
    scrolling.disconnect();
    window.Plotly?.purge(plot);
  };
  resizing.observe(element);
  scrolling.observe(element);

  save.onclick = async () => {
    const { data, layout, name } = structuredClone(element.block);
    const onWhite = { data, layout: { ...layout, paper_bgcolor: "white" } };
    const address = await Plotly.toImage(onWhite, { format: "png", width, height: layout.height, scale: 2 });
    saveFile(`${name}.png`, await (await fetch(address)).blob());
  };
  element.update = (now) => {
    element.style.height = `${now.layout.height}px`;
    if (changed(element, "figure", now)) stale = true;
    draw();
  };
  return element;
}

function listen(plot, element, panel) {
  plot.on("plotly_click", ({ points: [point] }) => {
    const { x, y, rows, custom } = element.block.pick ?? {};
    const assign = {};
    if (x) assign[x] = Math.round(point.x);
    if (y) assign[y] = rows ? rows[Math.round(point.y)] : Math.round(point.y);
    if (point.customdata) custom?.forEach((field, index) => (assign[field] = point.customdata[index]));
    if (Object.keys(assign).length) panel.assign(assign);
  });
  plot.on("plotly_relayout", (change) => {
    if (!element.block.zoom || !Object.keys(change).some((name) => name.includes("range["))) return;
    const cells = ({ range }) => [Math.round(Math.min(...range)), Math.ceil(Math.max(...range) + 0.5)];
    const edges = [...cells(plot.layout.xaxis), ...cells(plot.layout.yaxis)];
    panel.assign({ [element.block.zoom]: edges.map((edge) => Math.max(0, edge)) });
  });
}
