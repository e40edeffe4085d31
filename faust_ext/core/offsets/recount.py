"""Works out how many of a checkpoint's unfinished records Kafka has deleted.

A frontier does not say at which offsets its records were. But the checkpoint has their total, so
those that do not turn up by its end are the ones that have gone.
"""

from collections.abc import Iterable

from faust_ext.core.offsets.progress import Progress
from faust_ext.core.record import Record


class Recount:
    """Counts off one reader's unfinished records as they are fetched again."""

    def __init__(self, progress: Progress, reported: int) -> None:
        self._progress = progress
        self.end = progress.end
        #: Unfinished records that have neither been seen nor been reported as deleted.
        self.missing = progress.unfinished - reported

    def see(self, records: Iterable[Record]) -> None:
        is_done = self._progress.is_done
        self.missing -= sum(r.offset < self.end and not is_done(r.offset, r.key) for r in records)
