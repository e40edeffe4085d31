"""Ledger, lanes, spill and checkpoint together, against a model that rescans everything."""

import shutil
import tempfile
import time
from functools import partial
from pathlib import Path

from faust.types import TP
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule

from faust_ext.consumer.overflow import Overflow
from faust_ext.consumer.partition import Partition
from faust_ext.core.offsets.checkpoint import Commit, reader_id
from faust_ext.core.offsets.progress import Progress
from faust_ext.core.offsets.tracker import OffsetTracker
from faust_ext.core.record import Record, record_size
from faust_ext.core.scheduling.job import Job
from faust_ext.core.scheduling.lanes import Lanes
from faust_ext.engine.spill_file import SpillFile
from tests.support.checkpoints import CheckpointLog, at_once, commit_of, whole_commit_of

# The last two have the same CRC-32.
KEYS = [b"a", b"b", b"c", None, b"plumless", b"buckeroo"]
LANE_OF = {
    "by key": lambda record: record.key,
    "by value": lambda record: record.value if record.value != b"0" else None,
}


class Reader:
    """What a partition reader and its stage do, without an event loop."""

    topic, partition, closed = "t", 0, False

    def __init__(self, name, store, done, start):
        self.lane_of = LANE_OF[name]
        self.tracker = OffsetTracker(start, lanes_follow_keys=name == "by key")
        self.lanes = Lanes(store)
        self.ever_done = done
        self.size = self.finished = 0
        self.running, self.in_sink = [], []
        self.unfinished = []  # the model: every record given to the lanes whose body has not ended

    def accept(self, records):
        jobs = []
        for record in records:
            lane = self.lane_of(record)
            if self.tracker.was_done(record.offset, record.key, [] if lane is None else [lane]):
                assert record.offset in self.ever_done
                continue
            job = Job(self, record, lane, record.offset, record_size(record))
            self.tracker.pending[record.offset] = job
            self.size += job.size
            self.unfinished.append(record)
            jobs.append(job)
        self.lanes.add(0, jobs)

    def add_size(self, change):
        self.size += change

    def done(self, job):
        del self.tracker.pending[job.record.offset]
        self.size -= job.size
        self.ever_done.add(job.record.offset)

    def timestamp_at(self, offset):
        return None

    def close(self):
        pass


class Worker(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.directory = Path(tempfile.mkdtemp())
        self.store = None
        self.log = []
        self.log_end = 0
        self.commit = Commit(0, "")
        self.topic = CheckpointLog()
        self.done = {name: set() for name in LANE_OF}
        self.runs = {name: [] for name in LANE_OF}

    @initialize(disk=st.sampled_from([0, 10**8]))
    def boot(self, disk):
        self.disk = disk
        self.crash()

    @rule()
    def crash(self):
        if self.store:
            self.store.close()
        self.store = SpillFile(self.directory, self.disk, time.monotonic)
        openers = {
            reader_id(name): partial(Reader, name, self.store, self.done[name]) for name in LANE_OF
        }
        self.partition = Partition(TP("t", 0), openers)
        loaded = at_once(Overflow(self.topic).load({TP("t", 0): self.commit}))
        self.partition.restore(self.commit, *loaded.get(TP("t", 0), ()))
        self.readers = dict(zip(LANE_OF, self.partition.readers.values(), strict=True))

    @rule(
        records=st.lists(st.tuples(st.sampled_from(KEYS), st.integers(0, 3)), max_size=12),
        times=st.sampled_from([1, 1, 1, 30]),
        gap=st.sampled_from([0, 0, 1, 20_000]),
    )
    def produce(self, records, times, gap):
        for key, value in records * times:
            self.log.append(Record(self.log_end, 0, 0, key, b"%d" % value, ()))
            self.log_end += 1
        self.log_end += gap

    @rule(count=st.sampled_from([1, 3, 10, 1000]))
    def fetch(self, count):
        start = self.partition.position
        ahead = [record for record in self.log if record.offset >= start]
        end = ahead[count].offset if len(ahead) > count else self.log_end
        self.partition.accept(start, end, ahead[:count], self.log_end)

    @rule(
        name=st.sampled_from(list(LANE_OF)), picks=st.lists(st.integers(0, 9)), sink=st.booleans()
    )
    def finish_bodies(self, name, picks, sink):
        reader = self.readers[name]
        for pick in picks:
            self.start_all(name)
            if reader.running:
                job = reader.running.pop(pick % len(reader.running))
                self.finish(name, job)
                if sink:
                    reader.in_sink.append(job)
                else:
                    job.release()

    def start_all(self, name):
        reader = self.readers[name]
        while reader.lanes.ready:
            job = reader.lanes.ready.popleft()
            reader.running.append(job)
            self.runs[name].append(job.record)

    def finish(self, name, job):
        self.readers[name].unfinished.remove(job.record)
        self.readers[name].lanes.finish(job)

    @rule(name=st.sampled_from(list(LANE_OF)), pick=st.integers(0, 9))
    def fail_and_retry(self, name, pick):
        reader = self.readers[name]
        if reader.running:
            reader.lanes.ready.append(reader.running.pop(pick % len(reader.running)))

    @rule(name=st.sampled_from(list(LANE_OF)), picks=st.lists(st.integers(0, 9)))
    def sink_accepts(self, name, picks):
        waiting = self.readers[name].in_sink
        for pick in picks[: len(waiting)]:
            waiting.pop(pick % len(waiting)).release()

    @rule(name=st.sampled_from(list(LANE_OF)))
    def spill(self, name):
        self.start_all(name)
        running = self.readers[name].running
        self.readers[name].lanes.spill([job for job in running if job.lane is not None])

    @rule(limit=st.sampled_from([0, 60, 75, 90, 4096]), then_crash=st.booleans())
    def make_commit(self, limit, then_crash):
        self.commit = commit_of(self.partition, limit)
        assert len(self.commit.metadata) <= limit
        passed = {record.offset for record in self.log if record.offset < self.commit.offset}
        assert all(passed <= done for done in self.done.values())
        self.partition.note_committed(self.commit)
        if then_crash:
            self.crash()

    @rule(
        limit=st.sampled_from([124, 4096]),
        fate=st.sampled_from(["stored", "stored", "answer lost", "lost"]),
        then_crash=st.booleans(),
    )
    def make_whole_commit(self, limit, fate, then_crash):
        """With the checkpoint topic, the next owner knows of every record that was finished."""
        finished = {name: self.finished(reader.tracker) for name, reader in self.readers.items()}
        commit = whole_commit_of(self.partition, self.topic, limit)
        assert len(commit.metadata) <= limit
        if fate == "stored":
            at_once(Overflow(self.topic).delete(self.partition.note_committed(commit)))
        self.topic.compact()
        if fate != "lost":
            self.commit = commit
        if then_crash:
            self.crash()
            for name, reader in self.readers.items() if fate != "lost" else ():
                saved = reader.tracker.inherited or Progress(reader.tracker.end, reader.tracker.end)
                assert all(saved.is_done(each.offset, each.key) for each in finished[name])

    def finished(self, tracker):
        handed = (each for each in self.log if each.offset < tracker.end)
        return [r for r in handed if r.key not in KEYS[-2:] and not tracker.is_unfinished(r.offset)]

    @invariant()
    def exactly_the_first_of_each_lane_may_run(self):
        for reader in self.readers.values():
            firsts = {}
            for record in reader.unfinished:
                firsts.setdefault(reader.lane_of(record) or record.offset, record)
            heads = [job.record for job in (*reader.running, *reader.lanes.ready)]
            assert sorted(heads) == sorted(firsts.values())
            assert reader.size == sum(job.size for job in reader.tracker.pending.values())
            assert reader.lanes.size == len(reader.tracker.pending) - len(reader.in_sink)

    def teardown(self):
        try:
            if self.store:
                self.run_to_the_end()
        finally:
            if self.store:
                self.store.close()
            shutil.rmtree(self.directory)

    def run_to_the_end(self):
        self.fetch(len(self.log))
        for name, reader in self.readers.items():
            self.start_all(name)
            while reader.running:
                job = reader.running.pop()
                self.finish(name, job)
                job.release()
                self.start_all(name)
            self.sink_accepts(name, [0] * len(reader.in_sink))
            assert self.done[name] == {record.offset for record in self.log}
            assert (reader.size, reader.lanes.size, reader.tracker.unfinished) == (0, 0, 0)
            self.check_no_old_value_ends_on_top(name)
        assert commit_of(self.partition) == Commit(self.log_end, "")
        assert self.store.rows == 0

    def check_no_old_value_ends_on_top(self, name):
        """The last runs of a lane's records are in log order."""
        last_run = {record.offset: turn for turn, record in enumerate(self.runs[name])}
        latest = {}
        for record in self.log:
            if (lane := LANE_OF[name](record)) is not None:
                assert last_run[record.offset] > latest.get(lane, -1)
                latest[lane] = last_run[record.offset]


TestNothingIsLostAndLanesKeepTheirOrder = Worker.TestCase
TestNothingIsLostAndLanesKeepTheirOrder.settings = settings(
    max_examples=300, stateful_step_count=50
)
