"""Keeps what is sent to plain agents' in-memory channels while a worker carries on.

At a rebalance Faust holds up sends to every channel, empties their queues, and has its streams pass
over what was sent in an earlier generation. The records that sent those items are not stopped, and
will not run again.
"""

from collections.abc import Callable
from typing import Any

from faust.types import TopicT


class FlowControlHooks:
    """Takes the place of ``suspend`` and ``clear`` on one app's flow control."""

    def __init__(
        self, app: Any, carrying_on: Callable[[], bool], before_clearing: Callable[[], None]
    ) -> None:
        self._app = app
        self._carrying_on = carrying_on
        self._before_clearing = before_clearing
        flow = app.flow_control
        flow.suspend, flow.clear = self._hooked(flow.suspend), self._hooked(flow.clear)

    def _hooked(self, stock: Callable[[], None]) -> Callable[[], None]:
        def call() -> None:
            if not self._carrying_on():
                self._before_clearing()
                stock()

        return call

    def outlast_generations(self) -> None:
        """Have each in-memory channel give its items out as of the present generation."""
        app = self._app
        from_kafka = {topic.queue for topic in app.topics._topics if isinstance(topic, TopicT)}
        for queue in app.flow_control._queues:
            if queue not in from_kafka and "_get" not in vars(queue):
                queue._get = self._restamping(queue._get)

    def _restamping(self, get: Callable[[], Any]) -> Callable[[], Any]:
        app = self._app

        def get_restamped() -> Any:
            item = get()
            if isinstance(item, app.conf.Event) and not app.consumer.worker.surrendered:
                item.message.generation_id = app.consumer_generation_id
            return item

        return get_restamped
