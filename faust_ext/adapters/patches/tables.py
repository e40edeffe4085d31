"""Patches of Faust's tables, their stores and their recovery."""

from faust_ext.adapters.patches.patch import Kind, Patch

PATCHES = (
    Patch(
        "adapters.faust.tables.in_use",
        Kind.REPLACED,
        "faust.tables.recovery:Recovery",
        "_build_highwaters",
        "Faust recovers every partition after a rebalance, also those that records are using.",
        relies_on=("faust.tables.recovery:Recovery._restart_recovery",),
    ),
    Patch(
        "adapters.faust.tables.recovery_steps",
        Kind.REPLACED,
        "faust.tables.recovery:Recovery",
        "_wait",
        "Recovery ends for good when one step times out, as one does in an outage, and can miss "
        "that a new rebalance has begun.",
    ),
    Patch(
        "adapters.faust.relayed",
        Kind.WRITTEN,
        "faust.tables.recovery:Recovery",
        "active_offsets standby_offsets",
        "Recovery waits for a record at a changelog's last offset. None comes if that is a "
        "transaction's marker, or was compacted away.",
    ),
    Patch(
        "adapters.faust.relayed",
        Kind.WRITTEN,
        "faust.tables.manager:TableManager",
        "changelog_queue",
        "A made-up event there makes recovery look again at whether it is done.",
    ),
    Patch(
        "adapters.faust.tables.changelog",
        Kind.REPLACED,
        "faust:Table",
        "on_key_set",
        "The commonest writes make no event, message or future, for speed.",
        relies_on=("faust:Table.partition_for_key", "faust:Table.send_changelog"),
    ),
    Patch(
        "adapters.faust.tables.discovery",
        Kind.WRITTEN,
        "faust:Topic",
        "partitions",
        "A changelog that is yet to be made must have as many partitions as the table's source.",
    ),
    Patch(
        "adapters.faust.tables.repairs",
        Kind.WRITTEN,
        "faust:Topic",
        "retention",
        "Kafka would delete a window at its expiry, when we may still be holding it open.",
    ),
    Patch(
        "adapters.faust.tables.repairs",
        Kind.ADDED,
        "faust:Table",
        "",
        "Marks the table as patched, and leads to its windows.",
    ),
    Patch(
        "adapters.faust.tables.rollback",
        Kind.WRITTEN,
        "faust:Event",
        "key value",
        "Turns a set's change that never reached Kafka into the change that undoes it.",
    ),
    Patch(
        "adapters.faust.tables.stale_changelog",
        Kind.REPLACED,
        "faust:Table",
        "apply_changelog_batch",
        "Faust reads some changelogs back, and would put old values over this worker's newer ones.",
    ),
    Patch(
        "adapters.faust.tables.stores",
        Kind.REPLACED,
        "faust:Table",
        "apply_changelog_batch",
        "The memory store drops a key that one batch deletes and then sets to 0 or the like.",
        relies_on=(
            "faust.stores.memory:Store.apply_changelog_batch",
            "faust.stores.memory:Store._create_batch_iterator",
        ),
    ),
    Patch(
        "adapters.faust.tables.stores",
        Kind.REPLACED,
        "faust.stores.rocksdb:Store",
        "_set _del apply_changelog_batch persisted_offset",
        "With use_partitioner, Faust writes a key to the source partition's database and recovers "
        "it into the changelog partition's. We use the latter for both.",
    ),
    Patch(
        "adapters.faust.tables.stores",
        Kind.WRITTEN,
        "faust.stores.rocksdb:Store",
        "_key_index",
        "Reads must then look in that database.",
    ),
    Patch(
        "adapters.faust.tables.stores",
        Kind.REPLACED,
        "faust:Table",
        "_on_changelog_sent",
        "With use_partitioner, saving our own write's offset would make recovery pass over other "
        "workers' earlier writes.",
    ),
    Patch(
        "adapters.faust.tables.sets",
        Kind.REPLACED,
        "faust.tables.sets:ChangeloggedSetManager",
        "send_changelog_event apply_changelog_batch persisted_offset set_persisted_offset "
        "on_rebalance sync_from_storage",
        "Faust saves a set before changing it, and puts saved sets on top of recovered ones, so a "
        "restart loses members. We load before recovery, and save once Kafka has the change.",
    ),
    Patch(
        "adapters.faust.tables.sets",
        Kind.WRITTEN,
        "faust.tables.sets:ChangeloggedSetManager",
        "data",
        "Loads a partition's sets, and forgets them when it is revoked.",
    ),
    Patch(
        "adapters.faust.tables.sets",
        Kind.WRITTEN,
        "faust:Topic",
        "compacting",
        "Compacting a windowed set's changelog would keep only one addition for each set.",
    ),
    Patch(
        "adapters.faust.tables.windows",
        Kind.REPLACED,
        "faust:Table",
        "_del_old_keys _maybe_set_key_ttl _maybe_del_key_ttl apply_changelog_batch on_rebalance",
        "Faust skips on_window_close for most keys, never expires a recovered window, and expires "
        "one whose records are still running. Our expiry takes its place.",
    ),
    Patch(
        "adapters.faust.tables.windows",
        Kind.REPLACED,
        "faust:Table",
        "on_key_get _get_key _has_key",
        "Notes which agents read the table, since their unfinished records hold its windows open.",
    ),
    Patch(
        "adapters.faust.tables.windows",
        Kind.WRITTEN,
        "faust:Table",
        "last_closed_window _partition_latest_timestamp",
        "Keeps them as Faust's own expiry would have.",
    ),
    Patch(
        "adapters.faust.tables.window_stores",
        Kind.WRITTEN,
        "faust:Table",
        "data",
        "Removes an expired window from the store, with no changelog write.",
    ),
    Patch(
        "adapters.faust.tables.window_stores",
        Kind.WRITTEN,
        "faust.stores.memory:Store",
        "_key_partition",
        "The memory store would go on listing that window's partition.",
    ),
    Patch(
        "adapters.faust.tables.attempts_view",
        Kind.CLASS_SWAPPED,
        "faust.stores.base:Store",
        "__class__",
        "Python looks a mapping's operators up on its class, so an instance cannot replace them.",
    ),
    Patch(
        "adapters.faust.tables.attempts_view",
        Kind.OVERRIDDEN,
        "faust.stores.base:Store",
        "__contains__ __getitem__ __setitem__ __delitem__ __iter__ __len__ "
        "clear update keys values items",
        "Under exactly-once, an attempt sees uncommitted changes, and the store gets none of them.",
    ),
    Patch(
        "adapters.faust.tables.staged_table",
        Kind.REPLACED,
        "faust.stores.base:Store",
        "apply_changelog_batch",
        "A changelog that is read back may bring a commit's changes, and newer, before it ends.",
    ),
    Patch(
        "adapters.faust.tables.staged_stores",
        Kind.REPLACED,
        "faust:Table",
        "on_key_del _on_changelog_sent",
        "Deleting a missing key must raise before its changelog record is staged, and only a "
        "commit may save a changelog's offset.",
    ),
    Patch(
        "adapters.faust.tables.staged_stores",
        Kind.WRITTEN,
        "faust.stores.rocksdb:Store",
        "_key_index",
        "A commit writes to a partition's database itself, and reads must then look there.",
    ),
    Patch(
        "adapters.faust.tables.staged_windows",
        Kind.WRITTEN,
        "faust:Table",
        "last_closed_window",
        "It moves only when the closing is committed.",
    ),
)
