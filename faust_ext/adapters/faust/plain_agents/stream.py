"""Faust's stream, made so that a body can leave it and start again without loss."""

import functools
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Sequence
from typing import Any, cast

import faust
from faust.types import ChannelT, StreamT
from mode import Seconds, want_seconds

from faust_ext.adapters.faust.plain_agents.batcher import Batcher, Entry
from faust_ext.errors import ConfigurationError

_Batches = AsyncGenerator[Sequence[object], None]


class Stream(faust.Stream[object]):
    """What ``app.stream()`` makes, and so what a plain agent gets."""

    #: Made by the first ``take()``.
    batcher: Batcher | None = None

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
        return super().__aiter__()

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
        if made is None or made.channel is self.channel or not self._finalized:
            return None
        # The task that forwards records ends at an error.
        self._enable_passive(cast(ChannelT[object], made.channel), declare=True)
        return made

    async def maybe_start(self) -> bool:
        """A loop that has started a stream stops it as it ends, and with it all that is chained."""
        started = await super().maybe_start()
        return started and self.batcher is None and self._prev is None and self._next is None

    async def on_stop(self) -> None:
        if self.batcher is not None:
            self.batcher.stop()
        await super().on_stop()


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
