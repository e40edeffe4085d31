"""The app on the last release, which has no `outage=` and no `BatchSink`."""

import faust_ext
from benchmarks.chaos.apps.agents import RETRY, build
from benchmarks.chaos.apps.handlers import store

if hasattr(faust_ext, "BatchSink"):
    raise ImportError(f"{faust_ext.__file__} is not the last release.")


async def store_one(line):
    await store([line])


app = build(faust_ext.Retry(**RETRY), sink=[store_one])
