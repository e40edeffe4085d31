"""Stand-ins for Kafka and Firehose, for trying and testing an app on one machine."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from faust_ext.testing.broker import EmbeddedBroker
    from faust_ext.testing.firehose import FirehoseDouble
    from faust_ext.testing.run import Input, Results, StillWaiting, run_app
    from faust_ext.testing.sandbox import WorkerExited

__all__ = [
    "EmbeddedBroker",
    "FirehoseDouble",
    "Input",
    "Results",
    "StillWaiting",
    "WorkerExited",
    "run_app",
]

_MODULES = {
    "EmbeddedBroker": "broker",
    "FirehoseDouble": "firehose",
    "Input": "run",
    "Results": "run",
    "StillWaiting": "run",
    "WorkerExited": "sandbox",
    "run_app": "run",
}


def __getattr__(name: str) -> object:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
