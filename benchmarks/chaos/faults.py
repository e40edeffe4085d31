"""Carries faults out. Each has a thread of its own, so they overlap."""

import contextlib
import json
import signal
import threading
import time

from benchmarks.chaos.facts import SESSION_SECONDS
from benchmarks.chaos.fleet import Stuck, client_id, is_ready
from benchmarks.chaos.plan import HOT_KEYS
from tests.support.proxy import FETCH, HEARTBEAT, PRODUCE

#: After this, a worker that should have exited is killed. The checker then calls it a zombie.
_EXIT_SECONDS = 45
_START_SECONDS = 90
_REQUESTS = {"produce": PRODUCE, "fetch": FETCH, "heartbeat": HEARTBEAT}


class Dealer:
    def __init__(self, directory, plan, fleet, cluster, double, observer):
        self._path = directory / "afflictions.json"
        self._journals = directory / "journal"
        self._plan = plan
        self._fleet = fleet
        self._cluster = cluster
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
            "old release": self._join_an_old_release,
            "fatal": self._raise_a_fatal_error,
            "poison": self._note_a_poison,
            "broker killed": self._kill_a_broker,
            "broker frozen": self._freeze_a_broker,
            "brokers rolled": self._roll_the_brokers,
            "silence": self._silence,
            "cut off": self._cut_off,
            "failing key": self._stick_a_key,
            "hanging key": self._stick_a_key,
            "slow thread": self._slow_a_thread,
            "outage": self._stop_a_dependency,
        }
        try:
            self._fleet.raise_if_stuck()
            actions.get(fault.kind, self._upset_firehose)(fault)
        except Stuck:
            self._observer.note("undealt", kind=fault.kind)

    @contextlib.contextmanager
    def _noted(self, kind, **details):
        began = time.monotonic()
        yield
        self._observer.note("fault", kind=kind, began=began, **details)

    @contextlib.contextmanager
    def _turn_at(self, subject):
        with self._locks.setdefault(subject, threading.Lock()):
            self._fleet.raise_if_stuck()
            yield

    @contextlib.contextmanager
    def _afflicted(self, subject, affliction):
        self._change(lambda: self._afflictions.update({subject: affliction}))
        yield
        self._change(lambda: self._afflictions.pop(subject))

    def _change(self, how):
        with self._changing:
            how()
            draft = self._path.with_suffix(".draft")
            draft.write_text(json.dumps(self._afflictions))
            draft.replace(self._path)

    def _end(self, worker, how, **details):
        with self._noted(how, pid=worker.pid, **details):
            worker.signal(signal.SIGKILL if how == "kill" else signal.SIGTERM)
            if not self._fleet.wait(lambda: not worker.running, _EXIT_SECONDS):
                worker.kill()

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
        with self._turn_at("guest"), self._noted(fault.kind):
            worker = self._fleet.start(guest=True, released=fault.kind == "old release")
            self._fleet.wait(lambda: is_ready(worker) or not worker.running, _START_SECONDS)
            self._fleet.pause(fault.seconds)
            if worker.running:
                self._end(worker, fault.variant, extra=True)

    def _join_an_old_release(self, fault):
        """It is spared the faults that it is known to fail under."""
        with self._turn_at("brokers"), self._turn_at("threads"):
            self._join(fault)

    def _raise_a_fatal_error(self, fault):
        agent, error = fault.variant.split()
        with self._fleet.victim(fault) as worker:
            with (
                self._noted("fatal", pid=worker.pid, variant=fault.variant),
                self._afflicted(f"{agent} in {worker.pid}", error),
            ):
                exited = self._fleet.wait(lambda: not worker.running, _EXIT_SECONDS)
            if not exited:  # a zombie, or else that agent got no record to raise it on
                self._end(worker, "kill", extra=True)

    def _note_a_poison(self, fault):
        """The record itself is part of the input."""
        self._observer.note("fault", kind="poison", began=time.monotonic(), variant=fault.variant)

    def _broker(self, fault):
        return self._cluster.brokers[fault.pick % len(self._cluster.brokers)]

    def _await_replicas(self):
        self._fleet.wait(self._cluster.is_in_sync, _START_SECONDS, interval=1.0)

    def _kill_a_broker(self, fault):
        with self._turn_at("brokers"), self._noted(fault.kind):
            self._broker(fault).stop(kill=True)
            self._fleet.pause(fault.seconds)
            self._broker(fault).start()
            self._await_replicas()

    def _freeze_a_broker(self, fault):
        with self._turn_at("brokers"), self._noted(fault.kind):
            with self._broker(fault).frozen():
                self._fleet.pause(fault.seconds)
            self._await_replicas()

    def _roll_the_brokers(self, fault):
        with self._turn_at("brokers"), self._noted(fault.kind):
            for broker in self._cluster.brokers:
                broker.restart()
                self._await_replicas()

    def _silence(self, fault):
        """A connection stays silent until its worker gives it up."""
        with (
            self._fleet.victim(fault) as worker,
            self._noted("silence", pid=worker.pid, variant=fault.variant),
        ):
            api, client = _REQUESTS[fault.variant], client_id(worker.pid)

            def found():
                return [c for p in self._cluster.proxies for c in p.connections_of(client, api)]

            self._fleet.wait(lambda: found() or not worker.running, SESSION_SECONDS)
            for connection in found():
                connection.silent = True

    def _cut_off(self, fault):
        with self._fleet.victim(fault) as worker, self._noted("cut off", pid=worker.pid):
            for proxy in self._cluster.proxies:
                proxy.cut_off.add(client_id(worker.pid))
            self._fleet.pause(fault.seconds)
            for proxy in self._cluster.proxies:
                proxy.cut_off.remove(client_id(worker.pid))

    def _stick_a_key(self, fault):
        subject = f"{fault.variant} on k{fault.pick % HOT_KEYS}"
        with (
            self._turn_at(subject),
            self._noted(fault.kind, variant=subject),
            self._afflicted(subject, fault.kind),
        ):
            if fault.after_failure:
                self._await_failure()
            self._fleet.pause(fault.seconds)

    def _slow_a_thread(self, fault):
        with self._turn_at("threads"):
            self._stick_a_key(fault)

    def _stop_a_dependency(self, fault):
        with (
            self._turn_at(fault.variant),
            self._noted("outage", variant=fault.variant),
            self._afflicted(fault.variant, "outage"),
        ):
            self._fleet.pause(fault.seconds)

    def _upset_firehose(self, fault):
        double = self._double
        with self._turn_at("firehose"), self._noted(fault.kind, variant=fault.variant):
            if fault.kind == "throttle":
                double.throttle(records_per_second=self._plan.rate / 3)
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
