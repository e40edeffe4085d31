"""``ext dev``: the app in a sandbox, until it is interrupted or its input is done."""

import asyncio
import contextlib
import signal
import socket
import sys
from pathlib import Path

import click

from faust_ext.cli.send import check_file, send_file
from faust_ext.cli.target import CommandError, Target
from faust_ext.testing.broker import EmbeddedBroker
from faust_ext.testing.firehose import FirehoseDouble
from faust_ext.testing.sandbox import NO_TRANSACTIONS, Sandbox, WorkerExited

_HOST = "127.0.0.1"


def run_dev(
    target: Target,
    app_name: str | None,
    loglevel: str | None,
    *,
    path: str | None,
    topic: str | None,
    key: str | None,
    port: int | None,
    output: str,
    exit_when_done: bool,
) -> None:
    total = None
    if path is not None:
        topic, total = _input_topic(target, topic), check_file(path, key)
    port = _require_free_port(port or target.app.conf.web_port)
    directory = Path(output)

    async def run(sandbox: Sandbox) -> None:
        if (await sandbox.wait_ready())["exactly_once"]:
            click.echo(NO_TRANSACTIONS)
        click.echo("The app is running. Ctrl-C stops it.")
        async with sandbox.connect() as admin:
            if path is not None and topic is not None:
                sent = await send_file(admin, topic, path, key, total, sandbox.pace(admin, topic))
                click.echo(f"Sent {sent['records']:,} records to {topic}.")
            if path is not None or exit_when_done:
                await sandbox.wait_done(admin)
                click.echo("Every record is done.")
        while not exit_when_done:
            await sandbox.poll()

    with contextlib.ExitStack() as stack:
        try:
            broker = stack.enter_context(EmbeddedBroker())
            directory.mkdir(parents=True, exist_ok=True)
            firehose = stack.enter_context(FirehoseDouble(directory=directory, keep=False))
            (directory / "broker").write_text(f"{broker.address}\n")
        except (ImportError, OSError) as error:
            raise CommandError(f"Cannot start: {error}") from None
        stack.callback((directory / "broker").unlink, missing_ok=True)
        click.echo(f"Status page  http://{_HOST}:{port}/ext/")
        click.echo(f"Kafka        {broker.address}, also in {directory / 'broker'}")
        click.echo(f"Firehose     {firehose.endpoint_url}, appending to {directory}/STREAM.jsonl")
        name = app_name or _name_in_main(target.app)
        sandbox = Sandbox(name, broker, firehose, web_port=port, loglevel=loglevel or "warn")
        # Each of these stops it as Ctrl-C does. SIGINT is among them because a shell starts
        # background jobs with it ignored.
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            signal.signal(number, signal.default_int_handler)
        try:
            with sandbox:
                with contextlib.suppress(KeyboardInterrupt):
                    asyncio.run(run(sandbox))
                sandbox.stop()
        except WorkerExited as error:
            raise CommandError(f"{error} Its log is above.") from None
        click.echo(f"Firehose accepted {firehose.totals().records:,} records.")


def _input_topic(target: Target, topic: str | None) -> str:
    read = sorted(target.declared_topics)
    if topic is None and len(read) == 1:
        return read[0]
    if topic not in read:
        raise CommandError(f"Say with --topic where the input goes. The agents read {read}.")
    return topic


def _require_free_port(port: int) -> int:
    with socket.socket() as probe:
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            probe.bind((_HOST, port))
        except OSError as error:
            raise CommandError(
                f"Cannot serve the page on port {port}: {error.strerror}. Give another with --port."
            ) from None
    return port


def _name_in_main(app: object) -> str:
    """The ``-A`` that would find an app that was started with ``app.main()``."""
    main = sys.modules["__main__"]
    for name, value in vars(main).items():
        if value is app:
            module = main.__spec__.name if main.__spec__ else Path(sys.argv[0]).stem
            return f"{module}:{name}"
    raise CommandError("Cannot tell which module has the app. Run: faust -A MODULE ext dev")
