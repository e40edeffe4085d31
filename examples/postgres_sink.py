"""Keep each account's latest balance in PostgreSQL, many rows to a call.

It needs `pip install asyncpg`, Kafka on localhost or at BROKER_URL, and a database that the usual
PGHOST, PGUSER and PGDATABASE variables lead to, with this table:

    CREATE TABLE balances (account text PRIMARY KEY, cents bigint NOT NULL CHECK (cents >= 0))

Run it from this directory with `faust -A postgres_sink worker`. It reads the topic "balances", or
APP_NAME if that is set. A record's key is its account, and its value is like {"cents": 100}.
"""

import os
from collections.abc import AsyncIterator

import asyncpg
import faust

import faust_ext
from faust_ext import BatchSink, DeadLetter, Stream

NAME = os.environ.get("APP_NAME", "balances")
# A value can be written twice, and each key's last write is its newest, so an upsert ends right.
UPSERT = "INSERT INTO balances VALUES ($1, $2) ON CONFLICT (account) DO UPDATE SET cents = $2"
DOWN = (
    OSError,
    asyncpg.PostgresConnectionError,
    asyncpg.OperatorInterventionError,
    asyncpg.TooManyConnectionsError,
)

app = faust.App(NAME, broker="kafka://localhost:9092")
ext = faust_ext.install(app)
db: asyncpg.Pool


@ext.lifespan
async def database() -> AsyncIterator[None]:
    global db
    async with asyncpg.create_pool(min_size=0, max_size=1) as db:
        yield


async def upsert(rows: list[tuple[str, int]]) -> None:
    await db.executemany(UPSERT, rows)  # in one transaction


@ext.agent(
    app.topic(NAME, key_type=str),
    sink=[BatchSink(upsert, outage=DOWN)],
    on_failure=DeadLetter(f"{NAME}-dead"),
)
async def balances(stream: Stream[dict[str, int]]) -> AsyncIterator[tuple[str, int]]:
    async for account, balance in stream.items():
        yield account, balance["cents"]
