"""Batches, retries and faults, against the double."""

import asyncio
import time
from concurrent.futures import ThreadPoolExecutor

import boto3
import pytest
from botocore.config import Config

from faust_ext import SinkStopped
from faust_ext.sinks.stats import COUNTERS, GAUGES
from faust_ext.testing.firehose_service import MALFORMED_SHAPES
from tests.sinks.firehose.rig import Host, offer_all, still_held
from tests.support.wait import in_loop, until

NEVER = 3600


@pytest.fixture(params=["own client", "user's client"])
def either_client(request, double):
    if request.param == "own client":
        return {}
    config = Config(retries={"total_max_attempts": 1})
    return {"client": boto3.client("firehose", endpoint_url=double.endpoint_url, config=config)}


@in_loop
async def test_only_failed_entries_are_sent_again(double, either_client):
    double.fail_entries(every=2, calls=1)
    with Host(double.endpoint_url) as host:
        sink = host.sink(**either_client)
        completions = offer_all(sink, range(100))
        await sink.flush()
    assert double.events() == [*range(0, 100, 2), *range(1, 100, 2)]
    assert [call.records for call in double.calls()] == [100, 50]
    assert not still_held(completions)


@in_loop
async def test_an_entry_that_always_fails_stays_held_and_holds_up_no_other(double):
    double.fail_entries(containing=b"secret")
    with Host(double.endpoint_url) as host:
        sink = host.sink()
        completions = offer_all(sink, [0, "secret", 2])
        trouble = await until(sink.trouble)
        assert "InternalFailure" in trouble
        assert "secret" not in trouble
        completions += offer_all(sink, range(3, 2000))
        await until(lambda: still_held(completions) == [1])
        assert sink.stats()["paced_bytes_per_second"] == 0
        double.heal()
        await sink.flush()
        assert sink.trouble() is None
    assert not still_held(completions)
    assert len(double.lines()) == 2000


@in_loop
async def test_no_call_passes_the_size_limit(double):
    sizes = [1_023_999, 1_023_999, 1_023_999, 927_999, 0, 999_999, 7, 1_000_000] * 2
    values = [bytes([65 + index]) * size for index, size in enumerate(sizes)]
    with Host(double.endpoint_url) as host:
        sink = host.sink()
        offer_all(sink, values)
        await sink.flush()
    assert sorted(double.records()) == sorted(value + b"\n" for value in values)
    assert max(call.bytes for call in double.calls()) == 4_000_000


@pytest.mark.parametrize("shape", MALFORMED_SHAPES)
@in_loop
async def test_a_malformed_200_is_retried(double, either_client, shape):
    double.answer_malformed(shape, calls=1)
    with Host(double.endpoint_url) as host:
        sink = host.sink(**either_client)
        offer_all(sink, range(5))
        await sink.flush()
    assert double.events() == [0, 1, 2, 3, 4]
    assert [call.accepted for call in double.calls()] == [0, 5]


@in_loop
async def test_a_call_whose_answer_is_lost_is_repeated(double):
    double.accept_and_drop(calls=1)
    with Host(double.endpoint_url) as host:
        sink = host.sink()
        offer_all(sink, [1, 2])
        await sink.flush()
    assert double.events() == [1, 2, 1, 2]


@in_loop
async def test_a_hanging_call_times_out_and_is_repeated(double):
    double.hang(calls=1)
    with Host(double.endpoint_url) as host:
        sink = host.sink(call_timeout=0.5)
        offer_all(sink, [1])
        await sink.flush()
    assert set(double.events()) == {1}


@in_loop
async def test_a_call_without_an_answer_shows_in_health(double):
    double.hang()
    with Host(double.endpoint_url) as host:
        sink = host.sink()
        offer_all(sink, [1])
        assert "no answer" in await until(sink.trouble)


@pytest.mark.parametrize(
    ("code", "status"),
    [
        ("InternalFailure", 500),
        ("ServiceUnavailableException", 503),
        ("ThrottlingException", 400),
        ("BadGateway", 502),
        ("ExpiredTokenException", 400),
    ],
)
@in_loop
async def test_a_passing_error_is_retried_by_the_sink_and_not_by_botocore(double, code, status):
    double.fail_calls(code, status=status, calls=2)
    with Host(double.endpoint_url) as host:
        sink = host.sink()
        offer_all(sink, [1])
        await sink.flush()
    assert double.events() == [1]
    assert sink.stats()["calls"] == len(double.calls()) == 3


@in_loop
async def test_an_outage_is_waited_out(double):
    double.stop()
    with Host(double.endpoint_url) as host:
        sink = host.sink(max_in_flight=2)
        completions = offer_all(sink, range(3000))
        assert "EndpointConnectionError" in await until(sink.trouble)
        assert len(still_held(completions)) == 3000
        double.start()
        await sink.flush()
        assert sink.trouble() is None
    assert sorted(double.events()) == list(range(3000))
    assert not host.fatal


@pytest.mark.parametrize(
    ("code", "remedy"),
    [
        ("ResourceNotFoundException", "Create the stream"),
        ("AccessDeniedException", "firehose:PutRecordBatch"),
        ("UnrecognizedClientException", "credentials"),
        ("InvalidArgumentException", "Direct PUT"),
        ("InvalidSourceException", "Direct PUT"),
        ("InvalidKMSResourceException", "KMS key"),
        ("ValidationException", "name"),
        ("ExpiredTokenException", "renew"),
        ("SomethingNew", "proxy"),
    ],
)
@in_loop
async def test_a_fatal_error_names_stream_cause_and_fix_and_releases_nothing(double, code, remedy):
    double.fail_calls(code)
    with Host(double.endpoint_url) as host:
        sink = host.sink(refusal_timeout=0.1)
        completions = offer_all(sink, range(1200))
        with pytest.raises(SinkStopped, match=code):
            await sink.flush()
        assert code in sink.trouble()
    (message,) = host.fatal
    assert all(part in message for part in ("'events'", code, remedy))
    assert len(still_held(completions)) == 1200


@pytest.mark.parametrize(
    ("unset", "words"),
    [
        (["AWS_DEFAULT_REGION"], "region_name="),
        (["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"], "no AWS credentials"),
    ],
)
@in_loop
async def test_missing_aws_configuration_is_fatal(double, monkeypatch, tmp_path, unset, words):
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("BOTO_CONFIG", str(tmp_path / "none"))
    for name in unset:
        monkeypatch.delenv(name)
    with Host(double.endpoint_url) as host:
        completions = offer_all(host.sink(), [1])
        (message,) = await until(lambda: host.fatal)
    assert words in message
    assert still_held(completions) == [0]


@in_loop
async def test_an_executor_that_was_shut_down_is_fatal(double):
    with Host(double.endpoint_url) as host:
        with ThreadPoolExecutor(1) as executor:
            sink = host.sink(executor=executor)
        completions = offer_all(sink, [1])
        (message,) = await until(lambda: host.fatal)
    assert "executor=" in message
    assert still_held(completions) == [0]


@in_loop
async def test_an_error_in_the_background_is_fatal(double):
    with Host(double.endpoint_url) as host:
        (completion,) = offer_all(host.sink(), [1])
        completion.release = lambda: 1 / 0
        (message,) = await until(lambda: host.fatal)
    assert "ZeroDivisionError" in message


@in_loop
async def test_a_batch_closes_on_count_and_the_rest_on_hurry(double):
    with Host(double.endpoint_url) as host:
        sink = host.sink(linger=NEVER)
        completions = offer_all(sink, range(1003))
        await until(lambda: len(still_held(completions)) <= 3)
        assert (sink.stats()["buffered_records"], sink.stats()["calls_in_flight"]) == (3, 0)
        host.disable_linger(True)
        await until(lambda: not still_held(completions))
    assert [call.records for call in double.calls()] == [500, 500, 3]


@pytest.mark.parametrize(
    ("options", "value"),
    [
        ({"linger": 0.05}, "x"),
        ({"linger": NEVER}, "x" * 500_000),
        ({"linger": NEVER, "max_buffered_records": 2}, "x"),
        ({"linger": NEVER, "max_buffered_bytes": 4}, "x"),
    ],
    ids=["linger", "bytes", "buffered records", "buffered bytes"],
)
@in_loop
async def test_a_short_batch_closes_on(double, options, value):
    with Host(double.endpoint_url) as host:
        completions = offer_all(host.sink(**options), [value, value])
        await until(lambda: not still_held(completions))
    assert [call.records for call in double.calls()] == [2]


@in_loop
async def test_flush_does_not_wait_for_later_values(double):
    double.fail_entries(containing=b"late")
    with Host(double.endpoint_url) as host:
        sink = host.sink(linger=NEVER)
        await sink.put("early")
        flush = asyncio.create_task(sink.flush())
        await asyncio.sleep(0)
        await sink.put("late")
        await flush
    assert double.lines() == [b"early"]


@pytest.mark.parametrize("pack", [False, True])
@in_loop
async def test_throttling_slows_the_sink_instead_of_multiplying_its_calls(double, pack):
    quota = 400_000
    double.throttle(bytes_per_second=quota)
    with Host(double.endpoint_url) as host:
        sink = host.sink(pack=pack, max_buffered_records=3000)
        for number in range(8000):
            await sink.put(f"{number:0199}")
        assert 0 < sink.stats()["paced_bytes_per_second"] < 100 * quota
        await sink.flush()
    assert sorted(map(int, double.lines())) == list(range(8000))
    assert 0 < sink.stats()["throttled_records"] < 8000


@in_loop
async def test_stats_agree_with_the_service(double):
    double.fail_entries(every=5, code="ServiceUnavailableException", calls=1)
    started = time.monotonic()
    with Host(double.endpoint_url) as host:
        sink = host.sink(on_reject="skip")
        offer_all(sink, ["123456789"] * 10 + [object()])
        before = sink.stats()
        await sink.flush()
        after = dict(sink.stats())
    assert set(after) == {*COUNTERS, *GAUGES} == set(sink.stats())
    assert (before["buffered_records"], before["buffered_bytes"]) == (10, 100)
    assert 0 < after.pop("call_seconds") < time.monotonic() - started
    del after["paced_bytes_per_second"]
    assert after == {
        "accepted_records": 10,
        "retried_records": 2,
        "throttled_records": 2,
        "rejected_records": 1,
        "sent_bytes": 120,
        "billed_bytes": double.totals().billed_bytes,
        "calls": 2,
        "failed_calls": 0,
        "buffered_records": 0,
        "buffered_bytes": 0,
        "calls_in_flight": 0,
    }
