"""A flush waits for just the records that were queued before it."""

import asyncio
from types import SimpleNamespace

from faust_ext.adapters.aiokafka import batch_sender as module
from faust_ext.adapters.aiokafka.batch_sender import BatchSender, SenderOptions
from faust_ext.adapters.aiokafka.write_queue import Entry
from faust_ext.worker.fault_handler import FaultHandler
from faust_ext.worker.lease import Lease
from faust_ext.worker.waits import Waits
from tests.support.wait import in_loop


async def flush_ends(monkeypatch, *, before, after):
    """With a broker that never answers, once the fenced ones among those entries are dropped."""
    monkeypatch.setattr(module, "_TICK_SECONDS", 0)
    client = SimpleNamespace(
        cluster=SimpleNamespace(leader_for_partition=lambda tp: 1),
        add_topic=lambda topic: None,
        disconnect=lambda node: None,
        ready=lambda node: asyncio.Event().wait(),
    )
    options, faults = SenderOptions(-1, 0, 100, 1000, 0), FaultHandler(print, bool)
    sender = BatchSender(client, options, faults, Lease(), Waits(), 30, lambda began: None)

    def add(kinds):
        for kind in kinds:
            sender.add("topic", 0, Entry(None, b"", (), None, 0, None, kind == "fenced"))

    async def settle():
        for _ in range(10):
            await asyncio.sleep(0)

    add(before)
    flush = asyncio.create_task(sender.flush())
    await settle()
    add(after)
    sender.take_fenced()
    await settle()
    ended = flush.done()
    sender.close()
    await flush
    return ended


@in_loop
async def test_dropping_later_records_does_not_end_a_flush(monkeypatch):
    assert not await flush_ends(monkeypatch, before=["fenced", "free"], after=["fenced"])


@in_loop
async def test_a_flush_ends_when_all_of_its_own_records_are_dropped(monkeypatch):
    assert await flush_ends(monkeypatch, before=["fenced", "fenced"], after=["free"])
