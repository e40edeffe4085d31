"""What a checkpoint says of an agent that is not there yet, or of records that have gone."""

from faust.types import TP

from faust_ext.consumer.partition import Partition
from faust_ext.core.offsets.checkpoint import Commit, make_commit, read_checkpoint
from faust_ext.core.offsets.progress import Progress, key_hash
from faust_ext.core.offsets.tracker import OffsetTracker
from faust_ext.core.record import Record
from tests.e2e.apps import HEAD
from tests.support.checkpoints import commit_of

EARLY, LATE = b"early---", b"late----"

APP = (
    HEAD
    + """
import mode

@ext.agent(topic)
async def early(stream):
    async for value in stream:
        note("early", value=value)

@app.service
class Maker(mode.Service):
    @mode.Service.task
    async def make(self):
        await until_flag(os.environ["MAKE_AT"])

        @ext.agent(topic)
        async def late(stream):
            async for value in stream:
                if value == 0:
                    await until_flag("mended")
                note("late", value=value)

        await late.start()
        note("made")
"""
)


def stop_with_the_late_agent_behind(kafka, workers):
    topic = kafka.create_topic()
    workers.set_flag("first")
    settings = {"ext_drain_timeout": 0.5}
    first = workers.start(APP, topic=topic, env={"MAKE_AT": "first"}, settings=settings)
    workers.wait_events("made")
    kafka.produce(topic, [("a", 0), ("a", 1), ("b", 2)])
    workers.wait_events("early", 3)
    workers.wait_events("late", value=2)
    first.stop()
    workers.set_flag("mended")
    return topic


def test_a_late_agent_gets_its_unfinished_records_after_a_restart(kafka, workers):
    topic = stop_with_the_late_agent_behind(kafka, workers)
    before = workers.commits(topic)
    workers.start(APP, topic=topic, env={"MAKE_AT": "second"})
    kafka.produce(topic, [("b", 3)])
    workers.wait_until(lambda: workers.commits(topic) != before)
    assert workers.committed(topic) == {0: 0}
    workers.set_flag("second")
    workers.wait_committed(topic)
    for agent in ("early", "late"):
        assert sorted(event["value"] for event in workers.events(agent)) == [0, 1, 2, 3]


def test_a_removed_agent_holds_the_commit_only_for_a_time(kafka, workers):
    topic = stop_with_the_late_agent_behind(kafka, workers)
    settings = {"ext_slow_record_timeout": 2}
    worker = workers.start(APP, topic=topic, env={"MAKE_AT": "never"}, settings=settings)
    workers.wait_committed(topic)
    assert f"The checkpoint of {topic}[0] has unfinished records from offset 0" in worker.log()


class InstantReader:
    finished = 0

    def __init__(self, start):
        self.tracker = OffsetTracker(start)

    def accept(self, records):
        pass

    def timestamp_at(self, offset):
        return None


def restored(sections):
    partition = Partition(TP("t", 0), {EARLY: InstantReader})
    partition.restore(make_commit(lambda by_key: sections, 4096))
    return partition


def test_an_absent_reader_that_had_finished_nothing_keeps_its_place():
    partition = restored({EARLY: Progress(9, 9), LATE: Progress(5, 5)})
    commit = commit_of(partition)
    assert read_checkpoint(commit.offset, commit.metadata)[LATE].low == commit.offset == 5
    partition.reopen({EARLY: InstantReader, LATE: InstantReader})
    assert partition.position == 5


def test_an_absent_reader_that_had_finished_everything_holds_nothing():
    partition = restored({EARLY: Progress(5, 5), LATE: Progress(9, 9)})
    partition.accept(5, 20, [], 20)
    assert commit_of(partition) == Commit(20, "")


def test_deleted_records_of_a_backlog_on_disk_are_all_counted():
    partition = restored({EARLY: Progress(0, 400, [0, 1], {key_hash(b"0"): 2}, unfinished=200)})
    log = [Record(offset, 0, 0, b"%d" % (offset % 2), b"", ()) for offset in range(450)]
    for start, end in [(101, 300), (300, 420), (420, 450)]:
        partition.accept(start, end, log[start:end], 450)
    assert partition.deleted == 51
