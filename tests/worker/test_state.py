"""What must hold of the two state tables, whatever order events come in."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from faust_ext.consumer import partition_state
from faust_ext.worker import state
from faust_ext.worker.state import Worker, WorkerEvent, WorkerState


@given(st.lists(st.sampled_from(WorkerEvent), max_size=30))
def test_a_worker_runs_only_after_a_whole_generation_and_never_after_a_surrender(events):
    worker, applied = Worker(), []
    for event in [WorkerEvent.START, *events]:
        if worker.handle(event):
            applied.append(event.name)
        assert worker.running == (applied[-3:] == ["ASSIGN", "OPEN", "RESUME"])
        if event is WorkerEvent.STOP:
            assert worker.ending
    assert worker.surrendered == (WorkerEvent.SURRENDER in events)


@pytest.mark.parametrize(
    ("transitions", "first"),
    [
        (state.TRANSITIONS, WorkerState.NEW),
        (partition_state.TRANSITIONS, partition_state.PartitionState.OPENED),
    ],
)
def test_every_state_can_be_reached(transitions, first):
    reached = [first]
    for each in reached:
        reached += set(transitions[each].values()) - set(reached)
    assert set(reached) == set(type(first))
