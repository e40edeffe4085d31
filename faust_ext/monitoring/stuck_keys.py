"""The records at the head of keys that are not moving, a bounded number of each kind."""

import heapq
import time
from collections.abc import Iterable, Iterator
from itertools import chain, islice

from faust_ext.common.text import printable
from faust_ext.core.scheduling.controls import lane_names
from faust_ext.core.scheduling.graph import GraphJob
from faust_ext.core.scheduling.job import Job
from faust_ext.engine.setbacks import Kind
from faust_ext.engine.stage import Stage
from faust_ext.monitoring.status import KeyState, KeyText, StuckKey

#: The most rows of each state, for each stage.
MAX_ROWS = 10
_MAX_KEY_BYTES = 200
_SLOW_SECONDS = 1.0

#: Jobs, each with the time since which it has been in its state, if that is known.
_Candidates = Iterable[tuple[Job, float | None]]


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
    seen: set[Job] = set()
    for state, candidates in _candidates(stage).items():
        for job, since in islice((each for each in candidates if each[0] not in seen), MAX_ROWS):
            seen.add(job)
            yield _row(stage, state, job, since)


def _candidates(stage: Stage) -> dict[KeyState, _Candidates]:
    """Each state has its own, so that many keys in one state hide none in another."""
    failures, setbacks, pauses = stage.failures, stage.setbacks, stage.controls.pauses
    cases = stage.quarantine.held()

    def set_back(kind: Kind) -> _Candidates:
        found = ((job, each.since) for job, each in setbacks.jobs.items() if each.kind == kind)
        # With the count, the search ends at the last of this kind.
        return (each for each in islice(found, setbacks.waiting[kind]) if not pauses(each[0]))

    def failing(jobs: Iterable[Job]) -> _Candidates:
        return (
            (job, job.failure.since if job.failure else None) for job in jobs if not pauses(job)
        )

    waiting = chain(setbacks.jobs, failures.failing) if stage.controls.paused else ()
    paused = chain(stage.paused, filter(pauses, waiting))
    suspects = (job for job, case in cases.items() if not case.quarantined)
    retrying = (job for job in failures.failing if job not in failures.parked)
    return {
        "paused": (
            (job, each.since if (each := setbacks.jobs.get(job)) else None) for job in paused
        ),
        "quarantined": ((job, None) for job, case in cases.items() if case.quarantined),
        "suspect": ((job, None) for job in chain(suspects, stage.dispatcher.guard.suspects)),
        "outage": set_back("outage"),
        "throttled": set_back("throttled"),
        "delayed": set_back("delayed"),
        "parked": failing(failures.parked),
        "retrying": failing(islice(retrying, max(0, len(failures.failing) - len(failures.parked)))),
        "slow": _slow(stage),
        "causal": stage.causality.index.waiting.items() if stage.causality else (),
    }


def _slow(stage: Stage) -> _Candidates:
    yield from ((attempt.jobs[0], attempt.since) for attempt in stage.lingering)
    slow_since = time.monotonic() - _SLOW_SECONDS
    slow = (actor for actor in stage.running() if actor.jobs and actor.started < slow_since)
    for actor in heapq.nsmallest(MAX_ROWS, slow, key=lambda actor: actor.started):
        yield actor.jobs[0], actor.started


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
