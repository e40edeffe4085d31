"""Faust's stream, made so that a body can leave it and start again without loss."""

import asyncio
import functools
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Sequence
from typing import Any, TypeVar, cast
from weakref import WeakKeyDictionary

import faust
from faust.exceptions import DecodeError
from faust.types import AgentT, ChannelT, StreamT
from faust.types.streams import Processor
from mode import Seconds, want_seconds

from faust_ext.adapters.faust.plain_agents.batcher import Batcher, Entry
from faust_ext.errors import ConfigurationError

#: Turns of the loop within which asyncio closes an abandoned chain of generators.
CLOSING_TURNS = 20

T = TypeVar("T")
_Values = AsyncGenerator[object, None]
_Batches = AsyncGenerator[Sequence[object], None]


class Stream(faust.Stream[object]):
    """What ``app.stream()`` makes, and so what a plain agent gets."""

    #: Made by the first ``take()``.
    batcher: Batcher | None = None
    #: The processors of this chain of streams that a restarted body may add again.
    _earlier: list[Processor[object]] | None = None

    def take(self, max_: int, within: Seconds) -> _Batches:
        return self._batches(max_, within, lambda entry: entry.value)

    def take_events(self, max_: int, within: Seconds) -> _Batches:  # type: ignore[override]
        return self._batches(max_, within, lambda entry: entry.event)

    def noack_take(self, max_: int, within: Seconds) -> _Batches:
        return self._batches(max_, within, lambda entry: entry.event, acks=False)

    def take_with_timestamp(
        self, max_: int, within: Seconds, timestamp_field_name: str
    ) -> _Batches:
        def stamped(entry: Entry) -> object:
            if isinstance(entry.value, dict) and timestamp_field_name and entry.event is not None:
                entry.value[timestamp_field_name] = entry.event.message.timestamp
            return entry.value

        return self._batches(max_, within, stamped)

    async def _batches(
        self, size: int, within: Seconds, pick: Callable[[Entry], object], *, acks: bool = True
    ) -> _Batches:
        seconds = want_seconds(within) if within else None
        batcher = self.batcher = self.batcher or Batcher(self)
        if not batcher.has_reader:
            await self._finish_last_loop()
            await self.maybe_start()
            self.enable_acks, self._passive = False, True
            batcher.read_from(super().__aiter__())
        while batch := await batcher.next_batch(max(1, size), seconds, acks=acks):
            try:
                yield list(map(pick, batch))
            finally:
                await batcher.finish(batch)

    def __aiter__(self) -> AsyncIterator[object]:
        if self.batcher is not None:
            raise ConfigurationError(
                "A stream that take() has read cannot be looped over as well, since take() may "
                "hold some of its records. Use take(1, within=...) for single records."
            )
        if self._passive and self._next is not None:
            return self._forward(self._next)
        # Hot path: a loop with none of the user's processors needs no generator around it.
        bare = self._passive or all(map(_is_the_agents, self._processors))
        loop = super().__aiter__() if bare and self.current_event is None else self._guarded_loop()
        self._loops[cast(_Values, loop)] = asyncio.current_task(self.loop)
        return loop

    @functools.cached_property
    def _loops(self) -> WeakKeyDictionary[_Values, object]:
        """Those that something still holds, with the task that began each."""
        return WeakKeyDictionary()

    async def close_loops_of(self, task: object) -> None:
        """A loop acks its last record only when closed, and a variable can keep it open."""
        for loop, began_by in list(self._loops.items()):
            if began_by is task and not getattr(loop, "ag_running", False):
                await loop.aclose()

    async def _guarded_loop(self) -> AsyncIterator[object]:
        await self._finish_last_loop()
        try:
            async for value in super().__aiter__():
                yield value
        except asyncio.CancelledError:
            # A record that a processor still had is not done, so the next loop must not ack it.
            self.current_event = None
            raise

    async def _finish_last_loop(self) -> None:
        """A loop that was left is closed a little later, and acks whatever is current by then."""
        for _ in range(CLOSING_TURNS):
            if self.current_event is None and not self.should_stop:
                return
            await asyncio.sleep(0)
        if not any(getattr(loop, "ag_frame", None) for loop in self._active_agens):
            # A processor raised for it, which is as if the body had.
            event, self.current_event = self.current_event, None
            if event is not None:
                await self.ack(event)

    async def _forward(self, to: StreamT[object]) -> AsyncIterator[object]:
        """The loop of ``group_by()`` and ``through()``, which Faust would end at any error."""
        while True:
            try:
                async for value in super().__aiter__():
                    yield value
                return
            except DecodeError as error:
                await cast(ChannelT[object], to.channel).throw(error)
            except Exception as error:
                await self.app.crash(error)  # the record has not been forwarded
                raise

    def expect_restart(self) -> None:
        chain: list[Any] = list(self._iter_ll_forwards())
        earlier = list({id(p): p for stream in chain for p in stream._processors}.values())
        for stream in chain:
            stream._earlier = earlier

    def add_processor(self, processor: Processor[T]) -> None:
        """A restarted body's takes the place of its last, or each record would meet it twice."""
        chain: list[Any] = list(self._iter_ll_forwards())
        for number, old in enumerate(earlier := self._earlier or []):
            lists = [stream._processors for stream in chain if old in stream._processors]
            if lists and _code_of(old) is _code_of(processor):
                del earlier[number]
                for processors in lists:
                    processors[processors.index(old)] = processor
                return
        super().add_processor(processor)

    # A body that starts again makes these calls again, and must get the streams that have its
    # records. Faust would give it a new one, or the one that comes before the repartition.

    def noack(self) -> StreamT[object]:
        made = self._next
        return made if isinstance(made, Stream) and made._passive else super().noack()

    def group_by(self, *args: Any, **options: Any) -> StreamT[object]:
        return self._forwarded_to() or super().group_by(*args, **options)

    def through(self, channel: str | ChannelT[object]) -> StreamT[object]:
        return self._forwarded_to() or super().through(channel)

    def _forwarded_to(self) -> StreamT[object] | None:
        made = self._next
        forwards = made is not None and made.channel is not self.channel and self._finalized
        return made if forwards else None

    async def maybe_start(self) -> bool:
        """A loop that has started a stream stops it as it ends, and with it all that is chained."""
        started = await super().maybe_start()
        return started and self.batcher is None and self._prev is None and self._next is None

    async def on_stop(self) -> None:
        if self.batcher is not None:
            self.batcher.stop()
        await super().on_stop()


def _is_the_agents(processor: object) -> bool:
    """Faust adds one to each agent's stream, which unwraps requests and never waits."""
    return isinstance(getattr(processor, "__self__", None), AgentT)


def _code_of(processor: object) -> object:
    return getattr(processor, "__code__", type(processor))


def batcher_of(stream: object) -> Batcher | None:
    return stream.batcher if isinstance(stream, Stream) else None


@functools.cache
def _with_our_take(base: type) -> type:
    """The methods of a class in the ``Stream`` setting come before ours."""
    if issubclass(Stream, base):
        return Stream
    return type(base.__name__, (base, Stream), {"__module__": base.__module__})


def use_our_streams(app: Any) -> None:
    stock = app.stream

    @functools.wraps(stock)
    def stream(*args: object, **options: object) -> object:
        made = stock(*args, **options)
        if isinstance(made, faust.Stream):
            made.__class__ = _with_our_take(cast(type, type(made)))
        return made

    app.stream = stream
