"""examples/fx_ledger.py as its docstring says to run it, on Apache Kafka."""

import contextlib
import re
import sqlite3

import pytest

from tests.support.paths import ROOT

EXAMPLE = ROOT / "examples" / "fx_ledger.py"


class Ledger:
    def __init__(self, kafka, workers, books):
        self.workers, self.books = workers, books
        self.topic = f"{workers.group}-legs"
        self.env = {
            "FX_NAME": workers.group,
            "FX_BOOKS": books,
            "BROKER_URL": f"kafka://{kafka.address}",
            "BROKER_SESSION_TIMEOUT": 6,
            "BROKER_HEARTBEAT_INTERVAL": 0.4,
        }

    def command(self, *args):
        return self.workers.command(EXAMPLE, *args, env=self.env, timeout=120)

    def applied(self):
        if not self.books.exists():
            return 0
        with contextlib.closing(sqlite3.connect(self.books, timeout=60)) as db:
            ready = db.execute("SELECT 1 FROM sqlite_master WHERE name = 'posting'").fetchone()
            return db.execute("SELECT count(*) FROM posting").fetchone()[0] if ready else 0


@pytest.fixture
def ledger(kafka, workers, tmp_path):
    return Ledger(kafka, workers, tmp_path / "books.sqlite")


def test_no_credit_is_applied_before_its_debit_on_two_workers_through_a_kill(ledger, workers):
    first, _ = (workers.start(EXAMPLE, env=ledger.env) for _ in range(2))
    workers.wait_members(2, timeout=120)
    assert ledger.command("load", "--trades", 400).returncode == 0
    workers.wait_until(lambda: ledger.applied() >= 200)
    first.kill()
    assert ledger.applied() < 1600, "the kill came too late to prove anything"
    workers.start(EXAMPLE, env=ledger.env)
    workers.wait_committed(ledger.topic, timeout=180)
    audit = ledger.command("audit")
    assert audit.returncode == 0
    assert "1600 legs applied, 0 credits before their debit" in audit.stdout
    assert audit.stdout.count("net 0, lowest ever 0") == 4


def test_the_same_audit_fails_without_causal_order(ledger, workers):
    assert ledger.command("load", "--trades", 100).returncode == 0
    for _ in range(2):
        workers.start(EXAMPLE, env={**ledger.env, "FX_CAUSAL": "off"})
    workers.wait_committed(ledger.topic, timeout=120)
    audit = ledger.command("audit")
    assert audit.returncode == 1
    assert re.search(r"400 legs applied, [1-9]\d* credits before their debit", audit.stdout)
