"""A pool with real children, and no worker."""

import asyncio
import contextlib
import importlib
import os
import pickle
import random
import sys
import threading
from collections import Counter

import psutil
import pytest
import uvloop

from faust_ext import ConfigurationError, ProcessDied, ProcessPool
from tests.processes.functions import act, count_run
from tests.support.wait import until


@pytest.fixture(params=[asyncio.run, uvloop.run], ids=["asyncio", "uvloop"])
def run(request):
    return request.param


@pytest.fixture
def pool():
    yield (pool := ProcessPool(2))
    pool.close()


def test_values_and_errors_come_back_to_their_own_callers(pool, run):
    async def main():
        values = [*range(3000), b"x" * 20_000_000]
        assert await asyncio.gather(*(pool.run(act, "echo", value=n) for n in values)) == values
        assert await pool.run(os.getpid) != os.getpid()
        with pytest.raises(KeyError, match="lost") as raised:
            await pool.run(act, "raise", "lost")
        assert "functions.py" in str(raised.value.__cause__)

    run(main())


def test_what_cannot_be_pickled_is_named_and_costs_no_child(pool):
    async def pids():
        await pool.run(act, "echo")
        return {child._process.pid for child in pool._children._children}

    async def main():
        before = await pids()
        for call, problem in [
            ((lambda: 1,), "The function .*<lambda> cannot be pickled.*top level"),
            ((act, "echo", threading.Lock()), "An argument of act cannot be pickled"),
            ((act, "return a lock"), "The lock that a function returned"),
            ((act, "raise oddly"), "raised .*NeedsTwo.*cannot be pickled"),
        ]:
            with pytest.raises(pickle.PicklingError, match=problem):
                await pool.run(*call)
        with pytest.raises(TypeError, match="not async"):
            await pool.run(asyncio.sleep, 0)
        assert len(before) == 2
        assert await pids() == before

    asyncio.run(main())


@pytest.mark.parametrize("how", ["die", "exit"])
def test_a_death_fails_only_the_guilty_call_and_no_call_runs_twice(pool, run, how, tmp_path):
    async def main():
        acts = [how if n in (700, 701, 1500) else "echo" for n in range(2000)]
        calls = [pool.run(count_run, tmp_path / "runs", what, n) for n, what in enumerate(acts)]
        results = await asyncio.gather(*calls, return_exceptions=True)
        failed = {n: type(result) for n, result in enumerate(results) if result != n}
        assert failed == dict.fromkeys((700, 701, 1500), ProcessDied)

    run(main())
    assert sorted(map(int, (tmp_path / "runs").read_text().split())) == list(range(2000))


def test_calls_do_not_wait_behind_one_that_hangs_and_cancelling_it_ends_it(pool, run, tmp_path):
    async def main():
        await asyncio.gather(*(pool.run(act, "echo") for _ in range(500)))
        hung = asyncio.ensure_future(pool.run(act, "hang", pid := tmp_path / "pid"))
        others = await asyncio.gather(*(pool.run(act, "echo", n) for n in range(500)))
        assert others == list(range(500))
        child = int(await until(lambda: pid.exists() and pid.read_text()))
        hung.cancel()
        await asyncio.wait([hung])
        assert not psutil.pid_exists(child)

    run(main())


def test_no_call_runs_after_its_cancelled_caller_has_ended(pool, run, tmp_path):
    runs, rng = tmp_path / "runs", random.Random(1)

    async def main():
        await pool.run(count_run, runs, "echo", "first")
        for turn in range(30):
            calls = [pool.run(count_run, runs, "echo", f"{turn}-{n}") for n in range(200)]
            tasks = [asyncio.ensure_future(call) for call in calls]
            await asyncio.sleep(rng.random() / 200)
            for task in rng.sample(tasks, 100):
                task.cancel()
            await asyncio.wait(tasks)
            assert all(task.cancelled() or task.result() for task in tasks)
            with runs.open("a") as file:
                file.write(f"{turn}-end\n")

    run(main())
    lines = runs.read_text().split()[1:]
    assert max(Counter(lines).values()) == 1
    turns = [(int(line.split("-")[0]), line.endswith("end")) for line in lines]
    assert turns == sorted(turns)


@pytest.mark.parametrize("count", [0, 1.5, "2", 10**6])
def test_a_bad_size_is_named(count):
    with pytest.raises(ConfigurationError, match="processes="):
        ProcessPool(count)


@pytest.fixture
def module(tmp_path, monkeypatch):
    """Makes a module with a class, whose import runs the given line in children only."""
    monkeypatch.syspath_prepend(tmp_path)

    def make(line):
        source = f"import os, time\nclass Value: pass\nif os.getpid() != {os.getpid()}: {line}"
        (tmp_path / "heavy.py").write_text(source)
        monkeypatch.delitem(sys.modules, "heavy", raising=False)
        return importlib.import_module("heavy")

    return make


def test_the_import_of_an_arguments_class_outlasts_callers_that_give_up(pool, module):
    value = module("time.sleep(1.5)").Value()

    async def main():
        for _ in range(200):
            with contextlib.suppress(asyncio.TimeoutError):
                return await asyncio.wait_for(pool.run(act, "echo", value), 0.3)

    assert type(asyncio.run(main())) is type(value)


@pytest.mark.parametrize(
    ("line", "problem"),
    [("raise OSError('in use')", "cannot import heavy.*in use"), ("os._exit(3)", "code 3")],
)
def test_a_module_that_children_cannot_import_is_no_fault_of_a_record(module, line, problem):
    with (
        contextlib.closing(ProcessPool(1)) as pool,
        pytest.raises(ConfigurationError, match=problem),
    ):
        asyncio.run(pool.run(module(line).Value))
