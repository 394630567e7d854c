// One cause can spoil several cards, and the top bar too. Its message is shown once.

const NOTICES = ".tg-beside > .tg-notice, .tg-notices > .tg-notice";

/** A notice has the buttons, so it is the one that stays. @param {HTMLElement[]} panels those on screen */
export function hideRepeats(panels) {
  const all = (/** @type {string} */ selector) =>
    panels.flatMap((panel) => /** @type {HTMLElement[]} */ ([...panel.querySelectorAll(selector)]));
  const said = new Set();
  for (const message of [...all(NOTICES), ...all(".tg-failure")]) {
    const words = message.querySelector("p")?.textContent;
    // Two boxes can be wrong in the same way.
    const isAboutItsBox = message.matches(".tg-beside > *");
    message.style.display = said.has(words) && !isAboutItsBox ? "none" : "";
    said.add(words);
  }
}
