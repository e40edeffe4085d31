"""The topic that carries pauses and skips to every worker. See docs/internals/formats.md."""

import asyncio
import logging
import time

from faust.types import TP, AppT

from faust_ext.adapters.faust.compacted import CompactedLog
from faust_ext.adapters.faust.transport import started_consumer
from faust_ext.core.scheduling.control_records import Place, Rerun, decode_control, encode_control
from faust_ext.engine.engine import Engine
from faust_ext.worker.fault_handler import FaultHandler
from faust_ext.worker.waits import Waits

log = logging.getLogger("faust_ext.ops.control")

_LAST_WRITE_SECONDS = 2.0


def control_topic_name(app: AppT) -> str:
    return f"{app.conf.id}-ext-control"


class ControlTopic:
    """Keeps the engine's ``controls`` equal to the topic, and clears skips that have been used."""

    def __init__(self, app: AppT, engine: Engine, faults: FaultHandler, waits: Waits) -> None:
        self._app = app
        self._engine = engine
        self._faults = faults
        self.log = CompactedLog(app, faults, waits, control_topic_name(app), self._on_record)
        #: Skips whose tombstone has been written, and has not been read back yet.
        self._cleared: set[Place | Rerun] = set()
        self._unanswered = 0
        self._announcing = False
        self._warned = False

    def _on_record(self, key: bytes, value: bytes | None) -> None:
        try:
            control, on = decode_control(key, value)
        except ValueError as reason:
            if not self._warned:
                self._warned = True
                log.warning("Ignoring a record of %s, and any like it: %s", self.log.topic, reason)
            return
        controls = self._engine.controls
        if isinstance(control, bytes):
            controls.set_paused(control, on)
        elif isinstance(control, str):
            controls.set_agent_paused(control, on)
        elif isinstance(control, Rerun):
            controls.set_retried(control, on)
            self._cleared.discard(control)
        else:
            controls.set_skipped(control, on)
            self._cleared.discard(control)
        # Tell the stages once for a whole fetch, since each then goes through all its records.
        if not self._announcing:
            self._announcing = True
            announce = self._faults.guarded("applying a pause or skip", self._announce)
            asyncio.get_running_loop().call_soon(announce)

    def _announce(self) -> None:
        self._announcing = False
        for stage in self._engine.stages:
            stage.controls_changed()

    def clear_used_skips(self) -> None:
        """Delete the skips that a commit has passed, or a rewind would skip the record again."""
        consumer = started_consumer(self._app)
        if consumer is None:
            return
        controls = self._engine.controls
        for control in (controls.skipped | controls.retried) - self._cleared:
            topic, number, offset = control.place if isinstance(control, Rerun) else control
            partition = consumer.assignments.partitions.get(TP(topic, number))
            if partition and partition.committed and partition.committed.offset > offset:
                self.log.write(*encode_control(control, on=False), self)
                self._cleared.add(control)
                self._unanswered += 1

    async def finish(self) -> None:
        """Clear the skips that the last commit has passed, since a rewind often follows a stop."""
        self.clear_used_skips()
        deadline = time.monotonic() + _LAST_WRITE_SECONDS
        while self._unanswered and time.monotonic() < deadline:
            await asyncio.sleep(0.01)

    def written(self, tp: TP, offset: int) -> None:
        self._unanswered -= 1

    def refused(self, error: BaseException) -> None:
        self._unanswered -= 1
        log.warning(
            "Kafka refused to clear a used skip from %s (%r), so a rewind would skip that record "
            "again. Let the workers write to the topic, or run `ext skip --cancel`.",
            self.log.topic,
            error,
        )
