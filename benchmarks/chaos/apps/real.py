"""The app on the present code."""

from benchmarks.chaos.apps.agents import RETRY, build
from benchmarks.chaos.apps.handlers import store
from benchmarks.chaos.facts import DEAD_LETTERS
from faust_ext import BatchSink, DeadLetter, Retry

app = build(
    Retry(**RETRY, outage=ConnectionError),
    sink=[BatchSink(store, linger=0.02)],
    on_failure=DeadLetter(DEAD_LETTERS),
)
