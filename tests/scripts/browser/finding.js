// Finding a lock, and what its page tells.

import assert from "node:assert/strict";
import { force, numbered, rowOf, shownKeys, until } from "./support.js";

export async function incident(page, server) {
  const pool = "video/encoders";
  await server.send("POST", "/batch", numbered("encoder-", 120).map((owner) => ({ op: "acquire", key: pool, limit: 120, ttl: "1h", owner })));
  await server.queue(pool, { limit: 120 });
  const key = "s3://bucket/a b?c#d%2F";
  await server.take(key, { owner: "crashed", ttl: "100ms" });
  await server.take(key, { owner: "stuck", wait: "1m" });
  for (const [owner, priority] of [["second", 0], ["third", 0], ["first", 5]]) await server.queue(key, { owner, priority });

  await page.goto(server.url);
  await until(() => shownKeys(page), [key, pool]);
  assert.match(await rowOf(page, pool).innerText(), /120 holders\s+limit 120\s+1 waiting/);
  await page.locator("#locks").getByText(key).click();
  await page.reload();
  const owners = (table) => page.locator(`${table} .owner`).allTextContents();
  await until(() => owners("#waiters"), ["first", "second", "third"]);
  assert.deepEqual(await owners("#holders"), ["stuck"]);
  assert.match(await page.locator("#waiters .waited").first().textContent(), /^\d+m?s$/);

  await force(page, page.locator("#holders tr"), "the worker hangs");
  await until(() => owners("#holders"), ["first"]);
  await page.locator("#history").getByText("by anonymous: the worker hangs").waitFor();
  await page.locator("#events").getByText("forced").waitFor();
  const bars = () => page.locator("#bars > div").evaluateAll((all) =>
    all.toSorted((a, b) => a.offsetLeft - b.offsetLeft).map((bar) => `${bar.textContent} ${bar.className}`));
  await until(bars, ["crashed expired", "stuck forced", "first held"]);

  await page.goBack();
  await page.getByRole("link", { name: pool }).click();
  await until(() => page.locator("#holders tr").count(), 120);
  await force(page, page.locator("#holders tr").nth(7));
  await until(async () => (await server.history(pool)).map((lease) => lease.owner), ["encoder-7"]);
  await page.getByRole("link", { name: "Locks" }).click();
  await rowOf(page, pool).getByText("120 holders").waitFor();
  await force(page, rowOf(page, pool));
  await page.getByText(/1\d\d leases ended/).waitFor();
  await page.goto(`${server.url}/?key=${pool}`);
  await until(() => page.locator("#history tr").count(), 20);
  await page.getByRole("button", { name: "Show older" }).click();
  await until(() => page.locator("#history tr").count(), 100);
}

export async function paging(page, server) {
  for (const batch of numbered("bulk/", 20)) await server.take(numbered(`${batch}/`, 1000));
  const wanted = numbered("zone/Straße+", 60);
  await server.take(wanted);
  await server.take("zz/stuck");
  await server.queue("zz/stuck");

  await page.goto(server.url);
  await until(async () => (await shownKeys(page))[0], "zz/stuck");
  await page.getByText("20,061").waitFor();
  await page.locator("#grants-line[points*=',']").waitFor({ state: "attached" });
  await page.getByLabel("Search keys").fill(" sTRAße+");
  const seen = [];
  for (const range of ["1–25", "26–50", "51–60"]) {
    if (seen.length > 0) await page.getByRole("link", { name: "Next" }).click();
    await page.getByText(`${range} of 60,`).waitFor();
    seen.push(...await shownKeys(page));
  }
  assert.deepEqual(seen.toSorted(), wanted.toSorted());
  await page.reload();
  await page.getByText("51–60 of 60,").waitFor();
  assert.equal(await page.getByLabel("Search keys").inputValue(), " sTRAße+");
  await page.goBack();
  await page.getByText("26–50 of 60,").waitFor();

  // Past the first thousand, and past the end.
  await page.goto(`${server.url}/?page=50`);
  await page.getByText("1,226–1,250 of 2,001 or more").waitFor();
  await page.goto(`${server.url}/?search=zz&page=9`);
  await page.getByRole("link", { name: "Previous" }).click();
  await until(() => shownKeys(page), ["zz/stuck"]);
  for (const text of ["..", "nothing"]) {
    await page.goto(`${server.url}/?search=${text}`);
    await page.getByText("No held key has this text").waitFor();
  }
  await page.getByRole("link", { name: "See the history of nothing" }).click();
  await page.getByText("Nobody holds it").waitFor();
}

/** The store is so large and far that a scan takes several pages. Ten of its keys have `needle`. */
export async function shortPages(page, server) {
  const { body: first } = await server.send("GET", "/locks?contains=needle");
  assert(first.cursor !== null, "one page is not the whole scan");
  await page.goto(`${server.url}/?search=needle`);
  await page.getByText("1–10 of 10,").waitFor();

  // A row does not wait for the next scan, and nor does a key that is typed in full.
  await page.route(/\/locks\?/, () => {});
  await server.send("DELETE", "/locks/0/needle?force=true");
  await until(async () => (await shownKeys(page)).length, 9);
  await page.getByLabel("Search keys").fill("7/need");
  await page.getByText("Searching…").waitFor();
  await page.getByLabel("Search keys").fill("7/needle ");
  await until(() => shownKeys(page), ["7/needle"]);
}
