"""Records whose output cannot go, or may not go yet, hold up no others."""

import pytest

from tests.adapters.faust.tables.rig import stored
from tests.exactly_once.rig import HEAD, topics, values, wait_equal, wait_values

REFUSED = """
import contextlib
counts = app.Table("counts", default=int)

@ext.agent(source, retry=AT_ONCE, on_failure=DeadLetter(f"{TOPIC}-dead"))
async def copy(stream):
    async for key, n in stream.items():
        counts["all"] += 1
        await out.send(key=key, value=n)
        if n == 10:
            await out.send(key=key, value=random.randbytes(3000))  # too large for the topic
        if n == 20:
            await out.send(value=n)  # a compacted topic needs a key
        if n == 30:
            await out.send(key=key, value=bytes(2_000_000))  # too large for any request
        for _ in range(200 if n == 40 else 0):
            with contextlib.suppress(faust_ext.errors.StagingLimit):
                await out.send(key=key, value=bytes(1000))
"""


def test_an_output_that_kafka_never_takes_fails_only_its_own_record(kafka, workers):
    config = {"max.message.bytes": 2000, "cleanup.policy": "compact"}
    topic, out = topics(kafka, partitions=1, config=config)
    kafka.produce(topic, [(f"key{n % 7}", n) for n in range(60)])
    workers.start(HEAD + REFUSED, topic=topic, settings={"ext_max_staged_bytes": 100_000})
    workers.wait_committed(topic)

    good = [n for n in range(60) if n not in (10, 20, 30, 40)]
    assert sorted(wait_values(workers, out, len(good))) == good
    wait_equal(lambda: sorted(values(kafka, f"{topic}-dead")), [10, 20, 30, 40])
    wait_equal(lambda: stored(workers, "counts"), {"all": len(good)})
    headers = {each.json: str(each.headers) for each in kafka.read(f"{topic}-dead")}
    assert "ext_max_staged_bytes=100000" in headers[40]


SINKS = """
sink = FirehoseSink("events")

@ext.agent(source)
async def archive(stream):
    async for key, n in stream.items():
        await out.send(key=key, value=n)
        if n == 1:
            await sink.put({"n": n})
        note("ran", n=n)
"""


def test_no_transaction_has_a_record_before_firehose_does_or_stays_open(kafka, workers, double):
    topic, out = topics(kafka, partitions=1)
    double.fail_calls("ServiceUnavailableException")
    kafka.produce(topic, [("a", 0), ("a", 1), ("a", 2), ("b", 3)])
    workers.start(HEAD + SINKS, topic=topic, env=double.env)
    workers.wait_events("ran", 4)
    assert sorted(wait_values(workers, out, 2)) == [0, 3]
    kafka.produce(out, [(None, "which an open transaction would hide")])
    assert len(values(kafka, out)) == 3
    assert workers.committed(topic) == {0: 1}

    double.heal()
    workers.wait_committed(topic)
    assert wait_values(workers, out, 5)[3:] == [1, 2]
    assert double.events("events") == [{"n": 1}]


STEERED = """
@ext.agent(source)
async def copy(stream):
    async for key, n in stream.items():
        await out.send(key=key, value=n)
        if n == 1:
            note("stuck")
            await asyncio.sleep(600)
"""


def test_a_skipped_record_leaves_no_trace_and_a_paused_key_runs_once(kafka, workers):
    topic, out = topics(kafka, partitions=1)

    options = {"topic": topic, "settings": {"ext_control": True}}

    def ext(*arguments):
        done = workers.command(HEAD + STEERED, "ext", *arguments, **options)
        assert done.returncode == 0, done.stderr

    kafka.produce(topic, [("a", 1), ("a", 2)])
    workers.start(HEAD + STEERED, **options)
    workers.wait_events("stuck")
    ext("pause-key", "b")
    ext("skip", topic, 0, 0)
    assert wait_values(workers, out, 1) == [2]
    kafka.produce(topic, [("b", 0), ("c", 3)])
    assert wait_values(workers, out, 2) == [2, 3]
    ext("resume-key", "b")
    workers.wait_committed(topic)
    assert wait_values(workers, out, 3) == [2, 3, 0]


WITHDRAWALS = """
balances = app.Table("balances", default=lambda: 100, partitions=1)
sink = FirehoseSink("events")

@ext.agent(source, retry=Retry(attempts=1), concurrency=1, on_failure=eval(os.environ["POLICY"]))
async def withdraw(stream):
    async for amount in stream:
        if amount and balances["a"] < amount:
            raise ValueError("too little")
        if amount:
            balances["a"] -= amount
            await sink.put({"amount": amount})
        await out.send(value=amount)
"""


@pytest.mark.parametrize("policy", ["'skip'", "DeadLetter(out)"])
def test_no_record_is_given_up_over_a_write_that_is_then_lost(kafka, workers, double, policy):
    topic, out = topics(kafka, partitions=1)
    double.fail_calls("ServiceUnavailableException")
    kafka.produce(topic, [("first", 100), ("second", 10), ("third", 0)])
    options = {"topic": topic, "settings": {"broker_session_timeout": 3}}
    env = {**double.env, "POLICY": policy}
    first = workers.start(HEAD + WITHDRAWALS, env=env, **options)
    assert wait_values(workers, out, 1) == [0]
    first.kill()

    double.heal()
    workers.start(HEAD + WITHDRAWALS.replace("lambda: 100", "lambda: 110"), env=env, **options)
    workers.wait_committed(topic)
    wait_equal(lambda: stored(workers, "balances"), {"a": 0})
    assert wait_values(workers, out, 3) == [0, 100, 10]
