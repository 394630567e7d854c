// A Plotly figure that reports clicks and zooms, follows its box's width, and downloads as PNG.
/** @import { Fields, Figure, Part, Surface, Values } from "./types.js" */
import { changeDetector, make, saveFile } from "./dom.js";

const UNSEEN_DELAY_MS = 1500;
const CONFIG = { displayModeBar: false, doubleClick: false, showTips: false };
/** @type {Promise<unknown> | undefined} */
let loading;

export const plotlyAddress = () => new URL("../plotly/plotly.min.js", import.meta.url);

/** @returns {any} */
const plotly = () => Reflect.get(window, "Plotly");

/** Plotly is large, so it loads only when the first figure is drawn. */
function loadPlotly() {
  loading ??= plotly()
    ? Promise.resolve()
    : new Promise((onload, onerror) => {
        document.head.append(Object.assign(make("script"), { src: plotlyAddress(), onload, onerror }));
      });
  return loading;
}

/** @param {Figure} block @param {Surface} surface @returns {Part<Figure>} */
export function figure(block, surface) {
  const plot = Object.assign(make("div"), { role: "img", ariaLabel: block.name });
  const save = Object.assign(make("button", "tg-png", "PNG"), { ariaLabel: `Download ${block.name} as PNG` });
  const element = make("div", "tg-figure", plot, save);
  const [dataHasChanged, frameHasChanged, shapesHaveChanged] = [changeDetector(), changeDetector(), changeDetector()];
  let [width, inView, isStale, isNew, hasOldShapes] = [0, false, true, true, false];

  /** @type {ReturnType<typeof setTimeout> | undefined} */
  let later;

  // A figure that is out of sight waits until it is scrolled to or the page rests, which keeps every click quick.
  const draw = async (hasWaited = false) => {
    await loadPlotly();
    clearTimeout(later);
    if (!(isStale || hasOldShapes) || !width || !element.isConnected) return;
    if (!(inView || isNew || hasWaited)) {
      later = setTimeout(draw, UNSEEN_DELAY_MS, true);
      return;
    }
    const [needsListeners, onlyShapes] = [isNew, !isStale];
    [isStale, isNew, hasOldShapes] = [false, false, false];
    if (onlyShapes) return plotly().relayout(plot, { shapes: structuredClone(block.layout.shapes) });
    const { data, layout } = structuredClone(block);
    await plotly().react(plot, data, { ...layout, width }, CONFIG);
    if (needsListeners && element.isConnected) listen(plot, () => block, surface);
  };
  const resizing = new ResizeObserver(([{ contentRect }]) => {
    const now = Math.floor(contentRect.width);
    if (!element.isConnected) dispose();
    else if (now && now !== width) {
      [width, isStale] = [now, true];
      draw();
    }
  });
  const scrolling = new IntersectionObserver((entries) => {
    inView = entries[entries.length - 1].isIntersecting;
    draw();
  });
  const dispose = () => {
    resizing.disconnect();
    scrolling.disconnect();
    plotly()?.purge(plot);
  };
  resizing.observe(element);
  scrolling.observe(element);

  save.onclick = async () => {
    await loadPlotly();
    const { data, layout, name } = structuredClone(block);
    const onWhite = { data, layout: { ...layout, paper_bgcolor: "white" } };
    const address = await plotly().toImage(onWhite, { format: "png", width, height: layout.height, scale: 2 });
    saveFile(`${name}.png`, await (await fetch(address)).blob());
  };
  const update = (/** @type {Figure} */ now) => {
    block = now;
    element.style.height = `${now.layout.height}px`;
    const { shapes, ...frame } = now.layout;
    if ([dataHasChanged(now.data), frameHasChanged(frame)].includes(true)) isStale = true;
    if (shapesHaveChanged(shapes)) hasOldShapes = true;
    draw();
  };
  return { element, update };
}

/** @param {any} plot @param {() => Figure} current @param {Surface} surface */
function listen(plot, current, surface) {
  plot.on("plotly_click", (/** @type {Values} */ { points: [point] }) => {
    const { x, y, rows, custom = [], action } = current().pick ?? {};
    if (action) surface.press({ action, args: { x: point.x, y: point.y } });
    /** @type {Fields} */
    const assign = {};
    if (x) assign[x] = Math.round(point.x);
    if (y) assign[y] = rows ? rows[Math.round(point.y)] : Math.round(point.y);
    if (point.customdata) for (const [index, field] of custom.entries()) assign[field] = point.customdata[index];
    if (Object.keys(assign).length) surface.assign(assign);
  });
  plot.on("plotly_relayout", (/** @type {Values} */ change) => {
    const { zoom } = current();
    if (!zoom || !Object.keys(change).some((name) => name.includes("range["))) return;
    /** @param {{range: number[]}} axis */
    const cells = ({ range }) => [Math.round(Math.min(...range)), Math.ceil(Math.max(...range) + 0.5)];
    const edges = [...cells(plot.layout.xaxis), ...cells(plot.layout.yaxis)];
    surface.assign({ ...zoom.assign, [zoom.field]: edges.map((edge) => Math.max(0, edge)) });
  });
}
