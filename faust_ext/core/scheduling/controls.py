"""What an operator has asked for: agents and keys to hold back, and single records to pass over."""

from faust_ext.core.scheduling.control_records import Rerun
from faust_ext.core.scheduling.graph import GraphJob
from faust_ext.core.scheduling.job import Job


def lane_names(job: Job) -> list[bytes]:
    """What an operator calls the job's lanes. Only text, bytes and whole numbers have a name."""
    lanes = job.lane if isinstance(job, GraphJob) else (job.lane,)
    return [
        lane if isinstance(lane, bytes) else b"%d" % lane
        for lane in lanes
        if isinstance(lane, bytes | int)
    ]


class Controls:
    """The pauses and skips in force, for all of an app's stages.

    It is false while there are none that concern single keys or records.
    """

    def __init__(self) -> None:
        #: Kafka keys, or the UTF-8 text of what ``key=`` or ``keys=`` returns.
        self.paused: set[bytes] = set()
        #: Topic, partition and offset.
        self.skipped: set[tuple[str, int, int]] = set()
        self.paused_agents: set[str] = set()
        self.retried: set[Rerun] = set()

    def __bool__(self) -> bool:
        return bool(self.paused or self.skipped)

    def set_paused(self, key: bytes, on: bool) -> None:
        (self.paused.add if on else self.paused.discard)(key)

    def set_agent_paused(self, agent: str, on: bool) -> None:
        (self.paused_agents.add if on else self.paused_agents.discard)(agent)

    def set_skipped(self, place: tuple[str, int, int], on: bool) -> None:
        (self.skipped.add if on else self.skipped.discard)(place)

    def set_retried(self, retry: Rerun, on: bool) -> None:
        (self.retried.add if on else self.retried.discard)(retry)

    def retries(self, job: Job, deaths: int) -> bool:
        place = job.origin.topic, job.origin.partition, job.record.offset
        return Rerun(place, deaths) in self.retried

    def pauses(self, job: Job) -> bool:
        if not self.paused:
            return False
        return job.key in self.paused or not self.paused.isdisjoint(lane_names(job))

    def skips(self, job: Job) -> bool:
        return (job.origin.topic, job.origin.partition, job.record.offset) in self.skipped
