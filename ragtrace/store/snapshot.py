"""A store at one moment."""

import sqlite3
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from ragtrace.contract.errors import InputError
from ragtrace.store.damage import (
    DamagedBatch,
    DamagedPart,
    DamagedSegment,
    as_its_spans_show,
    examine_batch,
    examine_segment,
)
from ragtrace.store.database import Database
from ragtrace.store.erased import Erased, read_erased
from ragtrace.store.inbox import InboxBatch, Segment, last_position, read_segments, read_uncompacted
from ragtrace.store.layout import INBOX, SEGMENTS, DamageError, read_marker, writer_runs
from ragtrace.store.losses import Loss, read_losses
from ragtrace.store.retention import read_removed
from ragtrace.store.segments import SegmentFile, segment_in
from ragtrace.traces.formats.decoding import OnBad
from ragtrace.traces.span import Span


@dataclass(frozen=True, slots=True)
class Snapshot:
    """Can be pickled. It stays readable, wherever `root` is mounted, while the reader that took it is open."""

    root: Path
    segments: tuple[Segment, ...] = field(repr=False)
    batches: tuple[InboxBatch, ...] = field(repr=False)
    arriving: str = field(default="", repr=False)
    removed: tuple[Span, ...] = field(default=(), repr=False)  # checkpoints: what retention left out, and what was lost
    erased: tuple[Erased, ...] = field(default=(), repr=False)
    losses: tuple[Loss, ...] = field(default=(), repr=False)

    def spans(self) -> int:
        """An upper bound: copies count until they have been merged."""
        return sum(segment.spans for segment in self.segments) + sum(batch.spans for batch in self.batches)

    def first_received_ns(self) -> int:
        """Now, if the store is empty."""
        received = [segment.first_received_ns for segment in self.segments]
        return min(received + [batch.received_ns for batch in self.batches], default=time.time_ns())

    def damaged_parts(self) -> list[DamagedPart]:
        """Reads everything."""
        return [*filter(None, (examine_segment(self.root, each) for each in self.segments)), *self.damaged_batches()]

    def damaged_batches(self) -> list[DamagedBatch]:
        return list(filter(None, (examine_batch(self.root, batch) for batch in self.batches)))

    def without(self, damaged: Sequence[DamagedPart]) -> "Snapshot":
        """Of what is whole."""
        segments = {part.segment.name: part for part in damaged if isinstance(part, DamagedSegment)}
        batches = {part.batch.position: part.remains for part in damaged if isinstance(part, DamagedBatch)}
        left = (segments[each.name].remains if each.name in segments else each for each in self.segments)
        return replace(
            self,
            segments=tuple(filter(None, left)),
            batches=tuple(batches.get(batch.position, batch) for batch in self.batches),
            losses=(*self.losses, *filter(None, (part.loss for part in damaged))),
        )


def take_snapshot(root: Path, on_bad: OnBad | None = None) -> tuple[Snapshot, list[SegmentFile]]:
    """With `on_bad`, everything is examined first. Damage is reported to it, and the snapshot is of what is whole.

    Whoever reads that snapshot, in whatever process, then meets no damage halfway through a bucket.
    """
    with ExitStack() as pinned:
        try:
            snapshot = pinned.enter_context(pinned_snapshot(root))
        except DamageError as error:
            if on_bad is None:
                raise
            on_bad(error)
            snapshot = remains_of(root)
        if on_bad:
            damaged = snapshot.damaged_parts()
            for part in damaged:
                on_bad(part.error)
            snapshot = snapshot.without(damaged)
        return snapshot, open_snapshot(snapshot if on_bad else replace(snapshot, root=root))


@contextmanager
def pinned_snapshot(root: Path, acknowledged: int | None = None) -> Iterator[Snapshot]:
    """Of all that the store lists, whole or not. Without `acknowledged`, the marker is asked for it."""
    # The mark first: a running writer raises it after each commit.
    acknowledged = read_marker(root) if acknowledged is None else acknowledged
    previous = None
    with ExitStack() as pins:
        with closing(Database(root / INBOX, read_only=True)) as database:
            while True:
                with database.checking() as connection:
                    last_acknowledged(root, connection, acknowledged)
                    snapshot = with_notes(read_snapshot(root, connection, arriving=writer_runs(root)), connection)
                pinned = 0
                for segment in snapshot.segments:
                    with suppress(DamageError):
                        pins.enter_context(SegmentFile(root, segment))
                        pinned += 1
                # The writer may have replaced a segment before it was pinned. If it is still listed, it is lost.
                if pinned == len(snapshot.segments) or snapshot.segments == previous:
                    break
                previous = snapshot.segments
                pins.close()
        yield snapshot


def last_acknowledged(root: Path, connection: sqlite3.Connection, acknowledged: int) -> int:
    """The inbox's last batch, which must be no earlier than the marker's."""
    if (last := last_position(connection)) < acknowledged:
        raise DamageError(
            root / INBOX,
            f"batch {last + 1}",
            f"is missing, though the collector acknowledged up to batch {acknowledged}. {INBOX}-wal was lost, cut or "
            "altered, or this is an older copy. If you have the right file, put it back",
        )
    return last


def read_snapshot(root: Path, connection: sqlite3.Connection, *, arriving: bool) -> Snapshot:
    segments = read_segments(connection, root / INBOX)
    batches, _ = read_uncompacted(connection, root / INBOX)
    # On both sides of now, so that a clock set back cannot keep a request pending.
    query = """SELECT CAST(trace_ids AS BLOB) FROM arrivals
        WHERE abs(? - received_ns) < (SELECT pending_ns FROM state)"""
    arrivals = connection.execute(query, (time.time_ns(),)).fetchall() if arriving else []
    trace_ids = b" ".join(each for (each,) in arrivals).decode(errors="replace")
    return Snapshot(root.absolute(), segments, batches, trace_ids, losses=read_losses(connection))


def with_notes(snapshot: Snapshot, connection: sqlite3.Connection) -> Snapshot:
    """Adds what the store says of the spans that it does not hold."""
    lost = (span for loss in snapshot.losses for span in loss.checkpoints())
    return replace(snapshot, removed=(*read_removed(connection), *lost), erased=read_erased(connection))


def remains_of(root: Path) -> Snapshot:
    """Every segment and batch that still reads, since the list of them may be what was lost."""
    segments = []
    for path in sorted((root / SEGMENTS).glob("*.parquet")):
        with suppress(InputError):
            segments.append(segment_in(path))
    return Snapshot(root.absolute(), tuple(segments), readable_batches(root), losses=(Loss.of_anything(INBOX),))


def readable_batches(root: Path) -> tuple[InboxBatch, ...]:
    """From both ends of the table, since a damaged page ends a scan. Some may be in segments too."""
    found: dict[bytes, InboxBatch] = {}
    query = """SELECT position, CAST(received_ns AS INTEGER), CAST(payload AS BLOB) FROM batches
        WHERE typeof(only_for) != 'text' ORDER BY position"""
    for direction in ("ASC", "DESC") if (root / INBOX).exists() else ():
        with (
            suppress(DamageError),
            closing(Database(root / INBOX, read_only=True)) as database,
            database.salvaging() as connection,
        ):
            for position, received_ns, payload in connection.execute(f"{query} {direction}"):
                if payload not in found:
                    batch = InboxBatch(position, min(max(0, received_ns or 0), time.time_ns()), 0, payload, "")
                    found[payload] = as_its_spans_show(root, batch)
    return tuple(sorted((batch for batch in found.values() if batch.spans), key=lambda batch: batch.position))


def open_snapshot(snapshot: Snapshot) -> list[SegmentFile]:
    """Raises at once for a batch whose list of traces is altered, which a search would otherwise pass over."""
    for batch in snapshot.batches:
        if batch.is_altered:
            raise batch.damage(snapshot.root / INBOX)
    return open_segments(snapshot.root, snapshot.segments)


def open_segments(root: Path, segments: Sequence[Segment]) -> list[SegmentFile]:
    with ExitStack() as opened:
        files = [opened.enter_context(closing(SegmentFile(root, segment))) for segment in segments]
        opened.pop_all()
    return files


@contextmanager
def opened_segments(root: Path, segments: Sequence[Segment]) -> Iterator[list[SegmentFile]]:
    with ExitStack() as opened:
        yield [opened.enter_context(closing(file)) for file in open_segments(root, segments)]
