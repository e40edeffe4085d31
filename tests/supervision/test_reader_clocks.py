"""A partition that a rebalance opens afresh has stood still for no less long."""

from types import SimpleNamespace
from unittest.mock import Mock

import pytest
from faust.types import TP

from faust_ext.consumer.partition_state import PartitionState
from faust_ext.supervision.stuck_readers import ReaderClocks

PLACE = TP("orders", 0)


def look(clocks, now, unfinished, unfetched=frozenset()):
    """At a new reader that has finished nothing. Returns since when it has stood still."""
    reader = Mock(finished=0, tracker=SimpleNamespace(unfinished=unfinished))
    partition = SimpleNamespace(state=PartitionState.RUNNING, readers={b"agent": reader})
    assignments = SimpleNamespace(partitions={PLACE: partition}, assigned={PLACE}, flowing=True)
    views = Mock(**{"of.return_value.state.return_value": "waiting"})
    found = clocks.standstills(
        views, assignments, set(), unfetched=unfetched, now=now, slow=8, linger=0
    )
    return [each.since for each in found]


@pytest.mark.parametrize(("unfetched", "since"), [({PLACE}, [100]), (set(), [])])
def test_its_clock_runs_on_unless_a_fetch_has_found_nothing_to_do(unfetched, since):
    clocks = ReaderClocks()
    assert look(clocks, 100, unfinished=3) == []
    assert look(clocks, 110, unfinished=3) == [100]
    assert look(clocks, 111, unfinished=0, unfetched=unfetched) == since
    assert look(clocks, 112, unfinished=3) == since
