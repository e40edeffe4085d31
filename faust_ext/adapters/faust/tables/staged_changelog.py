"""Under exactly-once, gives a table's changelog records to the attempt that makes them."""

from collections.abc import Hashable

from faust import Table
from faust.exceptions import ProducerSendError
from faust.types import TP, FutureMessage, RecordMetadata

from faust_ext.adapters.faust.tables.changelog import ChangelogWriter, UnansweredWrite
from faust_ext.adapters.faust.tables.staged_table import StagedTable
from faust_ext.adapters.faust.tables.windows import CLOSED, windows_of
from faust_ext.core.transactions.writes import Change
from faust_ext.engine.exactly_once.current import own_attempt
from faust_ext.worker.kafka import Headers


class StagedChangelogWriter(ChangelogWriter):
    """A write that no record makes, as a timer's, is staged only behind another of its key."""

    def write(
        self,
        table: Table[Hashable, object],
        place: tuple[str, int],
        key: bytes | None,
        value: bytes | None,
        headers: Headers = (),
        future: FutureMessage | None = None,
        fenced: bool | None = None,
    ) -> UnansweredWrite | None:
        if (attempt := own_attempt()) is not None and not attempt.open:
            raise ProducerSendError(
                f"The write to the table {table.name!r} came after its record's attempt had ended, "
                "and was not made. Under exactly-once, await every task that writes to a table."
            )
        if key is None:
            raise ProducerSendError(
                f"The table {table.name!r} was given the key None, which a compacted changelog "
                "cannot hold. Use another value."
            )
        topic, partition = place
        staged: StagedTable = table.data.staged  # type: ignore[attr-defined]
        name = staged.name_in(partition, key)
        if attempt is None and not staged.staging.uncommitted(name):
            direct = super().write(table, place, key, value, headers, future, fenced)
            assert direct is not None
            answered = staged.staging.note_direct(name)
            direct.report_offset_to(lambda offset: answered())
            return direct
        self._guard.check(table, key, partition)
        closes = bool(headers) and any(each == CLOSED for each, _ in headers)
        if table.window is not None and (windows := windows_of(table)):
            headers = windows.changelog_headers(headers)
        write = self._writer.make_write(topic, partition, key, value, headers)
        change = Change(
            topic,
            partition,
            key,
            value,
            write.headers,
            None,
            write.size,
            store=staged,
            name=name,
            stored=staged.stored_form(value),
            replaceable=not closes,
        )
        if attempt is None:
            staged.staging.add_outside(change)
        else:
            attempt.change(change)
            if attempt.copies:
                attempt.copies.pop(name, None)
        if future is not None:
            future.set_result(RecordMetadata(topic, partition, TP(topic, partition), -1))
        return None
