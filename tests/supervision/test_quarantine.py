"""Records that end their worker, under a loop that starts a new one each time."""

import pytest

from tests.cli.commands import Ext, wait_status
from tests.e2e.apps import HEAD
from tests.support.promises import check_lane_order, check_nothing_lost

#: With an instance id, a new worker need not wait for the dead one's session to end.
SETTINGS = {
    "consumer_group_instance_id": "only",
    "stream_recovery_delay": 0,
    "ext_control": True,
    "ext_status_details": True,
    "ext_drain_timeout": 1,
}

APP = (
    HEAD
    + """
import signal

@ext.agent(topic, **OPTIONS)
async def work(stream):
    async for value in stream:
        with handling():
            await asyncio.sleep(float(os.environ.get("SECONDS", 0.01)))
            if flag("bad deploy"):
                raise MemoryError
            if value in ("MemoryError", "ImportError") and not flag("mended"):
                raise MemoryError if value == "MemoryError" else ImportError
            if value == "SIGKILL" and not flag("mended"):
                os.kill(os.getpid(), signal.SIGKILL)
"""
)


def with_poison(kafka, topic, poison, count=300, at=100):
    values = [poison if n == at else n for n in range(count)]
    records = kafka.produce(topic, [(f"k{n % 20}", value) for n, value in enumerate(values)])
    return records, records[at]


def restart_until(workers, condition, *, most, options="{}", web=False, **launch):
    """Returns the worker under which the condition came true."""
    for _ in range(most):
        env = {"OPTIONS": options, **launch.get("env", {})}
        worker = workers.start(APP, topic=launch["topic"], settings=SETTINGS, env=env, web=web)
        worker.expected_to_run = False
        workers.wait_until(lambda worker=worker: condition() or not worker.running, 90)
        if worker.running:
            return worker
    pytest.fail(f"{most} workers have died")


def dead_letter_options(topic):
    return f"dict(on_failure=DeadLetter(app.topic({topic!r})))"


@pytest.mark.parametrize("poison", ["MemoryError", "SIGKILL"])
def test_a_record_that_ends_workers_is_dead_lettered_alone(kafka, workers, poison):
    topic, letters = kafka.create_topic(partitions=2), kafka.create_topic()
    records, bad = with_poison(kafka, topic, poison)
    worker = restart_until(
        workers,
        lambda: not kafka.lag(workers.group, topic),
        most=8,
        topic=topic,
        options=dead_letter_options(letters),
    )
    (letter,) = kafka.read(letters)
    assert (letter.key, letter.value) == (bad.key, bad.value)
    assert any(b"Quarantined" in value for value in letter.headers.values())
    check_nothing_lost(records, workers.events(), disposed=[bad])
    check_lane_order(records, workers.events(), disposed=[bad])
    assert worker.stop() == 0


@pytest.mark.parametrize("remedy", ["retry", "skip"])
def test_a_parked_one_is_shown_until_an_operator_deals_with_it(kafka, workers, remedy):
    topic = kafka.create_topic()
    records, bad = with_poison(kafka, topic, "MemoryError", count=60, at=30)
    ext = Ext(workers, APP, topic=topic, settings=SETTINGS)
    worker = restart_until(
        workers,
        lambda: workers.started[-1].running and "is parked" in workers.started[-1].log(),
        most=4,
        topic=topic,
        options="dict(max_crashes=2)",
        web=True,
    )
    status = wait_status(workers, worker, lambda s: s["agents"][0]["stages"][0]["quarantined"])
    assert [(row["state"], row["offset"]) for row in status["keys"]] == [("quarantined", 30)]
    wait_status(workers, worker, lambda s: "in quarantine" in str(s["health"]["reasons"]))
    (row,) = ext.json("status")["quarantine"]
    assert (row["offset"], row["state"], row["deaths"]) == (30, "quarantined", 2)
    assert "MemoryError" in row["cause"]
    assert "is not quarantined" in ext.refusal("retry", topic, 0, 31)

    if remedy == "retry":
        workers.set_flag("mended")
    ext(remedy, topic, 0, 30)
    workers.wait_committed(topic)
    disposed = [bad] if remedy == "skip" else []
    check_nothing_lost(records, workers.events(), disposed=disposed)
    check_lane_order(records, workers.events(), disposed=disposed)
    wait_status(workers, worker, lambda s: s["health"]["status"] == "ok")


def test_workers_that_are_killed_again_and_again_blame_no_record(kafka, workers):
    topic, letters = kafka.create_topic(), kafka.create_topic()
    records = kafka.produce(topic, [(f"k{n % 3}", n) for n in range(30)])
    env = {"OPTIONS": dead_letter_options(letters), "SECONDS": 0.4}
    for _ in range(7):
        worker = workers.start(APP, topic=topic, settings=SETTINGS, env=env)
        workers.wait_events("start", 2, pid=worker.pid)
        worker.kill()
    workers.start(APP, topic=topic, settings=SETTINGS, env=env | {"SECONDS": 0})
    workers.wait_committed(topic)
    assert not kafka.read(letters)
    check_nothing_lost(records, workers.events())


def test_a_bad_deploy_gives_up_no_record(kafka, workers):
    topic, letters = kafka.create_topic(), kafka.create_topic()
    records = kafka.produce(topic, [(f"k{n % 2}", n) for n in range(20)])
    options = f"dict(max_crashes=1, on_failure=DeadLetter(app.topic({letters!r})))"
    workers.set_flag("bad deploy")
    worker = restart_until(
        workers,
        lambda: workers.started[-1].log().count("is quarantined") == 2,
        most=8,
        topic=topic,
        options=options,
    )
    assert worker.stop() == 0
    assert not kafka.read(letters)

    workers.clear_flag("bad deploy")
    workers.start(APP, topic=topic, settings=SETTINGS, env={"OPTIONS": options})
    workers.wait_committed(topic)
    assert not kafka.read(letters)
    check_nothing_lost(records, workers.events())
    check_lane_order(records, workers.events())


def test_a_missing_module_gives_up_no_record_even_among_successes(kafka, workers):
    topic, letters = kafka.create_topic(), kafka.create_topic()
    records, _ = with_poison(kafka, topic, "ImportError", count=60, at=30)
    options = f"dict(max_crashes=1, on_failure=DeadLetter(app.topic({letters!r})))"
    worker = restart_until(
        workers,
        lambda: "waits until the next deploy" in workers.started[-1].log(),
        most=2,
        topic=topic,
        options=options,
    )
    workers.wait_events("done", offset=59)
    assert worker.stop() == 0

    workers.set_flag("mended")
    workers.start(APP, topic=topic, settings=SETTINGS, env={"OPTIONS": options})
    workers.wait_committed(topic)
    assert not kafka.read(letters)
    check_nothing_lost(records, workers.events())
