// The dashboard never shows more than it knows, or than its token may see.

import assert from "node:assert/strict";
import { readFileSync, writeFileSync } from "node:fs";
import { assertOnScreen, force, numbered, refreshes, rowOf, shownKeys, until } from "./support.js";

const liveForces = (page) => page.getByRole("button", { name: "Force", disabled: false }).count();

export async function outages(page, server, nodePid, redisPid) {
  await server.take(numbered("old/", 20));
  const freeze = (pid) => [() => process.kill(Number(pid), "SIGSTOP"), () => process.kill(Number(pid), "SIGCONT")];
  // Requests that were swallowed stay so after the network is back.
  const swallow = [() => page.route("**", () => {}), () => page.route("**", (route) => route.continue())];
  await page.goto(server.url);
  for (const [name, [start, end]] of Object.entries({ store: freeze(redisPid), node: freeze(nodePid), network: swallow })) {
    await until(async () => await liveForces(page) >= 20);
    await page.locator("#range").scrollIntoViewIfNeeded();
    await start();
    await page.getByText(/Last read .* ago/).waitFor();
    await assertOnScreen(page.locator("#outage"));
    assert.equal(await page.locator("#health").textContent(), "Out of date");
    assert.equal(await liveForces(page), 0);
    assert(await page.locator("#locks").evaluate((rows) => getComputedStyle(rows).opacity < 1));
    await page.locator("#locks .force").last().click({ force: true });
    assert.equal(await page.getByRole("dialog").count(), 0);
    await end();
    await until(async () => (await server.send("POST", `/locks/after/${name}?ttl=1h&lease=after-the-outage`)).status < 300);
    await rowOf(page, `after/${name}`).waitFor();
    await page.locator("#outage").waitFor({ state: "hidden" });
  }

  // A key's page, and a question that was already open.
  await page.getByRole("link", { name: "old/0" }).click();
  await page.locator("#holders .force").click();
  await page.route(/\/locks\//, (route) => route.fulfill({ status: 502, body: "<h1>Bad Gateway</h1>" }));
  await page.getByText("a proxy answered 502").waitFor();
  await page.getByLabel("Reason").fill("too late");
  await page.keyboard.press("Enter");
  await page.getByRole("dialog").getByText("Force is off").waitFor();
  assert.equal(await liveForces(page), 0);
}

export async function lostReplies(page, server) {
  const problem = (status, detail) => (route) => route.fulfill({ status, contentType: "application/problem+json", json: { status, detail } });
  const faults = {
    lost: (route) => route.abort(),
    timeout: (route) => route.fulfill({ status: 504, body: "<h1>Gateway Timeout</h1>" }),
    portal: (route) => route.fulfill({ status: 200, body: "<h1>Sign in</h1>" }),
    unavailable: problem(503, "the store is away"),
  };
  await server.take([...Object.keys(faults), "unsent"]);
  const grant = await server.take("replaced");
  await page.goto(server.url);
  const notice = page.locator("#notice");
  const says = (words) => notice.filter({ hasText: words }).waitFor();
  for (const [key, fault] of Object.entries(faults)) {
    await page.route(/force=true/, (route) => route.fetch().then(() => fault(route)), { times: 1 });
    await force(page, rowOf(page, key));
    await says(new RegExp(`Outcome unknown ${key} .*the lease has ended`));
    await rowOf(page, key).waitFor({ state: "detached" });
  }
  await page.route(/force=true/, faults.timeout, { times: 1 });
  await force(page, rowOf(page, "unsent"));
  await says(/Outcome unknown unsent .*still held/);
  await page.route(/force=true/, problem(429, "it is too busy"), { times: 1 });
  await force(page, rowOf(page, "unsent"));
  await says("Not forced unsent it is too busy");
  await assertOnScreen(notice);

  // The holder changes while the question is open, and a blank reason is none.
  await rowOf(page, "replaced").getByRole("button").click();
  await server.release(grant);
  await server.take("replaced", { owner: "successor" });
  await rowOf(page, "replaced").getByText("successor").waitFor();
  await page.keyboard.type(" \n");
  assert.equal(await page.getByRole("dialog").count(), 1);
  await page.keyboard.type("it hangs\n");
  await says("Already ended");
  assert.equal((await server.inspect("replaced")).locked, true);
}

/** Each token's secret is its role. Those of `read` and `lock` cover only `orders/`. */
export async function tokens(page, server, nodePid, authFile) {
  const signIn = async (secret) => {
    await page.getByLabel("Token").fill(secret);
    await page.keyboard.press("Enter");
  };
  const assertForgotten = async () => assert.doesNotMatch(await page.content() + page.url(), /payroll/);
  server.token = "admin";
  await server.take("orders/1");
  await page.goto(`${server.url}/?key=payroll`);
  for (const [secret, error] of [["wrong", "does not know that token"], ["pässword", "ASCII"]]) {
    await signIn(secret);
    await page.getByText(error).waitFor();
  }
  const stream = page.waitForResponse(/\/events/);
  await signIn("Bearer admin");
  await stream;
  await server.take("payroll");
  await page.locator("#events").getByText("payroll").waitFor();
  await page.locator("#holders .force").waitFor();

  for (const role of ["read", "lock"]) {
    await page.getByRole("button", { name: "Sign out" }).click();
    await page.getByLabel("Token").waitFor();
    await assertForgotten();
    assert.equal(await page.evaluate(() => sessionStorage.length), 0);
    await signIn(role);
    await until(() => shownKeys(page), ["orders/1"]);
    assert.match(await page.locator("#identity").innerText(), new RegExp(`the-${role}\\s+${role}`));
    assert.equal(await page.getByRole("button", { name: "Force" }).count(), 0);
    await assertForgotten();
  }
  await page.getByLabel("Search keys").fill("1");
  await refreshes(page);
  await page.locator("#outage").waitFor({ state: "hidden" });

  // The server narrows the token, and then drops it.
  const rewrite = (from, to) => {
    writeFileSync(authFile, readFileSync(authFile, "utf8").replaceAll(from, to));
    process.kill(Number(nodePid), "SIGHUP");
  };
  rewrite("orders/", "other/");
  await page.getByText("start with “other/”").waitFor();
  assert.deepEqual(await shownKeys(page), []);
  rewrite('secret = "lock"', 'secret = "new"');
  await page.getByText("does not know that token").waitFor();
}
