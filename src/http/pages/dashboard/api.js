// Requests to the server, and the shapes of its replies.

/**
 * @typedef {{owner: string | null, mode: string, fence: number, ttl_ms: number, limit: number | null,
 *   weight: number, ended: boolean, acquired_at: string, renewed_at: string, expires_at: string}} Holder
 * @typedef {{owner: string | null, mode: string, priority: number, waited_ms: number}} Waiter
 * @typedef {{key: string, holders: Holder[], waiting: number, waiters?: Waiter[]}} Lock
 * @typedef {{owner: string | null, fence: number, acquired_at: string, ended_at: string, end: string,
 *   by: string | null, reason: string | null}} PastLease
 * @typedef {{name: string, role: string, prefixes: string[]}} Identity
 * @typedef {Record<string, string>} Params
 */

/** A list's page takes the server up to a second, and a store that is away is reported within a few. */
const TIMEOUT_MS = 8000;
const MAX_KEY_BYTES = 512;

/** An error that latchd itself has sent. Any other leaves open whether it got the request. */
export class Refusal extends Error {
  /** @param {{status: number, detail: string}} problem */
  constructor({ status, detail }) {
    super(detail);
    this.status = status;
  }
}

/** The token stays in this tab. */
export const token = {
  get: () => sessionStorage.getItem("token"),
  set: (/** @type {string} */ secret) => sessionStorage.setItem("token", secret),
  forget: () => sessionStorage.removeItem("token"),
};

/** Gives up with `signal`, or after a while. @param {AbortSignal} [signal] */
export const inTime = (signal, ms = TIMEOUT_MS) => AbortSignal.any([AbortSignal.timeout(ms), ...signal ? [signal] : []]);

/**
 * A successful reply. It waits for as long as `signal` lets it.
 * @param {string} path @param {Params} params @param {AbortSignal} signal
 */
export async function send(path, params, signal, method = "GET") {
  const secret = token.get();
  const headers = new Headers(secret ? { authorization: `Bearer ${secret}` } : {});
  const query = String(new URLSearchParams(params));
  const response = await fetch(query ? `${path}?${query}` : path, { method, headers, signal, cache: "no-store" });
  if (response.ok) return response;
  if (response.headers.get("content-type") === "application/problem+json") throw new Refusal(await response.json());
  throw new Error(`a proxy answered ${response.status}`);
}

/** @param {string} path @param {Params} params @param {AbortSignal} signal */
export async function read(path, params, signal) {
  return (await send(path, params, inTime(signal))).json();
}

/** @param {string} key */
export const lockPath = (key) => `locks/${encodeURIComponent(key)}`;

/** @param {string} key @param {AbortSignal} signal @param {Params} params @returns {Promise<Lock>} */
export async function inspect(key, signal, params = {}) {
  const lock = await read(lockPath(key), params, signal);
  if (lock.key !== key) throw new Error("a proxy has rewritten the key in the URL");
  return lock;
}

/** @param {string} text */
export const byteLength = (text) => new TextEncoder().encode(text).length;

/** Whether `text` can be a key, and one that this token may see. @param {string} text @param {Identity} identity */
export function isReadableKey(text, { prefixes }) {
  const isKey = !/^\.{0,2}$|\p{Cc}/u.test(text) && byteLength(text) <= MAX_KEY_BYTES;
  return isKey && prefixes.some((prefix) => text.startsWith(prefix));
}

/** Why a request failed, for people. @param {unknown} error */
export function causeOf(error) {
  if (error instanceof SyntaxError) return "the reply is not latchd's";
  if (error instanceof TypeError || error instanceof DOMException) return "this node does not answer";
  return error instanceof Error ? error.message : String(error);
}
