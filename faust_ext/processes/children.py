"""Shares a pool's calls among its children in small batches, and replaces one that has ended."""

import asyncio
import atexit
import contextvars
import itertools
import logging
import math
from collections import Counter, deque
from collections.abc import Callable, Sequence
from time import monotonic

from faust_ext.errors import ConfigurationError, ProcessDied
from faust_ext.processes.call import Call
from faust_ext.processes.child import START, Child

log = logging.getLogger("faust_ext.processes")

#: A child is sent about this much work ahead, in this many calls at the most.
_AHEAD_SECONDS, _MAX_AHEAD = 0.02, 128
_WATCH_SECONDS = 0.02
#: Calls do not wait behind one that has run for this long.
_SLOW_SECONDS = 0.05
#: A cancelled call may end by itself within this time, which saves starting another child.
_GRACE_SECONDS = 0.1
#: For a child to start, or to import a module.
LOAD_SECONDS = 60.0
_MAX_FAILED_STARTS = 3
_RESTART_SECONDS = 0.5

#: Those that have not been closed.
live: set["Children"] = set()


def close_idle_pools() -> None:
    """Call it as an app stops. A pool with calls under way is being used by something else."""
    loop = asyncio.get_running_loop()
    for children in [each for each in live if each.loop is loop and each.idle]:
        children.close()


class Children:
    """A pool's processes and waiting calls, on one event loop."""

    def __init__(self, count: int, loop: asyncio.AbstractEventLoop) -> None:
        self._count = count
        self.loop = loop
        self.closed = False
        self._children: list[Child] = []
        self._queue: deque[Call] = deque()
        #: Callbacks would otherwise keep the context, and so the record, of the first caller.
        self._context = contextvars.Context()
        self._dispatching = self._watching = False
        #: By module, the children that have ended while importing it since one last succeeded.
        self._failed_imports: Counter[str] = Counter()
        self._next_start = self._watched_at = 0.0
        live.add(self)

    @property
    def idle(self) -> bool:
        return not self._queue and not any(child.running for child in self._children)

    def submit(self, call: Call) -> None:
        self._queue.append(call)
        if not self._dispatching:
            self.child_has_room()

    async def abandon(self, call: Call) -> None:
        """Returns once the call is sure not to run on, so that its key's next cannot overlap it."""
        call.abandon()
        child = next((each for each in self._children if call in each.sent.values()), None)
        if child is not None:
            child.withdraw()
        if call.ended:
            return
        if child is None or child.running is not call:
            call.end(ProcessDied("The call was cancelled."))  # and is passed over in the queue
            return
        try:
            await call.wait(self.loop)
        finally:
            if not call.ended:
                child.kill()

    # What the children report.

    def take_back(self, calls: Sequence[Call]) -> None:
        for call in reversed(calls):
            if call.abandoned_at is None:
                self._queue.appendleft(call)
            else:
                call.end(ProcessDied("The call was cancelled."))
        if calls:
            self.child_has_room()

    def child_has_room(self) -> None:
        """Send once for each turn of the event loop, so that calls travel together."""
        if not self._dispatching and not self.closed:
            self._dispatching = True
            self.loop.call_soon(self._dispatch, context=self._context)

    def child_ended(self, child: Child, how: str, call: Call | None) -> None:
        self._children.remove(child)
        if call is not None:
            call.end(ProcessDied(f"The ProcessPool child that was running this call {how}."))
        elif not self.closed:
            log.warning("A child of a ProcessPool %s while it had no call", how)
            if child.imports:
                self._note_failed_import(child.imports[0], how)
        self.child_has_room()

    def child_imported(self, module: str) -> None:
        del self._failed_imports[module]

    def _note_failed_import(self, module: str, how: str) -> None:
        self._failed_imports[module] += 1
        self._next_start = monotonic() + _RESTART_SECONDS
        others_serve = module == START and any(not child.imports for child in self._children)
        if self._failed_imports[module] >= _MAX_FAILED_STARTS * self._count and not others_serve:
            del self._failed_imports[module]
            problem = (
                f"The children of a ProcessPool cannot start: the last {how}. Each imports the "
                f"program's main module and the function's, within {LOAD_SECONDS:g} s. See their "
                'errors on standard error, and put app.main() under `if __name__ == "__main__":`.'
            )
            self._fail_queued(lambda: ConfigurationError(problem))

    def _fail_queued(self, error: Callable[[], Exception]) -> None:
        while self._queue:
            if not (call := self._queue.popleft()).ended:
                call.end(error())

    # Sending.

    def _dispatch(self) -> None:
        self._dispatching = False
        if not self._queue:
            return
        now = monotonic()
        if len(self._children) < self._count and now >= self._next_start:
            self._start_children()
        free = [child for child in self._children if _takes_calls(child, now)]
        if free:
            share = math.ceil((len(self._queue) + sum(len(each.sent) for each in free)) / len(free))
            for child in sorted(free, key=lambda each: len(each.sent)):
                ahead = min(share, _MAX_AHEAD, int(_AHEAD_SECONDS / (child.call_seconds + 1e-9)))
                self._fill(child, max(1, ahead) - len(child.sent))
        if not self._watching:
            self._watching, self._watched_at = True, now
            self.loop.call_later(_WATCH_SECONDS, self._watch)

    def _start_children(self) -> None:
        try:
            while len(self._children) < self._count:
                self._children.append(Child(self, self.loop))
        except Exception as error:
            self._note_failed_import(START, f"could not be made ({error!r})")
        # After multiprocessing's own handler, so that it runs first: that one waits for children.
        atexit.unregister(_end_processes)
        atexit.register(_end_processes)

    def _fill(self, child: Child, room: int) -> None:
        queue, calls = self._queue, list[Call]()
        while queue and len(calls) < room:
            if not (call := queue.popleft()).ended:
                calls.append(call)
        if calls:
            child.send(calls)

    # Watching, while there are calls.

    def _watch(self) -> None:
        self._watching = any(child.sent for child in self._children) or bool(self._queue)
        if self._watching:
            self.loop.call_later(_WATCH_SECONDS, self._watch)
        now = monotonic()
        for child in list(self._children):
            if child.sent and now - child.busy_since >= _SLOW_SECONDS:
                self._check_slow(child, now)
        self._excuse_waiters(now - self._watched_at)
        self._watched_at = now
        self.child_has_room()

    def _check_slow(self, child: Child, now: float) -> None:
        child.check_alive()
        if len(child.sent) > 1:
            child.withdraw()
        if child.loading and now - child.busy_since >= LOAD_SECONDS:
            child.kill()
        elif (call := child.running) is not None and call.abandoned_at is not None:
            child.withdraw()
            if child.running is call and now - call.abandoned_at >= _GRACE_SECONDS:
                child.kill()

    def _excuse_waiters(self, seconds: float) -> None:
        """Keep the wait for a free child out of a record's ``timeout``.

        Otherwise one call that hangs would time out the records that queue behind it.
        """
        behind = (itertools.islice(child.sent.values(), 1, None) for child in self._children)
        calls = itertools.chain(self._queue, *behind)
        waiting = {call.waiting_actor for call in calls if call and not call.ended}
        running = [child.running and child.running.waiting_actor for child in self._children]
        # A record's call is watched, and an import has its limit. Any other may never end.
        will_end = any(running) or not all(child.running for child in self._children)
        for actor in waiting.difference(running):
            if actor is not None:
                actor.excuse(seconds, from_stall=will_end)

    def close(self) -> None:
        self.closed = True
        live.discard(self)
        for child in list(self._children):
            child.close()
        self._fail_queued(lambda: ProcessDied("The ProcessPool was closed."))

    def end_processes(self) -> None:
        for child in self._children:
            child.end_process()


def _takes_calls(child: Child, now: float) -> bool:
    if child.killed or child.imports:
        return False
    return not child.sent or now - child.busy_since < _SLOW_SECONDS


def _end_processes() -> None:
    for children in list(live):
        children.end_processes()
