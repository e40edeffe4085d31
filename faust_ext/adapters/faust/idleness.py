"""The time between one assignment's work and the next: joining the group and recovering tables."""

import time
from typing import Any

from faust_ext.adapters.aiokafka.group import GroupClient
from faust_ext.worker.state import Worker


class Idleness:
    """Times how long no record has run, to tell a stuck rebalance or recovery from a long one."""

    def __init__(self, app: Any, group: GroupClient, worker: Worker) -> None:
        self._app = app
        self._group = group
        self._worker = worker
        self._moved_at = time.monotonic()
        self._read = 0

    def trouble(self, limit: float) -> str | None:
        """Call it often, on the event loop's thread."""
        now, worker, recovery = time.monotonic(), self._worker, self._app.tables.recovery
        if worker.running:
            self._moved_at = now
            return None
        read, self._read = self._read, sum(filter(None, recovery.active_offsets.values()))
        if self._read > read and worker.assigned:
            self._moved_at = now
        if now - self._moved_at < limit:
            return None
        behind = [tp for tp, left in recovery.active_remaining().items() if left > 0]
        if not worker.assigned:
            stuck = "waiting to join the group"
        elif behind:
            stuck = f"table recovery is waiting for {behind[0].topic}[{behind[0].partition}]"
        else:
            stuck = "recovery, or a callback or service that must come first, has not ended"
        error = self._group.client.last_error
        cause = f" ({error})" if error else ""
        which = " of an arriving partition" if self._app.consumer.assignments.carrying_on else ""
        return f"no record{which} has run for {now - self._moved_at:.0f} s: {stuck}{cause}"
