"""What faust_ext does to the process: it supplies one name, in time, and changes nothing else."""

import subprocess
import sys

import aiokafka
import aiokafka.util
import pytest

from faust_ext.adapters.kafka_version import parse_kafka_version
from tests.support.paths import ROOT

SUPPLIED = [] if aiokafka.__version__.startswith("0.14.") else ["aiokafka.util.parse_kafka_version"]

APP = """
    from tests.adapters.contracts import snapshot

    snapshot.import_everything()
    before = snapshot.take()

    from tests.support.app import *

    app = make_app()
    ext = faust_ext.install(app)
    source, results = app.topic(TOPIC), app.topic(f"{TOPIC}-results")
    counts, members = app.Table("counts", default=int), app.SetTable("members")
    recent = app.Table("recent", default=int).tumbling(60, expires=600)

    @ext.agent(source, sink=[results])
    async def count(stream):
        async for value in stream:
            counts["all"] += 1
            members["all"].add(value)
            recent["all"] += 1
            yield value

    @app.agent(results)
    async def compare(stream):
        async for _ in stream:
            note("compared", changes=snapshot.changes_since(before))
"""


def test_a_running_app_has_changed_no_class_or_module(embedded, workers):
    topic = embedded.create_topic(partitions=4)
    embedded.produce(topic, [("key", 1)])
    settings = {"stream_recovery_delay": 0, "broker_session_timeout": 2.0}
    workers.start(APP, topic=topic, settings=settings)
    workers.wait_events("compared")
    assert workers.events("compared")[0]["changes"] == SUPPLIED


SMALL_APP = """
import {}
import {}

app = faust.App("a", producer_api_version="0.10.2")
faust_ext.install(app)

@app.agent("t")
async def body(stream): ...

print("headers:", app.producer.allow_headers)
if __name__ == "__main__":
    app.main()
"""


@pytest.mark.parametrize(
    ("imports", "command"),
    [
        (("faust", "faust_ext"), ("app.py",)),
        (("faust_ext", "faust"), ("app.py",)),
        # This has imported faust before the app does.
        (("faust", "faust_ext"), ("-m", "faust", "-A", "app")),
    ],
    ids=["faust first", "faust_ext first", "faust -A"],
)
def test_faust_finds_the_name_however_the_app_is_started(tmp_path, monkeypatch, imports, command):
    (tmp_path / "app.py").write_text(SMALL_APP.format(*imports))
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    result = subprocess.run(
        [sys.executable, *command, "agents"], cwd=tmp_path, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stderr
    assert "headers: False" in result.stdout
    assert "body" in result.stdout


def test_install_loads_no_optional_package(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    code = (
        "import sys, faust, faust_ext; faust_ext.install(faust.App('a'));"
        "print({'rocksdict', 'faust.stores.rocksdb', 'confluent_kafka'} & sys.modules.keys())"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


@pytest.mark.parametrize("parse", [parse_kafka_version, aiokafka.util.parse_kafka_version])
def test_our_function_and_the_one_that_faust_gets_read_versions_alike(parse):
    assert [parse(each) for each in ("0.9", "0.10.2", "2.8")] == [(0, 9, 0), (0, 10, 2), (2, 8, 0)]
    for refused in ("0.8.2", "3.0", "2", "2.8.1.1", "latest"):
        with pytest.raises(ValueError, match=refused):
            parse(refused)
