// A key's ended leases, as a timeline and as a table.

import { inTime, send } from "./api.js";
import { part, setText, showRows } from "./dom.js";
import { count, duration, moment } from "./format.js";
import { storeTime } from "./holder.js";
import { poll } from "./poll.js";
import { showOwner, showProse } from "./text.js";

/** @import {Holder, PastLease} from "./api.js" */
/** @typedef {{owner: string | null, from: number, to: number, end: string}} Bar */

/** How many leases are shown: at first, and after each "Show older". */
const DEPTHS = [20, 100, 1000];
/** With more lanes than this, the bars are too thin for a name. */
const NAMED_LANES = 10;

export class History {
  #key;
  #depth = 0;
  /** @type {PastLease[]} */
  #leases = [];
  /** @type {Holder[]} */
  #holders = [];
  /** The node's time. A holder tells the store's, which is better. */
  #readAt = 0;

  /** @param {string} key */
  constructor(key) {
    this.#key = key;
    part("#older").onclick = () => {
      this.#depth = Math.min(this.#depth + 1, DEPTHS.length - 1);
    };
  }

  /** It is read by itself, so that a history that is slow does not hold up a force. @param {AbortSignal} signal */
  run(signal) {
    const failed = (/** @type {string} */ cause) => showProse(part("#history-note"), `The history cannot be read: ${cause}.`);
    poll(signal, () => this.#refresh(signal), failed);
  }

  /** @param {Holder[]} holders Those of now, whose bars reach the right edge. */
  showWith(holders) {
    this.#holders = holders;
    this.#drawTimeline();
  }

  /** @param {AbortSignal} signal */
  async #refresh(signal) {
    const depth = this.#depth;
    const response = await send("history", { key: this.#key, page_size: String(DEPTHS[depth]) }, inTime(signal));
    /** @type {{leases: PastLease[], cursor: string | null}} */
    const { leases, cursor } = await response.json();
    this.#leases = leases;
    this.#readAt = Date.parse(response.headers.get("date") ?? "") || Date.now();
    showRows(part("#history"), leases, fillLease, (lease) => `${lease.fence} ${lease.ended_at}`);
    this.#drawTimeline();

    const canDeepen = cursor !== null && depth < DEPTHS.length - 1;
    part("#older").hidden = !canDeepen;
    const note = cursor === null ? "Leases that were released within a second are not kept." : `The latest ${count(leases.length)}.`;
    showProse(part("#history-note"), leases.length > 0 ? note : `No lease has ended here lately. ${note}`);
  }

  #drawTimeline() {
    const past = this.#leases.map(({ owner, end, acquired_at, ended_at }) =>
      ({ owner, end, from: Date.parse(acquired_at), to: Date.parse(ended_at) }));
    const now = Math.max(this.#holders[0] ? storeTime(this.#holders[0]) : this.#readAt, past[0]?.to ?? 0);
    const working = this.#holders.filter((holder) => !holder.ended && !this.#leases.some(({ fence }) => fence === holder.fence));
    const present = working.map(({ owner, acquired_at }) => ({ owner, end: "held", from: Date.parse(acquired_at), to: now }));
    drawBars([...past, ...present].sort((a, b) => a.from - b.from), now);
  }
}

/** Leases that overlap get lanes of their own. @param {Bar[]} bars The earliest first. @param {number} now */
function drawBars(bars, now) {
  part("#timeline").hidden = bars.length === 0;
  const start = bars[0]?.from ?? now;
  const percent = (/** @type {number} */ ms) => `${100 * ms / Math.max(now - start, 1)}%`;
  /** When each lane is next free. @type {number[]} */
  const lanes = [];
  showRows(part("#bars"), bars, (element, { owner, end, from, to }) => {
    const free = lanes.findIndex((time) => time <= from);
    const lane = free < 0 ? lanes.length : free;
    lanes[lane] = to;
    element.className = end;
    element.title = `${moment(from)} to ${moment(to)}: ${end}`;
    element.style.setProperty("--lane", String(lane));
    Object.assign(element.style, { right: percent(now - to), width: percent(to - from) });
    showOwner(part("bdi", element), owner);
  });
  part("#bars").style.setProperty("--lanes", String(lanes.length));
  part("#bars").classList.toggle("crowded", lanes.length > NAMED_LANES);
  setText(part("#axis-start"), moment(start));
  setText(part("#axis-middle"), moment((start + now) / 2));
}

/** @param {HTMLElement} row @param {PastLease} lease */
function fillLease(row, { owner, fence, end, by, reason, acquired_at, ended_at }) {
  showOwner(part(".owner", row), owner);
  Object.assign(part(".end", row), { className: `end tag ${end}`, textContent: end });
  showProse(part(".why", row), [by && `by ${by}`, reason].filter(Boolean).join(": "));
  setText(part(".fence", row), String(fence));
  setText(part(".lasted", row), duration(Date.parse(ended_at) - Date.parse(acquired_at)));
  setText(part(".when", row), moment(Date.parse(ended_at)));
  part(".when", row).title = `${acquired_at} to ${ended_at}`;
}
