"""A yielded value with the key and headers that a topic sink is to give it."""

from collections.abc import Iterable, Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Generic, TypeVar

V = TypeVar("V")

_Header = str | bytes | None
GivenHeaders = Mapping[str, _Header] | Iterable[tuple[str, _Header]]


@dataclass(frozen=True)
class Keyed(Generic[V]):
    """Yield it to give topic and agent sinks a key, and headers. Other sinks get the value."""

    key: object
    value: V
    _: KW_ONLY
    headers: GivenHeaders | None = None

    def __post_init__(self) -> None:
        if self.headers is not None:
            object.__setattr__(self, "headers", header_list(self.headers))


def header_list(headers: GivenHeaders) -> list[tuple[str, bytes | None]]:
    """Headers as Kafka takes them. Text goes as UTF-8."""
    pairs = []
    for pair in headers.items() if isinstance(headers, Mapping) else headers:
        match pair:
            case (str() as name, str() | bytes() | None as value):
                pairs.append((name, value.encode() if isinstance(value, str) else value))
            case _:
                raise TypeError(
                    "Headers must be a mapping or pairs, with text for names, and text, bytes or "
                    "None for values."
                )
    return pairs


def without_key(value: object) -> object:
    return value.value if isinstance(value, Keyed) else value
