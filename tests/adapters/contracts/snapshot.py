"""What every module and class of Faust, mode and aiokafka holds, to compare with a later state."""

import contextlib
import importlib
import re
import sys
from types import FunctionType

import aiokafka.util
import faust

from tests.adapters.contracts.upstream import LIBRARIES, library_of, modules_of

#: Importing these does something, or loads a large package that the app has no use for.
_LEFT_OUT = re.compile(
    r"__main__|mode\.loop\.|contrib|livecheck|confluent|aerospike|rocksdb|redis"
    r"|datadog|statsd|prometheus|otel|opentelemetry"
)
#: What Python, Faust and aiokafka keep on their own classes and modules as any app runs.
_THEIR_OWN_DOING = re.compile(
    r".*\.__(annotations|slotnames|warningregistry)__"
    r"|.*\._PRODUCER_CLIENT_ID_SEQUENCE|.*\.codecs\._extensions_finalized"
    r"|faust\.web\.apps\..*\.(__venusian_callbacks__|view_name|view_path)"
)


def import_everything():
    """Without faust_ext, and leaving aiokafka as it was."""
    lent = vars(aiokafka.util).setdefault("parse_kafka_version", print) is print
    for library in LIBRARIES:
        for module, _ in modules_of(library):
            if not _LEFT_OUT.search(module):
                with contextlib.suppress(ImportError):
                    importlib.import_module(module)
    for name in faust.__all__:  # these are set at their first use
        getattr(faust, name)
    if lent:
        del aiokafka.util.parse_kafka_version


def take():
    """Each attribute's value, followed by its contents if it is a container."""
    owners = {name: each for name, each in sys.modules.items() if library_of(name) in LIBRARIES}
    for name, module in list(owners.items()):
        for value in vars(module).values():
            # Not isinstance(), which would make mode's proxies look their objects up.
            if issubclass(type(value), type) and value.__module__ == name:
                owners[f"{name}.{value.__qualname__}"] = value
    return {
        f"{place}.{name}": [value, *_contents(value)]
        for place, owner in owners.items()
        for name, value in vars(owner).items()
    }


def _contents(value):
    if type(value) is dict:
        # mode files each subclass's tasks in a dict of its base's, under the subclass's name.
        items = [item for item in value.items() if not str(item[0]).startswith("faust_ext.")]
        return [each for item in items for each in item]
    if type(value) is FunctionType:
        return [value.__code__, value.__defaults__]
    return list(value) if type(value) in (list, set) else []


def changes_since(before):
    now = take()
    return sorted(
        name
        for name in before.keys() | now.keys()
        if list(map(id, before.get(name, ()))) != list(map(id, now.get(name, ())))
        and not _THEIR_OWN_DOING.fullmatch(name)
    )
