// The dashboard. Keys and owners only ever reach the page through `textContent`.

/**
 * @typedef {{owner: string | null, mode: string, fence: number, ttl_ms: number,
 *   acquired_at: string, renewed_at: string, expires_at: string}} Holder
 * @typedef {{key: string, holders: Holder[], waiting: number}} Lock
 * @typedef {{lock: Lock, holder: Holder, age: number}} Row
 * @typedef {{time: number, grants: number, waiters: number, waited: number, waits: number}} Sample
 */

const REFRESH_MS = 1000;
const MAX_ROWS = 100;
const MAX_EVENTS = 15;
const CHART_SAMPLES = 120;
/** After this much of a busy stream the page takes a break, so that it stays quick and costs little. */
const STREAM_BYTES_PER_SECOND = 200_000;

/**
 * @template {Element} T
 * @param {string} selector
 * @param {new () => T} type
 * @param {ParentNode} [within]
 */
function find(selector, type, within = document) {
  const element = within.querySelector(selector);
  if (element instanceof type) return element;
  throw new Error(`the page has no ${selector}`);
}

/** @param {string} selector @param {string} text @param {ParentNode} [within] */
function setText(selector, text, within) {
  const element = find(selector, Element, within);
  if (element.textContent !== text) element.textContent = text;
}

/** @param {number} ms */
const sleep = (ms) => new Promise((resolve) => setTimeout(resolve, ms));
/** @param {number} value */
const count = (value) => Math.round(value).toLocaleString("en");

/** @param {number} ms */
function duration(ms) {
  const seconds = Math.floor(ms / 1000);
  if (seconds < 1) return `${Math.max(0, Math.round(ms))}ms`;
  if (seconds < 60) return `${seconds}s`;
  if (seconds < 3600) return `${Math.floor(seconds / 60)}m ${seconds % 60}s`;
  if (seconds < 86400) return `${Math.floor(seconds / 3600)}h ${Math.floor(seconds / 60) % 60}m`;
  return `${Math.floor(seconds / 86400)}d ${Math.floor(seconds / 3600) % 24}h`;
}

// Talking to the server

const prefix = find("#prefix", HTMLInputElement);
const tokenDialog = find("#token-dialog", HTMLDialogElement);
/** Aborted when the filter or the token changes, so that nothing old is shown. */
let view = new AbortController();

/** @param {string} path @param {RequestInit} [options] */
async function call(path, options = {}) {
  const token = sessionStorage.getItem("token");
  const response = await fetch(path, { ...options, headers: token ? { authorization: `Bearer ${token}` } : {} });
  if (response.ok) return response;
  if (response.status === 401 && token === sessionStorage.getItem("token")) {
    askForToken(token ? "The server does not know that token." : "It stays in this tab only.");
  }
  throw new Error((await response.json()).detail);
}

/** @param {string} hint */
function askForToken(hint) {
  if (tokenDialog.open) return;
  setText("#token-hint", hint);
  tokenDialog.showModal();
}

/**
 * Runs `work` again and again until the view changes. Slow work is repeated less often.
 * @param {(signal: AbortSignal) => Promise<void>} work
 * @param {(cause: string) => void} failed
 * @param {(took: number) => number} pause
 */
async function repeat(work, failed, pause = (took) => Math.max(REFRESH_MS, 10 * took)) {
  const { signal } = view;
  while (!signal.aborted) {
    const started = performance.now();
    if (!document.hidden) await work(signal).catch((error) => signal.aborted || failed(error.message));
    await sleep(pause(performance.now() - started));
  }
}

// Locks

/** @type {Map<string, HTMLTableRowElement>} */
let shownRows = new Map();

/** @param {AbortSignal} signal */
async function refreshLocks(signal) {
  /** @param {Record<string, string>} params @returns {Promise<{locks: Lock[], cursor: string | null}>} */
  const list = async (params) =>
    (await call(`locks?${new URLSearchParams({ prefix: prefix.value, ...params })}`, { signal })).json();
  const page = await list({ page_size: "1000" });
  // Among very many locks, those with a queue are the ones to find.
  const contended = page.cursor === null ? [] : (await list({ contended: "true", page_size: "1000" })).locks;
  const locks = [...new Map([...page.locks, ...contended].map((lock) => [lock.key, lock])).values()];
  // Every time is the store's, so this machine's clock need not be right.
  const rows = locks.flatMap((lock) => lock.holders.map((holder) =>
    ({ lock, holder, age: Date.parse(holder.expires_at) - holder.ttl_ms - Date.parse(holder.acquired_at) })));
  rows.sort((a, b) => b.lock.waiting - a.lock.waiting || a.holder.fence - b.holder.fence);
  showRows(rows.slice(0, MAX_ROWS));

  const total = `${count(rows.length)}${page.cursor === null ? "" : " or more"}`;
  setText("#summary", rows.length === 0
    ? `No lock is held${prefix.value ? " under this prefix" : ""}.`
    : `${count(Math.min(rows.length, MAX_ROWS))} of ${total} holders: the longest queues first, then the oldest.`);
}

/** Rows are kept from one refresh to the next, and with them the keyboard's focus. @param {Row[]} rows */
function showRows(rows) {
  const body = find("#locks", HTMLElement);
  const focused = document.activeElement;
  const next = new Map(rows.map((row) => {
    const id = `${row.holder.fence} ${row.lock.key}`;
    return [id, fillRow(shownRows.get(id) ?? newRow(row), row)];
  }));
  for (const [id, element] of shownRows) if (!next.has(id)) element.remove();
  [...next.values()].forEach((element, position) => {
    if (body.children[position] !== element) body.insertBefore(element, body.children[position] ?? null);
  });
  shownRows = next;
  if (focused instanceof HTMLElement && focused !== document.activeElement) focused.focus({ preventScroll: true });
}

/** @param {Row} row */
function newRow({ lock, holder }) {
  const template = find("#lock-row", HTMLTemplateElement).content;
  const element = find("tr", HTMLTableRowElement, document.importNode(template, true));
  setText(".key", lock.key, element);
  setText(".mode", holder.mode === "shared" ? "shared" : "", element);
  setText(".owner", holder.owner ?? "–", element);
  const button = find("button", HTMLButtonElement, element);
  button.ariaLabel = `Force ${lock.key}`;
  button.onclick = () => confirmForce(lock.key, holder);
  return element;
}

/** @param {HTMLTableRowElement} element @param {Row} row */
function fillRow(element, { lock, holder, age }) {
  element.classList.toggle("contended", lock.waiting > 0);
  setText(".queue", count(lock.waiting), element);
  setText(".age", duration(age), element);
  setText(".left", duration(holder.ttl_ms), element);
  const term = Date.parse(holder.expires_at) - Date.parse(holder.renewed_at);
  find("progress", HTMLProgressElement, element).value = holder.ttl_ms / Math.max(term, 1);
  return element;
}

/** It forces by fence, so it can never end a successor's lease. @param {string} key @param {Holder} holder */
function confirmForce(key, holder) {
  const dialog = find("#force-dialog", HTMLDialogElement);
  setText("#force-target", `${key}, held by ${holder.owner ?? "an unnamed owner"} with fence ${holder.fence}.`);
  dialog.returnValue = "cancel";
  dialog.onclose = async () => {
    if (dialog.returnValue !== "force") return;
    const forcing = call(`locks/${encodeURIComponent(key)}?force=true&fence=${holder.fence}`, { method: "DELETE" });
    setText("#notice", await forcing.then(() => "", (error) => `Not forced: ${error.message}`));
  };
  dialog.showModal();
}

// Health and the chart

/** @type {Sample[]} */
const samples = [];

/** @param {boolean} ready @param {string} text */
function showHealth(ready, text) {
  find("#health", HTMLElement).classList.toggle("ready", ready);
  setText("#health", text);
}

async function refreshHealth() {
  const response = await fetch("readyz", { signal: AbortSignal.timeout(3000) });
  const { store_id: id, detail } = await response.json();
  showHealth(response.ok, response.ok ? `Store ${id} is up` : `Not ready: ${detail}`);
}

/** @param {AbortSignal} signal */
async function refreshChart(signal) {
  const text = await (await call("metrics", { signal })).text();
  /** @param {string} name */
  const metric = (name) => Number(new RegExp(`^latchd_${name} (.+)$`, "m").exec(text)?.[1] ?? 0);
  const latest = {
    time: performance.now(), grants: metric("grants_total"), waiters: metric("waiters"),
    waited: metric("wait_seconds_sum"), waits: metric("wait_seconds_count"),
  };
  samples.push(latest);
  samples.splice(0, samples.length - CHART_SAMPLES);
  const rates = samples.slice(1).map((sample, before) =>
    Math.max(0, sample.grants - samples[before].grants) * 1000 / (sample.time - samples[before].time));
  const waits = latest.waits - samples[0].waits;

  setText("#leases", count(metric("leases")));
  setText("#grants", count(rates.at(-1) ?? 0));
  setText("#waiters", count(latest.waiters));
  setText("#mean-wait", waits > 0 ? duration(1000 * (latest.waited - samples[0].waited) / waits) : "–");
  const grantsPeak = plot("#grants-line", rates);
  const waitersPeak = plot("#waiters-line", samples.slice(1).map((sample) => sample.waiters));
  const span = duration(latest.time - samples[0].time);
  setText("#peaks", `Peaks in the last ${span}: ${count(grantsPeak)} grants/s, ${count(waitersPeak)} waiting.`);
}

/** Each line has its own scale. Returns the top of it. @param {string} selector @param {number[]} values */
function plot(selector, values) {
  const peak = Math.max(0, ...values);
  const step = 120 / Math.max(values.length - 1, 1);
  const points = values.map((value, index) => `${index * step},${40 - 38 * value / (peak || 1)}`);
  find(selector, SVGElement).setAttribute("points", points.join(" "));
  return peak;
}

// Events

/** @param {AbortSignal} signal */
async function followEvents(signal) {
  const response = await call(`events?${new URLSearchParams({ prefix: prefix.value })}`, { signal });
  const reader = response.body?.pipeThrough(new TextDecoderStream()).getReader();
  let [unread, second, bytes] = ["", 0, 0];
  while (reader && !document.hidden && bytes < STREAM_BYTES_PER_SECOND) {
    const { value } = await reader.read();
    if (value === undefined) return;
    const frames = (unread + value).split("\n\n");
    unread = frames.pop() ?? "";
    frames.slice(-MAX_EVENTS).forEach(showEvent);
    const now = Math.floor(performance.now() / 1000);
    [second, bytes] = [now, (now === second ? bytes : 0) + value.length];
  }
  await reader?.cancel();
}

/** @param {string} frame */
function showEvent(frame) {
  const [, name, json] = /^event: (\w+)\ndata: (.*)$/s.exec(frame) ?? [];
  if (!name) return;
  const { key, owner, detail } = JSON.parse(json);
  /** @param {string} tag @param {string} className @param {string} textContent */
  const part = (tag, className, textContent) => Object.assign(document.createElement(tag), { className, textContent });
  const item = document.createElement("li");
  const time = new Date().toTimeString().slice(0, 8);
  item.append(part("span", "faint", time), part("b", name, name), part("code", "", key ?? detail ?? ""));
  item.append(part("span", "faint", ` ${owner ?? ""}`));
  const list = find("#events", HTMLElement);
  list.prepend(item);
  list.children[MAX_EVENTS]?.remove();
}

// Wiring

function start() {
  view.abort();
  view = new AbortController();
  find("#change-token", HTMLElement).hidden = !sessionStorage.getItem("token");
  repeat(refreshHealth, () => showHealth(false, "This node does not answer"), () => REFRESH_MS);
  repeat(refreshLocks, (cause) => setText("#summary", `This list is out of date: ${cause}`));
  // The health line and the list already say what is wrong.
  repeat(refreshChart, () => {});
  repeat(followEvents, () => {}, () => REFRESH_MS);
}

prefix.oninput = () => {
  find("#events", HTMLElement).replaceChildren();
  start();
};
find("#change-token", HTMLElement).onclick = () => askForToken("It stays in this tab only.");
find("form", HTMLFormElement, tokenDialog).onsubmit = () => {
  const input = find("#token", HTMLInputElement);
  sessionStorage.setItem("token", input.value.trim());
  input.value = "";
  setText("#notice", "");
  start();
};
start();
