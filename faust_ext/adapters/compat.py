"""Refuses libraries and configurations under which the promises would not hold."""

import pkgutil
import sys
from importlib import metadata
from typing import Any

import aiokafka
import faust

from faust_ext.adapters.patches import names_on_classes
from faust_ext.core.offsets.draft import EXACT_CHARACTERS
from faust_ext.errors import ConfigurationError
from faust_ext.settings import Settings, is_exactly_once

_REMEDY = 'pip install "faust-streaming>=0.15.3,<0.16" "aiokafka>=0.14,<0.16"'
_CLASHING = {"faust": "faust-streaming", "mode": "mode-streaming"}
_ROCKSDB = "faust.stores.rocksdb"
_SCHEMES = ("kafka", "aiokafka")


def check_libraries() -> None:
    for module, series in ((faust, ["0.15"]), (aiokafka, ["0.14", "0.15"])):
        version = str(module.__version__)
        if ".".join(version.split(".")[:2]) not in series:
            raise ConfigurationError(
                f"faust_ext needs {module.__name__} {' or '.join(series)}, but {version} is "
                f"installed, whose commits it cannot vouch for. Run: {_REMEDY}"
            )
    for wrong, right in _CLASHING.items():
        try:
            metadata.distribution(wrong)
        except metadata.PackageNotFoundError:
            continue
        raise ConfigurationError(
            f"The distribution {wrong!r} is installed and overwrites files of {right!r}. "
            f"Run: pip uninstall {wrong} && pip install --force-reinstall {right}"
        )
    _check_private_parts()


def _check_private_parts() -> None:
    for place, names in names_on_classes():
        if place.startswith(_ROCKSDB) and _ROCKSDB not in sys.modules:
            continue  # importing it would load RocksDB into apps that do not use it
        try:
            owner = pkgutil.resolve_name(place)
        except (ImportError, AttributeError) as error:
            raise _lacking(f"There is no {place.replace(':', '.')}") from error
        for name in names:
            if not hasattr(owner, name):
                module = f"{owner.__module__}." if isinstance(owner, type) else ""
                raise _lacking(f"{module}{owner.__name__} has no {name}")


def _lacking(problem: str) -> ConfigurationError:
    return ConfigurationError(f"{problem}, on which faust_ext relies. Run: {_REMEDY}")


def check_configuration(conf: Any) -> None:
    if is_exactly_once(conf):
        _check_exactly_once(conf)
    for url in (*conf.broker_consumer, *conf.broker_producer):
        if url.scheme not in _SCHEMES:
            raise ConfigurationError(
                f"The broker scheme {url.scheme}:// selects a driver other than aiokafka, the only "
                f"one that faust_ext can commit through. Use kafka://{url.host}:{url.port or 9092}."
            )
    if conf.stream_publish_on_commit:
        raise ConfigurationError(
            "stream_publish_on_commit=True is not supported. Remove it: with faust_ext no commit "
            "passes a record until Kafka has acknowledged what was sent for it."
        )


def _check_exactly_once(conf: Settings) -> None:
    if conf.ext_isolation_level != "read_committed":
        raise ConfigurationError(
            f"ext_isolation_level={conf.ext_isolation_level!r} would have the app read its own "
            'aborted writes, so processing_guarantee="exactly_once" cannot hold. Remove it.'
        )
    if conf.ext_max_checkpoint_chars < EXACT_CHARACTERS:
        raise ConfigurationError(
            f"ext_max_checkpoint_chars={conf.ext_max_checkpoint_chars} is too little for a commit "
            'to say exactly which records are done, as processing_guarantee="exactly_once" '
            f"needs. Set it to {EXACT_CHARACTERS} or more."
        )
