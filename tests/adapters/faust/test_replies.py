"""Nothing is kept of an ask that is over."""

import asyncio
from types import SimpleNamespace

import faust
from faust.agents.replies import BarrierState, ReplyPromise

from faust_ext.adapters.faust.replies import ignore_late_replies
from tests.support.wait import in_loop


def reply_consumer():
    app = faust.App("shop")
    ignore_late_replies(app)
    app._reply_consumer._fetchers["replies"] = None  # as if it read that topic already
    return app._reply_consumer


async def answer(replies, *ids):
    async def stream():
        for each in ids:
            yield SimpleNamespace(correlation_id=each, value=each.upper())

    await replies._drain_replies(SimpleNamespace(stream=stream))


@in_loop
async def test_answered_and_cancelled_asks_are_forgotten():
    replies = reply_consumer()
    answered, cancelled, late = promises = [ReplyPromise("replies", each) for each in "abc"]
    for promise in promises:
        await replies.add(promise.correlation_id, promise)
    cancelled.cancel()
    late.cancel()
    await answer(replies, "c", "a", "a", "unknown")
    await asyncio.sleep(0)
    assert answered.result() == "A"
    assert not replies._waiting


@in_loop
async def test_a_repeated_reply_does_not_take_the_place_of_another_in_a_map():
    replies = reply_consumer()
    barrier = BarrierState("replies")
    for each in "ab":
        barrier.add(ReplyPromise("replies", each))
        await replies.add(each, barrier)
    barrier.finalize()
    await answer(replies, "a", "a", "b")
    assert [reply.value async for reply in barrier.iterate()] == ["A", "B"]
