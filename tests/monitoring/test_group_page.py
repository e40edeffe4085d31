"""The view of a group of real workers: stuck, frozen, older, and without a web server."""

import functools
import json
import signal
import time

import pytest

from tests.cli.commands import Ext, fetch
from tests.monitoring.browser import chromium, needs_chromium, text_of
from tests.support.net import free_port
from tests.support.release import released_path, why_no_history
from tests.support.wait import wait_until

TOKEN = "open sesame"
MARKUP = "<img src=x onerror=\"document.title='run'\"><b>secret</b>"
BACKLOG = 600

APP = """
from tests.support.app import TOPIC, faust_ext, make_app
# The long session keeps a frozen worker in the group.
app = make_app(
    ext_status_token="open sesame", broker_session_timeout=80, ext_max_buffered_records=200
)
retry = faust_ext.Retry(attempts=1, initial=600, maximum=600)
@faust_ext.install(app).agent(app.topic(TOPIC), name="work", retry=retry)
async def work(stream):
    async for value in stream:
        if "error" in value:
            raise ValueError(value["error"])
"""


def group_of(worker, token=None, query=""):
    code, text = fetch(f"{worker.url}/ext/group{query}", token=token)
    return json.loads(text) if code == 200 else {"workers": [], "figures": {}}


def name_of(worker):
    return f"127.0.0.1:{worker.web_port}"


def check_json(parked, viewer, topic):
    group = group_of(viewer, TOKEN)
    by_url = {worker["url"]: worker for worker in group["workers"]}
    assert (group["status"], group["own"]["health"]["status"]) == ("degraded", "ok")
    assert [url for url, worker in by_url.items() if worker["this"]] == [viewer.url]
    assert sorted(worker["partitions"][topic] for worker in by_url.values()) == [[0], [1], [2]]
    assert [key["key"] for key in by_url[parked.url]["keys"]] == [MARKUP]
    assert group["notes"][0].startswith("The group is idle, not short of capacity")
    # That worker shows its keys to anyone, but this one does not.
    assert "secret" in fetch(f"{parked.url}/ext/status")[1]
    wait_until(lambda: group_of(viewer)["figures"]["parked"] == 1)
    assert "secret" not in fetch(f"{viewer.url}/ext/group")[1]
    assert fetch(f"{viewer.url}/ext/group", token="wrong")[0] == 403
    metrics = fetch(f"{parked.url}/ext/metrics")[1].splitlines()
    values = {line.partition("{")[0]: line.split()[-1] for line in metrics}
    assert float(values["faust_ext_blocked_records"]) == BACKLOG + 1
    assert float(values["faust_ext_runnable_records"]) == 0


def check_commands(ext, parked, frozen, topic, number):
    plain = ext("status")
    (line,) = [line for line in plain.splitlines() if line.split()[:2] == [topic, str(number)]]
    assert line.split()[5:7] == [str(BACKLOG + 1), name_of(parked)]
    assert line.endswith("held by a stuck key")
    assert plain.count("held by a stuck key") == 1
    assert "more workers would not run" in plain

    live = ext("status", "--all", "--timeout", 2).splitlines()
    rows = {line.split()[0]: line.split()[1:] for line in live if line.startswith("127.")}
    assert len(rows) == 3
    assert rows[name_of(parked)][:6] == ["degraded", "0.0", "0", *[str(BACKLOG + 1)] * 2, "1"]
    assert rows[name_of(frozen)][:2] == ["no", "answer"]
    assert any(line.startswith("parked") and MARKUP in line for line in live)


@needs_chromium
def test_any_worker_shows_the_whole_group_although_one_is_frozen(kafka, workers, tmp_path):
    topic = kafka.create_topic(partitions=3)
    # Nothing listens at this proxy, so a worker that used it would reach no peer.
    env = {"http_proxy": f"http://127.0.0.1:{free_port()}", "no_proxy": "", "NO_PROXY": ""}
    parked, viewer, frozen = (
        workers.start(APP, topic=topic, web=True, env=env, settings=settings)
        for settings in ({"ext_status_details": True}, {"web_in_thread": True}, {})
    )
    with chromium(tmp_path) as browser:
        text = functools.partial(text_of, browser)

        def row_of(worker):
            rows = text("#workers").split("127.0.0.1:")
            return next((row for row in rows if row.startswith(str(worker.web_port))), "")

        def settled():
            found = group_of(viewer)["workers"]
            shares = ((w, w["partitions"].get(topic, ())) for w in found)
            ready = [w for w, share in shares if w["state"] == "ok" and len(share) == 1]
            return len(ready) == 3 and {w["url"]: w["partitions"][topic] for w in ready}

        workers.wait_members(3)
        (number,) = workers.wait_until(settled)[parked.url]
        browser.get(f"{viewer.url}/ext/")
        wait_until(lambda: text("#health") == "ok")
        assert text("#keys") == "None. Every key is moving."
        well = group_of(viewer)
        # As with a paused agent or a sink that is down, with records waiting and without.
        for blocked, wanted in (7, "a lag of 7 is blocked"), (0, "may be held up"):
            held = {
                **well,
                "status": "degraded",
                "figures": {**well["figures"], "blocked": blocked},
            }
            draw = "drawKeys(arguments[0]); return document.querySelector('#keys').innerText"
            assert wanted in browser.execute_script(draw, held)

        behind = [(MARKUP, {}, number)] * BACKLOG
        kafka.produce(topic, [(MARKUP, {"error": MARKUP}, number), *behind, ("other", {}, number)])

        def is_idle():
            figures = group_of(viewer, TOKEN)["figures"]
            return (figures["lag"], figures["blocked"], figures["rate"]) == (*[BACKLOG + 1] * 2, 0)

        workers.wait_until(is_idle)
        check_json(parked, viewer, topic)
        wait_until(lambda: "idle, not short of capacity" in text("#reasons"))
        assert (text("#health"), text("#own-health")) == ("degraded", "ok")
        assert name_of(parked) in text("#keys")
        assert "secret" not in text("body")

        frozen.signal(signal.SIGSTOP)
        browser.get(f"{viewer.url}/ext/#token={TOKEN}")
        slowest = 0

        def is_silent():
            nonlocal slowest
            began = time.monotonic()
            states = {w["url"]: w["state"] for w in group_of(viewer, TOKEN, "?wait=0")["workers"]}
            slowest = max(slowest, time.monotonic() - began)
            return states[frozen.url] == "no answer"

        wait_until(is_silent)
        assert slowest < 1.5, "a request has waited out the frozen worker's two seconds"
        wait_until(lambda: "no answer" in row_of(frozen) and MARKUP in text("#keys"))
        assert f"{topic}[" in row_of(frozen)
        assert "degraded" in row_of(parked)
        assert "2 of 3" in text("#totals")
        assert "leave out 1 worker" in text("#reasons")
        assert f"ValueError: {MARKUP}" in text("#keys")
        assert browser.find_elements("css selector", "main img, #keys b") == []
        assert browser.title.endswith(": degraded")
        probe = json.loads(fetch(f"{viewer.url}/ext/ready")[1])
        assert (probe["ready"], probe["status"], probe["reasons"]) == (True, "ok", [])
        check_commands(Ext(workers, APP, topic=topic), parked, frozen, topic, number)

        frozen.signal(signal.SIGCONT)
        wait_until(lambda: "3 of 3" in text("#totals"))
        browser.find_element("link text", name_of(parked)).click()
        wait_until(lambda: text("#own-name") == name_of(parked))
        assert browser.current_url.startswith(f"{parked.url}/ext/#token=")
        assert browser.get_log("browser") == []
    assert viewer.stop() == 0
    assert "Traceback" not in viewer.log()


def test_a_worker_of_0_1_0_is_shown_and_one_without_pages_is_not_asked(kafka, workers):
    if reason := why_no_history():
        pytest.skip(reason)
    topic = kafka.create_topic(partitions=3)
    kafka.produce(topic, [(f"key{n}", {"error": "bad"}, n) for n in range(3)])
    viewer = workers.start(APP, topic=topic, web=True)
    released = workers.start(APP, topic=topic, web=True, path=[released_path()])
    # Were it asked at the address that Faust advertises for it, the viewer would answer.
    workers.start(APP, topic=topic, settings={"web_port": viewer.web_port})

    def settled():
        found = {worker["url"]: worker for worker in group_of(viewer, TOKEN)["workers"]}
        shares = [len(worker["partitions"].get(topic, ())) for worker in found.values()]
        keys = sum(key["state"] == "parked" for each in found.values() for key in each["keys"])
        return shares == [1, 1, 1] and keys == 2 and found

    found = workers.wait_until(settled)
    assert "member" not in json.loads(fetch(f"{released.url}/ext/status")[1])
    old = found[released.url]
    assert [key["key"] for key in old["keys"]] == [f"key{old['partitions'][topic][0]}"]
    assert (old["figures"]["lag"], old["figures"]["blocked"]) == (1, 1)
    assert found[None]["state"] == "unknown"
    assert found[None]["reasons"] == ["It serves no status page"]
    owners = [row["owner"] for row in Ext(workers, APP, topic=topic).json("status")["partitions"]]
    assert {owner["url"] for owner in owners} == {viewer.url, released.url, None}
