"""Keeps Faust's table recovery going through outages and rebalances."""

from collections.abc import Coroutine
from typing import Any

from faust.tables.recovery import RebalanceAgain


def guard_steps(recovery: Any) -> None:
    """Keep Faust's recovery from ending for good.

    It does when a step times out, so steps get no limit: each request has its own, and is made
    again. It also misses a rebalance that comes while it reads, and goes on with the new
    generation's standbys, which have no offsets yet.
    """
    if "_wait" in vars(recovery):
        return
    stock = recovery._wait

    async def unless_outdated(step: Coroutine[object, None, object]) -> None:
        if recovery.signal_recovery_start.is_set():
            step.close()
            raise RebalanceAgain
        await step

    async def wait(step: Coroutine[object, None, object], timeout: float | None = None) -> None:
        await stock(unless_outdated(step))

    recovery._wait = wait
