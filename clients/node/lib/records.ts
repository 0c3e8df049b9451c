// What the service says about locks.

export type Mode = "exclusive" | "shared";
export type End = "released" | "expired" | "forced";

/** Someone who has a key. */
export interface Holder {
  owner: string | null;
  mode: Mode;
  fence: number;
  /** The time left. */
  ttlMs: number;
  acquiredAt: Date;
  renewedAt: Date;
  expiresAt: Date;
  limit: number | null;
  weight: number;
  /** The lease is over, and only its `minHold` is left. */
  ended: boolean;
}

/** Someone who is queued for a key. */
export interface Waiter {
  owner: string | null;
  mode: Mode;
  priority: number;
  waitedMs: number;
}

/** One key: who has it, and how many wait for it. */
export interface LockState {
  key: string;
  locked: boolean;
  holders: Holder[];
  waiting: number;
  /** If they were asked for: the first 100, in order. */
  waiters?: Waiter[];
}

/** A lease that has ended. */
export interface PastLease {
  key: string;
  fence: number;
  owner: string | null;
  mode: Mode;
  acquiredAt: Date;
  endedAt: Date;
  end: End;
  /** The name of the token that forced it. */
  by: string | null;
  reason: string | null;
}

/** A change. After `lagged`, some may have been missed. */
export type LockEvent =
  | { name: "acquired" | End; key: string; fence: number; owner: string | null; at: Date }
  | ({ name: "state" } & LockState)
  | { name: "lagged" | "store_up" }
  | { name: "store_down"; detail: string };

/** The API's JSON, with JavaScript's names and dates. @internal */
export function load(json: unknown): unknown {
  if (Array.isArray(json)) return json.map(load);
  if (json === null || typeof json !== "object") return json;
  const members = Object.entries(json).map(([name, value]: [string, unknown]) => [
    name.replace(/_(.)/g, (_, letter: string) => letter.toUpperCase()),
    /(^|_)at$/.test(name) && typeof value === "string" ? new Date(value) : load(value),
  ]);
  return Object.fromEntries(members);
}
