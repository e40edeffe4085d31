"""Which record Faust takes the running code to be working on."""

from faust.streams import _current_event

current_event_variable = _current_event


def current_record() -> object:
    """What ``set_current_event`` was last given in this task, or in the one that started it."""
    return _current_event.get(None)
