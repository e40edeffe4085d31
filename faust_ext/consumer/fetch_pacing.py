"""Chooses how long a broker may keep a fetch, since a consumer that has caught up pays for each.

While records trickle, it gathers them for a moment. When none come, it keeps the fetch for longer.
"""

from typing import NamedTuple

from faust_ext.settings import Settings
from faust_ext.worker.rest import rest_seconds

# There is one request in flight for each broker, so a long wait on idle partitions would hold up
# a busy one that has just got room, or one that has just been assigned.
_USUAL_WAIT = 0.1
#: A connection that is silent for a whole second is taken for a sign of a failing broker.
_LONGEST_WAIT = 0.75
#: So many bytes are worth a fetch of their own.
_ENOUGH_BYTES = 16 * 1024
#: A fetch costs about twice as much with so many partitions as with one.
_PARTITIONS_A_LINGER = 100


class Terms(NamedTuple):
    """The broker answers once it has ``least_bytes``, or after ``wait`` seconds."""

    wait: float
    least_bytes: int = 1


class FetchPacing:
    """One broker's. Times are seconds by any one clock."""

    def __init__(self, settings: Settings, now: float) -> None:
        self._settings = settings
        self._asked_at = self._news_at = now
        self._linger = 0.0
        self._lingers = False

    def terms(self, now: float, partitions: int, *, all_read: bool) -> Terms:
        """For a fetch that is sent now. ``all_read`` says that no partition waits for room."""
        self._asked_at = now
        self._linger = self._settings.ext_fetch_linger * max(1, partitions / _PARTITIONS_A_LINGER)
        self._linger = min(self._linger, _USUAL_WAIT)
        if self._lingers:
            return Terms(self._linger, _ENOUGH_BYTES)
        quiet_for = now - self._news_at if all_read else 0
        return Terms(rest_seconds(self._settings, quiet_for, _USUAL_WAIT, _LONGEST_WAIT))

    def answered(self, now: float, *, news: bool, records: bool) -> None:
        """Lingering begins when records come faster than it would take, and ends when none do."""
        self._lingers = records and (self._lingers or now - self._asked_at < self._linger)
        if news:
            self._news_at = now
