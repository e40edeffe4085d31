"""The rows of one stage's ``Shelf``, in the spill file."""

import json
from collections.abc import Collection, Sequence
from typing import NamedTuple

from faust_ext.engine.spill_file import SpillFile

_SCHEMA = """
CREATE TABLE shelf (
    id INTEGER PRIMARY KEY, reader INTEGER, offset INTEGER, lane_hash INTEGER,
    due REAL, timestamp INTEGER, state BLOB, rest BLOB, stage INTEGER
);
CREATE INDEX by_lane ON shelf (stage, lane_hash);
CREATE INDEX by_due ON shelf (stage, due);
CREATE INDEX by_offset ON shelf (reader, offset);
"""
_SELECT = "SELECT id, reader, offset, lane_hash, due, timestamp, state, rest FROM shelf"


class Row(NamedTuple):
    """One lane: its first record, and where the others are."""

    #: That of the spill file's row which has the record.
    id: int
    reader: int
    offset: int
    #: None for a record that is a lane of its own.
    lane_hash: int | None
    #: When its next attempt is due, by the monotonic clock.
    due: float
    timestamp: int | None
    state: bytes
    rest: bytes | None


class ShelfTable:
    """Finds rows by lane, by offset and by when they are due."""

    def __init__(self, file: SpillFile) -> None:
        file.define(_SCHEMA)
        self._file = file
        self._stage = file.reserve(1).start

    def insert(self, rows: Sequence[Row]) -> bool:
        """All or none."""
        statement = "INSERT INTO shelf VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)"
        return self._file.change(statement, [(*row, self._stage) for row in rows])

    def set_rest(self, row: Row, rest: bytes) -> bool:
        return self._file.change("UPDATE shelf SET rest = ? WHERE id = ?", [(rest, row.id)])

    def delete(self, rows: Sequence[Row]) -> None:
        self._file.delete("DELETE FROM shelf WHERE id = ?", [row.id for row in rows])

    def of_lanes(self, hashes: Collection[int]) -> list[Row]:
        among = "lane_hash IN (SELECT value FROM json_each(?))"
        return self._select(f"stage = ? AND {among}", self._stage, json.dumps(list(hashes)))

    def due(self, now: float, most: int) -> list[Row]:
        return self._select("stage = ? AND due <= ? ORDER BY due LIMIT ?", self._stage, now, most)

    def of_reader(self, reader: int, most: int) -> list[Row]:
        """The oldest records first."""
        return self._select("reader = ? ORDER BY offset LIMIT ?", reader, most)

    def at(self, reader: int, offset: int) -> list[Row]:
        return self._select("reader = ? AND offset = ?", reader, offset)

    def _select(self, where: str, *values: object) -> list[Row]:
        return [Row(*row) for row in self._file.query(f"{_SELECT} WHERE {where}", values)]
