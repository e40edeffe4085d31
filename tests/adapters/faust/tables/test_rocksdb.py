"""What a store holds after a restart or a move is what the changelog holds."""

import json

import pytest
from confluent_kafka.admin import ConfigResource
from rocksdict import Options, Rdict

from tests.adapters.faust.tables.rig import HEAD, changelog

ROCKSDB = {"stream_recovery_delay": 0, "store": "rocksdb://"}

APP = (
    HEAD
    + """
if os.environ.get("STOCK"):
    import faust_ext.adapters.faust.tables.repairs as mending
    mending.mend_set_table = mending.store_by_partitioner = lambda table: None

plain = app.SetTable("plain", partitions=2)
shared = app.SetGlobalTable("shared", partitions=2, is_global=True, recovery_buffer_size=1)
windowed = app.SetTable("windowed", partitions=2).tumbling(10**9, expires=10**9)
latest = app.Table("latest", partitions=2, use_partitioner=True)

@ext.agent(app.topic(TOPIC, key_type=str))
async def change(stream):
    async for key, (method, member) in stream.items():
        if method == "look":
            sets = plain[key], shared[key], windowed[key].value()
            note("found", key=key, sets=list(map(sorted, sets)), latest=latest.get(key),
                 copies=list(latest).count(key), status=ext.health().status)
        else:
            for table in (plain, shared, windowed):
                getattr(table[key], method)(member)
            latest[key] = member
"""
)


class Runs:
    def __init__(self, kafka, workers):
        self.kafka, self.workers = kafka, workers
        self.topic = kafka.create_topic(partitions=2)

    def run(self, host, *steps, **env):
        # For one of these keys, the source's partition is not the one that its hash gives.
        places = [("a", 0), ("b", 0), ("c", 0), ("d", 0), ("e", 1), ("f", 1)]
        records = [(key, step, at) for step in [("look", 0), *steps] for key, at in places]
        self.kafka.produce(self.topic, records)
        self.worker = self.workers.start(
            APP, topic=self.topic, settings=ROCKSDB, datadir=host, env=env
        )
        self.workers.wait_committed(self.topic)
        found = self.workers.events("found", pid=self.worker.pid)
        assert len(found) == len(places)
        return found

    def check(self, found, members, latest):
        for event in found:
            assert event["sets"] == [members] * 3, event
            assert (event["latest"], event["copies"], event["status"]) == (latest, 1, "ok"), event


def test_sets_and_partitioned_values_outlast_a_stop_a_kill_and_a_move(kafka, workers, tmp_path):
    runs, here, there = Runs(kafka, workers), tmp_path / "here", tmp_path / "there"
    runs.run(here, ("add", 1), ("add", 2))
    assert runs.worker.stop() == 0
    runs.check(runs.run(there, ("add", 3), ("discard", 1)), [1, 2], 2)
    assert runs.worker.stop() == 0
    runs.check(runs.run(here, ("add", 4)), [2, 3], 1)
    runs.worker.kill()
    runs.check(runs.run(here), [2, 3, 4], 4)
    assert runs.worker.stop() == 0

    (path,) = here.glob("**/plain-0.db")
    with Rdict(str(path), Options(raw_mode=True)) as db:
        assert sorted(json.loads(db[b'"a"'])) == [2, 3, 4]
        assert db[b"__faust\0offset__"] == b"19"
    topic = ConfigResource("topic", changelog(workers, "windowed"))
    assert kafka.admin.describe_configs([topic])[topic].result()["cleanup.policy"].value == "delete"


def test_stores_that_faust_filled_get_back_what_they_lack(kafka, workers, tmp_path):
    runs = Runs(kafka, workers)
    runs.run(tmp_path / "here", ("add", 1), ("add", 2), STOCK=1)
    assert runs.worker.stop() == 0
    # Faust compacts it, which health would report.
    kafka.configure(changelog(workers, "windowed"), {"cleanup.policy": "delete"})
    runs.check(runs.run(tmp_path / "here"), [1, 2], 2)


@pytest.mark.parametrize("store", ["memory://", "rocksdb://"])
def test_a_plain_agents_sets_follow_a_partition_that_leaves_and_comes_back(kafka, workers, store):
    app = (
        HEAD
        + """
members = app.SetTable("members", partitions=2)

@app.agent(app.topic(TOPIC, key_type=str))
async def join(stream):
    async for key, n in stream.items():
        members[key].add(n)
        members[key].discard(n - 2)
        note("members", n=n, members=sorted(members[key]))
"""
    )
    topic = kafka.create_topic(partitions=2)
    options = {"topic": topic, "settings": ROCKSDB | {"store": store}}

    def send(n):
        kafka.produce(topic, [("a", n, 0), ("b", n, 1)])
        workers.wait_committed(topic)
        return workers.events("members", n=n)

    workers.start(app, **options)
    send(0)
    second = workers.start(app, **options).wait_ready()
    assert len({event["pid"] for event in send(1) + send(2)}) == 2
    assert second.stop() == 0
    assert [event["members"] for event in send(3)] == [[2, 3]] * 2
