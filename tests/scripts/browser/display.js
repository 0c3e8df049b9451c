// The dashboard on a phone, by keyboard, and with odd text.

import assert from "node:assert/strict";
import { PHONE, assertFitsWidth, assertOnScreen, numbered, refreshes, rowOf, shownKeys, until } from "./support.js";

export async function phone(page, server) {
  const key = `orders/${"long".repeat(40)}`;
  const owner = "W".repeat(1024);
  await server.take(key, { owner });
  await server.send("DELETE", `/locks/${key}`, { force: true, reason: owner });
  await server.take(key, { owner });
  await server.queue(key, { owner: "\n".repeat(1024) });
  await page.setViewportSize(PHONE);
  await page.goto(server.url);
  for (const part of [".key", ".age", ".force"]) await assertOnScreen(rowOf(page, key).locator(part));
  await assertFitsWidth(page);

  await rowOf(page, key).getByRole("button").click();
  await assertOnScreen(page.getByRole("dialog"));
  await assertOnScreen(page.getByRole("dialog").getByRole("button", { name: "Force" }));
  await page.getByRole("button", { name: "Cancel" }).click();
  await page.getByRole("link", { name: key }).click();
  await assertOnScreen(page.locator("#holders .force"));
  for (const table of ["#holders", "#waiters", "#history"]) {
    assert((await page.locator(`${table} tr`).boundingBox()).height < PHONE.height / 3);
  }
  await assertFitsWidth(page);

  const background = () => page.evaluate(() => getComputedStyle(document.body).backgroundColor);
  const light = await background();
  await page.emulateMedia({ colorScheme: "dark" });
  assert.notEqual(await background(), light);
}

export async function oddText(page, server) {
  const twins = ["a b", "a  b", " a b", "a b ", "a\u00a0b", "ab", "a\u200bb", "a\u3164b", "\u202eba", "\u0430b", "\u00e9", "e\u0301"];
  const markup = "<script>alert(1)</script>";
  await server.take(twins, { owner: "\u202ekrow" });
  await server.take(markup, { owner: "<img src=x onerror=alert(2)>" });
  await server.take("tall", { owner: "line\n".repeat(204) });
  await server.release(await server.take("cron", { min_hold: "1h" }));
  await page.goto(server.url);
  await rowOf(page, markup).getByText("<img src=x onerror=alert(2)>").waitFor();
  await rowOf(page, "cron").getByText("ended").waitFor();
  assert.equal(await page.getByText("min hold").filter({ visible: true }).count(), 1);

  const links = page.locator("#locks .key");
  const texts = await links.allInnerTexts();
  assert.equal(new Set(texts.map((text) => text.normalize("NFKC"))).size, twins.length + 3);
  assert.match(texts.join(""), /^[ -~é]*$/);
  assert.equal(await page.locator("#locks .key .space").count(), 7);
  const height = async (key) => Math.round((await rowOf(page, key).boundingBox()).height);
  assert.equal(await height("tall"), await height("ab"));

  await rowOf(page, "U+202Eba").getByRole("button").click();
  assert.match(await page.getByRole("dialog").innerText(), /U\+202Eba\s+Held by\s+U\+202Ekrow/);
  await page.keyboard.type("\u202ewhy\n");
  await page.locator("#events").getByRole("link").click();
  await page.locator("#history").getByText("U+202Ewhy").waitFor();
  assert.doesNotMatch(await page.locator("body").innerText() + await page.title(), /\u202e/);

  await page.goto(`${server.url}/?key=cron`);
  await page.getByText("Nobody is working").waitFor();
}

export async function keyboard(page, server) {
  const keys = numbered("job/", 3);
  const grants = new Map();
  for (const key of keys) grants.set(key, await server.take(key));
  const focus = () => page.evaluate(() => document.activeElement.ariaLabel ?? document.activeElement.textContent);
  await page.goto(server.url);
  await until(() => shownKeys(page), keys);
  await page.getByLabel("Search keys").focus();

  // The key in focus goes free, and then gets a new holder, which would sort it last.
  for (const key of keys) {
    await page.keyboard.press("Tab");
    assert.equal(await focus(), key);
    await page.keyboard.press("Tab");
    await server.release(grants.get(key));
    await rowOf(page, key).getByText("free").waitFor();
    await server.take(key, { owner: "next" });
    await rowOf(page, key).getByText("next").waitFor();
    assert.equal(await focus(), `Force ${key}`);
  }

  await page.keyboard.press("Enter");
  await page.keyboard.press("Escape");
  await refreshes(page, 1);
  assert.equal(await focus(), "Force job/2");
  await page.keyboard.press("Shift+Tab");
  await page.keyboard.press("Enter");
  await until(() => page.locator("#holders .force").isEnabled());
  await page.keyboard.press("Tab");
  assert.equal(await focus(), "Force job/2");
  await page.keyboard.press("Enter");
  await page.keyboard.type("by keyboard\n");
  await page.getByText("Nobody holds it").waitFor();
  assert.equal(await focus(), "Nobody holds it.");
}
