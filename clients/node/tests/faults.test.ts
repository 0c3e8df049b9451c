// Keeping a lock, losing it, and giving up on it.

import assert from "node:assert/strict";
import { once } from "node:events";
import { describe, test } from "node:test";
import { setImmediate as nextTurn, setTimeout as sleep } from "node:timers/promises";

import { Busy, Client, Lost, Unavailable } from "latchd";

import { ended, PATIENCE, startNode, startRedis, until } from "./servers.js";

describe("faults", { concurrency: true }, () => {
  test("a lock is kept while the event loop is blocked", async (t) => {
    const node = await startNode(t);
    const program = node.run(`
      await locks.using("k", { ttl: 2000 }, async (held) => {
        Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 6000);
        held.check();
        console.log((await locks.inspect("k")).holders[0].fence === held.fence);
      });
    `);
    assert.deepEqual(await ended(program), [0, "true\n"]);
  });

  for (const fault of ["SIGKILL", "SIGSTOP"] as const) {
    test(`a lock is kept when its node gets ${fault}`, async (t) => {
      const redis = await startRedis(t);
      const [first, second] = await Promise.all([startNode(t, redis), startNode(t, redis)]);
      await new Client({ url: [first.url, second.url] }).using("k", { ttl: 4000 }, async () => {
        first.child.kill(fault);
        await assert.rejects(second.locks.lock("k", { wait: 5000 }), Busy);
      });
      assert.equal((await second.locks.inspect("k")).locked, false);
    });
  }

  test("a loss aborts the signal before the term ends", async (t) => {
    const { locks, child } = await startNode(t);
    let frozen = 0;
    const working = locks.using("k", { ttl: 4000 }, ({ signal }) => {
      child.kill("SIGSTOP");
      frozen = performance.now();
      return sleep(PATIENCE, null, { signal });
    });
    await assert.rejects(working, { name: "Lost", message: /no renewal/ });
    assert(performance.now() - frozen < 4000);
  });

  test("a forced lock throws when it is checked, and when it is left", async (t) => {
    const { locks } = await startNode(t);
    await assert.rejects(
      locks.using("k", () => locks.force("k")),
      Lost,
    );
    await assert.rejects(async () => {
      await using held = await locks.lock("k");
      await locks.force(held.key);
    }, Lost);
    await assert.rejects(async () => {
      await using held = await locks.lock("k");
      await Promise.all([once(held.signal, "abort"), locks.force("k")]);
      held.check();
    }, Lost);
  });

  test("a failed release never hides the work's own error", async (t) => {
    const { locks, child } = await startNode(t);
    const own = new Error("own");
    const [plain, disposed] = [await locks.lock("a"), await locks.lock("b")];
    const failing = locks.using("c", () => {
      child.kill("SIGKILL");
      return once(child, "exit").then(() => Promise.reject(own));
    });
    const block = async () => {
      await using held = disposed;
      await once(child, "exit");
      held.check();
      throw own;
    };
    await Promise.all([
      assert.rejects(failing, own),
      assert.rejects(block, own),
      assert.rejects(once(child, "exit").then(() => plain.release()), Unavailable),
    ]);
  });

  test("aborting at any point leaves no lease and no waiter", async (t) => {
    const { locks, taken, hasWaiting } = await startNode(t);
    const busy = await locks.lock("busy");
    const ends = new Set();
    for (let round = 0; round < 60; round++) {
      const stop = new AbortController();
      const keys = ["busy", "hot", "hot", `${round}/a`, `${round}/b`];
      const calls = keys.map((key) => locks.using(key, { ttl: 3_600_000, signal: stop.signal }, () => "ran"));
      const settled = Promise.all(calls.map((call) => call.catch((reason) => reason)));
      for (let turn = 0; turn < round ** 2; turn++) await nextTurn();
      if (round % 20 === 19) await calls[3];
      stop.abort("aborted");
      for (const end of await settled) ends.add(end);
    }
    await hasWaiting("busy", 0);
    await busy.release();
    await until(async () => (await taken()).length === 0);
    assert.deepEqual(ends, new Set(["ran", "aborted"]));
    await assert.rejects(locks.lock("k", { signal: AbortSignal.abort() }), { name: "AbortError" });
  });
});
