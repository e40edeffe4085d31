import contextlib
import os

import pytest
from hypothesis import HealthCheck, settings

from faust_ext.testing import FirehoseDouble
from tests.support import shared_kafka
from tests.support.client import KafkaClient
from tests.support.kafka import BROKER_VARIABLE, KafkaCluster, why_unavailable
from tests.support.net import fake_aws_env
from tests.support.proxy import proxied_kafka
from tests.support.workers import Workers

settings.register_profile(
    "quick",
    derandomize=True,
    max_examples=100,
    deadline=None,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.register_profile("thorough", settings.get_profile("quick"), max_examples=5000)
settings.load_profile("quick")

pytest_plugins = ["faust_ext.testing.fixtures"]

LOG_LINES_SHOWN = 120


def pytest_configure(config):
    if not hasattr(config, "workerinput"):
        stack = contextlib.ExitStack()
        stack.enter_context(shared_kafka.run_scope())
        config.add_cleanup(stack.close)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.failed:
        for value in (getattr(item, "funcargs", None) or {}).values():
            for worker in value.started if isinstance(value, Workers) else ():
                title = f"{worker.log_path} (pid {worker.pid}, exit code {worker.process.poll()})"
                tail = worker.log().splitlines()[-LOG_LINES_SHOWN:]
                report.sections.append((title, "\n".join(tail)))
    return report


@pytest.fixture(scope="session", autouse=True)
def _fake_aws():
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("AWS_")]:
            patch.delenv(name)
        for name, value in fake_aws_env().items():
            patch.setenv(name, value)
        yield


@pytest.fixture(scope="session")
def _no_kafka_because():
    reason = None if os.environ.get(BROKER_VARIABLE) else why_unavailable()
    if reason and os.environ.get("FAUST_EXT_REQUIRE_KAFKA") == "1":
        pytest.fail(f"FAUST_EXT_REQUIRE_KAFKA=1, but {reason}", pytrace=False)
    return reason


@pytest.fixture
def needs_kafka(_no_kafka_because):
    """Skips where Apache Kafka cannot run; for tests that start an ApacheKafka of their own."""
    if _no_kafka_because:
        pytest.skip(_no_kafka_because)


@pytest.fixture
def kafka(needs_kafka):
    """A KafkaClient of the Apache Kafka that the whole run shares."""
    with KafkaClient(os.environ.get(BROKER_VARIABLE) or shared_kafka.address()) as client:
        yield client


@pytest.fixture
def embedded(embedded_broker):
    """A KafkaClient of a new embedded broker."""
    with KafkaClient(embedded_broker.address, embedded=embedded_broker) as client:
        yield client


@pytest.fixture
def proxy(request, needs_kafka):
    """A proxy between Faust and a new Apache Kafka. Its `client` is left alone.

    An indirect parameter gives the broker's settings.
    """
    settings = getattr(request, "param", None)
    with proxied_kafka(settings) as proxy, KafkaClient(proxy.address) as proxy.client:
        yield proxy


@pytest.fixture
def broker(request, _no_kafka_because):
    """`kafka` where it can run, else `embedded`."""
    return request.getfixturevalue("embedded" if _no_kafka_because else "kafka")


@pytest.fixture
def workers(request, tmp_path):
    """Workers on the broker that the test asks for: `kafka`, `embedded`, `proxy` or `broker`."""
    asked = [name for name in ("kafka", "embedded", "proxy") if name in request.fixturenames]
    found = request.getfixturevalue(asked[0] if asked else "broker")
    with Workers(found.client if asked == ["proxy"] else found, tmp_path) as group:
        yield group


@pytest.fixture
def cluster(needs_kafka):
    with KafkaCluster() as cluster:
        yield cluster


@pytest.fixture
def cluster_workers(cluster, tmp_path):
    with KafkaClient(cluster.address) as client, Workers(client, tmp_path) as workers:
        yield workers


@pytest.fixture
def double():
    with FirehoseDouble(["events", "other"]) as server:
        yield server
