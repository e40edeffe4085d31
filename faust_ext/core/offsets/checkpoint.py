"""Readers' progress as a commit's metadata string. docs/internals/formats.md specifies it.

This is version 1, and the summary of version 2. The rest of that is a *tail* behind the compressed
data, which the first release never looks at.
"""

import base64
import hashlib
import zlib
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from itertools import accumulate, islice, pairwise

from faust_ext.core.offsets.failure_mark import MARK_BASE
from faust_ext.core.offsets.progress import Progress

PREFIX = "fx1:"
#: Kafka's protocol cannot carry a longer string.
MAX_CHARACTERS = 32_767
_MAX_INFLATED = 256 * 1024
_READER_ID_BYTES = 8
#: The longest that a summary with no reader can be.
_EMPTY_CHARACTERS = 28
#: ``Progress.surrendered`` is stored as a frontier with this number, which is no key's.
_SURRENDER_MARK = 2**62


class UnusableCheckpoint(ValueError):
    """The metadata is not a checkpoint for this offset."""


@dataclass(frozen=True)
class Commit:
    """What Kafka stores for one partition of a group."""

    offset: int
    metadata: str


def reader_id(name: str) -> bytes:
    return hashlib.blake2b(name.encode(), digest_size=_READER_ID_BYTES).digest()


def make_commit(snapshot: Callable[[bool], Mapping[bytes, Progress]], limit: int) -> Commit:
    """The commit that saves the most within ``limit`` characters.

    ``snapshot(by_key)`` gives every reader's progress, by reader id.
    """
    exact = snapshot(False)
    offset = min(progress.low for progress in exact.values())
    metadata, reach = _fit(offset, exact, limit)
    if reach < sum(progress.end - offset for progress in exact.values()):
        folded, folded_reach = _fit(offset, snapshot(True), limit)
        if folded_reach > reach:
            metadata = folded
    return Commit(offset, metadata)


def whole_commit(readers: Mapping[bytes, Progress], limit: int) -> Commit | None:
    """None unless all that is done fits into ``limit`` characters."""
    offset = min(progress.low for progress in readers.values())
    if _says_nothing(offset, readers):
        return Commit(offset, "")
    metadata = _wrap(payload := _payload(offset, readers))
    fits = len(metadata) <= limit and len(payload) <= _MAX_INFLATED
    return Commit(offset, metadata) if fits else None


def _says_nothing(offset: int, readers: Mapping[bytes, Progress]) -> bool:
    return all(each.end == offset and not each.surrendered for each in readers.values())


def with_tail(commit: Commit, tail: bytes) -> Commit:
    if not tail:
        return commit
    summary = commit.metadata or _wrap(_payload(commit.offset, {}))
    return Commit(commit.offset, _seal(base64.b64decode(summary[len(PREFIX) :])[4:] + tail))


def characters_for(tail_bytes: int) -> int:
    """The most that a tail of that size adds to a commit's metadata."""
    return tail_bytes and _EMPTY_CHARACTERS + (tail_bytes + 2) // 3 * 4


def tail_of(metadata: str) -> bytes:
    return _unwrap(metadata)[1] if metadata else b""


def _fit(offset: int, readers: Mapping[bytes, Progress], limit: int) -> tuple[str, int]:
    """Drop the newest facts until the string fits. Also says how far it reaches."""
    facts = max(progress.facts for progress in readers.values())
    while True:
        kept = {reader: progress.keep_oldest(facts) for reader, progress in readers.items()}
        if _says_nothing(offset, kept):
            return "", 0
        payload = _payload(offset, kept)
        metadata = _wrap(payload)
        excess = max(len(metadata) / max(limit, 1), len(payload) / _MAX_INFLATED)
        if excess <= 1:
            return metadata, sum(progress.end - offset for progress in kept.values())
        if not facts:
            return "", 0
        facts = int(facts / excess * 0.95)


def _payload(offset: int, readers: Mapping[bytes, Progress]) -> bytes:
    numbers = [offset, len(readers)]
    for reader, progress in readers.items():
        low, frontiers = progress.low, _frontiers(progress)
        numbers += (int.from_bytes(reader, "big"), low - offset, progress.end - low)
        numbers += (progress.unfinished, len(progress.holes) // 2, len(frontiers))
        numbers += [after - before for before, after in pairwise([low, *progress.holes])]
        previous = low
        for key, start in frontiers:
            numbers += (key, start - previous)
            previous = start
    payload = bytearray()
    for number in numbers:
        while number > 0x7F:
            payload.append(number & 0x7F | 0x80)
            number >>= 7
        payload.append(number)
    return bytes(payload)


def _frontiers(progress: Progress) -> list[tuple[int, int]]:
    frontiers = sorted(progress.frontiers.items(), key=lambda item: item[1])
    if progress.surrendered:
        # An older release takes the first mark that it finds for the failure mark.
        if all(key < MARK_BASE for key in progress.frontiers):
            frontiers.insert(0, (MARK_BASE + progress.end - progress.low, progress.low))
        frontiers.append((_SURRENDER_MARK, frontiers[-1][1]))
    return frontiers


def _wrap(payload: bytes) -> str:
    deflater = zlib.compressobj(wbits=-15)
    return _seal(deflater.compress(payload) + deflater.flush())


def _seal(body: bytes) -> str:
    return PREFIX + base64.b64encode(zlib.crc32(body).to_bytes(4, "big") + body).decode()


def read_checkpoint(offset: int, metadata: str | None) -> dict[bytes, Progress]:
    """Progress by reader id. Raises ``UnusableCheckpoint`` for anything but ours or nothing."""
    if not metadata:
        return {}
    numbers = _numbers(_unwrap(metadata)[0])

    def take(count: int) -> list[int]:
        taken = list(islice(numbers, min(count, _MAX_INFLATED)))
        if len(taken) < count:
            raise UnusableCheckpoint("it is cut short")
        return taken

    written_at, count = take(2)
    if written_at != offset:
        raise UnusableCheckpoint(f"it was written with offset {written_at}")
    readers = {}
    for _ in range(count):
        reader, ahead, span, unfinished, hole_count, frontier_count = take(6)
        low = offset + ahead
        holes = list(accumulate(take(2 * hole_count), initial=low))[1:]
        pairs = take(2 * frontier_count)
        starts = list(accumulate(pairs[1::2], initial=low))[1:]
        frontiers = dict(zip(pairs[::2], starts, strict=True))
        if reader >> 8 * _READER_ID_BYTES or len(frontiers) < frontier_count:
            raise UnusableCheckpoint("it is damaged")
        surrendered = frontiers.pop(_SURRENDER_MARK, None) is not None
        progress = Progress(low, low + span, holes, frontiers, unfinished, surrendered)
        readers[reader.to_bytes(_READER_ID_BYTES, "big")] = progress
    if next(numbers, None) is not None:
        raise UnusableCheckpoint("it is damaged")
    return readers


def _unwrap(metadata: str) -> tuple[bytes, bytes]:
    """The summary's payload, and the tail."""
    if not metadata.startswith(PREFIX) or len(metadata) > MAX_CHARACTERS:
        raise UnusableCheckpoint("another program or a newer version wrote it")
    inflater = zlib.decompressobj(wbits=-15)
    try:
        raw = base64.b64decode(metadata[len(PREFIX) :], validate=True)
        if zlib.crc32(raw[4:]).to_bytes(4, "big") != raw[:4]:
            raise ValueError("wrong checksum")
        payload = inflater.decompress(raw[4:], _MAX_INFLATED + 1)
    except (ValueError, zlib.error) as error:
        raise UnusableCheckpoint("it is damaged") from error
    if not inflater.eof or len(payload) > _MAX_INFLATED:
        raise UnusableCheckpoint("it is damaged")
    return payload, inflater.unused_data


def _numbers(payload: bytes) -> Iterator[int]:
    number = shift = 0
    for byte in payload:
        number |= (byte & 0x7F) << shift
        if byte < 0x80:
            yield number
            number = shift = 0
        elif (shift := shift + 7) > 63:
            raise UnusableCheckpoint("it is damaged")
    if shift:
        raise UnusableCheckpoint("it is cut short")
