"""The real app with a deliberate bug, in this process only: commits overlook a failing record.

That is one record for each stuck key. It is still retried, and so is lost only if its partition
changes hands meanwhile.
"""

from benchmarks.chaos.apps.real import app
from faust_ext.core.offsets.tracker import OffsetTracker

__all__ = ["app"]

_sound_progress = OffsetTracker.progress


def _progress(self, **options):
    pending = self.pending
    self.pending = {offset: job for offset, job in pending.items() if job.failure is None}
    try:
        return _sound_progress(self, **options)
    finally:
        self.pending = pending


OffsetTracker.progress = _progress
