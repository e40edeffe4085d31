"""Refuses libraries and configurations under which the promises would not hold."""

from importlib import metadata
from typing import Any

import aiokafka
import faust

from faust_ext.errors import ConfigurationError

_REMEDY = 'pip install "faust-streaming>=0.15.3,<0.16" "aiokafka>=0.14,<0.15"'
_CLASHING = {"faust": "faust-streaming", "mode": "mode-streaming"}
_SCHEMES = ("kafka", "aiokafka")


def check_libraries() -> None:
    for module, series in ((faust, "0.15"), (aiokafka, "0.14")):
        version = str(module.__version__)
        if version.split(".")[:2] != series.split("."):
            raise ConfigurationError(
                f"faust_ext needs {module.__name__} {series}, but {version} is installed, whose "
                f"commits it cannot vouch for. Run: {_REMEDY}"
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
    from aiokafka.client import AIOKafkaClient
    from aiokafka.consumer.fetcher import Fetcher
    from aiokafka.consumer.group_coordinator import GroupCoordinator
    from faust.tables.recovery import Recovery
    from faust.transport.conductor import Conductor
    from faust.transport.consumer import Consumer
    from faust.transport.producer import ProducerBuffer

    needed = [
        (faust.App, "_new_transport _load_settings _stop_consumer _crash"),
        (faust.Agent, "_execute_actor _reply"),
        (Consumer, "_drain_messages _commit_handler wait_empty perform_seek force_commit"),
        (Conductor, "_update_indices"),
        (Fetcher, "_create_fetch_waiter _update_fetch_positions seek_to"),
        (Fetcher, "_proc_fetch_request _set_error end_offsets"),
        (GroupCoordinator, "_do_commit_offsets fetch_committed_offsets _send_req"),
        (GroupCoordinator, "_on_join_complete reset_generation"),
        (AIOKafkaClient, "_get_conn _metadata_update _md_synchronizer _wait_on_metadata"),
        (aiokafka.AIOKafkaProducer, "_partition"),
        (faust.App, "_producer_flush"),
        (ProducerBuffer, "_send_pending"),
        (Recovery, "_wait"),
    ]
    for owner, names in needed:
        for name in names.split():
            if not hasattr(owner, name):
                raise ConfigurationError(
                    f"{owner.__module__}.{owner.__name__} has no {name}, on which faust_ext "
                    f"relies. Run: {_REMEDY}"
                )


def check_configuration(conf: Any) -> None:
    if conf.processing_guarantee.value == "exactly_once":
        raise ConfigurationError(
            'processing_guarantee="exactly_once" is not supported: records finish out of order, '
            'which Faust\'s transactions cannot express. Use "at_least_once", and make the '
            "agents' effects safe to repeat."
        )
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
