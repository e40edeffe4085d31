"""Finds out whether an agent's body waits for a future, directly or through other tasks.

asyncio has no public way to ask. But whatever waits for a future has put a callback on it, and
that callback refers to the task or future that it will wake.
"""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any
from weakref import WeakKeyDictionary

#: For each future that was seen to have a waiter: whether a body has ever been behind one.
#: A wait that is given up leaves no trace, so this has to be remembered.
_seen: "WeakKeyDictionary[asyncio.Future[Any], bool]" = WeakKeyDictionary()


def body_waited_for(future: "asyncio.Future[Any]", is_body: Callable[[object], bool]) -> bool:
    """Whether it does now, or did at an earlier look."""
    visited = set()

    def leads_to_body(each: "asyncio.Future[Any]") -> bool:
        if is_body(each) or _seen.get(each):
            return True
        if each in visited:
            return False
        visited.add(each)
        for waiter in _waiters(each):
            # A gather that has failed no longer shows who awaited it. Keeping order comes first.
            unknown = each not in _seen and _is_gather(waiter) and waiter.done()
            found = _seen[each] = unknown or leads_to_body(waiter)
            if found:
                return True
        return False

    return leads_to_body(future)


def in_gather(future: "asyncio.Future[Any]") -> bool:
    return any(map(_is_gather, _waiters(future)))


def _is_gather(future: "asyncio.Future[Any]") -> bool:
    return hasattr(future, "_children")


def _waiters(future: "asyncio.Future[Any]") -> Iterator["asyncio.Future[Any]"]:
    for callback, _ in getattr(future, "_callbacks", None) or ():
        for target in _targets(callback):
            if isinstance(target, asyncio.Future):
                yield target
            elif isinstance(target, asyncio.Queue):  # as_completed
                yield from getattr(target, "_getters", ())


def _targets(callback: Any) -> Iterator[object]:
    function = getattr(callback, "func", callback)
    owner = getattr(function, "__self__", None)
    module = getattr(function, "__module__", None)
    if isinstance(owner, asyncio.Task):  # await
        yield owner
    elif module == "asyncio.taskgroups":
        # Until its block ends, the group's tasks run in the background.
        if getattr(owner, "_exiting", False) or getattr(owner, "_aborting", False):
            yield getattr(owner, "_parent_task", None)
    elif module == "asyncio.tasks":  # gather, shield, wait, wait_for, as_completed
        yield from getattr(callback, "args", ())
        yield from getattr(owner, "__dict__", {}).values()
        for cell in getattr(function, "__closure__", None) or ():
            with suppress(ValueError):  # not assigned yet
                yield cell.cell_contents
