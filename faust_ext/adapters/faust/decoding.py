"""From a record's bytes to the value and event that Faust would have made."""

import re
from collections.abc import Callable
from time import monotonic
from typing import Any

import faust
import msgspec
from faust.agents.models import ReqRepRequest
from faust.exceptions import ValueDecodeError
from faust.serializers import codecs, registry
from faust.types import TP, EventT
from faust.types.tuples import ConsumerMessage
from faust.utils import json as faust_json

from faust_ext.adapters.faust.relay import message_fields
from faust_ext.core.record import Record

#: Stands for the topic of an in-memory channel's items, in logs and reports.
CHANNEL = "<channel>"
_TOPIC_NAME = re.compile(rb"(?!\.\.?$)[\w.-]{1,249}")
#: After one of these from the fast decoder, Faust's codec gets the value: it accepts NaN, 1e999
#: and lone surrogates, which msgspec refuses.
_REFUSED = (ValueError, TypeError, RecursionError, msgspec.DecodeError)


def _is_stock_json() -> bool:
    """An app may have replaced the codec or one of its steps, say to read decimals."""
    codec = codecs.get_codec("json")
    if type(codec) is not codecs.json or codec.children:
        return False
    steps = ((codec.loads, codecs), (codec._loads, codecs), (faust_json.loads, faust_json))
    # A wrapper can copy a function's name and module, but not its globals.
    return all(getattr(step, "__globals__", None) is vars(home) for step, home in steps)


def _json_loader() -> Callable[[bytes], Any]:
    """Faust uses orjson whenever it can, which reads some numbers differently."""
    orjson = vars(faust_json)["orjson"]
    loads: Callable[[bytes], Any] = orjson.loads if orjson else msgspec.json.Decoder().decode
    return loads


class RecordMessage(ConsumerMessage):
    """Sensors may keep attributes on it. An ack only marks it: its agent's loop decides."""

    def on_final_ack(self, consumer: object) -> bool:
        acked, self.acked = self.acked, True
        return not acked


class TopicDecoder:
    """For one topic partition, since a user's schema may look at where a message came from."""

    def __init__(self, app: Any, topic: Any, tp: TP) -> None:
        self._app = app
        self._tp = tp
        self._schema = schema = topic.schema
        stock = type(schema) is faust.Schema and type(app.serializers) is registry.Registry
        key_codec = schema.key_serializer or app.serializers.key_serializer
        value_codec = schema.value_serializer or app.serializers.value_serializer
        self._raw_keys = stock and schema.key_type is None and key_codec in ("raw", None)
        model = schema.value_type
        is_model = isinstance(model, type) and issubclass(model, faust.Record)
        is_json = value_codec == "json" and _is_stock_json()
        self.value: Callable[[Record], Any] = self._any_value
        if self._raw_keys and is_json and model is None:
            self.value = self._json_decoder()
        elif self._raw_keys and is_json and is_model:
            self.value = self._model_decoder(model)
        #: Some value came wrapped in a request for a reply.
        self.saw_request = False

    def _json_decoder(self) -> Callable[[Record], Any]:
        """The common case without Faust's layers. Anything unusual falls back to them."""
        fall_back, loads = self._any_value, _json_loader()

        def decode(record: Record) -> Any:
            try:
                value = loads(record.value)
            except _REFUSED:
                pass
            else:
                if type(value) is not dict or "__faust" not in value:
                    return value
            return fall_back(record)

        return decode

    def _model_decoder(self, model: type[faust.Record]) -> Callable[[Record], Any]:
        fall_back, loads = self._any_value, _json_loader()

        def decode(record: Record) -> Any:
            try:
                fields = loads(record.value)
            except _REFUSED:
                pass
            else:
                try:
                    return self._unwrapped(model.from_data(fields, preferred_type=model))
                except MemoryError:
                    raise
                except Exception as error:
                    raise ValueDecodeError(str(error)) from error
            return fall_back(record)

        return decode

    def _any_value(self, record: Record) -> Any:
        if not self._raw_keys:
            self._key(record)  # an undecodable key fails the record as well
        return self._unwrapped(self._wrapped_value(record))

    def _unwrapped(self, value: Any) -> Any:
        if isinstance(value, ReqRepRequest):
            self.saw_request = True
            return value.value
        return value

    def _wrapped_value(self, record: Record) -> Any:
        if record.value is None:
            return None
        return self._schema.loads_value(self._app, self._message(record))

    def _key(self, record: Record) -> Any:
        if self._raw_keys or record.key is None:
            return record.key
        return self._schema.loads_key(self._app, self._message(record))

    def _message(self, record: Record) -> Any:
        message = RecordMessage(*message_fields(self._app, self._tp, record))
        message.generation_id = self._app.consumer_generation_id
        return message

    def event(self, record: Record, value: Any) -> Any:
        message = self._message(record)
        # As Faust's conductor, stream and monitor would have left it.
        message.refcount, message.tracked, message.time_in = 1, True, monotonic()
        return self._app.create_event(self._key(record), value, record.headers, message)

    def reply_address(self, record: Record) -> tuple[str, str] | None:
        """The topic and correlation id of the ``ask`` that this record came from."""
        return _reply_address(self._wrapped_value(record) if self.saw_request else None, record)


class ChannelDecoder:
    """An in-memory channel's items travel as the ``value`` of a made-up record."""

    saw_request = True

    def __init__(self, app: Any, tp: TP) -> None:
        self._app = app
        self._tp = tp

    @staticmethod
    def record(offset: int, item: Any) -> Record:
        if isinstance(item, EventT):
            key = item.key if isinstance(item.key, bytes | None) else str(item.key).encode()
            return Record(offset, None, 0, key, item, list(dict(item.headers).items()))
        return Record(offset, None, 0, None, item, ())

    @staticmethod
    def value(record: Record) -> Any:
        value = record.value.value if isinstance(record.value, EventT) else record.value
        return value.value if isinstance(value, ReqRepRequest) else value

    def event(self, record: Record, value: Any) -> Any:
        if isinstance(record.value, EventT):
            return record.value
        message = RecordMessage(*message_fields(self._app, self._tp, record))
        return self._app.create_event(None, value, None, message)

    @staticmethod
    def reply_address(record: Record) -> tuple[str, str] | None:
        return _reply_address(getattr(record.value, "value", None), record)


def _reply_address(value: Any, record: Record) -> tuple[str, str] | None:
    if isinstance(value, ReqRepRequest):
        return value.reply_to, value.correlation_id
    headers = dict(record.headers)
    # Nobody can be listening on a name that Kafka does not allow.
    if (reply_to := headers.get("Faust-Ag-ReplyTo")) and _TOPIC_NAME.fullmatch(reply_to):
        correlation_id = headers.get("Faust-Ag-CorrelationId") or b""
        return reply_to.decode(), correlation_id.decode(errors="replace")
    return None
