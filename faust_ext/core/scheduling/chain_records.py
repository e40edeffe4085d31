"""How chains' progress is stored in the progress topic. See docs/internals/formats.md."""

import json
from collections.abc import Hashable

from faust_ext.core.scheduling.chains import ChainState

MAX_CHAIN_CHARACTERS = 1000
VERSION = 1
_FIELDS = {
    "number": (int, type(None)),
    "topic": (str,),
    "partition": (int,),
    "offset": (int,),
    "failed": (list,),
}
_encode = json.JSONEncoder(separators=(",", ":")).encode


def as_chain(name: object) -> Hashable | None:
    """Only what JSON carries unchanged can name a chain, since other workers must agree."""
    if type(name) is str and len(name) <= MAX_CHAIN_CHARACTERS:
        return name
    if type(name) is int and abs(name) < 2**128:
        return name
    if isinstance(name, tuple | list) and len(name) <= 16:
        parts = tuple(None if isinstance(part, tuple | list) else as_chain(part) for part in name)
        return None if None in parts else parts
    return None


def causal_topic_name(app_id: str) -> str:
    return f"{app_id}-ext-progress"


def encode_chain_state(agent: str, chain: Hashable, state: ChainState) -> tuple[bytes, bytes]:
    value = {"version": VERSION, **state._asdict()}
    return _encode([agent, chain]).encode(), _encode(value).encode()


def decode_chain_state(key: bytes, value: bytes | None) -> tuple[str, Hashable, ChainState | None]:
    """The state is None for a tombstone. Raises ``ValueError`` for any other program's record."""
    try:
        name = json.loads(key)
        agent, chain = name if isinstance(name, list) and len(name) == 2 else (None, None)
        if not isinstance(agent, str) or (chain := as_chain(chain)) is None:
            raise ValueError("its key names no chain")
        if value is None:
            return agent, chain, None
        fields = json.loads(value)
        if fields["version"] != VERSION:
            raise ValueError("it has another version")
        typed = all(type(fields[field]) in kinds for field, kinds in _FIELDS.items())
        if not typed or any(type(number) is not int for number in fields["failed"]):
            raise ValueError("a field has the wrong type")
        fields["failed"] = tuple(sorted(fields["failed"]))
        return agent, chain, ChainState(*(fields[field] for field in _FIELDS))
    except (TypeError, KeyError, RecursionError) as error:
        raise ValueError("it has another shape") from error
