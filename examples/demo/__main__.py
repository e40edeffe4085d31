"""Send JSON Lines through Kafka, a key-parallel agent and Firehose into S3, and check the result.

Everything runs on this machine. Exit code: 0 if all records arrived and each key kept its
order, 1 if not, 2 for input that cannot be used.
"""

import argparse
import asyncio
import os
import signal
import sys
import tempfile
from pathlib import Path

from faust_ext.loading.jsonlines import InputError
from faust_ext.loading.load import LoadError
from faust_ext.testing import EmbeddedBroker

from . import pipeline, source
from .aws import LocalAws

GENERATED_RECORDS = 20_000


def parse_arguments():
    parser = argparse.ArgumentParser(prog="python -m examples.demo", description=__doc__)
    parser.add_argument("--input", help="JSON Lines, gzipped or not (default: generated orders)")
    parser.add_argument("--key", help="the field whose records must keep their order")
    parser.add_argument(
        "--app",
        type=Path,
        default=Path(__file__).with_name("app.py"),
        help="an edited copy of the demo's app.py to run instead",
    )
    return parser.parse_args()


def run(arguments, directory):
    path, key = os.path.expanduser(arguments.input or ""), arguments.key or None
    if not path:
        path, key = directory / "orders.jsonl", key or "customer"
        source.generate(path, GENERATED_RECORDS)
    print(f"Reading {str(path)!r}" if arguments.input else "Generating orders", flush=True)
    spool = directory / "spool.jsonl"
    ledger = source.prepare(path, key, spool)

    with EmbeddedBroker() as broker, LocalAws(pipeline.STREAM) as aws:
        broker.create_topic(pipeline.TOPIC)
        with pipeline.Worker(arguments.app.resolve(), directory, broker, aws) as worker:
            print(f"Embedded broker at {broker.address}; Firehose and S3 (moto) at {aws.url}")
            print(f"Started faust worker, pid {worker.process.pid}", flush=True)
            lines = source.replay(spool, ledger)
            seconds = asyncio.run(pipeline.feed(lines, len(ledger), broker, worker))
            worker.stop()
        audit = ledger.audit(aws.delivered())
    return report(ledger, key, audit, seconds)


def report(ledger, key, audit, seconds):
    keys = [key for _, key in ledger.keys_by_line()]
    order = "BROKEN" if audit.out_of_order else "held"
    order += f" ({len(set(keys) - {None}):,} keys, {keys.count(None):,} records without one)"
    print()
    print(f"Records in         {len(ledger):,}")
    print(f"Records delivered  {audit.delivered:,}")
    print(f"Key order          {order if key else 'not checked: name a field with KEY='}")
    print(f"Rate               {len(ledger) / seconds:,.0f} records/s, over {seconds:.1f} s")
    faults = audit.faults()
    for fault in faults:
        print(f"MISMATCH: {fault}", file=sys.stderr)
    return 1 if faults else 0


def main():
    arguments = parse_arguments()
    # A profile or endpoint of the user's own must not lead anything to a real account.
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        del os.environ[name]
    os.environ.update(AWS_EC2_METADATA_DISABLED="true", AWS_CONFIG_FILE=os.devnull)
    # A shell starts background jobs with SIGINT ignored.
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)
    try:
        with tempfile.TemporaryDirectory(prefix="faust-ext-demo-") as directory:
            return run(arguments, Path(directory))
    except (InputError, LoadError, pipeline.WorkerFailed) as error:
        print(f"demo: {error}", file=sys.stderr)
        return 2 if isinstance(error, InputError) else 1
    except KeyboardInterrupt:
        print("\ndemo: interrupted", file=sys.stderr)
        return 130


if __name__ == "__main__":
    sys.exit(main())
