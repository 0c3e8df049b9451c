// Ctrl-C, worker threads, the end of the process, and the example.

import assert from "node:assert/strict";
import { once } from "node:events";
import { test } from "node:test";
import { Worker } from "node:worker_threads";

import Database from "better-sqlite3";

import { ended, folder, freePort, start, startNode, statusOf, until } from "./servers.js";

test("the process exits, however it ends, and releases what it still holds", async (t) => {
  const node = await startNode(t);
  for (const [ending, status] of [["", 0], ["process.exit(3)", 3], ["throw new Error()", 1]] as const) {
    const program = node.run(`await locks.lock("k", { ttl: 3600000, wait: 0 }); await locks.events(); ${ending}`);
    assert.equal((await ended(program))[0], status);
    assert.deepEqual(await node.taken(), []);
  }
});

test("Ctrl-C leaves no lease and no waiter", async (t) => {
  const node = await startNode(t);
  await using busy = await node.locks.lock("busy");
  const program = node.run(`await locks.using("mine", { ttl: 3600000 }, () => locks.lock("busy"))`);
  await node.hasWaiting(busy.key, 1);
  program.kill("SIGINT");
  assert.deepEqual(await ended(program), ["SIGINT", ""]);
  await node.hasWaiting(busy.key, 0);
  assert.deepEqual(await node.taken(), ["busy"]);
});

test("a program that handles Ctrl-C keeps its locks", async (t) => {
  const node = await startNode(t);
  const program = node.run(`
    const interrupted = require("node:events").once(process, "SIGINT");
    await locks.using("k", async () => {
      const alive = setInterval(() => {}, 1000);
      process.kill(process.pid, "SIGINT");
      await interrupted;
      console.log((await locks.inspect("k")).locked);
      clearInterval(alive);
    });
  `);
  assert.deepEqual(await ended(program), [0, "true\n"]);
});

test("a worker's locks end with it, and no others", async (t) => {
  const node = await startNode(t);
  await using main = await node.locks.lock("main");
  const code = `
    const { parentPort, workerData } = require("node:worker_threads");
    new (require("latchd").Client)(workerData).lock("worker", { ttl: 3600000, wait: 0 }).then(() => {
      parentPort.postMessage("held");
      parentPort.once("message", () => {});
    });
  `;
  for (const end of [(worker: Worker) => worker.postMessage("end"), (worker: Worker) => worker.terminate()]) {
    const worker = new Worker(code, { eval: true, workerData: node.url });
    await once(worker, "message");
    assert.deepEqual(await node.taken(), ["main", "worker"]);
    await Promise.all([once(worker, "exit"), end(worker)]);
    assert.deepEqual(await node.taken(), [main.key]);
  }
});

test("the Express example counts right and checks its fence", async (t) => {
  const node = await startNode(t);
  const DATABASE = `${folder()}/shop.db`;
  const urls: string[] = [];
  for (const PORT of [await freePort(), await freePort()]) {
    start(t, [process.execPath, "examples/express/app.js"], { LATCHD_URL: node.url, DATABASE, PORT });
    urls.push(`http://127.0.0.1:${PORT}/orders/42/items`);
    await until(() => statusOf(urls.at(-1)!));
  }
  const addItem = async (turn: number) => (await fetch(urls[turn % 2], { method: "POST" })).json();
  const replies = await Promise.all(Array.from({ length: 20 }, (_, turn) => addItem(turn)));
  assert.equal(new Set(replies.map((reply) => (reply as { items: number }).items)).size, 20);

  new Database(DATABASE).exec("UPDATE orders SET fence = 2 * fence").close();
  assert.deepEqual(await addItem(0), { detail: "a later holder has been here" });
});
