"""Real stages, readers, trackers and checkpoints, with the test deciding what happens next.

Kafka is lists in memory, and the test stands in for the actors.
"""

import asyncio
import contextlib
import functools
import json
import threading
import time
from collections import deque
from types import SimpleNamespace

import faust
from faust.types import TP

import faust_ext
from faust_ext.adapters.faust.agents.ports import AppHost, ChannelSource
from faust_ext.consumer.partition import Partition
from faust_ext.core.offsets.checkpoint import Commit, reader_id
from faust_ext.core.record import Record
from faust_ext.engine.causal_topic import CausalTopic
from faust_ext.engine.engine import Engine
from faust_ext.engine.spill_file import SpillFile
from faust_ext.options import AgentOptions
from faust_ext.worker import state
from faust_ext.worker.fault_handler import FaultHandler
from faust_ext.worker.lease import Lease
from tests.support.checkpoints import commit_of

TOPIC = "legs"


def causal(**options):
    return faust_ext.Causal(
        position=lambda value: value.get("at"), after=lambda value: value.get("after"), **options
    )


@functools.cache
def _app():
    app = faust.App("rig", ext_max_consecutive_disposals=0)
    faust_ext.install(app)
    return SimpleNamespace(app=app, topic=app.topic(TOPIC))


class Cluster:
    """What outlasts a worker: the topic, the group's commits and the progress topic."""

    def __init__(self, directory, **options):
        self.directory = directory
        self.options = {"retry": faust_ext.Retry(attempts=10**6, initial=600, maximum=600)}
        self.options |= options
        self.logs = {}
        self.commits = {}
        #: Pairs of key and value, or None where compaction removed one.
        self.progress = []
        self.workers = []

    def produce(self, value, partition=0, key=None):
        log = self.logs.setdefault(partition, [])
        payload = value if isinstance(value, bytes | None) else json.dumps(value).encode()
        log.append(Record(len(log), 0, 0, key, payload, ()))
        return partition, len(log) - 1

    def compact(self):
        last = {entry[0]: index for index, entry in enumerate(self.progress) if entry}
        for index, entry in enumerate(self.progress):
            if entry and last[entry[0]] != index:
                self.progress[index] = None

    async def start(self, *partitions):
        worker = Worker(self)
        self.workers.append(worker)
        await worker.causal_topic.catch_up()
        for partition in partitions:
            await worker.assign(partition)
        return worker

    def close(self):
        for worker in self.workers:
            worker.kill()


class _LogInMemory:
    """A ``CompactedTopic`` whose writes land, and are read, when the test says so."""

    topic = "rig-ext-progress"

    def __init__(self, records):
        self.records, self.position, self.in_flight = records, 0, deque()

    def follow(self, on_record):
        self._on_record = on_record
        return self

    def write(self, key, value, sender):
        self.in_flight.append((key, value, sender))

    def land_one(self):
        key, value, sender = self.in_flight.popleft()
        self.records.append((key, value))
        sender.written(TP(self.topic, 0), len(self.records) - 1)

    def read_one(self):
        self.position += 1
        if entry := self.records[self.position - 1]:
            self._on_record(*entry)

    @property
    def behind(self):
        return self.position < len(self.records)

    async def catch_up(self):
        while self.behind:
            self.read_one()
            await asyncio.sleep(0)


class Worker:
    def __init__(self, cluster):
        self.cluster = cluster
        self.faults = []
        app, faults = _app().app, FaultHandler(self.faults.append, lambda error: False)
        self.engine = Engine(lambda: app.conf, state.Worker(), faults, Lease())
        self.engine.spill = SpillFile(cluster.directory, 2**30, time.monotonic)
        options = AgentOptions(**cluster.options)
        source = ChannelSource(app, _app().topic)
        self.stage = self.engine.new_stage(AppHost(app), "agent", "agent", source, options)
        self.stage.resume()
        self.progress = _LogInMemory(cluster.progress)
        self.causal_topic = CausalTopic(self.progress.follow, faults)
        if self.stage.causality is not None:
            self.causal_topic.add("agent", self.stage.causality)
        self.partitions = {}

    async def assign(self, number):
        tp = TP(TOPIC, number)
        opener = functools.partial(self.stage.open_reader, tp, False)
        self.partitions[number] = partition = Partition(tp, {reader_id("agent"): opener})
        self.cluster.logs.setdefault(number, [])
        partition.restore(self.cluster.commits.get(number, Commit(0, "")))
        await self.causal_topic.catch_up()

    def revoke(self, number):
        self.partitions.pop(number).close()

    def kill(self):
        self.stage.failures.stop()
        self.engine.spill.close()

    def fetch(self, number, count=10**9):
        """Whether there was anything to fetch."""
        partition = self.partitions[number]
        start = partition.position
        records = self.cluster.logs[number][start : start + count]
        if records:
            partition.accept(start, start + len(records), records, len(self.cluster.logs[number]))
        return bool(records)

    def commit(self, number, limit=4096):
        self.cluster.commits[number] = commit_of(self.partitions[number], limit)
        return self.cluster.commits[number]

    def draw(self):
        """The next job that may run, if any."""
        while self.stage.lanes.ready:
            job = self.stage.lanes.ready.popleft()
            if self.stage.dispatcher.admission.admit(job):
                return job
        return None

    def retry_now(self):
        self.stage.lanes.ready.extend(self.stage.failures.recall(lambda job: True))

    async def share_progress(self):
        """Land and read all that is on its way, and say whether there was any."""
        progress, any_moved = self.progress, False
        await asyncio.sleep(0)
        while progress.in_flight or progress.behind:
            (progress.land_one if progress.in_flight else progress.read_one)()
            any_moved = True
            await asyncio.sleep(0)
        return any_moved

    async def run(self, *, failing=()):
        """Fetch and run all that can run. Returns the offsets that succeeded, in order."""
        for number in self.partitions:
            self.fetch(number)
        succeeded = []
        while await self.share_progress() or self.stage.lanes.ready:
            while job := self.draw():
                if job.record.offset in failing:
                    self.stage.failures.failed(job, ValueError("bad"), hopeless=True)
                else:
                    succeeded.append(job.record.offset)
                    self.stage.dispatcher.succeed(job, 0.0)
        assert not self.faults
        return succeeded


@contextlib.asynccontextmanager
async def running(directory, body, keys, **options):
    """Each record's value is its offset. Yields the worker, and an event that frees threads."""
    quick = faust_ext.Retry(attempts=100, initial=0, maximum=0.01)
    cluster, go = Cluster(directory, retry=quick, **options), threading.Event()
    for offset, key in enumerate(keys):
        cluster.produce(offset, key=str(key).encode())
    worker = await cluster.start(0)
    worker.stage.start(lambda actor: body(actor, go))
    worker.fetch(0)
    try:
        yield worker, go
    finally:
        go.set()
        await worker.stage.stop()
        cluster.close()
    assert "run_in_executor" not in vars(asyncio.get_running_loop())
