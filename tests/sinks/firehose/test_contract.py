"""What the double and moto must agree on. moto's side is read back from S3."""

import json
import uuid

import boto3
import pytest
from botocore.exceptions import ClientError
from moto.server import ThreadedMotoServer

from faust_ext import SinkStopped
from faust_ext.testing import FirehoseDouble
from tests.sinks.firehose.rig import Host, offer_all, still_held
from tests.support.wait import in_loop, until


class Service:
    def __init__(self, endpoint_url, stream, stored):
        self.endpoint_url, self.stream, self.stored = endpoint_url, stream, stored
        self.client = boto3.client("firehose", endpoint_url=endpoint_url)


@pytest.fixture(scope="module")
def moto_url():
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    yield f"http://127.0.0.1:{server.get_host_and_port()[1]}"
    server.stop()


@pytest.fixture(params=["double", "moto"])
def service(request):
    name = uuid.uuid4().hex
    if request.param == "double":
        with FirehoseDouble([name]) as double:
            yield Service(double.endpoint_url, name, lambda: b"".join(double.records()))
        return
    url = request.getfixturevalue("moto_url")
    s3 = boto3.client("s3", endpoint_url=url)
    s3.create_bucket(Bucket=name)

    def stored():
        objects = s3.list_objects_v2(Bucket=name).get("Contents", [])
        return b"".join(s3.get_object(Bucket=name, Key=o["Key"])["Body"].read() for o in objects)

    moto = Service(url, name, stored)
    moto.client.create_delivery_stream(
        DeliveryStreamName=name,
        ExtendedS3DestinationConfiguration={
            "RoleARN": "arn:aws:iam::123456789012:role/firehose",
            "BucketARN": f"arn:aws:s3:::{name}",
        },
    )
    yield moto


def test_a_batch_gets_a_record_id_for_each_entry_and_is_joined_as_it_is(service):
    records = [{"Data": b"a"}, {"Data": b"\xff\n"}]
    reply = service.client.put_record_batch(DeliveryStreamName=service.stream, Records=records)
    assert reply["FailedPutCount"] == 0
    assert len({entry["RecordId"] for entry in reply["RequestResponses"]}) == 2
    assert service.stored() == b"a\xff\n"


def test_a_single_record_gets_a_record_id(service):
    reply = service.client.put_record(DeliveryStreamName=service.stream, Record={"Data": b"a"})
    assert reply["RecordId"]
    assert service.stored() == b"a"


def test_a_missing_stream_is_not_found(service):
    with pytest.raises(ClientError, match="ResourceNotFoundException"):
        service.client.put_record_batch(DeliveryStreamName="missing", Records=[{"Data": b"a"}])


@pytest.mark.parametrize("own_client", [True, False])
@pytest.mark.parametrize("pack", [False, True])
@in_loop
async def test_the_stored_objects_split_into_the_original_events(service, pack, own_client):
    events = [{"n": n, "text": 'line\nbreak "é" \u2028 🙂' * (n % 7)} for n in range(1200)]
    with Host(service.endpoint_url) as host:
        client = {} if own_client else {"client": service.client}
        sink = host.sink(service.stream, pack=pack, **client)
        completions = offer_all(sink, events)
        await sink.flush()
    lines = service.stored().decode().split("\n")
    assert lines.pop() == ""
    assert sorted(map(json.loads, lines), key=lambda event: event["n"]) == events
    assert not still_held(completions)


@in_loop
async def test_a_missing_stream_stops_the_sink(service):
    with Host(service.endpoint_url) as host:
        sink = host.sink("missing")
        await sink.put(1)
        with pytest.raises(SinkStopped, match="'missing': ResourceNotFoundException"):
            await sink.flush()


@in_loop
async def test_a_stopped_sink_does_not_cut_short_the_flush_of_another(service):
    with Host(service.endpoint_url) as host:
        offer_all(host.sink("missing"), [1])
        await until(lambda: host.fatal)
        completions = offer_all(host.sink(service.stream, linger=600), range(10))
        with pytest.raises(SinkStopped, match="'missing'"):
            await host.flush()
        assert not still_held(completions)
