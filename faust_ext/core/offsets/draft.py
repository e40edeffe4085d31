"""Chooses the form of one partition's commit: as little as says exactly what is done."""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple, Protocol

from msgspec import structs

from faust_ext.core.offsets.checkpoint import (
    Commit,
    characters_for,
    make_commit,
    whole_commit,
    with_tail,
)
from faust_ext.core.offsets.crash_notes import CrashNotes
from faust_ext.core.offsets.extension import (
    Detail,
    Extension,
    Pointer,
    encode_extension,
    sections_between,
)
from faust_ext.core.offsets.progress import MANY_RUNS, Progress

#: More pages than this are not tried in the metadata.
_INLINE_PAGES = 64
#: Room for a pointer and the figures beside it.
_POINTER_BYTES = 72
#: With this many characters and the checkpoint topic, no commit leaves a finished record out.
EXACT_CHARACTERS = 300
#: Runs of unfinished records in a summary that has a detail behind it.
_FEW_RUNS = 1000


class Source(Protocol):
    """One reader's progress, in both forms."""

    @property
    def summary_is_exact(self) -> bool: ...

    def progress(self, *, by_key: bool = ..., most_runs: int = ...) -> Progress: ...

    def exact(self) -> Progress: ...

    def crash_notes(self) -> CrashNotes | None: ...


class Saved(NamedTuple):
    """A ``Source`` for inherited progress that no reader has taken up."""

    saved: Progress

    @property
    def summary_is_exact(self) -> bool:
        return not self.saved.page_count

    def progress(self, *, by_key: bool = False, most_runs: int = MANY_RUNS) -> Progress:
        return self.saved.summary(most_runs)

    def exact(self) -> Progress:
        return replace(self.saved, crashes=None)

    def crash_notes(self) -> CrashNotes | None:
        return self.saved.crashes


class Draft(NamedTuple):
    """A commit that may still need its detail written to the checkpoint topic."""

    summary: Commit
    extension: Extension
    overflow: Detail | None = None
    #: It leaves out finished records that the checkpoint topic could have held.
    cut_short: bool = False

    def commit(self, pointer: Pointer | None = None) -> Commit:
        extension = self.extension
        if self.overflow is not None:
            worst = max(self.overflow.values(), key=lambda each: each.unfinished - each.end)
            behind = worst.unfinished, worst.end
            extension = structs.replace(extension, pointer=pointer, behind=behind)
        return with_tail(self.summary, encode_extension(extension))


def draft_commit(readers: Mapping[bytes, Source], limit: int, *, may_overflow: bool) -> Draft:
    """Within ``limit`` characters. Nothing here yields, so all of it is from one instant."""

    def summary(room: int, most_runs: int) -> Commit:
        def snapshot(by_key: bool) -> dict[bytes, Progress]:
            return {n: r.progress(by_key=by_key, most_runs=most_runs) for n, r in readers.items()}

        return make_commit(snapshot, room)

    notes = {name: found for name, each in readers.items() if (found := each.crash_notes())}
    extension = _fit_crash_notes(notes, limit // 2)
    room, pointer_room = limit - _characters(extension), characters_for(_POINTER_BYTES)
    if extension.crashes != notes and may_overflow and room >= pointer_room:
        noted = {n: replace(each.exact(), crashes=notes.get(n)) for n, each in readers.items()}
        return Draft(summary(room - pointer_room, _FEW_RUNS), extension, noted)
    if all(reader.summary_is_exact for reader in readers.values()):
        whole = whole_commit({name: each.progress() for name, each in readers.items()}, room)
        if whole is not None:
            return Draft(whole, extension)
    detail = {name: each.exact() for name, each in readers.items()} if limit else {}
    if sum(each.page_count for each in detail.values()) <= _INLINE_PAGES:
        inline = structs.replace(extension, sections=sections_between({}, detail))
        if (size := _characters(inline)) <= limit * 3 // 4:
            return Draft(summary(limit - size, _FEW_RUNS), inline)
    if may_overflow and room >= pointer_room:
        return Draft(summary(room - pointer_room, _FEW_RUNS), extension, detail)
    return Draft(summary(room, MANY_RUNS), extension, cut_short=not may_overflow)


def _fit_crash_notes(notes: Mapping[bytes, CrashNotes], room: int) -> Extension:
    """Halves them until they fit. The cases with most deaths and the oldest suspects go last."""
    extension = Extension(dict(notes))
    most = max((len(each.cases) + len(each.suspects) for each in notes.values()), default=0)
    while _characters(extension) > room:
        if not most:
            return Extension()
        most //= 2
        extension = Extension({name: _shortened(each, most) for name, each in notes.items()})
    return extension


def _shortened(notes: CrashNotes, most: int) -> CrashNotes:
    cases = sorted(notes.cases.items(), key=lambda entry: -entry[1].deaths)[:most]
    return structs.replace(notes, cases=dict(cases), suspects=notes.suspects[:most])


def _characters(extension: Extension) -> int:
    return characters_for(len(encode_extension(extension)))
