"""The PostgreSQL and S3 sinks, each through kill -9."""

import gzip
import json
import re

import boto3
import pytest
from moto.server import ThreadedMotoServer

from tests.support.paths import ROOT

POSTGRES, S3 = (ROOT / "examples" / f"{name}_sink.py" for name in ("postgres", "s3"))


@pytest.fixture
def env(kafka, workers):
    kafka.create_topic(name=workers.group, partitions=2)
    return {
        "APP_NAME": workers.group,
        "BROKER_URL": f"kafka://{kafka.address}",
        "BROKER_COMMIT_INTERVAL": 0.2,
        "BROKER_SESSION_TIMEOUT": 6,
        "BROKER_HEARTBEAT_INTERVAL": 0.4,
    }


def test_postgres_ends_with_every_last_balance(kafka, workers, postgres, env):
    topic, env = workers.group, env | postgres.env
    postgres.query(re.search(r"CREATE TABLE.*", POSTGRES.read_text())[0])

    def send(amounts):
        kafka.produce(topic, [(f"account-{n % 10}", {"cents": n}) for n in amounts])

    send(range(1000))
    first = workers.start(POSTGRES, env=env)
    workers.wait_committed(topic)
    committed = workers.committed(topic)
    postgres.stop()
    send([*range(1000, 2000), -1, *range(2000, 3000)])
    first.wait_log("Sink 'upsert'")
    first.kill()
    assert workers.committed(topic) == committed

    postgres.start()
    workers.start(POSTGRES, env=env)
    workers.wait_committed(topic)
    rows = postgres.query("SELECT account, cents FROM balances ORDER BY account")
    assert rows == [(f"account-{n}", 2990 + n) for n in range(10)]
    (dead,) = kafka.read(f"{topic}-dead")
    assert dead.json == {"cents": -1}
    assert b"CheckViolationError" in dict(dead.headers)["faust-ext-error"]


@pytest.fixture
def s3():
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    yield boto3.client("s3", endpoint_url=f"http://127.0.0.1:{server.get_host_and_port()[1]}")
    server.stop()


def test_s3_ends_with_every_record(kafka, workers, s3, env):
    topic = bucket = workers.group
    env |= {"ARCHIVE_BUCKET": bucket, "AWS_ENDPOINT_URL_S3": s3.meta.endpoint_url}
    s3.create_bucket(Bucket=bucket)

    def archived():
        names = [each["Key"] for each in s3.list_objects_v2(Bucket=bucket).get("Contents", ())]
        bodies = (s3.get_object(Bucket=bucket, Key=name)["Body"].read() for name in names)
        lines = (line for body in bodies for line in gzip.decompress(body).splitlines())
        return {json.loads(line)["value"] for line in lines}

    kafka.produce(topic, [(f"key-{n % 10}", n) for n in range(15_000)])
    first = workers.start(S3, env=env)
    workers.wait_until(archived)
    first.kill()
    assert sum(workers.committed(topic).values()) <= len(archived()) < 15_000

    workers.start(S3, env=env)
    workers.wait_committed(topic)
    assert archived() == set(range(15_000))
