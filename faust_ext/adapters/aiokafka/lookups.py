"""Keeps a failed request for a group's commits from passing for a group that has none.

A coordinator that is loading or has moved answers with no partitions and an error for the whole
group. aiokafka reads only the partitions, so it would go on by ``auto_offset_reset``.
"""

from typing import Any

from aiokafka import errors
from aiokafka.protocol.api import Request, Response
from aiokafka.protocol.commit import OffsetFetchRequest


def raise_failed_lookups(client: Any) -> None:
    """Make one ``AIOKafkaClient`` raise that error. Its consumer then asks again."""
    if "send" in vars(client):
        return
    stock = client.send

    async def send(node: int, request: Request, **options: int) -> Response:
        reply = await stock(node, request, **options)
        # Before version 2 the error is given for each partition, where aiokafka sees it.
        if isinstance(request, OffsetFetchRequest) and (code := getattr(reply, "error_code", 0)):
            raise errors.for_code(code)()
        return reply

    client.send = send
