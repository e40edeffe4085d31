"""Runs an agent's body in each actor's task, and starts it afresh whenever it raises."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from inspect import isasyncgen
from types import AsyncGeneratorType

from faust_ext.common.backoff import backoff_delay
from faust_ext.common.text import describe_traceback
from faust_ext.engine.actor import Actor
from faust_ext.worker.fault_handler import FaultHandler
from faust_ext.worker.scope import current_scope
from faust_ext.worker.state import Worker

log = logging.getLogger("faust_ext.agents.copy")

#: Times in a row that a body may raise without a record in hand.
_MAX_FALSE_STARTS = 7
_FIRST_RESTART_SECONDS = 0.1

#: Calls the agent's function, on a stream that takes its records from the actor.
Body = Callable[[Actor], Awaitable[object] | AsyncGeneratorType[object, None]]
#: Passes on a yielded value. It returns something to await only if it has to wait.
Emit = Callable[[Actor, object], Awaitable[None] | None]


class BodyRunner:
    """One for all of a stage's actors. The worker surrenders if a body cannot be kept running."""

    def __init__(self, body: Body, emit: Emit | None, worker: Worker, faults: FaultHandler) -> None:
        self._body = body
        self._emit = emit
        self._worker = worker
        self._faults = faults

    async def run(self, actor: Actor) -> None:
        dispatcher = actor.dispatcher
        current_scope.set(actor)
        while not dispatcher.stopping:
            try:
                actor.begin_run()
                try:
                    # Hot path: each wait of the body passes through every coroutine above it.
                    running = self._body(actor)
                    await (self._emit_all(actor, running) if isasyncgen(running) else running)
                finally:
                    await _end_run(actor)
            except GeneratorExit:
                raise
            except BaseException as error:
                if dispatcher.stopping or not await self._survive(actor, error):
                    return
            else:
                if actor.interrupted and not dispatcher.stopping:
                    actor.give_back(None)  # it caught the cancellation and left its loop
                    continue
                if self._worker.ending:
                    actor.leave_unfinished()
                elif not dispatcher.stopping:
                    actor.give_up("an agent returned", None)
                return

    async def _emit_all(self, actor: Actor, running: AsyncGeneratorType[object, None]) -> None:
        emit = self._emit
        try:
            async for value in running:
                if emit is not None and (waiting := emit(actor, value)) is not None:
                    await waiting
        finally:
            await running.aclose()

    async def _survive(self, actor: Actor, error: BaseException) -> bool:
        """Deal with what the body raised, and say whether to start it afresh."""
        ours = actor.interrupted and isinstance(error, asyncio.CancelledError)
        if not ours and self._faults.is_fatal(error):
            actor.give_up(f"an agent raised {type(error).__name__}", error)
            return False
        if actor.completion is not None:
            await _let_new_tasks_start(actor)
            actor.give_back(error)
            await actor.wait_for_room()
            return True
        if await actor.dispatcher.setbacks.wait_to_start_again(error):
            return True
        false_starts = actor.count_false_start()
        if false_starts >= _MAX_FALSE_STARTS:
            actor.give_up("an agent keeps raising before it takes a record", error)
            return False
        if actor.index == 0:  # the others would say the same
            trace = describe_traceback(error)
            log.error("%s raised outside its loop, and starts again:\n%s", actor.agent, trace)
        await asyncio.sleep(backoff_delay(false_starts, first=_FIRST_RESTART_SECONDS))
        return True


async def _end_run(actor: Actor) -> None:
    """A task that reads the stream can outlive the body, as when a sibling in ``gather`` raises."""
    reader = actor.end_run()
    if reader is not None and reader.cancel() and actor.completion is not None:
        await asyncio.wait([reader])  # or the next attempt would overlap this one


async def _let_new_tasks_start(actor: Actor) -> None:
    """A task that the body made just before it raised may be about to call an executor."""
    try:
        await asyncio.sleep(0)
    except asyncio.CancelledError:
        if actor.dispatcher.stopping or not actor.interrupted:
            raise
