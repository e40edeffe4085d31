"""The list in faust_ext/adapters/patches has all that adapters/ does to upstream, and no more."""

import ast
import pkgutil
import textwrap

import faust
import pytest

import faust_ext
from faust_ext.adapters.patches import PATCHES, names_on_classes
from faust_ext.adapters.patches.patch import Kind
from tests.adapters.contracts import freeze, scan, second_version, upstream

#: By module: attributes of our own objects that the scan takes for upstream's.
OURS = {"adapters.faust.agents.stream_base": {"error"}}
ADVICE = (
    f"Bring faust_ext/adapters/patches up to date, and run `{freeze.RENEW}` with each supported "
    "version installed. If the object is one of ours, add the name to OURS in this file."
)


def unlisted(module, found):
    patches = [patch for patch in PATCHES if patch.module == module]
    ours = OURS.get(module, set())
    patched = {name for patch in patches for name in patch.names.split()}
    if any(patch.kind is Kind.ADDED for patch in patches):
        patched |= _added(found)
    known = {name for patch in PATCHES for name in patch.names.split()}
    known |= {name.name for name in freeze.names_read()}
    return [
        *(f"{module} writes {name}" for name in sorted(found.written - patched - ours)),
        *(f"{module} uses {name}" for name in sorted(found.private - known - ours)),
        *(
            f"{module} overrides {base.__name__}.{name}"
            for base, name in found.overridden
            if not any(_covers(patch, base, name) for patch in patches)
        ),
    ]


def _added(found):
    return {name for name in found.written if not upstream.index().has(name)}


def _covers(patch, base, name):
    return name in patch.names.split() and pkgutil.resolve_name(patch.owner) is base


def unused(patch):
    found, names = scan.findings().get(patch.module), patch.names.split()
    if found is None:
        return ["(there is no such module)"]
    if patch.kind is Kind.ADDED:
        return [] if _added(found) else ["(it adds nothing)"]
    if patch.kind in (Kind.OVERRIDDEN, Kind.DECLARED):
        # The settings' subclass is made by a call, so its methods count as written.
        made = found.written | {
            name for base, name in found.overridden if _covers(patch, base, name)
        }
    elif patch.kind in (Kind.REPLACED, Kind.CLASS_SWAPPED):
        made = found.written
    else:  # a field may be changed through a local variable, where the scan cannot follow it
        made = found.mentioned
    return [name for name in names if name not in made]


def test_everything_that_the_adapters_do_to_upstream_is_listed():
    adapters = {
        name: found
        for name, found in scan.findings().items()
        # That one works on asyncio's objects, some of whose private names mode has too.
        if name.startswith("adapters.") and not name.startswith("adapters.asyncio")
    }
    assert len(adapters) > 50
    missing = [line for module, found in adapters.items() for line in unlisted(module, found)]
    assert not missing, "\n".join([*missing, ADVICE])


def test_nothing_is_listed_that_is_no_longer_used():
    stale = [f"{each.module}: {each.owner} {name}" for each in PATCHES for name in unused(each)]
    used = set().union(*(found.private for found in scan.findings().values()))
    stale += [f"reads.py: {name.key}" for name in freeze.names_read() if name.name not in used]
    assert not stale, "\n".join([*stale, ADVICE])


@pytest.mark.parametrize(
    ("source", "finding"),
    [
        ("app._stop_consumer()", "uses _stop_consumer"),
        ("getattr(app, '_stop_consumer')", "uses _stop_consumer"),
        ("from faust.streams import _LinkedListDirection", "uses _LinkedListDirection"),
        ("app.on_rebalance_start = print", "writes on_rebalance_start"),
        ("a.b, app.rebalancing = 1, 2", "writes rebalancing"),
        ("setattr(app, 'rebalancing', True)", "writes rebalancing"),
        ("for n in ('rebalancing',): setattr(app, n, 1)", "writes rebalancing"),
        ("vars(app).update(rebalancing=True)", "writes rebalancing"),
        ("agent._sinks.append(print)", "writes _sinks"),
        ("tables._changelogs['t'] = None", "writes _changelogs"),
        ("app.never_heard_of = 1", "writes never_heard_of"),
        ("app.__class__ = App", "writes __class__"),
        ("class C(driver.Consumer):\n def ack(self): ...", "overrides Consumer.ack"),
        ("class C(Consumer):\n def f(self): self._gap = {}", "writes _gap"),
    ],
)
def test_the_scan_finds_a_new_patch(source, finding):
    found = scan.scan("faust_ext.adapters.faust.consumer", ast.parse(textwrap.dedent(source)))
    assert f"new {finding}" in unlisted("new", found)


@pytest.mark.parametrize(
    ("place", "name"),
    [
        ("faust:Agent", "_execute_actor"),
        ("faust.transport.conductor:Conductor", "_update_indices"),
        ("aiokafka.consumer.fetcher:Fetcher", "_set_error"),
        ("faust.streams", "_current_event"),
    ],
)
def test_install_refuses_a_library_that_lacks_a_listed_name(monkeypatch, place, name):
    app = faust.App("a")
    monkeypatch.delattr(pkgutil.resolve_name(place), name)
    with pytest.raises(faust_ext.ConfigurationError, match=f"has no {name}, on which.*pip install"):
        faust_ext.install(app)


def test_install_refuses_a_library_that_lacks_a_listed_class(monkeypatch):
    monkeypatch.delattr("aiokafka.consumer.fetcher.FetchResult")
    with pytest.raises(faust_ext.ConfigurationError, match=r"no aiokafka\S*FetchResult, on which"):
        faust_ext.install(faust.App("a"))


def test_the_names_that_install_checks_are_there_even_in_modules_that_it_does_not_load():
    owners = [(pkgutil.resolve_name(place), names) for place, names in names_on_classes()]
    assert [name for owner, names in owners for name in names if not hasattr(owner, name)] == []


def test_the_tests_chosen_for_the_second_version_exist():
    for path, names in second_version.FILES.items():
        defined = {getattr(node, "name", None) for node in ast.parse(path.read_text()).body}
        assert defined >= set(names), f"Update CHOSEN in second_version.py for {path}"
