"""A PostgreSQL server of the test's own, on loopback, that can be stopped and started again."""

import asyncio
import os
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

import asyncpg

from tests.support.net import free_port
from tests.support.wait import wait_until


def find_postgres():
    """The server's program. Debian keeps it off the PATH."""
    debian = sorted(Path("/usr/lib/postgresql").glob("*/bin/postgres"))
    return debian[-1] if debian else shutil.which("postgres")


class Postgres:
    def __init__(self):
        self._program = Path(find_postgres())
        self._port = free_port()
        self.env = {"PGHOST": "127.0.0.1", "PGPORT": self._port, "PGSSLMODE": "disable"}
        self.env |= {"PGUSER": "test", "PGDATABASE": "postgres"}

    def __enter__(self):
        # Not in pytest's directory, which only its owner can enter: the server refuses to be root.
        self._directory = Path(tempfile.mkdtemp(prefix="postgres-"))
        self._options = {"cwd": self._directory, "user": "nobody" if os.getuid() == 0 else None}
        if os.getuid() == 0:
            shutil.chown(self._directory, "nobody")
        initdb = [self._program.with_name("initdb"), "--no-sync", "-A", "trust", "-U", "test"]
        subprocess.run([*initdb, "data"], check=True, stdout=subprocess.DEVNULL, **self._options)
        self.start()
        return self

    def __exit__(self, *exc_info):
        self.stop()
        shutil.rmtree(self._directory)

    def start(self):
        listen = ["-h", "127.0.0.1", "-p", str(self._port), "-k", ""]
        command = [self._program, "-D", "data", "-F", *listen]
        self._server = subprocess.Popen(command, **self._options)
        wait_until(self._answers)

    def _answers(self):
        assert self._server.poll() is None, "PostgreSQL has exited"
        try:
            return self.query("SELECT 1")
        except (OSError, asyncpg.CannotConnectNowError):
            return False

    def stop(self):
        """A fast shutdown, which ends its clients' sessions."""
        self._server.send_signal(signal.SIGINT)
        self._server.wait(60)

    def query(self, sql):
        async def fetch():
            dsn = f"postgresql://test@127.0.0.1:{self._port}/postgres?sslmode=disable"
            connection = await asyncpg.connect(dsn)
            try:
                return [tuple(row) for row in await connection.fetch(sql)]
            finally:
                await connection.close()

        return asyncio.run(fetch())
