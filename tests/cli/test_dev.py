import json
import socket
import subprocess
import sys

import psutil

from tests.cli.commands import Ext
from tests.support.net import free_port
from tests.support.paths import ROOT
from tests.support.pids import has_ended
from tests.support.wait import wait_until

ORDERS = ROOT / "examples" / "orders.py"

SCRIPT = """
import faust, faust_ext
shop = faust.App(
    "shop", broker="kafka://127.0.0.1:1", web_bind="127.0.0.2", processing_guarantee="exactly_once"
)
@faust_ext.install(shop).agent(shop.topic("in"))
async def work(stream):
    async for value in stream:
        pass
if __name__ == "__main__":
    shop.main()
"""


def test_the_orders_example_runs_unchanged(embedded, workers, tmp_path):
    orders = [{"order": n, "customer": f"customer-{n % 50}"} for n in range(500)]
    (path := tmp_path / "orders.jsonl").write_text("\n".join(map(json.dumps, orders)))
    ext = Ext(workers, ORDERS, env={"BROKER_URL": f"kafka://{embedded.address}"}, timeout=180)
    dev = ["dev", "--input", path, "--key", "customer", "--output", tmp_path, "--exit-when-done"]
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "--port" in ext.refusal(*dev, "--port", taken.getsockname()[1])
    assert "The agents read ['orders']" in ext.refusal(*dev, "--topic", "order")
    assert ext(*dev, "--port", free_port()).endswith("Firehose accepted 500 records.\n")
    lines = (tmp_path / "orders-archive.jsonl").read_text().splitlines()
    delivered = sorted(map(json.loads, lines), key=lambda order: order["order"])
    assert delivered == [{**order, "enriched": True} for order in orders]
    assert embedded.admin.list_topics(timeout=60).topics == {}


def test_it_listens_on_loopback_only_and_its_worker_does_not_outlive_it(tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)
    port = free_port()
    command = [sys.executable, "script.py", "ext", "dev", f"--port={port}"]
    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE, text=True) as dev:
        try:
            assert any("cannot give exactly-once" in line for line in dev.stdout)
            assert "The app is running" in next(dev.stdout)
            parent = psutil.Process(dev.pid)
            (worker,) = parent.children()
            sockets = parent.net_connections() + worker.net_connections()
        finally:
            dev.kill()
    listening = [each.laddr for each in sockets if each.status == psutil.CONN_LISTEN]
    assert ("127.0.0.1", port) in listening
    assert {address.ip for address in listening} == {"127.0.0.1"}
    wait_until(lambda: has_ended(worker.pid))
