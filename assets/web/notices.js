// The notices that the browser makes by itself. The server's are in ui/framework/messages.py.
/** @import { Block, Notice } from "./types.js" */

/** @param {string} text @param {string} style @returns {Notice} */
export function noticeOf(text, style = "alert", frame = "notice") {
  /** @type {Block[]} */
  const children = [
    { type: "text", style, text },
    { type: "button", style: "quiet", label: "✕", hint: "Dismiss", command: "dismiss" },
  ];
  return { blocks: [{ type: "box", style: frame, children }] };
}

export const STOPPED = noticeOf("Stopped at your request.", "plain", "notice pinned");
export const CUT_OFF = noticeOf("The connection to the server broke during this job. Your input is kept; try again.");
export const LOST = noticeOf(
  "The server did not answer: it may be restarting. Your input is kept; try again in a moment.",
);
