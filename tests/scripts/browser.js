// Drives Chromium through one scenario: node browser.js swagger|glance|dashboard URL
// With SCREENSHOTS set to a folder, it leaves pictures there.

import assert from "node:assert/strict";
import { execSync } from "node:child_process";
import { chromium } from "playwright-core";

const [scenario, url] = process.argv.slice(2);
const executablePath = process.env.CHROMIUM ?? execSync("command -v chromium || command -v chromium-browser").toString().trim();
const browser = await chromium.launch({ executablePath, args: ["--disable-quic"] });
const page = await browser.newPage({ viewport: { width: 1280, height: 800 } });

const faults = [];
page.on("pageerror", (error) => faults.push(error.message));
page.on("dialog", (dialog) => faults.push(`a script ran: ${dialog.message()}`));
await page.route((target) => !target.href.startsWith(url), (route) => {
  faults.push(`it fetched ${route.request().url()}`);
  return route.abort();
});

async function screenshot(name) {
  if (process.env.SCREENSHOTS) await page.screenshot({ path: `${process.env.SCREENSHOTS}/${name}.png` });
}

async function swagger() {
  await page.goto(`${url}/docs`);
  const acquire = page.locator("#operations-locks-acquire_lock");
  await acquire.getByText("Take a lock").click();
  await screenshot("swagger");
  await acquire.getByRole("button", { name: "Try it out" }).click();
  await acquire.getByPlaceholder("key", { exact: true }).fill("orders/from/swagger");
  await acquire.getByRole("button", { name: "Execute" }).click();
  await acquire.locator(".live-responses-table").getByText("201", { exact: true }).waitFor();
}

// The dashboard shows the lock that `swagger` took.
async function glance() {
  await page.goto(url);
  await page.locator("#locks").getByText("orders/from/swagger").waitFor();
  await page.getByText(/Store \w+ is up/).waitFor();
}

// By keyboard alone.
async function dashboard() {
  const { keyboard } = page;
  await page.goto(url);
  for (const [hint, token] of [["It stays in this tab only", "wrong"], ["does not know that token", "secret"]]) {
    await page.getByRole("dialog").getByText(hint).waitFor();
    await keyboard.type(`${token}\n`);
  }
  const first = page.locator("#locks tr").first();
  await first.getByText("stuck/<script>alert(1)</script>").waitFor();
  await first.getByText("<img src=x onerror=alert(2)>").waitFor();
  await page.getByText("100,001").waitFor();
  await page.getByText(/Store \w+ is up/).waitFor();
  assert.equal(await first.locator(".queue").textContent(), "1");
  assert.equal(await page.locator("#locks tr").count(), 100);

  const background = () => page.evaluate(() => getComputedStyle(document.body).backgroundColor);
  const light = await background();
  await screenshot("light");
  await page.emulateMedia({ colorScheme: "dark" });
  assert.notEqual(await background(), light);

  while (await page.evaluate(() => document.activeElement.id) !== "prefix") await keyboard.press("Tab");
  await keyboard.type("stuck/");
  await page.getByText("1 of 1 holders").waitFor();
  await keyboard.press("Tab");
  // The focus outlasts a refresh, and the first answer to the question is no.
  await page.waitForResponse(/locks\?/);
  for (const keys of [["Enter"], ["Tab", "Enter"]]) {
    await first.getByText("<img").waitFor();
    await keyboard.press("Enter");
    await page.getByText("End this lease?").waitFor();
    await screenshot("dark");
    for (const key of keys) await keyboard.press(key);
  }
  await first.getByText("next", { exact: true }).waitFor();
  await page.locator("#events").getByText("forced").waitFor();
  await page.locator("#grants-line[points*=',']").waitFor({ state: "attached" });
}

try {
  await { swagger, glance, dashboard }[scenario]();
  assert.deepEqual(faults, []);
} finally {
  await browser.close();
}
