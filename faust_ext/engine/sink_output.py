"""One attempt's values in sinks whose destination may still reject them."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Hashable, Sequence

from faust_ext.core.scheduling.job import Job
from faust_ext.engine.batch import Batch
from faust_ext.errors import RejectedValue
from faust_ext.worker.scope import Claim


class SinkOutput:
    """A ``TrackedOutput``. It holds the attempt's records until all of it is settled, or void."""

    __slots__ = (
        "_claim",
        "_holds",
        "_settled",
        "awaited",
        "completion",
        "error",
        "lane",
        "number",
        "on_change",
        "void",
    )

    def __init__(
        self,
        completion: Job | Batch,
        lane: Hashable,
        claim: Callable[[Job], Claim],
        on_change: Callable[[SinkOutput], None] | None,
        *,
        number: int,
        awaited: bool,
    ) -> None:
        self.completion = completion
        self.lane = lane
        #: Higher for an attempt of the stage that gave its first value later.
        self.number = number
        self.awaited = awaited
        #: Called when a value is rejected, and when the last is stored.
        self.on_change = on_change
        self.error: RejectedValue | None = None
        #: Its records run again or have been given up, so what is not stored yet is dropped.
        self.void = False
        self._claim = claim
        self._holds = 0
        self._settled: asyncio.Event | None = None

    @property
    def jobs(self) -> Sequence[Job]:
        held = self.completion
        return (held,) if isinstance(held, Job) else held.jobs

    @property
    def place(self) -> str:
        return self.jobs[0].place

    @property
    def pending(self) -> bool:
        return self._holds > 0 and not self.void

    @property
    def rejected_before(self) -> bool:
        failure = self.jobs[0].failure
        return failure is not None and failure.rejected

    def claim(self) -> Claim:
        if self.void:
            return "moved"
        if isinstance(self.completion, Job):
            return self._claim(self.completion)
        claims = set(map(self._claim, self.jobs))
        # A batch's values cannot be told apart, so they may go only if all its records have.
        return claims.pop() if len(claims) == 1 else "in doubt"

    def has_moved(self) -> bool:
        """As ``claim() == "moved"``, but it stops at a batch's first record that has not."""
        return self.void or all(self._claim(job) == "moved" for job in self.jobs)

    def is_owned(self) -> bool:
        return all(self._claim(job) == "ours" for job in self.jobs)

    def hold(self) -> None:
        if not self._holds and not self.void:
            self.completion.hold()
        self._holds += 1

    def release(self) -> None:
        self._holds -= 1
        if not self._holds and not self.void:
            self._let_go()

    def reject(self, error: RejectedValue) -> None:
        if self.error is None and not self.void:
            self.error = error
            if self.on_change is not None:
                self.on_change(self)
        self.release()

    def make_void(self) -> None:
        pending, self.void, self.on_change = self.pending, True, None
        if pending:
            self._let_go()

    def _let_go(self) -> None:
        self.completion.release()
        if self._settled is not None:
            self._settled.set()
        if self.on_change is not None:
            self.on_change(self)

    async def wait(self) -> None:
        while self.pending:
            self._settled = asyncio.Event()
            await self._settled.wait()
