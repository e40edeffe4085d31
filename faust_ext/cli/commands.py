"""``faust -A app ext ...``: arguments, output and exit codes. The work is done elsewhere."""

import asyncio
import json
import logging
import os
import re
from collections.abc import Iterable

import click
from aiokafka import errors
from faust.cli.base import State, cli, find_app

from faust_ext.adapters.aiokafka.admin import RecordTooLarge
from faust_ext.cli import interventions, remote
from faust_ext.cli.check.report import check_report
from faust_ext.cli.check.run import check_app
from faust_ext.cli.lag import group_report, group_status
from faust_ext.cli.redrive import Redrive
from faust_ext.cli.remedies import remedy_for
from faust_ext.cli.reset_progress import reset_progress
from faust_ext.cli.send import SendReport, check_file, send_file
from faust_ext.cli.target import CommandError, Target
from faust_ext.cli.workers import whole_report, whole_status
from faust_ext.common.text import printable
from faust_ext.errors import ConfigurationError
from faust_ext.loading.jsonlines import InputError
from faust_ext.loading.load import LoadError
from faust_ext.monitoring.status_text import worker_report
from faust_ext.monitoring.stuck_keys import describe_key

_json = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
_dry_run = click.option("--dry-run", is_flag=True, help="Count, and change nothing.")
_hex = click.option("--hex", "is_hex", is_flag=True, help="KEY is hexadecimal: a binary key.")
_key = click.option("--key", metavar="FIELD", help="The field that is the key; a.b if nested.")
_SECONDS = click.FloatRange(0.01, 3600)


def add_commands() -> None:
    """Add ``ext`` to the ``faust`` command."""
    cli.add_command(ext)


class _Commands(click.Group):
    """Reports the errors that a user can put right as one line, with no traceback."""

    def invoke(self, ctx: click.Context) -> object:
        try:
            return super().invoke(ctx)
        except (CommandError, ConfigurationError, InputError, LoadError) as error:
            raise click.ClickException(printable(str(error), 2000)) from None
        except RecordTooLarge as error:
            raise click.ClickException(f"Kafka did not do as asked: {error}.") from None
        except (errors.KafkaError, asyncio.TimeoutError) as error:
            cause = printable(str(error) or repr(error)).rstrip(".")
            raise click.ClickException(
                f"Kafka did not do as asked: {cause}. {remedy_for(error)}"
            ) from None


@click.group(cls=_Commands)
@click.option(
    "--broker", metavar="HOST:PORT", help="Use this broker, with no credentials: `ext dev`'s."
)
@click.pass_context
def ext(ctx: click.Context, broker: str | None) -> None:
    """Try, inspect and operate an app that uses faust_ext."""
    if broker is not None:
        broker = broker.removeprefix("kafka://")
        if not re.fullmatch(r"[\w.:\[\]-]+:\d{1,5}", broker):
            raise click.BadParameter(f"{broker!r} is not HOST:PORT.", param_hint="--broker")
    state = ctx.ensure_object(State)
    if not state.debug:
        logging.getLogger("aiokafka").setLevel(logging.CRITICAL)  # it logs what it also raises
    ctx.meta["faust_ext.broker"] = broker


def _target() -> Target:
    ctx = click.get_current_context()
    app, name = getattr(ctx.find_root(), "app", None), ctx.ensure_object(State).app
    if app is None and name is None:
        raise click.UsageError("Name the app: faust -A MODULE ext ...")
    return Target(find_app(str(name)) if app is None else app, ctx.meta["faust_ext.broker"])


def _report(data: object, lines: Iterable[str], as_json: bool) -> None:
    wants_json = as_json or click.get_current_context().ensure_object(State).json
    click.echo(json.dumps(data) if wants_json else "\n".join(lines))


def _key_bytes(key: str, is_hex: bool) -> bytes:
    try:
        return bytes.fromhex(key) if is_hex else os.fsencode(key)
    except ValueError:
        raise click.BadParameter(f"{key[:80]!r} is not hexadecimal.", param_hint="KEY") from None


@ext.command()
@click.option("--input", "path", metavar="FILE", help="JSON Lines to load once the app runs.")
@click.option("--topic", help="Where --input goes, if the agents read several topics.")
@_key
@click.option("--port", type=click.IntRange(1, 65535), help="For the page; default web_port.")
@click.option(
    "--output",
    type=click.Path(file_okay=False),
    default="ext-dev",
    show_default=True,
    help="Directory for what the sinks deliver.",
)
@click.option("--exit-when-done", is_flag=True, help="Stop once every record is done.")
def dev(
    path: str | None,
    topic: str | None,
    key: str | None,
    port: int | None,
    output: str,
    exit_when_done: bool,
) -> None:
    """Run the app on a local broker and a local Firehose."""
    # Every worker imports this module, and only `dev` needs the testing package.
    from faust_ext.cli.dev import run_dev

    state = click.get_current_context().ensure_object(State)
    target = _target()
    if target.broker is not None:
        raise click.UsageError("`dev` starts a broker of its own. Leave --broker out.")
    if path is None and (key or topic):
        raise click.UsageError("--key and --topic describe --input, which is missing.")
    run_dev(
        target,
        state.app,
        state.loglevel,
        path=path,
        topic=topic,
        key=key,
        port=port,
        output=output,
        exit_when_done=exit_when_done,
    )


@ext.command()
@click.option(
    "--timeout",
    type=_SECONDS,
    default=10.0,
    show_default=True,
    help="Seconds to wait for each answer.",
)
@_json
def check(timeout: float, as_json: bool) -> None:
    """Test brokers, credentials and topics, and list the rights that the app needs."""
    result = asyncio.run(check_app(_target(), timeout))
    _report(result, check_report(result), as_json)
    raise SystemExit(0 if result["ok"] else 1)


@ext.command()
@click.argument("topic")
@click.argument("file")
@_key
@_json
def send(topic: str, file: str, key: str | None, as_json: bool) -> None:
    """Load a JSON Lines FILE, or - for standard input, into TOPIC."""
    target, path = _target(), "/dev/stdin" if file == "-" else file
    total = None if file == "-" else check_file(path, key)

    async def run() -> SendReport:
        async with target.connect() as admin:
            return await send_file(admin, topic, path, key, total)

    result = asyncio.run(run())
    keyless = f"; {result['without_key']:,} have no key" if result["without_key"] else ""
    _report(result, [f"Sent {result['records']:,} records to {topic}{keyless}."], as_json)


@ext.command()
@click.option("--url", help="Ask the worker at this address instead of Kafka.")
@click.option("--all", "everyone", is_flag=True, help="Also ask every worker of the group.")
@click.option("--token", help="To see keys and errors; default ext_status_token.")
@click.option(
    "--timeout",
    type=_SECONDS,
    default=5.0,
    show_default=True,
    help="Seconds to wait for each answer, and with --all for a rebalance. "
    "Unless it is given, Kafka has 20 to report the lag.",
)
@_json
def status(
    url: str | None, everyone: bool, token: str | None, timeout: float, as_json: bool
) -> None:
    """Show each partition's lag and owner, or the live view of workers."""
    target = _target()
    if everyone and url is not None:
        raise click.UsageError("--all finds the workers through Kafka. Leave --url out.")
    # The default suits a worker, but would cut a slow cluster short.
    source = click.get_current_context().get_parameter_source("timeout")
    lag_timeout = None if source is click.core.ParameterSource.DEFAULT else timeout
    if everyone:
        token = token or target.app.conf.ext_status_token
        if token and not token.isprintable():
            raise CommandError("The token has a character that HTTP forbids.")
        whole = asyncio.run(whole_status(target, token or None, timeout, lag_timeout))
        _report(whole, whole_report(whole), as_json)
    elif url is None:
        group, _ = asyncio.run(group_status(target, timeout, lag_timeout))
        _report(group, group_report(group), as_json)
    else:
        worker = remote.worker_status(url, timeout, token or target.app.conf.ext_status_token)
        _report(worker, worker_report(worker), as_json)


@ext.command()
@click.option("--url", required=True, help="The worker's web server, or its ext_health_port.")
@click.option("--ready", is_flag=True, help="Ask whether it is ready, not only alive.")
@click.option(
    "--timeout",
    type=_SECONDS,
    default=5.0,
    show_default=True,
    help="Seconds to wait for the worker.",
)
@_json
def health(url: str, ready: bool, timeout: float, as_json: bool) -> None:
    """Exit with 0 if the worker is alive, and 1 if not."""
    question = "ready" if ready else "live"
    code, body = remote.get(url, question, timeout)
    if not isinstance(body, dict) or question not in body:
        raise CommandError(f"{url} answered HTTP {code} with no health. Is it a faust_ext worker?")
    verdict = f"{'' if code == 200 else 'not '}{question}, {body.get('status')}"
    _report(body, [printable(str(line)) for line in (verdict, *body.get("reasons", ()))], as_json)
    raise SystemExit(0 if code == 200 else 1)


@ext.command()
@click.argument("agent")
def pause(agent: str) -> None:
    """Start no record of AGENT, on any worker."""
    name = asyncio.run(interventions.set_agent_paused(_target(), agent, paused=True))
    click.echo(printable(f"Paused {name}. Running records finish, and the rest wait."))


@ext.command()
@click.argument("agent")
def resume(agent: str) -> None:
    """Let a paused AGENT's records run."""
    name = asyncio.run(interventions.set_agent_paused(_target(), agent, paused=False))
    click.echo(printable(f"Resumed {name}."))


@ext.command("pause-key")
@click.argument("key")
@_hex
def pause_key(key: str, is_hex: bool) -> None:
    """Hold back KEY's records on every worker."""
    raw = _key_bytes(key, is_hex)
    asyncio.run(interventions.set_paused(_target(), raw, paused=True))
    click.echo(f"Paused {describe_key(raw)['key']}. Its records wait until `ext resume-key`.")


@ext.command("resume-key")
@click.argument("key")
@_hex
def resume_key(key: str, is_hex: bool) -> None:
    """Let a paused KEY's records run, in order."""
    raw = _key_bytes(key, is_hex)
    asyncio.run(interventions.set_paused(_target(), raw, paused=False))
    click.echo(f"Resumed {describe_key(raw)['key']}.")


@ext.command()
@click.argument("topic")
@click.argument("partition", type=click.IntRange(min=0))
@click.argument("offset", type=click.IntRange(min=0))
@click.option("--cancel", is_flag=True, help="Withdraw a skip that has not been used.")
def skip(topic: str, partition: int, offset: int, cancel: bool) -> None:
    """Count one record as done without running it."""
    place = topic, partition, offset
    asyncio.run(interventions.set_skipped(_target(), place, skipped=not cancel))
    verb = "Withdrew the skip of" if cancel else "Workers will skip"
    click.echo(printable(f"{verb} {topic}[{partition}] offset {offset}."))


@ext.command()
@click.argument("topic")
@click.argument("partition", type=click.IntRange(min=0))
@click.argument("offset", type=click.IntRange(min=0))
def retry(topic: str, partition: int, offset: int) -> None:
    """Run a quarantined record once more, after a fix."""
    asyncio.run(interventions.retry_quarantined(_target(), (topic, partition, offset)))
    click.echo(printable(f"Its worker will run {topic}[{partition}] offset {offset} once, alone."))


@ext.command()
@click.argument("topic")
@_dry_run
@click.option("--pass-over", is_flag=True, help="Leave behind records that cannot go back.")
@click.option("--include-old", is_flag=True, help="Also send what may have gone back before.")
@_json
def redrive(topic: str, dry_run: bool, pass_over: bool, include_old: bool, as_json: bool) -> None:
    """Send the dead letters in TOPIC back to their source."""
    task = Redrive(_target(), topic, dry_run=dry_run, pass_over=pass_over, include_old=include_old)
    result = asyncio.run(task.run())
    verb = "Would send" if dry_run else "Sent"
    lines = [f"{verb} {n:,} records back to {name}." for name, n in result["records"].items()]
    if result["passed_over"]:
        lines.append(f"Passed over {result['passed_over']:,} records that cannot go back.")
    if result.get("behind_transaction"):
        lines.append("More wait behind an open transaction. Run this again once it has ended.")
    _report(result, lines or [f"{topic} has no dead letters left to send back."], as_json)


@ext.command("reset-progress")
@click.option("--agent", help="Only this agent's chains, by its full name.")
@click.option("--all", "everything", is_flag=True, help="Also chains that end before the commit.")
@_dry_run
@_json
def forget_progress(agent: str | None, everything: bool, dry_run: bool, as_json: bool) -> None:
    """Forget causal progress, after a deliberate rewind."""
    reset = reset_progress(_target(), agent, everything=everything, dry_run=dry_run)
    result = asyncio.run(reset)
    verb = "Would forget" if dry_run else "Forgot"
    lines = [f"{verb} {n:,} chains of {name}." for name, n in result["forgotten"].items()]
    if result["kept"]:
        lines.append(f"Kept {result['kept']:,} chains that end before the commit; see --all.")
    _report(result, map(printable, lines or ["There is no causal progress to forget."]), as_json)
