"""The package as users get it: in a new environment, with only its required dependencies."""

import shutil
import subprocess
import sys
import venv
from pathlib import Path

import pytest

import faust_ext
from examples.demo.aws import LocalAws
from tests.consumer.kafka_rig import produce_in_every_codec
from tests.support.paths import CHECKOUT, ROOT

APP = """
    import json, os, sys
    import faust, faust_ext

    assert faust_ext.__file__.startswith(sys.prefix), faust_ext.__file__
    settings = json.loads(os.environ["TEST_SETTINGS"])
    app = faust.App(os.environ["TEST_APP_ID"], broker_commit_interval=0.2, **settings)
    ext = faust_ext.install(app)

    @ext.agent(app.topic(os.environ["TEST_TOPIC"]), sink=[faust_ext.FirehoseSink("installed")])
    async def double(stream):
        async for value in stream:
            yield {"n": value["n"] * 2}
"""


def run(*command, cwd):
    result = subprocess.run(command, cwd=cwd, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def as_wheel(source):
    run(sys.executable, "-m", "build", cwd=source)  # the sdist, then the wheel from that
    (wheel,) = source.glob("dist/*.whl")
    return wheel


def as_git_url(source):
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    run("git", "init", cwd=source)
    run("git", "add", ".", cwd=source)
    run("git", *identity, "-c", "commit.gpgsign=false", "commit", "-m", "Source", cwd=source)
    return f"git+{source.as_uri()}"


def files_of(package):
    paths = (path for path in package.rglob("*") if path.is_file() and path.suffix != ".pyc")
    return {path.relative_to(package) for path in paths}


@pytest.mark.timeout(600)
@pytest.mark.parametrize("publish", [as_wheel, as_git_url])
def test_the_installed_package_runs_the_main_job(publish, broker, workers, tmp_path):
    source, python = tmp_path / "source", tmp_path / "venv" / "bin" / "python"
    litter = shutil.ignore_patterns(".*", "__pycache__", "*.egg-info", "build", "dist", "*venv*")
    shutil.copytree(CHECKOUT, source, ignore=litter)
    shutil.copy(CHECKOUT / ".gitignore", source)
    venv.create(tmp_path / "venv", symlinks=True)
    pip = [sys.executable, "-m", "pip", "--python", python]
    run(*pip, "install", "--no-compile", publish(source), cwd=tmp_path)
    (installed,) = tmp_path.glob("venv/lib/*/site-packages/faust_ext")
    assert files_of(installed) == files_of(source / "faust_ext")
    shutil.rmtree(source)
    (aiokafka,) = installed.parent.glob("aiokafka-*.dist-info")
    assert aiokafka.name.startswith(
        "aiokafka-0.15" if sys.version_info >= (3, 11) else "aiokafka-0.14"
    )

    topic = broker.create_topic(partitions=2)
    produce_in_every_codec(broker, topic)
    with LocalAws("installed") as aws:
        worker = workers.start(APP, topic=topic, env={**aws.env, "PYTHONPATH": "."}, python=python)
        workers.wait_committed(topic)
        assert sorted(value["n"] for value in aws.delivered()) == list(range(0, 200, 2))
        assert worker.stop() == 0

    without_extra = "from faust_ext.testing import EmbeddedBroker; EmbeddedBroker()"
    result = subprocess.run([python, "-c", without_extra], cwd=tmp_path, capture_output=True)
    assert b"its 'testing' extra" in result.stderr


@pytest.mark.skipif(ROOT == CHECKOUT, reason="only tox installs the wheel")
def test_tox_tests_the_wheel_and_not_the_checkout():
    assert Path(faust_ext.__file__).parent.parent.name == "site-packages"
    assert not (ROOT / "faust_ext").exists()
