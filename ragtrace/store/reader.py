"""Reads a store from any process, also while its collector writes, compacts and removes."""

import os
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Self

from ragtrace._util.gc_pause import collection_paused
from ragtrace.access import Manifests
from ragtrace.store.codec import (
    bucket_count,
    by_trace,
    decode_runs,
    distinct,
    encode_run,
    slot_of,
    slot_ranges,
    slots_of_bucket,
)
from ragtrace.store.layout import INBOX, VERDICTS
from ragtrace.store.losses import marking_cuts
from ragtrace.store.query import Query
from ragtrace.store.search import Hit, Search
from ragtrace.store.snapshot import Snapshot, open_snapshot, take_snapshot
from ragtrace.store.verdicts import VerdictIndex
from ragtrace.traces.formats.decoding import OnBad
from ragtrace.traces.span import Span, bucket_of

if TYPE_CHECKING:
    from ragtrace.store.rows import Piece

_TRACES_AT_ONCE = 4096


class StoreReader:
    """Shows the store as it was when this was made, each span once. For one thread.

    Damage raises `InputError`. With `on_bad` it is passed there instead, and what is whole is read.
    """

    def __init__(self, source: str | os.PathLike[str] | Snapshot, on_bad: OnBad | None = None) -> None:
        if isinstance(source, Snapshot):
            self.snapshot, self._segments = source, open_snapshot(source)
        else:
            self.snapshot, self._segments = take_snapshot(Path(source), on_bad)
        self.spans = self.snapshot.spans()
        self.buckets = bucket_count(self.spans)
        self._inbox_buckets: dict[int, dict[int, tuple[bytearray, int]]] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        for segment in self._segments:
            segment.close()
        if index := self.__dict__.get("verdicts"):
            index.close()

    def bucket(self, number: int, of: int | None = None) -> list[Span]:
        """The whole traces for which `bucket_of(trace_id, of) == number`. `of` is any power of two."""
        buckets = self.buckets if of is None else of
        slots = slots_of_bucket(number, buckets)
        with collection_paused():
            spans = self._inbox_bucket(number, buckets)
            for segment in self._segments:
                spans += segment.spans(slots)
        spans = distinct(spans) if self.snapshot.batches or len(self._segments) > 1 else spans
        return marking_cuts(spans, self.snapshot.losses)

    def bucket_in_parts(self, number: int, of: int, parts: int) -> Iterator[list[Span]]:
        """A bucket as `parts` equal ranges of slots, a power of two. Copies of a span stay."""
        slots = slots_of_bucket(number, of)
        width = (slots.stop - slots.start) // parts
        in_inbox: dict[int, list[Span]] = defaultdict(list)
        for trace_id, spans in by_trace(self._inbox_bucket(number, of)).items():
            in_inbox[(slot_of(trace_id) - slots.start) // width] += spans
        in_segments = [segment.parts(slots, parts) for segment in self._segments]
        for part in range(parts):
            spans = in_inbox.pop(part, [])
            for segment in in_segments:
                spans += next(segment, ())
            yield marking_cuts(spans, self.snapshot.losses)

    def pieces(self, number: int, of: int) -> "Iterator[Piece]":
        """A bucket's rows, checked for damage and not decoded."""
        from ragtrace.store.rows import COLUMNS, piece_of, pieces_of

        if in_inbox := self._inbox_bucket(number, of):
            yield piece_of(in_inbox, self._inbox_arrivals)
        for segment in self._segments:
            yield from pieces_of(segment.rows(slots_of_bucket(number, of), COLUMNS))

    def batches(self) -> Iterator[list[Span]]:
        """Every span, a bucket at a time."""
        return filter(None, map(self.bucket, range(self.buckets)))

    def trace(self, trace_id: str) -> list[Span]:
        return self.traces([trace_id]).get(trace_id, [])

    def traces(self, trace_ids: Iterable[str]) -> dict[str, list[Span]]:
        """Those of the traces that are in the store, whole."""
        return by_trace(marking_cuts(self._stored_spans(set(trace_ids)), self.snapshot.losses))

    def _stored_spans(self, wanted: set[str]) -> list[Span]:
        slots = set(map(slot_of, wanted))
        spans = [span for segment in self._segments for span in segment.spans_of(wanted, slots)]
        for batch in self.snapshot.batches:
            if not wanted.isdisjoint(batch.trace_ids.split()):
                spans += [span for span in batch.unpack(self.snapshot.root / INBOX) if span.trace_id in wanted]
        return distinct(spans)

    def received_since(self, time_ns: int) -> Iterator[list[Span]]:
        """The whole traces of which a span arrived at that time or later, a bucket at a time."""
        recent = [file for file in self._segments if file.segment.last_received_ns >= time_ns]
        batches = [batch for batch in self.snapshot.batches if batch.received_ns >= time_ns]
        buckets = bucket_count(sum(file.segment.spans for file in recent) + sum(batch.spans for batch in batches))
        in_inbox = defaultdict(set)
        for trace_id in (trace_id for batch in batches for trace_id in batch.trace_ids.split()):
            in_inbox[bucket_of(trace_id, buckets)].add(trace_id)
        for number in range(buckets):
            wanted = in_inbox.pop(number, set())
            for file in recent:
                rows = file.rows(slots_of_bucket(number, buckets), ["trace_id", "received_ns"])
                arrivals = zip(rows["trace_id"].to_pylist(), rows["received_ns"].to_pylist(), strict=True)
                wanted.update(trace_id for trace_id, received_ns in arrivals if received_ns >= time_ns)
            if wanted:
                yield [span for trace in self.traces(wanted).values() for span in trace]

    def holding(self, tokens: Collection[str]) -> Iterator[tuple[str, list[Span]]]:
        """The whole traces that have one of the tokens anywhere. Reads everything: only some places are indexed."""
        import pyarrow.compute as pc

        found: set[str] = set()
        for batch in self.snapshot.batches:
            for trace_id, spans in by_trace(batch.unpack(self.snapshot.root / INBOX)).items():
                run = encode_run(spans)
                found.update(trace_id for token in tokens if token.encode() in run)
        for file in self._segments:
            for slots in slot_ranges(file.segment.spans):
                rows = file.rows(slots, ["trace_id", "payload"])
                for token in tokens:
                    found.update(rows["trace_id"].filter(pc.match_substring(rows["payload"], token)).to_pylist())
        ordered = sorted(found, key=slot_of)
        for first in range(0, len(ordered), _TRACES_AT_ONCE):
            yield from by_trace(self._stored_spans(set(ordered[first : first + _TRACES_AT_ONCE]))).items()

    def arriving(self) -> frozenset[str]:
        """Traces of which a span arrived within the pending time. None, unless a collector has the store open."""
        return frozenset(self.snapshot.arriving.split())

    def search(self, query: Query, limit: int = 50, manifests: Manifests | None = None) -> list[Hit]:
        """The newest matching traces. `manifests` give a tenant to the requests that name none."""
        return Search(self.snapshot, self._segments, self.traces, self.verdicts, manifests).run(query, limit)

    @cached_property
    def verdicts(self) -> VerdictIndex | None:
        """The collector's latest verdicts, which are no part of the snapshot. None if it never judged a request."""
        return VerdictIndex.open_existing(self.snapshot.root / VERDICTS)

    @cached_property
    def _inbox_arrivals(self) -> dict[str, int]:
        return {trace_id: batch.received_ns for batch in self.snapshot.batches for trace_id in batch.trace_ids.split()}

    def _inbox_bucket(self, number: int, buckets: int) -> list[Span]:
        inbox = self.snapshot.root / INBOX
        if buckets == 1:
            return [span for batch in self.snapshot.batches for span in batch.unpack(inbox)]
        if buckets not in self._inbox_buckets:
            # Split once and kept encoded, in a third of the memory that Span objects take.
            runs: dict[int, bytearray] = defaultdict(bytearray)
            counts: Counter[int] = Counter()
            for batch in self.snapshot.batches:
                for trace_id, spans in by_trace(batch.unpack(inbox)).items():
                    bucket = bucket_of(trace_id, buckets)
                    runs[bucket] += encode_run(spans)
                    counts[bucket] += len(spans)
            self._inbox_buckets = {buckets: {bucket: (run, counts[bucket]) for bucket, run in runs.items()}}
        return decode_runs(*self._inbox_buckets[buckets].get(number, (b"", 0)))
