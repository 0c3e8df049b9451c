// Asks again and again.

import { causeOf } from "./api.js";

export const REFRESH_MS = 1000;

/**
 * Runs `work` until `signal` aborts, a second apart. However long a failure took, the next try is as soon.
 * @param {AbortSignal} signal
 * @param {() => Promise<number | void>} work It can ask for another pause, in milliseconds.
 * @param {(cause: string) => void} failed
 */
export async function poll(signal, work, failed) {
  while (!signal.aborted) {
    const pause = await work().catch((error) => {
      if (!signal.aborted) failed(causeOf(error));
    });
    await new Promise((resolve) => setTimeout(resolve, pause ?? REFRESH_MS));
  }
}
