// Drives Chromium through one scenario: node main.js FILE SCENARIO URL [ARGUMENT…]

import assert from "node:assert/strict";
import { execSync } from "node:child_process";
import { chromium } from "playwright-core";
import { PATIENCE_MS, Server } from "./support.js";

const [file, scenario, url, ...rest] = process.argv.slice(2);
const executablePath = process.env.CHROMIUM ?? execSync("command -v chromium || command -v chromium-browser").toString().trim();
const browser = await chromium.launch({ executablePath, args: ["--disable-quic"] });
const context = await browser.newContext({ viewport: { width: 1280, height: 800 } });
context.setDefaultTimeout(PATIENCE_MS);

const faults = [];
context.on("weberror", (error) => faults.push(error.error().stack));
context.on("dialog", (dialog) => faults.push(`a script ran: ${dialog.message()}`));
context.on("console", (message) => message.text().includes("Content Security Policy") && faults.push(message.text()));
context.on("response", (response) => response.status() === 404 && faults.push(`${response.url()} is missing`));
await context.route((target) => !target.href.startsWith(url), (route) => {
  faults.push(`it fetched ${route.request().url()}`);
  return route.abort();
});

const page = await context.newPage();
const server = new Server(url);
try {
  await (await import(`./${file}.js`))[scenario](page, server, ...rest);
  assert.deepEqual(faults, []);
} catch (error) {
  console.error(faults, (await page.locator("body").innerText()).slice(0, 3000));
  throw error;
} finally {
  server.hangUp();
  await browser.close();
}
