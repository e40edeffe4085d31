"""What a stream does to a value before the body sees it: filter, map and flat_map."""

from collections.abc import AsyncIterable, Callable
from inspect import isawaitable
from typing import Any, Literal, NamedTuple

from faust.exceptions import Skip

from faust_ext.engine.actor import Actor


class Step(NamedTuple):
    """One call of ``filter``, ``add_processor`` or ``flat_map`` on a stream."""

    kind: Literal["filter", "map", "flat_map"]
    function: Callable[[Any], Any]

    def repeats(self, other: "Step") -> bool:
        """Whether the same line of the body could have made both."""
        first, second = (getattr(s.function, "__code__", s.function) for s in (self, other))
        return self.kind == other.kind and first == second


def makes_values(steps: list[Step]) -> bool:
    return any(step.kind == "flat_map" for step in steps)


async def apply_steps(actor: Actor, steps: list[Step], value: object) -> list[Any]:
    values = [value]
    try:
        for step in steps:
            values = await _apply(step, values)
    except BaseException as error:
        actor.step_raised(error)
        raise
    if not values:
        actor.note_filtered()
    return values


async def _apply(step: Step, values: list[Any]) -> list[Any]:
    results = []
    for value in values:
        try:
            result = step.function(value)
            if isawaitable(result):
                result = await result
        except Skip:
            continue
        if step.kind == "map":
            results.append(result)
        elif step.kind == "filter":
            results += [value] if result else []
        elif isinstance(result, AsyncIterable):
            results += [item async for item in result]
        else:
            results += result
    return results
