"""Per-key parallelism, batching sinks and a crash sensor for faust-streaming."""

# First, since with aiokafka 0.15 Faust's driver cannot be imported without it.
from faust_ext.adapters import kafka_version as _kafka_version  # noqa: F401
from faust_ext.adapters.faust.agents.stream import KeyedStream as Stream
from faust_ext.app.extension import Extension
from faust_ext.common.faults import Fault
from faust_ext.engine.error_hooks import Failure
from faust_ext.errors import (
    CausalError,
    ConfigurationError,
    PartialWrite,
    ProcessDied,
    RecordTimeout,
    RejectedValue,
    RetryAfter,
    SinkStopped,
    TableMisuse,
    Throttled,
)
from faust_ext.options import Causal, DeadLetter, RateLimit, Retry
from faust_ext.plugin import install
from faust_ext.processes.pool import ProcessPool
from faust_ext.sinks.batch.sink import BatchSink
from faust_ext.sinks.firehose.sink import FirehoseSink
from faust_ext.sinks.keyed import Keyed
from faust_ext.supervision.crash import CrashSensor
from faust_ext.supervision.health import Health

__all__ = [
    "BatchSink",
    "Causal",
    "CausalError",
    "ConfigurationError",
    "CrashSensor",
    "DeadLetter",
    "Extension",
    "Failure",
    "Fault",
    "FirehoseSink",
    "Health",
    "Keyed",
    "PartialWrite",
    "ProcessDied",
    "ProcessPool",
    "RateLimit",
    "RecordTimeout",
    "RejectedValue",
    "Retry",
    "RetryAfter",
    "SinkStopped",
    "Stream",
    "TableMisuse",
    "Throttled",
    "install",
]
