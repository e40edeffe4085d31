"""The stream that one actor of an ``@ext.agent``'s body iterates over."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterable, AsyncIterator, Awaitable, Callable, Iterable, Sequence
from functools import partial
from typing import Any, Generic, TypeVar, cast

import faust
from faust.types import AppT, ChannelT, EventT, TopicT
from mode import Seconds

from faust_ext.adapters.faust.agents.steps import Step, apply_steps, makes_values
from faust_ext.adapters.faust.agents.stream_base import StreamBase
from faust_ext.adapters.faust.agents.stream_state import Loop, StreamState
from faust_ext.adapters.faust.agents.topology import Topology
from faust_ext.adapters.faust.events import current_event_variable
from faust_ext.common.checks import check_count, check_seconds
from faust_ext.core.scheduling.job import Job
from faust_ext.engine.actor import Actor
from faust_ext.engine.batch import Batch
from faust_ext.engine.batches import Batches
from faust_ext.engine.stage import Stage

T = TypeVar("T")
V = TypeVar("V", covariant=True)

#: How long a stopping agent waits for the tasks and services that were added to its streams.
_END_SECONDS = 2.0


class KeyedStream(StreamBase, Generic[V]):
    """Offers what Faust's stream does, as far as that is safe with records in parallel.

    Users know it as ``faust_ext.Stream``, generic in its values.
    """

    def __init__(self, app: AppT, topology: Topology, stage: Stage, actor: Actor) -> None:
        self.app = app
        self.task_owner = actor.task
        self.prefix = topology.agent
        self._topology = topology
        self._actor = actor
        self._steps: list[Step] = []
        self._repartitions = 0
        self._state = StreamState(stage, actor)
        #: The body's first stream and the last one derived from it. They all share the list.
        self._chain: list[KeyedStream[object]] = [self]
        if isinstance(actor.stream, KeyedStream):
            actor.stream._state.end()  # the body is starting afresh
        actor.set_stream(self)

    @property
    def channel(self) -> ChannelT[Any]:
        return self._topology.source_after(self._repartitions)

    @property
    def current_event(self) -> EventT[Any] | None:
        job = self._actor.completion
        return job() if isinstance(job, Job) else None

    @property
    def concurrency_index(self) -> int | None:
        """As in Faust, None for an agent's only actor."""
        return self._actor.index if len(self._state.stage.actors) > 1 else None

    def __repr__(self) -> str:
        return f"<KeyedStream of {self.prefix}>"

    def filter(self, fun: Callable[[V], object]) -> KeyedStream[V]:
        """Pass on the values for which ``fun`` is true. The other records are done at once."""
        self._add(Step("filter", fun))
        return self

    def flat_map(
        self, fun: Callable[[V], Iterable[T] | AsyncIterable[T] | Awaitable[Iterable[T]]]
    ) -> KeyedStream[T]:
        """Pass on each item of ``fun(value)``. The record is done when all of them are."""
        derived = self._derive([*self._steps, Step("flat_map", fun)], self._repartitions)
        return cast("KeyedStream[T]", derived)

    def add_processor(self, processor: Callable[[V], object]) -> None:
        self._add(Step("map", processor))

    def _add(self, step: Step) -> None:
        """As in Faust, this changes the stream itself. A loop that starts over adds it once."""
        if self._state.task is None or not any(map(step.repeats, self._steps)):
            self._steps.append(step)

    def _derive(self, steps: list[Step], repartitions: int) -> KeyedStream[V]:
        derived = object.__new__(type(self))
        vars(derived).update(vars(self), _steps=steps, _repartitions=repartitions)
        self._chain[1:] = [derived]
        return derived

    def get_root_stream(self) -> KeyedStream[object]:
        return self._chain[0]

    def get_active_stream(self) -> KeyedStream[object]:
        return self._chain[-1]

    def info(self) -> dict[str, Any]:
        names = "app", "channel", "loop", "combined", "beacon", "concurrency_index"
        return {
            **{name: getattr(self, name) for name in (*names, "active_partitions")},
            "processors": [step.function for step in self._steps],
            "on_start": None,
            "prev": None if self is self._chain[0] else self._chain[0],
        }

    def echo(self, *channels: str | ChannelT[Any]) -> KeyedStream[V]:
        """Send every value to these channels too."""
        targets = [self._topology.named(each, self._repartitions) for each in channels]

        async def send(value: Any) -> Any:
            for target in targets:
                await target.send(value=value)
            return value

        self.add_processor(send)
        return self

    def group_by(
        self,
        key: Callable[[V], object] | object,
        *,
        name: str | None = None,
        topic: TopicT | str | None = None,
        partitions: int | None = None,
    ) -> KeyedStream[V]:
        """Repartition by a function or a model's field, so that one lane gets a key's values."""
        with self._state.refusals():
            made = self._topology.group_by(
                self._repartitions, self._steps, key, name=name, topic=topic, partitions=partitions
            )
        return self._after_repartition() if made else self

    def through(self, channel: str | ChannelT[Any]) -> KeyedStream[V]:
        """Go on from another topic, keeping each record's key."""
        with self._state.refusals():
            made = self._topology.through(self._repartitions, self._steps, channel)
        return self._after_repartition() if made else self

    def _after_repartition(self) -> KeyedStream[V]:
        """Faust runs earlier filters and processors on the far side of the topic, so keep them."""
        sent_on = [] if makes_values(self._steps) else list(self._steps)
        return self._derive(sent_on, self._repartitions + 1)

    def _begin(self) -> None:
        with self._state.refusals():
            self._topology.settle(self._repartitions)
            self._state.begin_loop()

    def __aiter__(self) -> AsyncIterator[V]:
        self._begin()
        return self if self._steps else cast("AsyncIterator[V]", self._actor)

    async def __anext__(self) -> V:
        # Hot path: the state's queue of values is filled and emptied here.
        actor, left = self._actor, self._state.left
        if self._state.task is None:
            self._begin()
        if actor.interrupted or actor.error is not None:
            left.clear()
        while not left:
            left += reversed(await apply_steps(actor, self._steps, await actor.__anext__()))
        return left.pop()  # type: ignore[return-value]  # a cast would cost a call

    def _each(self, present: Callable[[Any], T]) -> Loop[T]:
        source = self if self._steps else self._actor
        return Loop(self._begin, _Presented(source, present))

    def events(self) -> AsyncIterator[EventT[Any]]:
        return self._each(lambda value: self._event(self._actor.completion, value))

    def _event(self, job: Job | Batch | None, value: Any) -> EventT[Any]:
        """As in Faust, what a processor returns does not change the event."""
        assert isinstance(job, Job)
        event: EventT[Any] = job()
        if not makes_values(self._steps):
            return event
        return self.app.create_event(event.key, value, event.headers, event.message)

    def items(self) -> AsyncIterator[tuple[Any, V]]:
        def item(value: Any) -> tuple[Any, Any]:
            event = self._event(self._actor.completion, value)
            return event.key, event.value

        return self._each(item)

    def enumerate(self, start: int = 0) -> AsyncIterator[tuple[int, V]]:
        """The actors of an agent share one count."""
        return self._each(lambda value: (start + next(self._topology.numbers), value))

    def _batches(
        self, size: int, within: Seconds | None, present: Callable[[Job, Any], T]
    ) -> Loop[list[T]]:
        with self._state.refusals():
            check_count("take(max_)", size)
            seconds = check_seconds("take(within=)", within) if within else None
        return Loop(
            self._begin, Batches(self._actor, size, seconds, partial(self._values, present))
        )

    async def _values(self, present: Callable[[Job, Any], T], jobs: Sequence[Job]) -> list[T]:
        values = []
        for job in jobs:
            if self._steps:
                current_event_variable.set(job)
                made = await apply_steps(self._actor, self._steps, job.value)
                values += [present(job, value) for value in made]
            else:
                values.append(present(job, job.value))
        # A batch spans partitions, so a table would not know which changelog to write to.
        current_event_variable.set(None)
        return values

    def take(self, max_: int, within: Seconds | None) -> AsyncIterator[list[V]]:
        """Up to ``max_`` values, at most ``within`` seconds after the first of them arrived."""
        return self._batches(max_, within, lambda job, value: value)

    def take_events(self, max_: int, within: Seconds | None) -> AsyncIterator[list[EventT[Any]]]:
        return self._batches(max_, within, self._event)

    def take_with_timestamp(
        self, max_: int, within: Seconds | None, timestamp_field_name: str
    ) -> AsyncIterator[list[V]]:
        def stamp(job: Job, value: Any) -> Any:
            if isinstance(value, dict) and timestamp_field_name:
                value[timestamp_field_name] = job().message.timestamp
            return value

        return self._batches(max_, within, stamp)


# For bodies whose annotations are checked as they run.
faust.Stream.register(KeyedStream)


async def end_streams(actors: Iterable[Actor]) -> None:
    streams = [actor.stream for actor in actors if isinstance(actor.stream, KeyedStream)]
    if endings := [task for stream in streams if (task := stream._state.end())]:
        await asyncio.wait(endings, timeout=_END_SECONDS)


class _Presented(AsyncIterator[T]):
    """Not a generator, which an exception would finish for good."""

    def __init__(self, source: AsyncIterator[Any], present: Callable[[Any], T]) -> None:
        self._source = source
        self._present = present

    async def __anext__(self) -> T:
        return self._present(await self._source.__anext__())
