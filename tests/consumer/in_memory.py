"""The real consumer and engine, with Kafka and Faust replaced by in-memory ports.

Nothing happens until a test says so. Each request to Kafka, each run of the agent's body and
each piece of output waits in ``Cluster.pending`` until the test ends it, in any order.
The cluster checks the promises as it goes, and lists what broke them in ``violations``.
"""

import asyncio
import itertools
from collections import Counter
from contextvars import ContextVar
from dataclasses import dataclass, field
from types import SimpleNamespace

from faust.types.enums import ProcessingGuarantee

from faust_ext import Retry
from faust_ext.consumer.assignment import AssignmentManager
from faust_ext.consumer.committer import Committer
from faust_ext.consumer.drain import Drain
from faust_ext.consumer.fetch_loop import FetchLoop
from faust_ext.consumer.fetch_planner import FetchPlanner
from faust_ext.consumer.gates import StartGates
from faust_ext.consumer.overflow import Overflow
from faust_ext.consumer.ports import CommitFailed, FetchedBatch, GenerationEnded, Membership
from faust_ext.core.offsets.checkpoint import read_checkpoint, reader_id
from faust_ext.core.record import Record
from faust_ext.engine.engine import Engine
from faust_ext.options import AgentOptions
from faust_ext.settings import SETTINGS
from faust_ext.sinks.base import SinkHost
from faust_ext.worker.fault_handler import FaultHandler
from faust_ext.worker.kafka import TP
from faust_ext.worker.lease import Lease
from faust_ext.worker.state import Worker, WorkerEvent
from faust_ext.worker.waits import Waits
from tests.support.checkpoints import CheckpointLog

TOPIC, AGENT = "orders", "agent"
DRAIN_SECONDS = 0.3


@dataclass(eq=False)
class Pending:
    """Something that a member is waiting for."""

    member: "Member"
    #: One of the ``WAITS`` of ``steps.py``, here or in ``tests/exactly_once``.
    kind: str
    #: The partition and offset of a body's or an output's record.
    place: tuple | None = None
    ended: asyncio.Future = field(default_factory=asyncio.Future)

    def end(self, succeeds=True):
        self.ended.set_result(succeeds)


class Cluster:
    """One topic, the group's coordinator, and the truth about what has been done."""

    def __init__(self, directory, partitions, concurrency=3, options=None, **settings):
        self.tps = [TP(TOPIC, number) for number in range(partitions)]
        retry = Retry(attempts=10**6, initial=0.01, maximum=0.01)
        self.options = AgentOptions(concurrency=concurrency, retry=retry, **options or {})
        self.settings = SimpleNamespace(
            **{name: setting.default for name, setting in SETTINGS.items()}
            | {"processing_guarantee": ProcessingGuarantee.AT_LEAST_ONCE}
            | settings,
            id="app",
            appdir=directory,
            broker_commit_every=None,
            broker_heartbeat_interval=3.0,
            broker_max_poll_records=None,
            broker_rebalance_timeout=60.0,
            consumer_auto_offset_reset="earliest",
            stream_wait_empty=True,
        )
        self.logs = {tp: [] for tp in self.tps}
        self.commits = {}
        self.checkpoint_topic = CheckpointLog()
        self.generation = 0
        self.owners = {}
        self.members = []
        self.violations = []
        #: By partition and offset: bodies started, cancelled and returned, and outputs delivered.
        self.started, self.cancelled = Counter(), Counter()
        self.succeeded, self.delivered = set(), set()
        self._pending = []
        self._names = itertools.count()

    def produce(self, tp, key):
        log = self.logs[tp]
        log.append(Record(len(log), 0, 0, key, b"null", ()))

    def add_member(self, kind=None, **options):
        self.members.append((kind or Member)(self, f"member {next(self._names)}", **options))
        return self.members[-1]

    def assign(self, owners, absent=None):
        """Begin a generation. Every member but the absent one hears of it."""
        self.generation += 1
        self.owners = owners
        for member in self.members:
            if member is not absent:
                member.assigned([tp for tp, owner in owners.items() if owner is member])

    def pending(self, *kinds):
        self._pending = [each for each in self._pending if not each.ended.done()]
        return [
            each
            for each in self._pending
            if each.member in self.members and (not kinds or each.kind in kinds)
        ]

    def wait(self, member, kind, place=None):
        self._pending.append(Pending(member, kind, place))
        return self._pending[-1].ended

    async def settle(self, until=lambda: False, kinds=(), seconds=3.0):
        """Let all that is pending succeed, again and again. Says whether ``until`` came true."""
        for _ in range(int(seconds / 0.02)):
            if until():
                return True
            for each in self.pending(*kinds):
                each.end()
            await asyncio.sleep(0.02)
        return until()

    def check(self, holds, promise):
        if not holds:
            self.violations.append(promise)

    def check_start(self, member, tp, record):
        place = tp, record.offset
        lane = {(tp, each.offset) for each in self.logs[tp] if each.key == record.key}
        self.check(self.owners.get(tp) is member, f"{place} started away from its owner")
        self.check(tp not in member.halted, f"{place} started after its partition was halted")
        earlier = {each for each in lane if each < place}
        self.check(earlier <= self.succeeded, f"{place} started before {earlier - self.succeeded}")
        running = {each.place for each in self.pending("body")}
        self.check(not running & lane, f"{place} overlaps {running & lane}")
        self.started[place] += 1

    def store(self, commits):
        for tp, commit in commits.items():
            saved = read_checkpoint(commit.offset, commit.metadata).get(reader_id(AGENT))
            for record in self.logs[tp]:
                place = tp, record.offset
                in_checkpoint = saved and saved.is_done(record.offset, record.key)
                if record.offset < commit.offset or in_checkpoint:
                    self.check(place in self.delivered, f"a commit covers unfinished {place}")
            before = self.commits.get(tp, commit)
            self.check(commit.offset >= before.offset, f"the commit of {tp} went back")
            self.commits[tp] = commit

    @property
    def active(self):
        """The partitions whose owner is alive and has not been told to halt them."""
        return [
            tp for tp, by in self.owners.items() if by in self.members and not by.has_halted(tp)
        ]

    def has_committed(self, tps):
        offsets = {tp: commit.offset for tp, commit in self.commits.items()}
        return all(offsets.get(tp, 0) == len(self.logs[tp]) for tp in tps)


class _Kafka:
    """One member's ``Group`` and ``Fetcher``."""

    def __init__(self, cluster, member):
        self._cluster, self._member = cluster, member
        self.membership = None
        self._positions = {}

    def join(self):
        self.membership = Membership(self._member.name, self._cluster.generation)
        self._positions = {}

    async def committed(self, tps):
        # The answer is made at once and travels slowly, so it can be out of date on arrival.
        found = {tp: self._cluster.commits[tp] for tp in tps if tp in self._cluster.commits}
        await self._cluster.wait(self._member, "lookup")
        return found

    async def commit(self, membership, commits):
        cluster = self._cluster
        for tp in commits:
            cluster.check(tp not in self._member.drained, f"{tp} was committed after its drain")
        if not await cluster.wait(self._member, "commit"):
            raise CommitFailed(OSError("the request was lost"))
        if membership.generation != cluster.generation:
            raise GenerationEnded(OSError("the group has moved on"))
        cluster.store(commits)
        if not await cluster.wait(self._member, "answer"):
            raise CommitFailed(OSError("the answer was lost"))

    async def fetch(self, membership, plan, wait):
        requests = plan.requests if membership == self.membership else {}
        batches = []
        for tp, request in requests.items():
            log = self._cluster.logs[tp]
            start = plan.seeks.get(tp, self._positions.get(tp, 0))
            count = max(1, request.room.records, plan.pool.records // len(requests))
            records = log[start : start + count]
            self._positions[tp] = end = start + len(records)
            if records:
                batches.append(FetchedBatch(tp, start, end, records, 0, len(log), None))
        await (self._cluster.wait(self._member, "fetch") if batches else asyncio.sleep(wait))
        return batches

    def stop_waiting(self):
        pass


class _CheckpointTopic:
    """The cluster's, which a dead member cannot write to."""

    def __init__(self, cluster, member):
        self._cluster, self._member = cluster, member
        self.name, self.read = cluster.checkpoint_topic.name, cluster.checkpoint_topic.read

    async def write(self, records):
        if self._member not in self._cluster.members:
            await asyncio.Future()
        return await self._cluster.checkpoint_topic.write(records)


class _Absent:
    """An app with no tables, plain agents, relayed records or sensors."""

    changelog_topics = topics = ()
    busy = unsettled = listening = False
    size = generation = 0

    def unassigned_changelogs(self):
        return []

    def unfilled_batches(self, tps):
        return iter(())

    def __getattr__(self, method):
        return lambda *args, **options: None


class _Source:
    """The engine's ``Source``, and its ``Decoder`` too."""

    topics = (TOPIC,)

    def decoder(self, tp):
        return self

    def value(self, record):
        return record.value


class _Host:
    """The engine's ``Host``, for a body that uses no executor and never gives a record up."""

    current_event = ContextVar("current_event")

    def observers(self, stage):
        return _Absent()

    def watch_executors(self):
        return lambda: None


class Member:
    """One worker. Its methods make the calls that Faust's adapter makes on a real one."""

    Kafka = _Kafka

    def __init__(self, cluster, name, **settings):
        self.cluster, self.name = cluster, name
        #: The partitions that it was told to halt, and has drained, in this generation.
        self.halted, self.drained = set(), set()
        self.drains = []
        self._tasks = []
        self._kafka = kafka = self.Kafka(cluster, self)
        self._faust = faust = _Absent()
        self.settings = settings = SimpleNamespace(**vars(cluster.settings) | settings)
        worker, lease, gates = Worker(), Lease(), StartGates()
        faults = FaultHandler(cluster.violations.append, lambda error: False)
        engine, sinks = Engine(lambda: settings, worker, faults, lease), SinkHost(faults.fail)
        overflow = self._new_overflow()
        gates.add(lambda: cluster.wait(self, "gate"))
        self.worker, self._faults, self._engine, self._lease = worker, faults, engine, lease
        self.assignments = assignments = AssignmentManager(
            settings=settings,
            worker=worker,
            faults=faults,
            waits=Waits(),
            notices={},
            engine=engine,
            sinks=sinks,
            gates=gates,
            group=kafka,
            overflow=overflow,
            recovery=faust,
            plain_agents=faust,
        )
        self.committer = self._new_committer(
            settings=settings,
            notices={},
            assignments=assignments,
            group=kafka,
            overflow=overflow,
            plain_agents=faust,
            events=faust,
        )
        engine.crash_watch.save_with(self.committer.save)
        self._drain = Drain(
            settings=settings,
            worker=worker,
            faults=faults,
            lease=lease,
            engine=engine,
            sinks=sinks,
            assignments=assignments,
            committer=self.committer,
            plain_agents=faust,
        )
        planner = FetchPlanner(
            settings=settings,
            worker=worker,
            engine=engine,
            assignments=assignments,
            recovery=faust,
            plain_agents=faust,
            relayed=faust,
            events=faust,
        )
        fetching = FetchLoop(
            settings=settings,
            assignments=assignments,
            planner=planner,
            fetcher=kafka,
            relayed=faust,
            events=faust,
        )
        self.stage = stage = engine.new_stage(_Host(), AGENT, AGENT, _Source(), cluster.options)
        stage.start(self._body)
        engine.add([stage])
        worker.handle(WorkerEvent.START)
        self._spawn(fetching.run(lambda: False, lambda: None, lambda: set(cluster.tps)))
        self._spawn(self.committer.run(0.1, lambda: False))

    def _new_overflow(self):
        return Overflow(_CheckpointTopic(self.cluster, self))

    def _new_committer(self, **parts):
        return Committer(**parts)

    def _spawn(self, work):
        self._tasks.append(self._faults.spawn(f"a task of {self.name}", work))
        return self._tasks[-1]

    async def _body(self, actor):
        cluster = self.cluster
        async for _ in actor:
            (job,) = actor.jobs
            tp = TP(job.origin.topic, job.origin.partition)
            place = tp, job.record.offset
            if self in cluster.members:
                cluster.check_start(self, tp, job.record)
            try:
                succeeds = await cluster.wait(self, "body", place)
            except asyncio.CancelledError:
                cluster.cancelled[place] += 1
                raise
            if not succeeds:
                raise ValueError("the record failed")
            cluster.succeeded.add(place)
            job.hold()  # as a sink does
            self._spawn(self._deliver(job, place))

    async def _deliver(self, job, place):
        await self.cluster.wait(self, "output", place)
        self.cluster.delivered.add(place)
        job.release()

    def assigned(self, tps):
        self.halted, self.drained, self.drains = set(), set(), []
        self._kafka.join()
        self.assignments.assign(tps)
        self._faust.generation = self.cluster.generation
        self.recover()

    def lose_lease(self):
        self._lease.end()

    def has_halted(self, tp):
        """A drain that comes before the worker runs halts all of it."""
        return tp in self.halted or not self.worker.assigned

    def recover(self):
        """What Faust does when recovery ends. It may do so late, or more than once."""

        async def open_and_resume():
            await self._recover_tables()
            await self.assignments.open()
            self.assignments.resume()

        self._spawn(open_and_resume())

    async def _recover_tables(self):
        pass

    def drain(self, tps=None):
        """Of all its partitions, by default. Returns the task."""
        tps = self.assignments.assigned if tps is None else frozenset(tps)

        async def drain():
            self.halted |= tps
            await self._drain.run(tps, DRAIN_SECONDS)
            self.drained |= tps
            running = {
                each.place[0] for each in self.cluster.pending("body") if each.member is self
            }
            self.cluster.check(not running & tps, f"{running & tps} still ran after a drain")

        self.drains.append(self._spawn(drain()))
        return self.drains[-1]

    def kill(self):
        """Nothing that it is waiting for ever ends."""
        self.cluster.members.remove(self)
        for task in self._tasks:
            task.cancel()
        self._tasks = [asyncio.ensure_future(stage.stop()) for stage in self._engine.stages]
        self._engine.spill.close()
