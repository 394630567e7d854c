// The body of each panel's `js_on_load`: Gradio supplies element, props, trigger, watch, server and upload.
// In another site's page, the component's `src` or `space` says where the app is; Gradio then notes it in its config.
const isEmbedded = element.closest("gradio-app")?.matches("[src], [space], [host]");
const address = new URL(isEmbedded ? window.gradio_config.root : location.href);
const root = new URL(address.pathname.replace(/\/?$/, "/"), address.origin);
const host = {
  server,
  upload,
  act: (event) => trigger("act", event),
  navigate: (tab) => trigger("navigate", tab),
};
const mounted = import(new URL("tokenglass/web/page.js", root)).then((page) =>
  page.mount(element.querySelector(".tg"), host),
);
watch("value", () => {
  const frame = JSON.parse(props.value);
  mounted.then((panel) => panel.receive(frame));
});
