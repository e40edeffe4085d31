"""Apache Kafka on loopback, as one broker or as three, fetched with Maven.

`python -m tests.support.kafka` keeps one running and prints the line that points tests at it.
"""

import argparse
import base64
import contextlib
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil

from tests.support.locks import locked
from tests.support.net import free_port
from tests.support.paths import CHECKOUT
from tests.support.tools import run_tool
from tests.support.wait import wait_until

VERSION = "4.4.0"
BROKER_VARIABLE = "FAUST_EXT_TEST_BROKER"
JARS = CHECKOUT / ".cache" / f"kafka-{VERSION}"
CLASSES = JARS.with_name(f"kafka-{VERSION}.jsa")

POM = f"""<project>
  <modelVersion>4.0.0</modelVersion>
  <groupId>faust_ext</groupId><artifactId>test-broker</artifactId><version>1</version>
  <dependencies>
    <dependency>
      <groupId>org.apache.kafka</groupId><artifactId>kafka_2.13</artifactId>
      <version>{VERSION}</version>
    </dependency>
    <dependency>
      <groupId>org.slf4j</groupId><artifactId>slf4j-simple</artifactId><version>1.7.36</version>
    </dependency>
  </dependencies>
</project>
"""

SETTINGS = {
    "process.roles": "broker,controller",
    "node.id": 1,
    "controller.listener.names": "CONTROLLER",
    "listener.security.protocol.map": "PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT",
    "group.initial.rebalance.delay.ms": 0,
    "group.min.session.timeout.ms": 1000,
    "offsets.topic.num.partitions": 2,
    "offsets.topic.replication.factor": 1,
    "transaction.state.log.num.partitions": 1,
    "transaction.state.log.replication.factor": 1,
    "transaction.state.log.min.isr": 1,
    "transaction.abort.timed.out.transaction.cleanup.interval.ms": 500,
    "share.coordinator.state.topic.replication.factor": 1,
    "share.coordinator.state.topic.min.isr": 1,
    # Short, so that a test can force compaction or deletion through its topic's settings.
    "log.cleaner.backoff.ms": 500,
    "log.retention.check.interval.ms": 1000,
    "log.initial.task.delay.ms": 1000,
    "log.cleaner.dedupe.buffer.size": 16 * 1024 * 1024,
    "log.index.size.max.bytes": 1024 * 1024,
}
CLUSTER_SETTINGS = {
    "default.replication.factor": 3,
    "min.insync.replicas": 2,
    "offsets.topic.replication.factor": 3,
    "transaction.state.log.replication.factor": 3,
    "transaction.state.log.min.isr": 2,
    # How soon a broker that has gone silent loses its partitions.
    "broker.session.timeout.ms": 5000,
    "broker.heartbeat.interval.ms": 500,
}
QUICK_JVM = ("-Xmx768m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1")


def why_unavailable():
    """Why Apache Kafka cannot run on this machine, or None if it can."""
    if not shutil.which("java"):
        return "Apache Kafka needs Java 17 or newer, and there is no `java` on PATH"
    banner = subprocess.run(["java", "-version"], capture_output=True, text=True).stderr
    major = re.search(r'version "(\d+)', banner)
    if not major or int(major[1]) < 17:
        return f"Apache Kafka needs Java 17 or newer, and `java -version` says {banner[:60]!r}"
    if not JARS.exists() and not shutil.which("mvn"):
        return "Apache Kafka is fetched with Maven, and there is no `mvn` on PATH"
    return None


def fetch_jars():
    """Fill the cache, once; it is either whole or absent."""
    JARS.parent.mkdir(exist_ok=True)
    with locked(JARS.parent / "kafka.lock"):
        if JARS.exists():
            return
        with tempfile.TemporaryDirectory(dir=JARS.parent) as scratch:
            Path(scratch, "pom.xml").write_text(POM)
            run_tool("mvn", "-B", "-q", "dependency:copy-dependencies", cwd=scratch)
            Path(scratch, "target", "dependency").rename(JARS)


def archive_classes():
    """Have the JVM save, once, the classes that a broker loads. That halves each later start."""
    with locked(JARS.parent / "classes.lock"):
        if not CLASSES.exists():
            with ApacheKafka(archiving=True) as broker:
                broker.stop()


def _new_cluster_id():
    return base64.b64encode(uuid.uuid4().bytes, b"AB").decode().rstrip("=")


class ApacheKafka:
    """A KRaft broker with its data in a temporary directory; a context manager.

    A setting whose name begins with `+` adds to the list of that name, as `+listeners` does.
    """

    def __init__(self, settings=None, *, cluster_id=None, archiving=False):
        self.address = f"127.0.0.1:{free_port()}"
        self.controller = f"127.0.0.1:{free_port()}"
        self._cluster_id = cluster_id or _new_cluster_id()
        self.settings = dict(settings or {})
        self._archiving = archiving
        archive = "ArchiveClassesAtExit" if archiving else "SharedArchiveFile"
        self._java = ("java", *QUICK_JVM, f"-XX:{archive}={CLASSES}", "-cp", f"{JARS}/*")
        self._directory = None
        self._process = None

    def __enter__(self):
        try:
            self.start()
        except BaseException:
            self.close()
            raise
        return self

    def __exit__(self, *exc_info):
        self.close()

    @property
    def pid(self):
        return self._process.pid

    def log(self):
        return (self._directory / "broker.log").read_text(errors="replace")

    def start(self):
        """Start, on the same port and data as before if it has run already."""
        if self._directory is None:
            self._format()
        with (self._directory / "broker.log").open("w") as log:
            self._process = subprocess.Popen(
                [*self._java, "kafka.Kafka", self._directory / "server.properties"],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )
        wait_until(self._started, 120, lambda: f"Kafka to start:\n{self.log()[-4000:]}")

    def stop(self, *, kill=False):
        """Stop and keep the data, cleanly or with SIGKILL."""
        if self._process is None:
            return
        if not kill:
            self._process.terminate()
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._process.wait(30)
        self._process.kill()
        self._process.wait()

    @contextlib.contextmanager
    def frozen(self):
        """SIGSTOP: its sockets stay open, and nothing answers on them."""
        self._process.send_signal(signal.SIGSTOP)
        try:
            yield
        finally:
            self._process.send_signal(signal.SIGCONT)

    def restart(self, *, kill=False):
        self.stop(kill=kill)
        self.start()

    def close(self):
        """Stop and delete the data."""
        self.stop(kill=True)
        if self._directory is not None:
            shutil.rmtree(self._directory, ignore_errors=True)

    def _format(self):
        fetch_jars()
        if not self._archiving:
            archive_classes()
        self._directory = Path(tempfile.mkdtemp(prefix="faust-ext-kafka-"))
        settings = {
            **SETTINGS,
            "listeners": f"PLAINTEXT://{self.address},CONTROLLER://{self.controller}",
            "advertised.listeners": f"PLAINTEXT://{self.address}",
            "controller.quorum.voters": f"1@{self.controller}",
            "log.dirs": self._directory / "data",
            **self.settings,
        }
        for name in [name for name in settings if name.startswith("+")]:
            settings[name[1:]] += f",{settings.pop(name)}"
        properties = self._directory / "server.properties"
        properties.write_text("".join(f"{name}={value}\n" for name, value in settings.items()))
        tool = "kafka.tools.StorageTool"
        run_tool(*self._java, tool, "format", "-t", self._cluster_id, "-c", str(properties))

    def _started(self):
        if self._process.poll() is not None:
            raise RuntimeError(f"Kafka exited at start-up:\n{self.log()[-4000:]}")
        return "Kafka Server started" in self.log()


class KafkaCluster:
    """Three brokers, `brokers[1]` to `brokers[3]`, any one of which may fail; a context manager."""

    def __init__(self, settings=None):
        shared, cluster_id = {**CLUSTER_SETTINGS, **(settings or {})}, _new_cluster_id()
        self.brokers = {
            node: ApacheKafka({**shared, "node.id": node}, cluster_id=cluster_id)
            for node in (1, 2, 3)
        }
        voters = ",".join(f"{node}@{each.controller}" for node, each in self.brokers.items())
        for broker in self.brokers.values():
            broker.settings["controller.quorum.voters"] = voters
        self.address = ",".join(broker.address for broker in self.brokers.values())

    def __enter__(self):
        try:
            # None of them is ready until a majority runs.
            with ThreadPoolExecutor(len(self.brokers)) as threads:
                list(threads.map(ApacheKafka.start, self.brokers.values()))
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *exc_info):
        for broker in self.brokers.values():
            broker.close()


def main():
    parser = argparse.ArgumentParser(description="Run Apache Kafka on loopback until stopped.")
    parser.add_argument("--owner", type=int, metavar="PID", help="stop when this process ends")
    owner = psutil.Process(parser.parse_args().owner or os.getpid())
    if reason := why_unavailable():
        sys.exit(reason)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with contextlib.suppress(KeyboardInterrupt), ApacheKafka() as broker:
        print(f"export {BROKER_VARIABLE}={broker.address}", flush=True)
        while owner.is_running():
            time.sleep(0.5)


if __name__ == "__main__":
    main()
