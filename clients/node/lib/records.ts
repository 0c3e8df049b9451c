// What the service says about locks.

export type Mode = "exclusive" | "shared";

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
}

/** One key: who has it, and how many wait for it. */
export interface LockState {
  key: string;
  locked: boolean;
  holders: Holder[];
  waiting: number;
}

/** A change. After `lagged`, some may have been missed. */
export type LockEvent =
  | { name: "acquired" | "released" | "expired" | "forced"; key: string; fence: number; owner: string | null }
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
