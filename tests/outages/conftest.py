import pytest

from tests.support.client import KafkaClient
from tests.support.kafka import KafkaCluster
from tests.support.workers import Workers


@pytest.fixture
def cluster(needs_kafka):
    with KafkaCluster() as cluster:
        yield cluster


@pytest.fixture
def cluster_workers(cluster, tmp_path):
    with KafkaClient(cluster.address) as client, Workers(client, tmp_path) as workers:
        yield workers
