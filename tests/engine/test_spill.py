import subprocess
import sys

from faust_ext.engine.spill_file import SpillFile


def test_the_file_stays_within_its_limit_and_takes_rows_again_once_there_is_room(tmp_path):
    now = [0.0]
    store = SpillFile(tmp_path, 100_000, lambda: now[0])
    rows = []
    while written := store.write([b"x" * 3000, b"'; DROP TABLE spill; --"]):
        rows += written
    (path,) = tmp_path.iterdir()
    assert 80_000 < path.stat().st_size == store.size <= 100_000
    assert "ext_max_spill_bytes=100000" in store.trouble
    assert [store.take(row) for row in rows[:2]] == [b"x" * 3000, b"'; DROP TABLE spill; --"]
    store.discard(rows[2:10])
    now[0] += 2
    assert store.write([b"y" * 3000])
    assert store.trouble is None
    store.close()
    assert not list(tmp_path.iterdir())


def test_a_directory_that_cannot_be_written_is_trouble_and_no_error(tmp_path):
    (tmp_path / "file").touch()
    store = SpillFile(tmp_path / "file" / "below", 10**6, float)
    assert store.write([b"x"]) is None
    assert "not writable" in store.trouble


def test_only_dead_workers_files_are_removed(tmp_path):
    live = SpillFile(tmp_path, 10**6, float)
    (row,) = live.write([b"kept"])
    (kept,) = tmp_path.iterdir()
    (tmp_path / "ext-spill-damaged.sqlite").write_bytes(b"half a page" * 100)
    script = f"""
import os, pathlib
from faust_ext.engine.spill_file import SpillFile
store = SpillFile(pathlib.Path({str(tmp_path)!r}), 10**6, float)
store.remove_leftovers()
store.write([1])
os._exit(0)
"""
    subprocess.run([sys.executable, "-c", script], check=True, cwd=tmp_path)
    assert len(list(tmp_path.iterdir())) == 2
    SpillFile(tmp_path, 10**6, float).remove_leftovers()
    assert list(tmp_path.iterdir()) == [kept]
    assert live.take(row) == b"kept"
    live.close()
