"""Puts right, on each table of one app, what Faust's tables get wrong."""

from faust_ext.runtime import Runtime
from faust_ext.transport.stores import apply_only_last_values


def mend_tables(runtime: Runtime) -> None:
    for table in runtime.app.tables.values():
        apply_only_last_values(table)
