// What the list and a key's page both show of holders. Times are the store's, so this machine's clock need not be right.

import { find, part, setText } from "./dom.js";
import { count, duration } from "./format.js";

/** @import {Holder} from "./api.js" */

/** The store's time when `holder` was read. @param {Holder} holder */
export const storeTime = (holder) => Date.parse(holder.expires_at) - holder.ttl_ms;

/** @param {Holder} holder */
export const ageOf = (holder) => storeTime(holder) - Date.parse(holder.acquired_at);

/** The limit of a semaphore, or that a lock is shared. Empty for an exclusive one. @param {Holder[]} holders */
export function sharing(holders) {
  const limit = holders.reduce((lowest, holder) => Math.min(lowest, holder.limit ?? Infinity), Infinity);
  const taken = holders.reduce((sum, holder) => sum + holder.weight, 0);
  if (limit < Infinity) return taken === holders.length ? `limit ${count(limit)}` : `weight ${count(taken)} of ${count(limit)}`;
  return holders[0]?.mode === "shared" ? "shared" : "";
}

/** Fills in the age of the earliest of `holders`, and the time left of the last to go. @param {HTMLElement} row @param {Holder[]} holders */
export function showTerm(row, holders) {
  const last = holders.toSorted((a, b) => a.ttl_ms - b.ttl_ms).at(-1);
  const hasEnded = last !== undefined && holders.every((holder) => holder.ended);
  row.classList.toggle("free", !last);
  row.classList.toggle("ended", hasEnded);
  setText(part(".cooling", row), hasEnded ? "ended" : "");
  setText(part(".age", row), last ? duration(ageOf(holders[0])) : "");
  setText(part(".left", row), last ? duration(last.ttl_ms) : "");
  const term = last ? Date.parse(last.expires_at) - Date.parse(last.renewed_at) : 0;
  find("progress", HTMLProgressElement, row).value = (last?.ttl_ms ?? 0) / Math.max(term, 1);
}
