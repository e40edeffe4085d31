"""The demo's input: checked whole before anything starts, then numbered and replayed."""

import json
import random

from faust_ext.loading.jsonlines import InputError, Line, read_lines

from .audit import Ledger

# moto keeps its S3 objects in memory, and the audit a little for each record.
MAX_RECORDS = 2_000_000
MAX_TOTAL_BYTES = 1024**3
# Firehose takes 1,000 KiB a record, and the demo adds a few fields.
MAX_RECORD_BYTES = 950_000


def generate(path, count):
    """Write `count` orders of 1,000 customers."""
    rng = random.Random(0)
    with path.open("w") as file:
        for number in range(count):
            customer = f"customer-{rng.randrange(1000)}"
            order = {"order": number, "customer": customer, "cents": rng.randrange(100, 50_000)}
            print(json.dumps(order), file=file)


def prepare(path, key, spool):
    """Copy the records to `spool`, so that a pipe or a growing file is read once."""
    ledger = Ledger()
    total = 0
    with spool.open("wb") as file:
        for line in read_lines(path, key=key):
            place = f"{str(path)!r}, line {line.number}"
            data = json.dumps({"line": line.number, "record": line.value}).encode()
            total += len(data)
            if len(data) > MAX_RECORD_BYTES:
                raise InputError(
                    f"{place}: {len(data):,} bytes as ASCII JSON, and the demo sends Firehose at "
                    f"most {MAX_RECORD_BYTES:,}. Shorten or remove this record."
                )
            if total > MAX_TOTAL_BYTES or len(ledger) == MAX_RECORDS:
                raise InputError(
                    f"{place}: the demo keeps S3 in memory, so it takes at most {MAX_RECORDS:,} "
                    f"records and {MAX_TOTAL_BYTES:,} bytes. Give it the lines before this one."
                )
            ledger.expect(line.number, line.key, line.value)
            file.write(data + b"\n")
    if not ledger:
        raise InputError(f"{str(path)!r} has no records. Give a file with one JSON value a line.")
    return ledger


def replay(spool, ledger):
    with spool.open("rb") as file:
        for (number, key), data in zip(ledger.keys_by_line(), file, strict=True):
            yield Line(number, key, data.rstrip(), None)
