// Taking locks in each style, and the calls that only read.

import assert from "node:assert/strict";
import { hostname } from "node:os";
import { test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import { inspect } from "node:util";

import { Busy, Client, type LockOptions, Lost } from "latchd";

import { all, freePort, startNode, until } from "./servers.js";

test("`using` holds its keys, returns the result, and has released them by then", async (t) => {
  const { locks, taken } = await startNode(t);
  const held = await locks.using(["a", "s3://b/é", "a"], { ttl: 300_000 }, async (held) => {
    assert.deepEqual([await taken(), held.keys], Array(2).fill(["a", "s3://b/é"]));
    const [holder] = (await locks.inspect("a")).holders;
    assert.deepEqual([held.fence, held.fences.a], [holder.fence, holder.fence]);
    assert.equal(holder.owner, `${hostname()}:${process.pid}`);
    assert(holder.ttlMs > 240_000 && Math.abs(holder.acquiredAt.getTime() - Date.now()) < 60_000);
    return held;
  });
  assert.deepEqual(await taken(), []);
  assert.throws(() => held.check(), Lost);
  assert(!inspect(held).includes(held.lease));
});

test("`await using` and `using` release at the end of the block", async (t) => {
  const { locks, taken } = await startNode(t);
  {
    await using held = await locks.lock("k");
    assert.deepEqual(await taken(), [held.key]);
  }
  {
    using held = await locks.lock("k", { wait: 0 });
    held.check();
  }
  await until(async () => (await taken()).length === 0);
});

test("Busy names the holder", async (t) => {
  const { locks } = await startNode(t);
  await using held = await locks.lock("k", { owner: "billing" });
  for (const wait of [0, 300]) {
    const busy = await locks.lock("k", { wait }).catch((error) => error);
    assert(busy instanceof Busy);
    assert.deepEqual([busy.code, busy.key, busy.holders[0].fence], ["locked", "k", held.fence]);
    assert.match(busy.stack!, /^Busy: "k" is held by "billing"[^]*locks\.test/);
  }
});

test("callers take turns, in the order of their fences", async (t) => {
  const { locks } = await startNode(t);
  const log: number[] = [];
  const turn = () =>
    locks.using("k", async ({ fence }) => {
      log.push(fence);
      await sleep(1);
      log.push(fence);
    });
  await Promise.all(Array.from({ length: 50 }, turn));
  assert.equal(new Set(log).size, 50);
  assert.deepEqual(log, log.toSorted());
});

test("bad input is named", async (t) => {
  const { locks } = await startNode(t);
  const cases: [unknown, unknown, RegExp][] = [
    ["", {}, /1 to 512/],
    [[], {}, /empty/],
    [7, {}, /`keys`/],
    [undefined, {}, /`keys`/],
    ["\ud800", {}, /Unicode/],
    ["k", 5000, /object/],
    ["k", { timeout: 1 }, /`timeout`/],
    ["k", { wait: "5s" }, /milliseconds/],
    ["k", { wait: -1 }, /0 or more/],
    ["k", { limit: NaN }, /NaN/],
    ["k", { ttl: 30 }, /`ttl`/],
    ["k", { mode: "read" }, /`mode`/],
  ];
  for (const [keys, options, message] of cases) {
    await assert.rejects(locks.lock(keys as string, options as LockOptions), { name: "TypeError", message });
  }
  assert.throws(() => new Client({ ca: "missing.pem" }), /cannot read missing.pem/);
  assert.throws(() => new Client({ host: "a" } as object), /`host`/);
});

test("a token is sent, and a dead node is passed over", async (t) => {
  const node = await startNode(t, "memory", "--token", "secret");
  const url = [`127.0.0.1:${await freePort()}`, node.url];
  await assert.rejects(new Client({ url }).lock("k"), { name: "Refused", code: "unauthorized" });
  assert(await new Client({ url, token: "secret\n" }).using("k", (held) => held.fence));
});

test("lists, events and force", async (t) => {
  const { locks } = await startNode(t);
  const keys = Array.from({ length: 1500 }, (_, number) => `many/${number}`).sort();
  const many = await Promise.all(keys.map((key) => locks.lock(key)));
  const events = await locks.events({ key: "k" });
  const held = await locks.lock("k", { owner: "me" });
  assert.deepEqual((await all(locks.list({ prefix: "many/" }))).map(({ key }) => key).sort(), keys);
  await Promise.all(many.map((held) => held.release()));
  await assert.rejects(locks.force("k", { fence: held.fence + 1 }), { code: "not_held" });
  await locks.force("k");

  const seen = [];
  for await (const event of events) {
    seen.push(event.name === "state" ? event.locked : [event.name, "fence" in event && event.fence]);
    if (event.name === "forced") break;
  }
  assert.deepEqual(seen, [false, ["acquired", held.fence], ["forced", held.fence]]);
  await assert.rejects(held.release(), Lost);

  const stop = new AbortController();
  const reading = all(await locks.events({ signal: stop.signal }));
  stop.abort();
  await assert.rejects(reading, { name: "AbortError" });
});

test("pools, waiters, a maximum hold and the history", async (t) => {
  const { locks, hasWaiting } = await startNode(t);
  const first = await locks.lock("gpu/0", { limit: 3, weight: 2 });
  assert.deepEqual(await locks.using(["gpu/0", "gpu/1"], { pick: 1 }, (held) => held.keys), ["gpu/1"]);
  assert.equal((await all(locks.list({ contains: "U/0" })))[0].holders[0].weight, 2);

  const old = locks.lock("gpu/0", { supersede: true, priority: -5 });
  const superseded = assert.rejects(old, { name: "Busy", code: "superseded" });
  await hasWaiting("gpu/0", 1);
  assert.equal((await locks.inspect("gpu/0", { waiters: true })).waiters?.[0].priority, -5);
  const hanging = locks.using("gpu/0", { supersede: true, maxHold: 2000 }, ({ signal }) => sleep(60_000, 0, { signal }));
  await superseded;

  await locks.force("gpu/0", { fence: first.fence, reason: "it hangs" });
  await assert.rejects(first.release(), { name: "Lost", end: "forced", reason: "it hangs" });
  await assert.rejects(hanging, { name: "Lost", message: /maximum hold/ });
  const past = (await all(locks.history({ prefix: "gpu/" }))).at(-1);
  assert.deepEqual([past?.fence, past?.end], [first.fence, "forced"]);
  assert.deepEqual(await all(locks.history({ at: new Date(0) })), []);
});
