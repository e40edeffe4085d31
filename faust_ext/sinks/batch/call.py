"""One call of the user's ``write``, on the event loop or in an executor."""

import asyncio
import contextlib
import contextvars
import inspect
from collections.abc import Awaitable, Callable
from concurrent.futures import BrokenExecutor, Executor, Future, ThreadPoolExecutor
from functools import partial

from faust_ext.errors import ConfigurationError, PartialWrite
from faust_ext.sinks.batch.options import Write
from faust_ext.worker.threads import DaemonThreads


class CallCutShort(TimeoutError):
    """A call was cancelled, so nobody knows what it has stored."""


class Call:
    """Runs ``write(values)`` inside ``span``, and gives ``ended`` its error, if any."""

    def __init__(
        self,
        write: Write,
        values: list[object],
        executor: Executor | None,
        span: contextlib.AbstractContextManager[object],
        ended: Callable[["Call", BaseException | None], None],
    ) -> None:
        loop = asyncio.get_running_loop()
        self.began = loop.time()
        #: A thread cannot be cancelled, so its call ends only when ``write`` does.
        self.in_executor = False
        self._begun = self._cancelled = False
        self._task = loop.create_task(
            self._run(partial(self._write, write, values, executor), span)
        )
        self._ended = ended

    def cancel(self) -> None:
        if not self._cancelled:
            self._cancelled = True
            if self._begun and not self.in_executor:
                self._task.cancel()

    def abandon(self) -> None:
        """The sink has stopped."""
        self._task.cancel()

    async def _run(
        self, write: Callable[[], Awaitable[None]], span: contextlib.AbstractContextManager[object]
    ) -> None:
        self._begun = True
        try:
            with span:
                await write()
        except asyncio.CancelledError:
            self._ended(self, CallCutShort())
        except GeneratorExit:
            raise
        except BaseException as error:
            self._ended(self, error)
        else:
            self._ended(self, None)

    async def _write(self, write: Write, values: list[object], executor: Executor | None) -> None:
        self._raise_if_cancelled()
        result = write(values) if executor is None else _submit(executor, write, values)
        # A plain function may hand its work on, as a lambda around an async method does.
        while isinstance(result, Future) or inspect.isawaitable(result):
            if isinstance(result, Future):
                self.in_executor = True
                try:
                    result = await asyncio.wrap_future(result)
                finally:
                    self.in_executor = False
            else:
                if self._cancelled:
                    self._task.cancel()
                result = await result
                self._raise_if_cancelled()  # it caught the cancellation, so it may not have stored
        if isinstance(result, PartialWrite):
            raise result
        if inspect.isgenerator(result) or inspect.isasyncgen(result):
            raise ConfigurationError("write returned a generator, which nothing would run")

    def _raise_if_cancelled(self) -> None:
        if self._cancelled:
            raise CallCutShort


def _submit(executor: Executor, write: Write, values: list[object]) -> Future[object]:
    job: Callable[[], object] = partial(_write_blocking, write, values)
    if isinstance(executor, ThreadPoolExecutor | DaemonThreads):
        job = partial(contextvars.copy_context().run, job)  # so that the span is current there
    try:
        return executor.submit(job)
    except RuntimeError as error:
        raise BrokenExecutor(str(error)) from error


def _write_blocking(write: Write, values: list[object]) -> object:
    try:
        return write(values)
    except StopIteration as error:  # an asyncio future cannot carry it
        raise RuntimeError("write raised StopIteration") from error
