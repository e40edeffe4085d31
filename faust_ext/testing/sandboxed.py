"""The child process of a ``Sandbox``: imports the app, cuts it off from the world, runs it."""

import os
import signal
import sys
import threading
import time
from collections.abc import Callable
from multiprocessing.connection import Connection

import faust
from faust.cli.base import find_app
from faust.cli.faust import cli
from faust.types import TopicT

from faust_ext.adapters.faust.app_parts import sinks_of
from faust_ext.adapters.faust.repointing import repoint
from faust_ext.adapters.faust.spinner import without_spinner
from faust_ext.app.extension import extension_of, sink_host_of
from faust_ext.testing.sandbox import WorkerConfig, local_aws_env

_HOST = "127.0.0.1"
_REPORT_SECONDS = 0.1
_ORPHAN_SECONDS = 5.0
_DEFAULTS = {
    "broker_commit_interval": 0.2,
    # A rebalance on the embedded broker takes as long as the session's time-out.
    "broker_session_timeout": 10.0,
    "broker_heartbeat_interval": 1.0,
    "consumer_auto_offset_reset": "earliest",
    "stream_recovery_delay": 0.0,
    "ext_control": True,
    "ext_status_details": True,
}


class _Parent:
    """The pipe to the ``Sandbox``, shared by the app's threads and the one that reports."""

    def __init__(self, pipe: Connection) -> None:
        self._pipe = pipe
        self._lock = threading.Lock()

    def create_topic(self, name: str, partitions: int) -> None:
        with self._lock:
            self._pipe.send(("create", name, partitions))
            self._pipe.recv()

    def report_until_gone(self, status: Callable[[], object]) -> None:
        """Send the status until the parent has gone; then stop the worker, by force if need be."""
        try:
            while True:
                with self._lock:
                    self._pipe.send(("status", status()))
                time.sleep(_REPORT_SECONDS)
        except OSError:
            os.kill(os.getpid(), signal.SIGTERM)
            time.sleep(_ORPHAN_SECONDS)
            os._exit(1)


def _local_settings(config: WorkerConfig) -> dict[str, object]:
    """The caller's settings beat the defaults, but not those that keep the worker local."""
    settings: dict[str, object] = {
        **_DEFAULTS,
        "store": "memory://",
        "cache": "memory://",
        **config.settings,
        **dict.fromkeys(
            ("broker", "broker_consumer", "broker_producer"), f"kafka://{config.broker}"
        ),
        "topic_allow_declare": True,
        "datadir": config.datadir,
        "tabledir": "tables",
        "web_bind": _HOST,
        "web_host": _HOST,
        "web_transport": "tcp://",
        "web_ssl_context": None,
    }
    if config.web_port is None:
        settings["ext_health_port"] = None
    return settings


def main() -> None:
    pipe = Connection(int(sys.argv.pop()))
    os.set_inheritable(pipe.fileno(), False)
    config: WorkerConfig = pipe.recv()
    parent = _Parent(pipe)
    app = find_app(config.app)
    extension = extension_of(app)
    assert isinstance(app, faust.App)  # install() takes nothing else
    # Importing the app may have loaded credentials, say from a .env file.
    env = local_aws_env(os.environ, config.firehose_env)
    os.environ.clear()
    os.environ.update(env)
    sink_host_of(app).redirect(env["AWS_ENDPOINT_URL"])
    settings = {**_local_settings(config), "Worker": without_spinner(app.conf.Worker)}
    repoint(app, settings, parent.create_topic)
    # Left to the broker, a topic would get four partitions whatever the app declares.
    for agent in app.agents.values():
        for topic in (agent.channel, *sinks_of(agent)):
            for name in topic.topics if isinstance(topic, TopicT) else ():
                parent.create_topic(name, topic.partitions or app.conf.topic_partitions)
    threading.Thread(target=parent.report_until_gone, args=[extension.status], daemon=True).start()
    web = f"--web-port={config.web_port}" if config.web_port else "--without-web"
    cli(args=["--quiet", "-l", config.loglevel, "worker", web], app=app)


if __name__ == "__main__":
    main()
