"""Writes and reads the details of checkpoints that do not fit into a commit's metadata.

The checkpoint topic is optional, but for exactly-once. Without it a commit has its summary alone,
so nothing is lost, but finished records that the summary leaves out run again on the next owner.
"""

import contextlib
import logging
import time
from collections.abc import Mapping
from typing import NamedTuple

from faust_ext.consumer.ports import CheckpointTopic, TopicUnavailable
from faust_ext.core.offsets.chain import Chain
from faust_ext.core.offsets.checkpoint import Commit, UnusableCheckpoint
from faust_ext.core.offsets.extension import Detail, Pointer, read_extension
from faust_ext.worker.kafka import TP

log = logging.getLogger("faust_ext.transport.commits")

#: How long commits go without the topic after a write has failed.
_RETRY_SECONDS = 10.0


class Loaded(NamedTuple):
    """What a partition's commit names in the topic."""

    pointer: Pointer
    #: None if it could not be read.
    detail: Detail | None
    #: Why not.
    trouble: str = ""


class Overflow:
    """One worker's use of the checkpoint topic."""

    def __init__(self, topic: CheckpointTopic, *, required: bool = False) -> None:
        self._topic = topic
        self.name = topic.name
        #: Under exactly-once, a partition whose detail cannot be read must not be opened.
        self.required = required
        self._retry_at = 0.0
        self._warned = False

    @property
    def available(self) -> bool:
        return time.monotonic() >= self._retry_at

    async def write(self, details: Mapping[Chain, Detail]) -> dict[Chain, Pointer]:
        """Raises ``TopicUnavailable``. The caller reports that, or a time-out, with ``failed``."""
        additions = {chain: chain.addition_for(detail) for chain, detail in details.items()}
        records = [record for each in additions.values() for record in each.records]
        try:
            offsets = iter(await self._topic.write(records) if records else ())
        except BaseException:
            for chain in additions:
                chain.note_write_failed()
            raise
        return {
            chain: chain.note_written(each, [next(offsets) for _ in each.records])
            for chain, each in additions.items()
        }

    def failed(self, reason: object) -> None:
        self._retry_at = time.monotonic() + _RETRY_SECONDS
        self._warn(reason)

    async def delete(self, keys: list[bytes]) -> None:
        """What stays is overwritten by a later chain."""
        with contextlib.suppress(TopicUnavailable):
            await self._topic.write([(key, None) for key in keys])

    async def load(self, commits: Mapping[TP, Commit]) -> dict[TP, Loaded]:
        pointers = {tp: found for tp, commit in commits.items() if (found := _pointer(commit))}
        wanted = {
            key: range(pointer.first, pointer.last + 1)
            for tp, pointer in pointers.items()
            for key in Chain(*tp).keys(pointer)
        }
        try:
            values = await self._topic.read(wanted) if wanted else {}
        except TopicUnavailable as reason:
            self._warn(reason)
            return {tp: Loaded(pointer, None, str(reason)) for tp, pointer in pointers.items()}
        return {tp: self._read(tp, each, values) for tp, each in pointers.items()}

    def _read(self, tp: TP, pointer: Pointer, values: Mapping[bytes, bytes]) -> Loaded:
        try:
            return Loaded(pointer, Chain(*tp).read(pointer, values))
        except UnusableCheckpoint as reason:
            if not self.required:
                log.warning(
                    "The part of the checkpoint of %s[%d] that is in %s is ignored, because %s. "
                    "Finished records that only it lists run again.",
                    *(*tp, self._topic.name, reason),
                )
            return Loaded(pointer, None, str(reason))

    def _warn(self, reason: object) -> None:
        if not (self._warned or self.required):
            self._warned = True
            log.warning(
                "The checkpoint topic %s cannot be used (%s). While that lasts, checkpoints are "
                "cut to ext_max_checkpoint_chars, and finished records that do not fit run again "
                "after a restart. Create it with cleanup.policy=compact, and let this app "
                "describe, read and write it.",
                *(self._topic.name, reason),
            )


def _pointer(commit: Commit) -> Pointer | None:
    with contextlib.suppress(UnusableCheckpoint):  # the partition says so when it is opened
        return read_extension(commit).pointer
    return None
