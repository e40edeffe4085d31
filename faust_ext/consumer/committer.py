"""Commits what the ledgers say is done, with a checkpoint of what is done beyond it."""

import asyncio
import contextlib
import logging
import sys
import time
from collections.abc import Callable, Iterator

from aiokafka import errors
from faust.types import TP

from faust_ext.adapters.aiokafka.group import GroupClient, Membership
from faust_ext.adapters.faust.plain_agents.acks import AckTracker
from faust_ext.consumer.assignment import AssignmentManager
from faust_ext.consumer.partition import Partition
from faust_ext.core.offsets.checkpoint import Commit
from faust_ext.runtime import Runtime

log = logging.getLogger("faust_ext.transport.commits")

_TIMEOUT_SECONDS = 10.0
#: ``broker_commit_every`` may not spend more than one part in this many on checkpoints.
_PACING = 100
#: How Kafka 3 and Kafka 4 answer a commit that does not fit into one batch of the offsets topic.
_MAY_BE_TOO_LARGE = (errors.InvalidCommitOffsetSizeError, errors.UnknownError)
#: What Kafka stores for a partition beside its names and metadata, and a size that always fits.
_ENTRY_BYTES, _SMALL_BYTES = 50, 512
#: An unknown error may have had another cause, so larger requests are tried again after this.
_SPLIT_SECONDS = 60.0
_FORBIDDEN = (errors.GroupAuthorizationFailedError, errors.TopicAuthorizationFailedError)
_REBALANCED = (
    errors.RebalanceInProgressError,
    errors.IllegalGenerationError,
    errors.UnknownMemberIdError,
)


class _Resized(Exception):
    """A size limit has been lowered, so the commit must be worked out again."""


class Committer:
    def __init__(
        self,
        runtime: Runtime,
        group: GroupClient,
        assignments: AssignmentManager,
        ack_tracker: AckTracker,
    ) -> None:
        self._runtime = runtime
        self._group = group
        self._assignments = assignments
        self._ack_tracker = ack_tracker
        self._lock = asyncio.Lock()
        self._due = asyncio.Event()
        self._every: int | None = runtime.app.conf.broker_commit_every
        self._stamps: dict[Partition, object] = {}
        self._finished_at_last = 0
        self._rested_at = 0.0
        self._request: asyncio.Future[None] | None = None
        self._timeout = _TIMEOUT_SECONDS
        #: Characters of metadata. It shrinks if the broker's limit is lower.
        self.limit: int = runtime.app.conf.ext_max_checkpoint_chars
        #: The most bytes in one request, after the broker has refused more, and until when.
        self._request_bytes, self._split_until = sys.maxsize, 0.0
        #: When a commit last left nothing unsaved, by the monotonic clock.
        self.saved_at = time.monotonic()
        #: The generation in which commits may be made.
        self.membership: Membership | None = None
        #: How long the last commit took to work out, not to send.
        self.snapshot_seconds = 0.0
        #: Whether the broker has all that was done when the last commit began.
        self.up_to_date = True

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

    async def commit(self) -> bool:
        """Whether anything was committed."""
        async with self._lock:
            if time.monotonic() >= self._split_until:
                self._request_bytes = sys.maxsize
            while (membership := self.membership) is not None:
                commits, stamps = self._snapshot()
                unsent = dict(commits)
                try:
                    await self._send_in_parts(membership, unsent)
                except _Resized:
                    continue
                except _FORBIDDEN:
                    raise
                except (errors.KafkaError, asyncio.TimeoutError, OSError) as error:
                    self._stamps = stamps
                    self._note_failure(error, unsent)
                    return len(unsent) < len(commits)
                self._stamps, self.saved_at = stamps, time.monotonic()
                self.up_to_date = True
                self._runtime.notices.pop("commit", None)
                return bool(commits)
            return False

    def has_saved(self, partition: Partition) -> bool:
        """Whether the broker has all that is done there."""
        return not partition.readers or partition.stamp == self._stamps.get(partition)

    @property
    def failing(self) -> bool:
        """Whether commits have been failing for another reason than a rebalance."""
        return "commit" in self._runtime.notices

    @contextlib.contextmanager
    def hurried(self, *, after: float, timeout: float) -> Iterator[None]:
        """After so many seconds, drop the commit under way and give later ones ``timeout``."""

        def hurry() -> None:
            self._timeout = timeout
            if self._request is not None:
                self._request.cancel()

        timer = asyncio.get_running_loop().call_later(after, hurry)
        try:
            yield
        finally:
            timer.cancel()
            self._timeout = _TIMEOUT_SECONDS

    def _snapshot(self) -> tuple[dict[Partition, Commit], dict[Partition, object]]:
        self._ack_tracker.settle()
        began = time.monotonic()
        self._finished_at_last = self._finished()
        commits: dict[Partition, Commit] = {}
        stamps: dict[Partition, object] = {}
        for partition in self._assignments.partitions.values():
            stamps[partition] = partition.stamp
            if partition.readers and stamps[partition] != self._stamps.get(partition):
                commit = partition.next_commit(min(self.limit, self._request_bytes))
                if commit != partition.committed:
                    commits[partition] = commit
        if commits:
            self.snapshot_seconds = time.monotonic() - began
            self._rested_at = began + _PACING * self.snapshot_seconds
        return commits, stamps

    async def _send_in_parts(self, membership: Membership, unsent: dict[Partition, Commit]) -> None:
        """Removes what the broker takes. An error that concerns only one part is raised last."""
        parts = self._split(unsent)
        refusal: Exception | None = None
        while parts:
            part = parts.pop()
            try:
                await self._send(membership, part)
            except errors.OffsetMetadataTooLargeError:
                self._shrink(max(len(commit.metadata) for commit in part.values()))
                raise _Resized from None
            except _MAY_BE_TOO_LARGE as error:
                if self._lower_request_size(part):
                    raise _Resized from None
                refusal = error
            except errors.UnknownTopicOrPartitionError as error:
                # aiokafka does not say which topic it was.
                if len(by_topic := _by_topic(part)) > 1:
                    parts += by_topic
                else:
                    refusal = error
            else:
                for partition in part:
                    del unsent[partition]
        if refusal is not None:
            raise refusal

    def _split(self, commits: dict[Partition, Commit]) -> list[dict[Partition, Commit]]:
        parts: list[dict[Partition, Commit]] = []
        room = 0
        for partition, commit in commits.items():
            size = self._stored_bytes(partition, commit)
            if size > room:
                parts.append({})
                room = self._request_bytes
            parts[-1][partition] = commit
            room -= size
        return parts

    def _stored_bytes(self, partition: Partition, commit: Commit) -> int:
        names = len(self._runtime.app.conf.id) + len(partition.tp.topic)
        return _ENTRY_BYTES + names + len(commit.metadata)

    def _lower_request_size(self, refused: dict[Partition, Commit]) -> bool:
        """Whether a smaller request can be made, and might fare better."""
        size = sum(self._stored_bytes(*entry) for entry in refused.items())
        if size <= _SMALL_BYTES or self._request_bytes <= _SMALL_BYTES // 2:
            return False
        self._request_bytes = min(self._request_bytes, size) // 2
        self._split_until = time.monotonic() + _SPLIT_SECONDS
        log.warning(
            "The broker refused a commit of about %d bytes, so it is sent in parts of %d. If this "
            "recurs, raise max.message.bytes of __consumer_offsets or lower "
            "ext_max_checkpoint_chars.",
            size,
            self._request_bytes,
        )
        return True

    async def _send(self, membership: Membership, commits: dict[Partition, Commit]) -> None:
        app = self._runtime.app
        state = app.sensors.on_commit_initiated(app.consumer)
        by_tp = {partition.tp: commit for partition, commit in commits.items()}
        self._request = request = asyncio.ensure_future(self._group.commit(membership, by_tp))
        try:
            await asyncio.wait([request], timeout=self._timeout)
        finally:
            unanswered = request.cancel() or request.cancelled()
        if unanswered:
            raise asyncio.TimeoutError
        request.result()
        for partition, commit in commits.items():
            partition.committed = commit
        offsets: dict[TP, int] = {tp: commit.offset for tp, commit in by_tp.items()}
        app.sensors.on_commit_completed(app.consumer, state)
        app.tables.on_commit(offsets)
        app.monitor.on_tp_commit(offsets)

    def _shrink(self, refused: int) -> None:
        if not refused:
            raise RuntimeError("The broker refuses a commit as too large even with no metadata.")
        self.limit = min(self.limit, refused) // 2
        log.warning(
            "The broker refused %d characters of commit metadata, so checkpoints are now cut to "
            "%d and more records may run twice. Set ext_max_checkpoint_chars to the broker's "
            "offset.metadata.max.bytes.",
            refused,
            self.limit,
        )

    def _note_failure(self, error: Exception, commits: dict[Partition, Commit]) -> None:
        self.up_to_date = False
        for partition in commits:
            # The broker may or may not have stored it, so the next one goes out in any case.
            self._stamps.pop(partition, None)
            if partition.committed is not None:
                partition.committed = Commit(partition.committed.offset, "unknown")
        if isinstance(error, _REBALANCED):
            log.info("A commit was too late for its generation: %r", error)
            return
        if not self.failing:
            log.warning("A commit failed and will be tried again: %r", error)
        reason = f"commits are failing ({type(error).__name__})"
        if isinstance(error, errors.UnknownTopicOrPartitionError):
            reason += f" for {min(partition.tp.topic for partition in commits)}"
        self._runtime.notices["commit"] = reason


def _by_topic(commits: dict[Partition, Commit]) -> list[dict[Partition, Commit]]:
    topics: dict[str, dict[Partition, Commit]] = {}
    for partition, commit in commits.items():
        topics.setdefault(partition.tp.topic, {})[partition] = commit
    return list(topics.values())
