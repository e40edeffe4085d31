"""What the apps, the run and the checker must agree on."""

GROUP = "chaos"
#: Faust's assignor would give a fourth worker none of six.
PARTITIONS = 8
SESSION_SECONDS = 6.0
#: The workers' ``ext_slow_record_timeout``.
SLOW_SECONDS = 8.0

#: Where `group_by` sends the payments, and where the keyed agent sends its output.
BY_ACCOUNT, RECEIPTS, DEAD_LETTERS = "payments-by-account", "receipts", "dead-letters"
#: Each one's store. Faust takes a URL with no path for none, and then uses the app's.
TABLES = {"in-memory": "memory:in-memory", "on-disk": "rocksdb:on-disk"}
#: The agents that read each topic.
AGENTS = {
    "orders": ("keyed", "plain"),
    "ledger": ("causal",),
    "readings": ("batch",),
    "payments": (),
    BY_ACCOUNT: ("tally",),
}


def changelog(table):
    return f"{GROUP}-{table}-changelog"


def forwarded_id(partition, offset):
    """A payment may be forwarded twice, so each copy is named by its place."""
    return offset * PARTITIONS + partition
