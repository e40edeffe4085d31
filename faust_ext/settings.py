"""Every ``ext_*`` setting: its name, default, check and purpose."""

import contextlib
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Protocol

from faust.types.enums import ProcessingGuarantee

from faust_ext.common.checks import check_choice, check_count, check_flag, check_seconds, check_text
from faust_ext.core.offsets.checkpoint import MAX_CHARACTERS

_TRUTH = {"1": True, "true": True, "yes": True, "on": True}
_TRUTH |= {"0": False, "false": False, "no": False, "off": False, "": False}


def _from_text(value: object, parse: Callable[[str], object]) -> object:
    """Environment variables are text. What does not parse is left for the check to name."""
    if isinstance(value, str):
        with contextlib.suppress(ValueError, KeyError):
            return parse(value.strip())
    return value


def _seconds(name: str, value: object, *, zero: bool = False) -> float:
    return check_seconds(name, _from_text(value, float), zero=zero)


def _count(name: str, value: object, *, least: int = 1, most: int | None = None) -> int:
    return check_count(name, _from_text(value, int), least=least, most=most)


def _flag(name: str, value: object) -> bool:
    flag = _from_text(value, lambda text: _TRUTH[text.lower()])
    return check_flag(name, flag, wanted="true or false")


@dataclass(frozen=True)
class Setting:
    """One setting. ``check`` takes its name and a given value, and returns the value to use."""

    name: str
    default: object
    check: Callable[[str, object], object]
    help: str


_ALL = [
    Setting(
        "ext_isolation_level",
        "read_committed",
        partial(check_choice, choices=("read_committed", "read_uncommitted")),
        "`read_committed` leaves out the records of aborted transactions, and waits for an open "
        "one to end. `read_uncommitted` reads everything at once, as stock Faust does.",
    ),
    Setting(
        "ext_fetch_linger",
        0.004,
        partial(_seconds, zero=True),
        "Seconds for which a broker gathers records that arrive closer together than that, since "
        "each fetch costs CPU. It is multiplied by the hundreds of partitions fetched from that "
        "broker, up to 0.1 s. 0 has every record sent at once.",
    ),
    Setting(
        "ext_max_buffered_records",
        20_000,
        _count,
        "Unfinished records that a worker keeps in memory. At the limit, fetching pauses for each "
        "partition that holds its share of it.",
    ),
    Setting(
        "ext_max_buffered_bytes",
        64 * 1024 * 1024,
        _count,
        "The same limit in bytes of keys, values and headers, after decompression. Beyond it a "
        "worker holds the batch that it is reading, and unread replies from Kafka: a quarter as "
        "much again, or one stored batch for each partition with a backlog if that is more.",
    ),
    Setting(
        "ext_max_spill_bytes",
        1024 * 1024 * 1024,
        partial(_count, least=0),
        "Disk space for the records of stuck keys. At the limit, fetching pauses.",
    ),
    Setting(
        "ext_max_checkpoint_chars",
        4096,
        partial(_count, least=0, most=MAX_CHARACTERS),
        "Length of a commit's metadata. Match the broker's `offset.metadata.max.bytes`. "
        "A longer checkpoint goes to a topic. 0 turns checkpoints and quarantine off.",
    ),
    Setting(
        "ext_max_consecutive_disposals",
        100,
        partial(_count, least=0),
        "Records that an agent may skip or dead-letter with no success between them. The worker "
        "surrenders instead of disposing of one more. 0 turns the limit off.",
    ),
    Setting(
        "ext_transaction_interval",
        0.1,
        _seconds,
        "Under exactly-once, seconds from one commit to the next, in place of "
        "`broker_commit_interval`. Output is visible only once it is committed.",
    ),
    Setting(
        "ext_transaction_timeout",
        10.0,
        _seconds,
        "Under exactly-once, seconds after which a transaction is aborted. A worker that dies in "
        "one holds up `read_committed` readers for that long.",
    ),
    Setting(
        "ext_max_staged_bytes",
        16 * 1024 * 1024,
        partial(_count, least=1024),
        "Under exactly-once, what one attempt may write to Kafka and tables, counting 100 bytes "
        "extra for each record. Records also wait to start while that much is uncommitted.",
    ),
    Setting(
        "ext_gc_freeze",
        True,
        _flag,
        "Call `gc.freeze()` as `faust worker` starts, so that garbage collection no longer pauses "
        "to scan all that was imported. An embedded app never does.",
    ),
    Setting(
        "ext_gc_pacing",
        True,
        _flag,
        "In `faust worker`, raise the garbage collector's second threshold from 10 to 150, while "
        "peak memory is level and it finds little garbage among older objects. New objects are "
        "collected as usual, and thresholds that the app has set are left alone.",
    ),
    Setting(
        "ext_rebalance",
        "cooperative",
        partial(check_choice, choices=("cooperative", "eager")),
        "`cooperative` stops only the partitions that move to another worker. `eager` stops all "
        "of this worker's at every rebalance, as stock Faust does.",
    ),
    Setting(
        "ext_drain_timeout",
        10.0,
        partial(_seconds, zero=True),
        "Seconds that running records and their output get at a rebalance or stop.",
    ),
    Setting(
        "ext_surrender_timeout",
        15.0,
        _seconds,
        "Seconds from a fatal fault to the end of the process, whatever hangs.",
    ),
    Setting(
        "ext_stall_timeout",
        300.0,
        _seconds,
        "Seconds with work stuck and nothing succeeding before the worker surrenders.",
    ),
    Setting(
        "ext_stall_keys",
        20,
        _count,
        "Distinct keys that must start failing, with no success between them, to count as a stall.",
    ),
    Setting(
        "ext_loop_block_timeout",
        60.0,
        _seconds,
        "Seconds that the event loop may be blocked before the worker surrenders.",
    ),
    Setting(
        "ext_slow_record_timeout",
        30.0,
        _seconds,
        "Seconds that a record may run or wait, or a partition with records to do may stand still, "
        "before health names it. Also how long a commit waits for an agent that its checkpoint "
        "names and that has not started.",
    ),
    Setting(
        "ext_max_record_age",
        24 * 3600.0,
        _seconds,
        "Age in seconds, by its Kafka timestamp, at which a record that holds up its partition's "
        "commit degrades health. Keep it well under the topic's retention.",
    ),
    Setting(
        "ext_table_guard",
        "warn",
        partial(check_choice, choices=("warn", "raise", "off")),
        "What happens when one table key is written from two partitions: `warn` logs once and "
        "degrades health, `raise` fails the write, `off` does not look.",
    ),
    Setting(
        "ext_health_port",
        None,
        partial(_count, most=65535),
        "Port on which `/ext/live` and `/ext/ready` are also served off the event loop. It binds "
        "to Faust's `web_bind`.",
    ),
    Setting(
        "ext_control",
        False,
        _flag,
        "Follow the control topic, so that the commands that pause, resume, skip and retry work.",
    ),
    Setting(
        "ext_status_token",
        None,
        check_text,
        "Requests for the status page that carry this token see keys and error texts.",
    ),
    Setting(
        "ext_status_details",
        False,
        _flag,
        "Show keys and error texts on the status page to everyone.",
    ),
]
SETTINGS = {setting.name: setting for setting in _ALL}


class Settings(Protocol):
    """An app's configuration, as far as the layers below the adapters read it."""

    id: str
    appdir: Path
    broker_commit_every: int | None
    broker_heartbeat_interval: float
    broker_max_poll_records: int | None
    broker_rebalance_timeout: float
    consumer_auto_offset_reset: str
    processing_guarantee: ProcessingGuarantee
    stream_wait_empty: bool

    ext_control: bool
    ext_drain_timeout: float
    ext_fetch_linger: float
    ext_gc_freeze: bool
    ext_gc_pacing: bool
    ext_health_port: int | None
    ext_isolation_level: str
    ext_loop_block_timeout: float
    ext_max_buffered_bytes: int
    ext_max_buffered_records: int
    ext_max_checkpoint_chars: int
    ext_max_consecutive_disposals: int
    ext_max_record_age: float
    ext_max_spill_bytes: int
    ext_max_staged_bytes: int
    ext_rebalance: str
    ext_slow_record_timeout: float
    ext_stall_keys: int
    ext_stall_timeout: float
    ext_status_details: bool
    ext_status_token: str | None
    ext_surrender_timeout: float
    ext_transaction_interval: float
    ext_transaction_timeout: float


def is_exactly_once(settings: Settings) -> bool:
    return settings.processing_guarantee is ProcessingGuarantee.EXACTLY_ONCE
