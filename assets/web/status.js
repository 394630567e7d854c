// The floating line that tells of a running job, with its Stop button.
/** @import { Progress } from "./types.js" */
import { make, setText } from "./dom.js";

/** @param {() => void} onStop */
export function statusBar(onStop) {
  const stop = Object.assign(make("button", "tg-button", "Stop"), { onclick: onStop });
  const [message, bar] = [Object.assign(make("span"), { role: "status" }), make("progress")];
  const element = Object.assign(make("div", "tg-status", bar, message, stop), { hidden: true });
  return {
    element,

    /** A Space's frame is as tall as its content, so the top of it may be far out of sight. */
    place() {
      const pressed = "parentIFrame" in window ? (document.activeElement?.getBoundingClientRect().top ?? 0) : 0;
      element.style.top = `${Math.max(44, pressed - 56)}px`;
    },

    /** @param {Progress | null} progress */
    show(progress) {
      element.hidden = !progress;
      setText(message, progress?.message ?? "");
      if (typeof progress?.fraction === "number") bar.value = progress.fraction;
      else bar.removeAttribute("value");
    },
  };
}
