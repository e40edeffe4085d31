"""What happens to a record that failed: retries, and then the agent's ``on_failure``."""

from __future__ import annotations

import asyncio
import logging
import time
from collections import Counter
from collections.abc import Callable
from typing import TYPE_CHECKING, cast

from faust_ext.common.faults import Fault
from faust_ext.common.text import describe_error
from faust_ext.core.scheduling.backoffs import Backoffs
from faust_ext.core.scheduling.chains import BrokenChain
from faust_ext.core.scheduling.job import FailureState, Job
from faust_ext.engine.dead_letters import dead_letter_headers
from faust_ext.engine.failure_log import FailureLog
from faust_ext.options import DeadLetter
from faust_ext.worker.kafka import TP, OutputDropped

if TYPE_CHECKING:
    from faust_ext.engine.partition_reader import PartitionReader
    from faust_ext.engine.stage import Stage

log = logging.getLogger("faust_ext.agents.failures")


class FailurePolicy:
    def __init__(self, stage: Stage) -> None:
        self._stage = stage
        self._timer: asyncio.TimerHandle | None = None
        self._timer_due = 0.0
        self._successes_seen = 0
        self._fresh: set[Job] = set()
        self._disposals = 0
        self.backoffs = Backoffs()
        self.log = FailureLog(stage.agent)
        #: Jobs that have failed and not yet finished, oldest first, and those out of attempts.
        self.failing: dict[Job, None] = {}
        self.parked: dict[Job, None] = {}
        self.dead_letters_in_flight = 0
        #: Totals of "failed" attempts, and of "skipped" and "dead_lettered" records.
        self.counts: Counter[str] = Counter()

    def __len__(self) -> int:
        return len(self.backoffs) + self.dead_letters_in_flight

    @property
    def fresh(self) -> int:
        """Records, each holding up a lane, that first failed anywhere after the last success."""
        self._notice_successes()
        return len(self._fresh)

    def _notice_successes(self) -> None:
        if self._successes_seen != self._stage.body_successes:
            self._successes_seen = self._stage.body_successes
            self._fresh.clear()
            self._disposals = 0

    def failed(self, job: Job, error: BaseException, *, hopeless: bool = False) -> None:
        """``hopeless`` means that another attempt would end the same way."""
        stage, retry = self._stage, self._stage.options.retry
        if stage.faults.is_fatal(error):
            self.surrender(f"an agent raised {type(error).__name__}", job, error)
            return
        if job.origin.closed:
            stage.drop(job)
            return
        self._notice_successes()
        failure = job.failure = job.failure or FailureState()
        if not failure.attempts:
            failure.since = time.monotonic()
            self.failing[job] = None
            reader = cast("PartitionReader", job.origin)
            if not reader.failed_before(job):
                self._fresh.add(job)
            if not stage.worker.ending:
                reader.failure_mark.failing.add(job.record.offset)
        failure.attempts += 1
        failure.error = describe_error(error)
        self.counts["failed"] += 1
        if not hopeless and failure.attempts < retry.attempts and retry.applies_to(error):
            if failure.attempts == 1:
                self.log.note(f"{job.place} failed and will be retried", error)
            self._back_off(job, retry.delay(failure.attempts))
        elif failure.done_before and stage.options.on_failure not in ("park", "crash"):
            stage.dispose(job)  # or each restart would dispose of a bad record again
        else:
            self._apply_policy(job, error)

    def _apply_policy(self, job: Job, error: BaseException) -> None:
        stage, policy = self._stage, self._stage.options.on_failure
        limit = stage.settings.ext_max_consecutive_disposals
        if policy == "park" or stage.worker.ending:
            self._park(job, error)
        elif policy == "crash":
            self.surrender('a record ran out of attempts and on_failure is "crash"', job, error)
        elif isinstance(policy, DeadLetter) and isinstance(error, BrokenChain):
            # It only follows a dead letter that has been counted.
            _DeadLetterWrite(self, stage, job, error).send(policy.topic_name)
        elif limit and self._disposals >= limit:
            cause = (
                f"{limit} records in a row were skipped or dead-lettered, which looks like a bad "
                "deploy. Mend the agent, or raise ext_max_consecutive_disposals"
            )
            self.surrender(cause, job, error)
        elif isinstance(policy, DeadLetter):
            self._disposals += 1
            _DeadLetterWrite(self, stage, job, error).send(policy.topic_name)
        else:
            self._disposals += 1
            self.counts["skipped"] += 1
            self.log.note(f"{job.place} was skipped", error)
            stage.dispose(job)

    def _park(self, job: Job, error: BaseException) -> None:
        if job not in self.parked:
            self.parked[job] = None
            self.log.note(f"{job.place} is parked, and its key waits", error)
        self._back_off(job, self._stage.options.retry.longest_delay())

    def skip_for_operator(self, job: Job) -> None:
        self.counts["skipped"] += 1
        log.warning("%s: %s was skipped at an operator's request", self._stage.agent, job.place)
        self._stage.dispose(job)

    def surrender(self, cause: str, job: Job, error: BaseException | None) -> None:
        origin = job.origin
        fault = Fault(
            cause, error, self._stage.agent, origin.topic, origin.partition, job.record.offset
        )
        self._stage.faults.fail(fault)

    def forget(self, job: Job) -> None:
        self.failing.pop(job, None)
        self.parked.pop(job, None)
        self._fresh.discard(job)
        cast("PartitionReader", job.origin).failure_mark.failing.discard(job.record.offset)

    def blame_host(self) -> None:
        """Leave the fresh failures out of the checkpoints, so that they count again next time."""
        self._notice_successes()
        for job in self._fresh:
            cast("PartitionReader", job.origin).failure_mark.failing.discard(job.record.offset)

    def recall(self, wanted: Callable[[Job], bool]) -> list[Job]:
        """Take jobs out of their backoff early."""
        return self.backoffs.extract(wanted)

    def _back_off(self, job: Job, delay: float) -> None:
        self.backoffs.add(job, time.monotonic() + (0 if job.origin.closed else delay))
        self._set_timer()

    def _set_timer(self) -> None:
        due = self.backoffs.next_due
        if due is None or (self._timer is not None and self._timer_due <= due):
            return
        self.stop()
        self._timer_due = due
        callback = self._stage.faults.guarded("the retry timer", self._release_due)
        self._timer = asyncio.get_running_loop().call_later(due - time.monotonic(), callback)

    def _release_due(self) -> None:
        self._timer = None
        self._stage.lanes.ready.extend(self.backoffs.pop_due(time.monotonic()))
        self._stage.wake()
        self._set_timer()

    def stop(self) -> None:
        if self._timer is not None:
            self._timer.cancel()
            self._timer = None


class _DeadLetterWrite:
    """The record keeps its lane until Kafka answers, and is parked if the answer is no."""

    def __init__(
        self, failures: FailurePolicy, stage: Stage, job: Job, error: BaseException
    ) -> None:
        self._failures = failures
        self._stage = stage
        self._job = job
        self._error = error

    def send(self, topic: str) -> None:
        record = self._job.record
        headers = dead_letter_headers(self._job, self._stage.agent)
        self._failures.dead_letters_in_flight += 1
        self._stage.host.write_dead_letter(topic, record.key, record.value, headers, self)

    def written(self, tp: TP, offset: int) -> None:
        self._failures.dead_letters_in_flight -= 1
        self._failures.counts["dead_lettered"] += 1
        self._failures.log.note(f"{self._job.place} went to {tp.topic}", self._error)
        self._stage.dispose(self._job)

    def refused(self, error: BaseException) -> None:
        failures, failure = self._failures, self._job.failure
        assert failure is not None
        failures.dead_letters_in_flight -= 1
        failures._disposals = max(0, failures._disposals - 1)
        if isinstance(error, OutputDropped):
            self._stage.drop(self._job)
            return
        failure.error = f"its dead letter was refused: {describe_error(error)}"
        failures._park(self._job, error)
