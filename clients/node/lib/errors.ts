// What a call can throw. A bad argument is a `TypeError`.

import { type End, type Holder, load } from "./records.js";

/** The base of latchd's own errors. */
export class LatchdError extends Error {
  override name = "LatchdError";
  /** The service's name for the error, if it gave one. */
  code?: string;
  /** The key that it is about, if any. */
  key?: string;
}

/** The lock was not granted within `wait`, or `code` is `superseded` or `withdrawn`. */
export class Busy extends LatchdError {
  override name = "Busy";
  /** Who has the key. It is empty if only earlier waiters are in the way. */
  holders: Holder[] = [];
}

/** The lock can no longer be relied on. Someone else may have it, now or soon. */
export class Lost extends LatchdError {
  override name = "Lost";
  /** How the lease ended, if the service has said. */
  declare end?: End;
  declare endedAt?: Date;
  /** The name of the token that forced it. */
  declare by?: string | null;
  declare reason?: string | null;
}

/** No node gave a definite answer in time. */
export class Unavailable extends LatchdError {
  override name = "Unavailable";
}

/** The service said no for another reason, such as a token without that right. */
export class Refused extends LatchdError {
  override name = "Refused";
}

const KINDS = { busy: Busy, lost: Lost, unavailable: Unavailable, refused: Refused };

interface Failure {
  kind: keyof typeof KINDS | "invalid";
  message: string;
}

/** The error for a failure that the addon reports. @internal */
export function toError(failure: unknown): Error {
  const { kind, message, ...details } = load(failure) as Failure;
  if (kind === "invalid") return new TypeError(message);
  return Object.assign(new KINDS[kind](message), details);
}
