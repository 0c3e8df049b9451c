// A lock around a request. It needs Node 20 and `npm install better-sqlite3`.
//
// Usage: node order-lock.js DATABASE ORDER [SECONDS_OF_WORK]
// LATCHD_URL names the nodes, separated by commas. LATCHD_TOKEN and LOCK_TTL_MS are optional.

import { randomUUID } from "node:crypto";
import { setTimeout as sleep } from "node:timers/promises";
import Database from "better-sqlite3";

const URLS = (process.env.LATCHD_URL ?? "http://127.0.0.1:7340").split(",");
const TTL_MS = Number(process.env.LOCK_TTL_MS ?? 30_000);
const WAIT_MS = 10_000;

/**
 * Tries each node until one answers. With a named lease, every request is safe to repeat.
 * @param {string} method @param {string} key @param {Record<string, string>} params
 * @returns {Promise<{fence: number}>}
 */
async function call(method, key, params) {
  const headers = { authorization: `Bearer ${process.env.LATCHD_TOKEN ?? ""}` };
  const path = `/locks/${encodeURIComponent(key)}?${new URLSearchParams(params)}`;
  for (let attempt = 0; attempt < 5 * URLS.length; attempt++) {
    const signal = AbortSignal.timeout(4000 + (params.wait ? WAIT_MS : 0));
    const reply = await fetch(URLS[attempt % URLS.length] + path, { method, headers, signal })
      .then(async (response) => ({ status: response.status, body: JSON.parse((await response.text()) || "null") }))
      .catch(() => null);
    if (reply && reply.status < 300) return reply.body;
    if (reply && reply.status < 500) throw new Error(reply.body.detail);
    await sleep(300);
  }
  throw new Error("no node answered");
}

/**
 * Holds `key` while `work` runs, renewing it in the background.
 * @template T
 * @param {string} key @param {(fence: number) => Promise<T>} work
 */
async function withLock(key, work) {
  const lease = randomUUID();
  const { fence } = await call("POST", key, { lease, ttl: `${TTL_MS}ms`, wait: `${WAIT_MS}ms` });
  // If the lock is lost, the fence check refuses the write.
  const renewals = setInterval(() => call("PATCH", key, { lease }).catch(() => {}), TTL_MS / 3);
  try {
    return await work(fence);
  } finally {
    clearInterval(renewals);
    // A lease that is not released runs out by itself.
    await call("DELETE", key, { lease }).catch(() => {});
  }
}

// The request handler: read, work, and write only if no later holder has been here.
const [database, order, secondsOfWork = "0"] = process.argv.slice(2);
await withLock(`orders/${order}`, async (fence) => {
  const db = new Database(database);
  db.exec("CREATE TABLE IF NOT EXISTS orders (id TEXT PRIMARY KEY, items INT, fence INT)");
  // Reading leaves the fence too, so an earlier holder cannot write under this one's feet.
  const claim = `INSERT INTO orders VALUES (?, 0, ?)
    ON CONFLICT DO UPDATE SET fence = max(fence, excluded.fence) RETURNING items`;
  const items = Number(db.prepare(claim).pluck().get(order, fence));
  console.log(`order ${order} has ${items} items`);
  await sleep(1000 * Number(secondsOfWork));
  const update = db.prepare("UPDATE orders SET items = ? WHERE id = ? AND fence = ?");
  if (update.run(items + 1, order, fence).changes === 0) {
    throw new Error("the fence is stale: someone else has held the lock since");
  }
});
