"""What happens to a record that failed: retries, and then the agent's ``on_failure``."""

from __future__ import annotations

import logging
import time
from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from faust_ext.common.faults import Fault
from faust_ext.common.text import describe_error
from faust_ext.core.scheduling.backoffs import Backoffs
from faust_ext.core.scheduling.chains import BrokenChain
from faust_ext.core.scheduling.job import FailureState, Job, Origin, lane_of
from faust_ext.engine.alarm import Alarm
from faust_ext.engine.counters import StageCounters
from faust_ext.engine.dead_letters import dead_letter_headers
from faust_ext.engine.error_hooks import ErrorHooks, Failure, Outcome
from faust_ext.engine.failure_log import FailureLog
from faust_ext.engine.ports import DeadLetterWriter
from faust_ext.errors import RejectedValue
from faust_ext.options import AgentOptions, DeadLetter
from faust_ext.settings import Settings
from faust_ext.worker.fault_handler import FaultHandler
from faust_ext.worker.kafka import TP, OutputDropped
from faust_ext.worker.state import Worker

log = logging.getLogger("faust_ext.agents.failures")

#: Follows the agent's name, in the log and in health.
NOT_THE_HOST = (
    "is failing as it did on a worker that surrendered, so the host is not the cause. Until a "
    "record succeeds, this worker stays and parks what runs out of attempts. If a dependency is "
    "down, list its errors in Retry(outage=). If the records are all bad, set "
    "ext_max_consecutive_disposals=0"
)


def fault_at(job: Job, agent: str, cause: str = "", error: BaseException | None = None) -> Fault:
    """A fault that names the job's record. A caller may fill in the cause later."""
    return Fault(cause, error, agent, job.origin.topic, job.origin.partition, job.record.offset)


class Standing(NamedTuple):
    """What the policy must be told again of a failing job that comes back from disk."""

    parked: bool
    #: If it began to fail after the stage's last success, how many there had been.
    fresh_since: int | None


class JobOwner(Protocol):
    """Where a failed job goes when the policy lets go of it: the stage's dispatcher."""

    @property
    def waits_for_dependency(self) -> bool: ...

    def requeue(self, jobs: Sequence[Job]) -> None:
        """Their next attempt is due."""

    def park(self, job: Job, delay: float) -> None:
        """It keeps its lanes waiting, and has its next attempt after that many seconds."""

    def dispose(self, job: Job) -> None:
        """It is done, although it never succeeded."""

    def drop(self, job: Job) -> None:
        """It is the next owner's to run."""

    def blame(self, jobs: Sequence[Job], cause: str, error: BaseException | None) -> None:
        """The worker is about to surrender over what this record, or batch, has done."""


class FailurePolicy:
    """Keeps one stage's failed jobs, each holding its lanes, until it retries or disposes of it.

    ``blame_host`` is called before a surrender over failures, for every stage of the worker.
    """

    def __init__(
        self,
        agent: str,
        options: AgentOptions,
        owner: JobOwner,
        *,
        settings: Settings,
        worker: Worker,
        faults: FaultHandler,
        counters: StageCounters,
        dead_letters: DeadLetterWriter,
        hooks: ErrorHooks,
        blame_host: Callable[[], None],
    ) -> None:
        self._agent = agent
        self._options = options
        self._owner = owner
        self._settings = settings
        self._worker = worker
        self._faults = faults
        self._counters = counters
        self._dead_letters = dead_letters
        self._hooks = hooks
        self._blame_host = blame_host
        self._alarm = Alarm(faults.guarded("the retry timer", self._release_due))
        self._successes_seen = 0
        self._fresh: set[Job] = set()
        self._fresh_on_disk: Counter[Origin] = Counter()
        #: Records skipped or dead-lettered since the last success.
        self._disposals = 0
        self._failed_since_success = False
        self._surrendered = False
        self.backoffs = Backoffs(lane_of)
        self.log = FailureLog(self._agent)
        #: Jobs that have failed and not yet finished, oldest first, and those out of attempts.
        self.failing: dict[Job, None] = {}
        self.parked: dict[Job, None] = {}
        self.dead_letters_in_flight = 0
        #: Totals of "failed" attempts, and of "skipped" and "dead_lettered" records.
        self.counts: Counter[str] = Counter()

    def __len__(self) -> int:
        """The jobs that it is keeping."""
        return len(self.backoffs) + self.dead_letters_in_flight

    @property
    def fresh(self) -> int:
        """Records that began to fail after the last success. Many suggest a broken host."""
        return 0 if self.has_surrendered() else len(self._fresh) + self._fresh_on_disk.total()

    def has_surrendered(self) -> bool:
        """Whether this or an earlier owner gave up over failures, and nothing has succeeded since.

        If it was an earlier one, failures here show that the host was not their cause.
        """
        self.notice_successes()
        return self._surrendered

    def inherit_surrender(self) -> None:
        self.notice_successes()
        self._surrendered = True

    @property
    def fails_after_surrender(self) -> bool:
        return self.has_surrendered() and self._failed_since_success

    @property
    def fails_as_last_owner_did(self) -> bool:
        return self.fails_after_surrender and not self._worker.ending

    def notice_successes(self) -> None:
        if self._successes_seen == self._counters.body_successes:
            return
        self._successes_seen = self._counters.body_successes
        self._fresh.clear()
        self._fresh_on_disk.clear()
        self._disposals = 0
        self._failed_since_success = False
        if self._surrendered and not self._worker.ending:
            self._surrendered = False
            # What they were failing with has probably passed.
            self.postpone(self.recall(self.parked.__contains__), 0)

    def failed(
        self, job: Job, error: BaseException, *, hopeless: bool = False, parks: bool = False
    ) -> None:
        """``hopeless`` means that another attempt would end the same way.

        ``parks`` says that a sink's rejections have used up the limit of disposals. That parks it.
        """
        retry = self._options.retry
        if self._faults.is_fatal(error):
            self.blame_and_surrender(f"an agent raised {type(error).__name__}", (job,), error)
            return
        if job.origin.closed:
            self.report_uncounted((job,), error)
            self._owner.drop(job)
            return
        self.notice_successes()
        if self._surrendered and not self._failed_since_success:
            log.warning("%s %s", self._agent, NOT_THE_HOST)
        self._failed_since_success = True
        failure = job.failure = job.failure or FailureState()
        if not failure.attempts:
            failure.since = time.monotonic()
            self.failing[job] = None
            if not self._failed_before(job):
                self._fresh.add(job)
            if not self._worker.ending:
                job.origin.failure_mark.add(job.record.offset)
        failure.attempts += 1
        failure.error = describe_error(error)
        verdict = error.verdict if isinstance(error, RejectedValue) else None
        failure.rejected = verdict == "final"
        hopeless |= verdict is not None
        self.counts["failed"] += 1
        if parks:
            self._disposals = self._settings.ext_max_consecutive_disposals
        if not hopeless and failure.attempts < retry.attempts and retry.applies_to(error):
            if failure.attempts == 1:
                self.log.note(f"{job.place} failed and will be retried", error, job)
            self._report(job, error, "retry")
            self.postpone((job,), retry.delay(failure.attempts))
        elif parks or verdict == "unproven":
            self._park(job, error)
        elif failure.done_before and self._options.on_failure not in ("park", "crash"):
            self._owner.dispose(job)  # or each restart would dispose of a bad record again
        else:
            self._apply_policy(job, error)

    def quarantine(self, job: Job, error: BaseException, deaths: int) -> None:
        """Apply ``on_failure`` with no attempt. Each death counts as one."""
        if job in self.parked and self._options.on_failure == "park":
            self.postpone((job,), self._options.retry.longest_delay())
            return
        self.notice_successes()
        failure = job.failure = job.failure or FailureState(since=time.monotonic())
        failure.attempts, failure.error = deaths, describe_error(error)
        self.failing[job] = None
        self._apply_policy(job, error)

    def _failed_before(self, job: Job) -> bool:
        """Whether an earlier owner left it failing. That it fails here says nothing of the host."""
        if job.record.offset < job.origin.failure_mark.inherited:
            return True
        if self._settings.ext_max_checkpoint_chars or not self._counters.body_successes:
            return False
        # With checkpoints off, the best sign is an old record that later ones have passed.
        return job.origin.was_overtaken(job)

    def _apply_policy(self, job: Job, error: BaseException) -> None:
        policy = self._options.on_failure
        assert job.failure is not None
        # A sink rejects many values at once, with no body's success between. Trails count those.
        counted = not job.failure.left_its_lane
        limit = self._settings.ext_max_consecutive_disposals if counted else 0
        if policy == "park" or self._worker.ending:
            self._park(job, error)
        elif policy == "crash":
            self._crash('a record ran out of attempts and on_failure is "crash"', job, error)
        elif self._surrendered and limit:
            self._park(job, error)
        elif isinstance(policy, DeadLetter) and isinstance(error, BrokenChain):
            # It only follows a dead letter that has been counted.
            self._send_dead_letter(job, policy.topic_name, error)
        elif limit and self._disposals >= limit and self._owner.waits_for_dependency:
            self._park(job, error)  # good records have had no chance to succeed in between
        elif limit and self._disposals >= limit:
            cause = (
                f"{limit} records in a row were skipped or dead-lettered, which looks like a bad "
                "deploy or an outage. Mend the agent, list a dependency's errors in "
                "Retry(outage=), or, if the records are all bad, set "
                "ext_max_consecutive_disposals=0 until they have passed"
            )
            self._blame_host()
            self._crash(cause, job, error)
        elif isinstance(policy, DeadLetter):
            self._disposals += counted
            self._send_dead_letter(job, policy.topic_name, error)
        else:
            self._disposals += counted
            self.counts["skipped"] += 1
            self.log.give_up(f"{job.place} was skipped", error, job)
            self._report(job, error, "skipped")
            self._owner.dispose(job)

    def _send_dead_letter(self, job: Job, topic: str, error: BaseException) -> None:
        """The record keeps its lanes until Kafka answers, and is parked if the answer is no."""
        record, headers = job.record, dead_letter_headers(job, self._agent)
        self.dead_letters_in_flight += 1
        callback = _DeadLetterWrite(self, job, error)
        self._dead_letters.write_dead_letter(topic, record.key, record.value, headers, callback)

    def dead_letter_written(self, job: Job, topic: str, error: BaseException) -> None:
        self.dead_letters_in_flight -= 1
        self.counts["dead_lettered"] += 1
        self.log.give_up(f"{job.place} went to {topic}", error, job)
        self._report(job, error, "dead_lettered")
        self._owner.dispose(job)

    def dead_letter_refused(self, job: Job, error: BaseException, refusal: BaseException) -> None:
        assert job.failure is not None
        self.dead_letters_in_flight -= 1
        self._disposals = max(0, self._disposals - 1)
        if isinstance(refusal, OutputDropped):
            self._report(job, error, "retry")
            self._owner.drop(job)
            return
        job.failure.error = f"its dead letter was refused: {describe_error(refusal)}"
        self._park(job, error, refusal)

    def _park(self, job: Job, error: BaseException, refusal: BaseException | None = None) -> None:
        if job not in self.parked:
            self.parked[job] = None
            self.log.give_up(f"{job.place} is parked, and its key waits", refusal or error, job)
        self._report(job, error, "parked")
        self._owner.park(job, self._options.retry.longest_delay())

    def skip_for_operator(self, job: Job) -> None:
        self.report_operators_skip(job)
        self._owner.dispose(job)

    def report_operators_skip(self, job: Job) -> None:
        self.counts["skipped"] += 1
        log.warning("%s: %s was skipped at an operator's request", self._agent, job.place)

    def surrender(self, cause: str, job: Job, error: BaseException | None) -> None:
        """End the worker over an attempt that has not been counted."""
        if error is not None:
            self._report(job, error, "crash", counted=False)
        self._faults.fail(fault_at(job, self._agent, cause, error))

    def blame_and_surrender(
        self, cause: str, jobs: Sequence[Job], error: BaseException | None
    ) -> None:
        """As ``surrender``, and the next owner learns that these records ended a worker."""
        self._owner.blame(jobs, cause, error)
        self.surrender(cause, jobs[0], error)

    def _crash(self, cause: str, job: Job, error: BaseException) -> None:
        self._report(job, error, "crash")
        self._faults.fail(fault_at(job, self._agent, cause, error))

    def report_uncounted(self, jobs: Sequence[Job], error: BaseException) -> None:
        """Their attempt failed, and they run again as if it had not been made."""
        for job in jobs if self._hooks else ():
            self._report(job, error, "retry", counted=False)

    def _report(
        self, job: Job, error: BaseException, outcome: Outcome, *, counted: bool = True
    ) -> None:
        if self._hooks:
            failure = Failure(
                error=error,
                agent=self._agent,
                topic=job.origin.topic,
                partition=job.origin.partition,
                offset=job.record.offset,
                key=job.key,
                attempt=(job.failure.attempts if job.failure else 0) + (not counted),
                outcome=outcome,
            )
            self._hooks.report(failure)

    def forget(self, job: Job) -> None:
        self.failing.pop(job, None)
        self.parked.pop(job, None)
        self._fresh.discard(job)
        job.origin.failure_mark.discard(job.record.offset)

    def standing_of(self, job: Job) -> Standing | None:
        """None unless it is failing."""
        self.notice_successes()
        fresh_since = self._successes_seen if job in self._fresh else None
        return Standing(job in self.parked, fresh_since) if job in self.failing else None

    def shelve(self, job: Job) -> None:
        if job in self._fresh:
            self._fresh_on_disk[job.origin] += 1
        if job in self.failing:
            self.forget(job)
            job.origin.failure_mark.note_shelved(job.record.offset)

    def unshelve(self, job: Job, standing: Standing | None) -> None:
        if standing is None:
            return
        self.notice_successes()
        self.failing[job] = None
        if standing.parked:
            self.parked[job] = None
        if standing.fresh_since == self._successes_seen:
            self._fresh.add(job)
            self._fresh_on_disk[job.origin] -= 1

    def origin_closed(self, origin: Origin) -> list[Job]:
        """Takes its jobs out of their backoff."""
        self._fresh_on_disk.pop(origin, None)
        return self.recall(lambda job: job.origin is origin)

    def blame_host(self) -> None:
        """The worker is about to surrender over failures. Have the last commit say so."""
        self.notice_successes()
        self._surrendered |= self._failed_since_success
        # Unlike keys that were parked before, these count again if the next owner has a success.
        for job in self._fresh:
            job.origin.failure_mark.discard(job.record.offset)

    def recall(self, wanted: Callable[[Job], bool]) -> list[Job]:
        """Take jobs out of their backoff early."""
        return self.backoffs.extract(wanted)

    def recall_lane(self, lane: Hashable) -> list[Job]:
        """As ``recall``, without a scan. ``lane`` is as ``lane_of`` gives it."""
        return self.backoffs.extract_lane(lane)

    def postpone(self, jobs: Sequence[Job], delay: float) -> None:
        """Keep them, and their lanes, for that many seconds."""
        now = time.monotonic()
        for job in jobs:
            self.backoffs.add(job, now + (0 if job.origin.closed else delay))
        self._set_alarm()

    def _set_alarm(self) -> None:
        if (due := self.backoffs.next_due) is not None:
            self._alarm.set(due)

    def _release_due(self) -> None:
        self._owner.requeue(list(self.backoffs.pop_due(time.monotonic())))
        self._set_alarm()

    def stop(self) -> None:
        self._alarm.cancel()


@dataclass
class _DeadLetterWrite:
    """Takes Kafka's answer for one dead letter back to the policy."""

    policy: FailurePolicy
    job: Job
    #: What the record failed with.
    error: BaseException

    def written(self, tp: TP, offset: int) -> None:
        self.policy.dead_letter_written(self.job, tp.topic, self.error)

    def refused(self, error: BaseException) -> None:
        self.policy.dead_letter_refused(self.job, self.error, error)
