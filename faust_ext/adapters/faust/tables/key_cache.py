"""Saves encoding a table's key again at each use."""

from collections.abc import Callable
from functools import lru_cache

_CACHED_KEYS = 20_000
#: Callers pass only a ``str`` of at most this length, which bounds the cache's memory.
#: Other types are left out because 1, 1.0 and True are equal, but are encoded differently.
LONGEST_CACHED_KEY = 100


def cache_keys(encode: Callable[[str], bytes]) -> Callable[[str], bytes]:
    return lru_cache(_CACHED_KEYS)(encode)
