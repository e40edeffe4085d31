"""A run whose workers are stuck deals no more faults, so that it ends and can be judged."""

import contextlib
import json
import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

from benchmarks.chaos.faults import Dealer
from benchmarks.chaos.fleet import Fleet
from benchmarks.chaos.observer import Observer
from benchmarks.chaos.plan import Fault, Plan

PATIENCE = 1.0


@pytest.fixture
def deal(tmp_path):
    """Deals faults at once to a fleet with no workers, and returns what was written down."""

    def deal(*faults):
        plan = Plan("real", 1, 1, 1, list(faults), patience=PATIENCE)
        cluster, stopping = SimpleNamespace(url_for_workers=""), threading.Event()
        with contextlib.closing(Observer(tmp_path)) as observer, ThreadPoolExecutor() as threads:
            fleet = Fleet(None, plan, cluster, {}, observer, stopping)
            dealer = Dealer(tmp_path, plan, fleet, cluster, None, observer)
            try:
                list(threads.map(dealer.deal, faults, timeout=60))
            finally:
                stopping.set()
        lines = (tmp_path / "observed.jsonl").read_text().splitlines()
        return [json.loads(line)["event"] for line in lines]

    return deal


def test_a_fault_stops_waiting_for_a_worker_that_never_starts(deal):
    assert deal(Fault(0, "kill")) == ["undealt"]


def test_a_fault_that_queued_behind_another_does_not_begin(deal):
    outage = Fault(0, "outage", 2 * PATIENCE, "database")
    assert deal(outage, outage).count("undealt") >= 1
