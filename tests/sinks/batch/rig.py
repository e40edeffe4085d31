"""A real stage that feeds a ``BatchSink``, in simulated time."""

import asyncio
from collections import defaultdict
from types import SimpleNamespace

from faust_ext import BatchSink, Retry
from faust_ext.sinks.base import SinkHost
from faust_ext.worker.kafka import TP
from tests.engine.flow.rig import PARTITION, Agent, now


class Store:
    """A destination for ``(key, offset)`` values. A call stores all of its values, or none."""

    def __init__(self, latency=0.02, bad=()):
        self.latency, self.bad = latency, set(bad)
        #: What every call raises while the destination is down.
        self.down = None
        self.bad_error = RuntimeError
        self.calls, self.rows = [], []

    async def write(self, values):
        self.calls.append(list(values))
        await asyncio.sleep(self.latency)
        if self.down is not None:
            raise self.down
        if any(offset in self.bad for _, offset in values):
            raise self.bad_error("a constraint is violated")
        self.rows += values

    @property
    def offsets(self):
        return [offset for _, offset in self.rows]

    def last_writes_are_in_order(self):
        """Whether an upsert would end with each key's newest value, having passed the others."""
        by_key = defaultdict(dict)
        for key, offset in self.rows:
            by_key[key].pop(offset, None)
            by_key[key][offset] = None
        return all(list(each) == sorted(each) for each in by_key.values())


class Pipeline(Agent):
    """Puts ``(key, offset)`` for each record, after ``before(record)``."""

    def __init__(self, write, sink=None, before=None, **options):
        self.fatal, self.failures = [], []
        self.sinks = SinkHost(lambda cause, error: self.fatal.append(cause))
        self.sinks.start()
        self.sink = BatchSink(write, **sink or {})
        self.sinks.adopt(self.sink)

        async def handle(records):
            for record in records:
                if before is None or await before(record) is not False:
                    await self.sink.put((record.key, record.offset))

        options.setdefault("retry", Retry(attempts=2, initial=0.01, maximum=1))
        super().__init__(handle, **{"concurrency": 10} | options)
        # Real hooks run in a thread, which simulated time would not wait for.
        self.stage.failures._hooks = SimpleNamespace(report=self.failures.append)
        self.refuses_dead_letters = False
        self.host.write_dead_letter = self._write_dead_letter

    def _write_dead_letter(self, topic, key, value, headers, callback):
        def answer():
            if self.refuses_dead_letters:
                callback.refused(OSError("refused"))
            else:
                callback.written(TP(topic, 0), 0)

        asyncio.get_running_loop().call_later(0.03, answer)

    def skip(self, offset):
        self.engine.controls.set_skipped((*PARTITION, offset), True)
        self.stage.controls_changed()

    def given_up(self, outcome):
        return sorted({each.offset for each in self.failures if each.outcome == outcome})

    async def until(self, condition, seconds=120):
        deadline = now() + seconds
        while not condition():
            assert not self.faults and not self.fatal
            assert now() < deadline, f"the commit is at {self.partition.low} of {len(self.log)}"
            await asyncio.sleep(0.02)

    async def committed(self, seconds=120):
        await self.until(lambda: self.partition.low == len(self.log), seconds)
