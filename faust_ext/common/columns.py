"""Rows of values as aligned columns of text, safe to print on a terminal."""

from collections.abc import Iterable, Iterator, Sequence

from faust_ext.common.text import printable


def columns(heading: str, rows: Iterable[Sequence[object]]) -> Iterator[str]:
    """A blank line, the comma-separated ``heading`` and the rows; nothing if there are no rows."""
    cells = [heading.split(","), *([_cell(value) for value in row] for row in rows)]
    if len(cells) > 1:
        widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
        yield ""
        for row in cells:
            yield "  ".join(map(str.ljust, row, widths)).rstrip()


def _cell(value: object) -> str:
    return "-" if value is None else printable(str(value))
