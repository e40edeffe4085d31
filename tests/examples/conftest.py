import os

import pytest

from tests.support.postgres import Postgres, find_postgres


@pytest.fixture
def postgres():
    if not find_postgres():
        reason = "PostgreSQL is not installed (on Debian: apt-get install postgresql)"
        (pytest.fail if os.environ.get("FAUST_EXT_REQUIRE_POSTGRES") else pytest.skip)(reason)
    with Postgres() as server:
        yield server
