"""The release stops, and the present code takes over what it left in Kafka and on disk."""

import base64
import zlib

import pytest

from tests.support.promises import check_lane_order, check_nothing_lost
from tests.upgrade.versions import HEAD


def started(workers, worker, **fields):
    """The offsets that the worker has begun, repeats included."""
    return sorted(event["offset"] for event in workers.events("start", pid=worker.pid, **fields))


AGENTS = (
    HEAD
    + """
async def handle(agent, value):
    with handling(agent):
        if agent in value["hangs"]:
            await until_flag("mended")
        assert value["user"] != "failing" or agent == "plain" or flag("mended")

RETRY = Retry(attempts=1, initial=0.1, maximum=0.2)

@ext.agent(topic, retry=RETRY)
async def keyed(stream):
    async for value in stream:
        await handle("keyed", value)

# When a record runs, the rest of its lane does too, which would hide a misread frontier. So this
# agent gives up its lanes at the upgrade, and only the frontier says what is left.
@ext.agent(topic, retry=RETRY, ordering="none" if flag("mended") else "key")
async def loosened(stream):
    async for value in stream:
        await handle("loosened", value)

@ext.agent(topic, retry=RETRY, name="grouped")
async def grouped(stream):
    async for value in stream.group_by(lambda value: value["user"], name="user", partitions=1):
        await handle("grouped", value)

@app.agent(topic, concurrency=5)
async def plain(stream):
    async for value in stream:
        await handle("plain", value)
"""
)


def checkpoint_sections(metadata):
    """(holes, frontiers of keys) for each reader, by the layout in docs/internals/formats.md."""
    assert metadata.startswith("fx1:")
    numbers, number, shift = [], 0, 0
    for byte in zlib.decompress(base64.b64decode(metadata[4:])[4:], wbits=-15):
        number, shift = number | (byte & 127) << shift, shift + 7
        if byte < 128:
            numbers.append(number)
            number = shift = 0
    sections, rest = [], numbers[2:]
    while rest:
        holes, frontiers = rest[4:6]
        end = 6 + 2 * holes + 2 * frontiers
        sections.append((holes, sum(crc < 2**32 for crc in rest[6 + 2 * holes : end : 2])))
        rest = rest[end:]
    return sections


def test_checkpoints_spare_what_was_finished(kafka, workers, released, present):
    topic = kafka.create_topic()
    repartition = f"grouped-{topic}-user-repartition"
    # The failing key has more records than fit in memory, so they go to disk and are stored as a
    # frontier. A record that hangs is stored as a hole, and each agent has its own.
    users = ["failing" if n % 2 else f"user{n}" for n in range(600)]
    hangs = {10: ["keyed"], 20: ["grouped"], 590: ["plain"]}
    values = [{"user": user, "hangs": hangs.get(n, [])} for n, user in enumerate(users)]
    records = kafka.produce(topic, [(value["user"], value) for value in values], batch=20)
    failing = list(range(1, 600, 2))
    left = {"keyed": sorted([10, *failing]), "grouped": sorted([20, *failing]), "loosened": failing}
    settings = {"ext_max_buffered_records": 100, "ext_drain_timeout": 1}

    old = released.start(workers, AGENTS, topic=topic, settings=settings)
    for agent, unfinished in left.items():
        workers.wait_events("done", 600 - len(unfinished), agent=agent)
    workers.wait_events("done", 599, agent="plain")
    workers.wait_until(lambda: kafka.end_offsets(repartition) == {0: 600})
    assert old.stop() == 0
    for name, readers in ((topic, 4), (repartition, 1)):
        commit = workers.commits(name)[0]
        sections = checkpoint_sections(commit.metadata)
        assert (commit.offset, len(sections)) == (1, readers)
        assert any(holes and frontiers for holes, frontiers in sections), sections

    workers.set_flag("mended")
    new = present.start(workers, AGENTS, topic=topic, settings=settings)
    workers.wait_committed(topic)
    workers.wait_committed(repartition)
    assert new.stop() == 0
    assert kafka.end_offsets(repartition) == {0: 600}, "records were forwarded again"
    for agent, unfinished in left.items():
        assert started(workers, new, agent=agent) == unfinished, agent
    # A plain agent has no lanes, so it resumes at its first unfinished record and runs the rest.
    assert started(workers, new, agent="plain") == [*range(590, 600)]
    check_nothing_lost(records, workers.events(), agents=("keyed", "loosened", "plain"))
    check_lane_order(records, workers.events(), agent="keyed")
    check_lane_order(kafka.read(repartition), workers.events(), agent="grouped")


SIMPLE = (
    HEAD
    + """
@ext.agent(topic)
async def work(stream):
    async for value in stream:
        with handling():
            pass
"""
)


def test_a_pause_and_a_pending_skip_still_hold(kafka, workers, released, present):
    topic = kafka.create_topic()
    options = {"topic": topic, "settings": {"ext_control": True}}
    # Made here, so that the pause is in it before any worker starts.
    control = f"{workers.group}-ext-control"
    kafka.create_topic(name=control, config={"cleanup.policy": "compact"})
    released.ext(workers, SIMPLE, "pause-key", "held", **options)
    records = kafka.produce(topic, [(key, n) for n in range(3) for key in ("held", "free")])
    old = released.start(workers, SIMPLE, **options)
    workers.wait_events("done", 3)
    # Behind the key's first record, so the release cannot use it up.
    skipped = records[2]
    released.ext(workers, SIMPLE, "skip", topic, 0, skipped.offset, **options)
    assert old.stop() == 0
    assert started(workers, old) == [1, 3, 5]

    records += kafka.produce(topic, [("held", 3), ("free", 3)])
    new = present.start(workers, SIMPLE, **options)
    workers.wait_events("done", offset=7)
    assert started(workers, new) == [7]
    present.ext(workers, SIMPLE, "resume-key", "held", **options)
    workers.wait_committed(topic)
    assert started(workers, new) == [0, 4, 6, 7]
    check_lane_order(records, workers.events(), disposed=[skipped])

    def both_are_lifted():
        latest = {each.key: each.value for each in kafka.read(control)}
        return list(latest.values()) == [None, None]

    workers.wait_until(both_are_lifted)
    assert new.stop() == 0


DEAD_LETTERS = (
    HEAD
    + """
@ext.agent(topic, retry=Retry(attempts=1), on_failure=DeadLetter(f"{TOPIC}-dead"))
async def work(stream):
    async for value in stream:
        with handling():
            assert value["good"] or flag("mended")
"""
)


def test_old_dead_letters_go_back_once(kafka, workers, released, present):
    topic = kafka.create_topic(partitions=2)
    dead = kafka.create_topic(name=f"{topic}-dead")
    inputs = [(f"key{n}", {"good": n % 3 > 0}, n % 2, {"trace": b"%d" % n}) for n in range(12)]
    bad = [record for record in kafka.produce(topic, inputs) if not record.json["good"]]
    old = released.start(workers, DEAD_LETTERS, topic=topic)
    workers.wait_committed(topic)
    # They fail again, so the topic holds each twice and the redrive's place lies between.
    released.ext(workers, DEAD_LETTERS, "redrive", dead, topic=topic)
    workers.wait_committed(topic)
    assert old.stop() == 0
    assert len(kafka.read(dead)) == 2 * len(bad) == 8

    ends = kafka.end_offsets(topic)
    present.ext(workers, DEAD_LETTERS, "redrive", dead, topic=topic)
    returned = [record for record in kafka.read(topic) if record.offset >= ends[record.partition]]

    def contents(records):
        return sorted((each.key, each.partition, each.value, each.headers) for each in records)

    assert contents(returned) == contents(bad)
    workers.set_flag("mended")
    new = present.start(workers, DEAD_LETTERS, topic=topic)
    workers.wait_committed(topic)
    assert new.stop() == 0
    check_nothing_lost(returned, workers.events(pid=new.pid))
    assert started(workers, new) == sorted(record.offset for record in returned)


CAUSAL = (
    HEAD
    + """
order = Causal(position=lambda leg: tuple(leg["at"]), after=lambda leg: leg["after"])

@ext.agent(topic, causal=order)
async def post(stream):
    async for leg in stream:
        with handling(leg="{}{}".format(*leg["at"])):
            pass
"""
)


def test_old_causal_progress_releases_what_waits_for_it(kafka, workers, released, present):
    topic = kafka.create_topic(partitions=2)

    def leg(chain, number, partition, *after):
        return chain, {"at": [chain, number], "after": after}, partition

    def legs_run(worker):
        return [event["leg"] for event in workers.events("start", pid=worker.pid)]

    waiting, free = leg("G", 1, 1, ["E", 3]), leg("H", 1, 1, ["E", 2])
    kafka.produce(topic, [leg("E", 1, 0), leg("E", 2, 0), waiting, free])
    old = released.start(workers, CAUSAL, topic=topic)
    workers.wait_events("done", leg="H1")
    assert old.stop() == 0
    assert legs_run(old) == ["E1", "E2", "H1"]
    # E2 is not read again, so only the progress topic says that it has finished.
    assert workers.committed(topic)[0] == 2

    kafka.produce(topic, [leg("F", 1, 1, ["E", 2])])
    new = present.start(workers, CAUSAL, topic=topic)
    workers.wait_events("done", leg="F1")
    kafka.produce(topic, [leg("E", 3, 0)])
    workers.wait_committed(topic)
    assert new.stop() == 0
    assert legs_run(new) == ["F1", "E3", "G1"]


TOTALS = (
    HEAD
    + """
totals = app.Table("totals", default=int, partitions=2)

@ext.agent(topic)
async def add(stream):
    async for key, amount in stream.items():
        totals[key] += amount
        note("total", key=key, total=totals[key])
"""
)


@pytest.mark.parametrize("store", ["memory://", "rocksdb://"])
def test_table_totals_continue(kafka, workers, released, present, store, tmp_path):
    topic = kafka.create_topic(partitions=2)
    keys = [f"key{n}" for n in range(10)]
    datadir = tmp_path / "data"
    for version in (released, present):
        kafka.produce(topic, [(key, 1) for _ in range(20) for key in keys])
        worker = version.start(
            workers, TOTALS, topic=topic, settings={"store": store}, datadir=datadir
        )
        workers.wait_committed(topic)
        assert worker.stop() == 0
        databases = list(datadir.rglob("totals*.db"))
        assert len(databases) == (2 if store == "rocksdb://" else 0)
    for key in keys:
        assert [event["total"] for event in workers.events("total", key=key)] == [*range(1, 41)]
    changelog = kafka.read(f"{workers.group}-totals-changelog")
    assert list({record.key: record.json for record in changelog}.values()) == [40] * len(keys)
