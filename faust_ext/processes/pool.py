"""``ProcessPool``, which lets a body that computes use several cores."""

import asyncio
import multiprocessing
import os
from collections.abc import Callable
from typing import ParamSpec, TypeVar, cast

from faust_ext.common.checks import check_count
from faust_ext.engine.actor import Actor
from faust_ext.errors import ConfigurationError
from faust_ext.processes.call import Call, check_runnable
from faust_ext.processes.children import Children, live
from faust_ext.processes.protocol import CHILD_NAME
from faust_ext.worker.scope import current_scope

P = ParamSpec("P")
T = TypeVar("T")

MAX_PROCESSES = 1024
#: Pools that have children at one time. More means that a body makes one for each record.
MAX_POOLS = 32


def refuse_app_in_child() -> None:
    """A child imports the main module again, and must not join the group as one more worker."""
    if multiprocessing.current_process().name == CHILD_NAME:
        raise ConfigurationError(
            "An app was started in a child of a ProcessPool. Put app.main() under "
            '`if __name__ == "__main__":`.'
        )


class ProcessPool:
    """Child processes for code that computes. ``processes`` defaults to the number of CPUs.

    They start at the first call, and end with the worker.
    """

    def __init__(self, processes: int | None = None) -> None:
        if processes is None:
            usable = getattr(os, "sched_getaffinity", None)
            processes = len(usable(0)) if usable else os.cpu_count() or 1
        self.processes = check_count("ProcessPool(processes=)", processes, most=MAX_PROCESSES)
        self._children: Children | None = None

    async def run(self, function: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        """Call a plain function in a child. It, its arguments and its result are pickled.

        If the caller is cancelled while the call runs, as by ``timeout=``, the child is replaced.
        """
        loop, scope = asyncio.get_running_loop(), current_scope.get()
        actor = scope if isinstance(scope, Actor) else None
        children = self._children
        if children is None or children.loop is not loop or children.closed:
            children = self._open(loop)
        check_runnable(function)
        call = Call(function, args, kwargs, actor)
        children.submit(call)
        try:
            # A body cannot go on while it waits here itself, but can leave a task behind.
            if actor is not None and not actor.runs_body(asyncio.current_task(loop)):
                await call.wait_through_executor(loop)
            else:
                await call.wait(loop)
        except asyncio.CancelledError:
            await children.abandon(call)
            raise
        return cast(T, call.result())

    def _open(self, loop: asyncio.AbstractEventLoop) -> Children:
        if (old := self._children) is not None and not old.closed and old.loop.is_running():
            raise ConfigurationError(
                "This ProcessPool is in use on another thread's event loop. Give each its own."
            )
        self.close()
        for stale in [each for each in live if each.loop.is_closed()]:
            stale.close()
        if len(live) >= MAX_POOLS:
            raise ConfigurationError(
                f"{MAX_POOLS} ProcessPools already have children. Make one pool, at the top level "
                "of a module, and not one in each run of an agent's body."
            )
        self._children = Children(self.processes, loop)
        return self._children

    def close(self) -> None:
        """End the children now, which fails calls that are under way. A later call starts more."""
        if self._children is not None:
            self._children.close()
