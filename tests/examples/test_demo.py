"""The demo as a user runs it, less the virtual environment that `make` builds."""

import gzip
import json
import re
import signal

import pytest

from tests.support.demo import Demo, run_demo
from tests.support.paths import ROOT


def write_records(path, records):
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return path


def test_generated_input_arrives_whole_whatever_the_environment_points_at():
    elsewhere = {"BROKER_URL": "kafka://unusable:port", "AWS_PROFILE": "absent"}
    result = run_demo(env=elsewhere)
    assert result.code == 0, result.output
    assert result.report["Records in"] == result.report["Records delivered"] == "20,000"
    assert result.report["Key order"] == "held (1,000 keys, 0 records without one)"
    assert re.match(r"[1-9][\d,]* records/s", result.report["Rate"])


def test_awkward_input_arrives_whole(tmp_path):
    lines = [
        '\ufeff{"the id": "a", "text": "naïve \u2028 😀"}',
        "",
        '{"the id": null}',
        '  {"other": 1.50, "big": 123456789012345678901234567890}  ',
        '{"the id": 7, "half a pair": "\\ud83d"}',
        '{"the id": "a", "line": "mine", "__faust": {"ns": "absent"}}',
        '{"the id": "a"}',
        '{"the id": "a"}',
    ]
    path = tmp_path / "it's my export (1).jsonl"
    path.write_bytes(gzip.compress("\r\n".join(lines).encode()))
    result = run_demo("--input", path, "--key", "the id")
    assert result.code == 0, result.output
    assert result.report["Records delivered"] == "7"
    assert result.report["Key order"] == "held (2 keys, 2 records without one)"


def test_more_than_the_broker_retains_is_fed_at_its_pace(tmp_path):
    sizes = [900_000 if n % 100 == 0 else 20_000 for n in range(600)]
    path = write_records(tmp_path / "big", ({"id": "one", "fill": "x" * size} for size in sizes))
    result = run_demo("--input", path, "--key", "id")
    assert result.code == 0, result.output
    assert result.report["Records delivered"] == "600"


@pytest.mark.parametrize(
    ("content", "says"),
    [
        ('{"id": 1}\n\n{"id": \n', "line 3: not JSON"),
        ('{"ids": 1}\n', "Did you mean 'ids'?"),
        ("\n", "has no records"),
        pytest.param(json.dumps({"id": 1, "fill": "x" * 960_000}), "line 1: 960,0", id="big"),
    ],
)
def test_bad_input_is_refused_before_anything_starts(tmp_path, content, says):
    (tmp_path / "input").write_text(content)
    result = run_demo("--input", tmp_path / "input", "--key", "id")
    assert result.code == 2
    assert says in result.output
    assert "Traceback" not in result.output
    assert "Started" not in result.output


@pytest.mark.parametrize(
    ("old", "new", "says"),
    [
        ("concurrency=500", "concurrency=500, ordering='none'", "started before their key's"),
        ("yield {", "if record['line'] != 5: yield {", "1 records never reached S3"),
        ("{**record,", "{**record, 'record': 0,", "200 records differ from the input"),
        ("started = next(ticks)", "os._exit(9)", "The worker exited with code 9"),
    ],
    ids=["order", "loss", "change", "exit"],
)
def test_a_mismatch_exits_non_zero(tmp_path, old, new, says):
    source = (ROOT / "examples" / "demo" / "app.py").read_text()
    assert old in source
    (tmp_path / "faulty.py").write_text(source.replace(old, new))
    path = write_records(tmp_path / "input", ({"id": n % 2} for n in range(200)))
    result = run_demo("--input", path, "--key", "id", "--app", tmp_path / "faulty.py")
    assert result.code == 1, result.output
    assert says in result.output


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_demo_leaves_no_process(tmp_path, number):
    path = write_records(tmp_path / "input", ({"id": 1} for _ in range(30_000)))
    with Demo("--input", path, "--key", "id") as demo:
        demo.read_until("committed")
        assert len(demo.processes()) == 2
        demo.process.send_signal(number)
        result = demo.finish()
    assert result.code == 130, result.output
