from collections.abc import Callable

from faust_ext.adapters.faust.events import follow_executors
from faust_ext.engine.calls import owns_running_call as owns_running_call


def watch_executors(loop: object, kind: object) -> Callable[[], None]:
    return follow_executors()
