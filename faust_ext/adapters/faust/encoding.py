"""Keys and values as the bytes that Faust would have sent to a topic."""

from json.encoder import encode_basestring_ascii as _quote
from typing import Any

import faust
from faust.serializers import codecs


class Encoder:
    """Serializes for one topic, with short cuts for text under Faust's stock codecs."""

    def __init__(self, app: Any, topic: Any) -> None:
        self._topic = topic
        schema = topic.schema
        stock = type(schema) is faust.Schema
        self._raw_keys = stock and (schema.key_serializer or app.conf.key_serializer) == "raw"
        self._json_values = stock and schema.value_serializer == "json"
        self._to_json = codecs.get_codec("json").dumps
        self._stock_json = type(codecs.get_codec("json")) is codecs.json

    def key(self, key: Any) -> bytes | None:
        if self._raw_keys and type(key) is str:
            return key.encode()
        data = self._topic.prepare_key(key, None, None, {})[0]
        # The raw codec passes numbers and tuples through, and Kafka cannot take those.
        return data if isinstance(data, bytes | None) else self._to_json(data)

    def value(self, value: Any) -> bytes | None:
        if self._json_values and type(value) is str:
            return _quote(value).encode() if self._stock_json else self._to_json(value)
        if self._json_values and isinstance(value, bytes):
            raise TypeError(
                "flat_map() gave bytes, which would not come back from JSON. Give text, or pass "
                'group_by() a topic= with value_serializer="raw".'
            )
        data: bytes | None = self._topic.prepare_value(value, None, None, {})[0]
        if not isinstance(data, bytes | None):
            raise TypeError(f"{self._topic} cannot serialize a {type(value).__name__}.")
        return data
