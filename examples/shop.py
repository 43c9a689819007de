"""A bike shop with a real database. Ask about order 412, the stock of helmets, or a refund."""

import os
import sqlite3
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Literal

from platformdirs import user_data_path

from voice_server import Agent, ToolContext, ToolError, tool

DATABASE = os.environ.get("SHOP_DATABASE") or user_data_path("voice-server", ensure_exists=True) / "shop.db"
WAREHOUSE_SECONDS = 3  # as slow as a real one, so that there is time to ask something else
TABLES = """
CREATE TABLE IF NOT EXISTS orders (id INTEGER PRIMARY KEY, item TEXT, price REAL, status TEXT);
CREATE TABLE IF NOT EXISTS stock (product TEXT PRIMARY KEY, count INTEGER, price REAL);
CREATE TABLE IF NOT EXISTS refunds (order_id INTEGER, amount REAL);
INSERT OR IGNORE INTO orders VALUES
    (412, 'a helmet', 60, 'on its way, and arrives on Tuesday'),
    (527, 'a lock', 35, 'delivered, and was left with a neighbour'),
    (638, 'a saddle', 80, 'delayed until March'),
    (749, 'a pump', 25, 'being packed in Denver');
INSERT OR IGNORE INTO stock VALUES ('helmet', 14, 60), ('lock', 9, 35), ('saddle', 0, 80), ('pump', 23, 25);
"""


@contextmanager
def database() -> Iterator[sqlite3.Connection]:
    with closing(sqlite3.connect(DATABASE)) as connection, connection:
        connection.executescript(TABLES)
        yield connection


def find_order(db: sqlite3.Connection, order_id: int) -> tuple[str, float, str]:
    if not (
        order := db.execute("SELECT item, price, status FROM orders WHERE id = ?", [order_id]).fetchone()
    ):
        raise ToolError(f"There is no order {order_id}.")
    return order[0], order[1], order[2]


@tool(read_only=True)
def order_status(order_id: int, ctx: ToolContext) -> str:
    """Look up where an order is and when it arrives."""
    ctx.progress("I'm waiting for the warehouse.")
    time.sleep(WAREHOUSE_SECONDS)
    with database() as db:
        item, price, status = find_order(db, order_id)
    return f"Order {order_id}, {item} for {price:g} dollars, is {status}."


@tool(read_only=True)
def check_stock(product: Literal["helmet", "lock", "saddle", "pump"]) -> str:
    """Check whether a product is in stock, and its price."""
    with database() as db:
        count, price = db.execute("SELECT count, price FROM stock WHERE product = ?", [product]).fetchone()
    return (
        f"{count} {product}s are in stock, at {price:g} dollars each."
        if count
        else f"{product}s are sold out."
    )


@tool(confirm="Refund {amount} dollars on order {order_id}?")
def refund(order_id: int, amount: float) -> str:
    """Send money back to the customer."""
    with database() as db:
        db.execute("BEGIN IMMEDIATE")
        _, price, _ = find_order(db, order_id)
        (paid,) = db.execute("SELECT total(amount) FROM refunds WHERE order_id = ?", [order_id]).fetchone()
        if not 0 < amount <= price - paid:
            raise ToolError(f"At most {price - paid:g} dollars can be refunded on order {order_id}.")
        db.execute("INSERT INTO refunds VALUES (?, ?)", [order_id, amount])
    return f"Refunded {amount:g} dollars on order {order_id}."


@tool(confirm="Cancel order {order_id}?")
def cancel_order(order_id: int) -> str:
    """Cancel an order."""
    with database() as db:
        find_order(db, order_id)
        db.execute("UPDATE orders SET status = 'cancelled' WHERE id = ?", [order_id])
    return f"Order {order_id} is cancelled."


agent = Agent(
    "You answer the phone for Spokes, a bike shop on Mill Street. It opens at nine and closes at six. "
    "Answer in one short sentence.",
    greeting="Spokes bike shop, how can I help?",
    tools=[order_status, check_stock, refund, cancel_order],
)
