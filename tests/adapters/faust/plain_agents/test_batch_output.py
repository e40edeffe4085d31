"""The records behind a plain agent's batch are looked up once, whatever other agents do."""

import asyncio
from types import SimpleNamespace

from faust_ext.adapters.faust.plain_agents import acks
from faust_ext.adapters.faust.plain_agents.reader import PlainMessage
from faust_ext.worker.scope import current_scope
from tests.support.wait import in_loop


class InHand(dict):
    searches = 0

    def items(self):
        self.searches += 1
        return super().items()


class Message(PlainMessage):
    def __init__(self, reader):
        self.reader, self.offset, self.doubts = reader, 0, 0


class Batcher:
    """An agent inside ``take()``, and its stream."""

    _passive, events_total = True, 0
    _processors = (SimpleNamespace(__name__="add_to_buffer"),)

    def __init__(self, tracker):
        self._tracker, self.stream, self.agent, self.name = tracker, self, self, "agent"
        self.actor_task = asyncio.current_task()
        self._run = tracker.begin_run(self, self)

    def get_active_stream(self):
        return self

    def take(self, reader):
        event = SimpleNamespace(message=Message(reader))
        self.events_total += 1
        self._tracker.on_stream_event_in(None, 0, self, event)
        return event

    def ack(self, event):
        self._tracker.on_stream_event_out(None, 0, self, event)
        self._tracker.acknowledge(event.message)

    def readers_of_output(self):
        token = current_scope.set(self._run)
        readers = self._tracker.track_output()
        current_scope.reset(token)
        return readers


def make_tracker(monkeypatch):
    monkeypatch.setattr(acks, "PlainOutput", lambda app, completion, readers, *_: readers)
    tracker = acks.AckTracker(None, SimpleNamespace(surrendered=False), SimpleNamespace(fail=None))
    tracker.in_hand = InHand()
    return tracker


@in_loop
async def test_other_agents_acks_and_batches_cause_no_new_search(monkeypatch):
    tracker = make_tracker(monkeypatch)
    first, second, busy = (Batcher(tracker) for _ in range(3))
    first.take("a")
    second.take("b")
    for _ in range(50):
        assert (first.readers_of_output(), second.readers_of_output()) == ({"a"}, {"b"})
        busy.ack(busy.take("c"))
    assert tracker.in_hand.searches == 2


@in_loop
async def test_output_follows_the_records_that_are_in_hand_now(monkeypatch):
    tracker = make_tracker(monkeypatch)
    agent = Batcher(tracker)
    event = agent.take("a")
    assert agent.readers_of_output() == {"a"}
    agent.take("b")
    assert agent.readers_of_output() == {"a", "b"}
    agent.ack(event)
    assert agent.readers_of_output() == {"b"}
