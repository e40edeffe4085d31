"""Carries faults out. Each has a thread of its own, so they overlap."""

import contextlib
import json
import signal
import threading
import time

from benchmarks.chaos.fleet import is_ready
from benchmarks.chaos.plan import HOT_KEYS

#: After this, a worker that should have exited is killed. The checker then calls it a zombie.
_EXIT_SECONDS = 45
_START_SECONDS = 90


class Dealer:
    def __init__(self, directory, plan, fleet, broker, double, observer):
        self._path = directory / "afflictions.json"
        self._journals = directory / "journal"
        self._plan = plan
        self._fleet = fleet
        self._broker = broker
        self._double = double
        self._observer = observer
        self._afflictions = {}
        self._changing = threading.Lock()
        self._locks = {}
        self._path.write_text("{}")

    def deal(self, fault):
        actions = {
            "kill": self._end_a_worker,
            "term": self._end_a_worker,
            "freeze": self._freeze,
            "join": self._join,
            "broker": self._restart_the_broker,
            "fatal": self._raise_a_fatal_error,
            "failing key": self._stick_a_key,
            "hanging key": self._stick_a_key,
        }
        actions.get(fault.kind, self._upset_firehose)(fault)

    @contextlib.contextmanager
    def _noted(self, kind, **details):
        began = time.monotonic()
        yield
        self._observer.note("fault", kind=kind, began=began, **details)

    def _turn_at(self, subject):
        return self._locks.setdefault(subject, threading.Lock())

    def _afflict(self, subject, affliction):
        with self._changing:
            if affliction is None:
                del self._afflictions[subject]
            else:
                self._afflictions[subject] = affliction
            draft = self._path.with_suffix(".draft")
            draft.write_text(json.dumps(self._afflictions))
            draft.replace(self._path)

    def _await_exit(self, worker):
        if not self._fleet.wait(lambda: not worker.running, _EXIT_SECONDS):
            worker.kill()

    def _end(self, worker, how, **details):
        with self._noted(how, pid=worker.pid, **details):
            worker.signal(signal.SIGKILL if how == "kill" else signal.SIGTERM)
            self._await_exit(worker)

    def _await_failure(self):
        def failed():
            return any("\nfailed " in each.read_text() for each in self._journals.iterdir())

        self._fleet.wait(failed, _START_SECONDS)

    def _end_a_worker(self, fault):
        if fault.after_failure:
            self._await_failure()
            self._fleet.pause(fault.seconds)
        with self._fleet.victim(fault) as worker:
            self._end(worker, fault.kind)

    def _freeze(self, fault):
        with self._fleet.victim(fault) as worker, self._noted("freeze", pid=worker.pid):
            worker.signal(signal.SIGSTOP)
            self._fleet.pause(fault.seconds)
            worker.signal(signal.SIGCONT)

    def _join(self, fault):
        with self._turn_at("guest"):
            # Not while the broker is down, when Faust would only exit.
            with self._turn_at("broker"), self._noted("join"):
                worker = self._fleet.start(guest=True)
                self._fleet.wait(lambda: is_ready(worker) or not worker.running, _START_SECONDS)
            self._fleet.pause(fault.seconds)
            if worker.running:
                self._end(worker, fault.variant, extra=True)

    def _restart_the_broker(self, fault):
        with self._turn_at("broker"), self._noted("broker", variant=fault.variant):
            self._fleet.broker_is_up = False
            self._broker.stop(kill=fault.variant == "kill")
            self._fleet.pause(fault.seconds)
            self._broker.start()
            self._fleet.broker_is_up = True

    def _raise_a_fatal_error(self, fault):
        agent, error = fault.variant.split()
        with self._fleet.victim(fault) as worker:
            with self._noted("fatal", pid=worker.pid, variant=fault.variant):
                subject = f"{agent} in {worker.pid}"
                self._afflict(subject, error)
                exited = self._fleet.wait(lambda: not worker.running, _EXIT_SECONDS)
                self._afflict(subject, None)
            if not exited:  # a zombie, or else that agent got no record to raise it on
                self._end(worker, "kill", extra=True)

    def _stick_a_key(self, fault):
        subject = f"{fault.variant} on k{fault.pick % HOT_KEYS}"
        with self._turn_at(subject), self._noted(fault.kind, variant=subject):
            self._afflict(subject, fault.kind)
            if fault.after_failure:
                self._await_failure()
            self._fleet.pause(fault.seconds)
            self._afflict(subject, None)

    def _upset_firehose(self, fault):
        double = self._double
        with self._turn_at("firehose"), self._noted(fault.kind, variant=fault.variant):
            if fault.kind == "throttle":
                double.throttle(records_per_second=self._plan.rate / 2)
            elif fault.kind == "malformed":
                double.answer_malformed(fault.variant)
            elif fault.kind == "lost reply":
                double.accept_and_drop()
            elif fault.variant == "calls":
                double.fail_calls()
            else:
                double.fail_entries(every=3)
            self._fleet.pause(fault.seconds)
            double.heal()
