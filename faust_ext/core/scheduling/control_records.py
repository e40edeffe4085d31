"""How pauses, skips and retries are stored in the control topic. See docs/internals/formats.md."""

import json
from dataclasses import dataclass

VERSION = 1
_encode = json.JSONEncoder(separators=(",", ":")).encode

#: A record's topic, partition and offset.
Place = tuple[str, int, int]


@dataclass(frozen=True)
class Rerun:
    """A quarantined record to run again. It lapses if the record ends another worker."""

    place: Place
    deaths: int


#: A key to pause, the name of an agent to pause, a record to skip, or one to run again.
Control = bytes | str | Place | Rerun


def encode_control(control: Control, *, on: bool) -> tuple[bytes, bytes | None]:
    """A Kafka key and value. A tombstone turns the control off, so compaction removes it."""
    key: list[str | int]
    if isinstance(control, bytes):
        key = ["pause", control.hex()]
    elif isinstance(control, str):
        key = ["pause-agent", control]
    elif isinstance(control, Rerun):
        key = ["retry", *control.place, control.deaths]
    else:
        key = ["skip", *control]
    return _encode(key).encode(), _encode({"version": VERSION}).encode() if on else None


def decode_control(key: bytes, value: bytes | None) -> tuple[Control, bool]:
    """The control, and whether it is on. Raises ``ValueError`` for another program's record."""
    try:
        if value is not None and json.loads(value)["version"] != VERSION:
            raise ValueError("it has another version")
        match json.loads(key):
            case ["pause", str(digits)]:
                return bytes.fromhex(digits), value is not None
            case ["pause-agent", str(agent)]:
                return agent, value is not None
            case ["skip", str(topic), int(partition), int(offset)]:
                return (topic, partition, offset), value is not None
            case ["retry", str(topic), int(partition), int(offset), int(deaths)]:
                return Rerun((topic, partition, offset), deaths), value is not None
    except (TypeError, KeyError, RecursionError) as error:
        raise ValueError("it has another shape") from error
    raise ValueError("it is neither a pause, a skip nor a retry")
