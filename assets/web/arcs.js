// Arcs above a text, from the selected token to those that it looks at most.

import { drawing } from "./dom.js";

const MOST_RISE_EM = 2.1;

/**
 * @param {Element} sky the drawing that they are for
 * @param {HTMLElement} from @param {[HTMLElement, number][]} targets each with its share of the strongest
 */
export function arcs(sky, from, targets) {
  const origin = sky.getBoundingClientRect();
  const top = (/** @type {HTMLElement} */ token) => {
    const box = [...token.getClientRects()].at(-1) ?? origin; // a token's leading space may end the line before
    return [Math.round(box.left + box.width / 2 - origin.left), Math.round(box.top - origin.top)];
  };
  const [x, y] = top(from);
  const em = Number.parseFloat(getComputedStyle(from).fontSize);
  const thickness = em / 16;
  return targets.flatMap(([token, share]) => {
    const [endX, endY] = top(token);
    const peak = Math.min(y, endY) - Math.min(MOST_RISE_EM * em, 0.6 * em + Math.abs(x - endX) / 9);
    const opacity = 0.3 + 0.6 * share;
    const d = `M${x},${y} C${x},${peak} ${endX},${peak} ${endX},${endY}`;
    return [
      drawing("path", { d, opacity, "stroke-width": (1 + 2.5 * share) * thickness }),
      drawing("circle", { cx: endX, cy: endY, r: (2 + 1.5 * share) * thickness, opacity }),
    ];
  });
}
