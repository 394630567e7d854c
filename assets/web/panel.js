// One tab in the browser. It joins the tab's state, its jobs and its element; the server draws the state as blocks.
/** @import { Page } from "./page.js" */
/** @import { TabState } from "./tab_state.js" */
/** @import { Block, Chosen, Fields, Frame, Goto, Host, Notice, Press, Upload, Values } from "./types.js" */
import { canRun, commands } from "./commands.js";
import { deliver, make } from "./dom.js";
import { needsSketches } from "./figure.js";
import { Jobs } from "./jobs.js";
import { CUT_OFF, LOST, noticeOf, STOPPED } from "./notices.js";
import { overlaps, same } from "./paths.js";
import { holdsControl, render } from "./render.js";
import { Savings } from "./savings.js";
import { statusBar } from "./status.js";

const TYPING_PAUSE_MS = 150;
const MOST_TRIES = 3;
const ASKING_AGAIN_MS = 4000;

export class Panel {
  /** @type {Block[]} */
  view = [];
  /** @type {Record<string, Block[]>} */
  slots = {};
  /** Messages on wrong values, by field. @type {Record<string, Block[]>} */
  problems = {};
  /** @type {Notice | null} */
  notice = null;
  /** Gradio's side, once this tab has been shown. @type {Host | null} */
  host = null;
  /** @type {HTMLElement} */
  element = make("div");
  /** What an embed shows alone: `Excerpt` in ui/framework/excerpts.py. @type {Values} */
  excerpt = { card: null };
  /** The card to scroll to, once it is there. @type {string | null} */
  #wanted = null;
  /** @type {Element | null} */
  #pressed = null;
  /** What must be asked of the server next. @type {"draw" | "hints" | null} */
  #due = "draw";
  #isDrawing = false;
  #isTyping = false;
  /** Whether the server answered the last call. */
  #isInTouch = true;
  #hasPressedStop = false;
  /** Told when no job is left. @type {(() => void)[]} */
  #onRest = [];
  /** The model and adapters, which a notice may be about. @type {unknown} */
  #policy;
  #quickActions = Promise.resolve();
  #quickCount = 0;
  /** @type {ReturnType<typeof setTimeout> | undefined} */
  #pause;
  #notices = make("div", "tg-stack tg-notices");
  #body = make("div", "tg-stack");
  #status = statusBar(() => this.stop());
  #savings = new Savings();
  #jobs;

  /** @param {string} name @param {TabState} state @param {Page} page */
  constructor(name, state, page) {
    this.name = name;
    this.state = state;
    this.page = page;
    this.#jobs = new Jobs(state, {
      start: (event) => this.#start(event),
      ask: (call, payload) => this.#ask(call, payload),
      onProgress: () => this.#showProgress(),
      onGrowth: () => this.redraw(),
      onEnd: (notice, goto) => this.#afterAction(notice, goto),
      onLost: () => (this.#isInTouch ? this.notify(CUT_OFF) : this.#sayLost()),
    });
    this.#policy = structuredClone(state.value("bar"));
    state.onChange = (fields) => this.#changed(fields);
  }

  /** @param {HTMLElement} element @param {Host} host */
  attach(element, host) {
    const parts = this.name === "bar" ? [this.#body, this.#notices] : [this.#notices, this.#body];
    element.replaceChildren(...parts, ...this.#status.parts);
    this.element = element;
    this.host = host;
    element.addEventListener("click", (event) => this.#notePress(event), true);
    element.addEventListener("keydown", (event) => this.#notePress(event), true);
    new ResizeObserver(() => this.#refresh()).observe(element); // a hidden tab catches up when it is shown
    this.#refresh();
    this.#jobs.open();
  }

  get isShown() {
    // The first needs no layout, but Safari has it only from 17.4 on.
    return this.element.checkVisibility?.() ?? Boolean(this.element.offsetParent);
  }

  get wantsPlotly() {
    return !this.page.isEmbed;
  }

  get isDrawn() {
    return Boolean(this.host) && !this.#due && !this.#isDrawing && !this.#quickCount;
  }

  get isIdle() {
    return this.isDrawn && !this.#jobs.progress;
  }

  /** @param {string} field */
  value(field) {
    return this.state.value(field);
  }

  /** @param {string} name */
  slot(name) {
    if (name === "keeping") return this.page.keeper?.blocks ?? [];
    return this.slots[name] ?? [];
  }

  /** @param {string} field */
  messagesFor(field) {
    return this.notice?.field === field ? this.notice.blocks : (this.problems[field] ?? []);
  }

  /** @param {string} command */
  can(command) {
    return canRun(this.page, command);
  }

  /** @param {Fields} fields */
  assign(fields, gradual = false) {
    const about = this.notice?.field;
    const mayMend = (/** @type {string} */ field) =>
      (about && overlaps(field, [about])) || !(this.state.isDraft(field) || this.state.isView(field));
    if (Object.keys(fields).some(mayMend)) this.notice = null;
    this.#isTyping = gradual && document.activeElement?.matches("textarea, [type=text], [type=number]") === true;
    this.state.assign(fields, gradual);
    this.#isTyping = false;
    if (!Object.keys(fields).every((field) => this.state.isView(field))) this.page.workedIn(this);
  }

  /** Ends this tab's jobs. @returns {Promise<void>} once they have ended */
  stop() {
    this.#hasPressedStop = Boolean(this.#jobs.progress);
    return new Promise((resolve) => {
      this.#onRest.push(resolve);
      this.#jobs.stop();
    });
  }

  /** @param {Press} press */
  press(press) {
    const { assign, action, args = {}, command } = press;
    if (assign) this.assign(assign);
    if (command === "keeping") this.page.keeper?.press(args);
    else if (command) commands[command](this, args);
    if (!action) return;
    if (action !== "open") {
      this.notify(null);
      this.page.workedIn(this);
    }
    if (action === "open" || this.state.rules.actions[action].job) this.#jobs.add(press);
    else this.#inTurn(() => this.#runQuick(press));
  }

  /** @param {Chosen[]} chosen @param {Upload} upload */
  send(chosen, { action, args, limit }) {
    return this.#inTurn(async () => {
      const megabytes = chosen.reduce((sum, { file }) => sum + file.size, 0) / 1e6;
      const large = chosen.find(({ file }) => file.size > limit * 1e6)?.file;
      if (!chosen.length) return this.say("The folder holds no file of a kind that can be read here.");
      if (large) return this.say(`${large.name} is ${(large.size / 1e6).toFixed(1)} MB; the limit is ${limit} MB.`);
      if (chosen.some(({ place }) => place) && megabytes > limit) {
        return this.say(`The folder's files are ${megabytes.toFixed(1)} MB; the limit is ${limit} MB.`);
      }
      if (megabytes > 5 || chosen.length > 20) this.say(`Uploading ${megabytes.toFixed(1)} MB…`, "plain");
      try {
        const uploaded = await Promise.all(chosen.map(({ file }) => this.host?.upload(file)));
        const files = uploaded.map((file, index) => ({ path: file?.path, place: chosen[index].place }));
        this.press({ action, args: { ...args, files } });
      } catch (error) {
        this.say(`The upload failed: ${/** @type {Error} */ (error).message}`);
      }
    });
  }

  /** @param {Frame} frame */
  receive(frame) {
    if (frame.file) deliver(frame.file);
    this.#jobs.receive(frame);
  }

  /** @param {string | null} card @param {Values} more the rest of an excerpt */
  showOnly(card, more = {}) {
    const excerpt = { ...more, card };
    if (same(excerpt, this.excerpt)) return;
    this.excerpt = excerpt;
    this.view = [];
    this.paint();
    this.redraw();
  }

  /** @param {string} card */
  reveal(card) {
    this.#wanted = card;
    this.paint();
  }

  redraw() {
    this.#due = "draw";
    this.#refresh();
  }

  /**
   * Calls a server function, and shows its notice if it has one.
   * @param {string} name @param {Values} payload @returns {Promise<Values>} its reply, with `hasFailed`
   */
  async call(name, payload) {
    if (!this.#fits(payload)) return { hasFailed: true };
    const reply = await this.#ask(name, payload);
    if (!reply) this.#sayLost();
    else if (reply.notice) this.notify(reply.notice);
    else if (reply.file) deliver(reply.file);
    return { ...reply, hasFailed: !reply || Boolean(reply.notice) };
  }

  /** @param {Notice | null} notice */
  notify(notice) {
    this.notice = notice;
    this.paint();
    const shown = this.#notices.firstElementChild ?? this.#body.querySelector(".tg-beside");
    if (notice && this.isShown) shown?.scrollIntoView({ block: "nearest" });
  }

  /** @param {string} text */
  say(text, style = "alert") {
    this.notify(noticeOf(text, style));
  }

  /** Brings the element into line with the last drawing and with the state as it is now. */
  paint() {
    const { notice } = this;
    const standsBeside = notice?.field && holdsControl(this.view, notice.field);
    render(this.#notices, notice && !standsBeside ? notice.blocks : [], this);
    render(this.#body, this.view, this);
    this.page.hideRepeats();
    const wanted = this.#wanted && this.#body.querySelector(`[data-card="${this.#wanted}"]`);
    if (!wanted) return;
    this.#wanted = null;
    wanted.scrollIntoView({ block: "start" });
  }

  /** @param {string[]} fields */
  #changed(fields) {
    this.#jobs.dropAbandoned();
    if (this.name !== "bar" && !same(this.#policy, this.value("bar"))) {
      this.#policy = structuredClone(this.value("bar"));
      this.notice = null;
    }
    if (!fields.every((field) => this.state.isDraft(field))) this.#due = "draw";
    else this.#due ??= "hints";
    if (this.isShown) this.paint();
    this.page.changed();
    clearTimeout(this.#pause);
    if (this.#isTyping) this.#pause = setTimeout(() => this.#refresh(), TYPING_PAUSE_MS);
    else this.#refresh();
  }

  /** One request at a time: changes made meanwhile are drawn together by the next. */
  async #refresh() {
    if (this.#isDrawing || !this.host) return;
    this.#isDrawing = true;
    await null; // so are the changes of one press
    try {
      while (this.#due && this.isShown) {
        const call = this.#due;
        this.#due = null;
        const known = call === "draw" ? this.#savings.known : undefined;
        const { view, slots, problems } = await this.call(call, {
          state: this.state.values,
          visit: this.page.visit,
          known,
          ...this.excerpt,
          sketches: needsSketches(this),
        });
        if (view) this.view = this.#savings.restored(view);
        if (slots) Object.assign(this, { slots, problems });
        this.paint();
      }
    } finally {
      this.#isDrawing = false;
    }
  }

  /** @param {() => Promise<void>} work */
  #inTurn(work) {
    this.#quickCount += 1;
    const done = this.#quickActions.then(work).finally(() => {
      this.#quickCount -= 1;
    });
    this.#quickActions = done.catch(reportError);
    return this.#quickActions;
  }

  /** @param {Press} press */
  async #runQuick({ action, args = {}, mend }) {
    for (let tries = 1; ; tries += 1) {
      const attempt = this.state.begin();
      attempt.hasStarted = true;
      const reply = await this.call("quick", { state: attempt.state, action, args, mend, visit: this.page.visit });
      if (!this.state.commit(attempt, reply.changes ?? {}, tries === MOST_TRIES)) continue;
      if (reply.goto) this.page.go(reply.goto);
      if (reply.notice) this.redraw();
      return;
    }
  }

  /** @param {Values} event */
  #start(event) {
    if (!this.#fits(event)) return false;
    this.#hasPressedStop = false;
    this.#status.place(this.element, event.opening ? null : this.#pressed);
    this.host?.act(structuredClone({ ...event, visit: this.page.visit, returning: this.page.isReturning }));
    return true;
  }

  /** @param {Notice} [notice] @param {Goto} [goto] */
  #afterAction(notice, goto) {
    if (notice) this.notify(notice);
    else if (this.#hasPressedStop && !goto) this.notify(STOPPED);
    if (goto) this.page.go(goto);
    // A job may have loaded a model, or renewed a result, without any change to a state.
    const affected = this.name === "bar" ? Object.values(this.page.panels) : [this, this.page.panels.bar];
    for (const panel of affected) panel.redraw();
  }

  /** @param {string} name @param {Values} payload @returns {Promise<Values | null>} null if no answer came */
  async #ask(name, payload) {
    const reply = await this.host?.server[name](payload).catch(() => undefined);
    this.#isInTouch = typeof reply === "string";
    if (typeof reply !== "string") return null;
    for (const panel of Object.values(this.page.panels)) panel.#takeBackLost();
    return JSON.parse(reply);
  }

  /** It asks again by itself, so that the notice goes once it is no longer true. */
  #sayLost() {
    if (this.notice === LOST) return;
    this.notify(LOST);
    const asking = setInterval(() => (this.notice === LOST ? this.redraw() : clearInterval(asking)), ASKING_AGAIN_MS);
  }

  #takeBackLost() {
    if (this.notice !== LOST) return;
    this.notify(null);
    this.redraw();
  }

  /** @param {Values} payload */
  #fits(payload) {
    const [size, most] = [new Blob([JSON.stringify(payload)]).size, this.page.largestRequest];
    if (size > most) this.say(`This tab holds ${(size / 1e6).toFixed(1)} MB of text; the limit is ${most / 1e6} MB.`);
    return size <= most;
  }

  /** Enter in a box counts as a press of the button beside it. @param {Event} event */
  #notePress({ target }) {
    if (!(target instanceof Element) || target.closest(".tg-status")) return;
    this.#pressed =
      target.closest("button") ?? target.closest(".tg-compose")?.querySelector(":scope > button") ?? target;
  }

  #showProgress() {
    this.#status.show(this.#jobs.progress);
    this.element.classList.toggle("tg-busy", Boolean(this.#jobs.progress));
    if (!this.#jobs.progress) for (const resolve of this.#onRest.splice(0)) resolve();
  }
}
