"""What damage took from a store: how that is recorded, and how a gate comes to know of it."""

import sqlite3
import time
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from operator import itemgetter
from os import PathLike
from pathlib import Path

import msgspec

from ragtrace._util.display import plural
from ragtrace.contract import attributes as attr
from ragtrace.contract.times import format_time
from ragtrace.contract.tokens import sha256_hex
from ragtrace.store.checksums import SummedTable
from ragtrace.store.codec import SLOTS, by_trace, slot_of
from ragtrace.store.database import Database
from ragtrace.store.layout import INBOX
from ragtrace.traces.conventions.calls import recognise
from ragtrace.traces.coverage import DAMAGED_TRACE, Mark, checkpoint_span
from ragtrace.traces.span import Span

SCHEMA = ("CREATE TABLE IF NOT EXISTS losses (id TEXT PRIMARY KEY, description TEXT NOT NULL)",)
LOSSES = SummedTable("losses", "id, description")

# The service of the checkpoints that stand for a loss.
DAMAGED_STORE = "ragtrace-damaged-store"
_SECOND_NS = 10**9


class Loss(msgspec.Struct, frozen=True):
    """Spans that started from `since_ns` to `until_ns`, and had arrived by `received_ns`.

    `traces` is 0 if their number is unknown. `slots` has the first and the last of each of their ranges, in order.
    """

    part: str
    since_ns: int
    until_ns: int
    received_ns: int
    traces: int = 0
    slots: tuple[tuple[int, int], ...] = ((0, SLOTS - 1),)

    @classmethod
    def of_anything(cls, part: str) -> "Loss":
        now = time.time_ns()
        return cls(part, 0, now, now)

    @property
    def id(self) -> str:
        return sha256_hex(f"{self.part} {self.received_ns}")[:16]

    def __str__(self) -> str:
        traces = plural(self.traces, "trace") if self.traces else "an unknown number of traces"
        since = f"from {format_time(self.since_ns)} and " if self.since_ns else ""
        return f"{self.part}: lost spans of {traces}, which started {since}before {format_time(self.over_ns)}"

    @property
    def over_ns(self) -> int:
        """The first whole second from which a period is not touched."""
        return (self.until_ns // _SECOND_NS + 1) * _SECOND_NS

    def marks(self) -> list[Mark]:
        """Those of a process whose first request is left out, and whose others, in this period, never arrived.

        Gaps in numbers already reach every report, export and console, and count only in their own period.
        """
        last = 1 + max(1, self.traces)
        return [
            Mark.left_out(self.id, 1, 1),
            Mark(self.id, 2, 1, self.since_ns, checkpoint=attr.CHECKPOINT_OPEN, service=DAMAGED_STORE),
            Mark(self.id, last + 1, last, self.until_ns, checkpoint=attr.CHECKPOINT_CLOSED, service=DAMAGED_STORE),
        ]

    def checkpoints(self) -> list[Span]:
        return [checkpoint_span(mark, mark.end_ns or self.since_ns) for mark in self.marks()]

    def may_have_cut(self, trace: list[Span]) -> bool:
        if min(span.start_ns for span in trace) > self.until_ns or max(span.end_ns for span in trace) < self.since_ns:
            return False
        slot = slot_of(trace[0].trace_id)
        place = bisect_left(self.slots, slot, key=itemgetter(1))
        return place < len(self.slots) and self.slots[place][0] <= slot


def note_losses(connection: sqlite3.Connection, losses: Iterable[Loss]) -> None:
    rows = [(loss.id, msgspec.json.encode(loss).decode()) for loss in losses]
    connection.executemany("INSERT OR IGNORE INTO losses VALUES (?, ?)", rows)


def read_losses(connection: sqlite3.Connection) -> tuple[Loss, ...]:
    return tuple(msgspec.json.decode(description, type=Loss) for _, description in LOSSES.rows(connection))


def losses_of_period(roots: Iterable[str | PathLike[str]], since_ns: int | None, until_ns: int | None) -> list[Loss]:
    """Those that these stores have on record."""
    losses: list[Loss] = []
    for root in roots:
        with closing(Database(Path(root, INBOX), read_only=True)) as database, database.reading() as connection:
            losses += read_losses(connection)
    return [it for it in losses if it.until_ns >= (since_ns or 0) and (until_ns is None or it.since_ns < until_ns)]


def loss_caveats(roots: Iterable[str | PathLike[str]], since_ns: int | None, until_ns: int | None) -> list[str]:
    """For an answer to who saw what."""
    is_touched = bool(losses_of_period(roots, since_ns, until_ns))
    return ["a store was damaged and lost spans of this period, which cannot be shown"] if is_touched else []


def marking_skipped(batches: Iterable[list[Span]], skipped: Sequence[str]) -> Iterator[list[Span]]:
    """For an export that fills `skipped` as it reads. Nobody who gates it later sees its exit code."""
    yield from batches
    if skipped:
        yield Loss.of_anything("an export").checkpoints()


def marking_cuts(spans: list[Span], losses: Sequence[Loss]) -> list[Span]:
    """Adds a span to each whole trace that may lack some and would not show it, so that the gate sees damage."""
    if not losses:
        return spans
    traces = by_trace(spans).values()
    cut = (trace for trace in traces if any(loss.may_have_cut(trace) for loss in losses))
    return spans + [_orphan(trace) for trace in cut if _rests_on_other_spans(trace)]


def _rests_on_other_spans(trace: list[Span]) -> bool:
    """Our own requests state how many steps they had. But one with no check may have had a span that a policy names."""
    has_check = any(span.attributes.get(attr.STAGE) == attr.STAGE_CHECK for span in trace)
    is_unchecked = not has_check and any(span.attributes.get(attr.DOCS) for span in trace)
    return is_unchecked or any(map(_is_of_other_instrumentation, trace))


def _is_of_other_instrumentation(span: Span) -> bool:
    return attr.STAGE not in span.attributes and (attr.FOREIGN_STAGE in span.attributes or bool(recognise(span)))


def _orphan(trace: list[Span]) -> Span:
    last = max(trace, key=lambda span: (span.start_ns, span.span_id))
    ids = sha256_hex(f"{DAMAGED_TRACE} {last.trace_id}")
    return Span(last.trace_id, ids[:16], ids[16:32], DAMAGED_TRACE, last.start_ns, last.start_ns, {}, last.resource)
