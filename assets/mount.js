// The body of each panel's `js_on_load`: Gradio supplies element, props, trigger, watch, server and upload.
// In another site's page, the component's `src` or `space` says where the app is.
const app = element.closest("gradio-app");
const space = app
  ?.getAttribute("space")
  ?.toLowerCase()
  .replace(/[^a-z0-9]/g, "-");
const address = new URL(app?.getAttribute("src") ?? (space ? `https://${space}.hf.space` : ""), location.href);
const root = new URL(address.pathname.replace(/\/?$/, "/"), address.origin);
const host = {
  server,
  upload,
  act: (event) => trigger("act", event),
};
// ui/framework/panel.py writes the bundle's address in.
const mounted = import(new URL("PAGE_BUNDLE", root)).then(({ modules }) =>
  modules["page.js"].mount(element.querySelector(".tg"), host),
);
watch("value", () => {
  const frame = JSON.parse(props.value);
  mounted.then((panel) => panel.receive(frame));
});
