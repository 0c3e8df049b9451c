import type { Job } from "./job.js";
import { load, type LockEvent } from "./records.js";

/** An open stream, for `for await`. It reconnects by itself, and then says `lagged`. */
export class Events implements AsyncIterable<LockEvent>, Disposable {
  readonly #job: Job;
  readonly #signal?: AbortSignal;
  readonly #events = this.#read();
  #closed = false;

  /** @internal */
  constructor(job: Job, signal?: AbortSignal) {
    this.#job = job;
    this.#signal = signal;
    signal?.addEventListener("abort", this.close);
    if (signal?.aborted) this.close();
  }

  /** Ends the stream. So does leaving its loop. */
  readonly close = (): void => {
    this.#closed = true;
    this.#signal?.removeEventListener("abort", this.close);
    this.#job.close();
  };

  [Symbol.dispose](): void {
    this.close();
  }

  [Symbol.asyncIterator](): AsyncGenerator<LockEvent, void> {
    return this.#events;
  }

  async *#read(): AsyncGenerator<LockEvent, void> {
    try {
      while (!this.#closed) {
        const event = (await this.#job.advance()) as [string, unknown] | undefined;
        if (event) yield { name: event[0], ...(load(event[1]) as object) } as LockEvent;
      }
      this.#signal?.throwIfAborted();
    } finally {
      this.close();
    }
  }
}
