"""Pacing the collector saves visits to live objects, and lets no garbage pile up."""

import gc
import itertools
import os
import weakref

import pytest

from faust_ext.app import garbage
from faust_ext.app.garbage import CollectorPacing
from tests.e2e.apps import HEAD, numbered


class Cycle:
    def __init__(self):
        self.itself = self


@pytest.fixture
def usual(monkeypatch):
    monkeypatch.setattr(garbage, "_peak_memory", lambda: 1)
    thresholds = gc.get_threshold()
    yield thresholds
    gc.set_threshold(*thresholds)


@pytest.fixture
def paced(usual):
    gc.collect()
    pacing = CollectorPacing()
    gc.collect(1)
    gc.collect(1)
    assert gc.get_threshold() != usual
    yield pacing
    pacing.stop()


def grow_memory(monkeypatch):
    monkeypatch.setattr(garbage, "_peak_memory", itertools.count(2).__next__)


def visits_to_older_objects(usual):
    before = sum(each["collections"] for each in gc.get_stats()[1:])
    _alive = [[] for _ in range(usual[0] * 100)]
    return sum(each["collections"] for each in gc.get_stats()[1:]) - before


def test_live_objects_are_not_visited_again_until_it_stops(paced, usual):
    assert visits_to_older_objects(usual) == 0
    paced.stop()
    assert gc.get_threshold() == usual
    assert visits_to_older_objects(usual) >= 5


def test_short_lived_garbage_goes_as_soon_as_ever(paced, usual):
    """It may hold files, which no look at memory would show."""
    alive, most = weakref.WeakSet(), 0
    for _ in range(20_000):
        alive.add(Cycle())
        most = max(most, len(alive))
    assert most <= usual[0]


def test_it_ends_when_memory_grows_with_no_event_loop_running(paced, usual, monkeypatch):
    grow_memory(monkeypatch)
    assert visits_to_older_objects(usual) >= 5


@pytest.mark.filterwarnings("ignore:.*multi-threaded:DeprecationWarning")
def test_it_ends_in_a_forked_child_too(paced, usual, monkeypatch):
    if not (child := os.fork()):
        grow_memory(monkeypatch)
        gc.collect(0)
        os._exit(gc.get_threshold() != usual)
    assert os.waitpid(child, 0)[1] == 0


def test_it_ends_after_the_app_has_saved_and_restored_the_thresholds(paced, usual, monkeypatch):
    saved = gc.get_threshold()
    gc.set_threshold(0)
    grow_memory(monkeypatch)
    gc.collect()
    gc.set_threshold(*saved)
    assert visits_to_older_objects(usual) >= 5


def test_an_app_whose_garbage_lives_a_while_is_not_paced(paced, usual):
    cycles = [Cycle() for _ in range(2000)]
    gc.collect(0)
    cycles.clear()
    gc.collect(1)
    assert gc.get_threshold() == usual


def test_thresholds_that_the_app_set_before_are_left_alone(usual):
    gc.set_threshold(5000)
    pacing = CollectorPacing()
    gc.collect(1)
    gc.collect(1)
    assert gc.get_threshold() == (5000, *usual[1:])
    pacing.stop()


def test_thresholds_that_the_app_sets_later_are_left_alone(paced, monkeypatch):
    gc.set_threshold(5000, 20, 30)
    grow_memory(monkeypatch)
    gc.collect(0)
    gc.collect(1)
    paced.stop()
    assert gc.get_threshold() == (5000, 20, 30)


FREEZER = (
    HEAD
    + """
import gc

@ext.agent(topic)
async def work(stream):
    async for _ in stream:
        note("app", frozen=not any(each is app for each in gc.get_objects()))
"""
)


@pytest.mark.parametrize(("settings", "frozen"), [({}, True), ({"ext_gc_freeze": False}, False)])
def test_the_collector_leaves_start_up_alone_unless_told_to(broker, workers, settings, frozen):
    topic = broker.create_topic(partitions=1)
    broker.produce(topic, numbered(1, keys=1))
    workers.start(FREEZER, topic=topic, settings=settings)
    workers.wait_committed(topic)
    assert [event["frozen"] for event in workers.events("app")] == [frozen]
