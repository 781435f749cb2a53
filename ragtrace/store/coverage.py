"""The part of the verdict index that knows what was not seen: gaps in each process's numbers, and unread traces."""

import sqlite3
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import groupby
from operator import attrgetter

import msgspec

from ragtrace.contract import attributes as attr
from ragtrace.store.checksums import SummedTable
from ragtrace.store.database import Database, clamp
from ragtrace.store.losses import Loss
from ragtrace.traces.coverage import LARGEST_NUMBER, Mark, Process, Unseen, marks_of

SCHEMA = (
    """CREATE TABLE IF NOT EXISTS processes (
        sequence TEXT PRIMARY KEY, service TEXT, last INTEGER NOT NULL DEFAULT 0, end_ns INTEGER NOT NULL DEFAULT 0,
        trace_id TEXT, span_id TEXT, closed_at INTEGER NOT NULL DEFAULT 0, sampled INTEGER NOT NULL DEFAULT 0,
        removed INTEGER NOT NULL DEFAULT 0) WITHOUT ROWID""",
    # Numbers that nothing accounts for. They ended from `after_ns` to `before_ns`, and with `exact` the last one just
    # then. Each process has one more row, for the numbers that it has not reached: there, `noticed_ns` is null.
    """CREATE TABLE IF NOT EXISTS gaps (
        sequence TEXT, last INTEGER, first INTEGER NOT NULL, after_ns INTEGER NOT NULL, before_ns INTEGER NOT NULL,
        exact INTEGER NOT NULL, noticed_ns INTEGER, settled INTEGER NOT NULL, PRIMARY KEY (sequence, last)
    ) WITHOUT ROWID""",
    "CREATE INDEX IF NOT EXISTS unsettled_gaps ON gaps (noticed_ns) WHERE NOT settled",
    """CREATE TABLE IF NOT EXISTS unseen (
        trace_id TEXT, span_id TEXT, kind TEXT, message TEXT NOT NULL, remedy TEXT NOT NULL, service TEXT NOT NULL,
        start_ns INTEGER NOT NULL, whole INTEGER NOT NULL, noticed_ns INTEGER NOT NULL, settled INTEGER NOT NULL,
        PRIMARY KEY (trace_id, span_id, kind)) WITHOUT ROWID""",
    "CREATE INDEX IF NOT EXISTS unsettled_unseen ON unseen (noticed_ns) WHERE NOT settled",
)
TABLES = (
    SummedTable("processes", "sequence, service, last, end_ns, trace_id, span_id, closed_at, sampled, removed"),
    SummedTable("gaps", "sequence, last, first, after_ns, before_ns, exact, noticed_ns, settled"),
    SummedTable("unseen", "trace_id, span_id, kind, message, remedy, service, start_ns, whole, noticed_ns, settled"),
)
_ENDLESS = LARGEST_NUMBER + 1
_NEVER = 2**63 - 1
_UNSEEN_FIELDS = "kind, message, remedy, trace_id, span_id, max(start_ns), service"


class _Gap(msgspec.Struct, frozen=True, gc=False):
    last: int
    first: int
    after_ns: int
    before_ns: int
    exact: int
    noticed_ns: int | None
    settled: int


class CoverageIndex:
    """Every write can be repeated. What is noticed stays pending until `settle` says that its time is up."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def note(self, marks: Iterable[Mark], noticed_ns: int) -> None:
        ordered = sorted(
            (mark for mark in marks if mark.checkpoint != attr.CHECKPOINT_LOST),
            key=attrgetter("sequence", "last", "first"),
        )
        if not ordered:
            return
        with self._database.writing() as connection:
            for sequence, group in groupby(ordered, attrgetter("sequence")):
                own = list(group)
                _note_process(connection, sequence, own)
                for first, last in _runs(own):
                    _fill(connection, first, last, noticed_ns)

    def note_losses(self, losses: Sequence[Loss]) -> None:
        """Settled at once, since nothing of them can still arrive."""
        self.note(marks_of(span for loss in losses for span in loss.checkpoints()), 0)
        with self._database.writing() as connection:
            connection.executemany("UPDATE gaps SET settled = 1 WHERE sequence = ?", [(loss.id,) for loss in losses])

    def replace_unseen(self, unseen: Mapping[str, Sequence[Unseen]], noticed_ns: int) -> None:
        """For each trace, all that it now shows. A late span can make it a request after all."""
        with self._database.reading() as connection:
            query = """SELECT trace_id, min(settled) FROM unseen WHERE trace_id IN (SELECT value FROM json_each(?))
                GROUP BY trace_id"""
            settled = dict(connection.execute(query, (msgspec.json.encode(list(unseen)).decode(),)))
        changed = [trace_id for trace_id, found in unseen.items() if found or trace_id in settled]
        if not changed:
            return
        with self._database.writing() as connection:
            connection.executemany("DELETE FROM unseen WHERE trace_id = ?", [(trace_id,) for trace_id in changed])
            connection.executemany(
                "INSERT OR REPLACE INTO unseen VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
                [
                    (
                        *(trace_id, each.span_id, each.kind, each.message, each.remedy, each.service),
                        *(clamp(each.start_ns), each.whole, noticed_ns, bool(settled.get(trace_id))),
                    )
                    for trace_id in changed
                    for each in unseen[trace_id]
                ],
            )

    def settle(self, until_ns: int, unknown_before_ns: int = 0) -> tuple[list[Process], list[Unseen]]:
        """Gives up on what was noticed by then, and returns it. Older gaps than `unknown_before_ns` are forgotten."""
        due = "NOT settled AND noticed_ns <= :until"
        values = {"until": until_ns, "unknown": unknown_before_ns}
        with self._database.reading() as connection:
            query = f"SELECT 1 FROM gaps WHERE {due} UNION ALL SELECT 1 FROM unseen WHERE {due}"
            if not connection.execute(query, values).fetchall():
                return [], []
        with self._database.writing() as connection:
            connection.execute(f"DELETE FROM gaps WHERE {due} AND before_ns < :unknown", values)
            lost = connection.execute(
                f"""SELECT processes.*, sum(gaps.last - first + 1), 0 FROM gaps INDEXED BY unsettled_gaps
                JOIN processes USING (sequence) WHERE {due} GROUP BY sequence""",
                values,
            ).fetchall()
            unseen = _unseen(connection, due, values)
            for table in ("gaps", "unseen"):
                connection.execute(f"UPDATE {table} SET settled = 1 WHERE {due}", values)
        return [_process(*row) for row in lost], unseen

    def remove(self, trace_ids: Iterable[str], highest: Mapping[str, int]) -> None:
        """For retention. `highest` has the highest number that it took from each process."""
        self.note((Mark.left_out(sequence, 1, number) for sequence, number in highest.items()), 0)
        with self._database.writing() as connection:
            connection.executemany("DELETE FROM unseen WHERE trace_id = ?", [(trace_id,) for trace_id in trace_ids])

    def forget(self, trace_ids: Iterable[str]) -> None:
        """For an erasure."""
        gone = set(trace_ids)
        with self._database.writing() as connection:
            connection.executemany("DELETE FROM unseen WHERE trace_id = ?", [(trace_id,) for trace_id in gone])
            named = [row for row in connection.execute("SELECT trace_id FROM processes") if row[0] in gone]
            connection.executemany("UPDATE processes SET trace_id = NULL, span_id = NULL WHERE trace_id = ?", named)

    def of_period(self, since_ns: int | None, until_ns: int | None) -> tuple[list[Process], list[Unseen]]:
        """Traces that say the same of one service come as one, with the newest for an example."""
        values = {"since": clamp(since_ns or 0), "until": _NEVER if until_ns is None else clamp(until_ns)}
        size = "gaps.last - first + 1 - (exact AND before_ns >= :until)"
        is_lost = "(settled OR sampled OR closed_at >= processes.last)"
        with self._database.reading() as connection:
            processes = connection.execute(
                f"""SELECT processes.*, total({size}) FILTER (WHERE {is_lost}),
                    total({size}) FILTER (WHERE NOT {is_lost})
                FROM processes LEFT JOIN gaps ON gaps.sequence = processes.sequence AND gaps.last <= processes.last
                    AND before_ns >= :since AND after_ns < :until
                WHERE processes.last > removed GROUP BY processes.sequence""",
                values,
            ).fetchall()
            unseen = _unseen(connection, "start_ns = 0 OR (start_ns >= :since AND start_ns < :until)", values)
        return [_process(*row) for row in processes], unseen

    def open_processes(self) -> int:
        with self._database.reading() as connection:
            query = "SELECT count(*) FROM processes WHERE last > removed AND last > closed_at"
            return int(connection.execute(query).fetchone()[0])


def _note_process(connection: sqlite3.Connection, sequence: str, marks: list[Mark]) -> None:
    if connection.execute("INSERT OR IGNORE INTO processes (sequence) VALUES (?)", (sequence,)).rowcount:
        connection.execute("INSERT INTO gaps VALUES (?, ?, 1, 0, ?, 0, NULL, 0)", (sequence, _ENDLESS, _NEVER))
    left_out = [mark for mark in marks if mark.checkpoint == attr.CHECKPOINT_LEFT_OUT]
    connection.execute(
        """UPDATE processes SET closed_at = max(closed_at, ?), sampled = max(sampled, ?), removed = max(removed, ?)
        WHERE sequence = ?""",
        (
            max((mark.last for mark in marks if mark.checkpoint == attr.CHECKPOINT_CLOSED), default=0),
            any(mark.sampled for mark in marks),
            max((mark.last for mark in left_out if mark.first == 1), default=0),
            sequence,
        ),
    )
    sent = (mark for mark in marks if mark.checkpoint != attr.CHECKPOINT_LEFT_OUT)
    if last := max(sent, key=attrgetter("last", "end_ns"), default=None):
        connection.execute(
            """UPDATE processes SET last = ?1, end_ns = ?2, service = ?3, trace_id = ?4, span_id = ?5
            WHERE sequence = ?6 AND (last, end_ns) < (?1, ?2)""",
            (last.last, clamp(last.end_ns), last.service, last.trace_id, last.span_id, sequence),
        )


def _runs(marks: list[Mark]) -> Iterator[tuple[Mark, Mark]]:
    """The first and the last mark of each unbroken run, so that a batch in order costs one write."""
    first = last = marks[0]
    for mark in marks[1:]:
        if mark.first != last.last + 1:
            yield first, last
            first = mark
        last = mark
    yield first, last


def _fill(connection: sqlite3.Connection, first: Mark, last: Mark, noticed_ns: int) -> None:
    """Takes a run out of the gaps, and narrows the times of those beside it."""
    rows = connection.execute(
        """SELECT last, first, after_ns, before_ns, exact, noticed_ns, settled FROM gaps
        WHERE sequence = ? AND last >= ? ORDER BY last""",
        (first.sequence, first.first - 1),
    )
    touched = []
    for gap in (_Gap(*row) for row in rows):
        if gap.first > last.last + 1:
            break
        touched.append(gap)
    rows.close()
    for gap in touched:
        connection.execute("DELETE FROM gaps WHERE sequence = ? AND last = ?", (first.sequence, gap.last))
        parts = []
        if gap.first < first.first:
            before = _before(gap, first)
            noticed = noticed_ns if gap.noticed_ns is None else gap.noticed_ns
            parts.append(msgspec.structs.replace(before, last=first.first - 1, noticed_ns=noticed))
        if gap.last > last.last:
            parts.append(
                msgspec.structs.replace(gap, first=last.last + 1, after_ns=max(gap.after_ns, clamp(last.end_ns)))
            )
        connection.executemany(
            "INSERT INTO gaps VALUES (?, ?, ?, ?, ?, ?, ?, ?)",
            [(first.sequence, *msgspec.structs.astuple(part)) for part in parts],
        )


def _before(gap: _Gap, mark: Mark) -> _Gap:
    if mark.previous_end_ns:
        return msgspec.structs.replace(gap, before_ns=clamp(mark.previous_end_ns), exact=True)
    exact = gap.exact and gap.last == mark.first - 1
    return msgspec.structs.replace(gap, before_ns=min(gap.before_ns, clamp(mark.end_ns) or _NEVER), exact=exact)


def _process(*row: object) -> Process:
    fields = tuple[str, str | None, int, int, str | None, str | None, int, int, int, float, float]
    sequence, service, last, end_ns, trace_id, span_id, closed_at, sampled, _, lost, pending = msgspec.convert(
        row, fields
    )
    mark = Mark(sequence, last, last, end_ns, service=service or "", trace_id=trace_id or "", span_id=span_id or "")
    return Process(mark, closed_at >= last, bool(sampled), int(lost), int(pending))


def _unseen(connection: sqlite3.Connection, condition: str, values: Mapping[str, int]) -> list[Unseen]:
    rows = connection.execute(
        f"""SELECT {_UNSEEN_FIELDS}, whole OR settled AS is_whole, count(*) FROM unseen WHERE {condition}
        GROUP BY kind, message, service, is_whole""",
        values,
    )
    return [
        msgspec.structs.replace(Unseen(*fields), whole=bool(whole), requests=count) for *fields, whole, count in rows
    ]
