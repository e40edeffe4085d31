"""Finds Faust's OpenTelemetry sensor, whose spans the rest of the worker adds to."""

import sys
from typing import TYPE_CHECKING

from faust.types import AppT

if TYPE_CHECKING:
    from faust_ext.adapters.faust.spans import Tracer


def find_tracer(app: AppT) -> "Tracer | None":
    # An app that has the sensor has imported its module, and no other need pay for that.
    if (module := sys.modules.get("faust.contrib.opentelemetry")) is None:
        return None
    for sensor in app.sensors:
        if isinstance(sensor, module.OpenTelemetrySensor):
            # Only an app that has the sensor need have OpenTelemetry installed.
            from faust_ext.adapters.faust.spans import Tracer

            return Tracer(sensor)
    return None
