"""The worker processes: starts them, lends one to a fault, and replaces those that end."""

import contextlib
import threading
import time

from benchmarks.chaos.facts import SESSION_SECONDS, SLOW_SECONDS
from tests.support.net import free_port
from tests.support.release import released_path

_WATCH_SECONDS = 0.05
_AIM_SECONDS = 3.0


class Stopped(Exception):
    """The run is being torn down."""


class Stuck(Exception):
    """The workers have stood still for so long that the run has failed. No more faults begin."""


class Fleet:
    def __init__(self, workers, plan, cluster, env, observer, stopping):
        self._workers = workers
        self._app = plan.app
        self._patience = plan.patience
        self._env = env
        self._observer = observer
        self._stopping = stopping
        self._settings = {
            "broker": cluster.url_for_workers,
            "processing_guarantee": plan.guarantee,
            "broker_session_timeout": SESSION_SECONDS,
            "broker_commit_interval": 0.5,
            "producer_linger": 0.1,
            "stream_recovery_delay": 0,
            "ext_drain_timeout": 3.0,
            "ext_slow_record_timeout": SLOW_SECONDS,
            # A few seconds of one stuck hot key fill it.
            "ext_max_buffered_records": max(40, int(plan.rate / 2)),
        }
        self._lock = threading.RLock()
        self._lent = set()
        self._guests = set()
        self._spilled = set()
        #: The workers that are running, and the port on which each gives its health.
        self.running = {}

    def start(self, *, datadir=None, guest=False, released=False):
        """A guest is not replaced, and no other fault is aimed at it."""
        app = "release" if released else self._app
        path = [released_path()] if app == "release" else []
        with self._lock:
            if self._stopping.is_set():
                raise Stopped
            port = free_port()
            worker = self._workers.start(
                f"from benchmarks.chaos.apps.{app} import app",
                settings={**self._settings, "ext_health_port": port},
                env=self._env,
                path=path,
                datadir=datadir,
            )
            log = worker.log_path.parent.name
            self._observer.note("started", pid=worker.pid, log=log, released=released)
            self.running[worker] = port
            if guest:
                self._guests.add(worker)
        return worker

    def watch(self):
        while not self._stopping.wait(_WATCH_SECONDS):
            for worker in list(self.running):
                if worker not in self._spilled and _bytes_on_disk(worker) and is_ready(worker):
                    self._spilled.add(worker)
                    self._observer.note("spilled", pid=worker.pid)
                if not worker.running:
                    self._observer.note("exited", pid=worker.pid, code=worker.process.returncode)
                    with self._lock:
                        del self.running[worker]
                    if worker not in self._guests:
                        self.start(datadir=worker.datadir)

    def pause(self, seconds):
        if self._stopping.wait(seconds):
            raise Stopped

    def wait(self, condition, seconds, interval=_WATCH_SECONDS):
        """Whether the condition came true in time."""
        deadline = time.monotonic() + seconds
        while not condition():
            if time.monotonic() > deadline:
                return False
            self.pause(interval)
        return True

    def raise_if_stuck(self):
        if self._observer.still_for() > self._patience:
            raise Stuck

    @contextlib.contextmanager
    def victim(self, fault):
        """A worker that has started up and that no other fault has."""
        if fault.at_spill:
            self.wait(lambda: any(map(_bytes_on_disk, list(self.running))), _AIM_SECONDS)
        while (worker := self._lend(fault)) is None:
            self.raise_if_stuck()
            self.pause(0.2)
        try:
            yield worker
        finally:
            self._lent.discard(worker)

    def _lend(self, fault):
        with self._lock:
            taken = self._lent | self._guests
            free = [w for w in self.running if w not in taken and w.running and is_ready(w)]
            if not free:
                return None
            worker = (
                max(free, key=_bytes_on_disk) if fault.at_spill else free[fault.pick % len(free)]
            )
            self._lent.add(worker)
            return worker


def client_id(pid):
    """By which the proxies know a worker. The apps set it."""
    return f"worker-{pid}."


def is_ready(worker):
    with worker.log_path.open(errors="replace") as log:
        return any("[^Worker]: Ready" in line for line in log)


def _bytes_on_disk(worker):
    with contextlib.suppress(FileNotFoundError):
        return sum(path.stat().st_size for path in worker.datadir.glob("*/ext-spill-*"))
    return 0
