import { hostname } from "node:os";

import { Events } from "./events.js";
import { type Grant, Held } from "./held.js";
import { Job } from "./job.js";
import { addon, type Service } from "./native.js";
import { encode, type LockOptions } from "./options.js";
import { load, type LockState, type PastLease } from "./records.js";

/** Where the service is, and how to be let in. */
export interface ClientOptions {
  /** A node, or several in an array or with commas. The default is `LATCHD_URL`, or else this machine. */
  url?: string | readonly string[];
  /** A bearer token. The default is `LATCHD_TOKEN`. */
  token?: string;
  /** The authority to trust for `https://`: PEM, or the path of a file. The default is `LATCHD_CA`. */
  ca?: string | Uint8Array;
}

type Keys = string | readonly string[];
type Work<Result> = (held: Held) => Result | PromiseLike<Result>;

/** The nodes of one service. Make one and share it, as calls that are made together share a request. */
export class Client {
  readonly #service: Service;

  /** A plain string is the `url`. */
  constructor(options: ClientOptions | string = {}) {
    const { url, token, ca, ...unknown }: ClientOptions = typeof options === "string" ? { url: options } : options;
    for (const name of Object.keys(unknown)) {
      throw new TypeError(`\`${name}\` is not an option of a client, which takes url, token and ca`);
    }
    const { LATCHD_URL = "", LATCHD_TOKEN = "", LATCHD_CA = "" } = process.env;
    const authority = ca instanceof Uint8Array ? Buffer.from(ca).toString() : ca;
    try {
      const urls = String(url ?? "") || LATCHD_URL;
      this.#service = new addon.Service(urls, token || LATCHD_TOKEN, authority || LATCHD_CA, hostname());
    } catch (error) {
      throw new TypeError((error as Error).message, { cause: error });
    }
  }

  /**
   * Takes a key, or several together. It queues for `wait`, by default for ever, and then rejects with `Busy`.
   * The lock is kept until it is released, by `await using` or by hand, or until this thread ends.
   */
  async lock(keys: Keys, options: LockOptions = {}): Promise<Held> {
    const request = { keys: typeof keys === "string" ? [keys] : keys, options: encode(options), watch: true };
    const job = new Job();
    return new Held(job, (await job.start(this.#service, { lock: request }, options.signal)) as Grant);
  }

  /**
   * Runs `work` under the lock, waits for the release, and returns the result. It rejects with `Lost` if
   * the lock was lost, or `Unavailable` if the release failed, but never in place of the work's own error.
   */
  using<Result>(keys: Keys, work: Work<Result>): Promise<Result>;
  using<Result>(keys: Keys, options: LockOptions, work: Work<Result>): Promise<Result>;
  async using<Result>(keys: Keys, second: LockOptions | Work<Result>, third?: Work<Result>): Promise<Result> {
    const [options, work] = typeof second === "function" ? [{}, second] : [second, third];
    if (typeof work !== "function") throw new TypeError("`using` needs a function to run under the lock");
    const held = await this.lock(keys, options);
    let result: Result;
    try {
      // The event loop may have been blocked since the grant.
      held.check();
      result = await work(held);
    } catch (error) {
      await held.release().catch(() => {});
      // Node's own functions wrap the reason of the signal that stopped them.
      const { name, cause } = Object(error) as Error;
      throw name === "AbortError" && cause && cause === held.signal.reason ? cause : error;
    }
    await held.release();
    return result;
  }

  /** Who holds `key`, and how many wait for it. With `waiters`, also who they are. */
  inspect(key: string, options: { waiters?: boolean } = {}): Promise<LockState> {
    return this.#call({ inspect: { ...options, key } });
  }

  /** Ends the holder of `key` that has `fence`, or else all of them. It needs the role `admin`. */
  async force(key: string, options: { fence?: number; reason?: string } = {}): Promise<void> {
    if (Number.isNaN(options.fence)) throw new TypeError("`fence` is NaN");
    await this.#call({ force: { ...options, key } });
  }

  /** The keys that are taken, in no order. With `contended`, only those that have waiters. */
  list(filter: { prefix?: string; contains?: string; contended?: boolean } = {}): AsyncGenerator<LockState, void> {
    return this.#pages("list", "locks", filter);
  }

  /** The leases that have ended, the latest first. With `at`, those that were held then. */
  history(filter: { key?: string; prefix?: string; at?: Date } = {}): AsyncGenerator<PastLease, void> {
    return this.#pages("history", "leases", { ...filter, at: filter.at?.toISOString() });
  }

  /** Follows one key, the keys with a prefix, or all. Once it resolves, no event is missed in silence. */
  async events(options: { key?: string; prefix?: string; signal?: AbortSignal } = {}): Promise<Events> {
    const { signal, ...filter } = options;
    const job = new Job();
    await job.start(this.#service, { events: filter }, signal);
    return new Events(job, signal);
  }

  async *#pages<Item>(name: string, field: string, filter: object): AsyncGenerator<Item, void> {
    let cursor: unknown = null;
    do {
      const page: Record<string, unknown> = await this.#call({ [name]: { ...filter, page_size: 1000, cursor } });
      yield* page[field] as Item[];
      cursor = page.cursor;
    } while (cursor !== null);
  }

  async #call<Answer>(request: object): Promise<Answer> {
    const job = new Job();
    const answer = await job.start(this.#service, request);
    job.close();
    return load(answer) as Answer;
  }
}
