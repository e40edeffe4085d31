"""The options of ``@ext.agent``, checked when the agent is defined."""

import functools
import logging
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import KW_ONLY, dataclass, field, fields
from typing import TYPE_CHECKING, Any, Literal, cast

from faust.types import CollectionT, TopicT
from faust.types.tables import WindowWrapperT

from faust_ext.common.backoff import backoff_delay
from faust_ext.common.checks import (
    bad_value,
    check_choice,
    check_count,
    check_error_test,
    check_flag,
    check_function,
    check_instance,
    check_seconds,
    is_seconds,
    unknown_name,
)
from faust_ext.common.faults import causes_of
from faust_ext.errors import ConfigurationError

log = logging.getLogger("faust_ext.options")

#: Exception classes, or a function that says whether an error is meant.
ErrorTest = type[BaseException] | tuple[type[BaseException], ...] | Callable[[Exception], object]

#: A function of a record's value, or a model's field. To a type checker ``Order.customer`` is a
#: ``str``, so each of these also allows what the function would return.
KeyOption = Callable[[Any], Hashable] | Hashable
KeysOption = Callable[[Any], Iterable[Hashable]] | Iterable[Hashable]

MAX_CONCURRENCY = 100_000
_JITTER = 0.25

_FAUST_ONLY = {
    "isolated_partitions": 'Use ordering="partition".',
    "supervisor_strategy": "Use retry= and on_failure=.",
    "on_error": "Use retry= and on_failure=, and @ext.on_error to hear of failures.",
}


@dataclass(frozen=True, kw_only=True)
class Retry:
    """Exponential backoff with jitter.

    ``attempts`` counts the first one too. ``initial`` and ``maximum`` are seconds. An error that
    is not one of ``on``, itself or inside an exception group or Faust's ``DecodeError``, goes
    straight to the agent's ``on_failure``. One of ``outage`` means that a dependency is down: it
    uses no attempt, and is waited out. Each takes exception classes, or a function of the error.
    """

    attempts: int = 5
    initial: float = 0.1
    maximum: float = 30.0
    on: ErrorTest = (Exception,)
    outage: ErrorTest = ()

    def __post_init__(self) -> None:
        check_count("Retry(attempts=)", self.attempts)
        for name in ("initial", "maximum"):
            seconds = check_seconds(f"Retry({name}=)", getattr(self, name), zero=name == "initial")
            object.__setattr__(self, name, seconds)
        for name in ("on", "outage"):
            object.__setattr__(self, name, check_error_test(f"Retry({name}=)", getattr(self, name)))
        if self.initial > self.maximum:
            raise ConfigurationError(
                f"Retry(initial={self.initial}) is above maximum={self.maximum}. "
                "Lower the first or raise the second."
            )

    def applies_to(self, error: BaseException) -> bool:
        """One match in a group is enough: if the others are lasting, they will come back alone."""
        return matches("Retry(on=)", self.on, error, in_doubt=True)

    def is_outage(self, error: BaseException) -> bool:
        return matches("Retry(outage=)", self.outage, error, in_doubt=False)

    def delay(self, failures: int) -> float:
        """Seconds to wait after this many failures."""
        return backoff_delay(failures, first=self.initial, longest=self.maximum, jitter=_JITTER)

    def longest_delay(self) -> float:
        return backoff_delay(1, first=self.maximum, jitter=_JITTER)


def matches(option: str, test: ErrorTest, error: BaseException, *, in_doubt: bool) -> bool:
    """Whether ``test``, which the log calls ``option``, means the error or one that it wraps.

    ``in_doubt`` is the answer if a user's function raises, as on an error it did not expect.
    """
    return any(_is_meant(option, test, cause, in_doubt) for cause in causes_of(error))


def _is_meant(option: str, test: ErrorTest, error: BaseException, in_doubt: bool) -> bool:
    if isinstance(test, type | tuple):
        return isinstance(error, test)
    try:
        return bool(test(cast(Exception, error)))
    except Exception as mishap:
        _warn_once(option, type(mishap).__name__, type(error).__name__, in_doubt)
        return in_doubt


@functools.lru_cache(maxsize=100)
def _warn_once(option: str, raised: str, given: str, answer: bool) -> None:
    log.warning(
        "The function in %s raised %s when given a %s, which counts as %s. Have it check "
        "the error's type first.",
        *(option, raised, given, answer),
    )


@dataclass(frozen=True)
class RateLimit:
    """At most ``count`` attempts start in ``per`` seconds, evenly spaced.

    After a quiet time, ``burst`` may start together. The limit holds for the agent on each
    ``"worker"``, for each ``"key"``, or for the ``"group"``, whose workers share it by partitions.
    """

    count: float
    _: KW_ONLY
    per: float = 1.0
    burst: int = 1
    scope: Literal["worker", "key", "group"] = "worker"

    def __post_init__(self) -> None:
        if not is_seconds(self.count):
            raise bad_value("RateLimit(count)", self.count, "a number above 0")
        object.__setattr__(self, "per", check_seconds("RateLimit(per=)", self.per))
        check_count("RateLimit(burst=)", self.burst, most=10**9)
        check_choice("RateLimit(scope=)", self.scope, ("worker", "key", "group"))
        if not 1e-9 <= self.interval <= 1e9:
            raise ConfigurationError(
                f"RateLimit({self.count!r}, per={self.per!r}) is out of range. Give a rate between "
                "1e-9 and 1e9 a second."
            )

    @property
    def interval(self) -> float:
        """Seconds from one start to the next."""
        return self.per / self.count


@dataclass(frozen=True)
class DeadLetter:
    """An ``on_failure`` policy: write the record to this topic, given as a name or a topic."""

    topic: str | TopicT

    def __post_init__(self) -> None:
        single = isinstance(self.topic, TopicT) and len(self.topic.topics) == 1
        if not single and not (isinstance(self.topic, str) and self.topic):
            raise ConfigurationError(
                f"DeadLetter was given {self.topic!r}. Give one topic, or its name."
            )

    @property
    def topic_name(self) -> str:
        return self.topic if isinstance(self.topic, str) else self.topic.get_topic_name()


@dataclass(frozen=True, kw_only=True)
class Causal:
    """Order across keys, partitions and workers.

    ``position`` gives a value's ``(chain, number)``, or None. ``after`` gives the positions that
    must finish first. After ``timeout`` seconds of waiting for those, ``on_failure`` applies;
    None waits for ever. With ``release_failed``, a skipped or dead-lettered record counts as
    finished for the records that depend on it.
    """

    position: Callable[[Any], tuple[Hashable, int] | None]
    after: Callable[[Any], Iterable[tuple[Hashable, int]] | None] | None = None
    timeout: float | None = None
    release_failed: bool = False

    if TYPE_CHECKING:
        # It also takes a model's fields, and turns them into functions.
        def __init__(
            self,
            *,
            position: Callable[[Any], Sequence[Hashable] | None] | Sequence[Hashable] | None,
            after: Callable[[Any], Iterable[Sequence[Hashable]] | None]
            | Iterable[Sequence[Hashable]]
            | None = None,
            timeout: float | None = None,
            release_failed: bool = False,
        ) -> None: ...

    def __post_init__(self) -> None:
        object.__setattr__(self, "position", check_function("Causal(position=)", self.position))
        if self.after is not None:
            object.__setattr__(self, "after", check_function("Causal(after=)", self.after))
        check_flag("Causal(release_failed=)", self.release_failed)
        if self.timeout is not None:
            object.__setattr__(self, "timeout", check_seconds("Causal(timeout=)", self.timeout))


@dataclass(kw_only=True)
class AgentOptions:
    """How one agent orders, runs and retries its records."""

    concurrency: int = 100
    ordering: str = "key"
    key: Callable[[Any], Hashable] | None = None
    keys: Callable[[Any], Iterable[Hashable]] | None = None
    causal: Causal | None = None
    retry: Retry = field(default_factory=Retry)
    rate_limit: RateLimit | None = None
    timeout: float | None = None
    on_failure: str | DeadLetter = "park"
    max_crashes: int | None = 3
    tables: tuple[CollectionT | WindowWrapperT, ...] = ()

    def __post_init__(self) -> None:
        check_count("concurrency", self.concurrency, most=MAX_CONCURRENCY)
        check_choice("ordering", self.ordering, ("key", "partition", "none"))
        if not isinstance(self.on_failure, DeadLetter):
            policies = ("park", "skip", "crash")
            check_choice("on_failure", self.on_failure, policies, also="DeadLetter(topic)")
        if self.max_crashes is not None:
            check_count("max_crashes", self.max_crashes)
        if self.timeout is not None:
            self.timeout = check_seconds("timeout", self.timeout)
        for name, kind in (("retry", Retry), ("causal", Causal), ("rate_limit", RateLimit)):
            if (value := getattr(self, name)) is not None:
                check_instance(name, value, kind)
        for name in ("key", "keys"):
            if getattr(self, name) is not None and self.ordering != "key":
                raise ConfigurationError(
                    f"{name}= has no effect with ordering={self.ordering!r}. Remove one."
                )
        if self.key and self.keys:
            raise ConfigurationError("key= and keys= contradict each other. Remove one.")
        if self.causal and self.ordering == "partition":
            raise ConfigurationError(
                'causal= with ordering="partition" would wait for ever for a record that is later '
                'in the log. Use ordering="key" or "none".'
            )


def check_tables(tables: object) -> tuple[CollectionT | WindowWrapperT, ...]:
    # A table is itself an iterable, of its keys.
    single = isinstance(tables, CollectionT | WindowWrapperT | str)
    given = tuple(tables) if isinstance(tables, Iterable) and not single else (tables,)
    for table in given:
        if not isinstance(table, CollectionT | WindowWrapperT):
            raise ConfigurationError(
                f"tables= has {table!r}, which is not a table. Give a list of what app.Table() "
                "and its kin return."
            )
    return given


def refuse_unknown(options: Iterable[str], also_known: Iterable[str]) -> None:
    for name in options:
        if name in _FAUST_ONLY:
            raise ConfigurationError(f"@ext.agent has no {name}=. {_FAUST_ONLY[name]}")
        known = [*(each.name for each in fields(AgentOptions)), *also_known]
        if name not in known:
            raise unknown_name("agent option", name, known)
