"""Asks another worker for its status, and trusts nothing about the answer."""

import asyncio
from typing import Annotated, NamedTuple, TypedDict

import aiohttp
import msgspec

from faust_ext.common.text import printable
from faust_ext.monitoring.status import VERSION, HealthStatus, PartitionStatus, StuckKey

MAX_REPLY_BYTES = 4 * 1024 * 1024

#: Bounded, so that sums stay numbers that JSON can hold.
_Figure = Annotated[float, msgspec.Meta(ge=0, le=1e18)]


class _Flow(TypedDict):
    waiting: dict[str, int]


class _NewerStageFields(TypedDict, total=False):
    flow: _Flow


class _Stage(_NewerStageFields):
    running: int
    parked: int
    retrying: int
    causal: int


class _Agent(TypedDict):
    stages: list[_Stage]


class _Sink(TypedDict):
    name: str
    trouble: str | None
    stats: dict[str, float]


class _NewerFields(TypedDict, total=False):
    """A worker of the first release lacks these, as it does those of a stage above."""

    member: str | None


class PeerStatus(_NewerFields):
    """The part of ``Status`` that the view of the group uses. Any other field is dropped."""

    version: int
    app: str
    worker: str
    details: bool
    age: _Figure
    health: HealthStatus
    throughput: list[tuple[int, _Figure]]
    agents: list[_Agent]
    partitions: list[PartitionStatus]
    keys: list[StuckKey]
    sinks: list[_Sink]


class Reply(NamedTuple):
    """What came of asking one address. With no status, ``problem`` says why."""

    status: PeerStatus | None = None
    problem: str | None = None
    #: Nothing came back at all.
    silent: bool = False


async def ask_peer(url: str, token: str | None, seconds: float) -> Reply:
    """``seconds`` covers everything, from looking the name up to the last byte."""
    try:
        return await asyncio.wait_for(_ask(url, token), seconds)
    except asyncio.TimeoutError:
        return Reply(problem=f"No answer within {seconds:g} s", silent=True)
    except aiohttp.ClientConnectorError as error:
        cause = printable(str(error.os_error), 200)
        remedy = "If it runs, give it a --web-host at which others can reach it"
        return Reply(problem=f"Cannot connect ({cause}). {remedy}", silent=True)
    except (aiohttp.ClientError, OSError, ValueError) as error:
        # The error's text may quote what the other side has sent.
        return Reply(problem=f"The request failed ({type(error).__name__})", silent=True)


async def _ask(url: str, token: str | None) -> Reply:
    code, body = await _get(url, token)
    refused = code == 403 and token is not None
    if refused:
        code, body = await _get(url, None)
    if code == 503:
        return Reply(problem="It has not started")
    if code != 200:
        return Reply(problem=f"It answers HTTP {code} and no status. Does it run faust_ext?")
    if body is None:
        return Reply(problem=f"Its status is larger than {MAX_REPLY_BYTES >> 20} MiB")
    try:
        status = msgspec.json.decode(body, type=PeerStatus)
    except (msgspec.DecodeError, ValueError, RecursionError):
        status = None
    if status is None or status["version"] != VERSION:
        return Reply(problem="It answers with no status that this version can read")
    return Reply(status, "It has another ext_status_token, so hides its keys" if refused else None)


async def _get(url: str, token: str | None) -> tuple[int, bytearray | None]:
    """With no proxy and no redirect, the token goes to this address alone."""
    headers = {"Accept-Encoding": "identity"}
    if token is not None:
        headers["Authorization"] = f"Bearer {token}"
    async with (
        aiohttp.ClientSession(trust_env=False, auto_decompress=False) as session,
        session.get(f"{url}/ext/status", headers=headers, allow_redirects=False) as response,
    ):
        body = bytearray()
        if response.status == 200:
            async for chunk in response.content.iter_any():
                body += chunk
                if len(body) > MAX_REPLY_BYTES:
                    return response.status, None
        return response.status, body
