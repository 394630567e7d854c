// The body of each panel's `js_on_load`: Gradio supplies element, props, trigger, watch, server and upload.
const root = new URL(location.pathname.replace(/\/?$/, "/"), location.origin);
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
