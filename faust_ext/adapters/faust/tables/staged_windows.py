"""Under exactly-once, closes a window in the transaction that has what its callback sends.

The changelog gets a tombstone for it, with the header ``faust-ext-closed``. So either a window is
gone and its result has been sent, or neither.
"""

import asyncio
import contextlib
import copy
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import cast

from faust import Table

from faust_ext.adapters.faust.tables.staged_table import StagedTable
from faust_ext.adapters.faust.tables.window_stores import WindowStore
from faust_ext.adapters.faust.tables.windows import CLOSED, Window, WindowParts, Windows
from faust_ext.core.transactions.attempt import Attempt
from faust_ext.core.transactions.writes import Change
from faust_ext.engine.exactly_once.current import current_attempt
from faust_ext.engine.exactly_once.referee import Referee
from faust_ext.errors import StagingLimit
from faust_ext.worker.scope import Completion, current_scope


@dataclass
class _Closing:
    """The ``Scope`` of one callback, so that its attempt waits for what it gives to sinks."""

    completion: Attempt
    output_waits: int = 0
    found_full_at: float = 0.0
    has_failure_policy: bool = True

    def output_failed(self, completion: Completion, error: BaseException) -> None:
        self.completion.fail(error)

    def track_output(self) -> None:
        return None

    def begin_flush(self) -> bool:
        return False

    def raise_if_output_lost(self) -> None:
        return None


class StagedWindows(Windows):
    """A window that has been closed stays listed until the store has lost it, at the commit."""

    def __init__(
        self,
        referee: Referee,
        staged: StagedTable,
        table: Table[Hashable, object],
        store: WindowStore,
        parts: WindowParts,
    ) -> None:
        super().__init__(table, store, **parts)
        self._referee = referee
        self._staged = staged
        staged.on_commit = self._committed

    def _is_settled(self, number: int, window: Window) -> bool:
        name = self._staged.name_in(number, self._staged.encode_key(window.key))
        return not (self._referee.staging.broken or self._referee.staging.uncommitted(name))

    async def _close(
        self, number: int, end: float, name: Hashable, window: Window, value: object
    ) -> bool:
        if self._was_closed(number, end, name, window):
            return True
        referee, rebalances = self._referee, self._rebalances
        await referee.wait_for_room(lambda: not self._may_close(rebalances))
        attempt = referee.staging.begin()
        try:
            # In a task, which has a context of its own.
            ran = await asyncio.ensure_future(self._run(attempt, number, window.key, value))
        finally:
            attempt.close()
        if attempt.error is not None:
            self._failure = self._failure or attempt.error
        elif (
            ran
            and self._may_close(rebalances)
            and self._is_settled(number, window)
            and not self._was_written(number, end, name, window)
            and not (referee.staging.is_void(attempt) or referee.conflicts(attempt))
        ):
            referee.accept(attempt, None, (), held=attempt.holds > 0)
        return False

    async def _run(self, attempt: Attempt, number: int, key: Hashable, value: object) -> bool:
        current_attempt.set(attempt)
        current_scope.set(_Closing(attempt))
        if not await self._call_back(key, copy.deepcopy(value)):
            return False
        table, staged = self._table, self._staged
        place, data = (table.changelog_topic_name, number), staged.encode_key(key)
        with contextlib.suppress(StagingLimit):  # the attempt has noted it
            self._app.producer.changelogs.write(table, place, data, None, [(CLOSED, b"")])
            attempt.changes[staged.name_in(number, data)].item = key
        await self._referee.check_writes(attempt, failed_before=False)
        return True

    def _committed(self, changes: Sequence[Change]) -> None:
        """The store has just been given these."""
        for change in changes:
            key = self._staged.key_of(change)
            if not change.replaceable:
                self._remember_closed(change.partition, self._store.name(key))
                _, (start, _) = cast(tuple[object, tuple[float, float]], key)
                self._table.last_closed_window = max(self._table.last_closed_window, start)
            elif change.value is not None:
                self._written(key, change.partition)  # expiry may have found it missing meanwhile
