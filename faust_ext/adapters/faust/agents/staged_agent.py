"""Starts and stops the stages that run an agent's body."""

import asyncio
import logging
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from faust.types import ChannelT, TopicT

from faust_ext.adapters.faust.agent_base import AgentBase
from faust_ext.adapters.faust.agents.channels import ChannelPump
from faust_ext.adapters.faust.agents.forwarding import forward
from faust_ext.adapters.faust.agents.output import Output
from faust_ext.adapters.faust.agents.ports import AppHost, ChannelSource, channel_of
from faust_ext.adapters.faust.agents.stream import KeyedStream, end_streams
from faust_ext.adapters.faust.agents.topology import RepartitionStep, Topology
from faust_ext.adapters.faust.ignored_settings import warn_of_ignored_hooks
from faust_ext.adapters.faust.service_gate import ServiceGate
from faust_ext.adapters.faust.tables.discovery import prepare_tables
from faust_ext.adapters.faust.tables.repairs import TableRepairs
from faust_ext.common.faults import Fault
from faust_ext.engine.actor import Actor
from faust_ext.engine.causal_topic import CausalTopic
from faust_ext.engine.engine import Engine
from faust_ext.engine.stage import Stage
from faust_ext.errors import ConfigurationError
from faust_ext.options import AgentOptions, DeadLetter
from faust_ext.sinks.base import BufferedSink, SinkHost
from faust_ext.worker.fault_handler import FaultHandler
from faust_ext.worker.state import Worker

log = logging.getLogger("faust_ext.agents.agent")

#: How long start-up waits for a body to reach its loop, and so to show any ``group_by``.
_SET_UP_SECONDS = 5.0
#: A forwarder runs one record of a partition at a time, so more actors would rarely have work.
_MAX_FORWARDERS = 32


class StagedAgent(AgentBase):
    """A Faust agent whose body runs in the engine, on a worker or under ``test_context()``."""

    logger = log
    app: Any
    in_test = False

    def __init__(
        self,
        fun: Callable[..., Any],
        *,
        engine: Engine,
        worker: Worker,
        faults: FaultHandler,
        sink_host: SinkHost,
        options: AgentOptions,
        tables: TableRepairs | None = None,
        causal_topic: Callable[[], CausalTopic] | None = None,
        services: ServiceGate | None = None,
        **faust_options: Any,
    ) -> None:
        super().__init__(fun, concurrency=options.concurrency, **faust_options)
        self._engine = engine
        self._worker = worker
        self._faults = faults
        self._sink_host = sink_host
        self._tables = tables
        self.options = options
        self._causal_topic = causal_topic
        self._services = services
        self._output = Output(self, self.sinks)
        #: In the order in which records pass through them. The last runs the body.
        self.stages: list[Stage] = []
        self._pump: ChannelPump | None = None
        self._channel_tasks: list[asyncio.Task[None]] = []

    def add_sink(self, sink: Any) -> None:
        super().add_sink(sink)
        if self.started:
            self._use_sinks()

    def _use_sinks(self) -> None:
        for sink in self.sinks:
            if isinstance(sink, BufferedSink) and not self.in_test:
                self._sink_host.adopt(sink)
        self._output.set_sinks(self.sinks)

    async def on_start(self) -> None:
        source = self.channel
        if not isinstance(source, TopicT):
            source = aiter(source)
        topology = Topology(self.app, self.name, source, in_test=self.in_test)
        last = self._new_stage(self.name, source, self.options)
        self.stages = [last]
        self._use_sinks()
        warn_of_ignored_hooks(self.name, source)
        self._output.topic_sinks.check_at_start(self.sinks)

        def body(actor: Actor) -> Any:
            self.become_current()
            return self.run_body(KeyedStream(self.app, topology, last, actor))

        last.start(body, self._output.emit)
        await self._learn_topology(topology, last)
        if self._worker.ending:
            await self._wait_for_the_end()
            return
        if isinstance(source, TopicT):
            repartitioned = topology.repartitions[-1].target if topology.repartitions else None
            if repartitioned is not None:
                last.read_repartitioned(ChannelSource(self.app, repartitioned))
            self.stages[:0] = [
                self._forwarder(topology, repartition) for repartition in topology.repartitions
            ]
            try:
                await self._prepare_topics(topology)
                if self._tables is not None:
                    self._tables.apply()  # some may have been declared since the app began to start
                await prepare_tables(self, last, repartitioned=repartitioned)
            except ConfigurationError as error:
                self._faults.fail(Fault(str(error), error, self.name))
                await self._wait_for_the_end()
                return
            if last.causality is not None and self._causal_topic is not None:
                self._causal_topic().add(self.name, last.causality)
            self.app.topics.agent_started([t for stage in self.stages for t in stage.topics])
        else:
            self._read_channel(last)
        self._engine.add(self.stages)

    def _new_stage(self, name: str, channel: ChannelT[Any], options: AgentOptions) -> Stage:
        source = ChannelSource(self.app, channel)
        return self._engine.new_stage(AppHost(self.app), self.name, name, source, options)

    def _read_channel(self, stage: Stage) -> None:
        """Items are taken in even while they may not run, since a rebalance empties a channel."""

        async def resume_after(services: ServiceGate) -> None:
            await services.wait()
            stage.resume()

        spawn, limit = self._faults.spawn, self.app.conf.ext_max_buffered_records
        self._pump = pump = ChannelPump(stage, channel_of(stage), limit)
        self._channel_tasks = [
            spawn(f"the channel reader of {self.name}", work)
            for work in (pump.read_channel(), pump.release_senders())
        ]
        if self._services is not None and self._services.closed:
            self._channel_tasks += [spawn(f"{self.name}'s wait", resume_after(self._services))]
        else:
            stage.resume()

    async def _wait_for_the_end(self) -> None:
        """Start-up goes no further, since Faust would make changelogs and join the group."""
        await self.sleep(self.app.conf.ext_surrender_timeout)

    def run_body(self, stream: KeyedStream[object]) -> Any:
        fun: Any = self.fun
        return fun(stream)

    async def _learn_topology(self, topology: Topology, stage: Stage) -> None:
        settled = asyncio.ensure_future(topology.settled.wait())
        endings = [settled, stage.actors[0].task]
        await asyncio.wait(endings, timeout=_SET_UP_SECONDS, return_when=asyncio.FIRST_COMPLETED)
        settled.cancel()
        topology.settled.set()

    def _forwarder(self, topology: Topology, repartition: RepartitionStep) -> Stage:
        policy, causal = self.options.on_failure, self.options.causal
        if causal and not causal.release_failed and policy != "crash":
            # Past the repartition topic, nothing would know that the chain has a hole.
            policy = "park"
        # One record of a partition at a time keeps the source order for every new key.
        options = replace(
            self.options,
            concurrency=min(self.options.concurrency, _MAX_FORWARDERS),
            ordering="partition",
            key=None,
            keys=None,
            causal=None,
            rate_limit=None,
            on_failure=policy,
        )
        name = f"{self.name} to {repartition.target.get_topic_name()}"
        stage = self._new_stage(name, repartition.source, options)
        record_writer = self.app.producer.record_writer
        stage.start(
            lambda actor: forward(
                repartition, record_writer, KeyedStream(self.app, topology, stage, actor), actor
            )
        )
        return stage

    async def _prepare_topics(self, topology: Topology) -> None:
        record_writer = self.app.producer.record_writer
        policy = self.options.on_failure
        if isinstance(policy, DeadLetter):
            topic = self.app.topic(policy.topic) if isinstance(policy.topic, str) else policy.topic
            await record_writer.prepare(topic)
            record_writer.policies.watch(topic)
        for repartition in topology.repartitions:
            name = repartition.target.get_topic_name()
            partitions = await record_writer.prepare(repartition.target)
            if repartition.target.internal:
                self._engine.add_repartition_topic(name)
            if repartition.target.partitions not in (None, partitions):
                wanted = repartition.target.partitions
                log.warning("%s exists with %d partitions, not %d", name, partitions, wanted)

    async def on_stop(self) -> None:
        if any(stage.readers and stage.topics for stage in self.stages) and not self._worker.ending:
            cause = (
                "an @ext.agent was stopped or restarted apart from its app, and left its records"
            )
            self._faults.fail(Fault(cause, agent=self.name))
        for task in self._channel_tasks:
            task.cancel()
        actors = [actor for stage in self.stages for actor in stage.actors]
        # Together, so that a body in stream.sleep() wakes to find that its stage is stopping.
        await asyncio.gather(*(stage.stop() for stage in self.stages), end_streams(actors))
        self._engine.remove(self.stages)
