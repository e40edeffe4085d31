"""Decides which waiting records go to disk when the buffer is full."""

from __future__ import annotations

from collections.abc import Collection
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from faust_ext.engine.stage import Stage

#: How often a busy stage looks for a partition that it has nothing to run from.
_BUSY_SECONDS = 0.25


class SpillPolicy:
    def __init__(self, stage: Stage) -> None:
        self._stage = stage
        self._next_look = 0.0

    def make_room(self, now: float, shared_topics: Collection[str]) -> None:
        """Spill what cannot run, so that fetching can go on to records that can."""
        stage = self._stage
        alone = not any(topic in shared_topics for topic in stage.topics)
        if not stage.topics or (stage.options.ordering == "partition" and alone):
            return  # reading further would find nothing else to run
        fed: Collection[int] = ()
        if stage.lanes.ready or not stage.scheduler.idlers:
            if now < self._next_look:
                return
            self._next_look = now + _BUSY_SECONDS
            fed = {job.origin.partition for job in stage.lanes.ready}
            if all(
                reader.partition in fed or not reader.buffered for reader in stage.readers.values()
            ):
                return
        running = [job for actor in stage.running() for job in actor.lane_ends()]
        running += [job for attempt in stage.lingering for job in attempt.lane_ends]
        detained = sum(
            reader.tombstones.waiting for reader in stage.readers.values() if reader.tombstones
        )
        stuck = len(running) + len(stage.failures) + len(stage.paused) + detained
        # Unless it frees a fair part of what it scans, this would be a rescan on every fetch.
        if stage.lanes.size - stuck > stuck // 8:
            heads = (*running, *stage.failures.backoffs, *stage.paused, *stage.detained())
            stage.lanes.spill([job for job in heads if job.origin.partition not in fed])
