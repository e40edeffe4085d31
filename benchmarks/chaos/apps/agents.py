"""Five agents on faust_ext, given what differs between the last release and the present code."""

import faust_ext
from benchmarks.chaos.apps.handlers import TIMEOUT_SECONDS, Run
from benchmarks.chaos.apps.parts import BATCH, STREAM, Parts, after, new_app, position

RETRY = {"attempts": 3, "initial": 0.05, "maximum": 0.5}


def build(retry, **batch_options):
    app = new_app()
    ext, parts = faust_ext.install(app), Parts(app)
    firehose = faust_ext.FirehoseSink(STREAM, linger=0.1, max_in_flight=4)

    # With a time-out here and none on the causal agent, a hang ends in both possible ways.
    @ext.agent(parts.orders, name="keyed", retry=retry, timeout=TIMEOUT_SECONDS, sink=[firehose])
    async def keyed(stream):
        async for value in stream:
            with Run("keyed", value) as run:
                line = await run.work()
                await parts.send_receipt(value, line)
                yield line

    order = faust_ext.Causal(position=position, after=after)

    @ext.agent(parts.ledger, name="causal", retry=retry, causal=order, sink=[firehose])
    async def causal(stream):
        async for value in stream:
            with Run("causal", value) as run:
                yield await run.work()

    @ext.agent(parts.readings, name="batch", concurrency=4, retry=retry, **batch_options)
    async def batch(stream):
        async for values in stream.take(BATCH, within=0.05):
            with Run("batch", *values) as run:
                await run.work()
                for line in run.lines:
                    yield line

    @ext.agent(parts.payments, name="tally", retry=retry)
    async def tally(stream):
        await parts.tally(stream)

    async def plain(stream):
        async for value in stream:
            with Run("plain", value) as run:
                await firehose.put(await run.work())

    if app.conf.processing_guarantee.value == "exactly_once":  # which refuses a plain agent
        ext.agent(parts.orders, name="plain", ordering="partition", retry=retry)(plain)
    else:
        app.agent(parts.orders, name="plain")(plain)
    return app
