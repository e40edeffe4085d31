"""The records at the head of keys that are not moving, a bounded number of each kind."""

import heapq
import time
from collections.abc import Iterable, Iterator
from itertools import islice

from faust_ext.common.text import printable
from faust_ext.core.scheduling.controls import lane_names
from faust_ext.core.scheduling.graph import GraphJob
from faust_ext.core.scheduling.job import Job
from faust_ext.engine.stage import Stage
from faust_ext.monitoring.status import KeyState, KeyText, StuckKey

#: The most rows of each state, for each stage.
MAX_ROWS = 10
_MAX_KEY_BYTES = 200
_SLOW_SECONDS = 1.0
_RETRIES_SEARCHED = 20 * MAX_ROWS


def describe_key(key: bytes | None) -> KeyText:
    """``key_hex`` is there for a key that cannot be typed as it is shown."""
    if key is None:
        return {"key": None, "key_hex": None}
    text = printable(key[: 4 * _MAX_KEY_BYTES].decode(errors="backslashreplace"), _MAX_KEY_BYTES)
    needs_hex = text.encode() != key and len(key) <= _MAX_KEY_BYTES
    return {"key": text, "key_hex": key.hex() if needs_hex else None}


def hide_details(row: StuckKey) -> StuckKey:
    """Without the fields that may hold personal data."""
    return {**row, "key": None, "key_hex": None, "error": None, "waits_for": None}


def stuck_keys(stage: Stage) -> Iterator[StuckKey]:
    """Each record once, under the state that says most about it."""
    seen = set()
    for state, job, since in _candidates(stage):
        if job not in seen:
            seen.add(job)
            yield _row(stage, state, job, since)


def _candidates(stage: Stage) -> Iterator[tuple[KeyState, Job, float | None]]:
    failures, controls = stage.failures, stage.controls
    for job in stage.paused[:MAX_ROWS]:
        yield "paused", job, None
    for job, case in islice(stage.quarantine.held().items(), MAX_ROWS):
        yield "quarantined" if case.quarantined else "suspect", job, None
    for job in islice(stage.dispatcher.guard.suspects, MAX_ROWS):
        yield "suspect", job, None
    for job, setback in islice(stage.setbacks.jobs.items(), MAX_ROWS):
        yield "paused" if controls.pauses(job) else setback.kind, job, setback.since
    retrying = (j for j in islice(failures.failing, _RETRIES_SEARCHED) if j not in failures.parked)
    failing: dict[KeyState, Iterable[Job]] = {"parked": failures.parked, "retrying": retrying}
    for state, jobs in failing.items():
        for job in islice(jobs, MAX_ROWS):
            since = job.failure.since if job.failure else None
            yield "paused" if controls.pauses(job) else state, job, since
    for attempt in islice(stage.lingering, MAX_ROWS):
        yield "slow", attempt.jobs[0], attempt.since
    slow_since = time.monotonic() - _SLOW_SECONDS
    slow = (actor for actor in stage.running() if actor.jobs and actor.started < slow_since)
    for actor in heapq.nsmallest(MAX_ROWS, slow, key=lambda actor: actor.started):
        yield "slow", actor.jobs[0], actor.started
    if stage.causality is not None:
        for job, since in islice(stage.causality.index.waiting.items(), MAX_ROWS):
            yield "causal", job, since


def _row(stage: Stage, state: KeyState, job: Job, since: float | None) -> StuckKey:
    own_keys = lane_names(job) if stage.options.key or stage.options.keys else []
    paused = [key for key in (*own_keys, job.key) if key in stage.controls.paused]
    failure, timestamp = job.failure, job.record.timestamp
    age = max(0, time.time() - timestamp / 1000) if timestamp and timestamp > 0 else None
    if since is None and failure and failure.attempts:
        since = failure.since
    cause = stage.setbacks.jobs.get(job) or failure
    waits_for = None
    if state == "causal" and isinstance(job, GraphJob) and job.after:
        chain, number = job.after[-1]
        waits_for = f"position {number} of {printable(repr(chain), _MAX_KEY_BYTES)}"
    return {
        "state": state,
        "agent": stage.agent,
        "topic": job.origin.topic,
        "partition": job.origin.partition,
        "offset": job.record.offset,
        **describe_key([*paused, *own_keys, job.key][0]),
        "attempts": failure.attempts if failure else 0,
        "error": cause.error or None if cause else None,
        "waits_for": waits_for,
        "seconds": None if since is None else round(time.monotonic() - since, 1),
        "record_age": None if age is None else round(age, 1),
    }
