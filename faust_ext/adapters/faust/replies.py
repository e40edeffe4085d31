"""Ignores a reply that nobody waits for any more.

A drain or time-out may cancel an ``ask``, and a request that runs twice is answered twice. Faust
would set the result of a finished future, and the error would end the worker. Faust also
keeps an entry for every ``ask`` for ever.
"""

from typing import Any

from faust.agents.replies import ReplyPromise
from faust.models import maybe_model
from faust.types import ChannelT


def ignore_late_replies(app: Any) -> None:
    replies = app._reply_consumer
    if "_drain_replies" in vars(replies):
        return  # the app has been started before
    stock_add = replies.add

    async def add(correlation_id: str, promise: ReplyPromise) -> None:
        def forget(_: object) -> None:
            if all(each.done() for each in replies._waiting.get(correlation_id, ())):
                replies._waiting.pop(correlation_id, None)

        await stock_add(correlation_id, promise)
        promise.add_done_callback(forget)  # the reply to a cancelled ask may never come

    async def drain_replies(channel: ChannelT[Any]) -> None:
        async for reply in channel.stream():
            # Once only, or ``map`` would count a repeated reply as that of another request.
            for promise in replies._waiting.pop(reply.correlation_id, ()):
                if not promise.done():
                    promise.fulfill(reply.correlation_id, maybe_model(reply.value))

    replies.add, replies._drain_replies = add, drain_replies
