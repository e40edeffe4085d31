"""Loads a JSON Lines file into a topic, and shows how far it has got."""

import os
import sys
from typing import Any

import click

from faust_ext.adapters.aiokafka.admin import Admin
from faust_ext.cli.jsonlines import InputError, read_lines
from faust_ext.cli.load import Loaded, Pace, load
from faust_ext.cli.ordered_producer import OrderedProducer
from faust_ext.cli.target import CommandError

_RECORDS_A_REDRAW = 500


def check_file(path: str, key: str | None) -> int | None:
    """Read it through, so that a bad file sends nothing. None for a pipe: that reads only once."""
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
) -> dict[str, Any]:
    producer = await OrderedProducer.start(admin, topic)
    sent = keyless = 0

    def lines() -> Any:
        nonlocal keyless
        for line in read_lines(path, key=key):
            keyless += line.key is None
            yield line

    # The iterable only tells click that the length may be unknown.
    bar = click.progressbar(
        iter(int, 1), length=total, label=f"Sending to {topic}", show_pos=True, file=sys.stderr
    )

    def on_progress(loaded: Loaded) -> None:
        nonlocal sent
        sent = loaded.records
        if sent % _RECORDS_A_REDRAW == 0:
            bar.update(_RECORDS_A_REDRAW)

    with bar:
        try:
            await load(lines(), producer, topic, pace=pace, on_progress=on_progress)
        except InputError as error:
            raise CommandError(f"{error} The {sent:,} records before that were sent.") from None
        bar.update(sent % _RECORDS_A_REDRAW)
    return {"topic": topic, "records": sent, "without_key": keyless}
