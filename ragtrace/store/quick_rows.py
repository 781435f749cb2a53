"""Makes a segment's rows from encoded spans, reading only the fields that are indexed.

That takes half the time of decoding each span and encoding it again. `rows_of` does that, and handles whatever is
unusual: copies of a span, and malformed users or documents. tests/store/test_quick_rows.py holds the two together.
"""

from collections.abc import Iterable, Mapping

import msgspec
import pyarrow as pa

from ragtrace.contract import attributes as attr
from ragtrace.store.codec import slot_of
from ragtrace.store.database import clamp
from ragtrace.store.query import short_hashes
from ragtrace.store.segment_writer import ROW_SCHEMA


class _Terms(msgspec.Struct, gc=False):
    user: str | None = msgspec.field(default=None, name=attr.USER)
    foreign_user: str | None = msgspec.field(default=None, name=attr.FOREIGN_USER)
    docs: tuple[str, ...] = msgspec.field(default=(), name=attr.DOCS)
    cited: tuple[str, ...] = msgspec.field(default=(), name=attr.CITED)
    foreign_docs: tuple[str, ...] = msgspec.field(default=(), name=attr.FOREIGN_DOCS)
    prompt_docs: tuple[str, ...] = msgspec.field(default=(), name=attr.FOREIGN_PROMPT_DOCS)


class _Head(msgspec.Struct, gc=False, array_like=True):
    """The first fields of a Span."""

    trace_id: str
    span_id: str
    parent_id: str
    name: str
    start_ns: int
    end_ns: int
    terms: _Terms


class _Row(msgspec.Struct, gc=False):
    start_ns: int
    tokens: set[str | None]
    spans: list[msgspec.Raw]


_heads = msgspec.msgpack.Decoder(list[_Head]).decode
_each_span = msgspec.msgpack.Decoder(list[msgspec.Raw]).decode


def as_array(rows: pa.Table) -> bytes:
    """The spans of some rows, behind the head of a MessagePack array."""
    return b"".join([b"\xdd", sum(rows["spans"].to_pylist()).to_bytes(4), *rows["payload"].to_pylist()])


def quick_rows(arrays: Iterable[bytes], received_ns: Mapping[str, int]) -> tuple[pa.Table, int] | None:
    """The rows and the latest start of a span, from MessagePack arrays of spans. None if they need `rows_of`."""
    heads: list[_Head] = []
    spans: list[msgspec.Raw] = []
    try:
        for array in arrays:
            heads += _heads(array)
            spans += _each_span(array)
    except msgspec.DecodeError:
        return None
    if len({head.span_id for head in heads}) < len(heads):
        return None
    rows: dict[str, _Row] = {}
    for head, span in zip(heads, spans, strict=True):
        own = head.terms
        tokens = {own.user, own.foreign_user, *own.docs, *own.cited, *own.foreign_docs, *own.prompt_docs}
        if row := rows.get(head.trace_id):
            row.start_ns = min(row.start_ns, head.start_ns)
            row.tokens |= tokens
            row.spans.append(span)
        else:
            rows[head.trace_id] = _Row(head.start_ns, tokens, [span])
    columns = {
        "slot": list(map(slot_of, rows)),
        "trace_id": list(rows),
        "start_ns": [clamp(row.start_ns) for row in rows.values()],
        "received_ns": [received_ns[trace_id] for trace_id in rows],
        "spans": [len(row.spans) for row in rows.values()],
        "terms": [short_hashes([token for token in row.tokens if token is not None]) for row in rows.values()],
        "payload": [b"".join(row.spans) for row in rows.values()],
    }
    return pa.table(columns, schema=ROW_SCHEMA), max([head.start_ns for head in heads], default=0)
