"""One partition's detail in the checkpoint topic: a snapshot, and then what each commit changed.

A chain's parts have keys of their own, so compaction removes none that a commit names. Once the
changes outweigh the snapshot, a new chain begins in the other of two slots, and the old one is
deleted after the first commit that names the new. docs/internals/formats.md specifies the records.
"""

import hashlib
import json
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from faust_ext.core.offsets.checkpoint import UnusableCheckpoint
from faust_ext.core.offsets.extension import (
    Detail,
    Pointer,
    assemble,
    decode_delta,
    encode_delta,
    sections_between,
)
from faust_ext.core.offsets.progress import Progress

_VERSION = 1
#: Small enough for any topic's ``max.message.bytes``.
_PART_BYTES = 15_000
#: What a record costs beyond its value, and how much a chain may grow whatever its snapshot's size.
_RECORD_BYTES, _SLACK_BYTES = 100, 16 * 1024


class _State(NamedTuple):
    """A chain as far as it has been written."""

    detail: Detail
    slot: int
    parts: int = 0
    digest: bytes = b""
    snapshot_bytes: int = 0
    total_bytes: int = 0


class Addition(NamedTuple):
    """The records that bring a chain up to date, and the chain once they are written."""

    records: list[tuple[bytes, bytes | None]]
    state: _State


class Chain:
    """The writer's side, for one partition."""

    def __init__(self, topic: str, partition: int) -> None:
        self._place = topic, partition
        self._written: tuple[_State, Pointer] | None = None
        #: What the last commit that is known to have been stored names.
        self._committed: Pointer | None = None

    def keys(self, pointer: Pointer) -> list[bytes]:
        return [self._key(pointer.slot, index) for index in range(pointer.parts)]

    def _key(self, slot: int, index: int) -> bytes:
        return json.dumps([*self._place, slot, index], separators=(",", ":")).encode()

    def addition_for(self, detail: Detail) -> Addition:
        state = self._state_to_extend()
        if state.parts and detail == state.detail:
            return Addition([], state)
        delta = encode_delta(sections_between(state.detail, detail))
        records: list[tuple[bytes, bytes | None]] = []
        digest = state.digest
        for start in range(0, len(delta), _PART_BYTES):
            ends_delta = start + _PART_BYTES >= len(delta)
            value = bytes([_VERSION, ends_delta]) + delta[start : start + _PART_BYTES]
            records.append((self._key(state.slot, state.parts + len(records)), value))
            digest = _next_digest(digest, value)
        size = len(delta) + _RECORD_BYTES * len(records)
        sizes = state.snapshot_bytes or size, state.total_bytes + size
        return Addition(
            records, _State(detail, state.slot, state.parts + len(records), digest, *sizes)
        )

    def _state_to_extend(self) -> _State:
        committed = self._committed
        if self._written is not None:
            state, _ = self._written
            outgrown = state.total_bytes > 2 * state.snapshot_bytes + _SLACK_BYTES
            # Until a commit is known to name this chain, the other slot may still be needed.
            if not outgrown or committed is None or committed.slot != state.slot:
                return state
        return _State({}, 0 if committed is None else 1 - committed.slot % 2)

    def note_written(self, addition: Addition, offsets: Sequence[int]) -> Pointer:
        """``offsets`` are those that Kafka gave the addition's records."""
        state = addition.state
        if state.parts == len(offsets):
            first, last = offsets[0], offsets[-1]
        else:
            assert self._written is not None
            first, last = self._written[1].first, max([self._written[1].last, *offsets])
        self._written = state, Pointer(state.slot, state.parts, first, last, state.digest)
        return self._written[1]

    def note_write_failed(self) -> None:
        self._written = None

    def note_committed(self, pointer: Pointer | None) -> list[bytes]:
        """Returns the keys that no commit needs any more."""
        before, self._committed = self._committed, pointer
        if pointer is None:
            self._written = None
        superseded = before is not None and (pointer is None or pointer.slot != before.slot)
        return self.keys(before) if before and superseded else []

    def read(self, pointer: Pointer, values: Mapping[bytes, bytes]) -> dict[bytes, Progress]:
        """``values`` has the last value of each of its keys within the pointer's offsets."""
        parts, digest = [values.get(key, b"") for key in self.keys(pointer)], b""
        for value in parts:
            digest = _next_digest(digest, value)
        if digest != pointer.digest or any(value[0] != _VERSION for value in parts):
            raise UnusableCheckpoint("some of its records are missing or have been overwritten")
        deltas, pieces = [], []
        for value in parts:
            pieces.append(value[2:])
            if value[1]:
                deltas.append(decode_delta(b"".join(pieces)))
                pieces = []
        return assemble(deltas)


def _next_digest(digest: bytes, value: bytes) -> bytes:
    return hashlib.blake2b(digest + value, digest_size=8).digest()
