"""Makes jobs of records: works out each one's lanes and its place in causal order."""

from collections.abc import Callable, Collection, Hashable, Iterable, Sequence
from functools import cached_property
from itertools import count, repeat
from typing import TypeVar

from faust_ext.core.record import Record, record_sizes
from faust_ext.core.scheduling.causal import Position
from faust_ext.core.scheduling.chain_records import MAX_CHAIN_CHARACTERS, as_chain
from faust_ext.core.scheduling.graph import GraphJob
from faust_ext.core.scheduling.job import UNDECODED, FailureState, Job, Origin
from faust_ext.errors import CausalError
from faust_ext.options import AgentOptions, Causal

#: Keys, or positions in ``after``, that one record may name.
MAX_NAMES = 1000
_CHAIN_LANE = object()
#: Not a number or text, which an operator could name as a key to pause.
_WHOLE_PARTITION = object()

T = TypeVar("T")
Decode = Callable[[Record], object]


class KeyExtractor:
    """Applies one agent's ``ordering``, ``key``, ``keys`` and ``causal`` to its records."""

    def __init__(self, options: AgentOptions) -> None:
        self._options = options
        self._arrived = 0
        self.needs_graph = bool(options.keys or options.causal)
        #: Whether the records of one Kafka key may be in different lanes, and yet keep an order.
        self.keys_from_values = bool(options.key or options.keys)
        self.lanes_follow_keys = not (self.keys_from_values or self.needs_graph)
        self.keys_share_no_lane = self.lanes_follow_keys and options.ordering != "partition"

    def jobs(
        self, origin: Origin, records: Sequence[Record], decode: Decode, *, sized: bool
    ) -> list[Job]:
        numbers = count(self._arrived + 1)
        self._arrived += len(records)
        sizes = record_sizes(records) if sized else repeat(0)
        if self.needs_graph:
            jobs: list[Job] = [*map(GraphJob, repeat(origin), records, repeat(()), numbers, sizes)]
        else:
            jobs = [*map(Job, repeat(origin), records, self._lanes_by_key(records), numbers, sizes)]
        if not self.lanes_follow_keys:
            for job in jobs:
                self._place(job, decode)
        return jobs

    def _lanes_by_key(self, records: Sequence[Record]) -> Iterable[Hashable]:
        """Each record's lane, as far as it can be told without the value."""
        ordering = None if self._options.key else self._options.ordering
        if ordering == "key":
            return [record.key for record in records]
        return repeat(_WHOLE_PARTITION if ordering == "partition" else None)

    def lanes_of(self, job: Job) -> Iterable[Hashable]:
        if isinstance(job, GraphJob):
            return job.lane
        return () if job.lane is None else (job.lane,)

    def keys_of(self, job: Job) -> Collection[Hashable]:
        """What a limit for each key counts it under. A record with no key has no such limit."""
        if self._options.ordering != "key":
            return _own_key(job)
        return [lane for lane in self.lanes_of(job) if not _is_chain_lane(lane)]

    def shares_tombstones_lane(self, job: Job) -> bool:
        """Whether it is in the lane that a tombstone with its Kafka key would be in."""
        key = job.record.key
        shared = key in job.lane if type(job) is GraphJob else key == job.lane
        return shared and self._tombstones_keep_their_key

    @cached_property
    def _tombstones_keep_their_key(self) -> bool:
        return not self._keys_of_value(None)

    def _place(self, job: Job, decode: Decode) -> None:
        try:
            job.value = decode(job.record)
            if type(job) is GraphJob:
                self._place_in_graph(job)
                plain = all(map(_is_plain, job.lane))
            else:
                job.lane = next(iter(self._keys(job)), None)
                plain = job.lane is None or _is_plain(job.lane)
            if not plain and job.value is not None:
                # The body gets a value of its own, so that it cannot change a lane's name.
                job.value = UNDECODED
            else:
                job.size *= 2  # the decoded value waits in memory beside the bytes
        except Exception as error:
            job.failure = FailureState(unplaced=error, undecoded=job.value is UNDECODED)
            if job.value is UNDECODED and self.needs_graph:
                job.lane = _own_key(job)

    def _place_in_graph(self, job: GraphJob) -> None:
        causal = self._options.causal
        try:
            job.lane = tuple(self._keys(job))
        except Exception:
            job.lane = _own_key(job)
            raise
        finally:
            # Even with bad keys it must hold its chain, or the next position would pass it.
            if causal and job.value is not None:
                _place_in_chain(job, causal)

    def _keys(self, job: Job) -> dict[Hashable, None]:
        if self.keys_from_values:
            keys = self._keys_of_value(job.value)
            # A tombstone has no value to take a key from, so it keeps its Kafka key.
            if keys or job.value is not None:
                return keys
        return dict.fromkeys(_own_key(job) if self._options.ordering == "key" else ())

    def _keys_of_value(self, value: object) -> dict[Hashable, None]:
        options = self._options
        keys: Iterable[Hashable] = []
        try:
            if options.key:
                keys = [options.key(value)]
            elif options.keys:
                keys = _several("keys=", options.keys(value), TypeError)
        except Exception:
            if value is not None:
                raise
        # Text becomes bytes, so that it shares a lane with the same Kafka key.
        return {
            key.encode(errors="surrogatepass") if isinstance(key, str) else key: None
            for key in keys
            if key is not None
        }


def _is_plain(lane: object) -> bool:
    """Whether nothing that the body does to the value can change it."""
    return type(lane) in (bytes, int, str, object) or (
        type(lane) is tuple and all(map(_is_plain, lane))
    )


def _is_chain_lane(lane: object) -> bool:
    return type(lane) is tuple and len(lane) == 2 and lane[0] is _CHAIN_LANE


def _own_key(job: Job) -> tuple[Hashable, ...]:
    return () if job.key is None else (job.key,)


def _place_in_chain(job: GraphJob, causal: Causal) -> None:
    own = causal.position(job.value)
    if own is not None:
        job.position = _position("position=", own)
        job.lane += ((_CHAIN_LANE, job.position[0]),)
    named = causal.after(job.value) if causal.after else None
    if named is None:
        return
    after = [_position("after=", each) for each in _several("after=", named, CausalError)]
    for chain, number in after:
        if job.position and chain == job.position[0] and number >= job.position[1]:
            raise CausalError(
                f"position {job.position[1]} names position {number} of its own chain in after=, "
                "so it would wait for itself. Name only lower positions of that chain."
            )
    job.after = after or None


def _several(option: str, result: Iterable[T], error: type[Exception]) -> list[T]:
    if isinstance(result, str | bytes) or not isinstance(result, Iterable):
        raise error(f"{option} returned a {type(result).__name__}. Return a list.")
    items = [item for _, item in zip(range(MAX_NAMES + 1), result, strict=False)]
    if len(items) > MAX_NAMES:
        raise error(f"{option} returned more than {MAX_NAMES} items.")
    return items


def _position(option: str, pair: object) -> Position:
    if isinstance(pair, tuple | list) and len(pair) == 2 and type(pair[1]) is int:
        chain = as_chain(pair[0])
        if chain is not None and abs(pair[1]) < 2**63:
            return chain, pair[1]
    raise CausalError(
        f"{option} gave {pair!r:.200}. A position is (chain, whole number), where the chain is "
        f"text of up to {MAX_CHAIN_CHARACTERS} characters, a whole number or a tuple of those."
    )
