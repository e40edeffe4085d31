"""A channel's backlog is not searched again for each item that finishes."""

import asyncio
from types import SimpleNamespace

from faust_ext.adapters.faust.agents import channels
from faust_ext.worker.scope import current_scope
from tests.support.wait import in_loop

HELD, FINISHED = 5000, 200


class Pending(dict):
    looked_at = 0

    def keys(self):
        self.looked_at += len(self)
        return super().keys()


class Reader:
    finished = buffered = 0

    def __init__(self):
        self.tracker, self.pending, self.end = self, Pending(), 0

    def accept(self, records):
        self.pending[self.end] = records

    def advance(self, end):
        self.end = end


@in_loop
async def test_a_trickle_out_of_a_large_backlog_is_released_in_few_searches(monkeypatch):
    monkeypatch.setattr(channels, "_POLL_SECONDS", 0)
    reader, released = Reader(), []
    dispatcher = SimpleNamespace(check_claims=lambda claim: None)
    stage = SimpleNamespace(open_reader=lambda *_: reader, dispatcher=dispatcher)
    channel = SimpleNamespace(queue=asyncio.Queue(), empty=lambda: True)
    pump = channels.ChannelPump(stage, channel, HELD)
    for n in range(HELD):
        sender = SimpleNamespace(hold=lambda: None, release=lambda n=n: released.append(n))
        token = current_scope.set(SimpleNamespace(completion=sender))
        await channel.queue.put(n)
        current_scope.reset(token)
    task = asyncio.create_task(pump.release_senders())
    for n in range(1, FINISHED + 1):  # the first is stuck
        del reader.pending[n]
        reader.finished += 1
        await asyncio.sleep(0)
    for _ in range(50):
        await asyncio.sleep(0)
    task.cancel()
    assert sorted(released) == list(range(1, FINISHED + 1))
    assert reader.pending.looked_at < HELD * FINISHED / 10
