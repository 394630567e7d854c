// One tab in the browser. It owns the state; the server draws it (`draw`) and runs actions on it (`act`).
import { commands } from "./commands.js";
import { make, setText } from "./dom.js";
import { render } from "./render.js";
import { differences, read, write } from "./state.js";

const SILENCE_MS = 3000;
const LOST = "The server did not answer: it may be restarting. Your input is kept; try again in a moment.";

export class Panel {
  view = [];
  host = null; // Gradio's side, once this tab has been shown
  waiting = { action: "open" }; // what to do then
  #running = null;
  #edits = 0;
  #drawing = false;
  #outdated = false;
  #timer = 0;
  #parts = null;

  constructor(name, state, page) {
    Object.assign(this, { name, state, page });
    // Every tab's `bar` is the same object.
    Object.defineProperty(state, "bar", { enumerable: true, get: () => page.bar, set: (bar) => (page.bar = bar) });
  }

  attach(element, host) {
    const stop = make("button", "tg-button", "Stop");
    stop.onclick = () => {
      if (this.#running) this.#running.next = null;
      this.#stop();
    };
    const [message, bar] = [Object.assign(make("span"), { role: "status" }), make("progress")];
    const status = Object.assign(make("div", "tg-status", bar, message, stop), { hidden: true });
    const [notices, body] = [make("div", "tg-stack tg-notices"), make("div", "tg-stack")];
    element.replaceChildren(...(this.name === "bar" ? [body, notices] : [notices, body]), status);
    this.#parts = { element, status, message, bar, notices, body };
    this.host = host;
    this.redraw();
    if (this.waiting) this.press(this.waiting);
    this.waiting = null;
  }

  get isIdle() {
    return Boolean(this.host) && !this.#running && !this.#drawing && !this.#outdated;
  }

  value(field) {
    return read(this.state, field);
  }

  assign(fields, pause = 0) {
    this.#edits += 1;
    this.#write(fields);
    this.#outdated = true;
    clearTimeout(this.#timer);
    if (pause) this.#timer = setTimeout(() => this.redraw(), pause);
    else this.redraw();
  }

  /** Does what a button block says. */
  press({ assign = {}, action, args = {}, command, goto }) {
    if (command) return commands[command](this, args);
    if (goto) return this.page.go(goto, assign);
    if (!action) return this.assign(assign);
    this.#write(assign);
    if (this.#running) {
      if (action === this.#running.action && this.name !== "bar") return undefined; // a double click
      this.#running.next = { action, args };
      // An example that is still being computed gives way; the visitor's own work is finished first.
      return this.#running.action === "open" || this.name === "bar" ? this.#stop() : undefined;
    }
    this.#running = { action, ticket: crypto.getRandomValues(new Uint32Array(4)).join("-"), patch: {} };
    this.#running.edits = this.#edits;
    if (action !== "open") this.notify([]);
    // A Space's frame is as tall as its content, so the top of it may be far out of sight.
    const pressed = window.parentIFrame ? document.activeElement.getBoundingClientRect().top : 0;
    this.#parts.status.style.top = `${Math.max(6, pressed - 56)}px`;
    this.#progress({ message: "Starting" });
    this.#watch(this.#running);
    return this.host.act({ state: structuredClone({ ...this.state }), action, args, ticket: this.#running.ticket });
  }

  async send(files, { action, limit }) {
    const large = files.find((file) => file.size > limit * 1e6);
    if (large) return this.say(`${large.name} is ${(large.size / 1e6).toFixed(1)} MB; the limit is ${limit} MB.`);
    if (!files.length) return undefined;
    try {
      const uploaded = await Promise.all(files.map((file) => this.host.upload(file)));
      return this.press({ action, args: { files: uploaded.map(({ path }) => ({ path })) } });
    } catch (error) {
      return this.say(`The upload failed: ${error.message}`);
    }
  }

  receive(frame) {
    const running = this.#running;
    if (!running || frame.ticket !== running.ticket) return;
    this.#watch(running);
    // A frame repeats all changes so far. Only new ones are applied, or they would undo the visitor's edits.
    this.#write(differences(running.patch, frame.patch ?? {}));
    running.patch = frame.patch ?? {};
    if (running.edits !== this.#edits) this.redraw();
    else if (frame.view) this.#show(frame.view, true);
    this.#progress(frame.progress);
    if (!frame.done) return;
    this.#running = null;
    if (frame.notice) this.notify(frame.notice);
    if (frame.goto) this.page.go(frame.goto.tab, frame.goto.assign, frame.goto.action);
    this.page.refreshOthers(this);
    if (running.next) this.press(running.next);
  }

  /** Gradio does not tell a component that its stream broke, so after a silence the server is asked. */
  #watch(running, wasUnknown = false) {
    clearTimeout(running.silence);
    running.silence = setTimeout(async () => {
      if (this.#running !== running) return;
      const reply = await this.host.server.running({ state: {}, ticket: running.ticket }).catch(() => null);
      if (this.#running !== running) return;
      // An action that has just ended is unknown too, while its last frame is on the way.
      if (reply?.running || (reply && !wasUnknown)) return this.#watch(running, !reply.running);
      this.#running = null;
      this.#progress(null);
      this.say(LOST);
    }, wasUnknown ? 4 * SILENCE_MS : SILENCE_MS);
  }

  /** One request at a time: changes made meanwhile are drawn together by the next. */
  async redraw() {
    this.#outdated = true;
    if (this.#drawing || !this.host) return;
    this.#drawing = true;
    while (this.#outdated) {
      this.#outdated = false;
      const { view } = await this.call("draw", { state: { ...this.state } });
      if (view) this.#show(view);
    }
    this.#drawing = false;
  }

  /** Calls a server function, and shows its notice if it has one. */
  async call(name, payload) {
    const reply = await this.host.server[name](payload).catch(() => null);
    if (!reply) this.say(LOST);
    else if (reply.notice) this.notify(reply.notice);
    return reply ?? {};
  }

  notify(blocks) {
    render(this.#parts.notices, blocks, this);
    if (blocks.length) this.#parts.notices.scrollIntoView({ block: "nearest" });
  }

  say(text) {
    this.notify([{ type: "box", style: "notice", children: [{ type: "text", style: "alert", text }] }]);
  }

  #write(fields) {
    for (const [field, value] of Object.entries(fields)) write(this.state, field, value);
    if (Object.keys(fields).some((field) => field.split(".")[0] === "bar")) this.page.refreshOthers(this, true);
  }

  #show(view, isFrame = false) {
    if (isFrame && this.#drawing) this.#outdated = true; // the answer on its way is older than this frame
    this.view = view;
    render(this.#parts.body, view, this);
  }

  #stop() {
    if (this.#running) this.call("stop", { state: {}, ticket: this.#running.ticket });
  }

  #progress(progress) {
    const { element, status, message, bar } = this.#parts;
    status.hidden = !progress;
    element.ariaBusy = Boolean(progress);
    setText(message, progress?.message ?? "");
    if (typeof progress?.fraction === "number") bar.value = progress.fraction;
    else bar.removeAttribute("value");
  }
}
