"""What the Firehose double does with a call: limits, faults, quota and storage. No sockets."""

import json
import math
import re
import threading
import time
from binascii import a2b_base64
from collections import Counter, defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, TypedDict

from faust_ext.sinks.firehose import limits

MALFORMED_SHAPES = ("empty", "object", "html", "cut", "short", "no_ids", "wrong_types")
_STATUS = {"InternalFailure": 500, "ServiceUnavailableException": 503}
_ACCEPTED = b'{"RecordId":"%d"}'


class InjectedFault(TypedDict, total=False):
    """A failure that the double was asked for. It is JSON, since it may cross to a child process.

    Every fault has ``kind`` and ``calls``. The comments say which kinds have the other fields.
    """

    kind: Literal["entries", "error", "hang", "drop", "malformed"]
    #: The calls that it has left to affect; None for all until ``heal``.
    calls: int | None
    code: str  # entries, error
    every: int  # entries
    containing: str  # entries: bytes, decoded as Latin-1
    status: int | None  # error
    seconds: float | None  # hang
    shape: str  # malformed


class CallLog(TypedDict):
    """The fields of ``firehose.Call``, as JSON."""

    stream: str
    records: int
    bytes: int
    accepted: int


@dataclass
class Reply:
    """An HTTP response, and whether to break it off."""

    body: bytes
    status: int = 200
    #: Close the connection after this many bytes of the body; -1 is before the headers.
    cut_at: int | None = None


class Refusal(Exception):
    """Ends a call with one of Firehose's error responses."""

    def __init__(self, code: str, message: str, status: int | None = None) -> None:
        body = json.dumps({"__type": code, "message": message}).encode()
        self.reply = Reply(body, status or _STATUS.get(code, 400))


class Quota:
    """A token bucket that holds one second's worth."""

    def __init__(self, per_second: float | None) -> None:
        self._per_second = per_second
        self._filled_at = time.monotonic()
        self._left = math.inf if per_second is None else per_second

    @property
    def exhausted(self) -> bool:
        return self._left <= 0

    def spend(self, amount: int) -> None:
        self._left -= amount

    def refill(self) -> None:
        if self._per_second is not None:
            now = time.monotonic()
            earned = (now - self._filled_at) * self._per_second
            self._left, self._filled_at = min(self._per_second, self._left + earned), now


class FirehoseService:
    """The double's streams, faults and quotas.

    Every public method is thread-safe. All but ``put`` take and return plain JSON values.
    """

    def __init__(self, streams: list[str] | None, directory: str | None, keep: bool) -> None:
        self._streams = streams
        self._directory = None if directory is None else Path(directory)
        if self._directory is not None:
            self._directory.mkdir(parents=True, exist_ok=True)
        self._keep = keep
        self._changed = threading.Condition()
        self._records: defaultdict[str, list[bytes]] = defaultdict(list)
        self._totals: defaultdict[str, Counter[str]] = defaultdict(Counter)
        self._calls: list[CallLog] = []
        self._faults: list[InjectedFault] = []
        self._limits: tuple[float | None, float | None] | None = None
        self._quotas: dict[str, tuple[Quota, Quota]] = {}
        self._heals = 0
        self._next_id = 1

    def add_fault(self, fault: InjectedFault) -> None:
        with self._changed:
            self._faults.append(fault)

    def throttle(self, records: float | None, size: float | None) -> None:
        with self._changed:
            self._limits, self._quotas = (records, size), {}

    def heal(self) -> None:
        with self._changed:
            self._faults, self._limits = [], None
            self._heals += 1
            self._changed.notify_all()

    def records(self, stream: str | None) -> list[str]:
        with self._changed:
            kept = [
                d for name, held in self._records.items() if stream in (None, name) for d in held
            ]
        return [data.decode("latin-1") for data in kept]

    def totals(self, stream: str | None) -> dict[str, int]:
        with self._changed:
            chosen = (totals for name, totals in self._totals.items() if stream in (None, name))
            return dict(sum(chosen, Counter[str]()))

    def calls(self) -> list[CallLog]:
        with self._changed:
            return [call.copy() for call in self._calls]

    def put(self, body: bytes, *, single: bool) -> Reply:
        """Answer ``PutRecordBatch``, or ``PutRecord`` if ``single``."""
        try:
            stream, records = _parse(body, single)
            size = sum(map(len, records))
            call = CallLog(stream=stream, records=len(records), bytes=size, accepted=0)
            with self._changed:
                self._totals[stream]["calls"] += 1
                if self._keep:
                    self._calls.append(call)
                _check_limits(stream, records, size)
                if self._streams is not None and stream not in self._streams:
                    raise Refusal("ResourceNotFoundException", f"Firehose {stream} not found.")
                return self._serve(stream, records, call, single)
        except Refusal as refusal:
            return refusal.reply

    def _serve(self, stream: str, records: list[bytes], call: CallLog, single: bool) -> Reply:
        fault = self._next_call_fault()
        kind = fault.get("kind")
        if kind == "error":
            raise Refusal(fault["code"], "The double was told to fail.", fault["status"])
        if kind == "malformed":
            return _malformed(fault["shape"], len(records))
        if kind == "hang":
            heals = self._heals
            if self._changed.wait_for(lambda: self._heals != heals, fault["seconds"]):
                return Reply(b"", cut_at=-1)
        codes = self._failed_entries(stream, records)
        accepted = [d for at, d in enumerate(records) if at not in codes] if codes else records
        self._store(stream, accepted)
        call["accepted"] = len(accepted)
        if kind == "drop":
            return Reply(b"", cut_at=-1)
        first, self._next_id = self._next_id, self._next_id + len(records)
        if single:
            if codes:
                raise Refusal(codes[0], "The record was not accepted.")
            return Reply(b'{"RecordId":"%d","Encrypted":false}' % first)
        results = [_ACCEPTED % number for number in range(first, self._next_id)]
        for at, code in codes.items():
            results[at] = json.dumps({"ErrorCode": code, "ErrorMessage": "Not accepted."}).encode()
        return Reply(_batch_body(results, len(codes)))

    def _next_call_fault(self) -> InjectedFault:
        for fault in self._faults:
            if fault["kind"] != "entries" and _use_once(fault):
                return fault
        return {}

    def _failed_entries(self, stream: str, records: list[bytes]) -> dict[int, str]:
        codes: dict[int, str] = {}
        for fault in self._faults:
            if fault["kind"] == "entries":
                every, needle = fault["every"], fault["containing"].encode("latin-1")
                hits = [at for at in range(every - 1, len(records), every) if needle in records[at]]
                if hits and _use_once(fault):
                    codes.update(dict.fromkeys(hits, fault["code"]))
        if self._limits is not None:
            if stream not in self._quotas:
                self._quotas[stream] = (Quota(self._limits[0]), Quota(self._limits[1]))
            count, volume = self._quotas[stream]
            count.refill()
            volume.refill()
            for at, data in enumerate(records):
                if count.exhausted or volume.exhausted:
                    codes.setdefault(at, "ServiceUnavailableException")
                elif at not in codes:
                    count.spend(1)
                    volume.spend(len(data))
        return codes

    def _store(self, stream: str, records: list[bytes]) -> None:
        joined = b"".join(records)
        if self._directory is not None and records:
            with (self._directory / f"{stream}.jsonl").open("ab") as file:
                file.write(joined)
        if self._keep:
            self._records[stream] += records
        self._totals[stream].update(
            records=len(records),
            lines=joined.count(b"\n"),
            bytes=len(joined),
            billed_bytes=sum(map(limits.billed_size, map(len, records))),
        )


def _use_once(fault: InjectedFault) -> bool:
    if fault["calls"] is None:
        return True
    fault["calls"] -= 1
    return fault["calls"] >= 0


def _parse(body: bytes, single: bool) -> tuple[str, list[bytes]]:
    try:
        request = json.loads(body)
        entries = [request["Record"]] if single else request["Records"]
        return str(request["DeliveryStreamName"]), [a2b_base64(e["Data"]) for e in entries]
    except (ValueError, TypeError, KeyError):
        raise Refusal("SerializationException", "The request is malformed.") from None


def _check_limits(stream: str, records: list[bytes], size: int) -> None:
    if not re.fullmatch(limits.STREAM_NAME, stream):
        raise Refusal("ValidationException", f"A stream's name must match {limits.STREAM_NAME}.")
    if not 1 <= len(records) <= limits.MAX_CALL_RECORDS:
        raise Refusal("ValidationException", "A call takes 1 to 500 records.")
    if max(map(len, records)) > limits.MAX_RECORD_BYTES:
        raise Refusal("ValidationException", "A record takes at most 1,024,000 bytes.")
    if size > limits.MAX_CALL_BYTES:
        raise Refusal("InvalidArgumentException", "A call takes at most 4 MB.")


def _batch_body(results: list[bytes], failed: int = 0) -> bytes:
    template = b'{"FailedPutCount":%d,"Encrypted":false,"RequestResponses":[%b]}'
    return template % (failed, b",".join(results))


def _malformed(shape: str, count: int) -> Reply:
    whole = _batch_body([_ACCEPTED % 1] * count)
    return {
        "empty": Reply(b""),
        "object": Reply(b"{}"),
        "html": Reply(b"<html><body>OK</body></html>"),
        "cut": Reply(whole, cut_at=len(whole) // 2),
        "short": Reply(_batch_body([_ACCEPTED % 1] * (count - 1))),
        "no_ids": Reply(_batch_body([b"{}"] * count)),
        "wrong_types": Reply(_batch_body([b"7"] * count)),
    }[shape]
