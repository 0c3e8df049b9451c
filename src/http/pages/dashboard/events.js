// The latest events of the keys that are being looked at.

import { send } from "./api.js";
import { find, part, setText, stamp } from "./dom.js";
import { moment } from "./format.js";
import { poll } from "./poll.js";
import { linkTo } from "./route.js";
import { showKey, showProse } from "./text.js";

/** @import {Route} from "./route.js" */
/** @typedef {{name: string, key?: string, owner?: string | null, at?: string, detail?: string}} StreamEvent */

const MAX_EVENTS = 12;
/** After this much of a busy stream the page takes a break, so that it stays quick and costs little. */
const BYTES_PER_SECOND = 200_000;
/** The server sends something every 15 s, so a stream that is silent for longer is dead. */
const SILENCE_MS = 20_000;

const list = part("#events");
/** What the listed events were filtered by. */
let topic = "";

/** Follows the events of `route` until `signal` aborts. @param {Route} route @param {AbortSignal} signal */
export function runEvents({ key, search }, signal) {
  if (topic !== linkTo({ key, search })) list.replaceChildren();
  topic = linkTo({ key, search });
  const text = key ? "" : search.trim().toLowerCase();
  const isWanted = (/** @type {StreamEvent} */ event) => event.name !== "state" && (event.key?.toLowerCase().includes(text) ?? true);
  const noteGap = () => setText(part("#events-gap"), "some were missed");
  setText(part("#events-gap"), "");
  poll(signal, async () => {
    for await (const events of stream(key, signal)) events.filter(isWanted).slice(-MAX_EVENTS).forEach(show);
    noteGap();
  }, noteGap);
}

/** `EventSource` cannot send a token. @param {string | null} key @param {AbortSignal} signal */
async function* stream(key, signal) {
  const hangUp = new AbortController();
  let silence = setTimeout(() => hangUp.abort(), SILENCE_MS);
  const response = await send("events", key ? { key } : {}, AbortSignal.any([signal, hangUp.signal]));
  const reader = response.body?.pipeThrough(new TextDecoderStream()).getReader();
  let [unread, second, bytes] = ["", 0, 0];
  while (reader && bytes < BYTES_PER_SECOND) {
    const { value } = await reader.read();
    if (value === undefined) break;
    clearTimeout(silence);
    silence = setTimeout(() => hangUp.abort(), SILENCE_MS);
    const frames = (unread + value).split("\n\n");
    unread = frames.pop() ?? "";
    yield frames.flatMap(parse);
    const now = Math.floor(performance.now() / 1000);
    [second, bytes] = [now, (now === second ? bytes : 0) + value.length];
  }
  hangUp.abort();
}

/** @param {string} frame @returns {StreamEvent[]} */
function parse(frame) {
  const [, name, json] = /^event: (\w+)\ndata: (.*)$/s.exec(frame) ?? [];
  return name ? [{ ...JSON.parse(json), name }] : [];
}

/** @param {StreamEvent} event */
function show({ name, key, owner, at, detail }) {
  const item = stamp("#event-row");
  setText(part("time", item), moment(at ? Date.parse(at) : Date.now()));
  Object.assign(part("b", item), { className: name, textContent: name.replace("_", " ") });
  Object.assign(find("a", HTMLAnchorElement, item), { hidden: !key, href: linkTo({ key }) });
  showKey(part("a", item), key ?? "");
  showProse(part("bdi", item), owner ?? detail ?? "");
  list.prepend(item);
  list.children[MAX_EVENTS]?.remove();
}
