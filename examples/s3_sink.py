"""Archive a topic in S3, as gzipped JSON Lines with up to 10,000 records in an object.

It needs Kafka on localhost or at BROKER_URL, AWS credentials that allow s3:PutObject, and the
bucket that ARCHIVE_BUCKET names. It has been run against moto, not against AWS itself.

Run it from this directory with `faust -A s3_sink worker`. It reads the topic "events", or APP_NAME
if that is set.
"""

import gzip
import json
import os
import time
import uuid
from collections.abc import AsyncIterator

import boto3
import faust
from botocore.exceptions import BotoCoreError, ClientError

import faust_ext
from faust_ext import BatchSink, Stream

NAME = os.environ.get("APP_NAME", "events")
BUCKET = os.environ["ARCHIVE_BUCKET"]

app = faust.App(NAME, broker="kafka://localhost:9092")
ext = faust_ext.install(app)
s3 = boto3.client("s3")


def upload(lines: list[str]) -> None:
    """It blocks, so the sink runs it in a thread."""
    name = f"{time.strftime('%Y/%m/%d', time.gmtime())}/{uuid.uuid4()}.jsonl.gz"
    s3.put_object(Bucket=BUCKET, Key=name, Body=gzip.compress("\n".join(lines).encode() + b"\n"))


archive = BatchSink(
    upload,
    max_records=10_000,
    linger=5,
    serializer=json.dumps,
    outage=(BotoCoreError, ClientError),  # S3 never refuses an object over one of its lines
)


@ext.agent(app.topic(NAME), sink=[archive])
async def events(stream: Stream[object]) -> AsyncIterator[dict[str, object]]:
    async for event in stream.events():
        # A record can be archived twice, so give readers its place to tell repeats by.
        place = event.message
        yield {"partition": place.partition, "offset": place.offset, "value": event.value}
