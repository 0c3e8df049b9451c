// Real processes for the tests. Each is killed when its test ends.

import assert from "node:assert/strict";
import { type ChildProcess, spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, rmSync } from "node:fs";
import { type AddressInfo, createServer } from "node:net";
import { tmpdir } from "node:os";
import { text } from "node:stream/consumers";
import type { TestContext } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import { fileURLToPath } from "node:url";

import { Client } from "latchd";

export const ROOT = fileURLToPath(new URL("../../../..", import.meta.url));
export const PATIENCE = 60_000;
const BINARY = process.env.TEST_BINARY ?? `${ROOT}/target/debug/latchd`;
for (const name of Object.keys(process.env)) if (name.startsWith("LATCHD_")) delete process.env[name];

export async function until(condition: () => unknown): Promise<void> {
  for (const giveUp = Date.now() + PATIENCE; !(await condition()); await sleep(10)) {
    assert(Date.now() < giveUp, `${condition} never came true`);
  }
}

export async function all<Item>(items: AsyncIterable<Item>): Promise<Item[]> {
  const found = [];
  for await (const item of items) found.push(item);
  return found;
}

export async function freePort(): Promise<number> {
  const listener = createServer().listen(0, "127.0.0.1");
  await once(listener, "listening");
  const { port } = listener.address() as AddressInfo;
  await once(listener.close(), "close");
  return port;
}

/** The status, or 0 if nothing listens. */
export function statusOf(url: string): Promise<number> {
  return fetch(url).then(
    (reply) => reply.text().then(() => reply.status),
    () => 0,
  );
}

const scratch = mkdtempSync(`${tmpdir()}/latchd-`);
process.on("exit", () => rmSync(scratch, { recursive: true, force: true }));

export function folder(): string {
  return mkdtempSync(`${scratch}/`);
}

export function start(t: TestContext, [program, ...words]: string[], env = {}): ChildProcess {
  const child = spawn(program, words, { cwd: ROOT, env: { ...process.env, ...env } });
  t.after(() => void child.kill("SIGKILL"));
  return child;
}

export async function startNode(t: TestContext, store = "memory", ...flags: string[]) {
  const address = `127.0.0.1:${await freePort()}`;
  const child = start(t, [BINARY, "serve", "--listen", address, "--store", store, "--state", folder(), ...flags]);
  child.stderr?.resume();
  const url = `http://${address}`;
  await until(async () => (await statusOf(`${url}/readyz`)) === 200);
  const locks = new Client({ url });
  return {
    child,
    url,
    locks,
    taken: async () => (await all(locks.list())).map(({ key }) => key).sort(),
    hasWaiting: (key: string, count: number) => until(async () => (await locks.inspect(key)).waiting === count),
    /** Runs CommonJS with `locks` ready. */
    run(code: string) {
      const program = `const locks = new (require("latchd").Client)(); (async () => { ${code} })()`;
      return start(t, [process.execPath, "--eval", program], { LATCHD_URL: url });
    },
  };
}

export async function startRedis(t: TestContext): Promise<string> {
  const port = String(await freePort());
  start(t, ["redis-server", "--port", port, "--bind", "127.0.0.1", "--save", "", "--dir", folder()]).stdout?.resume();
  return `redis://127.0.0.1:${port}`;
}

/** Its status or signal, and all that it printed. */
export async function ended(child: ChildProcess): Promise<[number | string, string]> {
  const [[status, signal], ...printed] = await Promise.all([once(child, "exit"), text(child.stdout!), text(child.stderr!)]);
  return [status ?? signal, printed.join("")];
}
