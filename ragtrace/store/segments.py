"""Segments: Parquet files with one row a trace, ordered by slot. Any doubt about one is an error, never fewer spans."""

import errno
import os
import zlib
from bisect import bisect_left
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from itertools import accumulate, pairwise
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO, Self

import msgspec

from ragtrace.contract.errors import InputError
from ragtrace.store.codec import SLOTS, decode_runs
from ragtrace.store.inbox import RowGroup, Segment
from ragtrace.store.layout import SEGMENTS, DamageError, pin
from ragtrace.traces.span import Span

if TYPE_CHECKING:
    import pyarrow as pa
    import pyarrow.parquet as pq

_ALL_SLOTS = range(SLOTS)
_TRAILER_BYTES = 8
_CHUNK_BYTES = 1 << 20
_INDEX_COLUMNS = ["slot", "spans", "received_ns", "start_ns"]


class SegmentFile:
    """The writer does not delete the file while this is open. Parquet is imported on the first read."""

    def __init__(self, root: Path, segment: Segment) -> None:
        self.segment = segment
        self._path = root / SEGMENTS / segment.name
        try:
            self._file = pin(self._path)
        except FileNotFoundError:
            raise DamageError(self._path, "", "is missing, though the store lists it") from None
        except OSError as error:
            raise InputError(self._path, "", error.strerror or "cannot be read") from None
        size = os.fstat(self._file.fileno()).st_size
        if size != segment.size_bytes:
            self._file.close()
            raise DamageError(self._path, "", f"has {size} bytes instead of {segment.size_bytes}")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self.__dict__.pop("_parquet", None)
        self._file.close()

    def is_unchanged(self) -> bool | None:
        """Reads every byte. None if the store has no checksum of the whole file."""
        try:
            return None if self.segment.file_crc is None else file_crc(self._file) == self.segment.file_crc
        except OSError:
            return False  # reading its row groups will tell which of them the disk has lost

    def damaged_groups(self) -> tuple[int, ...]:
        """Raises if the footer is damaged, without which no row group can be trusted."""
        self._read([], None)
        damaged = []
        for number in range(len(self.segment.groups)):
            try:
                self._read([number], None)
            except DamageError:
                damaged.append(number)
        return tuple(damaged)

    def rows(self, slots: range = _ALL_SLOTS, columns: Sequence[str] | None = None) -> "pa.Table":
        numbers = self._groups_within(slots)
        rows = self._read(numbers, None if columns is None else ["slot", *columns])
        if slots == _ALL_SLOTS:
            return rows
        found = rows["slot"]
        first, end = (bisect_left(found, edge, key=lambda slot: slot.as_py()) for edge in (slots.start, slots.stop))
        return rows.slice(first, end - first)

    def spans(self, slots: range) -> list[Span]:
        return self.decode(self.rows(slots, ["spans", "payload"]))

    def parts(self, slots: range, count: int) -> Iterator[list[Span]]:
        """The spans of `count` equal ranges of slots. They are read at once, and decoded as they are asked for."""
        rows = self.rows(slots, ["spans", "payload"])
        if not rows.num_rows:
            return
        with _damage(self._path):
            found, payload = rows["slot"].to_pylist(), rows["payload"].combine_chunks()
            spans_before = [0, *accumulate(rows["spans"].to_pylist())]
            _, offsets, data = payload.buffers()
            bytes_before, content = memoryview(offsets).cast("q")[payload.offset :], memoryview(data)
            edges = range(slots.start, slots.stop + 1, (slots.stop - slots.start) // count)
            for first, end in pairwise(bisect_left(found, edge) for edge in edges):
                runs = content[bytes_before[first] : bytes_before[end]]
                yield decode_runs(runs, spans_before[end] - spans_before[first])

    def spans_of(self, trace_ids: Collection[str], slots: Collection[int]) -> list[Span]:
        """Reads the slots of the row groups that could hold these traces, and the payload only of those that do."""
        spans = []
        for number in sorted({number for slot in slots for number in self._groups_within(range(slot, slot + 1))}):
            hits = [row for row, slot in enumerate(self._read([number], ["slot"])["slot"].to_pylist()) if slot in slots]
            if hits:
                found = self.decode(self._read([number], ["spans", "payload"]).take(hits))
                spans += [span for span in found if span.trace_id in trace_ids]
        return spans

    def decode(self, rows: "pa.Table") -> list[Span]:
        with _damage(self._path):
            return spans_in(rows)

    def _groups_within(self, slots: range) -> list[int]:
        groups = self.segment.groups
        first = bisect_left(groups, slots.start, key=lambda group: group.last_slot)
        end = bisect_left(groups, slots.stop, key=lambda group: group.first_slot)
        return [number for number in range(first, end) if number not in self.segment.skipped]

    def _read(self, numbers: Sequence[int], columns: list[str] | None) -> "pa.Table":
        with _damage(self._path):
            rows = self._parquet.read_row_groups(list(numbers), columns, use_threads=False)
            rows.validate()
            if rows.num_rows != sum(self.segment.groups[number].traces for number in numbers):
                raise ValueError("rows are missing")
            if rows.num_rows and "terms" in rows.column_names and not self._has_all_terms(rows, numbers):
                raise ValueError("terms are missing")
            return rows

    def _has_all_terms(self, rows: "pa.Table", numbers: Sequence[int]) -> bool:
        """A page's checksum leaves out its header, whose count of values can cut the last list short."""
        import pyarrow.compute as pc

        column = self._parquet.schema_arrow.get_field_index("terms")
        stated: int = sum(self._parquet.metadata.row_group(number).column(column).num_values for number in numbers)
        # An empty list counts as one value.
        found: int = pc.sum(pc.max_element_wise(pc.list_value_length(rows["terms"]), 1)).as_py()
        return found == stated

    @cached_property
    def _parquet(self) -> "pq.ParquetFile":
        import pyarrow.parquet as pq

        if footer_crc(self._file) != self.segment.footer_crc:
            raise DamageError(self._path, "", "is damaged in its footer")
        return pq.ParquetFile(self._file, page_checksum_verification=True, pre_buffer=False)


@contextmanager
def _damage(path: Path) -> Iterator[None]:
    import pyarrow as pa

    try:
        yield
    except (KeyError, OSError, OverflowError, ValueError, pa.ArrowException, msgspec.DecodeError) as error:
        if isinstance(error, MemoryError):
            raise
        if isinstance(error, OSError) and error.errno not in (None, errno.EIO, errno.EINVAL):
            raise InputError(path, "", error.strerror or "cannot be read") from None
        raise DamageError(path, "", "is damaged") from None


def segment_in(path: Path) -> Segment:
    """What the catalog would say of a file that it has lost."""
    import pyarrow.parquet as pq

    groups, spans, received, starts = [], 0, [], []
    with _damage(path), path.open("rb") as file:
        parquet = pq.ParquetFile(file, page_checksum_verification=True, pre_buffer=False)
        for number in range(parquet.num_row_groups):
            rows = parquet.read_row_group(number, _INDEX_COLUMNS, use_threads=False).to_pydict()
            groups.append(RowGroup(min(rows["slot"]), max(rows["slot"]), len(rows["slot"])))
            spans += sum(rows["spans"])
            received += [min(rows["received_ns"]), max(rows["received_ns"])]
            starts += [min(rows["start_ns"]), max(rows["start_ns"])]
        times = min(received), max(received), min(starts), max(starts)
        return Segment(path.name, path.stat().st_size, footer_crc(file), spans, *times, tuple(groups))


def spans_in(rows: "pa.Table") -> list[Span]:
    """The payloads of neighbouring rows lie back to back in Arrow's buffer, so they decode in one call."""
    spans: list[Span] = []
    for piece in rows.select(["spans", "payload"]).to_batches(max_chunksize=512):
        if piece.num_rows:
            payload = piece["payload"]
            _, offsets, data = payload.buffers()
            edges = memoryview(offsets).cast("q")
            runs = memoryview(data)[edges[payload.offset] : edges[payload.offset + len(payload)]]
            spans += decode_runs(runs, sum(piece["spans"].to_pylist()))
    return spans


def file_crc(file: BinaryIO) -> int:
    file.seek(0)
    crc = 0
    while chunk := file.read(_CHUNK_BYTES):
        crc = zlib.crc32(chunk, crc)
    return crc


def footer_crc(file: BinaryIO) -> int:
    """Parquet checksums its pages, but not the footer that says where they are."""
    size = file.seek(-_TRAILER_BYTES, os.SEEK_END)
    file.seek(max(0, size - int.from_bytes(file.read(4), "little")))
    return zlib.crc32(file.read())
