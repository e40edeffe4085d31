"""The collector rests between collections, and still frees what only it can."""

import asyncio
import gc
import itertools
import weakref

import pytest

from faust_ext.app import garbage
from faust_ext.app.garbage import CollectorPacing


class Cycle:
    def __init__(self):
        self.itself = self


def litter(count):
    return [weakref.ref(Cycle()) for _ in range(count)]


def collections():
    return sum(generation["collections"] for generation in gc.get_stats())


@pytest.fixture
def usual():
    thresholds = gc.get_threshold()
    yield thresholds
    gc.set_threshold(*thresholds)


@pytest.mark.asyncio
async def test_garbage_waits_for_the_end_of_the_rest(usual):
    pacing = CollectorPacing()
    gc.collect(0)
    before, first = collections(), litter(10_000)[0]
    assert (collections(), first() is None) == (before, False)
    while gc.get_threshold() != usual:
        await asyncio.sleep(0.01)
    litter(10_000)
    assert first() is None
    pacing.stop()
    gc.collect(0)
    assert gc.get_threshold() == usual


@pytest.mark.asyncio
async def test_an_app_that_makes_garbage_gets_no_further_rest_for_now(usual):
    pacing = CollectorPacing()
    gc.collect(0)
    litter(10_000)
    gc.collect(0)
    assert litter(10_000)[0]() is None
    pacing.stop()


@pytest.mark.asyncio
async def test_a_rest_ends_as_soon_as_memory_has_grown(usual, monkeypatch):
    monkeypatch.setattr(garbage, "_PACING", 10**9)
    monkeypatch.setattr(garbage, "_peak_memory", itertools.count().__next__)
    pacing = CollectorPacing()
    gc.collect(0)
    assert gc.get_threshold() != usual
    await asyncio.sleep(0)
    assert gc.get_threshold() == usual
    pacing.stop()


@pytest.mark.asyncio
async def test_garbage_is_bounded_while_the_loop_is_blocked(usual):
    pacing = CollectorPacing()
    gc.collect(0)
    assert litter(100_000)[0]() is None
    pacing.stop()


@pytest.mark.asyncio
@pytest.mark.parametrize("set_first", [True, False])
async def test_the_apps_own_threshold_stays(usual, set_first):
    if set_first:
        gc.set_threshold(5000)
    pacing = CollectorPacing()
    gc.collect(0)
    if not set_first:
        gc.set_threshold(5000)
    gc.collect(0)
    assert gc.get_threshold()[0] == 5000
    pacing.stop()
    assert gc.get_threshold()[0] == 5000
