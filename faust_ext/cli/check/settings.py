"""Judges the settings that would end a worker as it starts: alone, and against the brokers'."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from aiokafka import codec
from faust.types import AppT

from faust_ext.adapters.faust.conf import settings_of
from faust_ext.cli.check.result import Finding, finding
from faust_ext.settings import is_exactly_once

_CODECS = {
    "gzip": codec.has_gzip,
    "snappy": codec.has_snappy,
    "lz4": codec.has_lz4,
    "zstd": codec.has_zstd,
}


class _Limit(NamedTuple):
    """A broker's bound on one of the app's settings."""

    setting: str
    name: str
    default_ms: int
    is_maximum: bool


_SESSION_LIMITS = (
    _Limit("broker_session_timeout", "group.min.session.timeout.ms", 6_000, False),
    _Limit("broker_session_timeout", "group.max.session.timeout.ms", 1_800_000, True),
)
_TRANSACTION_LIMIT = _Limit("ext_transaction_timeout", "transaction.max.timeout.ms", 900_000, True)
LIMIT_NAMES = [limit.name for limit in (*_SESSION_LIMITS, _TRANSACTION_LIMIT)]

#: By broker id, those of ``LIMIT_NAMES`` that it has told.
BrokerSettings = Mapping[int, Mapping[str, str]]


def setting_findings(app: AppT, brokers: BrokerSettings) -> Iterator[Finding]:
    session, request = app.conf.broker_session_timeout, app.conf.broker_request_timeout
    if session > request:
        yield finding(
            f"broker_session_timeout={session:g} is above broker_request_timeout={request:g}, "
            "which Faust refuses. Lower the one or raise the other.",
            fatal=True,
        )
    if (name := app.conf.producer_compression_type) and not (name in _CODECS and _CODECS[name]()):
        remedy = f"Install aiokafka[{name}]" if name in _CODECS else f"Use {', '.join(_CODECS)}"
        yield finding(f"producer_compression_type={name!r} is not available. {remedy}.", fatal=True)
    for limit in _limits_of(app):
        yield from _limit_findings(limit, getattr(app.conf, limit.setting), brokers)


def unread_limits(app: AppT, brokers: BrokerSettings) -> Iterator[str]:
    unread = (limit.setting for limit in _limits_of(app) if not _values_of(limit, brokers))
    if settings := " and ".join(dict.fromkeys(unread)):
        yield (
            f"Whether the brokers allow the app's {settings}. They tell their limits only with "
            "DescribeConfigs on the cluster, which workers do not need."
        )


def _limits_of(app: AppT) -> list[_Limit]:
    return [*_SESSION_LIMITS, *([_TRANSACTION_LIMIT] if is_exactly_once(settings_of(app)) else [])]


def _values_of(limit: _Limit, brokers: BrokerSettings) -> list[int]:
    texts = (settings.get(limit.name, "") for settings in brokers.values())
    return [int(text) for text in texts if text.isdigit()]


def _limit_findings(limit: _Limit, seconds: float, brokers: BrokerSettings) -> Iterator[Finding]:
    told = _values_of(limit, brokers)
    # Any broker may become the coordinator, so the strictest counts.
    bound = (min if limit.is_maximum else max)(told, default=limit.default_ms)
    wanted = round(seconds * 1000)
    if wanted > bound if limit.is_maximum else wanted < bound:
        lead = f"{limit.setting}={seconds:g} is {'above' if limit.is_maximum else 'below'}"
        if told:
            message = f"{lead} the brokers' {limit.name}={bound}. Change the one or the other."
        else:
            message = f"{lead} Kafka's default {limit.name}={bound}. See that the brokers allow it."
        yield finding(message, fatal=bool(told))
