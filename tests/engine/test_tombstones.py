"""A tombstone keeps its place in the log when lanes come from values."""

import pytest

from tests.e2e.apps import HEAD

APP = (
    HEAD
    + """
@ext.agent(topic, **OPTIONS)
async def work(stream):
    async for taken in stream.take(10, within=None) if os.environ["TAKE"] else stream:
        for value in taken if os.environ["TAKE"] else [taken]:
            await asyncio.sleep(0.05 if value else 0)
            note("applied", op=value and value["op"])
"""
)


@pytest.mark.parametrize(
    ("options", "take"),
    [
        ("key=lambda v: v['id']", ""),
        ("keys=lambda v: [v['id']], causal=faust_ext.Causal(position=lambda v: None)", ""),
        ("key=lambda v: v['id']", "yes"),
    ],
    ids=["key", "keys and causal", "take"],
)
def test_a_tombstone_with_a_binary_key_runs_in_log_order(kafka, workers, options, take):
    topic = kafka.create_topic()
    # The last ten fill a batch, which has no time limit.
    ops = ["create", "update", "delete", None, "create again", *map(str, range(9))]
    kafka.produce(topic, [(b"\0\0\0\7", op and {"id": 7, "op": op}) for op in ops], batch=len(ops))
    workers.start(APP, topic=topic, env={"OPTIONS": f"dict({options})", "TAKE": take})
    assert [event["op"] for event in workers.wait_events("applied", len(ops))] == ops
    workers.wait_committed(topic)
