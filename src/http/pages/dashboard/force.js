// Asks before a force, carries it out, and says what is known of the outcome.

import { Refusal, byteLength, causeOf, inTime, inspect, lockPath, send } from "./api.js";
import { find, part, setText } from "./dom.js";
import { counted, duration } from "./format.js";
import { ageOf } from "./holder.js";
import { poll } from "./poll.js";
import { plainKey, showKey, showOwner, showProse } from "./text.js";

/** @import {Holder} from "./api.js" */
/** @typedef {(tone: "good" | "warn" | "bad", outcome: string, detail?: string) => void} Tell */

const MAX_REASON_BYTES = 1024;

const dialog = find("#force-dialog", HTMLDialogElement);
const reason = find("#reason", HTMLInputElement);
/** Aborted when the notice is dismissed, or taken over by a later force. */
let notice = new AbortController();

/** Makes the button of `row` force these holders. @param {HTMLElement} row @param {string} key @param {Holder[]} holders */
export function offerForce(row, key, holders) {
  const button = part(".force", row);
  button.ariaLabel = `Force ${plainKey(key)}`;
  button.onclick = () => isOn(button) && ask(key, holders);
}

/** @param {HTMLElement} button */
const isOn = (button) => button.ariaDisabled !== "true";

/** @param {string} key @param {Holder[]} holders */
function ask(key, holders) {
  const [first] = holders;
  const isOne = holders.length === 1;
  setText(part("#force-title"), isOne ? "End this lease?" : `End all ${counted(holders.length, "lease")}?`);
  showKey(part("#force-key"), key);
  showOwner(part("#force-owner"), isOne ? first.owner : `${counted(holders.length, "holder")}. To end only one, open the key.`);
  setText(part("#force-age"), `${duration(ageOf(first))}${isOne ? `, with fence ${first.fence}` : " at most"}`);
  setText(part("#force-risk"), holders.every((holder) => holder.ended)
    ? "The work is over. This lifts the minimum hold, so the job may run again at once."
    : "A holder may still be working, and the next waiter gets the lock at once.");
  reason.value = "";
  part("form", dialog).onsubmit = (event) => {
    if (isOn(part(".force", dialog))) force(key, holders.map((holder) => holder.fence), reason.value);
    else event.preventDefault();
  };
  dialog.showModal();
}

/** It forces by fence, so it can never end a successor's lease. @param {string} key @param {number[]} fences @param {string} why */
async function force(key, fences, why) {
  const { signal, tell } = openNotice(key);
  tell("warn", "Forcing…");
  let [forced, gone] = [0, ""];
  for (const fence of fences) {
    try {
      const { status } = await send(lockPath(key), { force: "true", fence: String(fence), reason: why }, inTime(), "DELETE");
      if (status !== 204) throw new Error(`a proxy answered ${status}`);
      forced += 1;
    } catch (error) {
      if (!(error instanceof Refusal) || error.status >= 500) return lookAgain(key, fences, causeOf(error), signal, tell);
      if (error.status !== 410) return tell("bad", forced ? "Forced in part" : "Not forced", `${error.message}.`);
      gone = `${error.message}.`;
    }
  }
  if (forced > 0) tell("good", "Forced", fences.length > 1 ? `${counted(forced, "lease")} ended.` : "");
  else tell("good", "Already ended", gone);
}

/**
 * A request that got no clear answer may have been carried out, or may yet be. So it looks until the leases are gone.
 * @param {string} key @param {number[]} fences @param {string} cause @param {AbortSignal} signal @param {Tell} tell
 */
function lookAgain(key, fences, cause, signal, tell) {
  const done = new AbortController();
  const unknown = (/** @type {string} */ finding) => tell("warn", "Outcome unknown", `${cause}. ${finding}`);
  const look = async () => {
    const { holders } = await inspect(key, signal);
    if (holders.some((holder) => fences.includes(holder.fence))) return unknown("A fresh look shows that it is still held.");
    unknown(`A fresh look shows that ${fences.length > 1 ? "the leases have" : "the lease has"} ended.`);
    done.abort();
  };
  unknown("Looking again…");
  poll(AbortSignal.any([signal, done.signal]), look, () => unknown("Looking again…"));
}

/** @param {string} key @returns {{signal: AbortSignal, tell: Tell}} */
function openNotice(key) {
  notice.abort();
  notice = new AbortController();
  const { signal } = notice;
  showKey(part("#notice-key"), key);
  /** @type {Tell} */
  const tell = (tone, outcome, detail = "") => {
    if (signal.aborted) return;
    Object.assign(part("#notice"), { hidden: false, className: `banner ${tone}` });
    setText(part("#notice-outcome"), outcome);
    showProse(part("#notice-detail"), detail);
  };
  return { signal, tell };
}

reason.oninput = () => {
  const isTooLong = byteLength(reason.value) > MAX_REASON_BYTES;
  reason.setCustomValidity(isTooLong ? `A reason is at most ${MAX_REASON_BYTES} bytes long.` : "");
};
part("#force-cancel").onclick = () => dialog.close();
part("#dismiss").onclick = () => {
  notice.abort();
  part("#notice").hidden = true;
};
