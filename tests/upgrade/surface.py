"""Print, as JSON, the public surface of whichever faust_ext is first on the path.

The arguments name the modules that hold METRICS and the `ext` command, which differ by version.
"""

import inspect
import json
import logging
import pkgutil
import re
import sys
from importlib import import_module

import click

import faust_ext
from faust_ext import errors, testing
from faust_ext.settings import SETTINGS
from faust_ext.testing import fixtures
from tests.upgrade.origin import loaded_code


def parameters(function):
    """[name, kind, default] for each, where the default is text, or None if there is none."""
    try:
        found = inspect.signature(function).parameters.values()
    except ValueError:  # an exception that has the built-in constructor
        return []
    return [
        [each.name, each.kind.name, None if each.default is each.empty else text(each.default)]
        for each in found
    ]


def text(value):
    return value.__name__ if inspect.isroutine(value) else re.sub(r" at 0x\w+", "", repr(value))


def is_ours(value):
    return getattr(value, "__module__", "").startswith("faust_ext")


def kind(value):
    if isinstance(value, property) or not callable(value):
        return "attribute"
    if inspect.isclass(value):
        return "class"
    # pytest wraps a fixture in a class of its own, or before 8.4 marks the function.
    if type(value).__module__.startswith("_pytest") or hasattr(value, "_pytestfixturefunction"):
        return "fixture"
    return "coroutine" if inspect.iscoroutinefunction(value) else "function"


def public_objects():
    """(dotted name, object) for all that the public modules offer, and for classes' members."""
    for module in (faust_ext, errors, testing, fixtures):
        own = [
            name
            for name, value in vars(module).items()
            if getattr(value, "__module__", None) == module.__name__ and name[0] != "_"
        ]
        for name in getattr(module, "__all__", own):
            value = getattr(module, name)
            yield f"{module.__name__}.{name}", value
            for base in filter(is_ours, getattr(value, "__mro__", ())):
                for member in vars(base):
                    if member[0] != "_" or member in ("__enter__", "__exit__", "__call__"):
                        yield f"{module.__name__}.{name}.{member}", getattr(value, member)


def commands(command, prefix=""):
    name = prefix + command.name
    arguments = [each for each in command.params if isinstance(each, click.Argument)]
    yield name, [[each.name, each.type.name, each.nargs] for each in arguments]
    for option in command.params:
        if isinstance(option, click.Option):
            info = option.to_info_dict()
            traits = [option.type.name, option.is_flag, option.required, text(info["default"])]
            yield from ((f"{name} {spelling}", traits) for spelling in option.opts)
    for each in getattr(command, "commands", {}).values():
        yield from commands(each, f"{name} ")


def loggers():
    for module in pkgutil.walk_packages(faust_ext.__path__, "faust_ext."):
        import_module(module.name)
    return [
        name
        for name, logger in logging.root.manager.loggerDict.items()
        if name.startswith("faust_ext") and isinstance(logger, logging.Logger)
    ]


def surface(metrics_module, commands_module):
    objects = dict(public_objects())
    metrics = import_module(metrics_module).METRICS
    return {
        "names": {name: kind(value) for name, value in objects.items()},
        "signatures": {name: parameters(each) for name, each in objects.items() if callable(each)},
        "exceptions": {
            f"{name} is a {base.__name__}": True
            for name, value in objects.items()
            if inspect.isclass(value) and issubclass(value, BaseException)
            for base in value.__mro__
        },
        "settings": {name: text(setting.default) for name, setting in SETTINGS.items()},
        "commands": dict(commands(import_module(commands_module).ext)),
        "metrics": {name: [metric.kind, metric.labels] for name, metric in metrics.items()},
        "loggers": dict.fromkeys(loggers(), True),
        "code": loaded_code(),
    }


if __name__ == "__main__":
    print(json.dumps(surface(*sys.argv[1:])))
