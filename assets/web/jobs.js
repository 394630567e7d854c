// A tab's jobs: one runs on the server, and the others wait here in the order of their presses.
/** @import { Attempt, TabState } from "./tab_state.js" */
/** @import { Frame, Goto, Notice, Press, Progress, Values } from "./types.js" */
import { read } from "./paths.js";
import { randomName } from "./visit.js";

const SILENCE_MS = 3000;
const QUOTED_LETTERS = 40;

/** @type {Notice} */
const GIVEN_BACK = {
  blocks: [
    {
      type: "box",
      style: "notice",
      children: [
        { type: "text", style: "plain", text: "Stopped. What had no answer yet is back in its box." },
        { type: "button", style: "quiet", label: "✕", hint: "Dismiss", command: "dismiss" },
      ],
    },
  ],
};

/**
 * @typedef {object} Job
 * @property {Values} event what the server is sent, but for the state
 * @property {Attempt} attempt
 * @property {boolean} givesWay
 * @property {boolean} [isStopping]
 * @property {Job[]} [stoppedWith] itself and those behind it, when the visitor pressed Stop
 * @property {number} [partials]
 * @property {Progress} [progress]
 * @property {ReturnType<typeof setTimeout>} [silence]
 */

/**
 * @typedef {object} Client The panel, as its jobs see it.
 * @property {(event: Values) => boolean} start false if the event could not be sent
 * @property {(name: string, payload: Values) => Promise<Values | null>} ask
 * @property {() => void} onProgress
 * @property {() => void} onGrowth a stored result has changed under the same id
 * @property {(notice?: Notice, goto?: Goto) => void} onEnd
 * @property {() => void} onLost
 */

/** Whether a job has taken something out of a box, and not used it. @param {Job} job */
function holdsInput({ attempt }) {
  return Object.keys(attempt.taken).some((field) => read(attempt.state, field).length);
}

/** The beginning of the text that a job has taken, if any. @param {Job} job */
function quoted({ attempt }) {
  const letters = [...(Object.values(attempt.taken).find((value) => typeof value === "string") ?? "").trim()];
  const more = letters.length > QUOTED_LETTERS ? "…" : "";
  return letters.length ? `“${letters.slice(0, QUOTED_LETTERS).join("")}${more}”` : "";
}

export class Jobs {
  /** @type {Job | null} */
  #running = null;
  /** @type {Job[]} */
  #waiting = [];
  #canStart = false;
  #state;
  #client;

  /** @param {TabState} state @param {Client} client */
  constructor(state, client) {
    this.#state = state;
    this.#client = client;
  }

  /** What to tell the visitor, or null if nothing runs. @returns {Progress | null} */
  get progress() {
    if (!this.#running) return null;
    const { progress = { message: "Starting" }, isStopping } = this.#running;
    const texts = this.#waiting.map(quoted).filter(Boolean).join(", ");
    const behind = this.#waiting.length ? ` · ${this.#waiting.length} more after this${texts && `: ${texts}`}` : "";
    return { ...progress, message: (isStopping ? "Stopping" : progress.message) + behind };
  }

  /** A tab that has never been shown has no way to the server yet. */
  open() {
    this.#canStart = true;
    this.#next();
  }

  /** @param {Press} press where the action "open" is `restore`, free of charge */
  add({ action = "open", args = {}, mend }) {
    const opening = action === "open";
    const name = opening ? "restore" : action;
    const { takes, givesWay, cutsIn } = this.#state.rules.actions[name];
    const isRepeat = takes.length > 0 && takes.every((field) => !this.#state.value(field).length);
    if (isRepeat && Object.keys(this.#running?.attempt.taken ?? {}).length) return; // Enter twice
    this.#drop((job) => job.givesWay || (cutsIn && job === this.#running));
    const attempt = this.#state.begin(takes, name === "restore" && !mend);
    const event = { action: name, args, mend, opening, ticket: randomName() };
    this.#waiting.push({ event, attempt, givesWay: givesWay || opening });
    this.#next();
  }

  stop() {
    if (this.#running) this.#running.stoppedWith ??= [this.#running, ...this.#waiting];
    this.#drop(() => true);
  }

  /** Ends the jobs whose result the visitor has replaced. */
  dropAbandoned() {
    this.#drop((job) => job.attempt.isAbandoned && !job.isStopping);
  }

  /** @param {Frame & {again?: {action: string, args: Values}}} frame `again` is the job's next piece */
  receive(frame) {
    const job = this.#running;
    if (!job || frame.ticket !== job.event.ticket) return;
    this.#watch(job);
    this.#state.receive(job.attempt, frame.changes ?? {});
    if (frame.again && !job.isStopping && !job.attempt.isAbandoned) {
      job.event = { ...frame.again, opening: job.event.opening, ticket: randomName() };
      this.#client.onGrowth();
      this.#start(job);
      return;
    }
    if (frame.done) {
      const { notice, goto } = job.attempt.isAbandoned ? /** @type {Frame} */ ({}) : frame;
      const stopped = job.stoppedWith?.some(holdsInput) ? GIVEN_BACK : undefined;
      this.#end(job, () => this.#client.onEnd(notice ?? stopped, goto));
      return;
    }
    if (frame.partials !== (job.partials ?? 0)) this.#client.onGrowth();
    Object.assign(job, { partials: frame.partials, progress: frame.progress });
    // Asked again at each frame, as Stop may have overtaken the job on its way to the server.
    if (job.isStopping || job.attempt.isAbandoned) this.#halt(job);
    this.#client.onProgress();
  }

  /** @param {(job: Job) => boolean} isUnwanted */
  #drop(isUnwanted) {
    const dropped = this.#waiting.filter(isUnwanted);
    this.#waiting = this.#waiting.filter((job) => !dropped.includes(job));
    for (const job of dropped.reverse()) this.#state.finish(job.attempt);
    if (this.#running && isUnwanted(this.#running)) this.#halt(this.#running);
    this.#client.onProgress();
  }

  /** @param {Job} job */
  #halt(job) {
    job.isStopping = true;
    this.#client.ask("stop", { ticket: job.event.ticket });
  }

  #next() {
    const job = this.#canStart && !this.#running ? this.#waiting.shift() : undefined;
    if (job) this.#start(job);
    this.#client.onProgress();
  }

  /** @param {Job} job */
  #start(job) {
    this.#running = job;
    job.attempt.hasStarted = true;
    if (this.#client.start({ ...job.event, state: job.attempt.state })) this.#watch(job);
    else this.#end(job, () => {});
  }

  /** @param {Job} job @param {() => void} tell */
  #end(job, tell) {
    clearTimeout(job.silence);
    this.#running = null;
    this.#state.finish(job.attempt);
    tell();
    this.#next();
  }

  /** Gradio does not tell a component that its stream broke, so after a silence the server is asked. @param {Job} job */
  #watch(job, wasUnknown = false) {
    clearTimeout(job.silence);
    const { ticket } = job.event;
    const check = async () => {
      const reply = await this.#client.ask("running", { ticket });
      if (this.#running !== job || job.event.ticket !== ticket) return;
      // A job that has just ended is unknown too, while its last frame is on the way.
      if (reply?.running || (reply && !wasUnknown)) this.#watch(job, !reply.running);
      else {
        this.#drop((other) => other !== job);
        this.#end(job, this.#client.onLost);
      }
    };
    job.silence = setTimeout(check, wasUnknown ? 4 * SILENCE_MS : SILENCE_MS);
  }
}
