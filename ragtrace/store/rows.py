"""One bucket's traces in the order in which they arrived, still encoded, so that a reader decodes only some."""

import hashlib
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ragtrace.store.codec import by_trace, decode_runs, encode_run, slot_of
from ragtrace.traces.span import Span

if TYPE_CHECKING:
    import pyarrow as pa

COLUMNS = ["received_ns", "spans", "payload"]

_SPANS_AT_ONCE = 384  # their objects fit in the processor's cache


class Piece(NamedTuple):
    """Rows whose payloads lie back to back in `content`. `offsets` has one more item than there are rows."""

    slots: NDArray[np.int64]
    received_ns: NDArray[np.int64]
    spans: NDArray[np.int64]
    offsets: NDArray[np.int64]
    content: memoryview


def pieces_of(rows: "pa.Table") -> Iterator[Piece]:
    """Of a segment's rows with their slots and `COLUMNS`. Nothing is copied."""
    for batch in rows.to_batches():
        if count := batch.num_rows:
            slots, received_ns, spans = (_numbers(batch[name], count) for name in ("slot", "received_ns", "spans"))
            payload = batch["payload"]
            yield Piece(slots, received_ns, spans, _numbers(payload, count + 1), memoryview(payload.buffers()[2]))


def piece_of(spans: list[Span], received_ns: Mapping[str, int]) -> Piece:
    """The rows that compaction will make of these spans."""
    traces = by_trace(spans)
    runs = list(map(encode_run, traces.values()))
    columns = (map(slot_of, traces), map(received_ns.__getitem__, traces), map(len, traces.values()))
    slots, received, counts = (np.fromiter(column, np.int64) for column in columns)
    return Piece(slots, received, counts, np.cumsum([0, *map(len, runs)]), memoryview(b"".join(runs)))


def _numbers(column: "pa.Array", count: int) -> NDArray[np.int64]:
    return np.frombuffer(column.buffers()[1], np.int64, count, column.offset * 8)


class Arrivals:
    """Traces by position, in the order of their latest spans. The rare traces that share a slot share a position.

    A trace may have rows in several segments, inboxes and stores. How they are spread changes nothing here.
    """

    def __init__(self, pieces: Sequence[Piece]) -> None:
        self._contents = [piece.content for piece in pieces]
        slots, received_ns, spans, sources, starts, ends = np.concatenate(
            [np.empty((6, 0), np.int64), *(_columns(piece, number) for number, piece in enumerate(pieces))], axis=1
        )
        by_slot = slots.argsort(kind="stable")
        firsts = np.flatnonzero(np.diff(slots[by_slot], prepend=-1))
        sizes = np.diff(firsts, append=len(slots))
        latest = np.maximum.reduceat(received_ns[by_slot], firsts)
        totals = (np.add.reduceat(column[by_slot], firsts) for column in (spans, ends - starts))
        order = latest.argsort(kind="stable")
        self._outlines = np.column_stack([slots[by_slot][firsts], latest, *totals])[order]
        self._received_ns = latest[order]
        self._rows = np.column_stack([sources, starts, ends])[by_slot[latest.repeat(sizes).argsort(kind="stable")]]
        self._first_rows = np.concatenate([[0], sizes[order].cumsum()])

    def __len__(self) -> int:
        return len(self._outlines)

    def outline(self, positions: range) -> bytes:
        """A digest of each trace's slot, latest arrival, number of spans and size.

        A stored span changes only by erasure, which shortens it. So while this stays, so do these traces.
        """
        return hashlib.sha256(self._outlines[positions.start : positions.stop].tobytes()).digest()

    def landmark(self, position: int) -> tuple[int, int]:
        """What `find` takes, once other traces have come and gone: a time, and how many came first at that time."""
        received_ns = int(self._received_ns[position])
        return received_ns, position - self.find(received_ns, 0)

    def find(self, received_ns: int, after: int) -> int:
        return int(self._received_ns.searchsorted(received_ns)) + after

    def positions(self, slots: Collection[int], among: range) -> list[int]:
        own = self._outlines[among.start : among.stop, 0].tolist() if slots else []
        return [position for position, slot in enumerate(own, among.start) if slot in slots]

    def traces(self, stretches: Iterable[range]) -> Iterator[dict[str, list[Span]]]:
        """Whole traces, a few dozen at a time. Copies of a span stay."""
        runs: list[memoryview] = []
        count = 0
        for stretch in stretches:
            edges = self._first_rows[stretch.start : stretch.stop + 1].tolist()
            rows = self._rows[edges[0] : edges[-1]].tolist()
            payloads = [self._contents[source][start:end] for source, start, end in rows]
            counts = self._outlines[stretch.start : stretch.stop, 2].tolist()
            for first, end, spans in zip(edges, edges[1:], counts, strict=False):
                runs += payloads[first - edges[0] : end - edges[0]]
                count += spans
                if count >= _SPANS_AT_ONCE:
                    yield by_trace(decode_runs(b"".join(runs), count))
                    runs, count = [], 0
        if runs:
            yield by_trace(decode_runs(b"".join(runs), count))


def _columns(piece: Piece, number: int) -> NDArray[Any]:
    sources = np.full(len(piece.slots), number)
    return np.stack([piece.slots, piece.received_ns, piece.spans, sources, piece.offsets[:-1], piece.offsets[1:]])
