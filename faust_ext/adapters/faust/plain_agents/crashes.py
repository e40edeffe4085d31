"""Sees every way in which a plain ``@app.agent`` ends, before its last ack can count."""

import asyncio
import time
from collections import Counter, deque
from collections.abc import Awaitable
from typing import Any

from aiokafka.errors import TopicAuthorizationFailedError, UnknownTopicOrPartitionError
from faust.exceptions import ProducerSendError
from faust.types import TP

from faust_ext.adapters.faust.agent_base import AgentBase, refuse_inexact_agent
from faust_ext.adapters.faust.plain_agents.acks import AckTracker
from faust_ext.adapters.faust.plain_agents.output import teach_keyed
from faust_ext.adapters.faust.plain_agents.runs import PlainRun
from faust_ext.adapters.faust.plain_agents.stream import batcher_of
from faust_ext.common.faults import Fault
from faust_ext.settings import is_exactly_once
from faust_ext.sinks.base import BufferedSink, SinkHost
from faust_ext.worker.fault_handler import FaultHandler
from faust_ext.worker.scope import current_scope
from faust_ext.worker.state import Worker

#: Crashes of one agent, with no record finished between them, that are fatal.
CRASH_LOOP = 10
#: A run that lasted this long and was given no record is no part of a crash loop.
_SETTLED_SECONDS = 60.0
_RESTART_DELAYS = (0.25, 0.5)
_CLOSED_TOPIC = (TopicAuthorizationFailedError, UnknownTopicOrPartitionError)


def watch_plain_agents(
    app: Any, worker: Worker, faults: FaultHandler, sinks: SinkHost, ack_tracker: AckTracker
) -> None:
    """Those that there are, and those that are made while the app runs."""

    def watch(name: str, agent: Any) -> None:
        if is_exactly_once(app.conf) and not (app.client_only or app.producer_only):
            refuse_inexact_agent(name, agent)
        if not isinstance(agent, AgentBase):
            for sink in agent._sinks:
                if isinstance(sink, BufferedSink):
                    sinks.adopt(sink)
            if "_execute_actor" not in vars(agent):
                crashes = _CrashWatch(worker, faults, ack_tracker, agent)
                agent._execute_actor = crashes.execute_actor
                agent._stop_supervisor = crashes.stop_supervisor
                teach_keyed(agent)

    agents = app.agents
    for name, agent in agents.items():
        watch(name, agent)
    agents.on_key_set = watch


def cancel_busy_agents(ack_tracker: AckTracker) -> None:
    """Faust restarts a cancelled actor, unless its agent is stopping."""
    holders = ack_tracker.holders()
    for run in ack_tracker.runs.values():
        if run.stream not in holders and not ack_tracker.surrendered:
            continue
        # What a take() has gathered is read again, here or by its next owner.
        if run.batcher is not None:
            run.batcher.drop_kafka_records()
        if not run.asking or run.has_foreign_take:
            run.actor.cancelled_by_drain = True
            run.task.cancel()


def fault_of(
    ack_tracker: AckTracker, run: PlainRun, cause: str, error: BaseException | None
) -> Fault:
    """A fault that names the oldest record in the run's hands, if it has one."""
    for message in ack_tracker.held_by(run):
        return Fault(cause, error, run.agent, message.topic, message.partition, message.offset)
    return Fault(cause, error, run.agent)


def _keep_channel_until_revoked(actor: Any) -> None:
    """Faust drops an isolated partition's channel when its loop ends, even by a crash."""
    channel, stock = actor.stream.channel, actor.on_isolated_partition_revoked

    async def revoked(tp: TP) -> None:
        try:
            await stock(tp)
        finally:
            actor.agent.app.topics.discard(channel)
            if (batcher := batcher_of(actor.stream.get_active_stream())) is not None:
                batcher.stop()

    channel.on_stop_iteration = lambda: None
    actor.on_isolated_partition_revoked = revoked


class _CrashWatch:
    """Wraps each run of one plain agent's body, and surrenders if it ends in a fatal way."""

    def __init__(
        self, worker: Worker, faults: FaultHandler, ack_tracker: AckTracker, agent: Any
    ) -> None:
        self._worker = worker
        self._faults = faults
        self._ack_tracker = ack_tracker
        self._agent = agent
        self._stock = agent._execute_actor
        self._stock_stop = agent._stop_supervisor
        self._crashes = 0
        self._has_run = False
        #: What each live run had finished at the agent's last crash.
        self._finished: dict[PlainRun, int] = {}
        #: The records in hand at the latest crashes that had records read again.
        self._may_return: deque[set[tuple[TP, int]]] = deque(maxlen=CRASH_LOOP)

    async def execute_actor(self, body: Awaitable[None], actor: Any) -> None:
        if not self._has_run:
            self._has_run = True
            if topics := self._agent.get_topic_names():
                self._agent.app.agents.update_topic_index()
                self._agent.app.topics.agent_started(topics)
        # Faust goes on naming an isolated partition's first actor, so a later one is never stopped.
        by_partition = self._agent._actor_by_partition
        by_partition.update(
            {tp: actor for tp in actor.active_partitions or () if tp in by_partition}
        )
        if actor.active_partitions is not None:
            _keep_channel_until_revoked(actor)
        slot = (self._agent.name, actor.index, frozenset(actor.active_partitions or ()))
        run = self._ack_tracker.begin_run(slot, actor)
        current_scope.set(run)
        self._finished[run] = 0
        # mode gives up at two restarts in 10 ms, which one drain can cause. Make it wait instead.
        if (bucket := getattr(self._agent.supervisor, "_bucket", None)) is not None:
            bucket.raises = None
        try:
            await self._stock(self._run(body, run), actor)
        except GeneratorExit:
            raise
        except BaseException as error:  # from the agent's on_error, or Faust's own cancellation
            if not self._judge(error, run):
                raise
        finally:
            del self._finished[run]
            run.note_ended()
            # While its abandoned take() goes on acking, the run has to hold those acks back.
            if not (actor.crashed or run.discarding) and self._ack_tracker.runs.get(slot) is run:
                self._ack_tracker.forget_run(slot)

    async def stop_supervisor(self) -> None:
        """Faust does not cancel a body that it has only just restarted, and then waits for it."""
        await self._stock_stop()
        for run in self._finished:
            run.task.cancel()

    async def _run(self, body: Awaitable[None], run: PlainRun) -> None:
        try:
            await body
        except GeneratorExit:
            raise
        except BaseException as error:
            if self._judge(error, run):
                return
            if isinstance(error, Exception) and self._is_crash_loop(run):
                self._fail(f"an agent crashed {CRASH_LOOP} times in a row", error, run)
                return
            await run.prepare_for_restart()
            if run.batching and not run.cancelled:  # a drain reads everything again anyway
                self._redeliver_what_is_left(run)
            self._hasten_restart()
            raise
        if not self._stopping(run.actor):
            self._fail("an agent returned", None, run)

    def _redeliver_what_is_left(self, run: PlainRun) -> None:
        """That is a batch of ``noack_take()``, or whatever a foreign ``take()`` has dropped."""
        places, left = self._places(run), self._ack_tracker.let_go(run)
        topics = {message.topic for message in left if not message.reader.closed}
        if run.has_foreign_take:
            topics.update(getattr(run.stream.channel, "topics", ()))
        if topics:
            self._ack_tracker.note_missing_records(topics)
            self._may_return.append(places)

    def _places(self, run: PlainRun) -> set[tuple[TP, int]]:
        return {(message.tp, message.offset) for message in self._ack_tracker.held_by(run)}

    def _hasten_restart(self) -> None:
        """Faust replaces an actor and starts it in two passes, which it makes 5 s apart."""
        if (supervisor := self._agent.supervisor) is not None:
            for delay in _RESTART_DELAYS:
                asyncio.get_running_loop().call_later(delay, supervisor.wakeup)

    def _judge(self, error: BaseException, run: PlainRun) -> bool:
        """Surrender if the error is fatal, and say whether it was."""
        actor = run.actor
        expected = getattr(actor, "cancelled_by_drain", False) or self._stopping(actor)
        if isinstance(error, asyncio.CancelledError) and expected:
            run.note_cancelled()
            return False
        if isinstance(error, ProducerSendError) and isinstance(error.__cause__, _CLOSED_TOPIC):
            # Faust's restart would commit this record, and every later one, with no output.
            self._fail("a plain agent sends to a topic that is missing or forbidden", error, run)
            return True
        if not self._faults.is_fatal(error):
            return False
        self._fail(f"an agent raised {type(error).__name__}", error, run)
        return True

    def _is_crash_loop(self, crashed: PlainRun) -> bool:
        """Count this crash. A record that any run of the agent has finished restarts the count."""
        held = Counter(
            stream for streams in self._ack_tracker.in_hand.values() for stream in streams
        )
        held[crashed.stream] = len(self._ack_tracker.held_by(crashed))
        before = self._finished
        self._finished = {run: run.finished(held[run.stream]) for run in before}
        succeeded = any(count > before[run] for run, count in self._finished.items())
        settled = not crashed.taken and time.monotonic() - crashed.began > _SETTLED_SECONDS
        # The good records before a bad one are read again with it, and prove nothing.
        returned = any(map(self._places(crashed).intersection, self._may_return))
        self._crashes = 1 if (succeeded and not returned) or settled else self._crashes + 1
        return self._crashes >= CRASH_LOOP

    def _stopping(self, actor: Any) -> bool:
        isolated = actor.active_partitions
        revoked = isolated and isolated.isdisjoint(self._agent._actor_by_partition)
        return bool(self._worker.ending or self._agent.should_stop or actor.should_stop or revoked)

    def _fail(self, cause: str, error: BaseException | None, run: PlainRun) -> None:
        self._faults.fail(fault_of(self._ack_tracker, run, cause, error))
