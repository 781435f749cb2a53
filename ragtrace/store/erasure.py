"""Takes a user out of a store. Spans and counts change in one transaction, and every step after it can be repeated."""

import time
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import msgspec
import pyarrow as pa
import pyarrow.compute as pc

from ragtrace.contract import attributes as attr
from ragtrace.contract.errors import InputError
from ragtrace.contract.verdicts import Verdict
from ragtrace.store.codec import pack_batch, slot_ranges, unpack_batch
from ragtrace.store.erased import Erased, Progress, Receipt, note_progress, read_progress
from ragtrace.store.inbox import Inbox, Segment, read_segments, swap_segments
from ragtrace.store.incidents import IncidentBook
from ragtrace.store.layout import SEGMENTS, SET_ASIDE, set_aside_files
from ragtrace.store.orders import Order
from ragtrace.store.reader import StoreReader
from ragtrace.store.segment_writer import rows_of, write_segment
from ragtrace.store.segments import SegmentFile
from ragtrace.store.snapshot import Snapshot, opened_segments
from ragtrace.store.verdicts import RequestRow, VerdictIndex
from ragtrace.traces.coverage import Mark, checkpoint_span, marks_of
from ragtrace.traces.span import Span

_Stored = TypeVar("_Stored", Span, RequestRow)


class Change(NamedTuple):
    """A trace that holds a token. `after` is empty if it is the user's own. `rows` are its stored verdicts."""

    before: list[Span]
    after: list[Span]
    rows: list[RequestRow]


Count = Callable[[Change, frozenset[str]], list[Erased]]


@dataclass(slots=True)
class Plan:
    receipt: Receipt = field(default_factory=Receipt)
    removed: set[str] = field(default_factory=set)
    altered: set[str] = field(default_factory=set)
    counted: dict[str, list[Erased]] = field(default_factory=dict)
    marks: list[Mark] = field(default_factory=list)


def refuse_set_aside(root: Path) -> None:
    if set_aside_files(root):
        cause = "holds damaged files, in which the user may be and cannot be found. The store does not need them"
        raise InputError(root / SET_ASIDE, "", f"{cause}: delete that folder, and erase again.")


def plan_erasure(reader: StoreReader, order: Order, count: Count) -> Plan:
    """Reads every span, so it raises on any damage that could hide the user."""
    refuse_set_aside(reader.snapshot.root)
    plan, tokens = Plan(), order.tokens
    for trace_id, spans in reader.holding(tokens):
        is_own = _is_own(spans, tokens)
        rows = reader.verdicts.of_traces([trace_id]) if reader.verdicts else []
        counts = count(Change(spans, [] if is_own else [_blanked(span, tokens) for span in spans], rows), tokens)
        if any(each.unjudged for each in counts):
            counts = order.counted.get(trace_id, counts)
        plan.counted[trace_id] = counts
        for each in counts:
            plan.receipt += Receipt(requests=each.requests, leaks=each.leaks, unjudged=each.unjudged)
        plan.receipt += Receipt(traces=1, spans=len(spans)) if is_own else Receipt(altered_traces=1)
        (plan.removed if is_own else plan.altered).add(trace_id)
        plan.marks += marks_of(spans) if is_own else ()
    return plan


def erase_spans(
    inbox: Inbox,
    verdicts: VerdictIndex | None,
    erasure: str,
    order: Order,
    count: Count,
    between_pieces: Callable[[], None],
) -> Progress:
    """Covers the batches that have been compacted, and adds to what an interrupted run did."""
    database, root = inbox.database, inbox.database.file.parent
    with database.reading() as connection:
        segments, earlier = read_segments(connection, database.file), read_progress(connection, erasure)
        (reached,) = connection.execute("SELECT compacted FROM state").fetchone()
    with StoreReader(Snapshot(root, segments, ())) as reader:
        plan = plan_erasure(reader, order, count)
    old: list[Segment] = []
    new: list[Segment] = []
    with opened_segments(root, segments) as files:
        touched = pa.array([*plan.removed, *plan.altered], pa.string())
        for file in files:
            if pc.any(pc.is_in(file.rows(columns=["trace_id"])["trace_id"], touched)).as_py():
                old.append(file.segment)
                pieces = _pieces(file, plan, order.tokens, between_pieces)
                new += write_segment(root / SEGMENTS, pieces, file.segment.latest_span_ns())
    # First, since a note on numbers that are still there does no harm.
    checkpoints = list(_checkpoints(plan.marks))
    inbox.append(checkpoints)
    if verdicts:
        verdicts.coverage.note(marks_of(checkpoints), time.time_ns())
    progress = Progress(earlier.receipt + plan.receipt, earlier.removed | plan.removed, earlier.altered | plan.altered)
    with database.writing() as connection:
        swap_segments(connection, old, new)
        # What a cursor has yet to read. A batch may become empty, but keeps its place.
        for (position,) in connection.execute("SELECT position FROM batches WHERE position <= ?", [reached]).fetchall():
            (payload,) = connection.execute("SELECT payload FROM batches WHERE position = ?", [position]).fetchone()
            spans = unpack_batch(payload, database.file, position)
            if any(span.trace_id in plan.counted for span in spans):
                kept = [_blanked(span, order.tokens) for span in spans if span.trace_id not in plan.removed]
                update = "UPDATE batches SET spans = ?, payload = ? WHERE position = ?"
                connection.execute(update, (len(kept), pack_batch(kept), position))
        arrivals = connection.execute("SELECT trace_ids, position FROM arrivals WHERE position <= ?", [reached])
        connection.executemany(
            "UPDATE arrivals SET trace_ids = ? WHERE position = ?",
            [(" ".join(set(ids.split()) - plan.removed), position) for ids, position in arrivals],
        )
        note_progress(connection, erasure, progress, (each for found in plan.counted.values() for each in found))
    return progress


def erase_from_indexes(
    verdicts: VerdictIndex | None, incidents: IncidentBook | None, progress: Progress, tokens: frozenset[str]
) -> None:
    if incidents:
        incidents.forget(progress.removed)
        incidents.erase_mentions(tokens)
    if verdicts:
        verdicts.check_whole()  # or a damaged row or posting would keep the user
        kept = (progress.altered | verdicts.traces_holding(tokens)) - progress.removed
        verdicts.replace([_reopened(row, tokens) for row in verdicts.of_traces(kept)], progress.removed)
        verdicts.coverage.forget(progress.removed)


def _is_own(spans: list[Span], tokens: frozenset[str]) -> bool:
    """A step whose request span is absent may be anyone's."""
    ids = {span.span_id for span in spans}
    if any(isinstance(request := span.attributes.get(attr.REQUEST), str) and request not in ids for span in spans):
        return False
    for name in (attr.USER, attr.FOREIGN_USER):
        if users := {str(span.attributes[name]) for span in spans if name in span.attributes} - {attr.ERASED}:
            return users <= tokens
    return False


def _reopened(row: RequestRow, tokens: frozenset[str]) -> RequestRow:
    """Its verdict may rest on the token, so it waits to be judged again. Another user's failure shows until then."""
    if row.verdict is not Verdict.FAIL or row.user in tokens:
        row = msgspec.structs.replace(
            row, verdict=Verdict.PENDING, rules=(), leak_stages=(), profile=b"", incident="", leaks=()
        )
    elif row.profile:
        row = msgspec.structs.replace(row, profile=_blanked_bytes(row.profile, tokens))
    return _blanked(row, tokens)


def _blanked(stored: _Stored, tokens: Collection[str]) -> _Stored:
    return msgspec.msgpack.decode(_blanked_bytes(msgspec.msgpack.encode(stored), tokens), type=type(stored))


def _blanked_bytes(packed: bytes, tokens: Collection[str]) -> bytes:
    """Wherever a token stands: an application may also have put it in a label."""

    def blank(value: Any) -> Any:
        if isinstance(value, list):
            return list(map(blank, value))
        if isinstance(value, dict):
            return {blank(name): blank(item) for name, item in value.items()}
        for token in tokens if isinstance(value, str) else ():
            value = value.replace(token, attr.ERASED)
        return value

    is_held = any(token.encode() in packed for token in tokens)
    return msgspec.msgpack.encode(blank(msgspec.msgpack.decode(packed))) if is_held else packed


def _pieces(
    file: SegmentFile, plan: Plan, tokens: frozenset[str], between_pieces: Callable[[], None]
) -> Iterator[pa.Table]:
    touched, altered = pa.array(list(plan.counted), pa.string()), pa.array(list(plan.altered), pa.string())
    for slots in slot_ranges(file.segment.spans):
        between_pieces()
        rows = file.rows(slots)
        changing = rows.filter(pc.is_in(rows["trace_id"], altered))
        received = dict(zip(changing["trace_id"].to_pylist(), changing["received_ns"].to_pylist(), strict=True))
        changed = rows_of([_blanked(span, tokens) for span in file.decode(changing)], received)
        yield pa.concat_tables([rows.filter(pc.invert(pc.is_in(rows["trace_id"], touched))), changed])


def _checkpoints(marks: Sequence[Mark]) -> Iterator[Span]:
    """The erased numbers are no loss. Each process's highest stays known, or a real loss just before it would hide."""
    highest: dict[str, Mark] = {}
    for mark in sorted(marks, key=lambda mark: mark.last):
        if mark.checkpoint:
            yield checkpoint_span(mark, mark.end_ns)
        else:
            highest[mark.sequence] = mark
            yield checkpoint_span(Mark.left_out(mark.sequence, mark.last, mark.last), time.time_ns())
    for mark in highest.values():
        yield checkpoint_span(msgspec.structs.replace(mark, checkpoint=attr.CHECKPOINT_OPEN), mark.end_ns)
