"""Rebalances of real workers, in which the partitions that stay never stop."""

import signal
from collections import Counter

import pytest
from confluent_kafka import Producer

from tests.e2e.apps import HEAD
from tests.support.promises import check_lane_order, check_nothing_lost

PARTITIONS = 4
SETTINGS = {"ext_drain_timeout": 1, "stream_recovery_delay": 0.2}

#: A record whose value is "hold" runs until the flag "go" is set.
APP = (
    HEAD
    + f"""
TABLE = os.environ.get("TABLE")
totals = app.Table("totals", default=int, partitions={PARTITIONS}) if TABLE else {{}}

@ext.agent(topic)
async def work(stream):
    async for key, value in stream.items():
        with handling():
            if value == "hold":
                await until_flag("go")
            else:
                before = totals.get(key.decode(), 0)
                await asyncio.sleep(0.02)
                totals[key.decode()] = before + 1
                note("total", key=key.decode(), total=before + 1)

def numbers(tps):
    return sorted(tp.partition for tp in tps if tp.topic == TOPIC)

@app.on_partitions_revoked.connect
async def revoked(app, tps, **_):
    note("revoked", partitions=numbers(tps))

@app.on_partitions_assigned.connect
async def assigned(app, tps, **_):
    note("assigned", partitions=numbers(tps))

async def recovered():
    while flag("slow recovery"):
        note("recovering")
        await asyncio.sleep(0.05)

if os.environ.get("SLOW"):
    totals.on_recover(recovered)

class Sensor(faust.Sensor):
    def on_rebalance_end(self, app, state):
        note("rebalanced")
app.sensors.add(Sensor())
"""
)


def one_each(kafka, topic, key, value=1):
    return kafka.produce(topic, [(f"{key}{n}", value, n) for n in range(PARTITIONS)])


def owned(workers, worker):
    return set(workers.events("assigned", pid=worker.pid)[-1]["partitions"])


def cancelled(workers):
    return {event["partition"] for event in workers.events("failed", error="CancelledError")}


def check_all_ran_once(workers, records):
    check_nothing_lost(records, workers.events())
    check_lane_order(records, workers.events())
    assert len(workers.events("done")) == len(records)
    for key, count in Counter(r.key.decode() for r in records if r.json != "hold").items():
        assert len(workers.events("total", key=key)) == count


def keep_sending_until(kafka, workers, topic, condition):
    records = []

    def send():
        records.extend(one_each(kafka, topic, "k"))
        return condition()

    workers.wait_until(send)
    return records


@pytest.mark.parametrize(
    ("table", "settings"),
    [("", {}), ("", {"table_standby_replicas": 0}), ("yes", {}), ("yes", {"store": "rocksdb://"})],
    ids=["no table", "no standbys", "table", "RocksDB"],
)
def test_only_the_partitions_that_move_are_stopped(kafka, workers, table, settings):
    topic = kafka.create_topic(partitions=PARTITIONS)
    launch = {"topic": topic, "settings": SETTINGS | settings, "env": {"TABLE": table}}
    records = one_each(kafka, topic, "held", "hold")
    first = workers.start(APP, **launch)
    workers.wait_events("start", PARTITIONS)

    second = workers.start(APP, **launch)
    records += keep_sending_until(
        kafka,
        workers,
        topic,
        lambda: (
            len(workers.events("start", key="held0", pid=second.pid))
            + sum(len(workers.events("start", key=f"held{n}", pid=second.pid)) for n in (1, 2, 3))
            == 2
        ),
    )
    moved = owned(workers, second)
    assert cancelled(workers) == moved
    assert {n for e in workers.events("revoked", pid=first.pid) for n in e["partitions"]} == moved
    assert owned(workers, first) == set(range(PARTITIONS)) - moved

    second.signal(signal.SIGTERM)
    records += keep_sending_until(
        kafka, workers, topic, lambda: len(owned(workers, first)) == PARTITIONS
    )
    assert second.wait() == 0
    workers.set_flag("go")
    workers.wait_committed(topic)
    assert cancelled(workers) == moved
    assert len(workers.events("rebalanced", pid=first.pid)) >= 2
    check_all_ran_once(workers, records)
    if table:
        for n in range(PARTITIONS):
            totals = [event["total"] for event in workers.events("total", key=f"k{n}")]
            assert totals == [*range(1, len(totals) + 1)]


def test_partitions_are_fetched_run_and_committed_while_others_wait_to_recover(kafka, workers):
    topic = kafka.create_topic(partitions=PARTITIONS)
    launch = {"topic": topic, "settings": SETTINGS}
    stays = workers.start(APP, env={"TABLE": 1, "SLOW": 1}, **launch)
    leaves = workers.start(APP, env={"TABLE": 1}, **launch)
    records = keep_sending_until(
        kafka, workers, topic, lambda: len({e["pid"] for e in workers.events("done")[-4:]}) == 2
    )
    workers.wait_committed(topic)
    kept, before = owned(workers, stays), workers.committed(topic)

    workers.set_flag("slow recovery")
    assert leaves.stop() == 0
    workers.wait_events("recovering")
    records += one_each(kafka, topic, "k")
    workers.wait_committed(topic, {n: offset + (n in kept) for n, offset in before.items()})

    workers.clear_flag("slow recovery")
    workers.wait_committed(topic)
    check_all_ran_once(workers, records)
    assert {e["total"] for e in workers.events("total")[-PARTITIONS:]} == {before[0] + 1}


def test_an_eager_worker_stops_everything(kafka, workers):
    topic = kafka.create_topic(partitions=PARTITIONS)
    one_each(kafka, topic, "held", "hold")
    workers.start(APP, topic=topic, settings=SETTINGS | {"ext_rebalance": "eager"})
    workers.wait_events("start", PARTITIONS)
    workers.start(APP, topic=topic, settings=SETTINGS)
    workers.wait_events("start", 2 * PARTITIONS)
    assert cancelled(workers) == set(range(PARTITIONS))


@pytest.mark.parametrize("victim", ["giver", "taker"])
def test_a_death_between_the_two_generations_strands_nothing(kafka, workers, victim):
    topic = kafka.create_topic(partitions=PARTITIONS)
    launch = {"topic": topic, "settings": SETTINGS | {"ext_drain_timeout": 4}}
    records = one_each(kafka, topic, "held", "hold")
    giver = workers.start(APP, **launch)  # and the leader
    workers.wait_events("start", PARTITIONS)
    taker = workers.start(APP, **launch)
    assert workers.wait_events("assigned", pid=taker.pid)[0]["partitions"] == []
    (giver if victim == "giver" else taker).kill()

    records += one_each(kafka, topic, "k")
    workers.set_flag("go")
    workers.wait_committed(topic)
    check_nothing_lost(records, workers.events())
    check_lane_order(records, workers.events())


BESIDE_PLAIN = (
    APP
    + """
@app.agent(app.topic(os.environ["PLAIN"]))
async def plain(stream):
    async for value in stream:
        with handling("plain"):
            await asyncio.sleep(0.01)

@app.agent(app.channel())
async def told(stream):
    async for value in stream:
        note("told", place=value)

@ext.agent(topic)
async def tells(stream):
    async for value in stream:
        with handling("tells"):
            message = faust.current_event().message
            await told.send(value=[message.partition, message.offset])
"""
)


def test_plain_agents_stop_for_a_rebalance_and_the_others_do_not(kafka, workers):
    topic, other = (kafka.create_topic(partitions=PARTITIONS) for _ in range(2))
    launch = {"topic": topic, "settings": SETTINGS, "env": {"PLAIN": other}}
    records = one_each(kafka, topic, "held", "hold")
    workers.start(BESIDE_PLAIN, **launch)
    workers.wait_events("start", PARTITIONS, agent="agent")
    second, plain = workers.start(BESIDE_PLAIN, **launch), []

    def has_joined():
        plain.extend(one_each(kafka, other, "p"))
        return workers.events("done", agent="plain", pid=second.pid)

    records += keep_sending_until(kafka, workers, topic, has_joined)
    assert cancelled(workers) == owned(workers, second)
    workers.set_flag("go")
    workers.wait_committed(topic)
    workers.wait_committed(other)
    check_nothing_lost(records, workers.events(), agents=("agent", "tells"))
    told = {tuple(event["place"]) for event in workers.events("told")}
    assert told == {(record.partition, record.offset) for record in records}
    check_nothing_lost(plain, workers.events(), agents=("plain",))
    check_lane_order(plain, workers.events(), agent="plain")


def test_a_deploy_that_adds_a_table_never_takes_a_total_back(kafka, workers):
    topic = kafka.create_topic(partitions=PARTITIONS)
    launch = {"topic": topic, "settings": SETTINGS}
    old, new, records = workers.start(APP, **launch), [], []

    def send_until_all_work(running):
        seen = len(workers.events("done"))

        def all_work():
            recent = workers.events("done")[seen:][-4 * PARTITIONS :]
            return {event["pid"] for event in recent} == {worker.pid for worker in running}

        records.extend(keep_sending_until(kafka, workers, topic, all_work))

    send_until_all_work([old])
    new.append(workers.start(APP, env={"TABLE": 1}, **launch))
    send_until_all_work([old, *new])
    new.append(workers.start(APP, env={"TABLE": 1}, **launch))
    workers.wait_events("assigned", pid=new[1].pid)  # Faust gives a third worker only standbys
    assert old.stop() == 0
    send_until_all_work(new)
    workers.wait_committed(topic)
    check_all_ran_once(workers, records)
    for n in range(PARTITIONS):
        totals = [e["total"] for e in workers.events("total", key=f"k{n}") if e["pid"] != old.pid]
        assert totals == [*range(1, len(totals) + 1)]


def test_a_rebalance_in_the_middle_of_a_recovery_ends_no_worker(kafka, workers):
    topic = kafka.create_topic(partitions=PARTITIONS)
    changelog = kafka.create_topic(name=f"{workers.group}-totals-changelog", partitions=PARTITIONS)
    producer = Producer({"bootstrap.servers": kafka.address, "transactional.id": changelog})
    producer.init_transactions()
    producer.begin_transaction()  # recovery waits for its end
    for number in range(PARTITIONS):
        producer.produce(changelog, b"1", b'"old"', number)
    producer.flush()
    launch = {"topic": topic, "settings": SETTINGS, "env": {"TABLE": 1}}
    first = workers.start(APP, **launch)
    first.wait_log("Restoring state from changelog")
    second = workers.start(APP, **launch)
    second.wait_log("Restoring state from changelog")
    producer.commit_transaction()

    one_each(kafka, topic, "k")
    workers.wait_committed(topic)
    assert (first.stop(), second.stop()) == (0, 0)


def test_an_error_that_ends_the_first_join_ends_the_worker(kafka, workers):
    app = (
        APP
        + """
def refuse(assignment):
    raise ValueError("not this assignment")
app.assignor.on_assignment = refuse
"""
    )
    worker = workers.start(app, topic=kafka.create_topic())
    assert worker.wait() == 70
    assert "not this assignment" in worker.log()
