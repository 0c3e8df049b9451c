/// <reference lib="esnext.disposable" preserve="true" />

export { Client, type ClientOptions } from "./client.js";
export { Busy, LatchdError, Lost, Refused, Unavailable } from "./errors.js";
export { Events } from "./events.js";
export { Held } from "./held.js";
export type { LockOptions } from "./options.js";
export type { Holder, LockEvent, LockState, Mode } from "./records.js";
