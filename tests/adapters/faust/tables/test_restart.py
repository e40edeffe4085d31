"""A producer that is started again has a new writer, which tables must use."""

from types import SimpleNamespace

import faust
from faust.streams import _current_event

from faust_ext.adapters.faust.tables.changelog import ChangelogWriter
from faust_ext.core.scheduling.job import Job
from tests.support.wait import in_loop


def writer_into(written):
    guard = SimpleNamespace(check=lambda *_: None)
    records = SimpleNamespace(send=lambda topic, partition, key, value, *_: written.append(value))
    return ChangelogWriter(None, guard, records)


@in_loop
async def test_the_fast_path_writes_through_the_present_writer():
    app, before, after = faust.App("shop", store="memory://"), [], []
    table = app.Table("totals", partitions=1)
    table._verified_source_topics_for_partitions.add("orders")
    job = Job.__new__(Job)
    job.origin = SimpleNamespace(topic="orders", partition=0)
    app.producer = SimpleNamespace()
    token = _current_event.set(job)
    for value, written in enumerate([before, after]):
        app.producer.changelogs = writer_into(written)
        app.producer.changelogs.shorten(table)
        table.on_key_set("key", value)
    _current_event.reset(token)
    assert (before, after) == ([b"0"], [b"1"])
