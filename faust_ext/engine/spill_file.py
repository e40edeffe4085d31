"""Scratch space on disk for records that wait. Kafka stays the source of truth."""

import contextlib
import marshal
import math
import os
import sqlite3
import tempfile
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

_PAGE_BYTES = 4096
_PREFIX, _SUFFIX = "ext-spill-", ".sqlite"
_RETRY_SECONDS = 1.0


class SpillFile:
    """A ``SpillStore`` in one SQLite file, which is made on first use."""

    def __init__(self, directory: Path, max_bytes: int, clock: Callable[[], float]) -> None:
        self._directory = directory
        self._max_bytes = max_bytes
        self._clock = clock
        self._db: sqlite3.Connection | None = None
        self._path: Path | None = None
        self._schemas: set[str] = set()
        self._last_row = 0
        self._retry_at = -math.inf
        self._refusal = ""
        #: Why the last write was refused. None once a write succeeds or none is needed.
        self.trouble: str | None = None
        self.rows = 0

    def define(self, schema: str) -> None:
        """Have the file hold these tables too, for ``change``, ``query`` and ``delete``."""
        if self._db is not None and schema not in self._schemas:
            self._db.executescript(schema)
        self._schemas.add(schema)

    def clear_trouble(self) -> None:
        self.trouble = None

    @property
    def size(self) -> int:
        """Bytes on disk."""
        if self._db is None:
            return 0
        return int(self._db.execute("PRAGMA page_count").fetchone()[0]) * _PAGE_BYTES

    def write(self, values: Sequence[Any]) -> range | None:
        rows = self.reserve(len(values))
        return rows if self._insert(rows, [None] * len(rows), values) else None

    def reserve(self, count: int) -> range:
        self._last_row += count
        return range(self._last_row - count + 1, self._last_row + 1)

    def write_chain(self, values: Sequence[Any], first: int, then: int) -> bool:
        rows = [first, *self.reserve(len(values) - 1)]
        return self._insert(rows, [*rows[1:], then], values)

    def _insert(
        self, rows: Sequence[int], links: Sequence[int | None], values: Sequence[Any]
    ) -> bool:
        entries = zip(rows, links, map(marshal.dumps, values), strict=True)
        if stored := self.change("INSERT INTO spill VALUES (?, ?, ?)", entries):
            self.rows += len(rows)
        return stored

    def change(self, statement: str, entries: Iterable[Sequence[object]]) -> bool:
        """Run it for every entry or, if the disk refuses, for none."""
        if self._clock() < self._retry_at:
            self.trouble = self._refusal
            return False
        try:
            db = self._db or self._open()
            with db:
                db.executemany(statement, entries)
        except (sqlite3.OperationalError, OSError) as error:
            self._retry_at = self._clock() + _RETRY_SECONDS
            self.trouble = self._refusal = (
                f"cannot spill waiting records to {self._directory} ({error}): the disk is full, "
                f"not writable, or at ext_max_spill_bytes={self._max_bytes}"
            )
            return False
        self.trouble = None
        return True

    def query(self, statement: str, values: Sequence[object]) -> list[Any]:
        return [] if self._db is None else self._db.execute(statement, values).fetchall()

    def delete(self, statement: str, ids: Sequence[int]) -> None:
        if self._db is not None and ids:
            with self._db:
                self._db.executemany(statement, zip(ids))

    def read(self, row: int) -> Any:
        return marshal.loads(self.query("SELECT payload FROM spill WHERE id = ?", (row,))[0][0])

    def take(self, row: int) -> Any:
        return self.take_link(row)[0]

    def take_link(self, row: int) -> tuple[Any, int]:
        assert self._db is not None
        query = "SELECT payload, next FROM spill WHERE id = ?"
        payload, following = self._db.execute(query, (row,)).fetchone()
        self.discard([row])
        return marshal.loads(payload), following

    def discard_chain(self, first: int) -> None:
        query = "SELECT next FROM spill WHERE id = ?"
        if self._db is None:
            return
        rows = [first]
        while link := self._db.execute(query, rows[-1:]).fetchone():
            rows += link
        self.discard(rows[:-1])

    def discard(self, rows: Sequence[int]) -> None:
        if self._db is not None:
            self.delete("DELETE FROM spill WHERE id = ?", rows)
            self.rows -= len(rows)

    def _open(self) -> sqlite3.Connection:
        self._directory.mkdir(parents=True, exist_ok=True)
        handle, name = tempfile.mkstemp(_SUFFIX, _PREFIX, self._directory)
        os.close(handle)
        db = sqlite3.connect(name)
        try:
            db.executescript(
                f"""
                PRAGMA journal_mode = MEMORY;
                PRAGMA page_size = {_PAGE_BYTES};
                PRAGMA max_page_count = {max(1, self._max_bytes // _PAGE_BYTES)};
                PRAGMA locking_mode = EXCLUSIVE;
                PRAGMA auto_vacuum = FULL;
                PRAGMA synchronous = OFF;
                CREATE TABLE spill (id INTEGER PRIMARY KEY, next INTEGER, payload BLOB);
                {"".join(self._schemas)}
                """
            )
        except sqlite3.Error:
            db.close()
            os.unlink(name)
            raise
        self._db, self._path = db, Path(name)
        return db

    def remove_leftovers(self) -> None:
        """Delete the files of dead workers. A live worker's file is locked."""
        for path in self._directory.glob(f"{_PREFIX}*{_SUFFIX}"):
            with contextlib.suppress(sqlite3.OperationalError, OSError):
                with contextlib.closing(sqlite3.connect(path, timeout=0)) as db:
                    _lock_unless_damaged(db)
                path.unlink()

    def close(self) -> None:
        if self._db is not None and self._path is not None:
            self._db.close()
            self._path.unlink(missing_ok=True)
        self._db = self._path = None
        self.rows = 0


def _lock_unless_damaged(db: sqlite3.Connection) -> None:
    try:
        db.execute("BEGIN EXCLUSIVE")
    except sqlite3.OperationalError:
        raise
    except sqlite3.DatabaseError:
        pass  # killed in mid-write, so nobody is using it
