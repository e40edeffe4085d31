"""Runs `faust -A app ext ...` and talks to a worker's pages."""

import json
import urllib.error
import urllib.request

BARE_APP = """
from tests.support.app import TOPIC, faust_ext, make_app
app = make_app()
@faust_ext.install(app).agent(app.topic(TOPIC), name="work")
async def work(stream):
    async for value in stream:
        pass
"""


class Ext:
    def __init__(self, workers, app=BARE_APP, **launch):
        self._workers, self._app, self._launch = workers, app, launch

    def run(self, *args, **launch):
        return self._workers.command(self._app, "ext", *args, **{**self._launch, **launch})

    def __call__(self, *args, **launch):
        done = self.run(*args, **launch)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def json(self, *args):
        return json.loads(self(*args, "--json"))

    def refusal(self, *args, code=1, **launch):
        done = self.run(*args, **launch)
        assert done.returncode == code, done.stdout + done.stderr
        assert "Traceback" not in done.stderr, done.stderr
        return done.stderr


def fetch(url, *, token=None, method="GET"):
    """(status code, text); the code is None if nothing listens."""
    headers = {"Authorization": f"Bearer {token}"} if token else {}
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    try:
        with opener.open(urllib.request.Request(url, None, headers, method=method), None, 30) as r:
            return r.status, r.read().decode()
    except urllib.error.HTTPError as error:
        with error:
            return error.code, error.read().decode()
    except OSError:
        return None, ""


def wait_status(workers, worker, condition, token=None):
    """The first of the worker's reports that meets the condition."""
    last = None

    def met():
        nonlocal last
        code, last = fetch(f"{worker.url}/ext/status", token=token)
        return code == 200 and condition(status := json.loads(last)) and status

    return workers.wait_until(met, 90, lambda: f"another status than {last}")


def states(status):
    return sorted(row["state"] for row in status["keys"])


def headers(topic, partition=0, version=1):
    """Those of a dead letter that came from there."""
    facts = {"version": version, "topic": topic, "partition": partition}
    return {f"faust-ext-{name}": str(fact).encode() for name, fact in facts.items()}
