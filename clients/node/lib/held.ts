import { Lost } from "./errors.js";
import type { Job } from "./job.js";

/** @internal */
export type Grant = [keys: string[], fences: (number | null)[], lease: string];

/** A granted lock. A native thread renews it, even while the event loop is blocked. */
export class Held implements AsyncDisposable, Disposable {
  /** The keys that were taken. */
  readonly keys: readonly string[];
  readonly #fences: (number | null)[];
  readonly #lease: string;
  readonly #job: Job;
  /** Made when it is first asked for, as it costs more than the rest together. */
  #controller?: AbortController;
  #loss?: Error;
  #lossWasThrown = false;
  #release?: Promise<void>;

  /** @internal */
  constructor(job: Job, [keys, fences, lease]: Grant) {
    this.keys = keys;
    this.#fences = fences;
    this.#lease = lease;
    this.#job = job;
    job.onLoss = () => this.#findLoss();
  }

  /** The first key. */
  get key(): string {
    return this.keys[0];
  }

  /**
   * The first key's fence, which is higher than that of every earlier grant of it.
   * It is 0 for a degraded grant, so that whatever checks fences refuses it.
   */
  get fence(): number {
    return this.#fences[0] ?? 0;
  }

  /** The fence of each key. */
  get fences(): Record<string, number> {
    return Object.fromEntries(this.keys.map((key, index) => [key, this.#fences[index] ?? 0]));
  }

  /** The holder's secret. */
  get lease(): string {
    return this.#lease;
  }

  /** Whether `failOpen` made up this grant, which excludes nobody. */
  get degraded(): boolean {
    return this.#fences[0] === null;
  }

  /** Aborts when the lock is lost, with a `Lost` as its reason. */
  get signal(): AbortSignal {
    this.#controller ??= new AbortController();
    this.#findLoss();
    return this.#controller.signal;
  }

  /** Throws `Lost` unless the lock can still be relied on. It needs no request, and no turn of the event loop. */
  check(): void {
    const loss = this.#findLoss();
    if (loss) {
      this.#lossWasThrown = true;
      throw loss;
    }
    if (this.#release) {
      throw Object.assign(new Lost(`the lock on ${JSON.stringify(this.key)} has been released`), { key: this.key });
    }
  }

  /** Gives the lock back. It rejects with `Lost` if it had been lost. A second call gets the same promise. */
  release(): Promise<void> {
    return (this.#release ??= this.#giveBack());
  }

  /**
   * For `await using`. Whatever this throws would wrap the block's own error, which it cannot see.
   * So it throws only a loss that `check` has not, and a failed release is a process warning.
   */
  async [Symbol.asyncDispose](): Promise<void> {
    if (this.#release) return this.#release.catch(() => {});
    try {
      await this.release();
    } catch (error) {
      if (!(error instanceof Lost)) process.emitWarning(error as Error);
      else if (!this.#lossWasThrown) throw error;
    }
  }

  /** For a plain `using`, which cannot wait: the release ends in the background. */
  [Symbol.dispose](): void {
    const loss = this.#release || this.#lossWasThrown ? undefined : this.#findLoss();
    this[Symbol.asyncDispose]().catch((error: Error) => loss ?? process.emitWarning(error));
    if (loss) throw loss;
  }

  async #giveBack(): Promise<void> {
    try {
      await this.#job.advance();
    } catch (error) {
      if (error instanceof Lost) this.#loss ??= error;
      throw this.#findLoss() ?? error;
    } finally {
      this.#job.close();
    }
  }

  #findLoss(): Error | undefined {
    this.#loss ??= this.#job.loss();
    if (this.#loss) this.#controller?.abort(this.#loss);
    return this.#loss;
  }
}
