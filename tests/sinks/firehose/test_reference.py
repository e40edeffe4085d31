"""The manual's tables say what the code does."""

import inspect

from faust_ext.sinks.firehose.sink import FirehoseSink
from faust_ext.sinks.stats import COUNTERS, GAUGES
from tests.support.paths import ROOT

REFERENCE = ROOT / "docs" / "reference"


def test_every_option_is_listed_with_its_default():
    page = (REFERENCE / "settings.md").read_text().partition("## FirehoseSink")[2]
    for option in inspect.signature(FirehoseSink).parameters.values():
        if option.kind is option.KEYWORD_ONLY:
            assert f"| `{option.name}` | `{option.default!r}` |" in page


def test_every_stat_is_listed_as_a_metric_of_its_name():
    page = (REFERENCE / "metrics.md").read_text()
    for kind, suffix, stats in (("counter", "_total", COUNTERS), ("gauge", "", GAUGES)):
        for name, meaning in stats.items():
            assert f"| `faust_ext_sink_{name}{suffix}` | {kind} | sink | {meaning} |" in page
