"""Warns of those of Faust's settings that the user has set, and that do not do what Faust says."""

import logging
from collections.abc import Callable
from typing import Any, NamedTuple

import faust

log = logging.getLogger("faust_ext.transport.ignored_settings")


def _differs_from_default(conf: Any, name: str) -> bool:
    setting = conf.SETTINGS[name]
    return bool(getattr(conf, name) != setting.prepare_init_default(conf, setting.default))


def _differs_from(other: str) -> Callable[[Any, str], bool]:
    return lambda conf, name: getattr(conf, name) != getattr(conf, other)


#: What Faust calls to deliver a record, and an ``@ext.agent`` does not.
_UNCALLED = {
    "Topic": (
        *("put", "decode", "_compile_decode"),
        *("on_decode_error", "on_key_decode_error", "on_value_decode_error"),
    ),
    "Schema": ("decode", "compile"),
}


def _overrides_uncalled(name: str, kind: type) -> bool:
    stock = getattr(faust, name)
    return any(getattr(kind, each, None) is not getattr(stock, each) for each in _UNCALLED[name])


def _class_overrides_uncalled(conf: Any, name: str) -> bool:
    return _overrides_uncalled(name, getattr(conf, name))


class Ignored(NamedTuple):
    """The warning for one setting, and when to give it."""

    #: What becomes of the setting, and what to use instead.
    why: str
    #: It still works for plain agents, so an app with no ``@ext.agent`` is not warned.
    only_ext_agents: bool = False
    is_set: Callable[[Any, str], bool] = _differs_from_default


_NEGOTIATED = "does not choose the protocol: aiokafka agrees on a version with each broker"
_HEALTH = "has no effect: health names {} after ext_slow_record_timeout"

IGNORED = {
    "broker_producer": Ignored(
        "has no effect: as in Faust, records are sent to the brokers that they are read from. "
        "Use a producer of your own for another cluster",
        is_set=_differs_from("broker_consumer"),
    ),
    "broker_api_version": Ignored(_NEGOTIATED),
    "consumer_api_version": Ignored(_NEGOTIATED, is_set=_differs_from("broker_api_version")),
    "producer_api_version": Ignored(_NEGOTIATED, is_set=_differs_from("broker_api_version")),
    "broker_commit_livelock_soft_timeout": Ignored(_HEALTH.format("a partition that stands still")),
    "stream_processing_timeout": Ignored(
        _HEALTH.format("a slow record") + ", and an agent's timeout= cancels it"
    ),
    "producer_threaded": Ignored(
        "has no effect: all output goes through one writer on the app's loop, so that a commit "
        "can wait for it"
    ),
    "ConsumerScheduler": Ignored(
        "has no effect: records are fetched in batches, and each partition has a share of "
        "ext_max_buffered_records"
    ),
    "stream_buffer_maxsize": Ignored(
        "does not limit an @ext.agent, which must read past a busy key. Use "
        "ext_max_buffered_records and ext_max_buffered_bytes",
        only_ext_agents=True,
    ),
    "agent_supervisor": Ignored(
        "does not apply to an @ext.agent, where a failure belongs to its record. Use retry= and "
        "on_failure=",
        only_ext_agents=True,
    ),
    "Agent": Ignored(
        "does not apply to an @ext.agent, which has a class of its own. Decorate the body, or "
        "use a sensor",
        only_ext_agents=True,
    ),
    "Stream": Ignored(
        "does not apply to an @ext.agent, whose stream has a class of its own. Use "
        "stream.add_processor(), or a sensor",
        only_ext_agents=True,
    ),
    "Topic": Ignored(
        "is used, but an @ext.agent does not call its put(), decode() or on_*decode_error(). "
        "Decode in a Schema's loads_key() and loads_value(), and use on_failure=",
        only_ext_agents=True,
        is_set=_class_overrides_uncalled,
    ),
    "Schema": Ignored(
        "is used, but an @ext.agent does not call its decode() or compile(). Override "
        "loads_key() and loads_value()",
        only_ext_agents=True,
        is_set=_class_overrides_uncalled,
    ),
}


def warn_of_ignored_settings(conf: Any, *, has_ext_agents: bool) -> None:
    for name, ignored in IGNORED.items():
        if (has_ext_agents or not ignored.only_ext_agents) and ignored.is_set(conf, name):
            log.warning("The setting %s %s.", name, ignored.why)


def warn_of_ignored_hooks(agent: str, source: Any) -> None:
    """The same for a ``Topic`` or ``Schema`` class that one topic has, and no setting names."""
    if isinstance(source, faust.Topic):
        for name, kind in (("Topic", type(source)), ("Schema", type(source.schema))):
            if kind is not getattr(source.app.conf, name) and _overrides_uncalled(name, kind):
                log.warning("The %s of %s %s.", kind.__name__, agent, IGNORED[name].why)
