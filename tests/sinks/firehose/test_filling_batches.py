"""Output that is made while ``take()`` is still filling its batch."""

from tests.sinks.firehose.job import Job

HEARTBEAT = """
    async def beat():
        while not app.monitor.events_active:
            await asyncio.sleep(0.02)
        await sink.put({"n": -1})
        note("beat")

    @ext.agent(topic, concurrency=1)
    async def work(stream):
        task = asyncio.create_task(beat())
        async for values in stream.take(5, within=60):
            for value in values:
                await sink.put(value)
            note("batch", size=len(values))
    """


def test_records_that_join_after_a_put_stay_uncommitted_until_delivered(kafka, workers, double):
    job = Job(kafka, workers, double)
    double.fail_entries(every=1)
    kafka.produce(job.topic, [("key0", {"n": 0})])
    worker = job.start(HEARTBEAT)
    workers.wait_events("beat")
    kafka.produce(job.topic, [(f"key{n}", {"n": n}) for n in range(1, 5)])
    workers.wait_events("batch", size=5)
    job.let_commits_pass()
    worker.kill()

    double.heal()
    job.start("ext put")
    job.finish()
    assert set(job.delivered()) >= set(range(5))
