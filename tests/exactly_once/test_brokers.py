"""Brokers that lose answers or fail. For those that lack requests or deny rights, see security/."""

import contextlib

import pytest

from tests.adapters.faust.tables.rig import stored
from tests.exactly_once.rig import HEAD, topics, wait_equal, wait_values
from tests.support.client import KafkaClient
from tests.support.proxy import (
    ADD_OFFSETS,
    ADD_PARTITIONS,
    COMMIT_IN_TRANSACTION,
    END_TRANSACTION,
    PRODUCE,
    WRITE_MARKERS,
)

STEPS = [ADD_PARTITIONS, PRODUCE, ADD_OFFSETS, COMMIT_IN_TRANSACTION, END_TRANSACTION]

COPY = """
counts = app.Table("counts", default=int, partitions=2)

@ext.agent(source, sink=[out])
async def copy(stream):
    async for key, n in stream.items():
        counts[key.decode()] += 1
        yield n
"""


class Copying:
    """Feeds one worker, and checks that it has copied and counted each record once."""

    def __init__(self, workers):
        self.workers, self.sent = workers, 0
        self.topic, self.out = topics(workers.broker)
        self.worker = workers.start(HEAD + COPY, topic=self.topic)

    def send(self, count=10):
        numbers = range(self.sent, self.sent + count)
        self.workers.broker.produce(self.topic, [(f"key{n % 10}", n) for n in numbers])
        self.sent += count

    def check(self):
        workers = self.workers
        workers.wait_committed(self.topic, timeout=120)
        assert sorted(wait_values(workers, self.out, self.sent)) == list(range(self.sent))
        counts = {f"key{n}": self.sent // 10 for n in range(10)}
        wait_equal(lambda: stored(workers, "counts"), counts)


@pytest.fixture
def stack():
    with contextlib.ExitStack() as stack:
        yield stack


def test_lost_requests_answers_and_markers_and_a_killed_broker_repeat_nothing(
    proxy, workers, stack
):
    copying = Copying(workers)
    for faults in (proxy.resets, proxy.lost_answers):
        faults += STEPS
        copying.send()
        workers.wait_until(lambda: not faults)  # noqa: B023
        copying.check()

    for step in (COMMIT_IN_TRANSACTION, END_TRANSACTION):
        # An abort and then a commit get no markers, as when Kafka 4 finds no leader for them.
        proxy.lost_answers.append(step)
        proxy.lost_markers.append(WRITE_MARKERS)
        copying.send()
        copying.check()
        assert not proxy.lost_markers

    for step in (COMMIT_IN_TRANSACTION, END_TRANSACTION):
        # Each answer is lost, until the broker dies with the transaction in that state.
        proxy.lost_answers += [step] * 1000
        copying.send()
        workers.wait_until(lambda: len(proxy.lost_answers) < 999)
        proxy.broker.stop(kill=True)
        proxy.lost_answers.clear()
        proxy.broker.start()
        # The old client would first have to find that its connections are dead.
        workers.broker = stack.enter_context(KafkaClient(proxy.address))
        copying.check()
    assert copying.worker.stop() == 0
