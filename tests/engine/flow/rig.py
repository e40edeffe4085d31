"""One real stage and its actors on one partition, in simulated time."""

import asyncio
import functools
import random
from collections import defaultdict
from types import SimpleNamespace

from faust_ext.consumer.partition import Partition
from faust_ext.core.offsets.checkpoint import Commit, reader_id
from faust_ext.core.record import Record
from faust_ext.engine.batches import Batches
from faust_ext.engine.engine import Engine
from faust_ext.engine.spill_file import SpillFile
from faust_ext.options import AgentOptions
from faust_ext.settings import SETTINGS
from faust_ext.worker.fault_handler import FaultHandler
from faust_ext.worker.kafka import TP
from faust_ext.worker.lease import Lease
from faust_ext.worker.state import Worker, WorkerEvent
from tests.consumer import simulated_time
from tests.consumer.in_memory import TOPIC, _Host, _Source
from tests.support.checkpoints import commit_of

PARTITION = TP(TOPIC, 0)
_stages = []


def now():
    return asyncio.get_running_loop().time()


def simulated(test):
    async def main(*args, **kwargs):
        try:
            await test(*args, **kwargs)
        finally:
            while _stages:
                await _stages.pop().stop()

    @functools.wraps(test)
    def run(*args, **kwargs):
        random.seed(1)  # for jitter and the choice of probes
        simulated_time.run(main(*args, **kwargs))

    return run


class Host(_Host):
    share = 1.0

    def share_of(self, topics):
        return self.share


class Agent:
    """`handle(records)` is one attempt, at one record or, with `take`, at a batch."""

    def __init__(
        self,
        handle,
        *,
        take=None,
        commit=None,
        log=(),
        settings=None,
        spill_directory=None,
        **options,
    ):
        self._handle, self._take = handle, take
        self.log = list(log)
        #: The time and records of each attempt, and each key's offsets in order of success.
        self.attempts, self.done = [], defaultdict(list)
        self.faults, self.host, self.worker = [], Host(), Worker()
        defaults = {name: setting.default for name, setting in SETTINGS.items()}
        settings = SimpleNamespace(**defaults | (settings or {}), processing_guarantee=None)
        faults = FaultHandler(self._fail, lambda error: False)
        self.engine = engine = Engine(lambda: settings, self.worker, faults, Lease())
        engine.spill = SpillFile(spill_directory, 2**30, lambda: 0.0)
        self.stage = engine.new_stage(
            self.host, "agent", "agent", _Source(), AgentOptions(**options)
        )
        engine.add([self.stage])
        _stages.append(self.stage)
        self.stage.start(self._body)
        self.worker.handle(WorkerEvent.START)
        opener = functools.partial(self.stage.open_reader, PARTITION, False)
        self.partition = Partition(PARTITION, {reader_id("agent"): opener})
        self.partition.restore(commit or Commit(0, ""))
        self.stage.resume()
        self.produce([])

    def _fail(self, fault):
        self.faults.append(fault)
        self.stage.stop_starting()

    async def _body(self, actor):
        async def present(jobs):
            return jobs

        async for _ in Batches(actor, self._take, 0.05, present) if self._take else actor:
            records = [job.record for job in actor.jobs]
            self.attempts.append((now(), records))
            await self._handle(records)
            for record in records:
                self.done[record.key].append(record.offset)

    def produce(self, keys):
        for key in keys:
            self.log.append(Record(len(self.log), 0, 0, str(key).encode(), b"null", ()))
        start, end = self.partition.position, len(self.log)
        if start < end:
            self.partition.accept(start, end, self.log[start:], end)

    def set_paused(self, paused):
        self.engine.controls.set_agent_paused("agent", paused)
        self.stage.controls_changed()

    def commit(self):
        return commit_of(self.partition)

    def starts(self, since=0, until=float("inf"), key=None):
        return [
            time
            for time, records in self.attempts
            if since <= time < until and key in (None, records[0].key)
        ]

    async def finish(self, seconds):
        """Check that every record succeeds within that time: once, and in its key's order."""
        deadline = now() + seconds
        while self.partition.low < len(self.log):
            assert not self.faults
            assert now() < deadline, f"the commit is at {self.partition.low} of {len(self.log)}"
            await asyncio.sleep(0.05)
        expected = defaultdict(list)
        for record in self.log:
            expected[record.key].append(record.offset)
        if self.stage.options.ordering == "none":
            assert {key: sorted(offsets) for key, offsets in self.done.items()} == expected
        else:
            assert self.done == expected


class Dependency:
    """Answers after `latency`. It is `down` for every key, or for those in `down_for`."""

    def __init__(self, latency=0.005, down=False):
        self.latency, self.down, self.down_for = latency, down, set()

    async def __call__(self, records):
        await asyncio.sleep(self.latency)
        if self.down or any(record.key in self.down_for for record in records):
            raise ConnectionError("refused")
