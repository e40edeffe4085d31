"""A set of lanes that takes eight bytes for each, since a checkpoint may have millions."""

from collections.abc import Hashable, Iterable

_BUCKETS = 4093


class LaneSet:
    """It keeps 64-bit hashes, so it may claim a lane that it was never given, but loses none."""

    def __init__(self) -> None:
        self._buckets: dict[int, bytearray] = {}

    def __bool__(self) -> bool:
        return bool(self._buckets)

    def has_any(self, lanes: Iterable[Hashable]) -> bool:
        for number in map(hash, lanes):
            bucket = self._buckets.get(number % _BUCKETS)
            if bucket is not None and _packed(number) in bucket:
                return True
        return False

    def update(self, lanes: Iterable[Hashable]) -> None:
        for number in map(hash, lanes):
            bucket = self._buckets.setdefault(number % _BUCKETS, bytearray())
            if (packed := _packed(number)) not in bucket:
                bucket += packed


def _packed(number: int) -> bytes:
    # Mixed, or the zero bytes of small numbers would match across two entries.
    return (number * 0x9E3779B97F4A7C15 % 2**64).to_bytes(8, "little")
