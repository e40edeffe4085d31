"""Every change that faust_ext makes to an object of Faust, mode or aiokafka, and why.

Each is made on the objects of one app, or in a subclass. The one exception is the name that
``kafka_version.py`` supplies. ``reads.py`` has the private names that we use without changing them.

``install()`` checks that the listed methods exist. The tests in ``tests/adapters/contracts`` fail
if the list is incomplete or out of date, or if upstream's code for a listed name changes.
"""

from collections.abc import Iterator

from faust_ext.adapters.patches import agents, aiokafka, app, reads, tables, transport
from faust_ext.adapters.patches.patch import Kind, Patch

PATCHES: tuple[Patch, ...] = (
    *app.PATCHES,
    *transport.PATCHES,
    *agents.PATCHES,
    *tables.PATCHES,
    *aiokafka.PATCHES,
)


def names_on_classes() -> Iterator[tuple[str, list[str]]]:
    """Each upstream class or module, with names that it must have. Fields are on instances only."""
    for patch in PATCHES:
        if patch.kind in (Kind.REPLACED, Kind.OVERRIDDEN, Kind.IMITATED, Kind.REGISTERED):
            yield patch.owner, patch.names.split()
    for owner, names in reads.CALLED.items():
        yield owner, names.split()
