"""The kinds of ``write`` that a ``BatchSink`` takes, and those that it refuses."""

import asyncio
import inspect
import operator
import threading
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from multiprocessing import get_context

import pytest

from faust_ext import BatchSink, ConfigurationError, Keyed, PartialWrite, RejectedValue, SinkStopped
from tests.sinks.firehose.rig import Host, offer_all, still_held
from tests.support.paths import ROOT
from tests.support.wait import in_loop, until


@in_loop
async def test_a_blocking_write_runs_in_the_given_executor_with_serialized_values():
    calls = []

    def write(values):
        calls.append((threading.current_thread().name, values))

    with Host(None), ThreadPoolExecutor(1, "mine") as pool:
        sink = BatchSink(write, executor=pool, serializer=str, linger=60)
        await sink.put(1)
        await sink.put(Keyed("key", 2))
        await sink.flush()
    assert calls == [("mine_0", ["1", "2"])]


@in_loop
async def test_a_process_pool_can_run_it():
    with Host(None), ProcessPoolExecutor(1, get_context("spawn")) as pool:
        sink = BatchSink(operator.itemgetter(0), executor=pool)
        await sink.put(1)
        await sink.flush()
        assert sink.stats()["accepted_records"] == 1


@pytest.mark.parametrize("hands_on", ["a coroutine", "a future"])
@in_loop
async def test_work_that_a_plain_function_hands_on_is_waited_for(hands_on):
    began, release = threading.Event(), threading.Event()

    def slow():
        began.set()
        release.wait()

    with Host(None) as host, ThreadPoolExecutor(1) as pool:
        hand_on = asyncio.to_thread if hands_on == "a coroutine" else pool.submit
        host.adopt(sink := BatchSink(lambda values: hand_on(slow), linger=0))
        completions = offer_all(sink, [1])
        await until(began.is_set)
        assert still_held(completions) == [0]
        release.set()
        await sink.flush()
        assert not still_held(completions)


@in_loop
async def test_calls_overlap_up_to_max_in_flight():
    release = asyncio.Event()

    async def write(values):
        await release.wait()

    with Host(None) as host:
        host.adopt(sink := BatchSink(write, max_records=2, max_in_flight=3))
        offer_all(sink, range(20))
        await until(lambda: sink.stats()["calls_in_flight"])
        assert sink.stats()["calls_in_flight"] == 3
        release.set()
        await sink.flush()
        assert sink.stats()["calls"] == 10


@in_loop
async def test_a_thread_that_outlasts_its_time_out_is_never_overtaken():
    calls, release = [], threading.Event()

    def write(values):
        calls.append(values)
        release.wait()

    with Host(None) as host:
        host.adopt(sink := BatchSink(write, max_records=1, call_timeout=0.01))
        offer_all(sink, [1, 2])
        await until(lambda: sink.overdue_seconds() > 0.1)
        assert (calls, sink.has_call_in_executor()) == ([[1]], True)
        release.set()
        await sink.flush()
    assert calls == [[1], [2]]


def raises(error):
    def write(values):
        raise error

    return write


@pytest.mark.parametrize(
    ("write", "says"),
    [
        (raises(PartialWrite(failed=[7])), "no position among the 1 values"),
        (raises(ImportError("driver")), "it met ImportError"),
        (raises(SystemExit()), "it met SystemExit"),
        (lambda values: (print(value) for value in values), "returned a generator"),
    ],
)
@in_loop
async def test_a_write_that_cannot_work_ends_the_worker_with_its_records_held(write, says):
    with Host(None) as host:
        host.adopt(sink := BatchSink(write))
        completions = offer_all(sink, [1])
        with pytest.raises(SinkStopped):
            await sink.flush()
    assert says in host.fatal[0]
    assert still_held(completions) == [0]


@pytest.mark.parametrize("put", [lambda call: call, asyncio.ensure_future])
@pytest.mark.parametrize("flush", [lambda call: call, asyncio.ensure_future])
@pytest.mark.parametrize("early", [False, True])
@in_loop
async def test_a_value_for_no_record_is_rejected_to_whoever_flushes_it(put, flush, early):
    with Host(None):
        sink = BatchSink(raises(RejectedValue("too long")), name="ledger", linger=0 if early else 9)
        await put(sink.put(1))
        await until(lambda: not early or sink.stats()["rejected_records"])
        with pytest.raises(RejectedValue, match=r"'ledger' cannot take a value.*too long"):
            await flush(sink.flush())
        await sink.flush()


@in_loop
async def test_a_flush_does_not_wait_for_ever_on_a_value_that_nothing_proves_bad():
    with Host(None):
        sink = BatchSink(raises(RuntimeError()), attempts=1)
        for value in (1, 2):
            await sink.put(value)
            with pytest.raises(RejectedValue, match="cannot tell whether"):
                await sink.flush()


async def store(values):
    pass


def generates(values):
    yield


@pytest.mark.parametrize(
    ("write", "options", "says"),
    [
        (None, {}, "a function that stores"),
        (generates, {}, "without yield"),
        (store, {"executor": ThreadPoolExecutor(1)}, "its write is async"),
        (print, {"executor": 4}, "executor=) is 4"),
        (store, {"max_records": 0}, "max_records=) is 0"),
        (store, {"max_in_flight": 257}, "from 1 to 256"),
        (store, {"linger": -1}, "linger=) is -1"),
        (store, {"outage": "OSError"}, "outage=) is 'OSError'"),
        (store, {"serializer": store}, "not async"),
        (store, {"on_reject": "drop"}, "'fail', 'skip'"),
        (store, {"max_record": 1}, "Did you mean 'max_records'"),
    ],
)
def test_a_bad_option_is_refused_with_its_remedy(write, options, says):
    with pytest.raises(ConfigurationError) as refusal:
        BatchSink(write, **options)
    assert says in str(refusal.value)


def test_the_manual_lists_every_option_with_its_default():
    page = (ROOT / "docs/reference/settings.md").read_text()
    for option in inspect.signature(BatchSink).parameters.values():
        if option.kind is option.KEYWORD_ONLY:
            default = "(OSError, TimeoutError)" if option.name == "outage" else repr(option.default)
            assert f"| `{option.name}` | `{default}` |" in page
