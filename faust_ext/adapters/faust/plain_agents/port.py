"""An app's ``@app.agent``s, as the consumer's ``PlainAgents`` port describes them."""

from collections.abc import Collection, Iterator
from functools import partial

from faust.types import TP, AppT

from faust_ext.adapters.faust.plain_agents.acks import AckTracker
from faust_ext.adapters.faust.plain_agents.crashes import cancel_busy_agents
from faust_ext.adapters.faust.plain_agents.reader import PlainReader
from faust_ext.adapters.faust.relay import Relay
from faust_ext.consumer.partition import Opener
from faust_ext.core.offsets.checkpoint import reader_id
from faust_ext.engine.engine import Engine


class FaustPlainAgents:
    """Joins the relay, which gives them their records, to the tracker of their acks."""

    def __init__(self, app: AppT, engine: Engine, acks: AckTracker, relay: Relay) -> None:
        self._app = app
        self._engine = engine
        self._acks = acks
        self._relay = relay

    def opener(self, tp: TP) -> Opener | None:
        if any(channel.acks for channel in self._relay.channels(tp)):
            return partial(PlainReader, tp, self._acks, self._relay)
        return None

    def reader_name(self, tp: TP) -> bytes:
        """It changes when a plain agent is added, which then misses nothing uncommitted."""
        ours = {stage.agent for stage in self._engine.stages}
        agents = self._app.agents
        names = [n for n in agents if n not in ours and tp.topic in agents[n].get_topic_names()]
        return reader_id("plain:" + ",".join(sorted(names)))

    def start_counting_acks(self) -> None:
        self._acks.start_counting_acks()

    def stop_counting_acks(self) -> None:
        self._acks.stop_counting_acks()

    def settle(self) -> None:
        self._acks.settle()

    @property
    def busy(self) -> bool:
        return self._acks.counting and bool(self._acks.in_hand)

    @property
    def unsettled(self) -> bool:
        return self._acks.unsettled

    def cancel_busy(self) -> None:
        cancel_busy_agents(self._acks)

    def forget_records_in_hand(self) -> None:
        self._acks.forget_records_in_hand()

    def discard_queued(self, keep: Collection[str] = ()) -> None:
        self._relay.discard_all(keep)

    def sharing_queues(self, topics: Collection[str]) -> set[str]:
        return self._relay.sharing_queues(topics)

    def unfilled_batches(self, tps: Collection[TP]) -> Iterator[tuple[list[TP], int]]:
        relay = self._relay
        for queue, size in self._acks.awaited_batches().items():
            sources = [tp for tp in tps if any(c.queue is queue for c in relay.channels(tp))]
            if not any(relay.waiting[tp] for tp in sources):
                yield sources, size
