// The addon, which src/lib.rs documents.

export interface Service {
  readonly opaque: never;
}

export interface NativePort {
  take(): string;
  start(id: number, service: Service, request: string): void;
  advance(id: number): void;
  send(): void;
  loss(id: number): string | null;
  cancel(id: number): void;
  close(id: number): void;
  shutDown(): void;
}

interface Addon {
  Service: new (url: string, token: string, ca: string, hostName: string) => Service;
  Port: new (ring: () => void) => NativePort;
}

// eslint-disable-next-line @typescript-eslint/no-require-imports -- an addon cannot be imported
export const addon = require("./latchd.node") as Addon;
