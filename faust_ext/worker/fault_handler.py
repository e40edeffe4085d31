"""How any part of a worker reports that it cannot go on."""

import asyncio
from collections.abc import Callable, Coroutine

from faust_ext.common.faults import Fault


class FaultHandler:
    """Takes fatal faults to the crash sensor, and sees that no task or timer dies unnoticed."""

    def __init__(
        self, fail: Callable[[Fault], None], is_fatal: Callable[[BaseException], bool]
    ) -> None:
        #: Makes the worker surrender. Any thread may call it, any number of times.
        self.fail = fail
        #: Whether an error from a user's code should end the worker, and not only fail a record.
        self.is_fatal = is_fatal

    def spawn(self, name: str, work: Coroutine[object, None, None]) -> asyncio.Task[None]:
        """Start a task that the worker cannot do without."""

        def check(task: asyncio.Task[None]) -> None:
            if not task.cancelled() and (error := task.exception()) is not None:
                self.fail(Fault(f"{name} died", error))

        task = asyncio.get_running_loop().create_task(work, name=f"faust_ext: {name}")
        task.add_done_callback(check)
        return task

    def guarded(self, name: str, callback: Callable[[], None]) -> Callable[[], None]:
        """A timer's callback whose error ends the worker instead of going to the loop's log."""

        def run() -> None:
            try:
                callback()
            except Exception as error:
                self.fail(Fault(f"{name} failed", error))

        return run
