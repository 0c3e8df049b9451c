import type { Mode } from "./records.js";

/** How to take a lock. Durations are in milliseconds. */
export interface LockOptions {
  /** How long to queue before `Busy`. The default is for ever, and 0 is not at all. */
  wait?: number;
  /** How long the lock outlives a process that dies. The default is 30 s. */
  ttl?: number;
  /** Who or why, for others to read. The default is `host:pid`. */
  owner?: string;
  /** `shared` admits other shared holders. */
  mode?: Mode;
  /** Makes it a semaphore with at most this many holders. */
  limit?: number;
  /** With `limit`: counts as this many holders. */
  weight?: number;
  /** Takes any this many of the keys, and not all. `Held.keys` says which. */
  pick?: number;
  /** A waiter with a higher one is served first: -1000 to 1000. */
  priority?: number;
  /** Ends the wait of the earlier waiters that also set this. They reject with `Busy`. */
  supersede?: boolean;
  /** Ends the lock this long after the grant, so that a hung holder cannot keep it. */
  maxHold?: number;
  /** Keeps the key taken this long after the grant, even if it is released sooner. */
  minHold?: number;
  /** Goes ahead with a degraded grant, which excludes nobody, if the store is unreachable. */
  failOpen?: boolean;
  /** The lease's id. Two who name the same one share the lock, so it is rarely given. */
  lease?: string;
  /** Gives up the wait, which then rejects with the signal's reason. It does not end a granted lock. */
  signal?: AbortSignal;
}

const DURATIONS = new Set(["wait", "ttl", "min_hold", "max_hold"]);

/** The options as the addon takes them, under the API's names. @internal */
export function encode(options: LockOptions): Record<string, unknown> {
  if (typeof options !== "object") throw new TypeError("a lock's options are an object, such as { wait: 1000 }");
  const encoded: Record<string, unknown> = {};
  for (const [name, value] of Object.entries(options) as [string, unknown][]) {
    if (name === "signal" || value === undefined || value === null) continue;
    const apiName = name.replace(/[A-Z]/g, (letter) => `_${letter.toLowerCase()}`);
    // JSON has no NaN, and would leave such an option out.
    if (Number.isNaN(value)) throw new TypeError(`\`${name}\` is NaN`);
    encoded[apiName] = DURATIONS.has(apiName) ? millis(name, value) : value;
  }
  return encoded;
}

function millis(name: string, value: unknown): number {
  if (typeof value !== "number" || value < 0) {
    throw new TypeError(`\`${name}\` is a number of milliseconds, 0 or more, not ${JSON.stringify(value)}`);
  }
  return Math.round(Math.min(value, Number.MAX_SAFE_INTEGER));
}
