"""The real app with a deliberate bug for each kind of rule, in this process only."""

import itertools

from benchmarks.chaos.apps.ledger_bug import app
from faust_ext.adapters.faust.output import sending
from faust_ext.adapters.faust.tables.changelog import ChangelogWriter
from faust_ext.supervision.crash import CrashSensor
from faust_ext.supervision.health import HealthReporter

__all__ = ["app"]

_writes = itertools.count()
_sound_write, _sound_is_fatal = ChangelogWriter.write, CrashSensor.is_fatal


def _lose_some_writes(self, *args, **options):
    return _sound_write(self, *args, **options) if next(_writes) % 101 else None


def _exit_at_an_outage(self, error):
    return isinstance(error, ConnectionError) or _sound_is_fatal(self, error)


ChangelogWriter.write = _lose_some_writes
CrashSensor.is_fatal = _exit_at_an_outage
HealthReporter.report = lambda self, reasons: None
# A worker that has lost its partitions still sends what it had queued for them.
sending.is_fenced = lambda scope: False
