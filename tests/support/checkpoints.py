"""Checkpoints without a committer or a broker."""

from faust_ext.consumer.overflow import Overflow


def commit_of(partition, limit=4096):
    """What the partition would commit now, with no checkpoint topic."""
    return partition.draft(limit, may_overflow=False).commit()


def whole_commit_of(partition, topic, limit=4096):
    """The same, once what does not fit has been written to that ``CheckpointLog``."""
    draft = partition.draft(limit, may_overflow=True)
    details = {partition.chain: draft.overflow} if draft.overflow else {}
    return draft.commit(at_once(Overflow(topic).write(details)).get(partition.chain))


def at_once(coroutine):
    """The result of one that never waits."""
    try:
        coroutine.send(None)
    except StopIteration as end:
        return end.value
    raise AssertionError("it waited")


class CheckpointLog:
    """The ``CheckpointTopic`` port in memory. A record that compaction removed is None."""

    name = "app-ext-checkpoints"

    def __init__(self):
        self.records = []

    async def write(self, records):
        self.records += records
        return list(range(len(self.records) - len(records), len(self.records)))

    async def read(self, wanted):
        stored = ((offset, *each) for offset, each in enumerate(self.records) if each)
        return {key: value for at, key, value in stored if value and at in wanted.get(key, ())}

    def compact(self):
        last = {each[0]: offset for offset, each in enumerate(self.records) if each}
        self.records = [
            each if each and each[1] and last[each[0]] == offset else None
            for offset, each in enumerate(self.records)
        ]
