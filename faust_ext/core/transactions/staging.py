"""Takes attempts' output from their success to their commit, and shows tables as it leaves them.

Output is in one of four places:

1. Its ``Attempt``, while the body runs. Only that attempt sees it, and a failure throws it away.
2. ``_held``, if a sink has yet to accept the record's values, or it builds on such a record.
3. The open transaction. It gets there in the same step in which its record becomes done, so a
   snapshot of the offset trackers covers exactly the records whose output ``take`` gives.
4. The transaction that is being sent. If Kafka aborts that, it is put back and sent again.

From 2 on, later attempts read its changes to tables. A store gets them only after the commit.
So to go back to the last commit it is enough to forget all four, which ``give_up`` does.
"""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import NamedTuple, Protocol

from faust_ext.core.transactions.attempt import Attempt
from faust_ext.core.transactions.transaction import Transaction
from faust_ext.core.transactions.writes import Change, Name, Store, whole_table
from faust_ext.errors import StagingLimit

#: Values that are equal only if a body could not tell them apart, and that it cannot change.
IMMUTABLE = frozenset({int, float, bool, str, bytes, type(None)})


class Source(Protocol):
    """The record that an attempt was made for."""

    holds: int

    @property
    def origin(self) -> object: ...

    def hold(self) -> None: ...

    def release(self) -> None: ...


#: The lanes of some records, under names that no other stage's or partition's have.
LaneNames = Callable[[], Iterable[Hashable]]


class _Held(NamedTuple):
    """An attempt that has succeeded, and may not be committed yet."""

    attempt: Attempt
    records: Sequence[Source]
    #: It must come after the earlier ones that lead any of the lanes and keys that it follows.
    follows: list[Hashable]
    leads: list[Hashable]
    #: It has no output, and only keeps an order: see ``note_failed`` and ``note_direct``.
    empty: bool = False


class Staging:
    """One worker's uncommitted output. ``limit`` is in bytes, for an attempt and for ``full``."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._held: list[_Held] = []
        self._held_size = 0
        #: What the last failed attempt of each of these records follows.
        self._failed: dict[Source, list[Hashable]] = {}
        self._open = Transaction()
        self._sending: Transaction | None = None
        #: The last uncommitted change to each key.
        self._latest: dict[Name, Change] = {}
        #: Counts the successes that changed any table, and those that changed each.
        self._clock = 0
        self._versions: Counter[str] = Counter()
        #: No attempt of an earlier epoch may succeed.
        self._epoch = 0
        #: Records count as done whose output has been thrown away. No commit may be made.
        self.broken = False

    def begin(self) -> Attempt:
        return Attempt(self._epoch, self._clock, self._limit)

    # Reading tables.

    def read(self, attempt: Attempt, store: Store, name: Name, key: Hashable) -> object:
        if (own := attempt.changes.get(name)) is not None:
            return own.stored
        if (seen := attempt.reads.get(name)) is not None:
            return seen[0]
        stored = self._current(store, name, key)
        attempt.reads[name] = stored, store, key
        return stored

    def _current(self, store: Store, name: Name, key: Hashable) -> object:
        change = self._latest.get(name)
        return store.load(name, key) if change is None else change.stored

    def scan(self, attempt: Attempt, store: Store, changelog: str) -> dict[Name, Change]:
        """Note a read of the whole table, and give the changes that its store lacks."""
        attempt.reads.setdefault(whole_table(changelog), (self._versions[changelog], store, None))
        layers = self._latest, attempt.changes
        return {name: each for one in layers for name, each in one.items() if name[0] == changelog}

    def uncommitted(self, name: Name) -> Change | None:
        return self._latest.get(name)

    def stale_reads(self, attempt: Attempt) -> list[Name]:
        """The keys that another attempt has changed since this one read them."""
        if attempt.clock == self._clock:
            return []
        stale = []
        for name, (seen, store, key) in attempt.reads.items():
            now = self._versions[name[0]] if name[2] is None else self._current(store, name, key)
            if now is not seen and not (type(now) is type(seen) in IMMUTABLE and now == seen):
                stale.append(name)
        return stale

    # Success.

    def is_void(self, attempt: Attempt) -> bool:
        """Whether what it read, or what it would be committed with, has been thrown away."""
        return self.broken or attempt.epoch != self._epoch

    def accept(self, attempt: Attempt, records: Sequence[Source], lanes: LaneNames | None) -> None:
        """Call it just before the body's own hold on each record is released.

        With ``lanes`` None, the attempt joins the transaction at once. That is allowed only if
        nothing else holds its records and ``has_held`` is false.
        """
        attempt.accepted = True
        if attempt.changes:
            self._clock += 1
            for name, change in attempt.changes.items():
                self._latest[name] = change
                self._versions[change.topic] += 1
        if lanes is None:
            self._join(attempt, records)
            return
        for record in records:
            record.hold()
        shared: list[Hashable] = [*lanes(), *attempt.changes]
        tables = {whole_table(name[0]) for name in attempt.changes}
        self._held.append(_Held(attempt, records, [*shared, *attempt.reads], [*shared, *tables]))
        self._held_size += attempt.size

    @property
    def has_held(self) -> bool:
        return bool(self._held)

    def _join(self, attempt: Attempt, records: Sequence[Source]) -> None:
        transaction = self._open
        if attempt.sends:
            transaction.add_sends(attempt.sends)
        for change in attempt.changes.values():
            transaction.add_change(change)
        for record in records:
            transaction.origins.add(record.origin)
        if not records:
            transaction.origins.add(None)

    def settle(self) -> None:
        """Move the held attempts that need wait no longer into the transaction."""
        held, self._held = self._held, []
        blocked: set[Hashable] = set()
        for each in held:
            attempt, records = each.attempt, each.records
            waits = attempt.holds or (not each.empty and any(r.holds > 1 for r in records))
            if waits or not blocked.isdisjoint(each.follows):
                blocked.update(each.leads)
                self._held.append(each)
                continue
            if not each.empty:
                self._held_size -= attempt.size
                self._join(attempt, records)
            elif records and self._failed.get(records[0]) is each.follows:
                del self._failed[records[0]]
            for record in records:
                record.release()

    def note_failed(self, attempt: Attempt, records: Sequence[Source]) -> None:
        """A record may be skipped or dead-lettered over what it read, so that is committed first.

        No record of a larger batch is: each runs again alone, and comes here if it fails then.
        """
        if len(records) != 1 or not self._held:
            return
        (record,) = records
        read: list[Hashable] = [n for n in attempt.reads if n[2] is None or n in self._latest]
        if read:
            self._failed.get(record, []).clear()  # which lets the earlier one go
            self._failed[record] = read
            record.hold()
            self._held.append(_Held(self.begin(), (record,), read, [], empty=True))

    # Changes that no record makes, as a timer's.

    def add_outside(self, change: Change) -> None:
        """To a key with an uncommitted change. It is committed after that one, or lost with it."""
        # Records stop at the limit, but nothing makes a timer wait.
        if self.size >= 2 * self._limit:
            raise StagingLimit(
                f"Twice ext_max_staged_bytes={self._limit} is waiting for a commit, so this write "
                "to a table was not made. Try again later, or raise that setting."
            )
        (attempt := self.begin()).change(change)
        self.accept(attempt, (), tuple if self._held else None)

    def note_direct(self, name: Name) -> Callable[[], None]:
        """To any other key, in no transaction. Call the result once Kafka has answered.

        Until then no later change to the key is sent, since it could get into the log first.
        """
        self._clock += 1
        self._versions[name[0]] += 1
        (unanswered := self.begin()).hold()
        self._held.append(_Held(unanswered, (), [], [name], empty=True))
        return unanswered.release

    def add_bookkeeping(self, change: Change, record: Source | None) -> None:
        """A write of the app's own, about a record that becomes done in the same step, if any."""
        if not self.broken:
            self._open.add_change(change)
            self._open.origins.update([] if record is None else [record.origin])

    # Committing.

    @property
    def size(self) -> int:
        sending = 0 if self._sending is None else self._sending.size
        return self._held_size + self._open.size + sending

    @property
    def full(self) -> bool:
        """Whether records should wait before they start."""
        return self.broken or self.size >= self._limit

    @property
    def commit_is_due(self) -> bool:
        """Whether to commit early, so that records need not wait for room."""
        return self._open.size >= self._limit // 4

    def take(self) -> Transaction:
        """The open transaction. Follow it with ``committed`` or ``put_back``."""
        assert self._sending is None
        self._sending, self._open = self._open, Transaction()
        return self._sending

    def is_sending(self, transaction: Transaction) -> bool:
        """False once it has been given up."""
        return transaction is self._sending

    def put_back(self, transaction: Transaction) -> None:
        if transaction is self._sending:
            both = Transaction()
            both.extend(transaction)
            both.extend(self._open)
            self._sending, self._open = None, both

    def committed(self, transaction: Transaction) -> None:
        """If it was given up meanwhile, recovery reads it back, perhaps after newer changes."""
        if transaction is not self._sending:
            return
        self._sending = None
        by_store: dict[Store, list[Change]] = {}
        for change in transaction.changes.values():
            by_store.setdefault(change.store, []).append(change)
            if self._latest.get(change.name) is change:
                del self._latest[change.name]
        for store, changes in by_store.items():
            store.apply(changes)

    # Going back to the last commit.

    def _origins(self) -> Iterator[object]:
        for transaction in (self._open, self._sending):
            yield from () if transaction is None else transaction.origins
        for each in self._held:
            if not each.empty:
                yield from [record.origin for record in each.records] or [None]

    @property
    def has_uncommitted(self) -> bool:
        return self.broken or any(True for _ in self._origins())

    def origin_closed(self, origin: object) -> None:
        """Its records will run again, and any other record may have built on what they wrote."""
        if any(each is origin or each is None for each in self._origins()):
            self.give_up()

    def give_up(self) -> None:
        """Forget all that is not committed. Every partition must be closed before ``restart``."""
        self._held = [each for each in self._held if each.empty]
        self._held_size = 0
        self._open, self._sending, self._latest = Transaction(), None, {}
        self.broken = True

    def restart(self) -> None:
        """Call it while no record runs. Tables may change before the next one does."""
        self._epoch += 1
        self.broken = False
