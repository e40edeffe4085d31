"""Nothing that hangs keeps a surrendering or stopping worker alive."""

import signal
import socket
import subprocess
import sys
import time

import pytest

import faust_ext
from tests.supervision.apps import BAD, EXIT_CODE, FAULTY, HEAD, faulty, produce_with_one_bad

SHORT = {"ext_drain_timeout": 1, "ext_surrender_timeout": 6}

HOG_THE_LOG = (
    "held = threading.Event(); "
    "hog = lambda: ([h.acquire() for h in logging.root.handlers], held.set(), time.sleep(999)); "
    "threading.Thread(target=hog).start(); held.wait(); "
)


@pytest.mark.parametrize(
    ("sensor", "code"),
    [
        ("on_surrender=lambda fault: (note('called'), time.sleep(999))", "raise Doom"),
        ("on_surrender=lambda fault: (note('called'), forever())[1]", "raise Doom"),
        ("on_surrender=lambda fault: later(lambda: note('called'))", HOG_THE_LOG + "raise Doom"),
        ("on_surrender=lambda fault: later(lambda: note('called')), fatal=Custom", "raise Custom"),
        ("on_surrender=lambda fault: (note('called'), sys.exit(0))", "raise Doom"),
    ],
    ids=["hanging callback", "hanging async callback", "logging lock", "own type", "exits itself"],
)
def test_a_surrender_ends_whatever_hangs(kafka, workers, sensor, code):
    topic = produce_with_one_bad(kafka)
    worker = workers.start(faulty(code), topic=topic, env={"SENSOR": sensor}, settings=SHORT)
    assert worker.wait() == EXIT_CODE
    assert len(workers.events("called")) == 1
    assert "Surrendering: an agent raised" in worker.log()
    assert workers.committed(topic) == {0: BAD}
    assert kafka.members(workers.group) == {}


def test_a_surrender_ends_with_the_broker_gone(embedded, workers):
    topic = produce_with_one_bad(embedded)
    app = faulty("await until_flag('go'); raise Doom")
    worker = workers.start(app, topic=topic, settings=SHORT)
    workers.wait_events("start", offset=BAD)
    embedded.close()
    embedded.embedded.stop()
    workers.set_flag("go")
    assert worker.wait() == EXIT_CODE
    assert "did not confirm that the worker left" in worker.log()


@pytest.mark.parametrize("kind", ["ext", "plain"])
def test_a_loop_that_wakes_after_the_surrender_starts_and_commits_nothing(kafka, workers, kind):
    app = faulty("[time.sleep(0.05) for _ in iter(lambda: flag('wake'), True)]")
    topic = produce_with_one_bad(kafka)
    sensor = "on_surrender=lambda fault: (note('left'), time.sleep(3))"
    settings = {"ext_loop_block_timeout": 5}
    worker = workers.start(
        app, topic=topic, settings=settings, env={"KIND": kind, "SENSOR": sensor}
    )
    workers.wait_events("left")
    committed = workers.committed(topic)
    workers.set_flag("wake")
    assert worker.wait() == EXIT_CODE
    assert workers.events("done", offset=BAD), "the loop did wake up"
    assert [event["offset"] for event in workers.events("start")] == list(range(BAD + 1))
    assert workers.committed(topic) == committed


#: As a database driver might block: no Python signal handler gets to run.
BLOCK_IN_C = "lock = ctypes.create_string_buffer(64); " + 2 * (
    "ctypes.CDLL(None).pthread_mutex_lock(lock); "
)


@pytest.mark.parametrize(
    ("code", "kind", "exit_code", "committed"),
    [
        ("await forever()", "ext", 0, BAD),
        ("await forever()", "plain", 0, BAD),
        ("await shrug()", "plain", EXIT_CODE, BAD),
        pytest.param(
            BLOCK_IN_C,
            *("ext", EXIT_CODE, None),
            marks=pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's mutexes"),
        ),
        (
            "threading.Thread(target=time.sleep, args=(999,), daemon=False).start(); "
            "app.loop.run_in_executor(None, time.sleep, 999)",
            *("ext", 0, 2 * BAD),
        ),
    ],
    ids=["stuck ext", "stuck plain", "ignores cancellation", "blocked in C", "busy threads"],
)
def test_sigterm_always_ends_the_worker(kafka, workers, code, kind, exit_code, committed):
    topic = produce_with_one_bad(kafka)
    settings = {"ext_drain_timeout": 1, "ext_surrender_timeout": 12, "ext_loop_block_timeout": 999}
    worker = workers.start(faulty(code), topic=topic, settings=settings, env={"KIND": kind})
    workers.wait_events("start", offset=BAD)
    if committed == 2 * BAD:
        workers.wait_committed(topic)
    assert worker.stop() == exit_code
    assert kafka.members(workers.group) == {}
    found = workers.committed(topic).get(0, 0)
    assert found <= BAD if committed is None else found == committed


def test_ctrl_c_is_a_clean_stop(kafka, workers):
    topic = produce_with_one_bad(kafka)
    worker = workers.start(FAULTY, topic=topic, settings={"broker_commit_interval": 999})
    workers.wait_events("done", 2 * BAD)
    worker.signal(signal.SIGINT)
    assert worker.wait() == 0
    assert workers.committed(topic) == {0: 2 * BAD}
    assert not workers.events("surrender")


def test_a_suspended_process_is_not_taken_for_a_blocked_one(kafka, workers):
    topic = produce_with_one_bad(kafka)
    settings = {"ext_loop_block_timeout": 5, "ext_stall_timeout": 6, "broker_session_timeout": 60}
    worker = workers.start(faulty("await until_flag('go')"), topic=topic, settings=settings)
    workers.wait_events("start", offset=BAD)
    worker.process.send_signal(signal.SIGSTOP)
    time.sleep(8)
    worker.process.send_signal(signal.SIGCONT)
    time.sleep(1)  # several checks see the record as it was
    workers.set_flag("go")
    workers.wait_committed(topic)
    assert worker.stop() == 0


MISCONFIGURED = (
    HEAD
    + """
class Broken(faust.Agent):
    async def on_start(self):
        raise faust_ext.ConfigurationError("Give it a remedy.")

app.agents["broken"] = Broken(forever, app=app, name="broken", channel=topic)
"""
)


@pytest.mark.parametrize("trouble", ["agent", "broker", "consumer's broker"])
def test_an_error_at_start_up_ends_the_process_and_is_named(kafka, workers, trouble):
    with socket.socket() as refusing:  # bound and not listening
        refusing.bind(("127.0.0.1", 0))
        nowhere = f"kafka://127.0.0.1:{refusing.getsockname()[1]}"
        app, settings, message = {
            "agent": (MISCONFIGURED, {}, "Give it a remedy."),
            "broker": (FAULTY, {"broker": nowhere}, "Unable to bootstrap"),
            "consumer's broker": (FAULTY, {"broker_consumer": nowhere}, "Unable to bootstrap"),
        }[trouble]
        worker = workers.start(app, topic=kafka.create_topic(), settings=settings)
        assert worker.wait() in (1, EXIT_CODE)
    assert message in worker.log()


EMBEDDED = """
import signal

import gc

def signal_state():
    descriptor = signal.set_wakeup_fd(-1)
    signal.set_wakeup_fd(descriptor)
    return descriptor, signal.getsignal(signal.SIGTERM), signal.getsignal(signal.SIGINT)

async def host():
    before, frozen = signal_state(), gc.get_freeze_count()
    app.conf.web_enabled = False
    await app.start()
    assert signal_state() == before
    assert gc.get_freeze_count() == frozen
    await app.wait_until_stopped()
    note("host lives", status=ext.health().status, cause=sensor.fault.cause)
    while len(threading.enumerate()) > 1 + sum("asyncio" in t.name for t in threading.enumerate()):
        await asyncio.sleep(0.05)

app.loop.run_until_complete(host())
"""


@pytest.mark.parametrize(
    ("code", "kind"), [("sys.exit(3)", "ext"), ("await forever()", "plain")], ids=["exit", "stall"]
)
def test_an_embedded_app_leaves_and_stops_and_its_host_lives(kafka, workers, tmp_path, code, kind):
    topic = produce_with_one_bad(kafka)
    env = {"KIND": kind, "SENSOR": "exit_process=False"}
    settings = {"ext_stall_timeout": 2}
    module, env = workers._prepare(faulty(code) + EMBEDDED, tmp_path, topic, settings, env)
    host = subprocess.run(
        [sys.executable, "-m", module],
        cwd=tmp_path,
        env=env,
        timeout=90,
        capture_output=True,
        text=True,
    )
    assert host.returncode == 0, host.stderr
    assert workers.events("host lives", status="failed")
    assert "Stopping the app." in host.stderr
    assert workers.committed(topic) == {0: BAD}
    assert kafka.members(workers.group) == {}


@pytest.mark.parametrize("options", [{"fatal": 3}, {"on_surrender": "x"}, {"exit_process": "no"}])
def test_a_bad_option_is_refused_by_name(options):
    with pytest.raises(faust_ext.ConfigurationError, match=next(iter(options))):
        faust_ext.CrashSensor(**options)


def test_a_predicate_adds_fatal_errors_and_one_that_raises_means_fatal():
    sensor = faust_ext.CrashSensor(fatal=lambda error: error.errno == 28)
    assert sensor.is_fatal(OSError(28, "full"))
    assert not sensor.is_fatal(OSError(2, "missing"))
    assert sensor.is_fatal(ValueError("has no errno"))
