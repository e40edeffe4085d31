"""Keeps a worker's view of its group fresh, for as long as someone is looking at it.

A request for the view starts whatever questions are due, waits a moment for the answers, and
returns what is known by then. So a frozen worker holds up no page, and any number of viewers cause
about one question a second for each peer. A script may ask only once, so it can ``wait`` for the
outcome of each question that has no recent answer.

All of it runs on a thread of its own, which starts with the first request: a name that is slow to
look up then takes no thread from the app's executor.
"""

import asyncio
import contextlib
import math
import threading
import time
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import Generic, TypeVar

import msgspec

from faust_ext.adapters.aiokafka.members import GroupMember, Roster
from faust_ext.monitoring.group_view import GroupView, addresses_of, group_view, match_replies
from faust_ext.monitoring.peer_status import PeerStatus, Reply, ask_peer
from faust_ext.monitoring.status import Status

Answer = TypeVar("Answer")

_REFRESH_SECONDS = 0.9
#: How long after a question has been put a request still waits for its answer.
_GRACE_SECONDS = 0.25
_ANSWER_SECONDS = 2.0
#: The longest wait for an outcome. It must stay below ``_FRESH_SECONDS``, or early answers age.
_OUTCOME_SECONDS = 4.5
#: Older answers are not shown. A silence keeps longer, since it takes longer to confirm.
_FRESH_SECONDS = 5.0
_SILENCE_FRESH_SECONDS = 60.0
_AT_ONCE = 32


class _Question(Generic[Answer]):
    """Something that is asked again and again, but never twice at once."""

    def __init__(self) -> None:
        self.answer: Answer | None = None
        self.answered_at = self._asked_at = -math.inf
        self._task: asyncio.Task[None] | None = None

    def ask_if_due(self, ask: Callable[[], Awaitable[Answer]]) -> None:
        now = time.monotonic()
        if (self._task is None or self._task.done()) and now - self._asked_at >= _REFRESH_SECONDS:
            self._asked_at, self._task = now, asyncio.create_task(self._ask(ask))

    async def _ask(self, ask: Callable[[], Awaitable[Answer]]) -> None:
        self.answer = await ask()
        self.answered_at = time.monotonic()

    @property
    def is_stale(self) -> bool:
        return time.monotonic() - self.answered_at > _FRESH_SECONDS

    async def wait(self, *, for_outcome: bool) -> None:
        left = self._asked_at + _GRACE_SECONDS - time.monotonic()
        if for_outcome and self.is_stale:
            left = _OUTCOME_SECONDS
        if self._task is not None and left > 0:
            await asyncio.wait([self._task], timeout=left)


def _fresh_reply(question: _Question[Reply]) -> Reply | None:
    reply = question.answer
    seconds = _SILENCE_FRESH_SECONDS if reply and reply.silent else _FRESH_SECONDS
    return reply if time.monotonic() - question.answered_at < seconds else None


class GroupPoll:
    """The questions to Kafka and to the peers, and their last answers. It stays on one loop.

    ``last_assigned`` gives the members to show where Kafka does not, or not in full.
    """

    def __init__(
        self,
        ask_kafka: Callable[[], Awaitable[Roster]],
        last_assigned: Callable[[], Sequence[GroupMember]],
    ) -> None:
        self._ask_kafka = ask_kafka
        self._last_assigned = last_assigned
        self._kafka: _Question[Roster] = _Question()
        #: As Kafka last gave them in full, by id.
        self._described: dict[str, GroupMember] = {}
        #: By address and token, so that a reply with keys never serves a viewer without the token.
        self._peers: dict[tuple[str, str | None], _Question[Reply]] = {}
        #: Peers that were silent last time queue apart, or enough of them would take every slot.
        self._slots = {silent: asyncio.Semaphore(_AT_ONCE) for silent in (False, True)}

    async def view(self, own: Status, token: str | None, *, wait: bool = False) -> GroupView:
        """``own`` is this worker's status as the viewer may see it, and ``token`` the viewer's."""
        self._kafka.ask_if_due(self._ask_kafka)
        await self._kafka.wait(for_outcome=wait)
        roster = self._roster()
        this = next((each for each in roster.members if each.id == own["member"]), None)
        others = [member for member in roster.members if member is not this]
        this = this or GroupMember(own["member"] or "", "this worker")
        members = [this, *others]
        replies = await self._replies(addresses_of(others), token, wait=wait)
        matched = match_replies(own["app"], members, replies)
        matched[0] = Reply(msgspec.convert(own, PeerStatus))
        roster = roster._replace(members=members)
        return group_view(own["app"], roster, matched, details=own["details"], this=this)

    def _roster(self) -> Roster:
        roster = self._kafka.answer
        if roster is None or self._kafka.is_stale:
            roster = Roster("unknown", problem="Kafka has not answered yet")
        if roster.state == "stable":
            self._described = {member.id: member for member in roster.members}
        elif roster.state != "empty":
            # A frozen member draws a rebalance out, which is just when the page is needed.
            known = sum(member.id in self._described for member in roster.members)
            assigned = self._last_assigned()
            # The description says more, but may date from when someone last looked, long ago.
            if known >= len(assigned) or 0 < known == len(roster.members):
                return roster._replace(
                    members=[self._described.get(m.id, m) for m in roster.members]
                )
            return roster._replace(members=assigned)
        return roster

    async def _replies(
        self, urls: Sequence[str], token: str | None, *, wait: bool
    ) -> dict[str, Reply]:
        wanted = set(urls)
        self._peers = {key: each for key, each in self._peers.items() if key[0] in wanted}
        questions = {url: self._peers.setdefault((url, token), _Question()) for url in urls}
        awaited = []
        for url, question in questions.items():
            silent = (last := _fresh_reply(question)) is not None and last.silent
            question.ask_if_due(partial(self._ask_peer, url, token, self._slots[silent]))
            if not silent or (wait and question.is_stale):
                awaited.append(question.wait(for_outcome=wait))
        await asyncio.gather(*awaited)
        return {url: reply for url, each in questions.items() if (reply := _fresh_reply(each))}

    async def _ask_peer(self, url: str, token: str | None, slots: asyncio.Semaphore) -> Reply:
        async with slots:
            return await ask_peer(url, token, _ANSWER_SECONDS)


class GroupWatch:
    """Runs a ``GroupPoll`` on its own thread, for a web server on any loop."""

    def __init__(self, new_poll: Callable[[], GroupPoll]) -> None:
        self._new_poll = new_poll
        self._lock = threading.Lock()
        self._running: tuple[asyncio.AbstractEventLoop, GroupPoll] | None = None

    async def view(self, own: Status, token: str | None, *, wait: bool) -> GroupView:
        with self._lock:
            if self._running is None:
                self._running = asyncio.new_event_loop(), self._new_poll()
                threading.Thread(
                    target=_run, args=self._running[:1], name="faust_ext group view", daemon=True
                ).start()
            loop, poll = self._running
            future = asyncio.run_coroutine_threadsafe(poll.view(own, token, wait=wait), loop)
        return await asyncio.wrap_future(future)

    def close(self) -> None:
        """End the thread and its questions, without waiting. A later request starts another."""
        with self._lock:
            if self._running is not None:
                loop, self._running = self._running[0], None
                loop.call_soon_threadsafe(loop.stop)


def _run(loop: asyncio.AbstractEventLoop) -> None:
    with contextlib.closing(loop):
        loop.run_forever()
        loop.run_until_complete(_cancel_other_tasks())


async def _cancel_other_tasks() -> None:
    tasks = asyncio.all_tasks() - {asyncio.current_task()}
    for task in tasks:
        task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)
