// The list of held keys, one row for each.

import { find, part, setText, showRows } from "./dom.js";
import { offerForce } from "./force.js";
import { count, counted } from "./format.js";
import { sharing, showTerm } from "./holder.js";
import { poll } from "./poll.js";
import { go, linkTo } from "./route.js";
import { Search } from "./search.js";
import { noteRead, noteTrouble } from "./status.js";
import { showKey, showOwner } from "./text.js";

/** @import {Identity, Lock} from "./api.js" */
/** @import {Route} from "./route.js" */

const PAGE_SIZE = 25;
const TYPING_PAUSE_MS = 200;
/** Rows keep their places for this long after a Tab among them. */
const STEADY_MS = 10_000;

const input = find("#search", HTMLInputElement);
const table = part("#locks");
/** It outlasts a turn of the page, and a visit to a key. @type {Search | undefined} */
let lastSearch;
let lastPage = 1;
/** The keys on the screen, in order. @type {string[]} */
let shown = [];
let steadyUntil = 0;

/** Shows the list of `route` until `signal` aborts. @param {Route} route @param {Identity} identity @param {AbortSignal} signal */
export function runList({ search: text, page }, identity, signal) {
  const search = lastSearch?.text === text ? lastSearch : new Search(text, identity);
  if (search !== lastSearch && input.value !== text) input.value = text;
  if (search !== lastSearch || page !== lastPage) shown = [];
  [lastSearch, lastPage] = [search, page];
  const redraw = () => {
    if (!signal.aborted) draw(search, page);
  };
  redraw();
  poll(signal, () => search.scan(page * PAGE_SIZE, signal, redraw), noteTrouble);
  poll(signal, () => search.refresh(shown, signal).then(redraw), noteTrouble);
}

/** @param {Search} search @param {number} page */
function draw(search, page) {
  const locks = search.locks();
  const first = (page - 1) * PAGE_SIZE;
  const onPage = locks.slice(first, first + PAGE_SIZE).map((lock) => lock.key);
  shown = arrange(onPage);
  showRows(table, shown.map((key) => search.lock(key)), fillRow, (lock) => lock.key);

  const isPartial = search.hasMore || !search.isSettled;
  const total = `${count(locks.length)}${isPartial ? " or more" : ""}`;
  const order = search.isSettled ? "longest queues first" : "still searching";
  setText(part("#range"), onPage.length > 0 ? `${count(first + 1)}–${count(first + onPage.length)} of ${total}, ${order}` : "");
  setText(part("#no-locks"), shown.length > 0 ? "" : whyEmpty(search, locks.length));
  const pages = Math.max(1, Math.ceil(locks.length / PAGE_SIZE));
  showLink("#previous", page > 1, { search: search.text, page: isPartial ? page - 1 : Math.min(page - 1, pages) });
  showLink("#next", page < pages || search.hasMore, { search: search.text, page: page + 1 });
  // A key that is free still has a history.
  const typed = search.typedKeys.at(-1);
  showLink("#typed", typed !== undefined && shown.length === 0, { key: typed });
  showKey(part("#typed code"), typed ?? "");
  noteRead(search.readAt(shown));
}

/** Nothing moves while someone tabs through the rows, and the row in focus never goes. @param {string[]} keys */
function arrange(keys) {
  const focused = [...table.children].findIndex((row) => row.querySelector(":focus-visible"));
  if (focused < 0 || shown.length === 0) return keys;
  if (performance.now() < steadyUntil) return [...new Set([...shown, ...keys])].slice(0, Math.max(shown.length, PAGE_SIZE));
  return keys.includes(shown[focused]) ? keys : keys.toSpliced(focused, 0, shown[focused]);
}

/** @param {Search} search @param {number} total */
function whyEmpty({ isSettled, hasMore, text }, total) {
  if (!isSettled || hasMore) return "Searching…";
  if (total > 0) return "The list ends before this page.";
  return text ? "No held key has this text." : "No lock is held.";
}

/** @param {string} selector @param {boolean} isShown @param {Partial<Route>} route */
function showLink(selector, isShown, route) {
  Object.assign(part(selector), { hidden: !isShown, href: linkTo(route) });
}

/** @param {HTMLElement} row @param {Lock} lock */
function fillRow(row, { key, holders, waiting }) {
  const link = find("a", HTMLAnchorElement, row);
  link.href = linkTo({ key });
  showKey(link, key);
  showOwner(part(".owner", row), holders.length === 1 ? holders[0].owner : holders.length > 0 ? counted(holders.length, "holder") : "free");
  setText(part(".mode", row), sharing(holders));
  setText(part(".queue", row), waiting > 0 ? `${count(waiting)} waiting` : "");
  showTerm(row, holders);
  offerForce(row, key, holders);
}

/** @type {ReturnType<typeof setTimeout> | undefined} */
let typing;
input.oninput = () => {
  clearTimeout(typing);
  typing = setTimeout(() => input.checkVisibility() && go(linkTo({ search: input.value }), "replaceState"), TYPING_PAUSE_MS);
};
table.addEventListener("keyup", (event) => {
  if (event.key === "Tab") steadyUntil = performance.now() + STEADY_MS;
});
