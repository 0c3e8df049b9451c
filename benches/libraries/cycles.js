// Prints the cycles a second of one library: `cycles.js callers COUNT URL WARM_UP SECONDS`.
// It takes latchd from where it is installed in the working folder.

import { createRequire } from "node:module";

import { Redis } from "ioredis";
// @ts-expect-error -- its package does not export its types
import Redlock from "redlock";

const [count, url, warmUp, seconds] = process.argv.slice(3);
const start = performance.now() + 1000 * Number(warmUp);
const end = start + 1000 * Number(seconds);

/** @returns {(key: string, work: () => Promise<void>) => Promise<void>} */
function library() {
  if (url.startsWith("http")) {
    /** @type {typeof import("latchd")} */
    const { Client } = createRequire(`${process.cwd()}/`)("latchd");
    const locks = new Client({ url });
    return (key, work) => locks.using(key, work);
  }
  const redlock = new Redlock([new Redis(url)]);
  return (key, work) => redlock.using([key], 30_000, work);
}

const withLock = library();
let cycles = 0;

/** @param {string} key */
async function call(key) {
  for (let now; (now = performance.now()) < end; ) {
    await withLock(key, async () => {});
    if (now >= start) cycles++;
  }
}

await Promise.all(Array.from({ length: Number(count) }, (_, number) => call(`key${number}`)));
process.stdout.write(`${cycles / Number(seconds)}\n`, () => process.exit());
