"""``FirehoseSink(function)``."""

import enum
from concurrent.futures import Executor, Future
from operator import itemgetter

import pytest

from faust_ext import FirehoseSink, RejectedValue, Retry
from faust_ext.testing import FirehoseDouble
from tests.engine.flow.rig import simulated
from tests.sinks.batch.rig import Pipeline, Store
from tests.sinks.firehose.rig import Host, offer_all, still_held
from tests.support.wait import in_loop, until

ROUTE = itemgetter("to")


def values(*streams, each=1):
    return [{"to": stream, "n": n} for n in range(each) for stream in streams]


def routed(host, **options):
    rejected = []
    sink = host.sink(ROUTE, on_reject=lambda *given: rejected.append(given), **options)
    return sink, rejected


@in_loop
async def test_each_stream_gets_its_values_in_batches_of_its_own(double):
    other = enum.Enum("Streams", {"OTHER": "other"}, type=str).OTHER
    with Host(double.endpoint_url) as host:
        sink = host.sink(ROUTE, max_in_flight=1, name="archive")
        completions = offer_all(sink, values("events", other, each=1000))
        await sink.flush()
        assert (sink.name, sink.streams()) == ("archive", ["events", "other"])
        assert sink.stats()["buffered_records"] == 0
    assert not still_held(completions)
    assert double.events("other") == values("other", each=1000)
    assert sorted(call.stream for call in double.calls()) == ["events", "events", "other", "other"]


@in_loop
async def test_a_missing_stream_rejects_its_values_and_the_rest_go_on(double):
    with Host(double.endpoint_url) as host:
        sink, rejected = routed(host, pack=True, max_buffered_records=1000)
        completions = offer_all(sink, values("missing", "events", each=700))
        assert sink.full
        await sink.flush()
        assert (sink.streams(), sink.trouble(), sink.full) == (["events"], None, False)
    assert [value for value, _ in rejected] == values("missing", each=700)
    assert "'missing' cannot take a value: the stream does not exist" in str(rejected[0][1])
    assert len(double.events("events")) == 700
    assert not host.fatal and not still_held(completions)


@in_loop
async def test_bad_names_take_no_place_from_good_ones_and_the_limit_holds():
    with FirehoseDouble(["a", "b", "c"]) as double, Host(double.endpoint_url) as host:
        sink, rejected = routed(host, max_streams=2, linger=0)
        bad = [f"bad-{n}" for n in range(10)]
        offer_all(sink, values(*bad, "a", "b", "c"))
        await sink.flush()
        assert [value["to"] for value in double.events()] in (["a", "b"], ["b", "a"])
        assert {value["to"] for value, _ in rejected} == {*bad, "c"}
        offer_all(sink, values("c"))
        assert len(rejected) == 12
        assert all("max_streams=2" in str(error) for _, error in rejected[-2:])


@simulated
async def test_values_past_the_limit_among_good_ones_do_not_end_the_worker():
    class Client:
        def put_record_batch(self, DeliveryStreamName, Records):
            return {"RequestResponses": [{"RecordId": "1"}] * len(Records)}

    class Inline(Executor):
        def submit(self, job):
            future = Future()
            future.set_result(job())
            return future

    pipeline = Pipeline(Store().write, on_failure="skip", retry=Retry(), concurrency=100)
    pipeline.sink = FirehoseSink(
        lambda value: f"stream-{value[1] % 6}",
        client=Client(),
        executor=Inline(),
        serializer=repr,
        max_streams=3,
        max_buffered_records=20,
    )
    pipeline.sinks.adopt(pipeline.sink)
    pipeline.produce(range(1200))
    await pipeline.committed()
    assert len(pipeline.given_up("skipped")) == pipeline.sink.stats()["accepted_records"] == 600


@in_loop
async def test_a_stream_that_fails_holds_up_no_other():
    class Client:
        def put_record_batch(self, DeliveryStreamName, Records):
            throttled = DeliveryStreamName == "slow"
            answer = (
                {"ErrorCode": "ServiceUnavailableException"} if throttled else {"RecordId": "1"}
            )
            return {"RequestResponses": [answer] * len(Records)}

    with Host(None) as host:
        sink = host.sink(ROUTE, client=Client(), max_in_flight=1)
        slow = offer_all(sink, values("slow", each=2000))
        await until(lambda: sink.stats()["paced_bytes_per_second"])
        quick = offer_all(sink, values("quick", each=5000))
        await until(lambda: not still_held(quick))
        assert "'slow'" in await until(sink.trouble)
    assert len(still_held(slow)) == 2000


@in_loop
async def test_health_shows_no_name_that_may_be_a_values_text(double):
    with Host(double.endpoint_url) as host:
        double.fail_calls()
        offer_all(sink := host.sink(ROUTE), values("other"))
        assert (await until(sink.trouble)).startswith("a new Firehose stream: ")


@in_loop
async def test_denied_streams_reject_values_only_once_another_has_worked(double):
    with Host(double.endpoint_url) as host:
        sink, rejected = routed(host, refusal_timeout=0.2)
        double.fail_calls("AccessDeniedException")
        completions = offer_all(sink, values("events"))
        await until(lambda: host.fatal)
        assert (still_held(completions), rejected) == ([0], [])
    with Host(double.endpoint_url) as host:
        sink, rejected = routed(host)
        double.heal()
        offer_all(sink, values("events"))
        await sink.flush()
        double.fail_calls("AccessDeniedException")
        offer_all(sink, values("other"))
        await sink.flush()
        assert (len(rejected), host.fatal) == (1, [])


@pytest.mark.parametrize("value", [{}, {"to": None}, {"to": 'secret"}'}, {"to": "x" * 65}])
@in_loop
async def test_a_value_with_no_usable_name_is_rejected_at_once(double, value):
    with Host(double.endpoint_url) as host, pytest.raises(RejectedValue) as rejection:
        await host.sink(ROUTE).put(value)
    assert "secret" not in str(rejection.value)
