// The page of one key: who holds it, who waits, and what came before.

import { inspect, isReadableKey } from "./api.js";
import { part, setText, showRows, stamp } from "./dom.js";
import { offerForce } from "./force.js";
import { count, counted, duration } from "./format.js";
import { History } from "./history.js";
import { ageOf, sharing, showTerm } from "./holder.js";
import { poll } from "./poll.js";
import { noteRead, noteTrouble } from "./status.js";
import { showKey, showOwner } from "./text.js";

/** @import {Holder, Identity, Lock, Waiter} from "./api.js" */

/** What the page was last built for. @type {{key: string, history: History, readAt: number} | undefined} */
let built;

/** Shows `key` until `signal` aborts. @param {string} key @param {Identity} identity @param {AbortSignal} signal */
export function runKey(key, identity, signal) {
  if (built?.key !== key) {
    // A new copy, so that nothing of another key is left on it.
    part("#key-page").replaceChildren(stamp("#key-template"));
    showKey(part("#key-name"), key);
    built = { key, history: new History(key), readAt: performance.now() };
  }
  const page = built;
  if (!isReadableKey(key, identity)) {
    setText(part("#key-summary"), "This is not a key, or not one that this token may see.");
    return poll(signal, async () => noteRead(), noteTrouble);
  }
  noteRead(page.readAt);
  const refresh = async () => {
    const lock = await inspect(key, signal, { waiters: "true" });
    draw(lock);
    page.history.showWith(lock.holders);
    page.readAt = performance.now();
    noteRead(page.readAt);
  };
  poll(signal, refresh, noteTrouble);
  page.history.run(signal);
}

/** @param {Lock} lock */
function draw(lock) {
  const { key, holders, waiting, waiters = [] } = lock;
  part("#key-details").hidden = false;
  setText(part("#key-summary"), summary(lock));
  setText(part("#holder-count"), holders.length > 0 ? sharing(holders) || "exclusive" : "");
  setText(part("#no-holders"), holders.length > 0 ? "" : "Nobody holds it.");
  showRows(part("#holders"), holders, (row, holder) => fillHolder(row, key, holder));
  setText(part("#waiter-count"), waiting > 0 ? `${count(waiting)} waiting` : "");
  const rest = waiting > waiters.length ? `And ${count(waiting - waiters.length)} more.` : "";
  setText(part("#no-waiters"), waiting > 0 ? rest : "Nobody is waiting.");
  showRows(part("#waiters"), waiters, fillWaiter);
}

/** @param {Lock} lock */
function summary({ holders, waiters = [] }) {
  const longest = Math.max(...waiters.map((waiter) => waiter.waited_ms));
  const queue = waiters.length > 0 ? ` The longest wait so far is ${duration(longest)}.` : "";
  const working = holders.filter((holder) => !holder.ended);
  if (holders.length === 0) return `Free.${queue}`;
  if (working.length === 0) return `Nobody is working, but a minimum hold keeps it taken.${queue}`;
  const by = working.length > 1 ? ` by ${counted(working.length, "holder")}, the earliest` : "";
  return `Held${by} for ${duration(ageOf(working[0]))}.${queue}`;
}

/** @param {HTMLElement} row @param {string} key @param {Holder} holder */
function fillHolder(row, key, holder) {
  showOwner(part(".owner", row), holder.owner);
  setText(part(".mode", row), holder.weight > 1 ? `weight ${count(holder.weight)}` : "");
  setText(part(".fence", row), String(holder.fence));
  showTerm(row, [holder]);
  offerForce(row, key, [holder]);
}

/** @param {HTMLElement} row @param {Waiter} waiter @param {number} position */
function fillWaiter(row, { owner, mode, priority, waited_ms: waited }, position) {
  setText(part(".place", row), count(position + 1));
  showOwner(part(".owner", row), owner);
  setText(part(".mode", row), mode === "shared" ? mode : "");
  setText(part(".priority", row), priority ? `priority ${priority}` : "");
  setText(part(".waited", row), duration(waited));
}
