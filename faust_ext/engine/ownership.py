"""Whether a stage's jobs are still this worker's to run, and their output its to write."""

from collections.abc import Callable, Collection, Iterable

from faust_ext.core.scheduling.job import Job
from faust_ext.worker.kafka import TP
from faust_ext.worker.lease import Lease
from faust_ext.worker.scope import Claim


class Ownership:
    """One stage's."""

    def __init__(self, lease: Lease) -> None:
        self._lease = lease
        #: Partitions that have been drained, until records flow again.
        self._cut_off: set[TP] = set()
        #: For an in-memory channel, the claim on the records that an item was sent for.
        self.senders_claim: Callable[[Job], Claim] | None = None

    def follow_senders(self, claim: Callable[[Job], Claim]) -> None:
        self.senders_claim = claim

    def note_cut_off(self, tps: Iterable[TP]) -> None:
        self._cut_off.update(tps)

    def note_resumed(self, leaving: Collection[TP]) -> None:
        self._cut_off.intersection_update(leaving)

    def claim(self, job: Job) -> Claim:
        """In doubt, another worker may be running it although its partition is not closed yet."""
        if job.origin.closed:
            return "moved"
        if self.senders_claim is not None:
            return self.senders_claim(job)
        return "in doubt" if self._lease.lapsed or job.origin.tp in self._cut_off else "ours"
