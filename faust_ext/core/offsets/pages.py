"""Sets of offsets as bitmaps, in pages, at an eighth of a byte for each offset that a page spans.

A page is an ``int``, and so cannot change. A copy of the dictionary is therefore a snapshot, and
two snapshots differ only in the pages that were touched in between. No page is 0.
"""

import re
from collections.abc import Iterable, Iterator, Mapping

_SHIFT = 12
PAGE_OFFSETS = 1 << _SHIFT
_MASK = PAGE_OFFSETS - 1

#: By page number. Bit ``n`` of page ``p`` is the offset ``p * PAGE_OFFSETS + n``.
Pages = Mapping[int, int]


def has(pages: Pages, offset: int) -> bool:
    return bool(pages.get(offset >> _SHIFT, 0) >> (offset & _MASK) & 1)


def add(pages: dict[int, int], offsets: Iterable[int]) -> None:
    for offset in offsets:
        number = offset >> _SHIFT
        pages[number] = pages.get(number, 0) | 1 << (offset & _MASK)


def remove(pages: dict[int, int], offset: int) -> None:
    number = offset >> _SHIFT
    if bits := pages.pop(number) & ~(1 << (offset & _MASK)):
        pages[number] = bits


def union(first: Pages, second: Pages) -> dict[int, int]:
    both = {number: first[number] | second[number] for number in first.keys() & second.keys()}
    return {**first, **second, **both}


def from_offset(pages: Pages, start: int) -> dict[int, int]:
    first, below = start >> _SHIFT, start & _MASK
    kept = {number: bits for number, bits in pages.items() if number > first}
    if bits := pages.get(first, 0) >> below << below:
        kept[first] = bits
    return kept


def count(pages: Pages, start: int = 0) -> int:
    return sum(bits.bit_count() for bits in from_offset(pages, start).values())


def between(pages: Pages, start: int, stop: int) -> dict[int, int]:
    """The pages that hold any of its offsets from ``start`` to before ``stop``."""
    numbers = range(start >> _SHIFT, ((stop - 1) >> _SHIFT) + 1)
    return {number: pages[number] for number in numbers if number in pages}


def lowest(pages: Pages, default: int) -> int:
    if not pages:
        return default
    bits = pages[number := min(pages)]
    return (number << _SHIFT) + (bits & -bits).bit_length() - 1


def runs(pages: Pages) -> Iterator[tuple[int, int]]:
    """Each ``[start, stop)``, in order. One that crosses pages comes in pieces."""
    for number in sorted(pages):
        base = number << _SHIFT
        for run in re.finditer("1+", f"{pages[number]:b}"[::-1]):
            yield base + run.start(), base + run.end()
