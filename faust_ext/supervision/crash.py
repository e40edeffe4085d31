"""The crash sensor: decides what is fatal, and has the worker surrender."""

import logging
import math
import threading
import time
from collections.abc import Callable, Iterable

from faust import Sensor

from faust_ext.adapters.faust.conf import settings_of
from faust_ext.common.checks import check_callable, check_exception_types, check_flag
from faust_ext.common.faults import Fault, is_always_fatal, members_of
from faust_ext.supervision.surrender import ShutdownMode, Surrender, SurrenderTarget
from faust_ext.worker.state import WorkerEvent

log = logging.getLogger("faust_ext.sensors.crash")

Fatal = type[BaseException] | Iterable[type[BaseException]] | Callable[[BaseException], bool]


class CrashSensor(Sensor):
    """Decides which errors end the worker, and begins the surrender at the first such fault.

    ``fatal`` adds exception types, or a predicate, to those that end the worker.

    ``on_surrender``, plain or async, is called with the ``Fault`` after the worker has left its
    group. With ``exit_process=False`` a surrender stops the app and leaves the process running.
    """

    logger = log

    def __init__(
        self,
        *,
        fatal: Fatal = (),
        on_surrender: Callable[[Fault], object] | None = None,
        exit_process: bool = True,
    ) -> None:
        super().__init__()
        self._also_fatal: Callable[[BaseException], bool]
        if callable(fatal) and not isinstance(fatal, type):
            self._also_fatal = fatal
        else:
            types = check_exception_types("CrashSensor(fatal=)", fatal)
            self._also_fatal = lambda error: isinstance(error, types)
        if on_surrender is not None:
            check_callable("CrashSensor(on_surrender=)", on_surrender, "a function of the Fault")
        self._on_surrender = on_surrender
        self._once = threading.Lock()
        self.exit_process = check_flag("CrashSensor(exit_process=)", exit_process)
        #: The first fatal fault, and what is being done about it.
        self.fault: Fault | None = None
        self.under_way: Surrender | None = None
        #: When a process that was told to stop must be gone, by ``time.monotonic``.
        self.latest_exit = math.inf

    def is_fatal(self, error: BaseException) -> bool:
        try:
            return is_always_fatal(error) or any(map(self._also_fatal, members_of(error)))
        except Exception:
            log.exception("The predicate in CrashSensor(fatal=) raised, so the error is fatal")
            return True

    def set_latest_exit(self, deadline: float) -> None:
        """A surrender that begins during a stop gets only the time that the stop has left."""
        self.latest_exit = deadline

    def surrender(
        self, target: SurrenderTarget, fault: Fault, mode: ShutdownMode = ShutdownMode.DRAIN
    ) -> None:
        """Any thread may call it. It returns at once, and only the first call counts."""
        target.worker.handle(WorkerEvent.SURRENDER)
        if not self._once.acquire(blocking=False):
            return
        self.fault = fault
        timeout = settings_of(target.app).ext_surrender_timeout
        budget = min(timeout, self.latest_exit - time.monotonic())
        self.under_way = Surrender(
            target, fault, mode, max(0.0, budget), self._on_surrender, self.exit_process
        )
        self.under_way.begin()
