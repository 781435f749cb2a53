"""Writes a segment. It is apart from reading, which imports Parquet only when it must."""

import secrets
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from ragtrace.store.codec import by_trace, distinct, encode_run, slot_of
from ragtrace.store.database import clamp
from ragtrace.store.inbox import RowGroup, Segment
from ragtrace.store.layout import sync
from ragtrace.store.query import docs_of, short_hashes, users_of
from ragtrace.store.segments import file_crc, footer_crc
from ragtrace.traces.span import Span

# A row group is the least that a lookup or the edge of a bucket must decompress.
_TRACES_PER_GROUP = 512
_SPANS_PER_GROUP = 4096
ROW_SCHEMA = pa.schema(
    pa.field(name, kind, nullable=False)
    for name, kind in {
        "slot": pa.int64(),
        "trace_id": pa.string(),
        "start_ns": pa.int64(),
        "received_ns": pa.int64(),
        "spans": pa.int64(),
        "terms": pa.list_(pa.field("element", pa.uint32(), nullable=False)),
        "payload": pa.large_binary(),
    }.items()
)


def rows_of(spans: list[Span], received_ns: Mapping[str, int]) -> pa.Table:
    """`received_ns` gives each trace's latest arrival."""
    traces = by_trace(distinct(spans))
    columns = {
        "slot": [slot_of(trace_id) for trace_id in traces],
        "trace_id": list(traces),
        "start_ns": [clamp(min([span.start_ns for span in trace])) for trace in traces.values()],
        "received_ns": [received_ns[trace_id] for trace_id in traces],
        "spans": [len(trace) for trace in traces.values()],
        "terms": [short_hashes(users_of(trace) | docs_of(trace)) for trace in traces.values()],
        "payload": [encode_run(trace) for trace in traces.values()],
    }
    return pa.table(columns, schema=ROW_SCHEMA)


def write_segment(folder: Path, pieces: Iterable[pa.Table], last_span_ns: int) -> list[Segment]:
    """Pieces come in rising ranges of slots. The file counts only once the catalog lists it. No rows, no segment."""
    path = folder / f"{secrets.token_hex(8)}.parquet"
    try:
        segments = _write(path, pieces, last_span_ns)
    except BaseException:
        with suppress(OSError):
            path.unlink()
        raise
    if not segments:
        path.unlink()
    sync(folder)
    return segments


def _write(path: Path, pieces: Iterable[pa.Table], last_span_ns: int) -> list[Segment]:
    groups: list[RowGroup] = []
    spans = 0
    received: list[int] = []
    starts: list[int] = []
    with path.open("xb") as file, _parquet_writer(file) as writer:
        for piece in pieces:
            if not piece.num_rows:
                continue
            rows = piece.sort_by("slot")
            piece_spans = pc.sum(rows["spans"]).as_py()
            spans += piece_spans
            received += pc.min_max(rows["received_ns"]).as_py().values()
            starts += pc.min_max(rows["start_ns"]).as_py().values()
            size = max(1, min(_TRACES_PER_GROUP, _SPANS_PER_GROUP * rows.num_rows // piece_spans))
            for offset in range(0, rows.num_rows, size):
                group = rows.slice(offset, size)
                writer.write_table(group)
                groups.append(RowGroup(group["slot"][0].as_py(), group["slot"][-1].as_py(), group.num_rows))
    if not groups:
        return []
    sync(path)
    with path.open("rb") as written:
        crc, whole_crc = footer_crc(written), file_crc(written)
    times = (min(received), max(received), min(starts), max(starts))
    return [Segment(path.name, path.stat().st_size, crc, spans, *times, tuple(groups), whole_crc, last_span_ns)]


def _parquet_writer(file: object) -> pq.ParquetWriter:
    return pq.ParquetWriter(
        file,
        ROW_SCHEMA,
        compression="zstd",
        compression_level=1,
        use_dictionary=["received_ns", "spans"],
        column_encoding={
            "slot": "DELTA_BINARY_PACKED",
            "start_ns": "DELTA_BINARY_PACKED",
            "trace_id": "DELTA_LENGTH_BYTE_ARRAY",
        },
        write_statistics=False,
        write_page_checksum=True,
        data_page_size=4 << 20,
    )
