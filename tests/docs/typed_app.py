"""Never run: mypy and pyright read it. Each ``type: ignore`` marks a mistake that both must see."""

from collections.abc import AsyncIterator

import faust
from typing_extensions import assert_type

import faust_ext
from faust_ext import Causal, Failure, ProcessPool, RateLimit, Retry, Stream, Throttled


class Order(faust.Record):
    customer: str
    accounts: list[str]
    place: tuple[str, int]
    note: str


app = faust.App("typed")
ext = faust_ext.install(app)
orders = app.topic("orders", value_type=Order)
pool = ProcessPool(2)


def is_down(error: Exception) -> bool:
    return isinstance(error, OSError)


def length(text: str) -> int:
    return len(text)


async def accounts_of(order: Order) -> list[str]:
    return order.accounts


@ext.lifespan
async def resources() -> AsyncIterator[None]:
    yield


@ext.on_error
async def report(failure: Failure) -> None:
    assert_type(failure.offset, int)


@ext.agent(orders, key=Order.customer, retry=Retry(on=is_down, outage=(OSError, TimeoutError)))
async def by_field(stream: Stream[Order]) -> AsyncIterator[int]:
    async for word in stream.flat_map(lambda order: order.note.split()):
        assert_type(word, str)
        yield assert_type(await pool.run(length, word), int)


@ext.agent(orders, keys=Order.accounts, rate_limit=RateLimit(5, per=60, scope="key"))
async def in_batches(stream: Stream[Order]) -> None:
    async for batch in stream.filter(lambda order: order.note).take(10, within=1):
        assert_type(batch, list[Order])
        raise Throttled(retry_after=2)


@ext.agent(orders, key=lambda order: order.customer, causal=Causal(position=Order.place))
async def regrouped(stream: Stream[Order]) -> None:
    async for _key, account in stream.group_by(Order.customer).flat_map(accounts_of).items():
        assert_type(account, str)


@ext.agent(orders, ordering="keys")  # type: ignore
async def mistaken(stream: Stream[Order]) -> None:
    async for number, order in stream.enumerate():
        await pool.run(length, number)  # type: ignore
        length(order.accounts)  # type: ignore
