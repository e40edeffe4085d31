"""Ask a rate-limited HTTP service for each order's tax, and store the order in PostgreSQL.

Either of the two can be stopped for any time. The worker waits, and no good order is given up.
It needs `pip install asyncpg`, Kafka on localhost or at BROKER_URL, and a database that the usual
PGHOST, PGUSER and PGDATABASE variables lead to. Run these from this directory:

    python tax_service.py
    faust -A order_pipeline load --orders 5000
    faust -A order_pipeline worker

ORDERS_NAME names the app and its topics, and TAX_URL says where the service is.
"""

import asyncio
import os
from collections.abc import AsyncIterator

import aiohttp
import asyncpg
import faust
from faust.cli import AppCommand, option

import faust_ext
from faust_ext import DeadLetter, Failure, RateLimit, Retry, Stream, Throttled

NAME = os.environ.get("ORDERS_NAME", "order-pipeline")
TAX_URL = os.environ.get("TAX_URL", "http://127.0.0.1:8099/tax")

TABLE = """
CREATE TABLE IF NOT EXISTS orders (
    number bigint PRIMARY KEY, customer text NOT NULL, cents bigint NOT NULL CHECK (cents > 0),
    tax bigint NOT NULL, stored_at timestamptz NOT NULL DEFAULT clock_timestamp()
)
"""
# An order can run twice, so storing it again changes nothing.
INSERT = "INSERT INTO orders VALUES ($1, $2, $3, $4) ON CONFLICT (number) DO NOTHING"


class Order(faust.Record):
    number: int
    customer: str
    cents: int


app = faust.App(NAME, broker="kafka://localhost:9092", ext_control=True)
ext = faust_ext.install(app)
orders = app.topic(f"{NAME}-orders", value_type=Order, partitions=4, internal=True)

db: asyncpg.Pool
http: aiohttp.ClientSession


@ext.lifespan
async def clients() -> AsyncIterator[None]:
    global db, http
    # With min_size=0 nothing connects yet, so a worker can start while the database is down.
    async with (
        asyncpg.create_pool(min_size=0, max_size=10, timeout=5, command_timeout=10) as db,
        aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(total=10)) as http,
    ):
        yield


def is_outage(error: Exception) -> bool:
    if isinstance(error, aiohttp.ClientResponseError):
        return error.status in (502, 503, 504)
    unreachable = OSError | asyncio.TimeoutError | aiohttp.ClientConnectionError
    refusing = asyncpg.PostgresConnectionError | asyncpg.OperatorInterventionError
    return isinstance(error, unreachable | refusing | asyncpg.TooManyConnectionsError)


@ext.agent(
    orders,
    name="store",
    key=Order.customer,
    concurrency=20,
    rate_limit=RateLimit(50, scope="group"),
    retry=Retry(outage=is_outage),
    on_failure=DeadLetter(f"{NAME}-dead"),
)
async def store(stream: Stream[Order]) -> None:
    async for order in stream:
        tax = await tax_on(order)
        await db.execute(INSERT, order.number, order.customer, order.cents, tax)


async def tax_on(order: Order) -> int:
    async with http.get(TAX_URL, params={"cents": order.cents}) as reply:
        if reply.status == 429:
            raise Throttled(reply.headers.get("Retry-After"))
        reply.raise_for_status()
        return int(await reply.text())


@ext.on_error
def report(failure: Failure) -> None:
    if failure.outcome == "dead_lettered":
        print(f"Gave up on offset {failure.offset}: {failure.error!r}")


@app.command(option("--orders", "count", type=int, default=1000, help="How many to send."))
async def load(self: AppCommand, count: int) -> None:
    """Make the table, and send made-up orders."""
    async with asyncpg.create_pool(min_size=0) as pool:
        await pool.execute(TABLE)
    await orders.maybe_declare()
    made = [Order(number=n, customer=f"customer-{n % 200}", cents=100 + n) for n in range(count)]
    await asyncio.gather(*[await orders.send(key=order.customer, value=order) for order in made])
    print(f"Sent {count} orders to {orders.get_topic_name()}.")
