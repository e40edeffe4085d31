"""Faust's aiokafka consumer, with our fetching and commits in place of its own."""

import asyncio
import logging
import time
from collections.abc import Callable, Coroutine, Iterable, Mapping
from typing import Any

from faust.transport.drivers import aiokafka as driver
from faust.types import TP
from mode import Service

from faust_ext.adapters.aiokafka.connections import SILENCE_SECONDS, Client
from faust_ext.adapters.aiokafka.fetch_replies import FetchReplies
from faust_ext.adapters.aiokafka.group import GroupClient
from faust_ext.adapters.aiokafka.lookups import raise_failed_lookups
from faust_ext.adapters.aiokafka.polling import Poller
from faust_ext.adapters.aiokafka.session import Session, rejoin
from faust_ext.adapters.aiokafka.static_member import StaticMember
from faust_ext.adapters.aiokafka.subscription import SubscriptionWatch
from faust_ext.adapters.aiokafka.topics import until_answered
from faust_ext.adapters.faust.assignor import ignore_removed_partitions
from faust_ext.adapters.faust.consumer_ports import FaustEvents, FaustRecovery
from faust_ext.adapters.faust.idleness import Idleness, outlast_outages
from faust_ext.adapters.faust.plain_agents.acks import AckTracker
from faust_ext.adapters.faust.plain_agents.port import FaustPlainAgents
from faust_ext.adapters.faust.relay import Relay
from faust_ext.adapters.faust.relayed import RelayedTopics
from faust_ext.common.faults import Fault
from faust_ext.consumer.assignment import AssignmentManager
from faust_ext.consumer.committer import Committer
from faust_ext.consumer.drain import Drain
from faust_ext.consumer.fetch_loop import FetchLoop
from faust_ext.consumer.fetch_planner import FetchPlanner
from faust_ext.consumer.gates import StartGates
from faust_ext.engine.engine import Engine
from faust_ext.sinks.base import SinkHost
from faust_ext.worker.fault_handler import FaultHandler
from faust_ext.worker.lease import Lease
from faust_ext.worker.state import Worker
from faust_ext.worker.waits import Notices, Waits

log = logging.getLogger("faust_ext.transport.consumer")

#: The part of the group's rebalance time-out that a drain may use.
_REBALANCE_SHARE = 0.8
#: How long a rebalance's callbacks may take while output is held back for the rejoin.
_CALLBACK_SECONDS = 2.0
_LEAST_SILENCE_SECONDS = 2.0


class ConsumerThread(driver.AIOKafkaConsumerThread):
    """The thread on which aiokafka runs, with our time limits on its connections."""

    logger = log

    def _create_consumer(self, loop: asyncio.AbstractEventLoop) -> Any:
        consumer, conf = super()._create_consumer(loop), self.app.conf
        in_time = max(_LEAST_SILENCE_SECONDS, conf.broker_session_timeout / 3)
        Client.adopt(
            consumer._client,
            bootstrap_seconds=conf.broker_request_timeout,
            coordinator_silence=min(SILENCE_SECONDS, in_time),
        )
        return consumer

    async def on_start(self) -> None:
        consumer: Any = self.consumer
        with consumer.waits.on("a first answer from Kafka"):
            await super().on_start()


class Consumer(driver.Consumer):
    """Builds the consumer layer on this app's adapters, and passes Faust's callbacks to it."""

    logger = log
    app: Any

    def __init__(
        self,
        transport: Any,
        *,
        worker: Worker,
        faults: FaultHandler,
        lease: Lease,
        waits: Waits,
        notices: Notices,
        engine: Engine,
        sinks: SinkHost,
        gates: StartGates,
        ack_tracker: AckTracker,
        **kwargs: Any,
    ) -> None:
        super().__init__(transport, **kwargs)
        app, settings = self.app, self.app.conf
        self.worker = worker
        self.waits = waits
        self.ack_tracker = ack_tracker
        self._faults = faults
        self._lease = lease
        self._notices = notices
        self._engine = engine
        self._gates = gates

        self.group = GroupClient(self._thread, worker, lease)
        self.replies = FetchReplies(settings.ext_max_buffered_bytes // 4)
        self._poller = Poller(self.group, self.replies)
        self.relay = Relay(app, faults)
        # A relayed record is held both raw and decoded, in a queue and then in recovery's buffer.
        self.relayed = RelayedTopics(app, self.relay, settings.ext_max_buffered_bytes // 8)
        plain_agents = FaustPlainAgents(app, engine, ack_tracker, self.relay)
        recovery, events = FaustRecovery(app), FaustEvents(app)

        self.assignments = assignments = AssignmentManager(
            settings=settings,
            worker=worker,
            faults=faults,
            waits=waits,
            notices=notices,
            engine=engine,
            sinks=sinks,
            gates=gates,
            group=self.group,
            recovery=recovery,
            plain_agents=plain_agents,
        )
        self.committer = Committer(
            settings=settings,
            notices=notices,
            assignments=assignments,
            group=self.group,
            plain_agents=plain_agents,
            events=events,
        )
        self.drain = Drain(
            settings=settings,
            worker=worker,
            faults=faults,
            lease=lease,
            engine=engine,
            sinks=sinks,
            assignments=assignments,
            committer=self.committer,
            plain_agents=plain_agents,
        )
        planner = FetchPlanner(
            settings=settings,
            worker=worker,
            engine=engine,
            assignments=assignments,
            recovery=recovery,
            plain_agents=plain_agents,
            relayed=self.relayed,
            events=events,
        )
        self.fetching = FetchLoop(
            settings=settings,
            assignments=assignments,
            planner=planner,
            fetcher=self._poller,
            relayed=self.relayed,
            events=events,
        )

        self.idleness = Idleness(app, self.group, worker)
        self._session: Session | None = None
        self._watch: asyncio.Task[None] | None = None
        #: When the callbacks of the rebalance under way began.
        self._callbacks_began: float | None = None
        for method in ("suspend", "clear"):
            self._redeliver_before(self.app.flow_control, method)

    def _new_consumer_thread(self) -> ConsumerThread:
        return ConsumerThread(self, loop=self.loop, beacon=self.beacon)

    def _redeliver_before(self, flow_control: Any, method: str) -> None:
        stock = getattr(flow_control, method)

        def call() -> None:
            self.assignments.redeliver_to_plain_agents()
            stock()

        setattr(flow_control, method, call)

    async def subscribe(self, topics: Iterable[str]) -> None:
        raise_failed_lookups(self.group.client)
        self._poller.prepare(self.app.conf.ext_isolation_level, self._is_read_whole)
        if self._session is None and not self.app.client_only:
            self._prepare_to_join()
        await super().subscribe(topics)

    def _is_read_whole(self, topic: str) -> bool:
        """Whether a new group starts at its beginning, even with "latest"."""
        return topic in self._engine.repartition_topics or topic in self.app.tables.changelog_topics

    def _prepare_to_join(self) -> None:
        coordinator, loop = self.group.coordinator, self.loop

        def on_replaced() -> None:
            loop.call_soon_threadsafe(self._give_way)

        self._session = session = Session(coordinator, self._lease, on_replaced)
        if self.app.conf.consumer_group_instance_id is not None:
            self._gates.add(StaticMember(self.app, coordinator, session).wait_for_predecessor)
        ignore_removed_partitions(self.app.assignor)
        outlast_outages(self.app.tables.recovery)
        watch = SubscriptionWatch(self._notices, self.group, session)
        self._watch = self._faults.spawn("the watch on subscribed topics", watch.run())

    def _give_way(self) -> None:
        """The other worker has the partitions already, so running records cannot be waited for."""
        instance = self.app.conf.consumer_group_instance_id
        cause = (
            f"another worker has joined with consumer_group_instance_id={instance!r} and taken "
            "this one's place. Give each worker an id of its own"
        )
        self._faults.fail(Fault(cause))
        self.add_future(self.drain.run(self.assignments.assigned, 0))

    async def on_stop(self) -> None:
        if self._watch is not None:
            self._watch.cancel()
        await super().on_stop()

    async def highwaters(self, *partitions: TP) -> Mapping[TP, int]:
        return await self._offsets("end", lambda consumer: consumer.end_offsets(partitions))

    async def earliest_offsets(self, *partitions: TP) -> Mapping[TP, int]:
        return await self._offsets("first", lambda consumer: consumer.beginning_offsets(partitions))

    async def _offsets(
        self, which: str, ask: Callable[[Any], Coroutine[Any, Any, Mapping[TP, int]]]
    ) -> Mapping[TP, int]:
        """Table recovery asks for these, and would die of an error."""
        thread: Any = self._thread
        return await until_answered(
            self.waits,
            f"the {which} offsets of changelogs",
            self.group.client,
            lambda: self.group.call(ask(thread._ensure_consumer())),
        )

    async def _drain_messages(self, fetcher: Any) -> None:
        if self.app.client_only:
            await super()._drain_messages(fetcher)
            return
        # Faust empties this queue when recovery ends, and so loses what standbys have fetched.
        self.app.flow_control._queues.discard(self.app.tables.changelog_queue)
        try:
            await self.fetching.run(
                should_stop=lambda: bool(self.should_stop or fetcher.should_stop),
                before_fetch=self._between_fetches,
                unpaused=lambda: self._active_partitions if self.flow_active else None,
            )
        except (Exception, asyncio.CancelledError) as error:
            if not (self.worker.ending or fetcher.should_stop):
                self._faults.fail(Fault("the fetcher died", error))

    def _between_fetches(self) -> None:
        self.ack_tracker.settle()
        if self.ack_tracker.must_redeliver():
            self.assignments.redeliver_to_plain_agents()
        self.committer.count_records()
        if self.assignments.missing_changelogs:
            self.group.refresh_metadata()
        if self._lease.lapsed and not self.worker.ending:
            self._act_on_lapse()
        # Faust's streams write these whatever the consumer is, and nothing else empties them.
        self._acked.clear()
        self._acked_index.clear()

    def _act_on_lapse(self) -> None:
        if self.worker.running:
            self._notices["lease"] = "the session has lapsed; waiting to rejoin the group"
            self.halt_and_rejoin()
        began = self._callbacks_began
        if began is not None and time.monotonic() - began > _CALLBACK_SECONDS:
            # A callback may be waiting for a send that is queued behind the held output.
            self._drop_held_output()

    def halt(self) -> None:
        """Start no more records of any partition, until the next assignment."""
        self.assignments.halt(self.assignments.assigned)

    def halt_and_rejoin(self) -> None:
        self.halt()
        rejoin(self._thread)

    def _drop_held_output(self) -> None:
        record_writer = self.app.producer.record_writer
        if record_writer.has_fenced:
            self.assignments.close_all()
            record_writer.drop_fenced()

    @Service.task
    async def _commit_handler(self) -> None:
        try:
            await self.committer.run(self.commit_interval, lambda: bool(self.should_stop))
        except (Exception, asyncio.CancelledError) as error:
            if not (self.worker.ending or self.should_stop):
                self._faults.fail(Fault("the committer died", error))

    async def commit(self, topics: Any = None, start_new_transaction: bool = True) -> bool:
        return await self.committer.commit()

    force_commit = commit

    async def on_partitions_revoked(self, revoked: set[TP]) -> None:
        conf = self.app.conf
        self.stop_flow()
        limit = conf.broker_rebalance_timeout * _REBALANCE_SHARE
        await self.drain.run(self.assignments.assigned, min(conf.ext_drain_timeout, limit))
        # A stopping app would close the connection that its last commit needs.
        if not self.worker.ending:
            self._callbacks_began = time.monotonic()
            try:
                await super().on_partitions_revoked(revoked)
            finally:
                self._callbacks_began = None
        # The join comes next, and with it another worker may get any of the partitions.
        self._lease.end()
        self.app.producer.record_writer.sender.recall_fenced()

    async def on_partitions_assigned(self, assigned: set[TP], generation_id: int = 0) -> None:
        if not self.worker.ending:
            if not self.assignments.assign(assigned):
                self._drop_held_output()
            if self._session is not None:
                self._session.begin()
            self._notices.pop("lease", None)
            await super().on_partitions_assigned(assigned, generation_id)

    async def perform_seek(self) -> None:
        await self.assignments.open()

    def resume_flow(self) -> None:
        super().resume_flow()
        self.assignments.resume()

    async def seek(self, partition: TP, offset: int) -> None:
        tp = TP(*partition)
        if tp in self.assignments.partitions:
            self.assignments.partitions[tp].start(offset, {})
        else:
            await super().seek(partition, offset)

    async def wait_empty(self) -> None:
        """The drain has been made by the time that Faust asks, and within a limit."""

    def on_buffer_full(self, tp: TP) -> None:
        if self.app.client_only:
            super().on_buffer_full(tp)

    async def verify_all_partitions_active(self) -> None:
        """Faust would report a partition that is paused at the buffer limits as broken."""
