"""How an attempt ends when its threads or its output outlast it, on a real stage in memory."""

import asyncio
import contextlib
import threading
from concurrent.futures import ThreadPoolExecutor

from faust_ext.engine.batches import Batches
from tests.engine.rig import TOPIC, running
from tests.support.wait import in_loop, until


@in_loop
async def test_a_skipped_record_keeps_its_key_until_its_thread_ends(tmp_path):
    began = []

    async def body(actor, go):
        async for offset in actor:
            await asyncio.to_thread(lambda n=offset: began.append(n) or n or go.wait())

    async with running(tmp_path, body, "aab") as (worker, go):
        await until(lambda: sorted(began) == [0, 2])
        worker.engine.controls.skipped.add((TOPIC, 0, 0))
        worker.stage.controls_changed()
        await until(lambda: worker.stage.lingering)
        assert (len(began), worker.commit(0).offset) == (2, 0)
        go.set()
        await until(lambda: worker.commit(0).offset == 3)
    assert began[2:] == [1]


@in_loop
async def test_threads_stay_bounded_though_each_record_makes_a_pool(tmp_path):
    pools = []

    async def body(actor, go):
        async for _ in actor:
            pools.append(pool := ThreadPoolExecutor(1))
            began = threading.Event()
            loop = asyncio.get_running_loop()
            call = loop.run_in_executor(pool, lambda began=began: began.set() or go.wait())
            began.wait()
            call.cancel()
            pool.shutdown(wait=False)

    async with running(tmp_path, body, range(150), concurrency=1) as (worker, go):
        await until(lambda: len(pools) >= 100)
        assert len(pools) == len(worker.stage.lingering) == 100
        go.set()
        await until(lambda: worker.commit(0).offset == 150)


@in_loop
async def test_a_task_of_an_earlier_record_does_not_hold_a_later_one(tmp_path):
    tasks, turn, began = [], asyncio.Event(), threading.Event()

    async def background(go):
        await turn.wait()
        await asyncio.to_thread(lambda: began.set() or go.wait())

    async def body(actor, go):
        async for offset in actor:
            if offset == 0:
                tasks.append(asyncio.create_task(background(go)))
            elif not turn.is_set():
                turn.set()
                await until(began.is_set)
                raise OSError("once")

    async with running(tmp_path, body, "aa", concurrency=1) as (worker, _):
        await until(lambda: worker.commit(0).offset == 2)
        assert not tasks[0].done()


@in_loop
async def test_output_refused_while_a_thread_lingers_fails_the_attempt(tmp_path):
    sent = []

    async def body(actor, go):
        async for _ in actor:
            sent.append((actor, actor.completion))
            if len(sent) == 1:
                actor.completion.hold()
                with contextlib.suppress(asyncio.TimeoutError):
                    await asyncio.wait_for(asyncio.shield(asyncio.to_thread(go.wait)), 0.05)

    async with running(tmp_path, body, "a") as (worker, go):
        await until(lambda: worker.stage.lingering)
        actor, completion = sent[0]
        actor.output_failed(completion, OSError("refused"))
        go.set()
        await until(lambda: worker.commit(0).offset == 1)
    assert (len(sent), worker.faults) == (2, [])


@in_loop
async def test_a_late_refusal_is_fatal_only_for_a_batch_that_succeeded(tmp_path):
    sent = []

    async def body(actor, go):
        async def values_of(jobs):
            return [job.value for job in jobs]

        async for offsets in Batches(actor, 2, None, values_of):
            if len(offsets) == 2:
                actor.completion.hold()
                sent.append((actor, actor.completion))
            if offsets == [0, 1]:
                raise OSError("each runs alone, and sends again")

    async with running(tmp_path, body, "aabb", concurrency=1) as (worker, _):
        await until(lambda: worker.stage.counters.successes == 4)
        (actor, failed), (_, succeeded) = sent
        actor.output_failed(failed, OSError("refused"))
        assert (worker.commit(0).offset, worker.faults) == (2, [])
        actor.output_failed(succeeded, OSError("refused"))
        assert (worker.commit(0).offset, len(worker.faults)) == (2, 1)
