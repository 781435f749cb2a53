"""Rewrites segments: takes in the inbox, merges small ones, and removes old traces whole.

Each step writes a new file, then switches to it in one transaction. A crash leaves at most a file that nothing lists.
"""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from ragtrace._util.gc_pause import collection_paused
from ragtrace.store.codec import SPANS_PER_BUCKET, slot_ranges
from ragtrace.store.database import Database, clamp
from ragtrace.store.inbox import Segment, read_segments, read_uncompacted, swap_segments
from ragtrace.store.layout import SEGMENTS
from ragtrace.store.quick_rows import as_array, quick_rows
from ragtrace.store.retention import Removed, note_removed
from ragtrace.store.segment_writer import rows_of, write_segment
from ragtrace.store.segments import SegmentFile, spans_in
from ragtrace.store.snapshot import opened_segments
from ragtrace.traces.coverage import marks_of

_FAN_IN = 8
# Larger segments are left alone: retention must rewrite the oldest one, beside itself on the disk.
FULL_SEGMENT_SPANS = 1 << 21

_ARRIVALS = ["trace_id", "received_ns"]


def compact_inbox(root: Path, database: Database) -> int:
    """Makes one segment of the oldest batches, and returns the position reached."""
    with database.reading() as connection:
        batches, position = read_uncompacted(connection, database.file, SPANS_PER_BUCKET)
    segments = []
    if batches:
        received = {trace_id: batch.received_ns for batch in batches for trace_id in batch.trace_ids.split(" ")}
        with collection_paused():
            if made := quick_rows((batch.encoded(database.file) for batch in batches), received):
                rows, last_span_ns = made
            else:
                spans = [span for batch in batches for span in batch.unpack(database.file)]
                rows, last_span_ns = rows_of(spans, received), max([span.start_ns for span in spans], default=0)
        segments = write_segment(root / SEGMENTS, [rows], clamp(last_span_ns))
    with database.writing() as connection:
        swap_segments(connection, [], segments)
        connection.execute("UPDATE state SET compacted = ?", (position,))
    return position


def due_for_merge(segments: Sequence[Segment]) -> Sequence[Segment]:
    """The first _FAN_IN segments of one size class, so that each span is rewritten only a few times."""
    classes: dict[int, list[Segment]] = {}
    for segment in segments:
        if segment.spans < FULL_SEGMENT_SPANS:
            alike = classes.setdefault(segment.spans.bit_length() // 3, [])
            alike.append(segment)
            if len(alike) == _FAN_IN:
                return alike
    return []


def merge(root: Path, database: Database, segments: Sequence[Segment], between_pieces: Callable[[], None]) -> None:
    def pieces(files: list[SegmentFile]) -> Iterator[pa.Table]:
        for slots in slot_ranges(sum(segment.spans for segment in segments)):
            between_pieces()
            yield _join_traces(pa.concat_tables(file.rows(slots) for file in files))

    with opened_segments(root, segments) as files:
        merged = write_segment(root / SEGMENTS, pieces(files), max(each.latest_span_ns() for each in segments))
    with database.writing() as connection:
        swap_segments(connection, segments, merged)


def _join_traces(rows: pa.Table) -> pa.Table:
    """Only traces with several rows are decoded; the others pass through as bytes."""
    counts = pc.value_counts(rows["trace_id"])
    split = counts.field("values").filter(pc.greater(counts.field("counts"), 1))
    if not len(split):
        return rows
    is_split = pc.is_in(rows["trace_id"], split)
    parts = rows.filter(is_split).sort_by("received_ns")
    received = dict(zip(parts["trace_id"].to_pylist(), parts["received_ns"].to_pylist(), strict=True))
    with collection_paused():
        made = quick_rows([as_array(parts)], received)
        joined = made[0] if made else rows_of(spans_in(parts), received)
    return pa.concat_tables([rows.filter(pc.invert(is_split)), joined])


def expire(
    root: Path,
    database: Database,
    forget: Callable[[list[str], dict[str, int]], None],
    before_ns: int,
    between_pieces: Callable[[], None],
) -> Removed:
    """`forget` is given the traces that go, and the highest number among them of each process."""
    with database.reading() as connection:
        segments = read_segments(connection, database.file)
        query = "SELECT CAST(trace_ids AS BLOB) FROM arrivals WHERE position > (SELECT compacted FROM state)"
        in_inbox = b" ".join(each for (each,) in connection.execute(query)).decode(errors="replace").split()
    traces = 0
    highest: dict[str, int] = {}
    old: list[Segment] = []
    new: list[Segment] = []
    with opened_segments(root, segments) as files:
        aged = [file for file in files if file.segment.first_received_ns < before_ns]
        ranges = slot_ranges(sum(file.segment.spans for file in aged))
        spared = []
        for slots in ranges if aged else ():
            between_pieces()
            expired, kept = _sort_out(files, slots, before_ns, pa.array(in_inbox, pa.string()))
            spared.append(kept)
            traces += len(expired)
            numbers = _highest_numbers(aged, slots, expired)
            highest |= {sequence: max(number, highest.get(sequence, 0)) for sequence, number in numbers.items()}
            # First, so that a crash leaves no verdict without its trace; the next pass removes the trace.
            forget(expired.to_pylist(), numbers)
        for file in aged if traces else ():
            old.append(file.segment)
            survivors = _survivors(file, ranges, spared, before_ns, between_pieces)
            new += write_segment(root / SEGMENTS, survivors, file.segment.latest_span_ns())
    with database.writing() as connection:
        swap_segments(connection, old, new)
        note_removed(connection, highest)
        gone = "received_ns < ? AND position <= (SELECT compacted FROM state)"
        unread = connection.execute(
            f"""SELECT total(spans) FROM batches WHERE {gone} AND EXISTS (
                SELECT 1 FROM cursors WHERE cursors.position < batches.position AND coalesce(only_for, name) = name)""",
            (before_ns,),
        ).fetchone()[0]
        connection.execute(f"DELETE FROM batches WHERE {gone}", (before_ns,))
    return Removed(traces, int(unread))


def arrival_after_share(root: Path, segments: Sequence[Segment], share: float) -> int:
    """About the time before which this share of the stored spans had arrived."""
    left = share * sum(segment.spans for segment in segments)
    for segment in segments:
        if left < segment.spans:
            with opened_segments(root, [segment]) as (file,):
                arrivals = file.rows(columns=["received_ns"])["received_ns"].sort()
            return int(arrivals[int(len(arrivals) * left / segment.spans)].as_py()) + 1
        left -= segment.spans
    return max((segment.last_received_ns for segment in segments), default=0) + 1


def _sort_out(files: list[SegmentFile], slots: range, before_ns: int, in_inbox: pa.Array) -> tuple[pa.Array, pa.Array]:
    """Of the traces with an old row: those that have nothing newer, and those that do."""
    rows = pa.concat_tables(file.rows(slots, _ARRIVALS) for file in files)
    is_old = pc.less(rows["received_ns"], before_ns)
    old = pc.unique(rows["trace_id"].filter(is_old))
    newer = pa.chunked_array([*rows["trace_id"].filter(pc.invert(is_old)).chunks, in_inbox])
    spared = pc.unique(newer.filter(pc.is_in(newer, old)))
    return old.filter(pc.invert(pc.is_in(old, spared))), spared


def _highest_numbers(files: list[SegmentFile], slots: range, trace_ids: pa.Array) -> dict[str, int]:
    highest: dict[str, int] = {}
    for file in files if len(trace_ids) else ():
        rows = file.rows(slots, ["trace_id", "spans", "payload"])
        for mark in marks_of(file.decode(rows.filter(pc.is_in(rows["trace_id"], trace_ids)))):
            highest[mark.sequence] = max(mark.last, highest.get(mark.sequence, 0))
    return highest


def _survivors(
    file: SegmentFile, ranges: list[range], spared: list[pa.Array], before_ns: int, between_pieces: Callable[[], None]
) -> Iterator[pa.Table]:
    for slots, kept in zip(ranges, spared, strict=True):
        between_pieces()
        if len(kept) or file.segment.last_received_ns >= before_ns:
            rows = file.rows(slots)
            yield rows.filter(
                pc.or_(pc.greater_equal(rows["received_ns"], before_ns), pc.is_in(rows["trace_id"], kept))
            )
