"""What version 2 adds to a checkpoint, behind its summary. docs/internals/formats.md specifies it.

The summary is a whole checkpoint of version 1, which may leave finished records out. The *detail*
leaves none out. It is in the extension itself if it is small, and otherwise in a topic.
"""

import zlib
from collections.abc import Mapping, Sequence
from typing import Annotated, TypeVar, cast

import msgspec
from msgspec import Meta, Struct

from faust_ext.core.offsets.checkpoint import Commit, UnusableCheckpoint, tail_of
from faust_ext.core.offsets.crash_notes import Case, CrashNotes
from faust_ext.core.offsets.pages import PAGE_OFFSETS, Pages
from faust_ext.core.offsets.progress import Progress, Redone

T = TypeVar("T")

_VERSION = b"\x02"
_MAX_EXTENSION_BYTES = 1024 * 1024
_MAX_DELTA_BYTES = 1024 * 1024 * 1024

_Number = Annotated[int, Meta(ge=0)]
_Page = Annotated[bytes, Meta(max_length=PAGE_OFFSETS // 8)]

#: Every reader's exact progress, by reader id.
Detail = Mapping[bytes, Progress]


class Section(Struct, array_like=True):
    """One reader's progress, with only the pages that have changed. An empty page has gone."""

    reader: bytes
    low: _Number
    end: _Number
    unfinished: _Number
    surrendered: bool
    holes: list[_Number]
    frontiers: dict[_Number, _Number]
    missing: dict[_Number, _Page]
    redone: list[tuple[_Number, dict[_Number, _Page]]]
    #: Only if the extension has no room for all of them.
    crashes: CrashNotes | None = None


class Pointer(Struct, array_like=True, frozen=True):
    """Where a detail lies in the checkpoint topic."""

    slot: _Number
    parts: Annotated[int, Meta(ge=1, le=10**6)]
    #: The offsets of the first and the last part.
    first: _Number
    last: _Number
    digest: bytes


class Extension(Struct, array_like=True, omit_defaults=True):
    """At most one of ``sections`` and ``pointer`` is given."""

    crashes: dict[bytes, CrashNotes] = {}
    sections: list[Section] | None = None
    pointer: Pointer | None = None
    #: With a pointer: ``unfinished`` and ``end`` of the reader that has most left, for reports.
    behind: tuple[_Number, _Number] | None = None


def encode_extension(extension: Extension) -> bytes:
    return b"" if extension == Extension() else _VERSION + _pack(extension)


def read_extension(commit: Commit) -> Extension:
    """Empty for version 1, and for a later version, whose summary still holds."""
    tail = tail_of(commit.metadata)
    if not tail.startswith(_VERSION):
        return Extension()
    return _unpack(tail[1:], Extension, _MAX_EXTENSION_BYTES)


def cases_in(commit: Commit) -> list[tuple[int, Case]]:
    """The records that have ended workers, by offset, whichever reader they ended them in."""
    notes = read_extension(commit).crashes.values()
    found = [(offset, case) for each in notes for offset, case in each.cases.items() if case.deaths]
    return sorted(found, key=lambda entry: entry[0])


def sections_between(before: Detail, after: Detail) -> list[Section]:
    return [_section(name, before.get(name, Progress(0, 0)), each) for name, each in after.items()]


def _section(reader: bytes, old: Progress, new: Progress) -> Section:
    return Section(
        reader,
        new.low,
        new.end,
        new.unfinished,
        new.surrendered,
        list(new.holes),
        dict(new.frontiers),
        _changed(old.missing, new.missing),
        [
            (each.checked, _changed(_nth(old.redone, n), each.offsets))
            for n, each in enumerate(new.redone)
        ],
        new.crashes,
    )


def _nth(redone: Sequence[Redone], index: int) -> Pages:
    return redone[index].offsets if index < len(redone) else {}


def _changed(old: Pages, new: Pages) -> dict[int, bytes]:
    changed = dict.fromkeys(old.keys() - new.keys(), b"")
    for number, bits in new.items():
        if (before := old.get(number)) is not bits and before != bits:
            changed[number] = bits.to_bytes((bits.bit_length() + 7) // 8, "little")
    return changed


def encode_delta(sections: list[Section]) -> bytes:
    return _pack(sections)


def decode_delta(data: bytes) -> list[Section]:
    return _unpack(data, list[Section], _MAX_DELTA_BYTES)


def assemble(deltas: list[list[Section]]) -> dict[bytes, Progress]:
    """The detail that these lead to, from nothing. A reader that one leaves out has gone."""
    detail: dict[bytes, Progress] = {}
    for sections in deltas:
        detail = {
            each.reader: _after(detail.get(each.reader, Progress(0, 0)), each) for each in sections
        }
    return detail


def _after(old: Progress, section: Section) -> Progress:
    """It takes over the pages of ``old``."""
    return Progress(
        section.low,
        section.end,
        section.holes,
        section.frontiers,
        section.unfinished,
        section.surrendered,
        _applied(old.missing, section.missing),
        tuple(
            Redone(checked, _applied(_nth(old.redone, index), changes))
            for index, (checked, changes) in enumerate(section.redone)
        ),
        section.crashes,
    )


def _applied(old: Pages, changes: Mapping[int, bytes]) -> Pages:
    pages = cast(dict[int, int], old)  # a copy for each delta of a long chain would be quadratic
    for number, data in changes.items():
        if bits := int.from_bytes(data, "little"):
            pages[number] = bits
        else:
            pages.pop(number, None)
    return pages


def _pack(value: object) -> bytes:
    deflater = zlib.compressobj(wbits=-15)
    return deflater.compress(msgspec.msgpack.encode(value)) + deflater.flush()


def _unpack(data: bytes, kind: type[T], most: int) -> T:
    try:
        return msgspec.msgpack.decode(zlib.decompressobj(-15).decompress(data, most), type=kind)
    except (zlib.error, msgspec.DecodeError) as error:
        raise UnusableCheckpoint("it is damaged") from error
