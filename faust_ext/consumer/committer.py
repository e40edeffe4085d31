"""Commits what the offset trackers say is done, with a checkpoint of what is done beyond it.

A commit waits for no output and flushes nothing: a record counts as done only once its output
is safe. ``Committer.commit`` has the steps.
"""

import asyncio
import contextlib
import logging
import math
import time
from collections.abc import Awaitable, Callable, Iterator
from typing import TypeVar

from faust_ext.consumer.assignment import AssignmentManager
from faust_ext.consumer.commit_limits import CommitLimits, Commits
from faust_ext.consumer.overflow import Overflow
from faust_ext.consumer.partition import Partition
from faust_ext.consumer.partition_state import PartitionState
from faust_ext.consumer.ports import (
    CommitFailed,
    ConsumerEvents,
    GenerationEnded,
    Group,
    MaybeTooLarge,
    Membership,
    MetadataTooLarge,
    PlainAgents,
    TopicUnavailable,
    UnknownTopic,
    client_error,
)
from faust_ext.core.offsets.draft import Draft
from faust_ext.settings import Settings
from faust_ext.worker.waits import Notices

log = logging.getLogger("faust_ext.transport.commits")
T = TypeVar("T")

_TIMEOUT_SECONDS = 10.0
#: After this long without an answer from the checkpoint topic, a commit goes without it.
_OVERFLOW_SECONDS = 3.0
#: ``broker_commit_every`` may not spend more than one part in this many on checkpoints.
_PACING = 100


class LimitLowered(Exception):
    """The broker refused a size, so the commit must be worked out again."""


class Committer:
    """Makes the worker's commits, one at a time: on a timer, and when a drain asks."""

    longest_timeout = _TIMEOUT_SECONDS

    def __init__(
        self,
        *,
        settings: Settings,
        notices: Notices,
        assignments: AssignmentManager,
        group: Group,
        overflow: Overflow,
        plain_agents: PlainAgents,
        events: ConsumerEvents,
    ) -> None:
        self._notices = notices
        self._assignments = assignments
        self._group = group
        self._overflow = overflow
        self._plain_agents = plain_agents
        self._events = events
        self._limits = CommitLimits(settings.id, settings.ext_max_checkpoint_chars)
        self._lock = asyncio.Lock()
        self._due = asyncio.Event()
        self._every = settings.broker_commit_every
        #: Each partition's ``stamp`` as of the commit that the broker has.
        self._saved: dict[Partition, object] = {}
        #: Those whose commit left finished records out, for lack of the checkpoint topic.
        self._cut_short: set[Partition] = set()
        self._finished_at_last = 0
        self._rested_at = 0.0
        #: How long the last commit took to work out.
        self.snapshot_seconds = 0.0
        self._request: asyncio.Future[object] | None = None
        #: Keys of the checkpoint topic that the commit under way has made needless.
        self._needless: list[bytes] = []
        self._timeout = self.longest_timeout
        #: When a commit last left nothing unsaved, by the monotonic clock.
        self.saved_at = time.monotonic()
        #: Whether the broker has all that was done when the last commit began.
        self.up_to_date = True

    async def commit(self) -> bool:
        """Whether anything was committed."""
        async with self._lock:
            self._limits.expire()
            may_overflow = self._overflow.available or self._any_halted()  # a last chance
            # 1. Choose the generation, and the partitions that are still ours to commit.
            while (membership := self._assignments.membership) and not self._all_drained():
                # 2. Count the plain agents' acks whose output has arrived.
                self._plain_agents.settle()
                # 3. Take offsets and checkpoints, without yielding, so that they agree.
                drafts, stamps = self._snapshot(may_overflow=may_overflow)
                # 4. Write what does not fit to the checkpoint topic, or start again without it.
                if (commits := await self._write_overflow(drafts)) is None:
                    may_overflow = False
                    continue
                # 5. Send them. If the broker refuses their size, start again with less.
                unsent = dict(commits)
                try:
                    await self._send_in_parts(membership, unsent)
                except LimitLowered:
                    continue
                except (CommitFailed, asyncio.TimeoutError, OSError) as failure:
                    self._note_failure(failure, unsent)
                else:
                    self._note_success()
                # 6. Remember what the broker has, so that only changes are sent next time.
                self._saved = {each: stamps[each] for each in stamps if each not in unsent}
                self._cut_short = (self._cut_short - drafts.keys()) & stamps.keys()
                self._cut_short.update(each for each, draft in drafts.items() if draft.cut_short)
                await self._delete_needless()
                return len(unsent) < len(commits)
            return False

    async def save(self) -> bool:
        """Commit, and say whether the broker has all that was true at the call."""
        await self.commit()
        return self.up_to_date

    def _all_drained(self) -> bool:
        partitions = self._assignments.partitions.values()
        return bool(partitions) and all(p.state is PartitionState.DRAINED for p in partitions)

    def _any_halted(self) -> bool:
        return any(p.state is PartitionState.HALTED for p in self._assignments.partitions.values())

    def _may_commit(self, partition: Partition) -> bool:
        return partition.state is not PartitionState.DRAINED

    @property
    def _checkpoint_chars(self) -> int:
        return self._limits.checkpoint_chars

    def _snapshot(
        self, *, may_overflow: bool
    ) -> tuple[dict[Partition, Draft], dict[Partition, object]]:
        """Drafts for the partitions that may have changed, and every partition's stamp."""
        began = time.monotonic()
        self._finished_at_last = self._finished()
        drafts: dict[Partition, Draft] = {}
        limit = self._checkpoint_chars
        stamps: dict[Partition, object] = {}
        for partition in self._assignments.partitions.values():
            if not self._may_commit(partition):
                stamps[partition] = self._saved.get(partition)
                continue
            stamps[partition] = partition.stamp
            can_say_more = may_overflow and partition in self._cut_short
            changed = stamps[partition] != self._saved.get(partition)
            if partition.readers and (changed or can_say_more):
                drafts[partition] = partition.draft(limit, may_overflow=may_overflow)
        if drafts:
            self.snapshot_seconds = time.monotonic() - began
            self._rested_at = began + _PACING * self.snapshot_seconds
        return drafts, stamps

    async def _commits_for(
        self, drafts: dict[Partition, Draft], timeout: float | None = None
    ) -> Commits:
        """Write what the checkpoints have no room for, and make commits that point to it."""
        pointers = {}
        if details := {
            each.chain: draft.overflow for each, draft in drafts.items() if draft.overflow
        }:
            write = self._overflow.write(details)
            pointers = await (write if timeout is None else self._within(write, timeout))
        return {each: draft.commit(pointers.get(each.chain)) for each, draft in drafts.items()}

    async def _write_overflow(self, drafts: dict[Partition, Draft]) -> Commits | None:
        """The commits that would tell the broker something new, or None if the topic fails."""
        try:
            commits = await self._commits_for(drafts, _OVERFLOW_SECONDS)
        except (TopicUnavailable, asyncio.TimeoutError) as reason:
            self._overflow.failed(str(reason) or "Kafka did not answer in time")
            return None
        return {each: commit for each, commit in commits.items() if commit != each.committed}

    async def _delete_needless(self) -> None:
        """Before a drain ends, since the next owner will use the same keys."""
        keys, self._needless = self._needless, []
        if keys and self._overflow.available:
            with contextlib.suppress(asyncio.TimeoutError):
                await self._within(self._overflow.delete(keys), _OVERFLOW_SECONDS)

    async def _within(self, work: Awaitable[T], seconds: float) -> T:
        """``shorter_timeout`` can end it early."""
        request = asyncio.ensure_future(work)
        self._request = request  # type: ignore[assignment]
        try:
            timeout = min(seconds, self._timeout)
            await asyncio.wait([request], timeout=None if timeout == math.inf else timeout)
        finally:
            unanswered = request.cancel() or request.cancelled()
        if unanswered:
            raise asyncio.TimeoutError
        return request.result()

    async def _send_in_parts(self, membership: Membership, unsent: Commits) -> None:
        """Removes what the broker takes. An error that concerns only one part is raised last."""
        parts = self._limits.split(unsent)
        refusal: CommitFailed | None = None
        while parts:
            part = parts.pop()
            try:
                await self._send(membership, part)
            except MetadataTooLarge:
                self._limits.lower_checkpoint_size(part)
                raise LimitLowered from None
            except MaybeTooLarge as failure:
                if self._limits.lower_request_size(part):
                    raise LimitLowered from None
                refusal = failure
            except UnknownTopic as failure:
                # Try each topic alone, so that a deleted one does not hold the others back.
                if len(by_topic := _by_topic(part)) > 1:
                    parts += by_topic
                else:
                    refusal = failure
            else:
                for partition in part:
                    del unsent[partition]
        if refusal is not None:
            raise refusal

    async def _send(self, membership: Membership, commits: Commits) -> None:
        started = self._events.commit_started()
        by_tp = {partition.tp: commit for partition, commit in commits.items()}
        await self._within(self._group.commit(membership, by_tp), _TIMEOUT_SECONDS)
        for partition, commit in commits.items():
            self._needless += partition.note_committed(commit)
        self._events.commit_completed(started, {tp: each.offset for tp, each in by_tp.items()})

    def _note_success(self) -> None:
        self.saved_at, self.up_to_date = time.monotonic(), True
        self._notices.pop("commit", None)

    def _note_failure(self, failure: Exception, unsent: Commits) -> None:
        self.up_to_date = False
        for partition in unsent:
            partition.note_commit_in_doubt()
        error = client_error(failure)
        if isinstance(failure, GenerationEnded):
            log.info("A commit was too late for its generation: %r", error)
            return
        if not self.failing:
            log.warning("A commit failed and will be tried again: %r", error)
        self._notices["commit"] = self._describe(failure, unsent)

    def _describe(self, failure: Exception, unsent: Commits) -> str:
        error = client_error(failure)
        reason = f"commits are failing ({type(error).__name__})"
        if isinstance(failure, UnknownTopic):
            reason += f" for {min(partition.tp.topic for partition in unsent)}"
        return reason

    async def run(self, interval: float, should_stop: Callable[[], bool]) -> None:
        while not should_stop():
            with contextlib.suppress(asyncio.TimeoutError):
                await asyncio.wait_for(self._due.wait(), interval)
            self._due.clear()
            await self.commit()

    def count_records(self) -> None:
        """Commit early after ``broker_commit_every`` records."""
        enough = self._every and abs(self._finished() - self._finished_at_last) >= self._every
        if enough and time.monotonic() >= self._rested_at:
            self._due.set()

    def _finished(self) -> int:
        partitions = self._assignments.partitions.values()
        return sum(reader.finished for each in partitions for reader in each.readers.values())

    def has_saved(self, partition: Partition) -> bool:
        """Whether the broker has all that is done there."""
        return not partition.readers or partition.stamp == self._saved.get(partition)

    @property
    def failing(self) -> bool:
        """Whether commits have been failing for another reason than a rebalance."""
        return "commit" in self._notices

    @contextlib.contextmanager
    def shorter_timeout(self, timeout: float, *, after: float) -> Iterator[None]:
        """After so many seconds, drop the commit under way and give later ones ``timeout``."""

        def shorten() -> None:
            self._timeout = timeout
            if self._request is not None:
                self._request.cancel()

        timer = asyncio.get_running_loop().call_later(after, shorten)
        try:
            yield
        finally:
            timer.cancel()
            self._timeout = self.longest_timeout


def _by_topic(commits: Commits) -> list[Commits]:
    topics: dict[str, Commits] = {}
    for partition, commit in commits.items():
        topics.setdefault(partition.tp.topic, {})[partition] = commit
    return list(topics.values())
