"""What cannot be honoured is refused at start-up, with the value and the remedy."""

import warnings
from datetime import timedelta

import aiokafka
import faust
import pytest
from faust.transport.drivers import aiokafka as driver

import faust_ext
from faust_ext import Causal, ConfigurationError, CrashSensor, DeadLetter, Retry


async def body(stream):
    async for _ in stream:
        pass


def test_the_environment_beats_config_from_object_which_beats_keywords(monkeypatch):
    monkeypatch.setenv("EXT_STALL_TIMEOUT", "7.5")
    monkeypatch.setenv("EXT_CONTROL", "yes")
    app = faust.App("a", ext_drain_timeout=1, ext_surrender_timeout=1, ext_stall_timeout=1)
    faust_ext.install(app)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        app.config_from_object({"ext_surrender_timeout": 2, "ext_stall_timeout": 2})
        app.conf.broker_consumer = "kafka://127.0.0.1:1"
    conf = app.conf
    timeouts = conf.ext_drain_timeout, conf.ext_surrender_timeout, conf.ext_stall_timeout
    assert timeouts == (1, 2, 7.5)
    assert (conf.ext_control, conf.ext_health_port) == (True, None)


def test_the_environment_prefix_applies(monkeypatch):
    monkeypatch.setenv("SHOP_EXT_HEALTH_PORT", "8081")
    monkeypatch.setenv("EXT_SOMETHING_ELSE", "another program's")
    app = faust.App("a", env_prefix="SHOP", ext_drain_timeout=timedelta(seconds=3))
    faust_ext.install(app)
    assert (app.conf.ext_health_port, app.conf.ext_drain_timeout) == (8081, 3)


def test_a_configuration_that_was_read_before_install_is_kept():
    app = faust.App("a", ext_drain_timeout=4)
    app.conf.topic_partitions = 3
    app.conf.ext_stall_timeout = 9
    topic = app.topic("t")
    faust_ext.install(app).agent(topic)(body)
    conf = app.conf
    assert (conf.topic_partitions, conf.ext_drain_timeout, conf.ext_stall_timeout) == (3, 4, 9)


def test_install_changes_only_its_own_app():
    faust_ext.install(faust.App("a"))
    other = faust.App("b")
    assert not hasattr(other.conf, "ext_drain_timeout")
    assert other.transport.Consumer is driver.Consumer


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (
            {"ext_isolation_level": "read_uncommitted", "processing_guarantee": "exactly_once"},
            "its own aborted writes.*Remove it",
        ),
        (
            {"ext_max_checkpoint_chars": 0, "processing_guarantee": "exactly_once"},
            "exactly_once.*Set it to 300 or more",
        ),
        ({"broker": "confluent://host:9"}, "confluent://.*Use kafka://host:9"),
        ({"stream_publish_on_commit": True}, "Remove it"),
        ({"ext_drain_timout": 1}, "'ext_drain_timout'. Did you mean 'ext_drain_timeout'"),
        ({"ext_drain_timeout": -1}, "ext_drain_timeout is -1. Give a number of seconds"),
        ({"ext_stall_timeout": float("nan")}, "ext_stall_timeout is nan"),
        ({"ext_max_buffered_records": "many"}, "is 'many'. Give a whole number"),
        ({"ext_health_port": 70000}, "from 1 to 65535"),
        ({"ext_table_guard": "on"}, "one of 'warn', 'raise', 'off'"),
        ({"ext_control": "maybe"}, "true or false"),
    ],
    ids=lambda value: next(iter(value)) if isinstance(value, dict) else "",
)
def test_a_bad_setting_is_refused_however_it_is_given(settings, message):
    with pytest.raises(ConfigurationError, match=message):
        faust_ext.install(faust.App("a", **settings))
    app = faust.App("a")
    faust_ext.install(app)
    app.config_from_object(settings)
    with pytest.raises(ConfigurationError, match=message):
        app.topic("t")


def test_a_misspelt_variable_or_attribute_is_refused(monkeypatch):
    app = faust.App("a")
    faust_ext.install(app)
    with pytest.raises(ConfigurationError, match="Did you mean 'ext_health_port'"):
        app.conf.ext_helth_port = 1
    monkeypatch.setenv("EXT_DRAIN_TIMOUT", "1")
    with pytest.raises(ConfigurationError, match="Did you mean 'EXT_DRAIN_TIMEOUT'"):
        faust_ext.install(faust.App("a"))


def test_install_comes_once_and_before_the_first_agent():
    app = faust.App("a")
    app.agent("t", name="early")(body)
    with pytest.raises(ConfigurationError, match=r"after the agent 'early'.*straight after"):
        faust_ext.install(app)
    app = faust.App("a")
    faust_ext.install(app)
    with pytest.raises(ConfigurationError, match="already installed"):
        faust_ext.install(app)


@pytest.mark.parametrize(("module", "version"), [(aiokafka, "0.16.0"), (faust, "0.16.1")])
def test_an_unsupported_version_is_refused(monkeypatch, module, version):
    monkeypatch.setattr(module, "__version__", version)
    with pytest.raises(ConfigurationError, match=f"{version} is installed.*pip install"):
        faust_ext.install(faust.App("a"))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"concurency": 5}, "Did you mean 'concurrency'"),
        ({"sinks": []}, "Did you mean 'sink'"),
        ({"concurrency": 0}, "concurrency is 0"),
        ({"ordering": "keys"}, "one of 'key', 'partition', 'none'"),
        ({"on_failure": "drop"}, r"'crash', DeadLetter\(topic\)"),
        ({"on_failure": DeadLetter("t")}, "its own dead letters"),
        ({"key": "id"}, "key is 'id'. Give a plain"),
        ({"key": body}, "not async"),
        ({"key": len, "keys": list}, "key= and keys="),
        ({"key": len, "ordering": "none"}, "key= has no effect with ordering='none'"),
        ({"causal": Causal(position=len), "ordering": "partition"}, "wait for ever"),
        ({"retry": 3}, r"Give a Retry\("),
        ({"timeout": 0}, "timeout is 0"),
        ({"sink": [print]}, "never yields"),
        ({"isolated_partitions": True}, 'Use ordering="partition"'),
        ({"value_type": str}, r"Pass it to app.topic\(\)"),
    ],
    ids=lambda value: "+".join(value) if isinstance(value, dict) else "",
)
def test_a_bad_agent_option_is_refused(options, message):
    app = faust.App("a")
    with pytest.raises(ConfigurationError, match=message):
        faust_ext.install(app).agent(app.topic("t"), **options)(body)
    assert not app.agents


def test_agents_that_could_not_work_are_refused():
    app = faust.App("a")
    ext = faust_ext.install(app)
    ext.agent("t")(body)
    for define, message in [
        (lambda: ext.agent("u")(body), "already an agent named"),
        (lambda: ext.agent(body), r"Write @ext.agent\(topic\)"),
        (lambda: ext.agent("u")(lambda stream: None), "async def"),
        (lambda: ext.agent(app.topic(pattern="t.*"))(body), "List the topics"),
        (lambda: ext.agent(app.topic("u", acks=False))(body), "acks=False"),
        (lambda: Retry(attempts=0), "is 0"),
        (lambda: Retry(initial=5, maximum=1), "initial=5.0.*maximum=1.0"),
        (lambda: Retry(on="ValueError"), "exception class"),
        (lambda: DeadLetter(""), "Give one topic"),
        (lambda: CrashSensor(fatal=[1]), "exception class"),
    ]:
        with pytest.raises(ConfigurationError, match=message):
            define()
