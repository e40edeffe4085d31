import socket

import pytest

from faust_ext.testing import EmbeddedBroker


def test_it_listens_on_loopback_until_stopped():
    with EmbeddedBroker() as broker:
        host, port = broker.address.split(":")
        assert host == "127.0.0.1"
        socket.create_connection((host, port)).close()
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection((host, port))
    with pytest.raises(RuntimeError, match="not running"):
        broker.create_topic("late")


@pytest.mark.parametrize(
    ("name", "partitions", "says"),
    [("a b", 1, "'a b' is no topic name"), ("a", 0, "partitions=0"), ("taken", 1, "exists")],
)
def test_a_bad_topic_is_refused(name, partitions, says):
    with EmbeddedBroker() as broker:
        broker.create_topic("taken")
        with pytest.raises(ValueError, match=says):
            broker.create_topic(name, partitions=partitions)
