"""The sleeper without the crash sensor's watchdog thread and periodic checks."""

from unittest import mock

from benchmarks.apps.sleeper import app
from faust_ext.supervision.supervisor import Supervisor
from faust_ext.supervision.watchdog import Watchdog

__all__ = ["app"]

# patch.object raises if a name is gone, so this cannot quietly leave the sensor on.
mock.patch.object(Watchdog, "start").start()
mock.patch.object(Supervisor, "start_checks").start()
