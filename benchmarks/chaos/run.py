"""One run: the brokers, the double and three workers, with input and faults as the plan says."""

import contextlib
import math
import threading
import time
from concurrent.futures import ThreadPoolExecutor

from confluent_kafka import KafkaException

from benchmarks.chaos.cluster import Cluster
from benchmarks.chaos.facts import (
    AGENTS,
    BY_ACCOUNT,
    DEAD_LETTERS,
    GROUP,
    PARTITIONS,
    RECEIPTS,
    TABLES,
    changelog,
)
from benchmarks.chaos.faults import Dealer
from benchmarks.chaos.feed import TOPICS, Feed
from benchmarks.chaos.fleet import Fleet, is_ready
from benchmarks.chaos.observer import Observer
from faust_ext.testing import FirehoseDouble
from tests.support.client import KafkaClient
from tests.support.wait import wait_until
from tests.support.workers import Workers

WORKERS = 3
_START_SECONDS = 120
#: Kafka compacts the changelogs all through the run, which also keeps recovery short.
_COMPACTED = {"cleanup.policy": "compact", "segment.ms": 15_000}
#: For a sink that is still sending what its worker has already committed.
_LAST_OUTPUT_SECONDS = 1.0


def run(plan, directory):
    """Leave the evidence in `directory`, for the checker."""
    directory.mkdir(parents=True, exist_ok=True)
    stopping = threading.Event()
    with contextlib.ExitStack() as stack:
        enter = stack.enter_context
        cluster = Cluster(stack, plan.brokers)
        kafka = enter(KafkaClient(cluster.address))
        double = enter(FirehoseDouble(directory=directory / "firehose", keep=False, process=True))
        workers = enter(Workers(kafka, directory, group=GROUP))
        observer = enter(contextlib.closing(Observer(directory)))
        threads = enter(ThreadPoolExecutor(len(plan.faults) + 5))
        stack.callback(stopping.set)

        for topic in (*AGENTS, RECEIPTS, DEAD_LETTERS):
            kafka.create_topic(name=topic, partitions=1 if topic == DEAD_LETTERS else PARTITIONS)
        for table in TABLES:
            kafka.create_topic(name=changelog(table), partitions=PARTITIONS, config=_COMPACTED)
        env = {**double.env, "CHAOS_DIRECTORY": directory}
        fleet = Fleet(workers, plan, cluster, env, observer, stopping)
        dealer = Dealer(directory, plan, fleet, cluster, double, observer)
        first = [fleet.start() for _ in range(WORKERS)]
        wait_until(lambda: all(map(is_ready, first)), _START_SECONDS, "the workers to start")
        wait_until(lambda: _members(kafka) == WORKERS, _START_SECONDS, "the group to form")
        watchers = [
            threads.submit(fleet.watch),
            threads.submit(observer.watch_firehose, stopping),
            threads.submit(observer.watch_health, fleet, stopping),
            threads.submit(observer.watch_commits, kafka, stopping),
        ]

        observer.begin(soak=plan.soak, guarantee=plan.guarantee)
        feed = Feed(cluster.address, plan, observer, stopping)
        feeding, dealt = threads.submit(feed.run, directory / "input.jsonl"), []
        for fault in plan.faults:
            fleet.wait(lambda: feed.seconds >= fault.at or feeding.done(), math.inf)  # noqa: B023
            dealt.append(threads.submit(dealer.deal, fault))
        feeding.result()
        observer.note("fed")
        for each in dealt:
            each.result()

        # librdkafka's admin client can hang for good once a broker has restarted.
        kafka = enter(KafkaClient(cluster.address))
        _settle(plan, kafka, fleet, observer)
        for watcher in watchers:
            if watcher.done():
                watcher.result()
        observer.save_topics(kafka)


def _members(kafka):
    """How many hold partitions. None do while a restarted broker is loading the group."""
    with contextlib.suppress(KafkaException):
        return sum(map(bool, kafka.members(GROUP).values()))
    return 0


def _settle(plan, kafka, fleet, observer):
    """However slow the machine, wait for as long as commits keep moving."""
    began = time.monotonic()

    def wait_for(condition):
        def stuck():
            return min(observer.still_for(), time.monotonic() - began) > plan.patience

        fleet.wait(lambda: condition() or stuck(), math.inf, interval=0.2)

    def is_committed(topic):
        ends = kafka.end_offsets(topic).items()
        return all(observer.committed.get((topic, number), 0) >= end for number, end in ends)

    wait_for(lambda: all(map(is_committed, [*TOPICS, BY_ACCOUNT])) and _members(kafka) == WORKERS)
    fleet.pause(_LAST_OUTPUT_SECONDS)
    observer.note("ended", workers=WORKERS, members=_members(kafka))
