// Finds the held keys that have a text. Among very many keys a scan takes seconds, so the rows
// that are on the screen, and a key that was typed in full, are also inspected one by one.

import { inspect, isReadableKey, read } from "./api.js";
import { REFRESH_MS } from "./poll.js";

/** @import {Identity, Lock, Params} from "./api.js" */
/** @typedef {{lock: Lock, readAt: number, batch: number}} Found */

/** A scan stops at a multiple of this many keys. Each batch is sorted by itself, so later ones do not stir earlier pages. */
const BATCH = 1000;
/** A scan rests this many times as long as it worked, to spare the store. */
const REST_FACTOR = 4;
const LONGEST_REST_MS = 60_000;

export class Search {
  /** @type {Map<string, Found>} */
  #found = new Map();
  /** The keys on the screen. @type {string[]} */
  #shown = [];
  #lastScanMs = 0;
  /** When the scan last made progress. Null while it rests after a success. @type {number | null} */
  #progressAt = performance.now();
  /** Whether a scan has come to its end, so that what was not found is not there. */
  isSettled = false;
  /** Whether there are more keys than were asked for. */
  hasMore = false;

  /** @param {string} text @param {Identity} identity */
  constructor(text, identity) {
    this.text = text;
    /** The keys that the text may be. */
    this.typedKeys = [...new Set([text, text.trim()])].filter((key) => isReadableKey(key, identity));
  }

  /** A typed key first, then the longest queues, then the oldest. */
  locks() {
    const isTyped = (/** @type {Found} */ { lock }) => Number(this.typedKeys.includes(lock.key));
    const held = [...this.#found.values()].filter(({ lock }) => lock.holders.length > 0);
    held.sort((a, b) => isTyped(b) - isTyped(a) || b.lock.waiting - a.lock.waiting || a.batch - b.batch
      || a.lock.holders[0].fence - b.lock.holders[0].fence || (a.lock.key < b.lock.key ? -1 : 1));
    return held.map(({ lock }) => lock);
  }

  /** @param {string} key @returns {Lock} */
  lock(key) {
    return this.#found.get(key)?.lock ?? { key, holders: [], waiting: 0 };
  }

  /** Since when the oldest news of `keys` has stood. @param {string[]} keys */
  readAt(keys) {
    const times = keys.flatMap((key) => this.#found.get(key)?.readAt ?? []);
    return times.length > 0 ? Math.min(...times) : this.#progressAt ?? performance.now();
  }

  /**
   * Scans for at least `wanted` keys, and returns how long to rest.
   * @param {number} wanted @param {AbortSignal} signal @param {() => void} progressed
   */
  async scan(wanted, signal, progressed) {
    const started = performance.now();
    this.#progressAt ??= started;
    this.hasMore = await this.#follow({}, Math.ceil(wanted / BATCH) * BATCH, signal, progressed);
    // Among very many locks, those with a queue are the ones to find.
    if (this.hasMore) await this.#follow({ contended: "true" }, BATCH, signal, progressed);
    for (const [key, { readAt }] of this.#found) {
      // A scan that stopped early does not tell that a key is free, so a shown one waits to be inspected.
      if (readAt < started && !(this.hasMore && this.#shown.includes(key))) this.#found.delete(key);
    }
    this.isSettled = true;
    this.#progressAt = null;
    progressed();

    // One slow scan is a stall, and only two in a row are a large store.
    const took = performance.now() - started;
    const cost = Math.min(took, this.#lastScanMs);
    this.#lastScanMs = took;
    return Math.min(Math.max(REST_FACTOR * cost, REFRESH_MS), LONGEST_REST_MS);
  }

  /** Inspects the typed keys, and those of `shown` that no scan has just read. @param {string[]} shown @param {AbortSignal} signal */
  async refresh(shown, signal) {
    this.#shown = shown;
    const isOld = (/** @type {string} */ key) => performance.now() - (this.#found.get(key)?.readAt ?? -Infinity) > 1.5 * REFRESH_MS;
    const look = async (/** @type {string} */ key) => this.#note(await inspect(key, signal));
    // One goes ahead, or in an outage they would take up all the connections that a browser makes.
    const [first, ...rest] = new Set([...this.typedKeys, ...shown.filter(isOld)]);
    if (first !== undefined) await look(first);
    await Promise.all(rest.map(look));
  }

  /**
   * Follows a list's pages, however short, to its end or to `wanted` keys. Returns whether it has more.
   * @param {Params} filter @param {number} wanted @param {AbortSignal} signal @param {() => void} progressed
   */
  async #follow(filter, wanted, signal, progressed) {
    let [cursor, seen] = ["", 0];
    do {
      const params = { ...filter, contains: this.text.trim() || this.text, page_size: String(BATCH - seen % BATCH), cursor };
      /** @type {{locks: Lock[], cursor: string | null}} */
      const page = await read("locks", params, signal);
      for (const lock of page.locks) this.#note(lock, filter.contended ? undefined : Math.floor(seen / BATCH));
      seen += page.locks.length;
      cursor = page.cursor ?? "";
      this.#progressAt = performance.now();
      if (cursor) progressed();
    } while (cursor && seen < wanted);
    return cursor !== "";
  }

  /** @param {Lock} lock @param {number} batch */
  #note(lock, batch = this.#found.get(lock.key)?.batch ?? 0) {
    this.#found.set(lock.key, { lock, batch, readAt: performance.now() });
  }
}
