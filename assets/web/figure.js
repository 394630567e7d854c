// A Plotly figure that reports clicks and zooms, can be walked by the arrow keys, and follows its box's width.
// Until Plotly has loaded, and where it is not wanted, the server's sketch stands in.
/** @import { Figure, Part, Surface, Values } from "./types.js" */
import { changeDetector, make, setAttribute } from "./dom.js";
import { choose, isPickedAlongX, walking, zoomTo } from "./picking.js";
import { sketched } from "./sketch.js";

const UNSEEN_DELAY_MS = 1500;
const REST_MS = 1000;
const SIGNS_OF_USE = ["pointermove", "click", "keydown", "input"];
const CONFIG = { displayModeBar: false, doubleClick: false, showTips: false };
/** @type {Promise<unknown> | undefined} */
let loading;

const plotlyAddress = () => new URL("../plotly/plotly.min.js", import.meta.url);

/** @returns {any} */
const plotly = () => Reflect.get(window, "Plotly");

/** Under a finger, a drag scrolls the page and does not zoom. */
const isTouched = () => matchMedia("(pointer: coarse)").matches;

/** @param {Surface} surface */
export const needsSketches = (surface) => !(surface.wantsPlotly && plotly());

/** @param {HTMLElement} element @param {Values} settings */
const loaded = (element, settings) =>
  new Promise((onload, onerror) => document.head.append(Object.assign(element, { ...settings, onload, onerror })));

/** Resolves once the visitor has done nothing for a while. */
async function rest() {
  const listening = new AbortController();
  await new Promise((resolve) => {
    let timer = setTimeout(resolve, REST_MS);
    const waitAnew = () => {
      clearTimeout(timer);
      timer = setTimeout(resolve, REST_MS);
    };
    for (const name of SIGNS_OF_USE) addEventListener(name, waitAnew, { capture: true, signal: listening.signal });
  });
  listening.abort();
}

/** Its start holds up the page for about a second, which should not fall between a visitor's clicks. */
async function loadPlotly() {
  if (plotly()) return;
  await loaded(make("link"), { rel: "preload", as: "script", href: plotlyAddress() });
  await rest();
  await loaded(make("script"), { src: plotlyAddress() });
}

/** @param {Figure} block @param {Surface} surface @returns {Part<Figure>} */
export function figure(block, surface) {
  const plot = Object.assign(make("div"), { role: "img", ariaLabel: block.name });
  const element = make("div", "tg-figure", plot);
  const walk = walking(() => block, surface);
  plot.onkeydown = walk.onKey;
  plot.onpointerdown = plot.onblur = walk.forget;
  const [dataHasChanged, frameHasChanged, shapesHaveChanged] = [changeDetector(), changeDetector(), changeDetector()];
  let [width, inView, isStale, isNew, hasOldShapes] = [0, false, true, true, false];

  /** @type {ReturnType<typeof setTimeout> | undefined} */
  let later;

  // A figure that is out of sight waits until it is scrolled to or the page rests, which keeps every click quick.
  const draw = async (hasWaited = false) => {
    if (!width || (block.sketch && !surface.wantsPlotly)) return;
    loading ??= loadPlotly();
    await loading;
    clearTimeout(later);
    if (!(isStale || hasOldShapes) || !element.isConnected) return;
    if (!(inView || isNew || hasWaited)) {
      later = setTimeout(draw, UNSEEN_DELAY_MS, true);
      return;
    }
    const [needsListeners, onlyShapes] = [isNew, !isStale];
    [isStale, isNew, hasOldShapes] = [false, false, false];
    if (onlyShapes) return plotly().relayout(plot, { shapes: structuredClone(block.layout.shapes) });
    const { data, layout } = structuredClone(block);
    const dragmode = isTouched() ? false : layout.dragmode;
    const reach = isPickedAlongX(block) ? { hovermode: "x", hoverdistance: -1 } : {};
    if (needsListeners) plot.replaceChildren();
    await plotly().react(plot, data, { ...layout, width, dragmode, ...reach }, CONFIG);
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

  const update = (/** @type {Figure} */ now) => {
    block = now;
    setAttribute(plot, "tabindex", now.pick ? 0 : null);
    setAttribute(plot, "aria-description", now.pick ? "The arrow keys move the selection." : null);
    element.style.minHeight = `${now.layout.height}px`;
    if (now.sketch && needsSketches(surface)) plot.replaceChildren(sketched(now, now.sketch, surface));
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
    choose(current().pick ?? {}, point, surface);
  });
  plot.on("plotly_relayout", (/** @type {Values} */ change) => {
    const { zoom } = current();
    if (!zoom || !Object.keys(change).some((name) => name.includes("range["))) return;
    zoomTo(zoom, plot.layout.xaxis.range, plot.layout.yaxis.range, surface);
  });
}
