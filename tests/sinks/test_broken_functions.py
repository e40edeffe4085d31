"""A user's function that cannot run is no fault of a value, so no value may be given up for it."""

import asyncio
from operator import itemgetter

import pytest

from faust_ext import BatchSink, RejectedValue, SinkStopped
from tests.engine.flow.rig import simulated
from tests.sinks.batch.rig import Pipeline
from tests.sinks.firehose.rig import Host, offer_all, still_held
from tests.support.wait import in_loop


def lacks_a_module(*given):
    raise ModuleNotFoundError("No module named 'orjson'")


class LazyModel:
    model_dump = property(lacks_a_module)


async def reject_all(values):
    raise RejectedValue("no")


@pytest.mark.parametrize(
    ("stream", "options", "value"),
    [
        ("events", {"serializer": lacks_a_module}, 1),
        (lambda value: "events", {"serializer": lacks_a_module}, 1),
        ("events", {}, LazyModel()),
        ("events", {"on_reject": lacks_a_module}, "two\nlines"),
    ],
    ids=["serializer", "routed", "method of the value", "on_reject"],
)
@in_loop
async def test_a_failed_import_reaches_the_caller_as_it_is(double, stream, options, value):
    with Host(double.endpoint_url) as host:
        sink = host.sink(stream, **{"on_reject": "skip"} | options)
        with pytest.raises(ImportError):
            await sink.put(value)


@pytest.mark.parametrize("kind", ["batch", "firehose"])
@in_loop
async def test_on_reject_that_cannot_take_a_late_rejection_is_fatal(double, kind):
    with Host(double.endpoint_url) as host:
        if kind == "batch":
            host.adopt(sink := BatchSink(reject_all, on_reject=lacks_a_module))
        else:
            sink = host.sink(itemgetter("to"), on_reject=lacks_a_module)
        completions = offer_all(sink, [{"to": "missing"}])
        for flush in (sink.flush, host.flush):
            with pytest.raises(SinkStopped):
                await flush()
    assert still_held(completions) == [0]
    [cause] = host.fatal
    assert "on_reject raised ModuleNotFoundError" in cause


@simulated
async def test_on_failure_does_not_skip_a_record_whose_on_reject_cannot_run():
    pipeline = Pipeline(reject_all, {"on_reject": lacks_a_module}, on_failure="skip")
    pipeline.produce(["a"])
    await asyncio.sleep(30)
    assert pipeline.partition.low == 0
    assert pipeline.fatal


@in_loop
async def test_an_outage_function_that_raises_is_named_as_the_sinks(double, caplog):
    errors = [ArithmeticError()]

    async def write(values):
        if errors:
            raise errors.pop()

    with Host(double.endpoint_url) as host:
        host.adopt(sink := BatchSink(write, outage=lambda error: error.status == 503))
        await sink.put(1)
        await sink.flush()
    assert "The function in BatchSink(outage=) raised AttributeError" in caplog.text
