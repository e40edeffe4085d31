"""The writer against a small model of a partition's leader, through every mix of faults."""

import asyncio
import math
from types import SimpleNamespace
from unittest import mock

from aiokafka import errors
from aiokafka.protocol.transaction import InitProducerIdRequest
from aiokafka.record.memory_records import MemoryRecords
from hypothesis import given
from hypothesis import strategies as st

from faust_ext.adapters.aiokafka import batch_sender as module
from faust_ext.adapters.aiokafka.batch_sender import BatchSender, SenderOptions
from faust_ext.adapters.aiokafka.write_queue import Entry
from faust_ext.worker.fault_handler import FaultHandler
from faust_ext.worker.lease import Lease
from faust_ext.worker.waits import Waits

FAULTS = [
    *("none", "request lost", "answer lost", "too few replicas", "stored, too few replicas"),
    *("forbidden", "session lost", "stored, session lost"),
]
BAD = b"bad"


class Leader:
    """Stands in for the client too. It checks sequence numbers as Kafka does."""

    last_error = ""

    def __init__(self, faults, lease):
        self.cluster = SimpleNamespace(leader_for_partition=lambda tp: 1)
        self.add_topic = self.disconnect = self.force_metadata_update = lambda *_: None
        self._faults, self._lease = list(faults), lease
        self._epoch, self._next, self._recent = 0, 0, {}
        self.log = []
        self.sent_in_a_lapse = []

    async def ready(self, node):
        return True

    async def send(self, node, request):
        if isinstance(request, InitProducerIdRequest):
            return SimpleNamespace(error_code=0, producer_id=7)
        ((topic, ((partition, data),)),) = request._topics
        batch = MemoryRecords(data).next_batch()
        values = [record.value for record in batch]
        self.sent_in_a_lapse += values if self._lease.lapsed else []
        fault = self._faults.pop(0) if self._faults else "none"
        code, offset = {"too few replicas": 19, "forbidden": 29}.get(fault, 0), -1
        if fault in ("none", "answer lost") or fault.startswith("stored"):
            code, offset = self._append(batch, values)
        if fault.endswith("session lost"):
            self._lease.ends = 0
            await asyncio.Event().wait()
        if fault.endswith("lost"):
            raise errors.KafkaConnectionError
        code = 20 if fault.startswith("stored") and not code else code
        return SimpleNamespace(topics=[(topic, [(partition, code, offset, -1, 0)])])

    def _append(self, batch, values):
        if any(value.startswith(BAD) for value in values):
            return 87, -1
        if batch.producer_epoch > self._epoch:
            self._epoch, self._next, self._recent = batch.producer_epoch, 0, {}
        numbers = batch.base_sequence, len(values)
        if numbers not in self._recent:
            if batch.base_sequence != self._next:
                return 45, -1
            self._recent[numbers] = len(self.log)
            self._next += len(values)
            self.log += values
        return 0, self._recent[numbers]


async def run(records, faults, keeps_partitions):
    failures, outcomes = [], {}
    lease, handler = Lease(), FaultHandler(failures.append, bool)
    leader = Leader(faults, lease)
    options = SenderOptions(-1, 0, 100, 1000, 0)
    writer = BatchSender(leader, options, handler, lease, Waits(), 30, lambda began: None)
    for value in records:
        callback = SimpleNamespace(
            written=lambda tp, offset, value=value: outcomes.update({value: offset}),
            refused=lambda error, value=value: outcomes.update({value: "refused"}),
        )
        writer.add("topic", 0, Entry(b"key", value, (), None, len(value), callback, True))
    while writer.waiting and not failures:
        await asyncio.sleep(0)
        if lease.lapsed:
            for _ in range(20):  # turns in which it could send what it must not
                await asyncio.sleep(0)
            writer.recall_fenced()
            if not keeps_partitions:
                outcomes.update((entry.value, "dropped") for _, entry in writer.take_fenced())
            lease.ends = math.inf
    assert not failures
    assert (writer.waiting, writer.size) == (0, 0)
    writer.close()
    return leader, outcomes


@given(
    kinds=st.lists(st.sampled_from([b"good"] * 5 + [BAD]), min_size=1, max_size=20),
    faults=st.lists(st.sampled_from(FAULTS), max_size=8),
    keeps_partitions=st.booleans(),
)
def test_what_is_acknowledged_is_stored_once_and_in_order(kinds, faults, keeps_partitions):
    records = [(b"%b %02d" % (kind, n)) for n, kind in enumerate(kinds)]
    with mock.patch.object(module, "_TICK_SECONDS", 0):
        leader, outcomes = asyncio.run(run(records, faults, keeps_partitions))

    assert outcomes.keys() == set(records)
    assert not leader.sent_in_a_lapse
    numbers = [int(value[-2:]) for value in leader.log]
    assert numbers == sorted(set(numbers))
    for value, outcome in outcomes.items():
        if outcome == "refused":
            assert value.startswith(BAD) or "forbidden" in faults
        elif outcome != "dropped":
            assert leader.log[outcome] == value


def test_new_records_are_not_taken_for_a_repeat_of_a_batch_that_was_given_up():
    records = [(b"good %02d" % n) for n in range(12)]
    with mock.patch.object(module, "_TICK_SECONDS", 0):
        leader, outcomes = asyncio.run(run(records, ["answer lost", "forbidden"], True))

    assert outcomes[records[0]] == "refused"
    assert leader.log == records
