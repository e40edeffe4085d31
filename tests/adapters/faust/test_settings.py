"""Each of Faust's settings works, warns or is refused, as the manual's table says."""

import asyncio
import fnmatch
import re

import faust
import pytest
from faust.transport.utils import DefaultSchedulingStrategy
from faust.types.settings import Settings

import faust_ext
from faust_ext.adapters.faust.ignored_settings import IGNORED
from tests.support.paths import ROOT


def subclass(base, **members):
    return type(f"My{base.__name__}", (base,), members)


WARNS = {
    "broker_producer": "kafka://127.0.0.1:2",
    "broker_api_version": "2.0",
    "consumer_api_version": "2.0",
    "producer_api_version": "2.0",
    "broker_commit_livelock_soft_timeout": 10,
    "stream_processing_timeout": 10,
    "producer_threaded": True,
    "ConsumerScheduler": subclass(DefaultSchedulingStrategy),
    "stream_buffer_maxsize": 10,
    "agent_supervisor": "mode.CrashingSupervisor",
    "Agent": subclass(faust.Agent),
    "Stream": subclass(faust.Stream),
    "Topic": subclass(faust.Topic, on_decode_error=lambda *args: None),
    "Schema": subclass(faust.Schema, decode=lambda *args: None),
}
REFUSED = {"stream_publish_on_commit": True}


def documented(state):
    page = (ROOT / "docs/reference/settings.md").read_text()
    cells = re.findall(rf"^\| (.*?) \| {state} \|", page, re.M)
    patterns = re.findall(r"`(.*?)`", " ".join(cells))
    found = {pattern: fnmatch.filter(Settings.SETTINGS, pattern) for pattern in patterns}
    assert [pattern for pattern, names in found.items() if not names] == []
    return [name for names in found.values() for name in names]


def warnings_at_start(caplog, tmp_path, *, with_ext_agent=True, **settings):
    class Offline(faust.App):
        class BootStrategy(faust.App.BootStrategy):
            enable_kafka = enable_web = False

    async def body(stream):
        async for _ in stream:
            pass

    async def start_and_stop():
        app = Offline("settings", broker="kafka://127.0.0.1:1", datadir=tmp_path, **settings)
        ext = faust_ext.install(app)
        (ext if with_ext_agent else app).agent(app.channel())(body)
        await app.start()
        await app.stop()

    asyncio.run(start_and_stop())
    return re.findall(r"The setting (\w+) ", caplog.text)


def test_the_manual_has_each_of_fausts_settings_once_and_agrees_with_the_code():
    works, warns, refused = map(documented, ("works", "warns", "refused"))
    assert sorted(works + warns + refused) == sorted(Settings.SETTINGS)
    assert set(warns) == set(IGNORED) == set(WARNS)
    assert set(refused) == set(REFUSED)


@pytest.mark.parametrize("name", WARNS)
def test_start_up_warns_of_a_setting_that_is_ignored(caplog, tmp_path, name):
    assert warnings_at_start(caplog, tmp_path, **{name: WARNS[name]}) == [name]


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"Topic": subclass(faust.Topic), "Schema": subclass(faust.Schema)},
        {"broker_producer": "kafka://127.0.0.1:1"},
        {"with_ext_agent": False, "stream_buffer_maxsize": 10, "Stream": WARNS["Stream"]},
    ],
    ids=["defaults", "harmless classes", "the same brokers", "only plain agents"],
)
def test_start_up_is_silent_when_nothing_is_ignored(caplog, tmp_path, settings):
    assert warnings_at_start(caplog, tmp_path, **settings) == []


@pytest.mark.parametrize("name", REFUSED)
def test_a_setting_that_cannot_be_honoured_is_refused(name):
    with pytest.raises(faust_ext.ConfigurationError, match=name):
        faust_ext.install(faust.App("settings", **{name: REFUSED[name]}))


def test_start_up_warns_of_one_topics_schema_whose_hook_is_ignored(kafka, workers):
    app = """
    import faust
    from tests.support.app import TOPIC, faust_ext, make_app
    class Compiled(faust.Schema):
        def compile(self, app, **kwargs):
            return super().compile(app, **kwargs)
    app = make_app()
    @faust_ext.install(app).agent(app.topic(TOPIC, schema=Compiled()), name="work")
    async def work(stream):
        async for _ in stream:
            pass
    """
    workers.start(app, topic=kafka.create_topic()).wait_log("The Compiled of work is used, but")
