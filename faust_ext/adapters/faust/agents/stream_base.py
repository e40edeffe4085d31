"""What an ``@ext.agent``'s stream has of ``faust.Stream`` besides the ways to read it."""

import asyncio
import sys
from typing import Any, NoReturn, TypeVar

from faust.types import AppT, ChannelT, EventT, TopicT

from faust_ext.adapters.faust.agents.stream_service import StreamService
from faust_ext.adapters.faust.agents.stream_state import StreamState
from faust_ext.adapters.faust.agents.topology import Topology
from faust_ext.errors import ConfigurationError

Self = TypeVar("Self", bound="StreamBase")


class _OfService:
    """An attribute of the stream's service, which is made only for a body that uses one."""

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, stream: "StreamBase | None", owner: type) -> Any:
        return self if stream is None else getattr(stream._service, self._name)


class StreamBase:
    """The service methods, counts and refusals of a ``KeyedStream``."""

    app: AppT
    prefix: str
    _state: StreamState
    _topology: Topology

    #: Faust gives these a value only for isolated partitions and joins, which are refused.
    active_partitions = join_strategy = outbox = None

    abstract = _OfService()
    add_async_context = _OfService()
    add_context = _OfService()
    add_future = _OfService()
    add_runtime_dependency = _OfService()
    async_exit_stack = _OfService()
    beacon = _OfService()
    crash = _OfService()
    crash_reason = _OfService()
    crashed = _OfService()
    crontab = _OfService()
    Diag = _OfService()
    diag = _OfService()
    exit_stack = _OfService()
    from_awaitable = _OfService()
    human_tracebacks = _OfService()
    itertimer = _OfService()
    join_services = _OfService()
    log = _OfService()
    logger = _OfService()
    loop = _OfService()
    maybe_start = _OfService()
    mundane_level = _OfService()
    on_first_start = _OfService()
    on_init = _OfService()
    on_init_dependencies = _OfService()
    on_restart = _OfService()
    on_shutdown = _OfService()
    on_start = _OfService()
    on_started = _OfService()
    on_stop = _OfService()
    remove_dependency = _OfService()
    restart = _OfService()
    restart_count = _OfService()
    service_reset = _OfService()
    set_shutdown = _OfService()
    shutdown_timeout = _OfService()
    sleep = _OfService()
    start = _OfService()
    started = _OfService()
    state = _OfService()
    supervisor = _OfService()
    task = _OfService()
    timer = _OfService()
    tracebacks = _OfService()
    transition_with = _OfService()
    transitions_to = _OfService()
    wait = _OfService()
    wait_first = _OfService()
    wait_for_shutdown = _OfService()
    wait_for_stopped = _OfService()
    wait_many = _OfService()
    wait_until_stopped = _OfService()

    @property
    def channel(self) -> ChannelT[Any]:
        raise NotImplementedError

    @property
    def shortlabel(self) -> str:
        return f"Stream: {type(self.channel).__name__}: {self.channel}"

    label = shortlabel

    @property
    def _service(self) -> StreamService:
        return self._state.service(self.shortlabel)

    @property
    def should_stop(self) -> bool:
        """Not yet during a drain, or a record could cut its work short and count as done."""
        return self._state.ended or self._state.stage.dispatcher.stopping

    @property
    def events_total(self) -> int:
        """The records that the agent's body has been given here. Its actors share one count."""
        counters = self._state.stage.counters
        return counters.started - counters.filtered + self._topology.count_correction

    @events_total.setter
    def events_total(self, total: int) -> None:
        self._topology.correct_count(total - self.events_total)

    @property
    def combined(self) -> list[object]:
        return []

    @property
    def enable_acks(self) -> bool:
        return True

    @enable_acks.setter
    def enable_acks(self, enabled: bool) -> None:
        if not enabled and self._state.actor.index == 0:
            self.log.warning(
                "enable_acks=False has no effect: a record is done when the loop asks for the next"
            )

    async def __aenter__(self: Self) -> Self:
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        await self._state.stop_service()

    async def stop(self) -> None:
        """Only as clean-up, in a body that is ending anyway."""
        worker = self._state.stage.worker
        if not (self.should_stop or worker.ending or sys.exc_info()[1]):
            self._refuse(
                "stops its stream, which would leave its partitions unread. Call app.stop() to "
                "end the worker."
            )
        await self._state.stop_service()

    async def throw(self, exc: BaseException) -> None:
        """Fail the record in hand, as an exception in the body would."""
        actor = self._state.actor
        if actor.completion is not None:
            actor.fail(exc)
        elif asyncio.current_task() is actor.task:
            raise exc
        else:
            self.log.error("Thrown into the stream while it had no record: %r", exc)

    async def on_merge(self, value: Any = None) -> Any:
        return value

    async def ack(self, event: EventT[Any]) -> bool:
        """Does nothing: a record is done when the loop asks for the next."""
        return False

    def derive_topic(self, name: str, **options: Any) -> TopicT:
        if not isinstance(self.channel, TopicT):
            raise ValueError("Cannot derive topic from non-topic channel.")
        topic: TopicT = self.channel.derive_topic(topics=[name], **options)
        return topic

    def _refuse(self, problem: str) -> NoReturn:
        with self._state.refusals():
            raise ConfigurationError(f"{self.prefix} {problem}")

    def add_dependency(self, service: object) -> NoReturn:
        self._refuse(
            "calls add_dependency() on its stream, which has already started. Use "
            "await stream.add_runtime_dependency(service), or @app.service to have just one."
        )

    def noack(self, *args: object, **kwargs: object) -> NoReturn:
        self._refuse(
            "uses noack() or noack_take(), but an @ext.agent frees a key when its loop asks for "
            "the next record. Finish the work in the loop and raise to have it retried, use "
            "take() for batches, or keep this agent a plain @app.agent."
        )

    noack_take = noack

    def combine(self, *args: object, **kwargs: object) -> NoReturn:
        self._refuse(
            "combines or joins streams, which an @ext.agent cannot keep in order. "
            'Read several topics with app.topic("a", "b"), or keep it a plain @app.agent.'
        )

    __and__ = join = left_join = inner_join = outer_join = clone = combine
    contribute_to_stream = remove_from_stream = combine
