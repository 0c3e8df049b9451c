import { toError } from "./errors.js";
import type { Service } from "./native.js";
import { Port } from "./port.js";

/** A lock, a call or a stream in the addon. It takes one step at a time. */
export class Job {
  onLoss?: () => void;
  readonly #port = Port.current;
  readonly #id = this.#port.register((kind, content) => {
    if (kind === "lost") this.onLoss?.();
    else if (kind === "ok") this.#endStep()?.resolve(content);
    else this.#endStep()?.reject(toError(content));
  });
  #step?: { resolve(value: unknown): void; reject(reason: unknown): void };

  /** Resolves with the first answer. If that is a failure, or `signal` aborts, the job is over. */
  async start(service: Service, request: object, signal?: AbortSignal): Promise<unknown> {
    const abort = () => this.#endStep()?.reject(signal?.reason);
    try {
      signal?.throwIfAborted();
      signal?.addEventListener("abort", abort);
      this.#port.native.start(this.#id, service, JSON.stringify(request));
      return await this.#beginStep();
    } catch (error) {
      this.#port.native.cancel(this.#id);
      this.close();
      // It was made where the answer arrived, which says nothing of the caller.
      if (error instanceof Error && !signal?.aborted) Error.captureStackTrace(error);
      throw error;
    } finally {
      signal?.removeEventListener?.("abort", abort);
    }
  }

  advance(): Promise<unknown> {
    this.#port.native.advance(this.#id);
    return this.#beginStep();
  }

  /** The error, if its lock is lost. */
  loss(): Error | undefined {
    const failure = this.#port.native.loss(this.#id);
    return failure === null ? undefined : toError(JSON.parse(failure));
  }

  /** A step that is under way resolves with nothing. */
  close(): void {
    this.#port.native.close(this.#id);
    this.#port.unregister(this.#id);
    this.#endStep()?.resolve(undefined);
  }

  #beginStep(): Promise<unknown> {
    this.#port.beginWait();
    return new Promise((resolve, reject) => (this.#step = { resolve, reject }));
  }

  #endStep() {
    const step = this.#step;
    if (step) this.#port.endWait();
    this.#step = undefined;
    return step;
  }
}
