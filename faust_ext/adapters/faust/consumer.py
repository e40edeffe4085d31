"""Faust's aiokafka consumer, with our fetching and commits in place of its own."""

import asyncio
import logging
import time
from collections.abc import Callable, Coroutine, Iterable, Mapping, Set
from functools import partial
from typing import Any

from faust.transport.drivers import aiokafka as driver
from faust.types import TP
from mode import Service

from faust_ext.adapters.aiokafka.abandoned import AbandonedTopicWatch
from faust_ext.adapters.aiokafka.admin import Admin
from faust_ext.adapters.aiokafka.connections import SILENCE_SECONDS, Client
from faust_ext.adapters.aiokafka.fetch_replies import FetchReplies
from faust_ext.adapters.aiokafka.group import GroupClient, connection_options
from faust_ext.adapters.aiokafka.joins import Joins
from faust_ext.adapters.aiokafka.lookups import raise_failed_lookups
from faust_ext.adapters.aiokafka.peers import Peers
from faust_ext.adapters.aiokafka.polling import Poller
from faust_ext.adapters.aiokafka.session import Session
from faust_ext.adapters.aiokafka.static_member import StaticMember
from faust_ext.adapters.aiokafka.subscription import SubscriptionWatch
from faust_ext.adapters.aiokafka.topics import until_answered
from faust_ext.adapters.faust.assignor import CooperativeAssignor, extends_fausts
from faust_ext.adapters.faust.channel_queues import FlowControlHooks
from faust_ext.adapters.faust.checkpoint_topic import KafkaCheckpointTopic
from faust_ext.adapters.faust.consumer_ports import FaustEvents, FaustOutput, FaustRecovery
from faust_ext.adapters.faust.exactly_once import ExactlyOnce
from faust_ext.adapters.faust.holder import ThreadHolder
from faust_ext.adapters.faust.idleness import Idleness
from faust_ext.adapters.faust.plain_agents.acks import AckTracker
from faust_ext.adapters.faust.plain_agents.port import FaustPlainAgents
from faust_ext.adapters.faust.relay import Relay
from faust_ext.adapters.faust.relayed import RelayedTopics
from faust_ext.adapters.faust.tables.in_use import ChangelogsInUse
from faust_ext.adapters.faust.tables.recovery_steps import guard_steps
from faust_ext.common.faults import Fault
from faust_ext.consumer.assignment import AssignmentManager
from faust_ext.consumer.committer import Committer
from faust_ext.consumer.drain import Drain
from faust_ext.consumer.fetch_loop import FetchLoop
from faust_ext.consumer.fetch_planner import FetchPlanner
from faust_ext.consumer.gates import StartGates
from faust_ext.consumer.overflow import Overflow
from faust_ext.consumer.rebalance import Rebalancer
from faust_ext.consumer.transactional_committer import TransactionalCommitter
from faust_ext.engine.engine import Engine
from faust_ext.sinks.base import SinkHost
from faust_ext.worker.fault_handler import FaultHandler
from faust_ext.worker.lease import Lease
from faust_ext.worker.state import Worker
from faust_ext.worker.waits import Notices, Waits

log = logging.getLogger("faust_ext.transport.consumer")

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
        self.lease = lease
        self._notices = notices
        self._engine = engine
        self._gates = gates

        self.group = GroupClient(self._thread, worker, lease)
        self.replies = FetchReplies(settings.ext_max_buffered_bytes // 4)
        self._poller = Poller(self.group, self.replies, settings)
        self.relay = Relay(app, faults)
        # A relayed record is held both raw and decoded, in a queue and then in recovery's buffer.
        self.relayed = RelayedTopics(app, self.relay, settings.ext_max_buffered_bytes // 8)
        plain_agents = FaustPlainAgents(app, engine, ack_tracker, self.relay)
        self._in_use = ChangelogsInUse(app)
        recovery, events = FaustRecovery(app, self._in_use), FaustEvents(app)
        self._checkpoint_topic = KafkaCheckpointTopic(app, waits)
        overflow = Overflow(self._checkpoint_topic)
        make_committer: Callable[..., Committer] = Committer
        self._exactly_once: ExactlyOnce | None = None
        if engine.referee is not None and not app.client_only:
            self._exactly_once = ExactlyOnce(
                app, engine, faults, waits, self.group, self._checkpoint_topic
            )
            overflow = Overflow(self._exactly_once, required=True)
            make_committer = partial(
                TransactionalCommitter,
                referee=engine.referee,
                transactions=self._exactly_once.transactions,
                lease=lease,
                rejoin=self.halt_and_rejoin,
            )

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
            overflow=overflow,
            recovery=recovery,
            plain_agents=plain_agents,
        )
        self.committer = make_committer(
            settings=settings,
            notices=notices,
            assignments=assignments,
            group=self.group,
            overflow=overflow,
            plain_agents=plain_agents,
            events=events,
        )
        engine.crash_watch.save_with(self.committer.save)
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
        self._rebalancer = Rebalancer(
            settings=settings,
            worker=worker,
            faults=faults,
            lease=lease,
            assignments=assignments,
            drain=self.drain,
            group=self.group,
            output=FaustOutput(app),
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
        self._holder = ThreadHolder(app, self._rebalancer, faults)
        self._watches: list[asyncio.Task[None]] = []
        #: What the app itself had paused when the last rebalance began.
        self._paused_by_app: Set[TP] = frozenset()
        #: When the callbacks of the rebalance under way began.
        self._callbacks_began: float | None = None
        self._flow_hooks = FlowControlHooks(
            app, lambda: assignments.carrying_on, assignments.redeliver_to_plain_agents
        )

    def _new_consumer_thread(self) -> ConsumerThread:
        return ConsumerThread(self, loop=self.loop, beacon=self.beacon)

    async def subscribe(self, topics: Iterable[str]) -> None:
        raise_failed_lookups(self.group.client)
        self._poller.prepare(self._is_read_whole)
        if self._session is None and not self.app.client_only:
            if self._exactly_once is not None and not await self._exactly_once.start():
                return
            self._prepare_to_join()
        await super().subscribe(topics)

    def _is_read_whole(self, topic: str) -> bool:
        """Whether a new group starts at its beginning, even with "latest"."""
        return topic in self._engine.repartition_topics or topic in self.app.tables.changelog_topics

    def _prepare_to_join(self) -> None:
        coordinator, loop = self.group.coordinator, self.loop

        def on_replaced() -> None:
            loop.call_soon_threadsafe(self._give_way)

        self._session = session = Session(coordinator, self.lease, on_replaced)
        if self.app.conf.consumer_group_instance_id is not None:
            self._gates.add(StaticMember(self.app, coordinator, session).wait_for_predecessor)
        guard_steps(self.app.tables.recovery)
        watch = SubscriptionWatch(self._notices, self.group, session)
        connect = partial(Admin, connection_options(self.app))
        abandoned = AbandonedTopicWatch(self._notices, self.group, connect)
        self._watches = [
            self._faults.spawn("the watch on abandoned topics", abandoned.run()),
            self._faults.spawn("the watch on subscribed topics", watch.run()),
            self._faults.spawn("the first join", self.group.watch_first_join()),
        ]
        assignor, wanted = self.app.assignor, self.app.conf.ext_rebalance == "cooperative"
        if extends_fausts(assignor) and (wanted or assignor in coordinator._assignors):
            # With no tables or standbys Faust offers round-robin alone, and others may need that.
            coordinator._assignors = list(dict.fromkeys([assignor, *coordinator._assignors]))
            self._prepare_to_cooperate(session)
        elif wanted:
            log.warning(
                "Every rebalance stops all partitions, because the app's PartitionAssignor does "
                'not extend Faust\'s. Make it a subclass of that, or set ext_rebalance="eager".'
            )

    def _prepare_to_cooperate(self, session: Session) -> None:
        """An eager worker does so too, since it may come to lead cooperative ones."""
        coordinator, holder = self.group.coordinator, self._holder
        holder.read_from(CooperativeAssignor(self.app, lambda: holder.holds))
        peers = Peers(coordinator)
        self.group.cooperate(Joins(coordinator, session, peers, self.lease, holder), peers)
        session.mark_joins()
        self._in_use.attach()
        self._watches.append(self._faults.spawn("the watch on peers", self.group.follow_peers()))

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
        for watch in self._watches:
            watch.cancel()
        self._checkpoint_topic.close()
        if self._exactly_once is not None:
            self._exactly_once.close()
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
                unpaused=self._unpaused,
            )
        except (Exception, asyncio.CancelledError) as error:
            if not (self.worker.ending or fetcher.should_stop):
                self._faults.fail(Fault("the fetcher died", error))

    def _unpaused(self) -> Set[TP] | None:
        """Faust pauses everything for a rebalance, and then resumes the changelogs to recover."""
        unpaused: Set[TP] | None = self._active_partitions if self.flow_active else None
        if not self.assignments.carrying_on:
            return unpaused
        running = self.assignments.partitions.keys() - self._paused_by_app
        return running | self._in_use.fetchable(unpaused or frozenset())

    def _between_fetches(self) -> None:
        self.ack_tracker.settle()
        if topics := self.ack_tracker.take_topics_to_redeliver():
            self.assignments.redeliver_to_plain_agents(topics)
        self.committer.count_records()
        if self.assignments.missing_changelogs:
            self.group.refresh_metadata()
        if self.lease.lapsed and not self.worker.ending:
            self._act_on_lapse()
        # Faust's streams write these whatever the consumer is, and nothing else empties them.
        self._acked.clear()
        self._acked_index.clear()

    def _act_on_lapse(self) -> None:
        if self.assignments.flowing:
            self._notices["lease"] = "the session has lapsed; waiting to rejoin the group"
            self.halt_and_rejoin()
        began = self._callbacks_began
        if began is not None and time.monotonic() - began > _CALLBACK_SECONDS:
            # A callback may be waiting for a send that is queued behind the held output.
            self._drop_held_output()

    def halt(self) -> None:
        """Start no more records of any partition, until the next assignment."""
        self.assignments.halt(self.assignments.assigned)
        self.fetching.plan_again()

    def halt_and_rejoin(self) -> None:
        self.halt()
        self._holder.let_go(at_once=False)  # if a join is under way, its own drain is past
        self.group.rejoin()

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
        self.fetching.plan_again()
        if self.worker.running:
            self._paused_by_app = self.assignments.assigned.difference(self._unpaused() or ())
        await self._rebalancer.prepare_to_join()
        self.stop_flow()
        self._holder.note_running(self._running_on())
        if self._holder.holds:
            self._flow_hooks.outlast_generations()
        # A stopping app would close the connection that its last commit needs.
        if not self.worker.ending:
            self._callbacks_began = time.monotonic()
            try:
                await super().on_partitions_revoked(revoked - self._running_on())
            finally:
                self._callbacks_began = None
        self._rebalancer.about_to_join()

    def _running_on(self) -> set[TP]:
        """The held partitions of ``@ext.agent``s, and those of the changelogs beside them."""
        holds = self._rebalancer.holds
        topics = {topic for stage in self._engine.stages for topic in stage.topics}
        return {tp for tp in holds if tp.topic in topics or self._is_changelog_tp(tp)}

    async def on_partitions_assigned(self, assigned: set[TP], generation_id: int = 0) -> None:
        kept_all = await self._rebalancer.joined(assigned, self._holder.instructions)
        if not self.worker.ending:
            if not kept_all:
                self._drop_held_output()
            if self._session is not None:
                self._session.begin()
            self._notices.pop("lease", None)
            await self._holder.signal_late_revocation()
            await super().on_partitions_assigned(assigned, generation_id)

    async def perform_seek(self) -> None:
        await self.assignments.open()

    def stop_flow(self) -> None:
        super().stop_flow()
        self.fetching.plan_again()

    def resume_flow(self) -> None:
        super().resume_flow()
        self.assignments.resume()
        self.fetching.plan_again()

    def pause_partitions(self, tps: Iterable[TP]) -> None:
        super().pause_partitions(tps)
        self.fetching.plan_again()

    def resume_partitions(self, tps: Iterable[TP]) -> None:
        super().resume_partitions(tps)
        self.fetching.plan_again()

    async def seek(self, partition: TP, offset: int) -> None:
        tp = TP(*partition)
        if tp in self.assignments.partitions:
            self.assignments.partitions[tp].start(offset, {})
            self.fetching.plan_again()
        else:
            await super().seek(partition, offset)

    async def wait_empty(self) -> None:
        """The drain has been made by the time that Faust asks, and within a limit."""

    def on_buffer_full(self, tp: TP) -> None:
        if self.app.client_only:
            super().on_buffer_full(tp)

    async def verify_all_partitions_active(self) -> None:
        """Faust would report a partition that is paused at the buffer limits as broken."""
