"""Faust's aiokafka consumer, with our fetch loop, ledgers and commits in place of its own."""

import asyncio
from collections.abc import Iterable
from typing import Any

from faust.transport.drivers import aiokafka as driver
from faust.types import TP
from mode import Service

from faust_ext.faults import Fault
from faust_ext.runtime import Runtime
from faust_ext.transport.commits import Committer
from faust_ext.transport.drain import Drain
from faust_ext.transport.fetching import FetchLoop
from faust_ext.transport.group import GroupClient
from faust_ext.transport.heartbeats import rejoin, renew_by_heartbeats
from faust_ext.transport.lookups import raise_failed_lookups
from faust_ext.transport.ownership import Ownership
from faust_ext.transport.plain import PlainWork

#: The part of the group's rebalance time-out that a drain may use.
_REBALANCE_SHARE = 0.8


class Consumer(driver.Consumer):
    app: Any

    def __init__(self, transport: Any, *args: Any, **kwargs: Any) -> None:
        super().__init__(transport, *args, **kwargs)
        runtime: Runtime = transport.runtime
        self.runtime = runtime
        self.plain: PlainWork = transport.plain
        self.group = GroupClient(self._thread)
        self.ownership = Ownership(runtime, self.group, self.plain)
        self.committer = Committer(runtime, self.group, self.ownership, self.plain)
        self.drain = Drain(runtime, self.ownership, self.plain, self.committer)
        self.fetching = FetchLoop(runtime, self, self.group, self.ownership, self._between_fetches)
        for method in ("suspend", "clear"):
            self._redeliver_before(self.app.flow_control, method)

    def _redeliver_before(self, flow_control: Any, method: str) -> None:
        stock = getattr(flow_control, method)

        def call() -> None:
            self.ownership.redeliver_to_plain_agents()
            stock()

        setattr(flow_control, method, call)

    async def subscribe(self, topics: Iterable[str]) -> None:
        thread: Any = self._thread
        consumer = thread._ensure_consumer()
        raise_failed_lookups(consumer._client)
        self.fetching.prepare()
        await super().subscribe(topics)

    async def _drain_messages(self, fetcher: Any) -> None:
        if self.app.client_only:
            await super()._drain_messages(fetcher)
            return
        # Faust empties this queue when recovery ends, and so loses what standbys have fetched.
        self.app.flow_control._queues.discard(self.app.tables.changelog_queue)
        try:
            await self.fetching.run(lambda: bool(self.should_stop or fetcher.should_stop))
        except (Exception, asyncio.CancelledError) as error:
            if not (self.runtime.ending or fetcher.should_stop):
                self.runtime.fail(Fault("the fetcher died", error))

    def _between_fetches(self) -> None:
        self.plain.settle()
        if self.plain.must_redeliver():
            self.ownership.redeliver_to_plain_agents()
        self.committer.count_records()
        if self.ownership.missing_changelogs:
            self.group.refresh_metadata()
        if self.ownership.flowing and self.runtime.lease.lapsed:
            self.runtime.notices["lease"] = "the session has lapsed; waiting to rejoin the group"
            self.ownership.halt()
            rejoin(self._thread)
        # Faust's streams write these whatever the consumer is, and nothing else empties them.
        self._acked.clear()
        self._acked_index.clear()

    @Service.task
    async def _commit_handler(self) -> None:
        try:
            await self.committer.run(self.commit_interval, lambda: bool(self.should_stop))
        except (Exception, asyncio.CancelledError) as error:
            if not (self.runtime.ending or self.should_stop):
                self.runtime.fail(Fault("the committer died", error))

    async def commit(self, topics: Any = None, start_new_transaction: bool = True) -> bool:
        return await self.committer.commit()

    force_commit = commit

    async def on_partitions_revoked(self, revoked: set[TP]) -> None:
        conf = self.app.conf
        self.stop_flow()
        limit = conf.broker_rebalance_timeout * _REBALANCE_SHARE
        await self.drain.run(min(conf.ext_drain_timeout, limit))
        # A stopping app would close the connection that its last commit needs.
        if not self.runtime.ending:
            await super().on_partitions_revoked(revoked)

    async def on_partitions_assigned(self, assigned: set[TP], generation_id: int = 0) -> None:
        if not self.runtime.ending:
            self.ownership.assign(assigned)
            session_timeout = self.app.conf.broker_session_timeout
            renew_by_heartbeats(self.runtime.lease, self._thread, session_timeout)
            self.runtime.notices.pop("lease", None)
            self.committer.membership = self.ownership.membership
            await super().on_partitions_assigned(assigned, generation_id)

    async def perform_seek(self) -> None:
        await self.ownership.open()

    def resume_flow(self) -> None:
        super().resume_flow()
        self.ownership.resume()

    async def seek(self, partition: TP, offset: int) -> None:
        tp = TP(*partition)
        if tp in self.ownership.partitions:
            self.ownership.partitions[tp].start(offset, {})
        else:
            await super().seek(partition, offset)

    async def wait_empty(self) -> None:
        """The drain has been made by the time that Faust asks, and within a limit."""

    def on_buffer_full(self, tp: TP) -> None:
        if self.app.client_only:
            super().on_buffer_full(tp)

    async def verify_all_partitions_active(self) -> None:
        """Faust would report a partition that is paused at the buffer limits as broken."""
