// A recorded run to play: the replies change as the reward climbs. It is drawn by hand, as Plotly is slow to load.
/** @import { Part, Player } from "./types.js" */

import { drawing, make, setText } from "./dom.js";

const FRAME_MS = 650;
const [WIDTH, HEIGHT, LEFT, BOTTOM] = [400, 170, 40, 22];

/** @param {Player} block @returns {Part<Player>} */
export function player({ frames, measure }) {
  const last = frames.length - 1;
  const point = (/** @type {number} */ at) => [
    LEFT + ((WIDTH - LEFT - 10) * frames[at].step) / frames[last].step,
    8 + (HEIGHT - BOTTOM - 8) * (1 - frames[at].reward),
  ];
  const line = (/** @type {number} */ end) =>
    frames
      .slice(0, end + 1)
      .map((_, at) => point(at))
      .join(" ");
  const [curve, dot] = [drawing("polyline", { class: "tg-so-far" }), drawing("circle", { r: 5 })];
  const chart = drawing(
    "svg",
    { viewBox: `0 0 ${WIDTH} ${HEIGHT}`, "aria-hidden": "true" },
    ...axes(frames[last].step),
  );
  chart.append(drawing("polyline", { points: line(last) }), curve, dot);
  const [rows, score, step] = [make("div", "tg-answers"), make("strong"), make("output")];
  const slider = Object.assign(make("input"), { type: "range", max: last, value: 0, ariaLabel: "Training step" });
  const play = make("button", "tg-button");
  /** @type {ReturnType<typeof setInterval> | undefined} */
  let timer;
  let isInView = false;

  const show = (/** @type {number} */ at) => {
    const [frame, [x, y]] = [frames[at], point(at)];
    slider.valueAsNumber = at;
    curve.setAttribute("points", line(at));
    dot.setAttribute("transform", `translate(${x} ${y})`);
    setText(score, frame.score);
    setText(step, `step ${frame.step}`);
    rows.replaceChildren(...frame.rows.map(answer));
  };
  const pause = () => {
    clearInterval(timer);
    timer = undefined;
    setText(play, slider.valueAsNumber === last ? "Play again" : "Play");
  };
  const start = () => {
    if (slider.valueAsNumber === last) show(0);
    setText(play, "Pause");
    timer = setInterval(() => {
      if (isInView) show(slider.valueAsNumber + 1);
      if (slider.valueAsNumber === last || !element.isConnected) pause();
    }, FRAME_MS);
  };
  play.onclick = () => (timer ? pause() : start());
  slider.oninput = () => {
    show(slider.valueAsNumber);
    pause();
  };

  const figure = make("div", "tg-stack", make("p", "tg-score", score, ` ${measure}`), chart);
  const element = make("div", "tg-player", rows, figure, make("div", "tg-transport", play, slider, step));
  new IntersectionObserver((changes) => {
    isInView = changes[changes.length - 1].isIntersecting;
  }).observe(element);
  show(0);
  if (matchMedia("(prefers-reduced-motion: reduce)").matches) pause();
  else start();
  return { element, update() {} };
}

/** @param {Record<string, any>} row */
function answer({ prompt, reply, is_right }) {
  const verdict = Object.assign(make("span", is_right ? "tg-right" : "tg-wrong", is_right ? "✓" : "✗"), {
    role: "img",
    ariaLabel: is_right ? "right" : "wrong",
  });
  return make("div", "tg-answer", make("p", "tg-caption", prompt), make("p", "", reply), verdict);
}

/** @param {number} steps */
function axes(steps) {
  const levels = [0, 0.5, 1].flatMap((level) => {
    const y = 8 + (HEIGHT - BOTTOM - 8) * (1 - level);
    const label = drawing("text", { x: LEFT - 6, y: y + 4, "text-anchor": "end" }, `${100 * level}%`);
    return [drawing("line", { x1: LEFT, x2: WIDTH - 10, y1: y, y2: y }), label];
  });
  return [
    ...levels,
    drawing("text", { x: LEFT, y: HEIGHT - 4 }, "untrained"),
    drawing("text", { x: WIDTH - 10, y: HEIGHT - 4, "text-anchor": "end" }, `after ${steps} steps`),
  ];
}
