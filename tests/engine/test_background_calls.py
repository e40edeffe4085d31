"""Which calls in executors are an attempt's own, on a real stage in memory."""

import asyncio
import contextlib
import time

import pytest

from faust_ext.engine import lingering
from tests.engine.rig import running
from tests.support.wait import in_loop, until


async def directly(call):
    await call


async def gathered(call):
    await asyncio.gather(call)


async def timed(call):
    with contextlib.suppress(asyncio.TimeoutError):
        await asyncio.wait_for(call, 0.02)


async def shielded(call):
    await timed(asyncio.shield(call))


async def nested(call):
    async def patience():
        # By passes of the loop, since on a busy machine a timer can fire before the call is made.
        for _ in range(3):
            await asyncio.sleep(0)

    tasks = [asyncio.create_task(each) for each in (gathered(call), patience())]
    await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)


async def as_completed(call):
    await timed(next(iter(asyncio.as_completed([call]))))


async def beside_a_failure(call):
    async def fail():
        raise OSError

    with contextlib.suppress(OSError):
        await asyncio.gather(fail(), call)


def later(wait):
    async def start_and_then_wait(call):
        task = asyncio.create_task(call)
        await asyncio.sleep(0.01)
        await wait(task)

    return pytest.param(start_and_then_wait, id=f"later {wait.__name__}")


@pytest.mark.parametrize("fails", [False, True])
@pytest.mark.parametrize("wait", [directly, gathered, timed, beside_a_failure])
@in_loop
async def test_a_background_tasks_thread_does_not_keep_a_key(tmp_path, monkeypatch, wait, fails):
    monkeypatch.setattr(lingering, "_BACKGROUND_SECONDS", 0.2)
    tasks = []

    async def ship(go):
        while not go.is_set():
            await wait(asyncio.to_thread(go.wait))
            await asyncio.sleep(0.1)

    async def body(actor, go):
        async for _ in actor:
            if not tasks:
                tasks.append(asyncio.create_task(ship(go)))
                await asyncio.sleep(0.05)
                if fails:
                    raise OSError

    async with running(tmp_path, body, "aa") as (worker, _):
        await until(
            lambda: worker.stage.in_executor(worker.stage.readers) or worker.commit(0).offset == 2
        )
        assert worker.commit(0).offset == 2
        assert not tasks[0].done()


@pytest.mark.parametrize(
    "wait",
    [
        timed,
        shielded,
        nested,
        as_completed,
        beside_a_failure,
        later(timed),
        later(beside_a_failure),
    ],
)
@in_loop
async def test_a_call_that_the_body_gave_up_on_keeps_its_key(tmp_path, monkeypatch, wait):
    monkeypatch.setattr(lingering, "_BACKGROUND_SECONDS", 0)

    async def body(actor, go):
        async for _ in actor:
            await wait(asyncio.to_thread(go.wait))

    async with running(tmp_path, body, "a") as (worker, go):
        await until(lambda: worker.stage.lingering or worker.commit(0).offset)
        assert not worker.stage.lingering.conclude_ended()
        assert worker.stage.in_executor(worker.stage.readers)
        go.set()
        await until(lambda: worker.commit(0).offset == 1)


@in_loop
async def test_a_retry_does_not_overtake_a_short_call_that_nothing_waited_for(tmp_path):
    tasks, order = [], []

    def save():
        time.sleep(0.2)
        order.append("saved")

    async def body(actor, go):
        async for _ in actor:
            if not tasks:
                tasks.append(asyncio.create_task(asyncio.to_thread(save)))
                raise OSError
            order.append("retried")

    async with running(tmp_path, body, "a") as (worker, _):
        await until(lambda: worker.commit(0).offset == 1)
    assert order == ["saved", "retried"]
