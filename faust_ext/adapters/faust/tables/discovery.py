"""Finds the tables that an agent uses, and makes their changelogs agree with its last topic."""

import contextlib
import dis
import inspect
from collections.abc import Callable, Iterator
from types import CodeType
from typing import Any

from faust.types import AgentT, CollectionT, TopicT
from faust.types.tables import WindowWrapperT

from faust_ext.adapters.faust.output.record_writer import RecordWriter
from faust_ext.adapters.faust.tables.windows import windows_of
from faust_ext.engine.stage import Stage
from faust_ext.errors import ConfigurationError


async def prepare_tables(
    agent: AgentT[object], stage: Stage, *, repartitioned: TopicT | None
) -> None:
    """``stage`` runs the agent's body. ``repartitioned`` is what it reads after a ``group_by``."""
    app: Any = agent.app
    record_writer, topic = app.producer.record_writer, stage.topics[0]
    for table in app.tables.values():
        if table.use_partitioner:  # its writes cannot wait to learn the partitions
            await record_writer.prepare(table.changelog_topic)
    for table in tables_of(agent):
        if (windows := windows_of(table)) is not None:
            windows.clock.wait_for(stage)
        app.producer.changelogs.shorten(table)
        if not follows_its_source(table):
            continue
        if repartitioned is not None:
            await align_changelog(
                record_writer, table, topic, await record_writer.prepare(repartitioned)
            )
        elif is_sole_user(agent, table):
            await suggest_partitions(record_writer, table, topic)


def is_sole_user(agent: AgentT[object], table: CollectionT) -> bool:
    others = (other for other in agent.app.agents.values() if other is not agent)
    return not any(table is each for other in others for each in tables_of(other))


def tables_of(agent: AgentT[object]) -> list[Any]:
    """Those in its ``tables=``, and those that its body mentions.

    Faust checks the partitions of any other table at its first write.
    """
    declared = getattr(getattr(agent, "options", None), "tables", ())
    tables: dict[int, Any] = {}
    for value in (*declared, *values_reached_from(agent.fun)):
        if isinstance(value, WindowWrapperT):
            wrapper: Any = value
            both = wrapper.table, wrapper.key_index_table
            tables.update((id(table), table) for table in both if table is not None)
        elif isinstance(value, CollectionT):
            tables[id(value)] = value
    return list(tables.values())


def values_reached_from(body: Callable[..., object]) -> Iterator[object]:
    """What a function mentions, itself or through others of its package."""
    body = inspect.unwrap(body)
    package = _package_of(body)
    functions = [body]
    for function in functions:
        for value in _values_named_in(function, package):
            yield value
            if inspect.isfunction(value) and _package_of(value) == package:
                inner = inspect.unwrap(value)
                functions += [] if inner in functions else [inner]


def follows_its_source(table: Any) -> bool:
    """Whether a key is kept in the partition of the record that wrote it, and only there."""
    return not (table.is_global or table.use_partitioner)


def _package_of(value: object) -> str:
    module = value.__name__ if inspect.ismodule(value) else getattr(value, "__module__", None)
    return str(module).partition(".")[0]


def _values_named_in(function: object, package: str) -> Iterator[object]:
    """Its closure, the globals that it loads, and what it may name in modules among those."""
    if not inspect.isfunction(function):
        return
    for cell in function.__closure__ or ():
        with contextlib.suppress(ValueError):
            yield cell.cell_contents
    codes = [function.__code__]
    for code in codes:
        codes += [constant for constant in code.co_consts if isinstance(constant, CodeType)]
    names = [name for code in codes for name in code.co_names]
    # Those include attributes, and ``order.balance`` does not name a table called balance.
    steps = (step for code in codes for step in dis.get_instructions(code))
    global_names = [step.argval for step in steps if step.opname in ("LOAD_GLOBAL", "LOAD_NAME")]
    spaces = [function.__globals__]
    for space in spaces:
        for value in map(space.get, global_names if space is spaces[0] else names):
            if not inspect.ismodule(value):
                yield value
            elif space is spaces[0] or _package_of(value) == package:
                spaces += [] if any(vars(value) is each for each in spaces) else [vars(value)]


async def suggest_partitions(record_writer: RecordWriter, table: Any, topic: str) -> None:
    """Have a changelog that is yet to be made match a topic that is already there."""
    changelog = table.changelog_topic
    if changelog.partitions is None and (
        partitions := await record_writer.topics.count_partitions(topic)
    ):
        changelog.partitions = partitions


async def align_changelog(
    record_writer: RecordWriter, table: Any, topic: str, partitions: int
) -> None:
    """Make the changelog with as many partitions as ``topic``. Raises if it cannot have them."""
    changelog = table.changelog_topic
    if changelog.partitions is None:
        changelog.partitions = partitions
    name = changelog.get_topic_name()
    # Creating a changelog that is sure to be wrong would only leave a topic to delete.
    exists = await record_writer.topics.count_partitions(name) > 0
    wanted = changelog.partitions
    actual = await record_writer.prepare(changelog) if exists or wanted == partitions else wanted
    if actual != partitions:
        remedy = (
            f"Give group_by() partitions={actual} under a new name=, or rename the table to start "
            "it afresh."
            if exists
            else f"Give the table partitions={partitions}."
        )
        raise ConfigurationError(
            f"The topic {topic!r} has {partitions} partitions, but {name!r}, the changelog of the "
            f"table {table.name!r}, has {actual}, so state would not follow its keys. {remedy}"
        )
