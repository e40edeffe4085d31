"""The tables in docs/firehose.md and docs/sinks.md say what the code does."""

import inspect

from faust_ext.sinks.firehose.sink import FirehoseSink
from faust_ext.sinks.stats import COUNTERS, GAUGES
from tests.support.paths import ROOT

PAGE = (ROOT / "docs/firehose.md").read_text()


def test_every_option_is_listed_with_its_default():
    for option in inspect.signature(FirehoseSink).parameters.values():
        if option.kind is option.KEYWORD_ONLY:
            assert f"| `{option.name}` | `{option.default!r}` |" in PAGE


def test_every_stat_is_listed_with_its_kind():
    page = (ROOT / "docs/sinks.md").read_text()
    for kind, stats in (("counter", COUNTERS), ("gauge", GAUGES)):
        for name, meaning in stats.items():
            assert f"| `{name}` | {kind} | {meaning} |" in page
