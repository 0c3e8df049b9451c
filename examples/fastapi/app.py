"""One request at a time for each order, on any number of hosts: `uvicorn app:app`."""

import asyncio
import os
import sqlite3

import latchd
from fastapi import FastAPI, HTTPException, Request
from fastapi.responses import JSONResponse

app = FastAPI()
locks = latchd.Client()
db = sqlite3.connect(
    os.environ.get("DATABASE", "shop.db"), isolation_level=None, check_same_thread=False
)
db.execute("CREATE TABLE IF NOT EXISTS orders (id INT PRIMARY KEY, items INT, fence INT)")


@app.post("/orders/{order}/items")
async def add_item(order: int) -> dict[str, int]:
    async with locks.lock(f"orders/{order}", wait=5) as held:
        # Reading leaves the fence too, so that an earlier holder cannot write after it.
        [(items,)] = db.execute(
            "INSERT INTO orders VALUES (?, 0, ?) "
            "ON CONFLICT DO UPDATE SET fence = max(fence, excluded.fence) RETURNING items",
            (order, held.fence),
        )
        await asyncio.sleep(0.01)  # The slow part, such as asking a warehouse.
        update = "UPDATE orders SET items = ? WHERE id = ? AND fence = ?"
        if db.execute(update, (items + 1, order, held.fence)).rowcount == 0:
            raise HTTPException(409, "a later holder has been here")
    return {"items": items + 1}


@app.exception_handler(latchd.Error)
async def no_lock(request: Request, error: latchd.Error) -> JSONResponse:
    return JSONResponse({"detail": str(error)}, 409 if isinstance(error, latchd.Busy) else 503)
