"""The stages of one app, and what they share."""

import time
from collections.abc import Callable
from functools import cached_property

from faust_ext.core.scheduling.controls import Controls
from faust_ext.engine.crash_watch import CrashWatch
from faust_ext.engine.error_hooks import ErrorHooks
from faust_ext.engine.exactly_once.referee import Referee
from faust_ext.engine.ports import Host, Source
from faust_ext.engine.spill_file import SpillFile
from faust_ext.engine.stage import Stage
from faust_ext.options import AgentOptions
from faust_ext.settings import Settings, is_exactly_once
from faust_ext.worker.fault_handler import FaultHandler
from faust_ext.worker.lease import Lease
from faust_ext.worker.state import Worker


class Engine:
    """Makes the stages of an app's ``@ext.agent``s, and lists those that are running.

    ``settings`` is a function because the app may still be configured after ``install()``.
    """

    def __init__(
        self, settings: Callable[[], Settings], worker: Worker, faults: FaultHandler, lease: Lease
    ) -> None:
        self._settings = settings
        self._worker = worker
        self._faults = faults
        self._lease = lease
        self.stages: list[Stage] = []
        self.controls = Controls()
        self.error_hooks = ErrorHooks()
        self.crash_watch = CrashWatch(worker, faults)
        #: The internal topics through which stages forward their records.
        self.repartition_topics: set[str] = set()

    @cached_property
    def spill(self) -> SpillFile:
        settings = self._settings()
        return SpillFile(settings.appdir.absolute(), settings.ext_max_spill_bytes, time.monotonic)

    @cached_property
    def referee(self) -> Referee | None:
        """None unless the app asks for exactly-once."""
        settings = self._settings()
        return Referee(settings.ext_max_staged_bytes) if is_exactly_once(settings) else None

    def new_stage(
        self, host: Host, agent: str, name: str, source: Source, options: AgentOptions
    ) -> Stage:
        """It gets no partitions until it is passed to ``add``."""
        return Stage(
            host,
            agent,
            name,
            source,
            options,
            settings=self._settings(),
            worker=self._worker,
            faults=self._faults,
            lease=self._lease,
            controls=self.controls,
            spill=self.spill,
            crash_watch=self.crash_watch,
            hooks=self.error_hooks,
            blame_host=self.blame_host,
            channel_failures=lambda: [stage.failures for stage in self.stages if not stage.topics],
            # Under test_context() an agent reads a channel, and nothing is committed.
            referee=self.referee if source.topics else None,
        )

    def blame_host(self) -> None:
        """The worker is about to surrender over failures, which the next owner should know."""
        for stage in self.stages:
            stage.failures.blame_host()

    async def finish_reports(self, seconds: float = 2.0) -> None:
        """The worker is ending, so log what is still owed and let the error hooks catch up."""
        for stage in self.stages:
            stage.failures.log.log_left_out()
        await self.error_hooks.flush(seconds)

    def add(self, stages: list[Stage]) -> None:
        self.stages += stages
        self._list_guards()

    def remove(self, stages: list[Stage]) -> None:
        self.stages[:] = [stage for stage in self.stages if stage not in stages]
        self._list_guards()

    def _list_guards(self) -> None:
        """A suspect may need an in-memory channel's agent, so that is never held back."""
        self.crash_watch.watch([stage.dispatcher.guard for stage in self.stages if stage.topics])

    def add_repartition_topic(self, topic: str) -> None:
        self.repartition_topics.add(topic)
