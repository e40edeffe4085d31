"""Loads a JSON Lines file into a topic, and shows how far it has got."""

import os
import sys
from collections.abc import Iterator
from typing import TypedDict

import click

from faust_ext.adapters.aiokafka.admin import Admin
from faust_ext.cli.ordered_producer import OrderedProducer
from faust_ext.cli.target import CommandError
from faust_ext.loading.jsonlines import InputError, Line, read_lines
from faust_ext.loading.load import Loaded, Pace, load

_RECORDS_PER_REDRAW = 500


class SendReport(TypedDict):
    """What ``ext send --json`` prints."""

    topic: str
    records: int
    without_key: int


def check_file(path: str, key: str | None) -> int | None:
    """Count the records before any is sent, so that a bad file sends nothing.

    Returns None for a pipe, which can be read only once.
    """
    if os.path.exists(path) and not (os.path.isfile(path) or os.path.isdir(path)):
        return None
    try:
        total = sum(1 for _ in read_lines(path, key=key))
    except InputError as error:
        raise CommandError(f"{error} Nothing was sent.") from None
    if not total:
        raise CommandError(f"{path!r} has no records. Give a file with one JSON value a line.")
    return total


async def send_file(
    admin: Admin,
    topic: str,
    path: str,
    key: str | None,
    total: int | None,
    pace: Pace | None = None,
) -> SendReport:
    producer = await OrderedProducer.start(admin, topic)
    sent = keyless = 0

    def lines() -> Iterator[Line]:
        nonlocal keyless
        for line in read_lines(path, key=key):
            keyless += line.key is None
            yield line

    # click needs a length or an iterable. This one is never read: it allows `total` to be None.
    bar = click.progressbar(
        iter(int, 1), length=total, label=f"Sending to {topic}", show_pos=True, file=sys.stderr
    )

    def on_progress(loaded: Loaded) -> None:
        nonlocal sent
        sent = loaded.records
        if sent % _RECORDS_PER_REDRAW == 0:
            bar.update(_RECORDS_PER_REDRAW)

    with bar:
        try:
            await load(lines(), producer, topic, pace=pace, on_progress=on_progress)
        except InputError as error:
            raise CommandError(f"{error} The {sent:,} records before that were sent.") from None
        bar.update(sent % _RECORDS_PER_REDRAW)
    return {"topic": topic, "records": sent, "without_key": keyless}
