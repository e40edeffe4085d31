"""Expires one table's windows, and calls ``on_window_close`` for each key of each.

Faust has one ``last_closed_window`` for all partitions and keys, and passes over whatever is not
newer. It also never expires a window that recovery brought back. This takes its place.

An expired window stays in the changelog, so the next owner must learn which were closed. After
closing some, the owner writes the last of them again, unchanged, with the header
``faust-ext-closed-through``: every window of that partition that ends by then is closed. To stock
Faust that record changes nothing. Every other write has the header with an empty value, which
tells it from a write of stock Faust, whose windows are closed on time and with no such record.
"""

import asyncio
import logging
import math
from collections import OrderedDict, defaultdict
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, field
from typing import Any, TypedDict

from faust.tables.base import Collection
from faust.types import TP, CollectionT

from faust_ext.adapters.faust.tables.expiry import ExpiryClock
from faust_ext.adapters.faust.tables.window_stores import MISSING, WindowStore
from faust_ext.common.faults import Fault
from faust_ext.engine.engine import Engine
from faust_ext.errors import SinkStopped
from faust_ext.sinks.base import SinkHost
from faust_ext.worker.fault_handler import FaultHandler
from faust_ext.worker.kafka import Headers
from faust_ext.worker.lease import Lease
from faust_ext.worker.state import Worker
from faust_ext.worker.waits import Notices, Waits

log = logging.getLogger("faust_ext.transport.windows")

_CLOSED_THROUGH = "faust-ext-closed-through"
#: On the tombstone with which an exactly-once worker closes one window.
CLOSED = "faust-ext-closed"
_CLOSINGS_REMEMBERED = 100_000
#: Windows that are closed before other tasks get to run.
_CLOSINGS_AT_ONCE = 200
_FLUSH_SECONDS = 10.0


@dataclass(eq=False, slots=True)
class Window:
    """One key's window. Each write makes a new one, so that a change shows."""

    key: Any
    #: Not written by this worker since the last rebalance.
    recovered: bool = False
    #: When stock Faust last wrote it, if recovery said and only Faust has written it.
    written_at: float = math.inf


@dataclass
class _Partition:
    """The open windows of one changelog partition, and what it says of closed ones."""

    #: By their end, and then by their name in the store.
    windows: defaultdict[float, dict[Hashable, Window]] = field(
        default_factory=lambda: defaultdict(dict)
    )
    #: Whether the windows that are on disk have been added.
    scanned: bool = False
    #: The time of the last changelog record without our header.
    last_stock_write: float = -math.inf
    #: Whether any record said how far windows are closed.
    marked: bool = False
    #: The end, key and value of the window closed last, until the changelog has been told.
    to_mark: tuple[float, Any, object] | None = None


def _end_of(key: Any) -> float | None:
    match key:
        case (_, (_, int() | float() as end)):
            return end
    return None


class WindowParts(TypedDict):
    """The keyword arguments of ``Windows``."""

    worker: Worker
    faults: FaultHandler
    lease: Lease
    waits: Waits
    notices: Notices
    engine: Engine
    sinks: SinkHost


class Windows:
    """Tracks one table's open windows, and closes each when the ``ExpiryClock`` has passed it."""

    def __init__(
        self,
        table: Any,
        store: WindowStore,
        *,
        worker: Worker,
        faults: FaultHandler,
        lease: Lease,
        waits: Waits,
        notices: Notices,
        engine: Engine,
        sinks: SinkHost,
    ) -> None:
        self._app = table.app
        self._worker = worker
        self._faults = faults
        self._lease = lease
        self._waits = waits
        self._notices = notices
        self._sinks = sinks
        self._table = table
        self._store = store
        self._partitions: defaultdict[int, _Partition] = defaultdict(_Partition)
        self._rebalances = 0
        #: Hashes of the windows that were closed last.
        self._closed: OrderedDict[int, None] = OrderedDict()
        self._failure: BaseException | None = None
        self.clock = ExpiryClock(table.app, engine)
        self._stock_apply, self._stock_rebalance = table.apply_changelog_batch, table.on_rebalance
        table.apply_changelog_batch, table.on_rebalance = self._apply, self._on_rebalance
        table._maybe_set_key_ttl, table._maybe_del_key_ttl = self._written, self._deleted
        table._del_old_keys = self._expire
        for method in ("on_key_get", "_get_key", "_has_key"):
            setattr(table, method, self._noting_use(getattr(table, method)))

    def changelog_headers(self, headers: Headers) -> Headers:
        """The headers of a write, with ours among them if the table has ``on_window_close``."""
        if not self._has_callback or any(name == _CLOSED_THROUGH for name, _ in headers):
            return headers
        return [*headers, (_CLOSED_THROUGH, b"")]

    def _noting_use(self, read: Callable[[Any], Any]) -> Callable[[Any], Any]:
        note_use = self.clock.note_use

        def noting(key: Any) -> Any:
            note_use()
            return read(key)

        return noting

    def _written(self, key: Any, number: int) -> None:
        self.clock.note_use()
        _, (_, end) = key
        self._partitions[number].windows[end][self._store.name(key)] = Window(key)
        latest = self._table._partition_latest_timestamp
        latest[number] = max(latest[number], end)

    def _deleted(self, key: Any, number: int) -> None:
        self.clock.note_use()
        _, (_, end) = key
        self._partitions[number].windows[end].pop(self._store.name(key), None)

    async def _on_rebalance(self, assigned: set[TP], revoked: set[TP], *rest: object) -> None:
        self._rebalances += 1
        self.clock.rebalanced()
        topic = self._table.changelog_topic_name
        for number, partition in self._partitions.items():
            partition.scanned &= TP(topic, number) not in revoked
            partition.to_mark = None
            for windows in partition.windows.values():
                for window in windows.values():
                    window.recovered = True
        await self._stock_rebalance(assigned, revoked, *rest)

    def _scanned(self, number: int) -> _Partition:
        partition = self._partitions[number]
        if not partition.scanned:
            partition.scanned = True
            for key in self._store.saved_keys(number):
                if (end := _end_of(key)) is not None:
                    partition.windows[end].setdefault(self._store.name(key), Window(key, True))
        return partition

    def _apply(self, batch: Iterable[Any]) -> None:
        events, store = list(batch), self._store
        closed: set[tuple[int, Hashable]] = set()
        for event in events:
            message, key = event.message, store.key_of(event)
            number, partition = message.partition, self._scanned(message.partition)
            headers, written_at = dict(message.headers or ()), math.inf
            if _CLOSED_THROUGH not in headers and message.timestamp:
                partition.last_stock_write = written_at = message.timestamp
            if (end := _end_of(key)) is None:
                continue
            name = store.name(key)
            closed.discard((number, name))
            window = partition.windows[end].setdefault(name, Window(key, True, -math.inf))
            window.written_at = max(window.written_at, written_at)
            if CLOSED in headers:
                self._remember_closed(number, name)
            if through := headers.get(_CLOSED_THROUGH):
                partition.marked = True
                closed.update((number, name) for name in _take_recovered(partition, float(through)))
        self._stock_apply(events)
        for number, name in closed:
            store.drop(number, name)
            self._remember_closed(number, name)

    async def _expire(self) -> None:
        """Faust calls it every ``table_cleanup_interval``."""
        rebalances, recovery = self._rebalances, self._app.tables.recovery
        if not self._may_close(rebalances):
            return
        await self.clock.learn_backlogs()
        if not self._may_close(rebalances):
            return
        actives = {tp.partition for tp in recovery.actives_for_table[self._table]}
        for number in actives | {tp.partition for tp in recovery.standbys_for_table[self._table]}:
            self._scanned(number)
        self._failure = None
        own, recovered = self.clock.now(recovered=False), self.clock.now(recovered=True)
        for number in list(self._partitions):
            # A standby must still have what the owner holds back, in case it takes over.
            clocks = own, recovered if number in actives else self.clock.earliest()
            await self._expire_partition(number, number in actives, clocks, rebalances)
        self._report()
        to_mark = any(partition.to_mark for partition in self._partitions.values())
        if to_mark and await self._output_is_safe() and self._may_close(rebalances):
            for number, partition in self._partitions.items():
                if partition.to_mark is not None:
                    self._mark_closed(number, *partition.to_mark)
                    partition.to_mark = None

    def _may_close(self, rebalances: int) -> bool:
        """Not after a rebalance or a lapse: a window may be half recovered, or another worker's."""
        return self._worker.running and rebalances == self._rebalances and not self._lease.lapsed

    async def _expire_partition(
        self, number: int, active: bool, clocks: tuple[float, float], rebalances: int
    ) -> None:
        """``clocks`` has the time for this worker's own windows, and that for recovered ones."""
        store, stale = self._store, self._table.window.stale
        partition = self._partitions[number]
        due = [
            (end, name)
            for end in sorted(end for end in partition.windows if stale(end, clocks[0]))
            for name in partition.windows[end]
        ]
        for count, (end, name) in enumerate(due, 1):
            if not count % _CLOSINGS_AT_ONCE:
                await asyncio.sleep(0)
            if not self._may_close(rebalances):
                return
            window = partition.windows[end].get(name)
            if window is None or (window.recovered and not stale(end, clocks[1])):
                continue
            if not self._is_settled(number, window):
                continue
            value = store.get(number, name)
            if value is not MISSING and self._has_callback and (active or not window.recovered):
                if not await self._close(number, end, name, window, value):
                    continue
                partition.to_mark = (end, window.key, value) if active else None
            partition.windows[end].pop(name, None)
            store.drop(number, name)
        for end in [end for end, windows in partition.windows.items() if not windows]:
            del partition.windows[end]

    @property
    def _has_callback(self) -> bool:
        method = getattr(self._table.on_window_close, "__func__", None)
        return self._table._on_window_close is not None or method is not Collection.on_window_close

    async def _close(
        self, number: int, end: float, name: Hashable, window: Window, value: object
    ) -> bool:
        """Whether the window may go. If not, the next round closes it with its value by then."""
        if self._was_closed(number, end, name, window):
            return True
        if not await self._call_back(window.key, value):
            return False
        if self._was_written(number, end, name, window):
            return False
        self._remember_closed(number, name)
        self._table.last_closed_window = max(self._table.last_closed_window, window.key[1][0])
        return True

    def _was_closed(self, number: int, end: float, name: Hashable, window: Window) -> bool:
        """A late record starts a closed window again from the default.

        Calling back with that part would put it on top of the whole.
        """
        partition = self._partitions[number]
        return hash((number, name)) in self._closed or self._closed_by_faust(partition, end, window)

    def _was_written(self, number: int, end: float, name: Hashable, window: Window) -> bool:
        """While the callback awaited."""
        return self._partitions[number].windows[end].get(name, window) is not window

    async def _call_back(self, key: object, value: object) -> bool:
        table = self._table
        try:
            with self._waits.on(f"on_window_close of the table {table.name!r}"):
                await table.on_window_close(key, value)
        except Exception as error:
            self._failure = self._failure or error
            if self._faults.is_fatal(error):
                self._faults.fail(Fault(f"on_window_close of {table.name!r} failed", error))
            return False
        return True

    def _is_settled(self, number: int, window: Window) -> bool:
        """Whether the store has the window's latest value."""
        return True

    def _remember_closed(self, number: int, name: Hashable) -> None:
        self._closed[hash((number, name))] = None
        if len(self._closed) > _CLOSINGS_REMEMBERED:
            self._closed.popitem(last=False)

    def _closed_by_faust(self, partition: _Partition, end: float, window: Window) -> bool:
        """Whether a stock Faust worker has called back for this window already.

        Faust leaves no mark. But if its worker was still writing one ``table_cleanup_interval``
        after the window expired, it has closed the window.
        """
        then = partition.last_stock_write - self._app.conf.table_cleanup_interval
        unmarked = window.written_at < then and not partition.marked
        return unmarked and bool(self._table.window.stale(end, then))

    async def _output_is_safe(self) -> bool:
        """What the callbacks sent must arrive before the next owner is told not to call them."""
        flushes = asyncio.gather(self._app.producer.flush(), self._sinks.flush())
        try:
            await asyncio.wait_for(flushes, _FLUSH_SECONDS)
        except (asyncio.TimeoutError, SinkStopped):
            return False
        return True

    def _mark_closed(self, number: int, end: float, key: Any, value: object) -> None:
        """Write the changelog record that tells the next owner how far windows are closed."""
        table, windows = self._table, self._partitions[number].windows
        if self._store.name(key) in windows.get(end, ()):
            return  # a late record has written it since
        first_open = min((end for end in windows if windows[end]), default=math.inf)
        through = min(end, math.nextafter(first_open, -math.inf))
        key, value = self._store.unchanged_record(key, value)
        future = table.changelog_topic.as_future_message(
            key, value, key_serializer=table.key_serializer, value_serializer=table.value_serializer
        )
        data, place = future.message, (table.changelog_topic_name, number)
        headers = [(_CLOSED_THROUGH, repr(through).encode())]
        # Fenced, since the next owner may have a newer value for that window.
        changelogs = self._app.producer.changelogs
        changelogs.write(table, place, data.key, data.value, headers, future, fenced=True)

    def _report(self) -> None:
        source = f"windows of {self._table.name}"
        if (error := self._failure) is None:
            self._notices.pop(source, None)
            return
        self._notices[source] = reason = (
            f"on_window_close of the table {self._table.name!r} raised {type(error).__name__}; "
            "its windows are kept, and it is called again every table_cleanup_interval"
        )
        log.error("%s", reason, exc_info=error)


def windows_of(table: CollectionT) -> Windows | None:
    """None for a table in which nothing expires, or that ``TableRepairs`` has yet to see."""
    return getattr(table, "_ext_windows", None)


def _take_recovered(partition: _Partition, through: float) -> list[Hashable]:
    """Forget the recovered windows that end by then, and return their names."""
    names: list[Hashable] = []
    for end in [end for end in partition.windows if end <= through]:
        windows = partition.windows.pop(end)
        names += [name for name, window in windows.items() if window.recovered]
        if own := {name: window for name, window in windows.items() if not window.recovered}:
            partition.windows[end] = own
    return names
