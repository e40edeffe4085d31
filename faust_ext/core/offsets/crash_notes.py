"""What a checkpoint says of worker deaths, for one reader. See docs/internals/formats.md."""

from msgspec import Struct, structs


class Case(Struct, array_like=True, omit_defaults=True):
    """What is known against one record."""

    deaths: int = 0
    #: The last of them came with no error that named the record.
    unexplained: bool = False
    #: One of them cannot have been the work of a record that ran beside it.
    confirmed: bool = False
    #: Another record succeeded on a worker that this one then ended.
    witnessed: bool = False
    #: Other records have ended workers too, with no success between.
    doubted: bool = False
    #: It does not run, unless an operator asks.
    quarantined: bool = False
    #: How often it has run alone for as long as it was allowed to.
    outlasted: int = 0
    #: The fault that it was last blamed for. Never its key or value.
    cause: str = ""
    #: That fault is one of the deploy, such as a missing module, so it is never given up for it.
    blameless: bool = False
    #: Seconds for which it has run, or had at the last death, after outlasting its time alone.
    ran: int = 0
    #: When its last time alone was to end, in seconds since that owner got the partition.
    alone_until: int = 0


class CrashNotes(Struct, array_like=True, omit_defaults=True):
    """Each owner writes these ahead of what it runs, since it cannot write after it has died."""

    #: The owner may be running records. Whoever inherits this knows that it did not stop cleanly.
    running: bool = False
    #: An earlier owner died, and records are to be listed in ``suspects`` before they start.
    watched: bool = False
    #: By offset.
    cases: dict[int, Case] = {}
    #: Offsets that are running, or were at a death, each as its distance from the one before.
    suspects: list[int] = []
    #: A record has succeeded beside those.
    witnessed: bool = False
    #: The suspect that is running alone, and whether older records are still running too.
    alone: int | None = None
    in_company: bool = False
    #: The suspect for whose sake nothing runs, to see if the worker dies anyway.
    resting: int | None = None

    def at_rest(self) -> "CrashNotes":
        """For a reader that is opened again in the same process."""
        return structs.replace(self, running=False, alone=None, resting=None)
