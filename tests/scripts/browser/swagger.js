import assert from "node:assert/strict";
import { PHONE, assertFitsWidth, assertOnScreen, until } from "./support.js";

async function tryOut(operation) {
  await operation.locator(".opblock-summary-control").click();
  await operation.locator(".try-out__btn").click();
  return operation;
}

const open = (page, name) => tryOut(page.locator(`#operations-${name}`));
const executeButton = (operation) => operation.locator(".execute");

async function shownReply(operation) {
  const reply = operation.locator(".live-responses-table tbody");
  const status = Number.parseInt(await reply.locator(".response-col_status").textContent());
  return { status, body: (await reply.locator(".highlight-code pre").allTextContents()).join("") };
}

async function execute(operation) {
  await executeButton(operation).click();
  return shownReply(operation);
}

/** Runs the operations that `selector` finds from the top down, with their examples untouched. */
async function runAll(page, server, selector) {
  await page.goto(`${server.url}/docs`);
  await page.locator(selector).first().waitFor();
  const replies = {};
  for (const operation of await page.locator(selector).all()) {
    replies[(await operation.getAttribute("id")).split("-").at(-1)] = await execute(await tryOut(operation));
    await operation.locator(".opblock-summary-control").dispatchEvent("click");
  }
  return replies;
}

/** `section` is `locks` or `sets`. */
export async function lifeOfALock(page, server, section) {
  const [take, inspect, ...rest] = Object.values(await runAll(page, server, `.opblock[id^=operations-${section}]`));
  assert.deepEqual([take, inspect, ...rest].map((reply) => reply.status).slice(0, 4), [201, 200, 200, 204]);
  assert(JSON.parse(take.body).ttl_ms > 5 * 60_000, "the lease outlasts a slow reader");
  assert.match(inspect.body, /worker-1/);
}

export async function otherExamples(page, server) {
  const replies = await runAll(page, server, ".opblock:not([id^=operations-locks], [id^=operations-sets])");
  for (const [name, { status }] of Object.entries(replies)) assert.equal(status, 200, name);
  assert.deepEqual(JSON.parse(replies.run_batch.body).map((call) => call.status), [201, 204]);
  assert.match(replies.watch_events.body, /^event: state/);
}

export async function slips(page, server) {
  await page.goto(`${server.url}/docs/`);
  const take = await open(page, "locks-acquire_lock");
  await executeButton(take).dblclick({ delay: 150 });
  const first = await shownReply(take);
  assert.equal(first.status, 201);
  await take.locator(".btn-clear").click();
  const again = await execute(take);
  assert.deepEqual([again.status, JSON.parse(again.body).lease], [200, JSON.parse(first.body).lease]);

  // Another reader of the same examples is a rival, and not the same holder.
  const other = await page.context().newPage();
  await other.goto(`${server.url}/docs`);
  const rival = await open(other, "locks-acquire_lock");
  await rival.getByPlaceholder("wait").fill("10m");
  await executeButton(rival).click();
  await until(async () => (await server.inspect("orders/42")).waiting, 1);
  await rival.getByText("Cancel", { exact: true }).click();
  await until(async () => (await server.inspect("orders/42")).waiting, 0);
  await rival.getByText("Try it out").click();
  await until(() => executeButton(rival).isEnabled());
  await other.close();

  // What is filled in replaces the example that cannot go with it.
  const events = await open(page, "events-watch_events");
  await events.getByPlaceholder("prefix").fill("orders/");
  await events.getByPlaceholder("duration").fill("100ms");
  assert.equal((await execute(events)).status, 200);
  const release = await open(page, "locks-release_lock");
  await release.locator("[data-param-name=force] select").selectOption("true");
  assert.equal((await execute(release)).status, 204);
  await take.locator(".btn-clear").click();
  assert.equal((await execute(take)).status, 201);
}

export async function authorizeOnAPhone(page, server) {
  await page.setViewportSize(PHONE);
  await page.goto(`${server.url}/docs`);
  assert.match(await page.title(), /latchd/);
  assert.match(await page.locator("meta[name=viewport]").getAttribute("content"), /width=device-width/);
  const take = await open(page, "locks-acquire_lock");
  assert.equal((await execute(take)).status, 401);
  await assertFitsWidth(page);

  const dialog = page.locator(".modal-ux");
  for (const [pasted, status] of [["Bearer secret", 201], [" secret ", 200]]) {
    await page.locator(".auth-wrapper .authorize").click();
    await dialog.getByText("--auth-file").waitFor();
    if (status === 200) await dialog.getByText("Logout").click();
    await assertOnScreen(dialog.getByRole("textbox"));
    await dialog.getByRole("textbox").fill(pasted);
    await dialog.getByText("Authorize", { exact: true }).click();
    await dialog.getByText("Close", { exact: true }).click();
    await take.locator(".btn-clear").click();
    assert.equal((await execute(take)).status, status);
  }
  await assertFitsWidth(page);
}
