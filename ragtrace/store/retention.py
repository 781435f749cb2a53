"""How much a store keeps, and how far it has removed each process's requests, which is then no loss."""

import sqlite3
import time
from collections.abc import Mapping
from dataclasses import dataclass

from ragtrace.contract.errors import RagtraceError
from ragtrace.store.checksums import SummedTable
from ragtrace.traces.coverage import Mark, checkpoint_span
from ragtrace.traces.span import Span

SCHEMA = (
    """CREATE TABLE IF NOT EXISTS removed (
        sequence TEXT PRIMARY KEY, number INTEGER NOT NULL, at_ns INTEGER NOT NULL) WITHOUT ROWID""",
)
REMOVED = SummedTable("removed", "sequence, number, at_ns")

# A process of which nothing was removed for this long is taken to be gone.
_REMEMBERED_NS = 90 * 86_400 * 10**9


@dataclass(frozen=True, slots=True)
class Retention:
    """Age counts from the arrival of a trace's last span, as senders' clocks may be wrong. None is no limit."""

    max_age_seconds: float | None = None
    max_bytes: int | None = None

    def __post_init__(self) -> None:
        if any(limit is not None and not limit > 0 for limit in (self.max_age_seconds, self.max_bytes)):
            raise RagtraceError("a retention limit must be above zero; leave it out to keep everything")


@dataclass(frozen=True, slots=True)
class Removed:
    """`unread_spans` were removed before a cursor had committed them: they will not be forwarded or judged."""

    traces: int = 0
    unread_spans: int = 0

    def __add__(self, other: "Removed") -> "Removed":
        return Removed(self.traces + other.traces, self.unread_spans + other.unread_spans)


def note_removed(connection: sqlite3.Connection, highest: Mapping[str, int]) -> None:
    """`highest` has the highest number that was removed of each sequence."""
    if not highest:
        return
    now = time.time_ns()
    connection.executemany(
        """INSERT INTO removed VALUES (?1, ?2, ?3)
        ON CONFLICT (sequence) DO UPDATE SET number = max(number, ?2), at_ns = ?3""",
        [(sequence, number, now) for sequence, number in highest.items()],
    )
    connection.execute("DELETE FROM removed WHERE at_ns < ?", (now - _REMEMBERED_NS,))


def read_removed(connection: sqlite3.Connection) -> tuple[Span, ...]:
    rows = REMOVED.rows(connection)
    return tuple(checkpoint_span(Mark.left_out(sequence, 1, number), at_ns) for sequence, number, at_ns in rows)
