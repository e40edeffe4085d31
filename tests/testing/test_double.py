"""The double's own promises, seen through boto3."""

from concurrent.futures import ThreadPoolExecutor

import boto3
import pytest
from botocore.config import Config
from botocore.exceptions import ClientError, EndpointConnectionError

from faust_ext.testing import FirehoseDouble


def putter(double):
    config = Config(retries={"total_max_attempts": 1}, parameter_validation=False)
    client = boto3.client("firehose", endpoint_url=double.endpoint_url, config=config)
    return lambda records, stream="events": client.put_record_batch(
        DeliveryStreamName=stream, Records=[{"Data": data} for data in records]
    )


def codes(reply):
    return [entry.get("ErrorCode") for entry in reply["RequestResponses"]]


@pytest.mark.parametrize(
    ("sizes", "stream", "words"),
    [
        ([], "events", "1 to 500"),
        ([1] * 501, "events", "1 to 500"),
        ([1_024_001], "events", "1,024,000"),
        ([1_000_000] * 4 + [1], "events", "4 MB"),
        ([1], "a/b", "name"),
    ],
)
def test_a_call_past_a_limit_is_refused_whole(double, sizes, stream, words):
    with pytest.raises(ClientError, match=words):
        putter(double)([b"x" * size for size in sizes], stream)
    assert double.records() == []


@pytest.mark.parametrize("process", [False, True])
def test_it_is_steered_and_read_alike_in_either_process(tmp_path, process):
    with FirehoseDouble(directory=tmp_path / "out", process=process) as double:
        put = putter(double)
        double.fail_entries(containing=b"\xff", calls=1)
        assert codes(put([b"a\n", b"\xff\n"])) == [None, "InternalFailure"]
        assert codes(put([b"\xff\n"])) == [None]
        double.throttle(records_per_second=0.001)
        assert codes(put([b"1\n", b"2\n"], "other")) == [None, "ServiceUnavailableException"]
        double.heal()
        put([b"2\n"], "other")
        double.wait_for(4)
        assert double.records("events") == [b"a\n", b"\xff\n"]
        assert double.events("other") == [1, 2]
        assert [call.accepted for call in double.calls()] == [1, 1, 1, 1]
        assert double.totals("other").billed_bytes == 2 * 5120
    assert (tmp_path / "out/events.jsonl").read_bytes() == b"a\n\xff\n"
    assert (tmp_path / "out/other.jsonl").read_bytes() == b"1\n2\n"
    with pytest.raises(EndpointConnectionError):
        put([b"late"])


def test_a_slow_call_holds_up_no_other(double):
    put = putter(double)
    double.hang(calls=1)
    double.hang(0.05)
    with ThreadPoolExecutor(8) as pool:
        calls = [pool.submit(put, [b"%d\n" % number]) for number in range(40)]
        double.wait_for(39)
        double.heal()
    assert sum(call.exception() is not None for call in calls) == 1
    assert len(set(double.events())) == 39


def test_without_keep_it_only_counts():
    with FirehoseDouble(keep=False) as double:
        putter(double)([b"a\nb\n"])
        assert (double.totals().records, double.totals().lines) == (1, 2)
        with pytest.raises(RuntimeError, match="keep=False"):
            double.records()
        with pytest.raises(TimeoutError, match="2 of 3"):
            double.wait_for(3, timeout=0)
