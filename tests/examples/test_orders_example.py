import pytest

from examples.demo.aws import LocalAws
from tests.support.client import KafkaClient
from tests.support.kafka import ApacheKafka
from tests.support.paths import ROOT
from tests.support.workers import Workers


@pytest.fixture
def workers(needs_kafka, tmp_path):
    """On a broker of their own, because the example fixes its group's and topic's names."""
    with (
        ApacheKafka() as server,
        KafkaClient(server.address) as client,
        Workers(client, tmp_path, group="orders") as group,
    ):
        yield group


def test_the_example_works_as_written(workers):
    kafka = workers.broker
    orders = [{"order": n, "customer": f"customer-{n % 50}"} for n in range(500)]
    kafka.create_topic(name="orders", partitions=2)
    kafka.produce("orders", [(order["customer"], order) for order in orders])
    with LocalAws("orders-archive") as aws:
        env = {**aws.env, "BROKER_URL": f"kafka://{kafka.address}"}
        worker = workers.start(ROOT / "examples" / "orders.py", env=env, web=True)
        workers.wait_committed("orders")
        delivered = sorted(aws.delivered(), key=lambda order: order["order"])
        assert worker.stop() == 0
    assert delivered == [{**order, "enriched": True} for order in orders]
