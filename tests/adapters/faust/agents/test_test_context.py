"""A user's own test suite, run as they would run it."""

import os
import subprocess
import sys

from tests.support.paths import ROOT

SUITE = """
import faust, faust_ext, pytest

app = faust.App("suite", broker="kafka://{address}")

@faust_ext.install(app).agent(app.topic("unread"), sink=[app.topic("{topic}")])
async def double(stream):
    async for value in stream:
        yield value * 2

@pytest.mark.asyncio
@pytest.mark.parametrize("number", [1, 2, 3])
async def test_double(number):
    async with double.test_context() as agent:
        await agent.put(number)
        assert agent.results == {{0: number * 2}}
"""


def test_each_test_with_a_loop_of_its_own_can_use_a_topic_sink(kafka, tmp_path):
    topic = kafka.create_topic()
    (tmp_path / "test_suite.py").write_text(SUITE.format(address=kafka.address, topic=topic))
    run = subprocess.run(
        [sys.executable, "-m", "pytest", "--timeout=20", "test_suite.py"],
        cwd=tmp_path,
        env={**os.environ, "PYTHONPATH": str(ROOT)},
        capture_output=True,
        text=True,
    )
    assert "3 passed" in run.stdout, run.stdout
    assert "Unclosed" not in run.stderr
    assert [record.json for record in kafka.read(topic)] == [2, 4, 6]
