"""``install()``: the one call that gives a Faust app everything in this package."""

import faust

from faust_ext.app.extension import Extension, extend
from faust_ext.cli.commands import add_commands
from faust_ext.supervision.crash import CrashSensor


def install(app: faust.App, *, crash_sensor: CrashSensor | None = None) -> Extension:
    """Give ``app`` our consumer, settings and crash sensor. Call it before the first agent."""
    extension = extend(app, crash_sensor)
    add_commands()
    return extension
