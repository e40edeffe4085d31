"""The blocking side of the sink: boto3. ``connect`` and ``put`` run in the executor."""

import contextlib
import threading
from binascii import b2a_base64
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import msgspec

from faust_ext.sinks.firehose.call_errors import MalformedReply, printable_code
from faust_ext.sinks.firehose.options import Options
from faust_ext.worker.threads import DaemonThreads

if TYPE_CHECKING:
    from mypy_boto3_firehose import FirehoseClient as BotoClient

# A boto3 session is not thread-safe, and several sinks may be given the same one.
_shared_session_lock = threading.Lock()

#: An extra argument of put_record_batch, which the hooks below turn into the request's body.
_BODY = "faust_ext_body"


class FirehoseClient:
    """Makes PutRecordBatch calls, through the user's boto3 client or one of its own."""

    def __init__(self, options: Options, name: str) -> None:
        self.options = options
        self.executor = options.executor or DaemonThreads(options.max_in_flight, f"firehose-{name}")
        self._lock = threading.Lock()
        self._boto = options.client
        self._writes_body = False

    def connect(self) -> "BotoClient":
        """The boto3 client, made on first use."""
        with self._lock:
            if self._boto is None:
                self._boto = self._make_client()
            return self._boto

    def put(self, stream: str, records: Sequence[bytes | bytearray]) -> dict[int, str]:
        """Make one call. Returns the error code of each record not accepted, by position."""
        boto = self.connect()
        arguments: dict[str, Any]
        if self._writes_body:
            # The one record satisfies botocore's validation; the body then replaces it.
            arguments = {"Records": [{"Data": b""}], _BODY: _request_body(stream, records)}
        else:
            arguments = {"Records": [{"Data": bytes(data)} for data in records]}
        reply = boto.put_record_batch(DeliveryStreamName=stream, **arguments)
        return _failed_positions(reply, len(records))

    def close(self) -> None:
        if self.options.executor is None:
            self.executor.shutdown(wait=False)
        if self._boto is not None and self.options.client is None:
            self._boto.close()

    def _make_client(self) -> "BotoClient":
        # Imported here to keep their load time off apps that have no sink, and off the loop.
        import boto3
        from botocore.config import Config

        options = self.options
        config = Config(
            retries={"total_max_attempts": 1, "mode": "standard"},
            connect_timeout=min(options.call_timeout, 5.0),
            read_timeout=options.call_timeout,
            max_pool_connections=options.max_in_flight,
            tcp_keepalive=True,
        )
        own_session = options.session is None
        session = boto3.Session() if options.session is None else options.session
        with contextlib.nullcontext() if own_session else _shared_session_lock:
            client = session.client(
                "firehose",
                region_name=options.region_name,
                endpoint_url=options.endpoint_url,
                config=config,
            )
        model = client.meta.service_model
        if getattr(model, "resolved_protocol", model.protocol) == "json":
            # botocore validates and serializes each record, and parses each result, which costs
            # more than the rest of the sink. These hooks write the body and read the reply.
            events = client.meta.events
            events.register("before-parameter-build.firehose.PutRecordBatch", _set_body_aside)
            events.register("before-call.firehose.PutRecordBatch", _use_body)
            events.register("before-parse.firehose.PutRecordBatch", _read_reply)
            self._writes_body = True
        return client


def _request_body(stream: str, records: Sequence[bytes | bytearray]) -> bytes:
    # Neither base64 nor a valid stream name has a character that JSON escapes.
    joined = b'"},{"Data":"'.join([b2a_base64(data, newline=False) for data in records])
    return b'{"DeliveryStreamName":"%b","Records":[{"Data":"%b"}]}' % (stream.encode(), joined)


def _set_body_aside(params: dict[str, object], context: dict[str, object], **_: object) -> None:
    context[_BODY] = params.pop(_BODY)


def _use_body(params: dict[str, object], context: dict[str, object], **_: object) -> None:
    params["body"] = context.pop(_BODY)


def _read_reply(
    response_dict: dict[str, Any], customized_response_dict: dict[str, object], **_: object
) -> None:
    if response_dict["status_code"] != 200:
        return
    body, response_dict["body"] = response_dict["body"], b"{}"
    try:
        customized_response_dict["RequestResponses"] = msgspec.json.decode(body)["RequestResponses"]
    except (msgspec.DecodeError, ValueError, TypeError, KeyError):
        raise MalformedReply("the reply has no RequestResponses") from None


def _failed_positions(reply: Mapping[str, object], expected: int) -> dict[int, str]:
    results = reply.get("RequestResponses")
    if not isinstance(results, list) or len(results) != expected:
        raise MalformedReply(f"the reply does not have {expected} RequestResponses")
    try:
        return {
            position: printable_code(result.get("ErrorCode") or "NoRecordId")
            for position, result in enumerate(results)
            if not result.get("RecordId") or result.get("ErrorCode")
        }
    except AttributeError:
        raise MalformedReply("an entry of RequestResponses is not an object") from None
