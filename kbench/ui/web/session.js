// What the views of one workbench share: the host, the current run, the selection, and the answers so far.
import { packPalette } from "./colours.js";
import { decodePatch, find } from "./patch.js";
import { defaultLayout, wholePlane } from "./plane.js";
import { keyOf } from "./requests.js";

export const HOST_KEYS = ["run", "status", "history", "trials", "located", "outage"];
const KEPT_ANSWERS = 200;

export class Session {
  #values = new Map();
  #listeners = [];
  #answers = new Map();
  #patches = new WeakMap();
  #due = new Set();
  #closing = new AbortController();

  /** `chosenTab` is the tab that the user picked in an earlier session, and `show` opens another launch. */
  constructor(host, { chosenTab, show }) {
    this.host = host;
    this.show = show;
    this.signal = this.#closing.signal;
    for (const key of HOST_KEYS) this.#values.set(key, host.get(key));
    this.#values.set("chosenTab", chosenTab);
  }

  close() {
    this.#closing.abort();
    this.#listeners = [];
  }

  get(key) {
    return this.#values.get(key);
  }

  /** Listeners run once after all the changes of this turn, in the order in which they were added. */
  set(key, value) {
    this.#values.set(key, value);
    if (this.#due.size === 0) queueMicrotask(() => this.#notify());
    for (const { keys, listener } of this.#listeners) if (keys.includes(key)) this.#due.add(listener);
  }

  #notify() {
    for (const { listener } of this.#listeners) if (this.#due.delete(listener)) listener();
    if (this.#due.size > 0 && !this.signal.aborted) this.#notify();
  }

  /** Calls `listener` now, and whenever one of `keys` changes. */
  watch(keys, listener) {
    this.#listeners.push({ keys, listener });
    listener();
  }

  get run() {
    return this.get("run");
  }

  /** The kernel whose texts are on show. The snapshot in a version 1 file has them in the run itself. */
  get kernel() {
    return this.run.kernels?.[this.get("kernel")] ?? this.run.kernels?.[0] ?? this.run;
  }

  /** What the search for the line has found in this run, if there was one. */
  get located() {
    const located = this.get("located");
    return located?.run === this.run.id ? located : null;
  }

  /** Whether a sample can be given more blocks. */
  get canExtend() {
    return this.host.live && this.run.canRerun;
  }

  get selection() {
    return this.get("selection");
  }

  get output() {
    return this.run.arrays.find(({ id, output }) => output && id === this.selection.output);
  }

  setTheme(theme) {
    this.set("palette", packPalette(this.host.get("palettes")[theme]));
  }

  /** Asks about the current run, unless the request names another. Runs never change, so answers are kept. */
  ask(type, details = {}) {
    const request = { type, run: this.run.id, ...details };
    const ready = request.run === this.run.id && this.run.ready?.[keyOf(request)];
    if (ready) return Promise.resolve(ready);
    const key = JSON.stringify(request);
    const answer = this.#answers.get(key) ?? this.#send(request);
    answer.catch(() => this.#answers.delete(key));
    this.#answers.delete(key);
    this.#answers.set(key, answer);
    if (this.#answers.size > KEPT_ANSWERS) this.#answers.delete(this.#answers.keys().next().value);
    return answer;
  }

  /** A closed session hears no reply, which might be about the launch that has taken its place. */
  #send(request) {
    const never = new Promise(() => {});
    return this.signal.aborted ? never : this.host.send(request).finally(() => this.signal.aborted && never);
  }

  /** Sends a command. Python reports the outcome, including any failure, through the published state. */
  command(type, details = {}) {
    if (!this.host.live || this.signal.aborted) return;
    this.host.send({ type, ...details }).catch((error) => this.get("outage") || reportError(error));
  }

  /** The "values" or the "writers" of a region of an array. A small array always comes whole. */
  async patch(type, array, region) {
    const answer = await this.ask(type, { array: array.id, region: array.small ? null : region });
    if (!this.#patches.has(answer)) this.#patches.set(answer, decodePatch(answer));
    return this.#patches.get(answer);
  }

  /** One element, as a patch and a position in it; null where a snapshot has left it out. */
  async element(type, array, index) {
    const patch = await this.patch(type, array, { index });
    const at = find(patch, index, array.shape);
    return at < 0 ? null : { patch, at };
  }

  /** The layout and viewport, which arrays of one shape share so that their maps move together. */
  camera(shape) {
    const layout = defaultLayout(shape);
    return this.get("cameras")?.[shape] ?? { layout, viewport: wholePlane(layout, shape) };
  }

  moveCamera(shape, change) {
    this.set("cameras", { ...this.get("cameras"), [shape]: { ...this.camera(shape), ...change } });
  }
}
