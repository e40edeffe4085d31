"""The part of a ``faust.Stream`` that makes it a service: ``log``, ``sleep``, ``add_future``..."""

from collections.abc import Callable

import faust.streams
from mode import Service


class StreamService(Service):
    """Running from the moment it is made, like the stream of a body that has begun."""

    logger = faust.streams.logger
    mundane_level = "debug"

    def __init__(self, label: str, on_crash: Callable[[BaseException], None]) -> None:
        self._label = label
        self._on_crash = on_crash
        super().__init__()
        self._started.set()

    @property
    def label(self) -> str:
        return self._label

    async def start(self) -> None:
        if not self.started:
            await super().start()

    async def crash(self, reason: BaseException) -> None:
        """In Faust a stream has no supervisor, so its crash is the app's."""
        self._crash(reason)
        self._on_crash(reason)
