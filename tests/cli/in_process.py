"""Runs `ext` commands on an app of this process, which takes far less time than a new one."""

import json
from concurrent.futures import ThreadPoolExecutor

import click
import faust
from click.testing import CliRunner

import faust_ext
from faust_ext.cli.commands import ext
from tests.support.client import unique
from tests.support.net import free_port


def new_app(broker=None, **settings):
    place = broker.faust_settings if broker else {"broker": f"kafka://127.0.0.1:{free_port()}"}
    app = faust.App(unique("app"), **{**place, "topic_disable_leader": True, **settings})
    return app, faust_ext.install(app)


async def idle(stream):
    async for value in stream:
        yield value


def run(app, *args):
    """click's Result. Any error that would have been a traceback is raised."""

    @click.group("faust", commands=[ext])
    def group():
        click.get_current_context().app = app

    words = ["ext", *map(str, args)]
    with ThreadPoolExecutor(1) as thread:  # so that this thread keeps its event loop
        return thread.submit(CliRunner().invoke, group, words, catch_exceptions=False).result()


def check(app, *args):
    """What `ext check --json` prints, once its exit code has been compared with that."""
    done = run(app, "check", "--json", *args)
    result = json.loads(done.stdout)
    assert done.exit_code == (1 if messages(result) else 0)
    assert result["ok"] == (not messages(result))
    return result


def messages(result, level="error"):
    return [each["message"] for each in result["findings"] if each["level"] == level]


def obstacle(app, *args):
    """The one error of `ext check`, which another command must give in the same words."""
    (message,) = messages(check(app, *args))
    done = run(app, "status")
    assert (done.exit_code, done.stderr) == (1, f"Error: {message}\n")
    return message
