"""Parts of the newer requests, which have tagged fields, for both versions of aiokafka."""

from io import BytesIO

from aiokafka.protocol.api import RequestHeader_v2, RequestStruct, ResponseHeader_v1
from aiokafka.protocol.types import CompactString, UnsignedVarInt32


class _TaggedFields:
    """A structure's optional fields: we send none, and pass over those that we get.

    aiokafka 0.14 has a type for them and 0.15 an argument of ``Schema``. This works with both.
    """

    repr = repr

    @staticmethod
    def encode(fields: object) -> bytes:
        return b"\0"

    @staticmethod
    def decode(data: BytesIO) -> None:
        for _ in range(UnsignedVarInt32.decode(data)):
            UnsignedVarInt32.decode(data)  # the tag, which its size follows
            data.read(UnsignedVarInt32.decode(data))


TEXT, TAGS = CompactString("utf-8"), ("tags", _TaggedFields)


class TaggedRequest(RequestStruct):  # type: ignore[misc]
    """One version of a request, whose ``SCHEMA`` ends in ``TAGS``."""

    # Each subclass sets its own. aiokafka refuses a class that has none.
    API_KEY = API_VERSION = -1
    RESPONSE_TYPE: object = None
    SCHEMA: object = None

    # These headers have tagged fields too. aiokafka picks them only for its own kind of schema.
    def build_request_header(self, correlation_id: int, client_id: str) -> RequestHeader_v2:
        return RequestHeader_v2(self, correlation_id=correlation_id, client_id=client_id)

    def parse_response_header(self, read_buffer: BytesIO | bytes) -> ResponseHeader_v1:
        return ResponseHeader_v1.decode(read_buffer)
