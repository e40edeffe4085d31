"""A module that is missing while a ``ProcessPool`` pickles is no fault of the record."""

import asyncio
import contextlib
import functools
import importlib

import pytest

from faust_ext import ProcessPool


class FailsToPickle:
    def __reduce__(self):
        raise ModuleNotFoundError("No module named 'absent_module'")


class FailsToLoad:
    def __reduce__(self):
        return importlib.import_module, ("absent_module",)


@pytest.mark.parametrize("kind", [FailsToPickle, FailsToLoad])
@pytest.mark.parametrize("as_argument", [True, False], ids=["argument", "result"])
def test_the_import_error_is_raised_as_it_is(kind, as_argument):
    call = functools.partial(id, kind()) if as_argument else kind
    with contextlib.closing(ProcessPool(1)) as pool, pytest.raises(ImportError, match="absent"):
        asyncio.run(pool.run(call))
