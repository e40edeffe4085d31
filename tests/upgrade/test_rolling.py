"""Workers of the release and of the present code in one group, replaced one at a time."""

import contextlib
import threading
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor

from tests.support.promises import check_lane_order, check_nothing_lost
from tests.upgrade.versions import HEAD

PARTITIONS = 4

APP = (
    HEAD
    + f"""
totals = app.Table("totals", default=int, partitions={PARTITIONS})

@ext.agent(topic, retry=Retry(attempts=1, initial=0.5, maximum=0.5))
async def add(stream):
    async for key, amount in stream.items():
        with handling():
            assert not key.startswith("stuck") or flag("mended")
            before = totals[key]
            await asyncio.sleep(0.05)
            totals[key] = before + amount
            note("total", key=key, total=totals[key])
"""
)


@contextlib.contextmanager
def steady_input(kafka, topic):
    """Send a record for each of 20 keys, a few times a second. Yields the list of those sent."""
    records, enough = [], threading.Event()

    def send():
        while not enough.wait(0.2):
            records.extend(kafka.produce(topic, [(f"k{n}", 1, n % PARTITIONS) for n in range(20)]))

    with ThreadPoolExecutor(1) as thread:
        sending = thread.submit(send)
        try:
            yield records
        finally:
            enough.set()
        sending.result()


def wait_side_by_side(workers, first, second):
    """Wait until the two share the group, and a record of each has run at the same moment."""
    workers.wait_members(2)
    seen = len(workers.events())

    def both_have_a_record_running():
        running = defaultdict(set)
        for event in workers.events()[seen:]:
            if event["event"] == "start" and not event["key"].startswith("stuck"):
                running[event["pid"]].add(event["run"])
            elif event["event"] in ("done", "failed"):
                running[event["pid"]].discard(event["run"])
            if running[first.pid] and running[second.pid]:
                return True
        return False

    workers.wait_until(both_have_a_record_running)


def leads(worker):
    """Whether it assigned the partitions when it last joined, going by aiokafka's log."""
    return "Elected group leader" in worker.log().rpartition("Joined group")[2]


def test_a_rolling_upgrade_and_a_step_back_keep_every_promise(kafka, workers, released, present):
    topic = kafka.create_topic(partitions=PARTITIONS)
    # These hold every commit back until the end, so each hand-over rests on a checkpoint.
    stuck = kafka.produce(topic, [(f"stuck{n}", 1, n) for n in range(PARTITIONS)] * 2)

    def replace(leaving, staying, version):
        assert leaving.stop() == 0
        joining = version.start(workers, APP, topic=topic)
        wait_side_by_side(workers, staying, joining)
        assert leads(staying)
        assert not leads(joining)
        return joining

    old_a, old_b = (released.start(workers, APP, topic=topic) for _ in range(2))
    with steady_input(kafka, topic) as sent:
        wait_side_by_side(workers, old_a, old_b)
        new_a = replace(old_a, old_b, present)  # the release leads a mixed group
        new_b = replace(old_b, new_a, present)
        old_c = replace(new_a, new_b, released)  # the present code leads a mixed group
        assert not any(workers.committed(topic).values())
        workers.set_flag("mended")
    workers.wait_committed(topic)
    assert (old_c.stop(), new_b.stop()) == (0, 0)

    records = stuck + sent
    check_nothing_lost(records, workers.events())
    check_lane_order(records, workers.events())
    counts = Counter(record.key.decode() for record in records)
    for key, count in counts.items():
        totals = [event["total"] for event in workers.events("total", key=key)]
        assert totals == [*range(1, count + 1)], key
    changelog = kafka.read(f"{workers.group}-totals-changelog")
    assert {record.key.decode().strip('"'): record.json for record in changelog} == counts
