"""Faust's table recovery, producer and sensors, as the consumer's ports describe them."""

from collections.abc import Collection, Set
from typing import Any

from faust.types import TP

from faust_ext.adapters.faust.observers import count_received
from faust_ext.adapters.faust.tables.in_use import ChangelogsInUse


class FaustRecovery:
    """The ``Recovery`` port."""

    def __init__(self, app: Any, in_use: ChangelogsInUse) -> None:
        self._app = app
        self._in_use = in_use

    @property
    def changelog_topics(self) -> Collection[str]:
        topics: Collection[str] = self._app.tables.changelog_topics
        return topics

    @property
    def generation(self) -> int:
        generation: int = self._app.tables.recovery._generation_id
        return generation

    def unassigned_changelogs(self) -> list[str]:
        return sorted(topic for topic in self.changelog_topics if not self._was_assigned(topic))

    def protect_recovered(self) -> None:
        self._in_use.begin()

    def threatens(self, running: Set[TP]) -> bool:
        return self._in_use.threatens(running)

    def stop_protecting(self, tps: Set[TP] | None = None) -> None:
        if tps is None:
            self._in_use.end()
        else:
            self._in_use.give_up(tps)

    def _was_assigned(self, topic: str) -> bool:
        try:
            self._app.assignor.group_for_topic(topic)
        except KeyError:
            return False
        return True


class FaustOutput:
    """The ``Output`` port."""

    def __init__(self, app: Any) -> None:
        self._app = app

    async def flush(self) -> None:
        await self._app.producer.flush()

    def hold_back(self) -> None:
        self._app.producer.record_writer.sender.recall_fenced()


class FaustEvents:
    """The ``ConsumerEvents`` port: makes the calls that Faust's own consumer would."""

    def __init__(self, app: Any) -> None:
        self._app = app

    def buffer_full(self, tp: TP) -> None:
        self._app.sensors.on_topic_buffer_full(tp)

    def fetched(self, tp: TP, highwater: int) -> None:
        self._app.monitor.track_tp_end_offset(tp, highwater)

    def sifted(self, tp: TP, count: int, last_offset: int) -> None:
        count_received(self._app, tp, count, last_offset)

    def commit_started(self) -> object:
        return self._app.sensors.on_commit_initiated(self._app.consumer)

    def commit_completed(self, started: object, offsets: dict[TP, int]) -> None:
        app = self._app
        app.sensors.on_commit_completed(app.consumer, started)
        app.tables.on_commit(offsets)
        app.monitor.on_tp_commit(offsets)
