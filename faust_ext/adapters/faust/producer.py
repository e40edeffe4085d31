"""Faust's producer, made to write through our writer and to keep a record open until it has."""

import asyncio
import contextlib
import contextvars
import logging
import math
import time
from collections.abc import Awaitable, Callable, Mapping
from functools import partial
from typing import Any

from faust.exceptions import NotReady
from faust.transport.drivers import aiokafka as driver
from faust.types import TP, FutureMessage
from mode import Seconds, want_seconds

from faust_ext.adapters.aiokafka.batch_sender import BatchSender, SenderOptions
from faust_ext.adapters.aiokafka.policies import PolicyCheck
from faust_ext.adapters.aiokafka.topics import NewTopic, Topics, default_to_cluster_replication
from faust_ext.adapters.faust.output.producer_front import ProducerClient, ProducerFront
from faust_ext.adapters.faust.output.record_writer import RecordWriter
from faust_ext.adapters.faust.output.send_sensors import SendSensors
from faust_ext.adapters.faust.output.sending import Send, begin_send, current_send
from faust_ext.adapters.faust.tables.changelog import ChangelogWriter
from faust_ext.adapters.faust.tables.guard import TableGuard
from faust_ext.adapters.faust.tables.rollback import roll_back_tables
from faust_ext.adapters.faust.tables.staged_changelog import StagedChangelogWriter
from faust_ext.settings import is_exactly_once
from faust_ext.worker.fault_handler import FaultHandler
from faust_ext.worker.lease import Lease
from faust_ext.worker.scope import current_scope, waiting_for_output
from faust_ext.worker.waits import Notices, Waits

log = logging.getLogger("faust_ext.transport.producer")

_ALL_REPLICAS = -1
_POLL_SECONDS = 0.005

TopicCreator = Callable[[Topics, NewTopic], Awaitable[None]]


class Producer(driver.Producer):
    """``app.producer``. It builds the writer, and ties each send to the record that made it."""

    app: Any
    transport: Any
    buffer: Any
    _producer: ProducerFront | None
    changelogs: ChangelogWriter
    sender_options: SenderOptions
    #: False for the embedded broker.
    has_transactions = True

    logger = log

    def __init__(
        self,
        transport: Any,
        *,
        faults: FaultHandler,
        lease: Lease,
        waits: Waits,
        notices: Notices,
        **kwargs: Any,
    ) -> None:
        super().__init__(transport, **kwargs)
        self._faults = faults
        self._lease = lease
        self._waits = waits
        self._notices = notices
        #: What ``send_soon`` has put in Faust's buffer, and its task has not yet passed on.
        self._buffered: dict[FutureMessage, Send] = {}
        #: For each topic, the newest of those.
        self._last_buffered: dict[str, FutureMessage] = {}
        self._policy_check: asyncio.Task[None] | None = None
        #: One deadline for all the flushes of a stop, of which Faust makes several.
        self._flush_by = math.inf
        self._topic_creator: TopicCreator = Topics.create
        self.buffer._send_pending = self._send_buffered
        self.app._producer_flush = self._flush_at_stop

    @property
    def record_writer(self) -> RecordWriter:
        if self._producer is None:
            raise NotReady("Producer service not yet started")
        return self._producer.record_writer

    def create_topics_with(self, creator: TopicCreator) -> None:
        """For a broker that has another way to make topics than Kafka's CreateTopics request."""
        self._topic_creator = creator

    def do_without_transactions(self) -> None:
        self.has_transactions = False

    def _new_producer(self, transactional_id: str | None = None) -> ProducerFront:
        front = ProducerFront(**{**self._settings_default(), **self._settings_auth()})
        conf = self.app.conf
        client = ProducerClient.of(front, self._waits, conf.broker_session_timeout)
        if self.acks == 0:
            log.warning(
                "producer_acks=0 would let a record be committed although Kafka refused its "
                "output, so acknowledgements from all replicas are asked for. Remove the setting."
            )
        self.sender_options = options = SenderOptions(
            acks=1 if self.acks == 1 else _ALL_REPLICAS,
            linger=self.linger_ms / 1000,
            batch_bytes=self.max_batch_size,
            request_bytes=self.max_request_size,
            codec=front._message_accumulator._compression_type,
        )
        slow, sensors = conf.ext_slow_record_timeout, SendSensors(self.app)
        sender = BatchSender(
            client, options, self._faults, self._lease, self._waits, slow, sensors.request_answered
        )
        record_writer = RecordWriter(
            self.app.producer,
            client=client,
            sender=sender,
            topics=client.topics,
            policies=PolicyCheck(client, self._notices, slow),
            sensors=sensors,
            on_dropped=partial(roll_back_tables, self.app),
            stages_output=is_exactly_once(conf),
        )
        front.write_through(record_writer)
        guard = TableGuard(conf.ext_table_guard, self._notices, exact=is_exactly_once(conf))
        kind = StagedChangelogWriter if record_writer.stages_output else ChangelogWriter
        self.changelogs = kind(self._faults, guard, record_writer)
        return front

    async def on_start(self) -> None:
        # The buffer's task sends for everyone, so it must not inherit an agent's scope.
        token = current_scope.set(None)
        try:
            with self._waits.on("a first answer from Kafka"):
                await super().on_start()
        finally:
            current_scope.reset(token)
        self._flush_by = math.inf
        policies = self.record_writer.policies
        for table in self.app.tables.values():
            default_to_cluster_replication(table.changelog_topic)
            policies.watch(table.changelog_topic)
        self._policy_check = contextvars.Context().run(
            self._faults.spawn, "the check of topics' policies", policies.run()
        )

    async def on_stop(self) -> None:
        if self._policy_check is not None:
            self._policy_check.cancel()
        await self._flush_at_stop(self.log, stopping=True)
        await super().on_stop()

    async def send(self, topic: str, *args: Any, **kwargs: Any) -> Any:
        send = current_send.get()
        if send is not None and not send.queued:
            return await super().send(topic, *args, **kwargs)  # called by _send_buffered
        send = begin_send(self.record_writer)
        token = current_send.set(send)
        try:
            if topic in self._last_buffered:  # or this message would overtake that one
                await self._wait_until_passed_on(self._last_buffered[topic])
            return await super().send(topic, *args, **kwargs)
        finally:
            current_send.reset(token)
            if not send.queued:
                send.abandon()

    def send_soon(self, fut: Any) -> None:
        if self._producer is None:
            self.buffer.pending.put_nowait(fut)  # not connected, as in a unit test
            return
        message = fut.message
        topic = message.channel.get_topic_name()
        table = self.app.tables._changelogs.get(topic)
        if table is not None and message.partition is not None:
            headers = message.headers
            headers = list(headers.items()) if isinstance(headers, dict) else headers or ()
            place = topic, message.partition
            self.changelogs.write(table, place, message.key, message.value, headers, fut)
            return
        self._buffered[fut] = begin_send(self.record_writer)
        self._last_buffered[topic] = fut
        self.buffer.pending.put_nowait(fut)

    async def _wait_until_passed_on(self, fut: FutureMessage) -> None:
        with waiting_for_output():
            await asyncio.sleep(0)  # as a rule one pass of the event loop is enough
            while fut in self._buffered:
                await asyncio.sleep(_POLL_SECONDS)

    async def _send_buffered(self, fut: FutureMessage) -> None:
        send = self._buffered.get(fut) or Send(self.record_writer, None)
        token = current_send.set(send)
        try:
            await fut.message.channel.publish_message(fut, wait=False)
        except Exception as error:
            if not send.has_record:
                raise
            send.abandon(error)
            if not fut.done():
                fut.set_exception(error)
        else:
            if not send.queued:
                send.abandon()
        finally:
            current_send.reset(token)
            self._buffered.pop(fut, None)
            if self._last_buffered.get(topic := fut.message.channel.get_topic_name()) is fut:
                del self._last_buffered[topic]

    def key_partition(self, topic: str, key: bytes) -> TP:
        return TP(topic, self.record_writer.partition_for(topic, key))

    async def flush(self) -> None:
        if self._buffered:
            await self._wait_until_passed_on(next(reversed(self._buffered)))
        if self._producer is not None:
            with waiting_for_output():
                await self._producer.flush()

    async def _flush_at_stop(self, logger: object, *, stopping: bool = False) -> None:
        """Flush within ``ext_surrender_timeout``, where Faust would wait for ever.

        Faust calls it at a rebalance too. That is ignored, since the drain has waited for output.
        """
        if self._producer is None or not (stopping or self.app.should_stop):
            return
        sender = self.record_writer.sender
        if self._lease.lapsed:
            self.record_writer.take_fenced()  # their records are uncommitted, and run again
        self._flush_by = min(self._flush_by, time.monotonic() + self.app.conf.ext_surrender_timeout)
        with contextlib.suppress(asyncio.TimeoutError):
            await asyncio.wait_for(self.flush(), self._flush_by - time.monotonic())
        if stopping and (unsent := sender.waiting + len(self._buffered)):
            log.error("Kafka never acknowledged %d messages sent outside any agent", unsent)

    async def create_topic(
        self,
        topic: str,
        partitions: int,
        replication: int,
        *,
        config: Mapping[str, Any] | None = None,
        retention: Seconds | None = None,
        compacting: bool | None = None,
        deleting: bool | None = None,
        ensure_created: bool = False,
        **options: Any,
    ) -> None:
        if not self.app.conf.topic_allow_declare:
            log.warning("topic_allow_declare is off, so the topic %r is not created", topic)
            return
        milliseconds = int(want_seconds(retention) * 1000) if retention else None
        settings = self.transport._topic_config(milliseconds, compacting, deleting)
        settings.update(config or {})
        new = NewTopic(topic, partitions, replication, settings, must_be_new=ensure_created)
        await self._topic_creator(self.record_writer.topics, new)
