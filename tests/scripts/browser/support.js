// What the scenarios share: requests from outside the browser, and ways to look at the dashboard.

import assert from "node:assert/strict";
import { setTimeout as sleep } from "node:timers/promises";
import { isDeepStrictEqual } from "node:util";

export const PATIENCE_MS = 25_000;
export const PHONE = { width: 390, height: 740 };

/** Polls until `look` gives `expected`. */
export async function until(look, expected = true) {
  const deadline = Date.now() + PATIENCE_MS;
  for (let found; !isDeepStrictEqual(found = await look(), expected); await sleep(50)) {
    if (Date.now() > deadline) assert.deepEqual(found, expected, String(look));
  }
}

export class Server {
  #waiters = new AbortController();
  token = "";

  constructor(url) {
    this.url = url;
  }

  async send(method, path, body) {
    const headers = this.token ? { authorization: `Bearer ${this.token}` } : {};
    const response = await fetch(this.url + path, { method, headers, body: JSON.stringify(body), signal: this.#waiters.signal });
    const text = await response.text();
    return { status: response.status, body: text && JSON.parse(text) };
  }

  /** `keys` is one key, or a list. */
  async take(keys, params = {}) {
    const { status, body } = await this.send("POST", "/locks", { keys: [keys].flat(), ttl: "1h", ...params });
    assert.equal(status, 201, body.detail);
    return body;
  }

  async release({ keys, lease }) {
    assert.equal((await this.send("DELETE", "/locks", { keys, lease })).status, 204);
  }

  async inspect(key) {
    return (await this.send("GET", `/locks/${encodeURIComponent(key)}`)).body;
  }

  async history(key) {
    return (await this.send("GET", `/history?${new URLSearchParams({ key })}`)).body.leases;
  }

  /** Returns once the request is counted as waiting. */
  async queue(key, params) {
    const { waiting } = await this.inspect(key);
    this.take(key, { wait: "10m", ...params }).catch(() => {});
    await until(async () => (await this.inspect(key)).waiting, waiting + 1);
  }

  hangUp() {
    this.#waiters.abort();
  }
}

export const numbered = (prefix, length) => Array.from({ length }, (_, index) => `${prefix}${index}`);

export const shownKeys = (page) => page.locator("#locks .key").allTextContents();

export const rowOf = (page, key) => page.locator("#locks tr").filter({ has: page.getByRole("link", { name: key, exact: true }) });

/** Waits for `count` more refreshes of the list. */
export async function refreshes(page, count = 2) {
  for (let turn = 0; turn < count; turn += 1) await page.waitForResponse(/\/locks\?/);
}

export async function force(page, row, reason = "it hangs") {
  await row.getByRole("button", { name: "Force" }).click();
  await page.getByLabel("Reason").fill(reason);
  await page.getByRole("dialog").getByRole("button", { name: "Force" }).click();
}

/** Asserts that all of an element can be seen without scrolling. */
export async function assertOnScreen(locator) {
  const { x, y, width, height } = await locator.boundingBox();
  const screen = locator.page().viewportSize();
  assert(x >= 0 && y >= 0 && x + width <= screen.width && y + height <= screen.height, `${locator} is at ${[x, y, width, height]}`);
}

export async function assertFitsWidth(page) {
  assert.equal(await page.evaluate(() => document.documentElement.scrollWidth), page.viewportSize().width);
}
