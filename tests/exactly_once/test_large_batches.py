"""A batch that loses or fails costs in proportion to its size."""

from types import SimpleNamespace

from faust_ext.core.scheduling.job import Job
from faust_ext.engine.exactly_once.referee import Referee

SIZE = 200


def jobs(count):
    return [Job(None, None, None, number, 0) for number in range(count)]


def test_a_batch_that_lost_is_taken_apart_and_each_record_claims_only_what_it_loses_on():
    referee, batch = Referee(2**20), jobs(SIZE)
    lost = {("changelog", 0, b"%d" % number): True for number in range(SIZE)}
    referee.note_conflicts(batch, lost)
    assert all(job.failure is not None for job in batch)
    assert sum(len(job.failure.contested or ()) for job in batch) <= SIZE

    own = {("changelog", 0, b"0"): True}
    referee.note_conflicts(batch[:1], own)
    assert batch[0].failure.contested == own


def test_a_failed_batch_is_not_compared_with_held_output_once_for_each_record():
    hashed = []

    class Key(bytes):
        def __hash__(self):
            hashed.append(self)
            return bytes.__hash__(self)

    staging, store = Referee(2**20).staging, SimpleNamespace(load=lambda name, key: None)
    names = [("changelog", 0, Key(b"%d" % number)) for number in range(SIZE)]
    writer = staging.begin()
    for name in names:
        change = SimpleNamespace(name=name, topic="changelog", stored=1, size=1, replaceable=True)
        change.partition, change.key = name[1:]
        writer.changes[name] = change
    staging.accept(writer, (), tuple)
    reader = staging.begin()
    for name in names:
        staging.read(reader, store, name, name[2])
    staging.note_direct(("changelog", 0, b"other"))
    hashed.clear()
    staging.note_failed(reader, jobs(SIZE))
    staging.settle()
    assert len(hashed) <= 10 * SIZE
