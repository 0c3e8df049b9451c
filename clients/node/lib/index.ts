/// <reference lib="esnext.disposable" preserve="true" />

export { Client, type ClientOptions } from "./client.js";
export { Busy, LatchdError, Lost, Refused, Unavailable } from "./errors.js";
export { Events } from "./events.js";
export { Held } from "./held.js";
export type { LockOptions } from "./options.js";
export type { End, Holder, LockEvent, LockState, Mode, PastLease, Waiter } from "./records.js";
