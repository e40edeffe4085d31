"""The order pipeline, with real PostgreSQL and its rate-limited HTTP service."""

import subprocess
import sys
import time

import pytest

from tests.cli.commands import fetch, wait_status
from tests.support.net import free_port
from tests.support.paths import ROOT
from tests.support.wait import wait_until

STALL = 4
ORDERS = 1200
#: The example as it is, with a stall time-out that a test can wait for.
APP = f"from order_pipeline import app\napp.conf.ext_stall_timeout = {STALL}\n"


@pytest.fixture
def launch(request, kafka, workers, postgres):
    """What the example's commands need. The parameter is the tax service's limit."""
    port = free_port()
    script = ROOT / "examples" / "tax_service.py"
    command = [sys.executable, script, f"--port={port}", f"--limit={request.param}"]
    env = {"BROKER_URL": f"kafka://{kafka.address}", "ORDERS_NAME": workers.group}
    env |= {"TAX_URL": f"http://127.0.0.1:{port}/tax", **postgres.env}
    with subprocess.Popen(command) as service:
        try:
            wait_until(lambda: fetch(f"{env['TAX_URL']}?cents=5")[0] == 200)
            yield {"env": env, "path": [ROOT / "examples"]}
        finally:
            service.kill()


def load(workers, launch, count):
    done = workers.command(APP, "load", "--orders", count, **launch)
    assert done.returncode == 0, done.stderr


def check_rows(postgres, count):
    """Every order is there and right, and each customer's were stored in order."""
    rows = "SELECT customer, number, cents, tax FROM orders ORDER BY customer, stored_at"
    right = [(f"customer-{n % 200}", n, 100 + n, (100 + n) // 5) for n in range(count)]
    assert sorted(postgres.query(rows), key=lambda row: row[0]) == sorted(right)


def flow(status):
    return status["agents"][0]["stages"][0]["flow"]


@pytest.mark.parametrize("launch", [60], indirect=True)
def test_it_rides_out_a_stop_of_the_database(kafka, workers, postgres, launch):
    load(workers, launch, ORDERS)
    worker = workers.start(APP, web=True, **launch)
    workers.wait_until(lambda: postgres.query("SELECT count(*) FROM orders")[0][0] > 100)

    postgres.stop()
    status = wait_status(workers, worker, lambda s: flow(s)["outage_seconds"] > 4 * STALL)
    assert status["health"]["status"] == "degraded"
    assert "waiting out an outage" in " ".join(status["health"]["reasons"])
    assert flow(status)["attempts"]["outage"] < 60
    postgres.start()
    back = time.time()

    workers.wait_committed(f"{workers.group}-orders", timeout=90)
    check_rows(postgres, ORDERS)
    assert kafka.read(f"{workers.group}-dead") == []
    # Within a few seconds it runs near its limit of 50 a second again.
    stored = postgres.query("SELECT extract(epoch FROM stored_at)::float FROM orders")
    seconds = [int(at - back) for (at,) in stored if at > back]
    assert max(seconds.count(second) for second in range(7)) >= 40
    wait_status(workers, worker, lambda status: status["health"]["status"] == "ok")
    assert worker.stop() == 0


@pytest.mark.parametrize("launch", [25], indirect=True)
def test_only_the_bad_order_is_given_up_when_the_service_allows_less_than_it_said(
    kafka, workers, postgres, launch
):
    load(workers, launch, 250)
    topic = f"{workers.group}-orders"
    kafka.produce(topic, [("customer-1", {"number": -1, "customer": "customer-1", "cents": 0})])
    worker = workers.start(APP, web=True, **launch).wait_ready()
    wait_status(workers, worker, lambda status: flow(status)["throttled_rate"])
    workers.wait_committed(topic, timeout=90)
    check_rows(postgres, 250)
    assert [record.json["number"] for record in kafka.read(f"{workers.group}-dead")] == [-1]
    assert worker.stop() == 0
    assert "CheckViolationError" in worker.log().partition("Gave up on offset")[2]
