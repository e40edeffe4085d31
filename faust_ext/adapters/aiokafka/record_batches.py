"""Reads the record batches that Kafka sent for one partition, a bounded amount at a time.

aiokafka copies each record into a ``ConsumerRecord``, which costs eight times as much as reading
it. The records that it reads have every field that we need, so they are passed on as they are.
"""

import gzip
import io
import shutil
import struct
import sys
from collections.abc import Iterable, Iterator
from itertools import chain, dropwhile, islice
from typing import Any

from aiokafka import codec, errors
from aiokafka.record.default_records import DefaultRecordBatch, _DefaultRecordBatchPy
from aiokafka.record.legacy_records import LegacyRecordBatch

from faust_ext.core.offsets.sieve import Sieve
from faust_ext.core.record import Record, record_size

#: A batch begins with its first offset and the length of the rest.
_PREFIX = struct.Struct(">qi")
#: Positions in a batch's header.
_MAGIC_AT, _CODEC_AT, _COUNT_AT, _RECORDS_AT = 16, 22, 57, 61
_CODEC_MASK, _GZIP = 0x07, 1
#: Gzip cannot compress further than this.
_GZIP_RATIO = 1032
#: So that looking for a few records among many never keeps the consumer thread for long.
_SIFTED_BYTES = 2 * 1024 * 1024
_DECODERS = {2: codec.snappy_decode, 3: codec.lz4_decode, 4: codec.zstd_decode}


def batch_length(data: bytes, position: int = 0) -> int:
    """Bytes of the batch that begins there, or 0 if the reply ends before the batch does."""
    left = len(data) - position
    if left < _PREFIX.size:
        return 0
    length: int = _PREFIX.size + _PREFIX.unpack_from(data, position)[1]
    return length if length <= left else 0


def bytes_a_record(data: bytes) -> int:
    """As stored, by the first batch, which must be whole."""
    length = batch_length(data)
    if data[_MAGIC_AT] < 2:
        return length
    return length // max(1, int.from_bytes(data[_COUNT_AT:_RECORDS_AT], "big"))


class FetchedRecords:
    """The unread records of one partition in one reply, decompressed a batch at a time.

    It takes the place of ``stock``, the ``PartitionRecords`` that aiokafka made of ``data``.
    """

    def __init__(self, stock: Any, data: bytes) -> None:
        self._stock = stock
        stock._records_iterator = None  # a cycle, which would keep the data until a collection
        self._data = data
        #: Where in the data the present batch begins and ends, and the offset that follows it.
        self._position = self._batch_end = self._offset_after = 0
        self._records: Iterator[Record] | None = None
        #: No record of the present batch, nor all of them together, is larger.
        self._batch_size = 0
        #: Producer and first offset of the aborted transactions still to come, last first.
        self._aborted: list[tuple[int, int]] = stock._aborted_transactions[::-1]
        self._aborting: set[int] = set()
        #: A header name was not UTF-8, so the slower, lenient reader is used.
        self._has_odd_headers = False
        self.next_fetch_offset: int = stock.next_fetch_offset
        self.exhausted = False
        #: Bytes that it holds of a decompressed batch.
        self.decompressed = 0
        self.was_released = False

    def take(self, count: int, size: int, sieve: Sieve | None = None) -> tuple[list[Record], int]:
        """Up to ``count`` records, ending with the one that reaches ``size`` bytes.

        Also gives their size, which may be overstated.
        """
        records: list[Record] = []
        used = 0
        # After a reset the log is not the one that the sieve was made for.
        if sieve is not None and sieve.start != self.next_fetch_offset:
            sieve = None
        size = size if sieve is None else min(size, _SIFTED_BYTES)
        while len(records) < count and used < size:
            if self._records is None and not self._open_batch():
                self.exhausted = True
                break
            try:
                added, ended = self._read(records, count, size - used, sieve)
            except UnicodeDecodeError:
                self._has_odd_headers = True
                self.release()
                used, ended = sum(map(record_size, records)), False
            else:
                used += added
            if ended:
                self._leave_batch()
            elif records:
                self.next_fetch_offset = max(self.next_fetch_offset, records[-1].offset + 1)
        return records, used

    def release(self) -> None:
        """Free the decompressed batch. The next ``take`` decompresses it again."""
        self._records, self.decompressed, self.was_released = None, 0, True

    def _read(
        self, records: list[Record], count: int, room: int, sieve: Sieve | None
    ) -> tuple[int, bool]:
        """Add records of the present batch. Gives their size, and whether the batch has ended."""
        unread = self._records
        assert unread is not None
        # The batches of Kafka before 0.11 do not say where they end.
        if sieve is not None and self._batch_size < sys.maxsize:
            unread = sieve.sift(unread, self.next_fetch_offset, self._offset_after)
        elif sieve is not None:
            sieve.end = 0
        if self._batch_size <= room:
            records += islice(unread, count - len(records))
            return self._batch_size, len(records) < count
        size = 0
        for record in unread:
            records.append(record)
            size += record_size(record)
            if size >= room or len(records) == count:
                return size, False
        return size, True

    def _open_batch(self) -> bool:
        """Go to the next batch that has records for us, if there is one."""
        while length := batch_length(self._data, self._position):
            self._batch_end = self._position + length
            raw = memoryview(self._data)[self._position : self._batch_end]
            magic = raw[_MAGIC_AT]
            batch = DefaultRecordBatch(raw) if magic >= 2 else LegacyRecordBatch(raw, magic)
            if self._stock._check_crcs and not batch.validate_crc():
                raise errors.CorruptRecordException(f"Invalid CRC in {self._stock._tp}")
            self._offset_after = batch.next_offset
            if (batch.is_transactional and self._is_aborted(batch)) or batch.is_control_batch:
                self._leave_batch()
                continue
            if magic >= 2:
                self._records = self._unpack(batch, raw)
            else:
                self._records, self._batch_size = self._from_position(batch), sys.maxsize
            return True
        return False

    def _unpack(self, batch: DefaultRecordBatch, raw: memoryview) -> Iterator[Record]:
        if batch.compression_type and len(raw) > _RECORDS_AT:
            raw = memoryview(_decompress(raw, batch.compression_type))
            batch, self.decompressed = DefaultRecordBatch(raw), len(raw)
        if self._has_odd_headers:
            batch = _DefaultRecordBatchPy(raw)
            batch._buffer = _LenientText(raw)
        self._batch_size = len(raw)
        # The broker sends whole batches, so this one may begin before the position.
        if batch.base_offset < self.next_fetch_offset:
            return self._from_position(batch)
        return chain(batch)  # a batch itself refuses a second iter()

    def _from_position(self, batch: Iterable[Record]) -> Iterator[Record]:
        start = self.next_fetch_offset
        return dropwhile(lambda record: record.offset < start, batch)

    def _leave_batch(self) -> None:
        self._position, self._records, self.decompressed = self._batch_end, None, 0
        # Compaction may have removed the batch's last records, or all of them.
        self.next_fetch_offset = max(self.next_fetch_offset, self._offset_after)

    def _is_aborted(self, batch: DefaultRecordBatch) -> bool:
        """Kafka lists the aborted transactions only for a ``read_committed`` fetch."""
        while self._aborted and self._aborted[-1][1] < batch.next_offset:
            self._aborting.add(self._aborted.pop()[0])
        if batch.is_control_batch:  # the marker that ends its producer's transaction
            self._aborting.discard(batch.producer_id)
        return batch.producer_id in self._aborting

    def __iter__(self) -> "FetchedRecords":
        return self

    def __next__(self) -> object:
        """A client-only app reads through aiokafka, which wants a ``ConsumerRecord``."""
        records, _ = self.take(1, sys.maxsize)
        if not records:
            raise StopIteration
        return self._stock._consumer_record(self._stock._tp, records[0])


def _decompress(raw: memoryview, compression: int) -> bytes:
    """The same batch without compression. aiokafka's own decompression hides the size."""
    header, payload = bytearray(raw[:_RECORDS_AT]), bytes(raw[_RECORDS_AT:])
    header[_CODEC_AT] &= ~_CODEC_MASK
    if compression == _GZIP:  # in pieces, so that it is never in memory twice
        # Gzip ends with its size. A buffer that grew to it would leave holes in the heap.
        size = min(int.from_bytes(payload[-4:], "little"), _GZIP_RATIO * len(payload))
        plain = io.BytesIO(bytes(_RECORDS_AT + size))
        plain.write(header)
        shutil.copyfileobj(gzip.GzipFile(fileobj=io.BytesIO(payload)), plain)
        plain.truncate()
        return plain.getvalue()
    if compression not in _DECODERS:
        raise errors.UnsupportedCodecError(f"Unknown compression codec {compression}")
    return b"".join([header, _DECODERS[compression](payload)])


class _LenientText(bytearray):
    """A buffer whose slices decode with bad bytes replaced, as in Java's client.

    Kafka stores header names that are not UTF-8, on which aiokafka's reader would raise.
    """

    def __getitem__(self, index: Any) -> Any:
        item = super().__getitem__(index)
        return _LenientText(item) if isinstance(index, slice) else item

    def decode(self, encoding: str = "utf-8", errors: str = "replace") -> str:
        return super().decode(encoding, errors)
