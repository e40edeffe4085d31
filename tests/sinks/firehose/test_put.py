"""What callers of the sink see: waiting, rejection, stopping, threads and options."""

import asyncio
import subprocess
import sys
import threading
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import boto3
import pytest

from faust_ext import FirehoseSink, SinkStopped
from faust_ext.errors import ConfigurationError, RejectedValue
from faust_ext.worker.scope import current_scope
from tests.sinks.firehose.rig import Completion, Host, Scope, offer_all, still_held
from tests.support.wait import in_loop, until

OVERSIZE = "x" * 1_024_000


def enter_agent(*, has_failure_policy):
    scope = Scope(has_failure_policy)
    current_scope.set(scope)
    return scope.completion


def sink_threads(stream):
    return [t for t in threading.enumerate() if t.name.startswith(f"firehose-{stream}")]


@in_loop
async def test_use_without_install_says_so():
    with pytest.raises(ConfigurationError, match=r"faust_ext\.install"):
        await FirehoseSink("events").put(1)


@in_loop
async def test_put_holds_the_record_in_hand_until_delivery(double):
    sink = FirehoseSink("events", endpoint_url=double.endpoint_url)
    with Host(double.endpoint_url):
        completion = enter_agent(has_failure_policy=True)
        await sink.put(1)
        await sink(2)
        assert completion.held == 2
        await sink.flush()
        assert completion.held == 0
    assert double.events() == [1, 2]


@pytest.mark.parametrize("bad", [OVERSIZE, object()], ids=["oversize", "unserializable"])
@in_loop
async def test_a_rejected_value_harms_no_neighbour(double, bad):
    with Host(double.endpoint_url) as host:
        sink = host.sink()
        completion = enter_agent(has_failure_policy=True)
        await sink.put(1)
        with pytest.raises(RejectedValue, match="'events'"):
            await sink.put(bad)
        await sink.put(2)
        await sink.flush()
    assert (double.events(), completion.held, host.fatal) == ([1, 2], 0, [])


@in_loop
async def test_a_rejected_value_alone_makes_no_call(double):
    with Host(double.endpoint_url) as host:
        sink = host.sink(on_reject="skip")
        completions = offer_all(sink, [OVERSIZE])
        await sink.flush()
        await sink.put(1)
        await sink.flush()
    assert [call.records for call in double.calls()] == [1]
    assert not still_held(completions)


@in_loop
async def test_a_rejection_in_a_plain_agent_is_fatal_and_keeps_the_record(double):
    with Host(double.endpoint_url) as host:
        completion = enter_agent(has_failure_policy=False)
        with pytest.raises(RejectedValue):
            await host.sink()(OVERSIZE)
    assert completion.held == 1
    assert "on_reject=" in host.fatal[0]


@in_loop
async def test_a_callback_takes_a_rejected_value_over(double):
    taken = []
    with Host(double.endpoint_url) as host:
        completion = enter_agent(has_failure_policy=False)
        await host.sink(on_reject=lambda *given: taken.append(given)).put(OVERSIZE)
    ((value, error),) = taken
    assert value == OVERSIZE
    assert "1,024,001 bytes" in str(error)
    assert (completion.held, host.fatal) == (0, [])


@pytest.mark.parametrize("callback", [lambda *_: 1 / 0, lambda *_: asyncio.sleep(0)])
@in_loop
async def test_a_callback_that_did_not_finish_leaves_the_value_rejected(double, callback):
    with Host(double.endpoint_url) as host, pytest.raises(RejectedValue, match="on_reject"):
        await host.sink(on_reject=callback).put(OVERSIZE)


@in_loop
async def test_a_full_buffer_makes_callers_wait_and_starves_none(double):
    double.hang()
    progress = [0] * 5
    peak = 0

    async def put_for_ever(index):
        nonlocal peak
        while True:
            await sink.put(index)
            progress[index] += 1
            peak = max(peak, sink.stats()["buffered_records"])

    with Host(double.endpoint_url) as host:
        sink = host.sink(max_buffered_records=20)
        callers = [asyncio.create_task(put_for_ever(index)) for index in range(5)]
        await until(double.calls)
        assert sum(progress) == 20
        double.heal()
        await until(lambda: min(progress) >= 3)
        for caller in callers:
            caller.cancel()
    assert peak <= 20 + len(callers)


@pytest.mark.parametrize("ending", ["close", "fatal"])
@in_loop
async def test_waiters_hear_that_the_sink_stopped_and_their_records_stay_held(double, ending):
    double.hang(calls=1)
    double.fail_calls("AccessDeniedException")

    async def in_agent(action):
        completion = enter_agent(has_failure_policy=True)
        with pytest.raises(SinkStopped):
            await action()
        return completion

    with Host(double.endpoint_url) as host:
        sink = host.sink(max_buffered_records=1, call_timeout=0.5 if ending == "fatal" else 60)
        completions = offer_all(sink, [1])
        waiters = asyncio.gather(in_agent(lambda: sink.put(2)), in_agent(sink.flush))
        await until(double.calls)
        if ending == "close":
            host.close()
        completions += await waiters
        await sink.wait_for_room()
        completions += offer_all(sink, [3])
        with pytest.raises(SinkStopped):
            sink.offer(4, None)
    assert still_held(completions) == [0, 1, 2, 3]


def test_a_sink_works_again_after_its_app_restarts(double):
    sink = FirehoseSink("events", endpoint_url=double.endpoint_url, max_buffered_records=1)
    abandoned = Completion()

    async def run(values):
        with Host(double.endpoint_url):
            for value in values:
                await sink.put(value)
            await sink.flush()
            sink.offer("abandoned", abandoned)

    asyncio.run(run([1, 2]))
    asyncio.run(run([3, 4]))
    assert double.events() == [1, 2, 3, 4]
    assert abandoned.held == 2


@in_loop
async def test_a_redirected_host_replaces_the_client_of_a_sink(double):
    class Unused:
        def put_record_batch(self, **arguments):
            raise AssertionError("the sink's own client was called")

    with Host(double.endpoint_url) as host:
        host.redirect(double.endpoint_url)
        sink = host.sink(client=Unused())
        await sink.put(1)
        await sink.flush()
    assert double.events() == [1]


@in_loop
async def test_two_running_apps_cannot_share_a_sink(double):
    with Host(double.endpoint_url) as first:
        sink = first.sink()
        with Host(double.endpoint_url) as second, pytest.raises(ConfigurationError, match="own"):
            second.adopt(sink)
        await sink.put(1)
        await sink.flush()
    assert double.events() == [1]


@in_loop
async def test_threads_are_fixed_and_end_with_the_sink(double):
    with Host(double.endpoint_url) as host:
        sink = host.sink("other", max_in_flight=3)
        threads = sink_threads("other")
        offer_all(sink, range(5000))
        assert len(asyncio.all_tasks()) <= 2
        await sink.flush()
        assert sink_threads("other") == threads
    assert len(threads) == 3
    await until(lambda: not sink_threads("other"))


@in_loop
async def test_a_shared_executor_gets_one_job_a_batch_and_is_left_running(double):
    class Counting(ThreadPoolExecutor):
        jobs = 0

        def submit(self, *args):
            self.jobs += 1
            return super().submit(*args)

    with Counting(1) as executor:
        with Host(double.endpoint_url) as host:
            session = boto3.Session()
            for stream in ("events", "other"):
                offer_all(host.sink(stream, executor=executor, session=session), range(2000))
            await host.flush()
        assert executor.jobs == 2 * (4 + 1)  # one each makes the client
        assert executor.submit(int).result() == 0
    assert double.events("events") == double.events("other") == list(range(2000))


@in_loop
async def test_the_client_is_made_off_the_event_loop(double):
    loop_ran = threading.Event()

    class SlowSession(boto3.Session):
        def client(self, *args, **kwargs):
            assert loop_ran.wait(10)
            return super().client(*args, **kwargs)

    with Host(double.endpoint_url) as host:
        sink = host.sink(session=SlowSession(), linger=0)
        await sink.put(1)
        await until(lambda: sink.stats()["calls_in_flight"])
        loop_ran.set()
        await sink.flush()
    assert double.events() == [1]


def test_a_hanging_call_does_not_keep_the_process_alive(double):
    double.hang()
    program = f"""
import asyncio, sys
from faust_ext.sinks.base import SinkHost
from faust_ext.sinks.firehose.sink import FirehoseSink

async def main():
    SinkHost(print).start()
    await FirehoseSink("events", endpoint_url={double.endpoint_url!r}, call_timeout=600).put(1)
    await asyncio.to_thread(sys.stdin.read)

asyncio.run(main())
"""
    process = subprocess.Popen([sys.executable, "-c", program], stdin=subprocess.PIPE)
    try:
        asyncio.run(until(double.calls))
        process.stdin.close()
        assert process.wait(30) == 0
    finally:
        process.kill()


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"stream_name": "arn:aws:firehose:us-east-1:1:deliverystream/a"}, "not the ARN"),
        ({"stream_name": "events\n"}, "stream_name="),
        ({"lingr": 1}, "Did you mean 'linger'"),
        ({"linger": -1}, "linger=-1"),
        ({"linger": float("nan")}, "linger=nan"),
        ({"max_in_flight": 0}, "max_in_flight=0"),
        ({"max_in_flight": 10_000}, "256"),
        ({"max_buffered_bytes": "1MB"}, "whole number"),
        ({"call_timeout": 0}, "more than 0"),
        ({"executor": 4}, "Executor"),
        ({"endpoint_url": "localhost:4566"}, "http://"),
        ({"region_name": "eu west"}, "eu-west-1"),
        ({"session": "default"}, "boto3.Session"),
        ({"client": object()}, "Firehose client"),
        ({"serializer": "json"}, "function"),
        ({"delimiter": None}, "for none"),
        ({"pack": "no"}, "True or False"),
        ({"on_reject": "drop"}, "'skip'"),
        ({"on_reject": asyncio.sleep}, "not async"),
    ],
)
def test_a_bad_option_is_refused_with_the_remedy(options, words):
    with pytest.raises(ConfigurationError, match=words):
        FirehoseSink(**{"stream_name": "events", **options})


def test_a_process_pool_is_refused_with_the_reason():
    with ProcessPoolExecutor(1) as pool, pytest.raises(ConfigurationError, match="another process"):
        FirehoseSink("events", executor=pool)


def test_options_that_contradict_each_other_are_both_named():
    with pytest.raises(ConfigurationError, match="client= and region_name="):
        FirehoseSink("events", client=boto3.client("firehose"), region_name="eu-west-1")
