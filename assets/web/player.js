// A run to play: the replies change as the reward moves. It is drawn by hand, as Plotly is slow to load.
/** @import { Part, PlayedRow, Player, Surface } from "./types.js" */

import { changeDetector, drawing, make, setText } from "./dom.js";

const WHOLE_MS = 10_000;
const LONGEST_FRAME_MS = 1400;
const [WIDTH, HEIGHT, LEFT, RIGHT, TOP, BOTTOM] = [400, 220, 40, 10, 8, 22];

/** @param {Player} block @param {Surface} surface @returns {Part<Player>} */
export function player(block, surface) {
  const [rows, score, measure, step] = [make("div", "tg-answers"), make("strong"), make("span"), make("output")];
  const chart = drawing("svg", { viewBox: `0 0 ${WIDTH} ${HEIGHT}`, "aria-hidden": "true" });
  const slider = Object.assign(make("input"), { type: "range", max: "0", ariaLabel: "Training step" });
  const play = make("button", "tg-button");
  const hasChanged = changeDetector();
  /** @type {ReturnType<typeof setInterval> | undefined} */
  let timer;
  let isInView = false;
  let isNew = true;

  const isAtEnd = () => slider.value === slider.max;
  const show = (/** @type {number} */ at) => {
    const frame = block.frames[at];
    slider.valueAsNumber = at;
    slider.ariaValueText = frame.label;
    chart.replaceChildren(...curves(block, at));
    setText(score, frame.score);
    setText(
      measure,
      ` ${block.measure}${frame.check === undefined ? "" : `; the check gives ${frame.check.toFixed(2)}`}`,
    );
    setText(step, frame.label);
    rows.replaceChildren(...frame.rows.map(answer));
  };
  const pause = () => {
    clearInterval(timer);
    timer = undefined;
    setText(play, isAtEnd() && block.plays ? "Play again" : "Play");
  };
  const start = () => {
    if (isAtEnd()) show(0);
    setText(play, "Pause");
    const advance = () => {
      if (isInView && !isAtEnd()) show(slider.valueAsNumber + 1);
      if (isAtEnd() || !element.isConnected) pause();
    };
    timer = setInterval(advance, Math.min(LONGEST_FRAME_MS, WHOLE_MS / block.frames.length));
  };
  play.onclick = () => (timer ? pause() : start());
  slider.oninput = () => {
    show(slider.valueAsNumber);
    pause();
  };

  const figure = make("div", "tg-stack", make("p", "tg-score", score, measure), chart);
  const element = make("div", "tg-player", rows, figure, make("div", "tg-transport", play, slider, step));
  new IntersectionObserver((changes) => {
    isInView = changes[changes.length - 1].isIntersecting;
  }).observe(element);

  // A run that grows is followed, unless the visitor has gone back in it.
  const update = (/** @type {Player} */ now) => {
    if (!hasChanged(now)) return;
    const last = now.frames.length - 1;
    const at = isAtEnd() ? last : Math.min(slider.valueAsNumber, last);
    block = now;
    slider.max = String(last);
    show(at);
    if (isNew && now.plays && !surface.isStill && !matchMedia("(prefers-reduced-motion: reduce)").matches) start();
    else if (!timer) pause();
    isNew = false;
  };
  return { element, update };
}

/** @param {PlayedRow} row */
function answer({ prompt, when, reply, earlier, reward, is_right }) {
  const verdict =
    is_right === null
      ? Object.assign(make("span", "", reward), { role: "img", ariaLabel: `reward ${reward}` })
      : Object.assign(make("span", is_right ? "tg-right" : "tg-wrong", is_right ? "✓" : "✗"), {
          role: "img",
          ariaLabel: is_right ? "right" : "wrong",
        });
  const lines = Object.entries({ asked: prompt, earlier, now: reply }).map(([style, text]) =>
    Object.assign(make("p", `tg-${style}`, text), { title: text, dir: "auto" }),
  );
  lines[2].prepend(make("span", "tg-earlier", `${when}: `));
  return make("div", "tg-answer", ...lines, verdict);
}

/** The whole run faintly, and over it the part up to the frame `at`. @param {Player} block @param {number} at */
function curves({ frames, levels }, at) {
  const [first, last] = [frames[0], frames[frames.length - 1]];
  const [low, high] = [levels[0][0], levels[levels.length - 1][0]];
  const x = (/** @type {number} */ step) =>
    LEFT + ((WIDTH - LEFT - RIGHT) * (step - first.step)) / (last.step - first.step || 1);
  const y = (/** @type {number} */ value) => TOP + ((HEIGHT - TOP - BOTTOM) * (high - value)) / (high - low);
  /** @param {"reward" | "check"} name @param {number} end */
  const points = (name, end) =>
    frames
      .slice(0, end + 1)
      .flatMap(({ step, [name]: value }) => (value === undefined ? [] : `${x(step)},${y(value)}`))
      .join(" ");
  /** @param {number} left @param {number} top @param {string} anchor @param {string} text */
  const label = (left, top, anchor, text) => drawing("text", { x: left, y: top, "text-anchor": anchor }, text);
  return [
    ...levels.flatMap(([level, name]) => [
      drawing("line", { x1: LEFT, x2: WIDTH - RIGHT, y1: y(level), y2: y(level) }),
      label(LEFT - 6, y(level) + 4, "end", name),
    ]),
    label(LEFT, HEIGHT - 4, "start", first.label),
    label(WIDTH - RIGHT, HEIGHT - 4, "end", last.label),
    drawing("polyline", { points: points("reward", frames.length) }),
    drawing("polyline", { class: "tg-checked", points: points("check", at) }),
    ...(last.check === undefined
      ? []
      : [label(WIDTH - RIGHT, y(last.check) + (y(last.check) < 30 ? 16 : -10), "end", "check")]),
    drawing("polyline", { class: "tg-so-far", points: points("reward", at) }),
    drawing("circle", { r: 5, cx: x(frames[at].step), cy: y(frames[at].reward) }),
  ];
}
