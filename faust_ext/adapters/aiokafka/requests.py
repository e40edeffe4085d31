"""A base for requests in versions that aiokafka lacks, or would not choose."""

from typing import TypeVar

from aiokafka.protocol.api import Request, RequestStruct

Versions = TypeVar("Versions")


class PinnedRequest(Request[Versions]):  # type: ignore[misc]
    """Goes out only in the versions that a subclass names, which must all take the same fields.

    Sending it to a broker that has none of them raises one of ``connections.UNSUPPORTED``.
    """

    #: Each subclass sets its own. aiokafka refuses a class that has none.
    API_KEY = -1

    def __init__(self, *fields: object) -> None:
        self._fields = fields

    def build(self, struct: type[RequestStruct]) -> RequestStruct:
        return struct(*self._fields)
