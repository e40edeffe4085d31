"""The brokers. Workers reach each through a proxy, and all else reaches them directly."""

import contextlib

from confluent_kafka import KafkaException
from confluent_kafka.admin import AdminClient

from tests.support.kafka import ApacheKafka, KafkaCluster
from tests.support.net import free_port
from tests.support.proxy import running_proxy

_SETTINGS = {
    # Leaders go back to a broker soon after its return, which is a disturbance of its own.
    "leader.imbalance.check.interval.seconds": 15,
    "num.network.threads": 1,
    "num.io.threads": 2,
}


class Cluster:
    def __init__(self, stack, size):
        kafka = KafkaCluster(_SETTINGS) if size > 1 else ApacheKafka(_SETTINGS)
        self.brokers = list(kafka.brokers.values()) if size > 1 else [kafka]
        self.address = kafka.address
        self.proxies = [stack.enter_context(running_proxy()) for _ in self.brokers]
        for broker, proxy in zip(self.brokers, self.proxies, strict=True):
            proxy.upstream = "127.0.0.1", free_port()
            broker.settings |= {
                "+listeners": f"WORKERS://127.0.0.1:{proxy.upstream[1]}",
                "+advertised.listeners": f"WORKERS://{proxy.address}",
                "+listener.security.protocol.map": "WORKERS:PLAINTEXT",
            }
        self.url_for_workers = ";".join(f"kafka://{proxy.address}" for proxy in self.proxies)
        stack.enter_context(kafka)

    def is_in_sync(self):
        """Each broker is asked, since one that has just woken still believes what it last heard."""
        for broker in self.brokers:
            topics = None
            with contextlib.suppress(KafkaException):
                admin = AdminClient({"bootstrap.servers": broker.address, "log_level": 0})
                topics = admin.list_topics(timeout=5).topics.values()
            if not topics or any(
                len(partition.isrs) < len(partition.replicas)
                for topic in topics
                for partition in topic.partitions.values()
            ):
                return False
        return True
