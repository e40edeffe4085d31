"""Puts right, on each table of one app, what Faust's tables get wrong."""

import logging
from collections.abc import Callable
from functools import partial
from typing import Any

from faust.tables.base import Collection
from mode import want_seconds

from faust_ext.adapters.faust.tables.sets import mend_set_table
from faust_ext.adapters.faust.tables.staged_stores import refuse_inexact_table, stage_table
from faust_ext.adapters.faust.tables.staged_windows import StagedWindows
from faust_ext.adapters.faust.tables.stores import (
    apply_only_last_values,
    logs_steps,
    store_by_partitioner,
)
from faust_ext.adapters.faust.tables.window_stores import window_store
from faust_ext.adapters.faust.tables.windows import WindowParts, Windows

#: In seconds. As milliseconds, it still fits the 64 bits of ``retention.ms``.
_LONGEST_RETENTION = 1e15

log = logging.getLogger("faust_ext.tables")


class TableRepairs:
    """Gives each table of one app the repairs for its store, and our expiry of windows."""

    def __init__(self, app: Any, window_parts: WindowParts) -> None:
        self._app = app
        self._engine = window_parts["engine"]
        self._window_parts = window_parts

    def apply(self) -> None:
        """Call it before recovery starts. A table is repaired once, however often it is called."""
        app = self._app
        if app.client_only or app.producer_only:
            return  # they open no store
        for table in app.tables.values():
            if hasattr(table, "_ext_windows"):
                continue
            _warn_of_ignored_store(table)
            if (referee := self._engine.referee) is not None:
                refuse_inexact_table(table)
            expires = table.window is not None and table.window.expires
            sets = None
            if logs_steps(table):
                sets = mend_set_table(table)
                expires = sets is not None and expires
            else:
                apply_only_last_values(table)
                store_by_partitioner(table)
            make: Callable[..., Windows] = partial(Windows, **self._window_parts)
            if referee is not None:
                staged = stage_table(table, referee.staging)
                make = partial(StagedWindows, referee, staged, parts=self._window_parts)
            # Read by windows_of().
            table._ext_windows = make(table, window_store(table, sets)) if expires else None
            if expires and table.changelog_topic.retention == table.window.expires:
                _keep_held_back_windows(table.changelog_topic, app.conf.ext_max_record_age)


def _warn_of_ignored_store(table: Collection) -> None:
    """Faust takes a URL with only a scheme for none. Obeying it now would move stored state."""
    named, used = table.info()["store"], table.app.conf.store
    if named is not None and not named and named.scheme != used.scheme:
        log.warning(
            "Faust ignores store='%(named)s://' on the table %(table)r, and keeps it in the app's "
            "store, %(used)s. Write store='%(named)s:%(table)s'.",
            {"named": named.scheme, "table": table.name, "used": used.scheme},
        )


def _keep_held_back_windows(changelog: Any, longest_delay: float) -> None:
    """Faust has Kafka delete a window at ``expires``, when it may still be open here."""
    retention = want_seconds(changelog.retention) + longest_delay
    changelog.retention = min(retention, _LONGEST_RETENTION)
