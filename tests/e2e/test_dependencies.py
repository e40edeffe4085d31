"""Groups of real workers whose dependency is down, or has a limit."""

import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.cli.commands import fetch, wait_status
from tests.e2e.apps import HEAD, REPORT, numbered, wait_reason
from tests.monitoring.browser import chromium, needs_chromium
from tests.support.promises import check_lane_order, check_nothing_lost
from tests.support.wait import wait_until

STALL = 2
APP = (
    HEAD
    + REPORT
    + """
@ext.agent(topic, name="work", **OPTIONS)
async def work(stream):
    async for value in stream:
        with handling():
            if flag("down"):
                raise ConnectionRefusedError("no database")
"""
)


def launch(topic, options):
    settings = {"ext_stall_timeout": STALL, "ext_max_buffered_records": 500}
    return {"topic": topic, "settings": settings, "env": {"OPTIONS": f"dict({options})"}}


@pytest.mark.parametrize("policy", ["'park'", "DeadLetter(TOPIC + '-dead')"])
def test_without_outage_each_of_three_workers_exits_at_most_once(kafka, workers, policy):
    topic = kafka.create_topic(partitions=3)
    options = launch(topic, f"retry=Retry(attempts=1, maximum=1), on_failure={policy}")
    fleet = [workers.start(APP, **options) for _ in range(3)]
    workers.wait_members(3)
    workers.set_flag("down")
    records = kafka.produce(topic, numbered(1200, 600))
    exits = [0, 0, 0]

    def supervise_until_all_stay():
        for number, worker in enumerate(fleet):
            if not worker.running:
                assert worker.wait() == 70
                exits[number] += 1
                fleet[number] = workers.start(APP, **options)
        assert max(exits) <= 1
        staying = [
            ["Retry(outage=)" in " ".join(each["reasons"]) for each in reports[-30 * STALL :]]
            for reports in (workers.events("report", pid=worker.pid) for worker in fleet)
        ]
        return all(sum(each) == 30 * STALL for each in staying)

    wait_until(supervise_until_all_stay, 120)
    assert sum(exits) >= 1
    workers.clear_flag("down")
    workers.wait_committed(topic)
    dead = {each.json["n"] for each in kafka.read(f"{topic}-dead")} if "Dead" in policy else ()
    assert len(dead) <= 300
    disposed = [record for record in records if record.json["n"] in dead]
    check_nothing_lost(records, workers.events(), disposed=disposed)


def test_an_outage_is_waited_out_across_a_rebalance_and_a_restart(kafka, workers):
    topic = kafka.create_topic(partitions=2)
    workers.set_flag("down")
    records = kafka.produce(topic, numbered(4000, 2000))
    options = launch(topic, "retry=Retry(attempts=1, outage=OSError), on_failure='skip'")
    first = workers.start(APP, **options)
    wait_reason(workers, "waiting out an outage (ConnectionRefusedError)")
    second = workers.start(APP, web=True, **options)
    workers.wait_members(2)
    assert first.stop() == 0

    def lasted(status):
        return status["agents"][0]["stages"][0]["flow"]["outage_seconds"] > 3 * STALL

    wait_status(workers, second, lasted)
    families = text_string_to_metric_families(fetch(f"{second.url}/ext/metrics")[1])
    metrics = {sample.name: sample.value for family in families for sample in family.samples}
    assert metrics["faust_ext_outage"] == 1
    assert metrics["faust_ext_outage_seconds"] > 3 * STALL
    assert len(workers.events("start")) < 400
    workers.clear_flag("down")
    workers.wait_committed(topic)
    check_nothing_lost(records, workers.events())
    check_lane_order(records, workers.events())


SHARED = (
    HEAD
    + REPORT
    + """
@ext.agent(topic, name="refused")
async def refused(stream):
    async for value in stream.filter(lambda value: value["n"] % 2):
        raise faust_ext.Throttled(2)

@ext.agent(topic, name="connecting", retry=Retry(outage=OSError | EOFError), concurrency=2)
async def connecting(stream):
    raise ConnectionRefusedError
    async for value in stream:
        pass
"""
)


def test_health_names_an_agent_that_is_always_throttled_or_cannot_connect(kafka, workers):
    kafka.produce(topic := kafka.create_topic(), numbered(40, 40))
    settings = {"ext_slow_record_timeout": 3 * STALL, "ext_stall_timeout": STALL}
    worker = workers.start(SHARED, topic=topic, settings=settings)
    wait_reason(workers, "that a dependency throttles, the first for")
    wait_reason(workers, "which its body meets before its loop")
    assert worker.stop() == 0


def test_an_agent_with_a_low_limit_does_not_hold_up_another_on_its_topic(kafka, workers):
    limited = """
@ext.agent(topic, rate_limit=faust_ext.RateLimit(1))
async def limited(stream):
    async for value in stream:
        pass
"""
    kafka.produce(topic := kafka.create_topic(), numbered(3000, 20))
    workers.start(APP + limited, **launch(topic, ""))
    workers.wait_events("done", 3000)


@needs_chromium
def test_the_page_shows_an_outage_and_its_length(broker, workers, tmp_path):
    broker.produce(topic := broker.create_topic(), numbered(20, 20))
    workers.set_flag("down")
    worker = workers.start(APP, web=True, **launch(topic, "retry=Retry(outage=OSError)"))
    wait_reason(workers, "waiting out an outage")
    with chromium(tmp_path) as browser:
        browser.get(f"{worker.url}/ext")
        wait_until(lambda: "outage for" in browser.execute_script("return document.body.innerText"))
        assert browser.get_log("browser") == []


def test_two_workers_share_a_groups_limit_and_a_long_wait_is_no_stall(kafka, workers):
    topic = kafka.create_topic(partitions=4)
    options = launch(topic, "rate_limit=faust_ext.RateLimit(40, scope='group')")
    fleet = [workers.start(APP, **options) for _ in range(2)]
    workers.wait_members(2)
    kafka.produce(topic, numbered(240, 240))
    workers.wait_committed(topic)
    for worker in fleet:
        starts = [event["clock"] / 1e9 for event in workers.events("start", pid=worker.pid)]
        assert (len(starts) - 1) / (starts[-1] - starts[0]) <= 20.5
        assert worker.stop() == 0
