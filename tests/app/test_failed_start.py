"""A host program need not stop an app that has failed to start."""

import asyncio
import socket
import threading

import faust
import pytest

import faust_ext
from faust_ext.errors import ConfigurationError


def add_plain_agent(app):
    @app.agent(app.topic("in"))
    async def plain(stream):
        async for _ in stream:
            pass


def add_set_table(app):
    app.SetTable("sets")


@pytest.mark.parametrize("add_refused_part", [add_plain_agent, add_set_table])
def test_a_refused_start_leaves_no_port_thread_or_hook(add_refused_part, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]

    async def host(silent_broker):
        app = faust.App(
            "refused",
            broker=f"kafka://127.0.0.1:{silent_broker.getsockname()[1]}",
            processing_guarantee="exactly_once",
            datadir=tmp_path,
            web_enabled=False,
            web_bind="127.0.0.1",
            ext_health_port=port,
        )
        faust_ext.install(app)
        add_refused_part(app)
        loop, threads = asyncio.get_running_loop(), set(threading.enumerate())
        run_in_executor = loop.run_in_executor
        with pytest.raises(ConfigurationError, match="exactly_once"):
            await asyncio.wait_for(app.start(), 30)
        socket.create_server(("127.0.0.1", port)).close()
        assert set(threading.enumerate()) <= threads
        assert loop.run_in_executor == run_in_executor

    with socket.create_server(("127.0.0.1", 0)) as silent_broker:
        asyncio.run(host(silent_broker))
