"""Table writes on their way to a changelog, each holding its record until Kafka has it."""

from collections.abc import Callable
from functools import partial
from typing import Any

import faust
from faust.exceptions import ProducerSendError
from faust.serializers import codecs
from faust.streams import _current_event
from faust.types import TP, FutureMessage, RecordMetadata

from faust_ext.adapters.faust.decoding import CHANNEL
from faust_ext.adapters.faust.output.fencing import has_lost_its_record
from faust_ext.adapters.faust.output.record_writer import RecordWriter
from faust_ext.adapters.faust.tables.guard import TableGuard
from faust_ext.adapters.faust.tables.key_cache import LONGEST_CACHED_KEY, cache_keys
from faust_ext.adapters.faust.tables.stale_changelog import StaleChangelogFilter, is_read_back
from faust_ext.adapters.faust.tables.windows import windows_of
from faust_ext.common.faults import Fault
from faust_ext.core.scheduling.job import Job
from faust_ext.engine.actor import Actor
from faust_ext.worker.fault_handler import FaultHandler
from faust_ext.worker.kafka import Headers, OutputDropped
from faust_ext.worker.scope import Completion, current_scope


class UnansweredWrite:
    """Hears Kafka's answer to one changelog write, and tells the table and the source record."""

    __slots__ = ("_on_offset", "completion", "faults", "future", "table")

    def __init__(
        self,
        faults: FaultHandler,
        table: Any,
        completion: Completion | None,
        future: FutureMessage | None,
    ) -> None:
        self.faults = faults
        self.table = table
        self.completion = completion
        self.future = future
        self._on_offset: tuple[Callable[[int], None], ...] = ()

    def report_offset_to(self, callback: Callable[[int], None]) -> None:
        """It gets the write's offset, or -1 if the write is dropped."""
        self._on_offset += (callback,)

    def written(self, tp: TP, offset: int) -> None:
        for report in self._on_offset:
            report(offset)
        future = self.future
        if future is None:
            self.table.data.set_persisted_offset(tp, offset)
        elif not future.done():
            future.set_result(RecordMetadata(tp.topic, tp.partition, tp, offset))
            if future.message.callback:
                future.message.callback(future)
        if self.completion is not None:
            self.completion.release()

    def refused(self, error: BaseException) -> None:
        if isinstance(error, OutputDropped):
            self._dropped()
            return
        # The table in memory is now ahead of its changelog, which only recovery can mend.
        topic = self.table.changelog_topic_name
        self.faults.fail(Fault(f"Kafka refused a write to the changelog {topic}", error))

    def _dropped(self) -> None:
        """No fault: the write is taken out of the store again before the next recovery."""
        for report in self._on_offset:
            report(-1)
        if self.future is not None:
            self.future.cancel()
        if self.completion is not None:
            self.completion.release()


class ChangelogWriter:
    """Sends tables' changelog records, and refuses those of a record that has been revoked."""

    def __init__(
        self, faults: FaultHandler, guard: TableGuard, record_writer: RecordWriter
    ) -> None:
        self._faults = faults
        self._writer = record_writer
        self._guard = guard
        self._filters: dict[str, StaleChangelogFilter] = {}

    def write(
        self,
        table: Any,
        place: tuple[str, int],
        key: bytes | None,
        value: bytes | None,
        headers: Headers = (),
        future: FutureMessage | None = None,
        fenced: bool | None = None,
    ) -> UnansweredWrite | None:
        """``place`` is the topic and partition, and ``future`` is Faust's, if it made one."""
        scope = current_scope.get()
        completion = None if scope is None else scope.completion
        if _is_late(scope) if type(scope) is Actor else has_lost_its_record(scope):
            if type(scope) is Actor and completion is not None and scope.dispatcher.lease.lapsed:
                scope.mark_interrupted()
            raise ProducerSendError(
                f"The write to the table {table.name!r} came after a rebalance, stop or lost "
                "session had taken its record away, and was not made. Write inside the loop, and "
                "let CancelledError through."
            )
        topic, partition = place
        self._guard.check(table, key, partition)
        if table.window is not None and (windows := windows_of(table)):
            headers = windows.changelog_headers(headers)
        write = UnansweredWrite(self._faults, table, completion, future)
        self._writer.send(topic, partition, key, value, headers, write, fenced)
        if completion is not None:
            completion.hold()
        if is_read_back(table, place):
            stale = self.filter_of(table)
            stale.sent(partition, key)
            write.report_offset_to(partial(stale.written, partition, key))
        return write

    def filter_of(self, table: Any) -> StaleChangelogFilter:
        if table.name not in self._filters:
            self._filters[table.name] = StaleChangelogFilter(table)
        return self._filters[table.name]

    def shorten(self, table: Any) -> None:
        """Give a plain JSON table a fast path for writes, with no event, message or future."""
        changelog = table.changelog_topic
        plain = (
            type(table) is faust.Table
            and not (table.use_partitioner or table.window or "on_key_set" in vars(table))
            and type(changelog.schema) is faust.Schema
            and table.key_serializer == table.value_serializer == "json"
            and type(codecs.get_codec("json")) is codecs.json
        )
        if plain:
            table.on_key_set = _short_write(table, changelog)


def _short_write(table: Any, changelog: faust.Topic) -> Callable[[Any, Any], None]:
    """An ``on_key_set`` for short text keys and a Kafka source. It leaves the rest to Faust."""
    stock, topic = table.on_key_set, changelog.get_topic_name()
    verified = table._verified_source_topics_for_partitions
    app = table.app

    @cache_keys
    def encode_key(key: str) -> Any:
        return changelog.prepare_key(key, "json", None, {})[0]

    def on_key_set(key: Any, value: Any) -> None:
        job: Any = _current_event.get(None)
        usual = type(key) is str and len(key) <= LONGEST_CACHED_KEY and isinstance(job, Job)
        if not usual or job.origin.topic not in verified or job.origin.topic == CHANNEL:
            stock(key, value)
            return
        if type(value) is int:
            data = b"%d" % value
        else:
            data = changelog.prepare_value(value, "json", None, {})[0]
        # Not kept, since the table outlives the writer when the app is started again.
        changelogs: ChangelogWriter = app.producer.changelogs
        changelogs.write(table, (topic, job.origin.partition), encode_key(key), data)
        table._sensor_on_set(table, key, value)

    return on_key_set


def _is_late(actor: Actor) -> bool:
    """Whether the partition's next owner, or recovery, may have a newer value by now."""
    job: Any = _current_event.get(None)
    return (
        actor.dispatcher.lease.lapsed
        or actor.cancelled_by_drain
        or (isinstance(job, Job) and job.origin.closed)
    )
