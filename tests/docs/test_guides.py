"""Each guide's first example runs in a real worker, and does what its page says."""

import http.server
import json
import sqlite3
import threading
from contextlib import closing

import pytest

from faust_ext.testing import Input
from tests.docs.pages import DEPLOYING, DOCS, GUIDES, examples


@pytest.fixture
def run(request, run_app, tmp_path, monkeypatch):
    """Runs the example of the guide that the test is named after."""
    page = DOCS / "guides" / f"{request.node.name.removeprefix('test_').replace('_', '-')}.md"
    (tmp_path / "example.py").write_text(examples(page)[0])
    monkeypatch.chdir(tmp_path)
    settings = {"stream_recovery_delay": 0}
    return lambda **inputs: run_app("example", inputs, settings=settings)


def values(results, topic):
    return [record.json() for record in results.records(topic)]


def table(results, changelog):
    return {json.loads(record.key): record.json() for record in results.records(changelog)}


def test_every_guide_is_run():
    tests = {f"test_{page.stem.replace('-', '_')}" for page in GUIDES if page != DEPLOYING}
    assert tests <= globals().keys()


def test_moving_from_faust(run):
    orders = [(None, {"customer": name, "amount": 5}) for name in ("ann", "bob", "ann")]
    assert table(run(orders=orders), "shop-spent-changelog") == {"ann": 10, "bob": 5}


def test_failures(run):
    bad, good = ({"account": "a", "amount": amount} for amount in ("much", "7"))
    results = run(payments=[("a", bad), ("a", good)])
    assert (values(results, "payments-dead"), values(results, "settled")) == ([bad], [7])


def test_calling_other_systems(run, monkeypatch):
    statuses, received = [503, 429, 503, 503, 503, 503, 200], []

    class Shipments(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            received.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(statuses.pop(0))
            self.end_headers()

    with http.server.HTTPServer(("127.0.0.1", 0), Shipments) as server:
        monkeypatch.setenv("SHIPMENTS_URL", f"http://127.0.0.1:{server.server_port}")
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            results = run(orders=[("a", {"id": 1})])
        finally:
            server.shutdown()
    assert (received, values(results, "orders-dead")) == ([{"id": 1}] * 7, [])


def test_state(run):
    results = run(lines=[(None, "to be or"), (None, "not to be")])
    assert table(results, "word-count-counts-changelog") == {"to": 2, "be": 2, "or": 1, "not": 1}


def test_exactly_once(run):
    transfer = {"id": "t1", "from": "ann", "to": "bob", "amount": 5}
    with pytest.warns(UserWarning, match="transactions"):
        results = run(transfers=[(None, transfer)])
    assert table(results, "bank-balances-changelog") == {"ann": -5, "bob": 5}
    assert values(results, "receipts") == [transfer]


def test_causal_order(run):
    credit = {"account": "F", "number": 1, "after": [["E", 2]]}
    debit = {"account": "E", "number": 2, "after": []}
    results = run(legs=[Input("F", credit, partition=0), Input("E", debit, partition=0)])
    assert values(results, "posted") == ["E", "F"]


def test_sinks(run, tmp_path):
    run(orders=[("a", {"id": "a", "total": total}) for total in (1, 2)])
    with closing(sqlite3.connect(tmp_path / "orders.db")) as db:
        assert db.execute("SELECT * FROM orders").fetchall() == [("a", 2)]


def test_firehose(run):
    lines = [{"item": 1}, {"item": 2}]
    assert run(orders=[("a", {"lines": lines})]).events("orders-archive") == lines


def test_on_call(run):
    assert values(run(orders=[("a", {"id": 1})]), "enriched") == [{"id": 1, "seen": True}]
