// Says whether what is on the screen can be trusted, and turns Force off while it cannot.

import { inTime, send } from "./api.js";
import { part, setText } from "./dom.js";
import { duration } from "./format.js";
import { poll } from "./poll.js";
import { showProse } from "./text.js";

/** Rows that are older are stale, even if no request has failed yet. */
const STALE_MS = 4000;
/** A view that is come back to is stale until its first reply, which is no reason for alarm. */
const ALARM_DELAY_MS = 500;
const PROBE_TIMEOUT_MS = 3000;

/** What `/readyz` last said. @type {{storeId?: string, obstacle?: string}} */
let health = {};
/** When the oldest of the shown rows was read, if there is a view. @type {number | undefined} */
let readAt;
/** The latest sign that rows from before it may be wrong. */
let trouble = { at: -Infinity, cause: "" };
let lastFreshAt = 0;

/** @param {number} time As `performance.now` gives it. */
export function noteRead(time = performance.now()) {
  readAt = time;
  draw();
}

/** @param {string} cause */
export function noteTrouble(cause) {
  trouble = { at: performance.now(), cause };
  draw();
}

/** @param {() => void} recovered Called when the node is ready again. */
export function watchHealth(recovered) {
  const probe = async () => {
    const response = await send("readyz", {}, inTime(undefined, PROBE_TIMEOUT_MS));
    const wasUnready = health.obstacle !== undefined;
    health = { storeId: (await response.json()).store_id };
    if (wasUnready) recovered();
    draw();
  };
  // A node that cannot grant may still read and force, as when its store is full. The next read tells.
  const failed = (/** @type {string} */ obstacle) => {
    const isNews = health.obstacle === undefined;
    health = { obstacle };
    if (isNews) noteTrouble(obstacle);
  };
  poll(new AbortController().signal, probe, failed);
  setInterval(draw, 250);
}

function draw() {
  const age = readAt === undefined ? 0 : performance.now() - readAt;
  const isDoubted = readAt !== undefined && readAt < trouble.at;
  const isStale = isDoubted || age > STALE_MS;
  document.body.classList.toggle("stale", isStale);
  for (const button of document.querySelectorAll("button.force")) {
    // Unlike `disabled`, this keeps the keyboard's focus.
    button.ariaDisabled = String(isStale || button.closest(".free") !== null);
  }

  if (!isStale || document.hidden) lastFreshAt = performance.now();
  drawAlarm(isStale, isDoubted ? trouble.cause : "the server is slow to answer", age);
}

/** @param {boolean} isStale @param {string} whyStale @param {number} age */
function drawAlarm(isStale, whyStale, age) {
  const hasTrouble = health.obstacle !== undefined || performance.now() - lastFreshAt > ALARM_DELAY_MS;
  const word = hasTrouble ? (isStale ? "Out of date" : "Not ready") : (health.storeId ? "Live" : "Connecting");
  part("#health").className = hasTrouble ? "bad" : health.storeId ? "good" : "";
  setText(part("#health"), word);
  setText(part("#store"), health.storeId ? `store ${health.storeId}` : "");

  part("#outage").hidden = !hasTrouble;
  showProse(part("#outage-cause"), hasTrouble ? `${word}: ${health.obstacle ?? whyStale}.` : "");
  setText(part("#outage-age"), hasTrouble && isStale ? `Last read ${duration(age)} ago.` : "");
}
