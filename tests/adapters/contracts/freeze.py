"""The fingerprints of the upstream code that each entry in the list of patches was written for.

``frozen/`` has a file for each supported series of each library. To renew those of the installed
versions, run from the checkout: python -m tests.adapters.contracts.freeze
"""

import json
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import NamedTuple

from faust_ext.adapters.patches import PATCHES, reads
from faust_ext.adapters.patches.patch import Kind
from tests.adapters.contracts import upstream
from tests.adapters.contracts.upstream import LIBRARIES, library_of

DISTRIBUTIONS = {"faust": "faust-streaming", "mode": "mode-streaming"}
RENEW = "python -m tests.adapters.contracts.freeze"


class Name(NamedTuple):
    """An attribute of an upstream class or module."""

    owner: str
    name: str
    is_field: bool = False

    @property
    def key(self):
        return f"{self.owner} {self.name}" + " (field)" * self.is_field

    def contract(self):
        return upstream.contract(self.owner, self.name, is_field=self.is_field)


def names_of(patch):
    """Whose code the patch depends on."""
    names = [Name(patch.owner, name, patch.kind is Kind.WRITTEN) for name in patch.names.split()]
    if patch.kind in (Kind.CLASS_SWAPPED, Kind.ADDED):
        # These count on how an instance is made, and on its having a __dict__.
        names = [Name(patch.owner, "__init__")]
    for place in patch.relies_on:
        module, _, path = place.partition(":")
        owner, _, name = path.rpartition(".")
        names.append(Name(f"{module}:{owner}" if owner else module, name))
    return names


def names_read():
    for table, is_field in ((reads.CALLED, False), (reads.FIELDS, True)):
        for owner, names in table.items():
            yield from (Name(owner, name, is_field) for name in names.split())


def listed(library):
    names = {*names_read(), *(name for patch in PATCHES for name in names_of(patch))}
    return sorted(name for name in names if library_of(name.owner) == library)


def path_of(library):
    major, minor, *_ = metadata.version(DISTRIBUTIONS.get(library, library)).split(".")
    return Path(__file__).parent / "frozen" / f"{library}-{major}.{minor}.json"


@cache
def read(path):
    return json.loads(path.read_text()) if path.exists() else {}


def differences(name):
    """How the installed code differs from that which was frozen, a line for each place."""
    path = path_of(library_of(name.owner))
    before, now = read(path).get(name.key), name.contract()
    if before is None:
        return [f"{name.key} is not in {path.name}"]
    return [
        f"{name.key}: {place} was {before.get(place, 'absent')}, is {now.get(place, 'absent')}"
        for place in sorted(before.keys() | now.keys())
        if before.get(place) != now.get(place)
    ]


if __name__ == "__main__":
    for each in LIBRARIES:
        contracts = {name.key: name.contract() for name in listed(each)}
        path_of(each).write_text(json.dumps(contracts, indent=1, sort_keys=True) + "\n")
        print(f"{path_of(each)}: {len(contracts)} names")
