"""Version 2 of the checkpoint, and the records of the checkpoint topic."""

import base64
import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from faust_ext.core.offsets import pages
from faust_ext.core.offsets.chain import Chain
from faust_ext.core.offsets.checkpoint import (
    Commit,
    UnusableCheckpoint,
    read_checkpoint,
    reader_id,
    with_tail,
)
from faust_ext.core.offsets.crash_notes import Case, CrashNotes
from faust_ext.core.offsets.extension import Extension, assemble, read_extension
from faust_ext.core.offsets.progress import Progress, Redone

AGENT = reader_id("orders.enrich")

# Written by format version 2. Every later release must read them the same way.
FROZEN_INLINE = (
    "fx1:aa6/owEiAN3/6AcBoe6R0aW34o7qAQDAPgYDAQADnR8BtxcCg63w5gjMOgKb0niE45Vs564olXLFGYcPN55lfj"
    "Gb6fDhw4cOMa4vyUhVKM8vyk4tUkjJTE05zM4z6Szzq7P88w4DVR06MHEWQitQ4KyyBtuhSWflHc7KOzWe67kj1nxW"
    "0aSJ4Ugdw0ACVsYjRXS3lHHipLPSEY0D7XemAwcOAAA="
)
FROZEN_POINTER = "fx1:zppsQ3vBzrjw3cSLS7c/6nvFyMDExMjAwAgAApvScGAqA5OG5hGOpKR9s+7Xcy2cxHxWVQYA"
FROZEN_PARTS = {
    b'["orders",3,0,0]': base64.b64decode(
        "AQGbOOsIxyvZzl1RKuWKZ5lfnFXWYD40oaGJ4Ugdw0ACVsYjRXS3lHHCAQA="
    ),
    b'["orders",3,0,1]': base64.b64decode(
        "AQGbOOsIxyvZzl1RKuWKZ5lfnFWVYT40oaGJ8QgD05E6hoEEjBNmHDrUeFb5xWzmQ0BwmGHBIQaGCYcOHDoAAA=="
    ),
}


def pages_of(*offsets):
    found = {}
    pages.add(found, offsets)
    return found


def test_the_frozen_sample_with_its_detail_inline_opens_whole():
    extension = read_extension(Commit(1000, FROZEN_INLINE))
    assert assemble([extension.sections])[AGENT] == Progress(
        low=1000,
        end=9000,
        holes=[8000, 8002],
        frontiers={2363233923: 8500},
        unfinished=6,
        missing=pages_of(1000, 1002, 5000),
        redone=(Redone(7000, pages_of(1001)),),
    )
    case = Case(
        deaths=2,
        unexplained=True,
        confirmed=True,
        witnessed=True,
        outlasted=1,
        cause="the worker died",
        blameless=True,
        ran=7,
        alone_until=12,
    )
    assert extension.crashes[AGENT] == CrashNotes(
        running=True,
        watched=True,
        cases={1000: case},
        suspects=[1002, 3998],
        witnessed=True,
        alone=1000,
    )
    summary = read_checkpoint(1000, FROZEN_INLINE)[AGENT]
    assert summary.holes == [1000, 1003, 5000, 5001, 8000, 8002]


def test_the_frozen_sample_with_its_detail_in_the_topic_opens_whole():
    extension = read_extension(Commit(1000, FROZEN_POINTER))
    pointer = extension.pointer
    assert (pointer.first, pointer.last, extension.behind) == (40, 41, (3, 9500))
    missing = pages_of(1000, 1002, 9192)
    crashes = CrashNotes(cases={9192: Case(deaths=3, quarantined=True)})
    assert Chain("orders", 3).read(pointer, FROZEN_PARTS) == {
        AGENT: Progress(1000, 9500, [], unfinished=3, missing=missing, crashes=crashes)
    }


@pytest.mark.parametrize("change", [b"", b"\x01\x01other"], ids=["missing", "overwritten"])
def test_a_chain_with_a_wrong_part_is_refused(change):
    pointer = read_extension(Commit(1000, FROZEN_POINTER)).pointer
    with pytest.raises(UnusableCheckpoint, match="missing or have been overwritten"):
        Chain("orders", 3).read(pointer, FROZEN_PARTS | {min(FROZEN_PARTS): change})


@given(tail=st.binary(min_size=1, max_size=40))
def test_a_damaged_extension_is_refused_and_a_later_version_passed_over(tail):
    assert read_extension(with_tail(Commit(5, ""), b"\x03" + tail)) == Extension()
    with pytest.raises(UnusableCheckpoint):
        read_extension(with_tail(Commit(5, ""), b"\x02\xff" + tail))


def test_what_a_commit_writes_follows_what_changed():
    draw, chain, topic, sizes = random.Random(1), Chain("orders", 0), {}, []
    missing = pages_of(*draw.sample(range(1_000_000), 100_000))
    for turn in range(1000):
        end = 1_000_000 + 1000 * turn
        missing = dict(missing)
        pages.add(missing, draw.sample(range(end - 1000, end), 100))
        detail = {AGENT: Progress(0, end, [], missing=missing)}
        addition = chain.addition_for(detail)
        topic |= addition.records
        pointer = chain.note_written(addition, range(len(addition.records)))
        for key in chain.note_committed(pointer):
            del topic[key]
        sizes.append(sum(len(value) for _, value in addition.records))

    assert chain.read(pointer, topic) == detail
    assert sizes[0] > 50_000
    assert sum(sizes[1:]) / len(sizes) < 1000
    assert list(topic) == chain.keys(pointer)
