"""Turns off the spinner of Faust's worker, which writes terminal codes even to a pipe."""

from typing import Any


def without_spinner(worker_class: Any) -> type:
    """A subclass of the app's ``Worker`` setting, whichever class that is."""

    def init(self: Any, *args: object, **kwargs: object) -> None:
        worker_class.__init__(self, *args, **kwargs)
        self.spinner = None

    subclass: type = type(worker_class)("Worker", (worker_class,), {"__init__": init})
    return subclass
