"""Ignores a reply that nobody waits for any more.

A drain or time-out may cancel an ``ask``, and a request that runs twice is answered twice. Faust
would set the result of a finished future, and the error would end the worker.
"""

from typing import Any

from faust.models import maybe_model
from faust.types import ChannelT


def ignore_late_replies(app: Any) -> None:
    replies = app._reply_consumer

    async def drain_replies(channel: ChannelT[Any]) -> None:
        async for reply in channel.stream():
            for promise in replies._waiting.get(reply.correlation_id, ()):
                if not promise.done():
                    promise.fulfill(reply.correlation_id, maybe_model(reply.value))

    replies._drain_replies = drain_replies
