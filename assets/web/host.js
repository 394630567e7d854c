// What Gradio's own script does for a panel, in a page that has not loaded it: it speaks to Gradio's server.
/** @import { Frame, Host, Values } from "./types.js" */
import { appAddress } from "./address.js";
import { randomName } from "./visit.js";

const api = (/** @type {string} */ path) => new URL(`gradio_api/${path}`, appAddress());
const session_hash = randomName();

/** @param {string} path @param {Values | FormData} content */
async function post(path, content) {
  const json = { headers: { "Content-Type": "application/json" }, body: JSON.stringify(content) };
  const response = await fetch(api(path), {
    method: "POST",
    ...(content instanceof FormData ? { body: content } : json),
  });
  if (!response.ok) throw new Error(`The server answered with status ${response.status}.`);
  return response.json();
}

/**
 * A job has a session of its own, so its stream holds no other's frames. If the stream breaks, jobs.js notices.
 * @param {number} fn_index @param {Values} event @param {(frame: Frame) => void} receive
 */
async function run(fn_index, event, receive) {
  await post("queue/join", { fn_index, data: [], event_data: event, session_hash: event.ticket, simple_format: true });
  const stream = new EventSource(api(`queue/data?session_hash=${event.ticket}`));
  stream.onerror = () => stream.close();
  stream.onmessage = ({ data }) => {
    const { msg, output } = JSON.parse(data);
    if (msg === "process_completed") stream.close();
    if (typeof output?.data?.[0] === "string") receive(JSON.parse(output.data[0]));
  };
}

/**
 * @param {{component: number, act: number, calls: string[]}} panel as from `mount` in ui/framework/panel.py
 * @param {(frame: Frame) => void} receive @returns {Host}
 */
export function hostOf({ component, act, calls }, receive) {
  /** @param {string} fn_name @returns {Host["server"][string]} */
  const call = (fn_name) => (data) =>
    post("component_server", { component_id: component, fn_name, data, session_hash });
  return {
    server: Object.fromEntries(calls.map((name) => [name, call(name)])),
    act: (event) => run(act, event, receive).catch(reportError),
    async upload(file) {
      const form = new FormData();
      form.append("files", file);
      return { path: (await post("upload", form))[0] };
    },
  };
}
