// This thread's way to the addon, and what becomes of its locks when it ends.

import { isMainThread } from "node:worker_threads";

import { addon, type NativePort } from "./native.js";

/** What a job does with a letter from the addon. */
export type Recipient = (kind: "ok" | "failed" | "lost", content: unknown) => void;

const IDLE_CHECK_MS = 1000;

export class Port {
  static #current?: Port;

  readonly native: NativePort = new addon.Port(() => this.#deliver());
  readonly #recipients = new Map<number, Recipient>();
  #lastId = 0;
  #awaited = 0;
  #willSend = false;
  #hearsCtrlC = false;
  /** It keeps the process alive while an answer is awaited. A lock that is merely held does not. */
  readonly #timer = setInterval(() => setImmediate(() => this.#leaveCtrlCIfIdle()), IDLE_CHECK_MS).unref();

  private constructor() {
    process.on("exit", () => this.native.shutDown());
  }

  static get current(): Port {
    return (Port.#current ??= new Port());
  }

  /** The id for a new job. */
  register(recipient: Recipient): number {
    do this.#lastId = (this.#lastId + 1) % 2 ** 30;
    while (this.#recipients.has(this.#lastId));
    this.#recipients.set(this.#lastId, recipient);
    if (isMainThread && !this.#hearsCtrlC) {
      this.#hearsCtrlC = true;
      process.prependListener("SIGINT", this.#onCtrlC);
    }
    return this.#lastId;
  }

  unregister(id: number): void {
    this.#recipients.delete(id);
  }

  /** Follows each step of a job. The steps of one turn of the event loop are sent together. */
  beginWait(): void {
    if (!this.#willSend) process.nextTick(this.#send);
    this.#willSend = true;
    if (this.#awaited++ === 0) this.#timer.ref();
  }

  endWait(): void {
    if (--this.#awaited === 0) this.#timer.unref();
  }

  readonly #send = (): void => {
    this.#willSend = false;
    this.native.send();
  };

  #deliver(): void {
    for (const [id, kind, content] of JSON.parse(this.native.take()) as [number, ...Parameters<Recipient>][]) {
      this.#recipients.get(id)?.(kind, content);
    }
  }

  /** Ctrl-C skips the `exit` event. If the program does not handle it, this releases the locks first. */
  readonly #onCtrlC = (): void => {
    // It leaves before the other listeners run, as some count them to see who should end the process.
    this.#leaveCtrlC();
    if (process.listenerCount("SIGINT") === 0) {
      this.native.shutDown();
      process.kill(process.pid, "SIGINT");
    }
  };

  /** Any listener makes Ctrl-C wait for the event loop. This runs just after signals are delivered. */
  #leaveCtrlCIfIdle(): void {
    if (this.#recipients.size === 0) this.#leaveCtrlC();
  }

  #leaveCtrlC(): void {
    this.#hearsCtrlC = false;
    process.removeListener("SIGINT", this.#onCtrlC);
  }
}
