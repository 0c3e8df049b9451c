// One request at a time for each order, on any number of hosts: `node app.js`.

import { setTimeout as sleep } from "node:timers/promises";

import Database from "better-sqlite3";
import express from "express";
import { Busy, Client, LatchdError } from "latchd";

const app = express();
const locks = new Client();
const db = new Database(process.env.DATABASE ?? "shop.db");
db.exec("CREATE TABLE IF NOT EXISTS orders (id TEXT PRIMARY KEY, items INT, fence INT)");
// Reading leaves the fence too, so that an earlier holder cannot write after it.
const read = db.prepare(
  "INSERT INTO orders VALUES (?, 0, ?) ON CONFLICT DO UPDATE SET fence = max(fence, excluded.fence) RETURNING items",
);
const write = db.prepare("UPDATE orders SET items = ? WHERE id = ? AND fence = ?");

app.post("/orders/:order/items", async ({ params: { order } }, response) => {
  try {
    const items = await locks.using(`orders/${order}`, { wait: 5000 }, async ({ fence, signal }) => {
      const items = Number(read.pluck().get(order, fence)) + 1;
      await sleep(10, null, { signal }); // The slow part, such as asking a warehouse.
      return write.run(items, order, fence).changes > 0 ? items : null;
    });
    if (items === null) response.status(409).json({ detail: "a later holder has been here" });
    else response.json({ items });
  } catch (error) {
    if (!(error instanceof LatchdError)) throw error;
    response.status(error instanceof Busy ? 409 : 503).json({ detail: error.message });
  }
});

app.listen(Number(process.env.PORT ?? 3000), "127.0.0.1");
