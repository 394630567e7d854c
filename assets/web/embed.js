// For a page that embeds Tokenglass: keeps each of its iframes as tall as its content. It is not a module.

addEventListener("message", ({ source, data }) => {
  const frame = [...document.querySelectorAll("iframe")].find(({ contentWindow }) => contentWindow === source);
  if (frame && Number.isFinite(data?.tokenglassHeight)) frame.style.height = `${data.tokenglassHeight}px`;
});

// A frame may have loaded before this script.
for (const frame of document.querySelectorAll("iframe[src*='embed=1']")) {
  /** @type {HTMLIFrameElement} */ (frame).contentWindow?.postMessage("tokenglass-height", "*");
}
