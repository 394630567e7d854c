// Starts the page in an embed, which does without Gradio's megabytes of script. ui/server/light_page.py serves it.
import { hostOf } from "./host.js";
import { mount } from "./page.js";

const theme = new URLSearchParams(location.search).get("__theme");
const dark = matchMedia("(prefers-color-scheme: dark)");
const followTheme = () =>
  document.body.classList.toggle("dark", theme === "dark" || (theme !== "light" && dark.matches));
followTheme();
dark.onchange = followTheme;

for (const element of /** @type {NodeListOf<HTMLElement>} */ (document.querySelectorAll(".tg[data-host]"))) {
  const host = hostOf(JSON.parse(element.dataset.host ?? ""), async (frame) => (await mounted).receive(frame));
  const mounted = mount(element, host);
}
