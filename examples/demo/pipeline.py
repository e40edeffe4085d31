"""Run a worker on the embedded broker, and feed it until it has committed every record."""

import asyncio
import contextlib
import json
import os
import subprocess
import sys
import time

from aiokafka import AIOKafkaProducer
from confluent_kafka import Consumer, TopicPartition

from faust_ext.loading.load import Pace, load

GROUP, TOPIC, STREAM = "demo", "records", "archive"
TIMEOUT_SECONDS = 60
STOP_SECONDS = 15


class WorkerFailed(Exception):
    pass


class Worker:
    """A `faust worker` process that does not outlive its `with` block."""

    def __init__(self, app, directory, broker, aws):
        self._log = directory / "worker.log"
        # Faust's variables would beat the demo's settings, and point it at a real broker.
        kept = ("PATH", "HOME", "LANG", "TMPDIR", "PYTHONPATH", "LD_LIBRARY_PATH")
        env = {name: os.environ[name] for name in kept if name in os.environ}
        faust = [sys.executable, "-m", "faust", "-A", app.stem, f"--datadir={directory / 'data'}"]
        with self._log.open("w") as log:
            self.process = subprocess.Popen(
                [*faust, "-l", "info", "worker", "--without-web"],
                cwd=app.parent,
                env={**env, **aws.env, "DEMO_SETTINGS": json.dumps(broker.faust_settings)},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )

    def __enter__(self):
        return self

    def __exit__(self, *exc_info):
        self.process.kill()
        self.process.wait()

    def log(self):
        return self._log.read_text(errors="replace")

    def failure(self, what):
        tail = "\n".join(self.log().splitlines()[-40:])
        return WorkerFailed(f"The worker {what}. Its log ends:\n{tail}")

    def check(self, last_progress):
        if (code := self.process.poll()) is not None:
            raise self.failure(f"exited with code {code}")
        if time.monotonic() - last_progress > TIMEOUT_SECONDS:
            raise self.failure(f"got no further for {TIMEOUT_SECONDS} s")

    async def ready(self):
        began = time.monotonic()
        while "[^Worker]: Ready" not in self.log():
            self.check(began)
            await asyncio.sleep(0.05)

    def stop(self):
        self.process.terminate()
        try:
            if code := self.process.wait(STOP_SECONDS):
                raise self.failure(f"exited with code {code} when asked to stop")
        except subprocess.TimeoutExpired:
            raise self.failure(f"did not stop within {STOP_SECONDS} s") from None


class Progress:
    """One line that redraws itself on a terminal; elsewhere, a line every two seconds."""

    def __init__(self, total):
        self.total = total
        self.sent = self.done = 0
        self._terminal = sys.stdout.isatty()
        self._next = 0.0

    def on_loaded(self, loaded):
        self.sent = loaded.records
        self.show()

    def show(self, *, last=False):
        if not last and time.monotonic() < self._next:
            return
        self._next = time.monotonic() + (0.1 if self._terminal else 2)
        bar = "#" * (30 * self.done // self.total)
        text = f"[{bar:.<30}] {self.sent:,} sent, {self.done:,} of {self.total:,} committed"
        print(text, end="\r" if self._terminal and not last else "\n", flush=True)


async def feed(lines, total, broker, worker):
    """Return the seconds from the first record sent to the last one committed."""
    progress = Progress(total)
    partitions = [TopicPartition(TOPIC, number) for number in range(broker.DEFAULT_PARTITIONS)]
    config = {"bootstrap.servers": broker.address, "group.id": GROUP, "log_level": 2}
    await worker.ready()
    began = last_progress = time.monotonic()

    async def committed():
        nonlocal last_progress
        found = await asyncio.to_thread(observer.committed, partitions, TIMEOUT_SECONDS)
        offsets = {tp.partition: max(tp.offset, 0) for tp in found}
        if sum(offsets.values()) > progress.done:
            progress.done, last_progress = sum(offsets.values()), time.monotonic()
        progress.show()
        worker.check(last_progress)
        return offsets

    pace = Pace(committed, max_bytes=broker.SAFE_BYTES_AHEAD)
    producer = AIOKafkaProducer(
        bootstrap_servers=broker.address, linger_ms=5, max_batch_size=256 * 1024
    )
    with contextlib.closing(Consumer(config)) as observer:
        async with producer:
            loaded = await load(lines, producer, TOPIC, pace=pace, on_progress=progress.on_loaded)
        while not loaded.end_offsets.items() <= (await committed()).items():
            await asyncio.sleep(0.05)
    progress.show(last=True)
    return time.monotonic() - began
