"""Whatever the release offered to apps, scripts and dashboards is still there. More may be."""

import json
import os
import subprocess
import sys

import pytest

from tests.support.paths import ROOT
from tests.support.release import RELEASE, git

# What the release has under a name with no underscore, and that the present code need not keep.
EXCUSED = {
    # Only the worker can call these: each takes an object of a class that is not exported.
    "faust_ext.FirehoseSink.attach",
    "faust_ext.FirehoseSink.offer",
    "faust_ext.CrashSensor.surrender",
    # A logger whose only message, "Cannot read <topic> yet", no longer exists.
    "faust_ext.transport.compacted",
}


def surface_of(version, metrics_module, commands_module, directory):
    result = subprocess.run(
        [sys.executable, "-m", "tests.upgrade.surface", metrics_module, commands_module],
        cwd=directory,  # `-m` puts it first on the path, where the checkout would beat the release
        env={**os.environ, "PYTHONPATH": os.pathsep.join(map(str, [*version.path, ROOT]))},
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stderr
    surface = json.loads(result.stdout)
    assert surface["code"] == version.code
    return surface


@pytest.fixture(scope="module")
def old(released, tmp_path_factory):
    modules = "faust_ext.sensors.metrics", "faust_ext.ops.cli"
    return surface_of(released, *modules, tmp_path_factory.mktemp("old"))


@pytest.fixture(scope="module")
def new(present, tmp_path_factory):
    modules = "faust_ext.monitoring.metrics", "faust_ext.cli.commands"
    return surface_of(present, *modules, tmp_path_factory.mktemp("new"))


def test_what_is_installed_is_the_commit_byte_for_byte(released):
    listing = git("ls-tree", "-r", f"{RELEASE}:faust_ext").splitlines()
    committed = {name: digest for _, _, digest, name in map(str.split, listing)}
    files = [
        path for path in released.package.rglob("*") if path.is_file() and path.suffix != ".pyc"
    ]
    digests = git("hash-object", "--no-filters", *files).split()
    names = [str(path.relative_to(released.package)) for path in files]
    assert dict(zip(names, digests, strict=True)) == committed


# The examples show that the release's surface was really found.
@pytest.mark.parametrize(
    ("part", "examples"),
    [
        ("names", ["faust_ext.Extension.agent", "faust_ext.testing.fixtures.run_app"]),
        ("exceptions", ["faust_ext.errors.RecordTimeout is a TimeoutError"]),
        ("settings", ["ext_drain_timeout"]),
        ("commands", ["ext skip", "ext redrive --dry-run"]),
        ("metrics", ["records_total"]),
        ("loggers", ["faust_ext.transport.consumer", "faust_ext.transport.producer"]),
    ],
    ids=lambda value: value if isinstance(value, str) else "kept",
)
def test_nothing_is_gone_or_changed(old, new, part, examples):
    promised = {name: value for name, value in old[part].items() if name not in EXCUSED}
    assert set(examples) <= promised.keys()
    assert {name: new[part].get(name, "gone") for name in promised} == promised


def incompatibilities(before, after):
    """How a call that suits the parameters `before` may fail, or differ, with those `after`."""
    found = {name: (index, kind, default) for index, (name, kind, default) in enumerate(after)}
    for index, (name, kind, default) in enumerate(before):
        if name not in found:
            yield f"{name} is gone"
            continue
        new_index, new_kind, new_default = found.pop(name)
        if kind != new_kind and new_kind != "POSITIONAL_OR_KEYWORD":
            yield f"{name} was {kind} and is {new_kind}"
        if kind.startswith("POSITIONAL") and index != new_index:
            yield f"{name} has moved"
        if default not in (None, new_default):
            yield f"{name} had the default {default} and has {new_default}"
    for name, (_, kind, default) in found.items():
        if default is None and not kind.startswith("VAR_"):
            yield f"{name} is new and required"


def test_every_call_still_means_the_same(old, new):
    assert old["signatures"]["faust_ext.install"]
    problems = [
        f"{name}: {problem}"
        for name, before in old["signatures"].items()
        if name not in EXCUSED
        for problem in incompatibilities(before, new["signatures"].get(name, []))
    ]
    assert problems == []
