"""What a ``read_committed`` reader gets of an exactly-once worker's output."""

import time

from tests.adapters.faust.tables.rig import stored
from tests.exactly_once.rig import HEAD, topics, values, wait_equal, wait_values

EVERY_WAY_OUT = """
counts = app.Table("counts", default=int)
second = app.topic(f"{TOPIC}-second", internal=True)
started = app.topic(f"{TOPIC}-started")
tries = {}

def send_from_thread(loop, key, value):
    asyncio.run_coroutine_threadsafe(out.send(key=key, value=value), loop).result()

@ext.agent(second)
async def relay(stream):
    async for batch in stream.take(5, within=0.05):
        for value in batch:
            await out.send(key="k", value=["take", value[1]])
        if len(batch) > 1 and not tries.setdefault("batch", 0):
            tries["batch"] = 1
            raise ValueError("the whole batch")

@ext.agent(source, retry=AT_ONCE, timeout=1, sink=[relay], on_failure=DeadLetter(f"{TOPIC}-dead"))
async def first(stream):
    await (await started.send(value="after a failure too"))
    loop = asyncio.get_running_loop()
    async for key, n in stream.items():
        answer = await (await out.send(key=key, value=["send", n]))
        assert answer.offset == -1
        out.send_soon(key=key, value=["soon", n])
        await asyncio.gather(out.send(key=key, value=["task", n]))
        await loop.run_in_executor(None, send_from_thread, loop, key, ["thread", n])
        before = counts[key.decode()]
        counts[key.decode()] += 1
        assert counts[key.decode()] == before + 1
        yield ["sink", n]
        tries[n] = tries.get(n, 0) + 1
        if n == 7 or (n % 3 == 0 and tries[n] == 1):
            raise ValueError("after its output")
        if n == 10 and tries[n] == 1:
            await asyncio.sleep(60)

@ext.agent(source)
async def other(stream):
    async for n in stream.through(f"{TOPIC}-through"):
        await out.send(key="k", value=["other", n])
"""


def test_failed_and_timed_out_attempts_leave_no_trace(kafka, workers):
    topic, out = topics(kafka)
    kafka.produce(topic, [(f"key{n % 4}", n) for n in range(20)])
    worker = workers.start(HEAD + EVERY_WAY_OUT, topic=topic)

    good = [n for n in range(20) if n != 7]
    wanted = [[way, n] for way in ("send", "soon", "task", "thread", "take") for n in good]
    wanted += [["other", n] for n in range(20)]
    assert sorted(wait_values(workers, out, len(wanted))) == sorted(wanted)
    workers.wait_committed(topic)
    assert values(kafka, f"{topic}-dead") == [7]
    wait_equal(lambda: stored(workers, "counts"), {"key0": 5, "key1": 5, "key2": 5, "key3": 4})
    in_order = [record.json for record in kafka.read(out) if record.key == b"key1"]
    ways = "send", "soon", "task", "thread"
    assert in_order == [[way, n] for n in range(1, 20, 4) for way in ways]
    assert "raised outside its loop" not in worker.log()


SLOW_AND_PARKED = """
@ext.agent(source, retry=AT_ONCE)
async def copy(stream):
    async for key, n in stream.items():
        await out.send(key=key, value=n)
        if key == b"parked" and not flag("mended"):
            note("failed")
            raise ValueError
        if key == b"slow":
            note("slow")
            await until_flag("mended")
        note("ran", n=n)
"""


def test_a_parked_and_a_slow_key_hold_up_no_commit_and_a_kill_repeats_nothing(kafka, workers):
    topic, out = topics(kafka, partitions=1)
    stuck = [("parked", -1), ("slow", -2), ("parked", -3), ("slow", -4)]
    kafka.produce(topic, stuck)
    # So little room that the checkpoint has to go to its topic.
    settings = {"ext_max_checkpoint_chars": 300, "ext_max_buffered_records": 500}
    worker = workers.start(HEAD + SLOW_AND_PARKED, topic=topic, settings=settings)
    workers.wait_events("slow")
    workers.wait_events("failed", 3)
    keys = [("parked" if hash((n, 1)) % 3 == 0 else f"key{n % 50}") for n in range(3000)]
    kafka.produce(topic, [(key, n) for n, key in enumerate(keys)])
    healthy = [n for n, key in enumerate(keys) if key != "parked"]

    assert sorted(wait_values(workers, out, len(healthy))) == healthy
    assert workers.committed(topic) == {0: 0}
    assert kafka.read(f"{workers.group}-ext-checkpoints")

    worker.kill()
    workers.set_flag("mended")
    began = time.time()
    workers.start(HEAD + SLOW_AND_PARKED, topic=topic, settings=settings)
    workers.wait_committed(topic)
    assert sorted(wait_values(workers, out, 3004)) == list(range(-4, 3000))
    assert not {each["n"] for each in workers.events("ran") if each["time"] > began} & {*healthy}
