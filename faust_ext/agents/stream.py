"""The stream that a copy of an ``@ext.agent``'s body iterates over."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Callable, Iterable
from typing import TYPE_CHECKING, Any, TypeVar

import faust
from faust.types import ChannelT

from faust_ext.agents.batches import Batches
from faust_ext.agents.copy import Copy
from faust_ext.agents.reading import Loop, Reading
from faust_ext.agents.steps import Step, apply_steps, makes_values
from faust_ext.agents.stream_base import StreamBase
from faust_ext.checks import check_count, check_seconds
from faust_ext.ordering.job import Job

if TYPE_CHECKING:
    from faust_ext.agents.route import Route

T = TypeVar("T")

#: How long a stopping agent waits for the tasks and services that were added to its streams.
_END_SECONDS = 2.0


class KeyedStream(StreamBase):
    """Offers what Faust's stream does, as far as that is safe with records in parallel."""

    def __init__(self, app: Any, route: Route, copy: Copy) -> None:
        self.app = app
        self.task_owner = copy.task
        self.prefix = route.agent
        self._route = route
        self._copy = copy
        self._steps: list[Step] = []
        self._hops = 0
        self._reading = Reading(copy)
        #: The body's first stream and the last one derived from it. They all share the list.
        self._chain = [self]
        if copy.stream is not None:
            copy.stream._reading.end()  # the body is starting afresh
        copy.stream = self

    @property
    def channel(self) -> Any:
        return self._route.source_after(self._hops)

    @property
    def current_event(self) -> Any:
        job = self._copy.receipt
        return job() if isinstance(job, Job) else None

    @property
    def concurrency_index(self) -> int | None:
        """As in Faust, None for an agent's only copy."""
        copies = self._copy.stage.copies
        return copies.index(self._copy) if len(copies) > 1 else None

    def __repr__(self) -> str:
        return f"<KeyedStream of {self.prefix}>"

    def filter(self, fun: Callable[[Any], Any]) -> KeyedStream:
        """Pass on the values for which ``fun`` is true. The other records are done at once."""
        self._add(Step("filter", fun))
        return self

    def flat_map(self, fun: Callable[[Any], Any]) -> KeyedStream:
        """Pass on each item of ``fun(value)``. The record is done when all of them are."""
        return self._derive([*self._steps, Step("flat_map", fun)], self._hops)

    def add_processor(self, processor: Callable[[Any], Any]) -> None:
        self._add(Step("map", processor))

    def _add(self, step: Step) -> None:
        """As in Faust, this changes the stream itself. A loop that starts over adds it once."""
        if self._reading.task is None or not any(map(step.repeats, self._steps)):
            self._steps.append(step)

    def _derive(self, steps: list[Step], hops: int) -> KeyedStream:
        derived = object.__new__(type(self))
        vars(derived).update(vars(self), _steps=steps, _hops=hops)
        self._chain[1:] = [derived]
        return derived

    def get_root_stream(self) -> KeyedStream:
        return self._chain[0]

    def get_active_stream(self) -> KeyedStream:
        return self._chain[-1]

    def info(self) -> dict[str, Any]:
        names = "app", "channel", "loop", "combined", "beacon", "concurrency_index"
        return {
            **{name: getattr(self, name) for name in (*names, "active_partitions")},
            "processors": [step.function for step in self._steps],
            "on_start": None,
            "prev": None if self is self._chain[0] else self._chain[0],
        }

    def echo(self, *channels: str | ChannelT[Any]) -> KeyedStream:
        """Send every value to these channels too."""
        targets = [self._route.named(each, self._hops) for each in channels]

        async def send(value: Any) -> Any:
            for target in targets:
                await target.send(value=value)
            return value

        self.add_processor(send)
        return self

    def group_by(
        self, key: Any, *, name: str | None = None, topic: Any = None, partitions: int | None = None
    ) -> KeyedStream:
        """Repartition by ``key``, so that one worker and one lane get all of a key's values."""
        with self._reading.refusals():
            made = self._route.group_by(
                self._hops, self._steps, key, name=name, topic=topic, partitions=partitions
            )
        return self._after_hop() if made else self

    def through(self, channel: str | ChannelT[Any]) -> KeyedStream:
        """Go on from another topic, keeping each record's key."""
        with self._reading.refusals():
            made = self._route.through(self._hops, self._steps, channel)
        return self._after_hop() if made else self

    def _after_hop(self) -> KeyedStream:
        """Faust runs earlier filters and processors after the hop, so its records need them."""
        sent_on = [] if makes_values(self._steps) else list(self._steps)
        return self._derive(sent_on, self._hops + 1)

    def _begin(self) -> None:
        with self._reading.refusals():
            self._route.settle(self._hops)
            self._reading.begin_loop()

    def __aiter__(self) -> AsyncIterator[Any]:
        self._begin()
        return self if self._steps else self._copy

    async def __anext__(self) -> Any:
        copy, left = self._copy, self._reading.left
        if self._reading.task is None:
            self._begin()
        if copy.interrupted or copy.error is not None:
            left.clear()
        while not left:
            left.extend(await apply_steps(copy, self._steps, await copy.__anext__()))
        return left.popleft()

    def _each(self, present: Callable[[Any], T]) -> Loop[T]:
        source = self if self._steps else self._copy
        return Loop(self._begin, _Presented(source, present))

    def events(self) -> AsyncIterator[Any]:
        return self._each(lambda value: self._event(self._copy.receipt, value))

    def _event(self, job: Job, value: Any) -> Any:
        """As in Faust, what a processor returns does not change the event."""
        event = job()
        if not makes_values(self._steps):
            return event
        return self.app.create_event(event.key, value, event.headers, event.message)

    def items(self) -> AsyncIterator[tuple[Any, Any]]:
        def item(value: Any) -> tuple[Any, Any]:
            event = self._event(self._copy.receipt, value)
            return event.key, event.value

        return self._each(item)

    def enumerate(self, start: int = 0) -> AsyncIterator[tuple[int, Any]]:
        """The copies of an agent share one count."""
        return self._each(lambda value: (start + next(self._route.numbers), value))

    def _batches(self, size: int, within: Any, present: Callable[[Job, Any], T]) -> Loop[list[T]]:
        with self._reading.refusals():
            check_count("take(max_)", size)
            seconds = check_seconds("take(within=)", within) if within else None
        return Loop(self._begin, Batches(self._copy, self._steps, size, seconds, present))

    def take(self, max_: int, within: Any) -> AsyncIterator[list[Any]]:
        """Up to ``max_`` values, at most ``within`` seconds after the first of them arrived."""
        return self._batches(max_, within, lambda job, value: value)

    def take_events(self, max_: int, within: Any) -> AsyncIterator[list[Any]]:
        return self._batches(max_, within, self._event)

    def take_with_timestamp(
        self, max_: int, within: Any, timestamp_field_name: str
    ) -> AsyncIterator[list[Any]]:
        def stamp(job: Job, value: Any) -> Any:
            if isinstance(value, dict) and timestamp_field_name:
                value[timestamp_field_name] = job().message.timestamp
            return value

        return self._batches(max_, within, stamp)


# For bodies whose annotations are checked as they run.
faust.Stream.register(KeyedStream)


async def end_streams(streams: Iterable[KeyedStream]) -> None:
    if endings := [task for stream in streams if (task := stream._reading.end())]:
        await asyncio.wait(endings, timeout=_END_SECONDS)


class _Presented(AsyncIterator[T]):
    """Not a generator, which an exception would finish for good."""

    def __init__(self, source: AsyncIterator[Any], present: Callable[[Any], T]) -> None:
        self._source = source
        self._present = present

    async def __anext__(self) -> T:
        return self._present(await self._source.__anext__())
