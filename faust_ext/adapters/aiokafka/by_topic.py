"""Partitions in the form that Kafka's requests and Faust's assignor have them."""

from collections.abc import Iterable

from faust.types import TP


def by_topic(tps: Iterable[TP]) -> dict[str, list[int]]:
    numbers: dict[str, list[int]] = {}
    for tp in sorted(tps):
        numbers.setdefault(tp.topic, []).append(tp.partition)
    return numbers
