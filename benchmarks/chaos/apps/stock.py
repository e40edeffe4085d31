"""The same agents on stock Faust, with `concurrency=` and the usual hand-written sink."""

import asyncio

import boto3
from botocore.exceptions import BotoCoreError, ClientError

from benchmarks.chaos.apps.handlers import Run, store
from benchmarks.chaos.apps.parts import BATCH, STREAM, Parts, new_app

app = new_app()
parts = Parts(app)
firehose = boto3.client("firehose")
waiting = []


@app.timer(0.1)
async def flush():
    while batch := waiting[:500]:
        records = [{"Data": f"{line}\n".encode()} for line in batch]
        try:
            reply = await asyncio.to_thread(
                firehose.put_record_batch, DeliveryStreamName=STREAM, Records=records
            )
        except (BotoCoreError, ClientError):
            return
        results = zip(batch, reply.get("RequestResponses", ()), strict=False)
        waiting[: len(batch)] = [line for line, result in results if "ErrorCode" in result]


def define(name, topic, concurrency):
    @app.agent(topic, name=name, concurrency=concurrency)
    async def agent(stream):
        async for value in stream:
            with Run(name, value) as run:
                waiting.append(line := await run.work())
                if name == "keyed":
                    await parts.send_receipt(value, line)


define("keyed", parts.orders, 50)
define("causal", parts.ledger, 20)
define("plain", parts.orders, 1)


@app.agent(parts.readings, name="batch")
async def batch(stream):
    async for values in stream.take(BATCH, within=0.05):
        with Run("batch", *values) as run:
            await run.work()
            await store(run.lines)


@app.agent(parts.payments, name="tally")
async def tally(stream):
    await parts.tally(stream)
