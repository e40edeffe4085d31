"""Users' data as harmless text for logs and terminals."""

import textwrap
import traceback

from faust_ext.common.faults import root_causes

_MAX_CAUSES = 3
#: Characters for each of a wrapper and its causes, so that a long text cannot hide the next.
_PART_LIMIT = 230


def printable(text: str, limit: int = 1000) -> str:
    """One line of about ``limit`` characters at most, with control characters escaped."""
    clipped = text if len(text) <= limit else text[:limit] + "..."
    return "".join(
        char if char.isprintable() else char.encode("unicode_escape").decode() for char in clipped
    )


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}" if count == 1 else f"{count} {noun}s"


def describe_error(error: BaseException) -> str:
    """Its type and text and, if it only wraps other errors, theirs."""
    roots = root_causes(error)
    if roots[0] is error:
        return printable(_type_and_text(error))
    kinds = {type(root): root for root in reversed(roots)}
    shown = [root for root in roots if kinds[type(root)] is root][:_MAX_CAUSES]
    outer, *inner = (printable(_type_and_text(each), _PART_LIMIT) for each in (error, *shown))
    return printable(f"{outer} (caused by {'; '.join(inner)})")


def _type_and_text(error: BaseException) -> str:
    try:
        detail = str(error)
    except Exception:
        detail = "(its text cannot be read)"
    return f"{type(error).__name__}: {detail}" if detail else type(error).__name__


def describe_traceback(error: BaseException) -> str:
    """Indented, so that a line break in an error's text cannot pass for a new log entry."""
    lines = "".join(traceback.format_exception(error)).splitlines()
    return textwrap.indent("\n".join(map(printable, lines[-200:])), "    ")


def name_of(function: object) -> str:
    """What logs, health and the status call a user's function."""
    inner = getattr(function, "func", function)  # that of a functools.partial
    return str(getattr(inner, "__name__", type(inner).__name__)).strip("<>")
