"""The work that every app does for a record: journal it, and suffer the faults in force."""

import asyncio
import builtins
import json
import os
import signal
import time

from benchmarks.chaos.apps.journal import DIRECTORY, PID, note

#: The keyed agent's `timeout=`, and how long a slow thread takes.
TIMEOUT_SECONDS, _THREAD_SECONDS = 3.0, 4.5
_POLL_SECONDS = 0.05

_database = os.open(DIRECTORY / "database.log", os.O_WRONLY | os.O_CREAT | os.O_APPEND)


class _Afflictions:
    """The faults that a handler must act out, as {subject: what happens}."""

    def __init__(self):
        self._read_at = 0.0
        self._current = {}

    def of(self, subject):
        if time.monotonic() > self._read_at + _POLL_SECONDS:
            self._current = json.loads((DIRECTORY / "afflictions.json").read_bytes())
            self._read_at = time.monotonic()
        return self._current.get(subject)


_afflictions = _Afflictions()


class Run:
    """One attempt at a record or a batch. It is done if its `with` block ends without an error."""

    _started = 0

    def __init__(self, agent, *values):
        self._agent = agent
        self._values = values
        self._number = Run._started
        Run._started += len(values)

    def __enter__(self):
        ids = " ".join(str(value["id"]) for value in self._values)
        note("start", f"{self._number} {self._agent} {ids}")
        return self

    def __exit__(self, kind, error, trace):
        note("failed" if kind else "done", f"{self._number} {len(self._values)}")

    @property
    def lines(self):
        """The output for each record, which says what run made it."""
        return [
            f"{PID} {number} {self._agent} {value['id']}"
            for number, value in enumerate(self._values, self._number)
        ]

    async def work(self):
        """Return the first record's output."""
        agent, value = self._agent, self._values[0]
        if error := _afflictions.of(f"{agent} in {PID}"):
            note("fatal", error)
            raise getattr(builtins, error)("a fatal fault, dealt on purpose")
        if _afflictions.of(agent):
            raise ConnectionError("an outage, dealt on purpose")
        for each in self._values:
            if "poison" in each:
                _die(each["poison"])
        lane = f"{agent} on {value['key']}"
        while _afflictions.of(lane) == "hanging key":
            await asyncio.sleep(_POLL_SECONDS)
        if _afflictions.of(lane) == "failing key":
            raise ValueError("a failing key, dealt on purpose")
        if _afflictions.of(lane) == "slow thread":
            await asyncio.to_thread(self._outlast_the_timeout)
        if value.get("ms") and agent != "plain":
            await asyncio.sleep(value["ms"] / 1000)
        return f"{PID} {self._number} {agent} {value['id']}"

    def _outlast_the_timeout(self):
        time.sleep(_THREAD_SECONDS)
        note("thread", self._number)


def _die(how):
    note("poisoned", how)
    if how == "kills":
        os.kill(PID, signal.SIGKILL)
    raise MemoryError("a poison record, dealt on purpose")


async def store(lines):
    """A database that has each value's time of arrival, and that of the call that brought it."""
    called = time.monotonic()
    await asyncio.sleep(0.002)
    if _afflictions.of("database"):
        raise ConnectionError("an outage, dealt on purpose")
    times = f"{called:.6f} {time.monotonic():.6f}"
    os.write(_database, "".join(f"{times} {line}\n" for line in lines).encode())
