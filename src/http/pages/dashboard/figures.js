// The figures and the chart of this node, from its metrics.

import { inTime, send } from "./api.js";
import { find, part, setText } from "./dom.js";
import { count, duration } from "./format.js";
import { poll } from "./poll.js";

/** @typedef {{time: number, grants: number, waiters: number, waited: number, waits: number}} Sample */

const MAX_SAMPLES = 120;

/** @type {Sample[]} */
const samples = [];

/** @param {AbortSignal} signal */
export function runFigures(signal) {
  const blank = () => document.querySelectorAll("#figures dd").forEach((figure) => setText(figure, "–"));
  poll(signal, async () => draw(await (await send("metrics", {}, inTime(signal))).text()), blank);
}

/** @param {string} metrics */
function draw(metrics) {
  const metric = (/** @type {string} */ name) => Number(new RegExp(`^latchd_${name} (.+)$`, "m").exec(metrics)?.[1] ?? 0);
  const latest = {
    time: performance.now(), grants: metric("grants_total"), waiters: metric("waiters"),
    waited: metric("wait_seconds_sum"), waits: metric("wait_seconds_count"),
  };
  samples.push(latest);
  samples.splice(0, samples.length - MAX_SAMPLES);
  const rates = samples.slice(1).map((sample, before) =>
    Math.max(0, sample.grants - samples[before].grants) * 1000 / (sample.time - samples[before].time));
  const waits = latest.waits - samples[0].waits;

  setText(part("#leases"), count(metric("leases")));
  setText(part("#grants"), count(rates.at(-1) ?? 0));
  setText(part("#waiting"), count(latest.waiters));
  setText(part("#mean-wait"), waits > 0 ? duration(1000 * (latest.waited - samples[0].waited) / waits) : "–");
  const grantsPeak = plot("#grants-line", rates);
  const waitersPeak = plot("#waiters-line", samples.slice(1).map((sample) => sample.waiters));
  const span = duration(latest.time - samples[0].time);
  setText(part("#peaks"), `Peaks in the last ${span}: ${count(grantsPeak)} grants/s, ${count(waitersPeak)} waiting`);
}

/** Each line has its own scale. Returns the top of it. @param {string} selector @param {number[]} values */
function plot(selector, values) {
  const peak = Math.max(0, ...values);
  const step = 120 / Math.max(values.length - 1, 1);
  const points = values.map((value, index) => `${index * step},${40 - 38 * value / (peak || 1)}`);
  find(selector, SVGElement).setAttribute("points", points.join(" "));
  return peak;
}
