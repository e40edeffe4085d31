"""Follows what an actor's attempt gives to sinks that may still reject it."""

from collections.abc import Callable, Hashable

from faust_ext.core.scheduling.job import Job, lane_of
from faust_ext.engine.batch import Batch
from faust_ext.engine.dispatcher import Dispatcher
from faust_ext.engine.sink_output import SinkOutput
from faust_ext.worker.kafka import OutputDropped


class OutputTracker:
    """One actor's. ``fail`` fails the attempt in hand, and ``rerun`` has it run again uncounted."""

    def __init__(
        self,
        dispatcher: Dispatcher,
        fail: Callable[[BaseException], None],
        rerun: Callable[[], None],
    ) -> None:
        #: None until the attempt in hand gives such a sink a value.
        self.current: SinkOutput | None = None
        self._dispatcher = dispatcher
        self._fail = fail
        self._rerun = rerun
        # Bound once, since each buffered value keeps it and the garbage collector visits all.
        self._claim = dispatcher.claim_on_output

    def track(self, held: Job | Batch, *, staged: bool) -> SinkOutput:
        if self.current is None:
            # A trail can take back only single jobs of plain lanes, and nothing that is staged.
            lane: Hashable = self._dispatcher
            awaited = True
            if isinstance(held, Job) and not self._dispatcher.key_extractor.needs_graph:
                lane = lane_of(held)
                awaited = staged or held.failure is not None or self._doubts_the_sink()
            number = next(self._dispatcher.trails.output_numbers)
            self.current = SinkOutput(
                held, lane, self._claim, self._changed, number=number, awaited=awaited
            )
        return self.current

    def _doubts_the_sink(self) -> bool:
        """After a run of failures, here or under the last owner, only a stored value ends it."""
        return self._dispatcher.trails.rejects_all or self._dispatcher.failures.has_surrendered()

    def _changed(self, output: SinkOutput) -> None:
        if output.error is not None and output is self.current:
            self._fail(output.error)
            output.make_void()

    def note_awaited(self) -> None:
        if self.current is not None:
            self.current.awaited = True

    def raise_if_lost(self) -> None:
        if (output := self.current) is None:
            return
        if output.error is not None:
            raise output.error
        if output.has_moved():
            self._abandon(output)
            raise OutputDropped

    def stop_waiting_if_held_back(self) -> None:
        """The sink would keep the attempt waiting for a rejoin, which waits for the attempt."""
        output = self.current
        if output is not None and output.awaited and output.pending and output.claim() != "ours":
            self._abandon(output)

    def _abandon(self, output: SinkOutput) -> None:
        self._rerun()
        output.make_void()

    def attempt_succeeded(self) -> SinkOutput | None:
        """Returns what may still be rejected."""
        output, self.current = self.current, None
        if output is None or not output.awaited:
            return output
        self._dispatcher.trails.note_stored(output)
        output.on_change = self._changed_too_late
        return None

    def _changed_too_late(self, output: SinkOutput) -> None:
        """Another task put the value just as the attempt ended. Only a restart can fail it now."""
        if output.error is not None:
            output.hold()
            output.on_change = None
            cause = "a sink rejected a value of a record that had succeeded"
            self._dispatcher.failures.surrender(cause, output.jobs[0], output.error)

    def attempt_failed(self) -> None:
        output, self.current = self.current, None
        if output is not None and output.awaited:
            output.make_void()  # or a value that the sink keeps trying would outlast a skip
