// Tells of a running job, beside the button that started it, with its Stop.
/** @import { Progress } from "./types.js" */

import { make, setText } from "./dom.js";

const ANNOUNCING_MS = 4000;

/** @param {() => void} onStop */
export function statusBar(onStop) {
  const stop = Object.assign(make("button", "tg-button", "Stop"), { onclick: onStop });
  const [message, bar] = [make("span"), Object.assign(make("progress"), { ariaLabel: "Progress" })];
  const shown = Object.assign(make("div", "tg-status", bar, message, stop), { hidden: true });
  // Always there, as a screen reader does not announce a region that has just appeared.
  const voice = Object.assign(make("span", "tg-unseen"), { role: "status" });
  /** @type {ReturnType<typeof setInterval> | undefined} */
  let announcing;
  return {
    parts: [shown, voice],
    /** Under the button, or else at the top. @param {HTMLElement} panel @param {Element | null} pressed */
    place(panel, pressed) {
      const [whole, near] = [panel.getBoundingClientRect(), pressed?.isConnected && pressed.getBoundingClientRect()];
      const isLeft = near && near.left - whole.left < whole.width / 2;
      const left = near ? Math.max(0, Math.min(near.left - whole.left, whole.width - 360)) : 0;
      const right = near ? Math.max(0, Math.min(whole.right - near.right, whole.width - 360)) : 0;
      const top = near ? near.bottom - whole.top + 4 : Math.max(0, -whole.top);
      shown.style.inset = `${top}px ${isLeft ? "auto" : `${right}px`} auto ${isLeft ? `${left}px` : "auto"}`;
      shown.style.flexDirection = isLeft ? "row-reverse" : "row";
    },
    /** @param {Progress | null} progress */
    show(progress) {
      if (!progress && !shown.hidden) {
        clearInterval(announcing);
        setText(voice, "Finished");
      } else if (progress && shown.hidden) {
        setText(voice, progress.message);
        announcing = setInterval(() => setText(voice, message.textContent ?? ""), ANNOUNCING_MS);
      }
      shown.hidden = !progress;
      setText(message, progress?.message ?? "");
      if (typeof progress?.fraction === "number") bar.value = progress.fraction;
      else bar.removeAttribute("value");
    },
  };
}
