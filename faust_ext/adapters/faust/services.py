"""The services of Faust's that a worker cannot do without, and what happens when one ends."""

import asyncio
from collections.abc import Callable
from typing import Any

from faust_ext.adapters.faust.consumer import Consumer

_VITAL_TASKS = {
    "_restart_recovery": "table recovery",
    "_slurp_changelogs": "table recovery",
    "_subscriber": "the conductor",
    "_follow_changes": "the conductor",
    "_commit_handler": "the committer",
}


def find_dead_service(consumer: Consumer) -> str | None:
    """Faust logs a cancelled or stopped service at most, and goes on without it.

    Call it on the event loop's thread, and not once the app is stopping.
    """
    app = consumer.app
    if consumer_loop(consumer) is None:
        return "the consumer thread"
    recovery = app.tables.recovery
    services = {
        "the consumer": consumer,
        "the consumer thread": consumer._thread,
        "the fetcher": app._fetcher,
        "the conductor": app.topics,
        "table recovery": recovery,
    }
    for name, service in services.items():
        if service.should_stop:
            return name
    if not recovery.started:  # the last of them to start
        return None
    owners: list[Any] = [consumer, app.topics, recovery]
    running = {getattr(t.__wrapped__, "__name__", "") for each in owners for t in each._futures}
    return next((name for task, name in _VITAL_TASKS.items() if task not in running), None)


async def cancel_app_tasks(app: Any, seconds: float) -> None:
    """Faust cancels each ``@app.task`` only after all of the app's services have stopped."""
    if tasks := [task for task in app._futures if task.cancel()]:
        await asyncio.wait(tasks, timeout=seconds)


def consumer_loop(consumer: Consumer) -> asyncio.AbstractEventLoop | None:
    """The loop of the thread that sends heartbeats, unless that thread has ended."""
    service: Any = consumer._thread
    alive = service._thread is not None and service._thread.is_alive()
    return service.thread_loop if alive else None


def divert_crashes(app: Any, report: Callable[[BaseException], None]) -> Callable[[], None]:
    """Report a crash of the app, and keep it from the parts that the last commit needs.

    Returns the function that undoes this.
    """

    async def crash(reason: BaseException) -> None:
        report(reason)

    # mode calls the second on every ancestor of a service that crashes with no supervisor.
    app.crash, app._crash = crash, report

    def undo() -> None:
        vars(app).pop("crash", None)
        vars(app).pop("_crash", None)

    return undo


def starve_streams(app: Any) -> None:
    """Make plain agents' streams pass over what is queued for them. Any thread may call it."""
    app.consumer_generation_id = -2


def worker_is_stopping(app: Any) -> bool:
    """Whether the app runs under Faust's ``Worker``, and the process is on its way out."""
    root = app.beacon.root
    return bool(app.in_worker and root is not None and root.data.should_stop)
