"""Every fatal fault ends the worker, and another takes over at the failing record."""

import contextlib
import sys

import pytest

from tests.supervision.apps import (
    BAD,
    EXIT_CODE,
    FAULTY,
    PATIENT,
    faulty,
    next_member_starts_at,
    produce_with_one_bad,
)
from tests.support.wait import wait_until
from tests.support.workers import Workers

QUICK = {"ext_drain_timeout": 2, "ext_surrender_timeout": 15}
LIMITS = {"ext_stall_timeout": 1}
THREAD = "app.consumer._thread.thread_loop.call_soon_threadsafe"
GROUP = "ExceptionGroup('', [ValueError(), ExceptionGroup('', [SystemError()])])"

# The code, words of the cause, and the kinds of agent to run it in.
IN_AGENT = {
    "sys.exit": ("sys.exit(0)", "raised SystemExit", "ext plain"),
    "KeyboardInterrupt": ("raise KeyboardInterrupt", "raised KeyboardInterrupt", "ext plain"),
    "ImportError": ("import no_such_module", "raised ModuleNotFoundError", "ext plain"),
    "MemoryError": ("raise MemoryError", "raised MemoryError", "plain"),
    "group": (f"raise {GROUP}", "raised ExceptionGroup", "ext"),
    "BaseException": ("raise Doom", "raised Doom", "ext plain"),
    "CancelledError": ("raise asyncio.CancelledError", "raised CancelledError", "ext plain"),
    "return": ("return", "returned", "ext plain"),
    "app.crash": ("await app.crash(ValueError())", "crashed with ValueError", "ext plain"),
    "endless await": ("await forever()", "an agent is stuck", "ext plain"),
}
ELSEWHERE = {
    "exit in a child task": ("await asyncio.create_task(later(sys.exit))", "SystemExit", "plain"),
    "exit in nested tasks": (
        "await asyncio.wait_for(asyncio.wait_for(later(sys.exit), 99), 99)",
        "",
        "ext",
    ),
    "interrupt in a callback": (
        "app.loop.call_soon(throw, KeyboardInterrupt()); await forever()",
        "KeyboardInterrupt",
        "ext",
    ),
    "service crash": (
        "app.producer.add_future(later(lambda: 1 / 0)); await forever()",
        "crashed with ZeroDivisionError",
        "ext",
    ),
    "fetcher cancelled": ("cancel('Fetcher._fetcher'); await forever()", "fetcher died", "plain"),
    "committer cancelled": ("cancel('_commit_handler'); await forever()", "committer died", "ext"),
    "recovery stopped": (
        "await app.tables.recovery.stop(); await forever()",
        "table recovery died",
        "ext",
    ),
    "recovery cancelled": ("cancel('_slurp_changelogs'); await forever()", "recovery died", "ext"),
    "consumer thread ended": (
        f"{THREAD}(lambda: asyncio.get_running_loop().stop()); await forever()",
        "died",
        "ext",
    ),
    "consumer thread blocked": (
        f"{THREAD}(time.sleep, 999); await forever()",
        "consumer thread was blocked",
        "ext",
    ),
    "blocked loop": ("time.sleep(999)", "event loop was blocked", "plain"),
    "busy threads": (
        "threading.Thread(target=time.sleep, args=(999,), daemon=False).start(); "
        "app.loop.run_in_executor(None, time.sleep, 999); raise MemoryError",
        "raised MemoryError",
        "ext",
    ),
}
CASES = [
    pytest.param(name, kind, id=f"{name}-{kind}")
    for name, (_, _, kinds) in (IN_AGENT | ELSEWHERE).items()
    for kind in kinds.split()
    if name != "group" or sys.version_info >= (3, 11)
]


def settings_for(name):
    blocked = {"ext_loop_block_timeout": 5} if "blocked" in name else {}
    return PATIENT | QUICK | blocked | (LIMITS if name == "endless await" else {})


@pytest.mark.parametrize(("name", "kind"), CASES)
def test_a_fatal_fault_hands_the_failing_record_to_the_next_member(kafka, workers, name, kind):
    code, cause, _ = (IN_AGENT | ELSEWHERE)[name]
    topic = produce_with_one_bad(kafka)
    worker = workers.start(
        faulty(code), topic=topic, settings=settings_for(name), env={"KIND": kind}
    )
    assert worker.wait(90) == EXIT_CODE
    (surrender,) = workers.events("surrender")
    assert cause in surrender["cause"]
    assert surrender["live"] is False
    assert worker.log().count("Surrendering: ") == 1
    assert kafka.members(workers.group) == {}
    first = next_member_starts_at(kafka, workers, topic)
    assert first <= BAD
    if name in IN_AGENT:
        assert first == BAD, "what was done before the fault is committed"
        assert f"Agent app_under_test.work, {topic}[0] offset {BAD}." in worker.log()
    if "blocked" in name or name == "endless await":
        assert ("in forever" if name == "endless await" else "Thread MainThread") in worker.log()


@pytest.mark.parametrize("member", ["dynamic", "static"])
def test_the_survivor_takes_over_long_before_the_session_times_out(kafka, workers, member):
    topic = kafka.create_topic(partitions=2)

    def start(app, name):
        static = {"consumer_group_instance_id": name} if member == "static" else {}
        return workers.start(app, topic=topic, settings=PATIENT | QUICK | static)

    doomed, survivor = start(faulty("sys.exit(1)"), "one"), start(FAULTY, "two")
    workers.wait_members(2)
    kafka.produce(topic, [("key", value, n) for n in (0, 1) for value in ("good", "bad", "good")])
    assert doomed.wait() == EXIT_CODE
    workers.wait_committed(topic)
    (failed,) = workers.events("failed")
    again = workers.events("done", pid=survivor.pid, partition=failed["partition"])
    assert [event["offset"] for event in again] == [1, 2]
    assert len(kafka.members(workers.group)) == 1


def test_a_static_member_leaves_while_its_join_is_pending(kafka, workers):
    """The other member's loop is blocked, so the rebalance cannot end."""
    app = (
        FAULTY
        + """
@app.task
async def meddle():
    await until_flag(os.environ["WHEN"])
    note("meddling")
    time.sleep(999) if os.environ["WHEN"] == "block" else await app.crash(ValueError())
"""
    )
    topic = kafka.create_topic(partitions=2)

    def start(when):
        settings = PATIENT | {"consumer_group_instance_id": when, "broker_rebalance_timeout": 200}
        settings |= {"ext_loop_block_timeout": 200}
        return workers.start(app, topic=topic, settings=settings, env={"WHEN": when})

    blocked, leaver = start("block"), start("crash")
    workers.wait_members(2)
    blocked.wait_ready(), leaver.wait_ready()
    workers.set_flag("block")
    workers.wait_events("meddling")
    joins = leaver.log().count("(Re-)joining group")
    start("never")
    wait_until(lambda: leaver.log().count("(Re-)joining group") > joins, 60, "a pending join")
    wait_until(lambda: len(kafka.members(workers.group)) == 3, 60, "three members")
    workers.set_flag("crash")
    assert leaver.wait() == EXIT_CODE
    assert "has left its group" in leaver.log()
    assert sorted(m.partition("-")[0] for m in kafka.members(workers.group)) == ["block", "never"]


@pytest.mark.timeout(600)
def test_a_fatal_error_while_a_commit_is_pending_exits_every_time(kafka, tmp_path):
    app = faulty(
        "asyncio.ensure_future(app.consumer.commit()); "
        "[await asyncio.sleep(0) for _ in range(int(os.environ['TURNS']))]; "
        "await app.crash(ValueError())"
    )
    topic = produce_with_one_bad(kafka)
    for wave in range(5):
        with contextlib.ExitStack() as stack:
            groups = []
            for turns in range(4 * wave, 4 * wave + 4):
                group = stack.enter_context(Workers(kafka, tmp_path / str(turns)))
                env = {"TURNS": turns, "KIND": ("ext", "plain")[turns % 2]}
                group.start(app, topic=topic, env=env)
                groups.append(group)
            for group in groups:
                assert group.started[0].wait(120) == EXIT_CODE, group.started[0].log()
                assert group.committed(topic) == {0: BAD}, group.started[0].log()
