"""Incidents and their handling. This cannot be rebuilt, so it has a file of its own. It holds no token."""

import json
import os
import re
import sqlite3
import time
import uuid
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path
from typing import Literal, NamedTuple, Self, get_args

from ragtrace.contract.attributes import ERASED
from ragtrace.contract.errors import InputError, RagtraceError
from ragtrace.contract.tokens import SHORT_TOKEN, sha256_hex
from ragtrace.store.checksums import AlteredError, SummedTable, has_table, keep_checksums
from ragtrace.store.database import Database, clamp
from ragtrace.store.layout import newer_format

Status = Literal["open", "acknowledged", "resolved", "dismissed"]
Action = Literal["ack", "resolve", "dismiss"]

LOST_COVERAGE, STALE_PERMISSIONS = "coverage.lost", "permissions.stale"

_VERSION = 1
_NEVER = 2**63 - 1
_ITSELF = "ragtrace"
# The longest that a notice waits for the rest of a request, whose spans may yet show another cause.
_HOLD_NS = 60 * 10**9
# An episode of trouble ends after this long without it.
_CALM_NS = 900 * 10**9
_LONGEST_TEXT = 2000
_SCHEMA = (
    """CREATE TABLE incidents (
        id TEXT PRIMARY KEY, cause TEXT NOT NULL, service TEXT NOT NULL, status TEXT NOT NULL,
        first_ns INTEGER NOT NULL, last_ns INTEGER NOT NULL, stage INTEGER NOT NULL, requests INTEGER NOT NULL)""",
    # A member is `gone` while it does not fail for this cause. From `due_ns` on, it is a reason to send a notice.
    """CREATE TABLE members (
        incident TEXT, trace_id TEXT, dismissed INTEGER NOT NULL DEFAULT 0, gone INTEGER NOT NULL DEFAULT 0,
        start_ns INTEGER NOT NULL, stage INTEGER NOT NULL, due_ns INTEGER NOT NULL,
        requests INTEGER NOT NULL, PRIMARY KEY (incident, trace_id)
    ) WITHOUT ROWID""",
    "CREATE INDEX by_trace ON members (trace_id)",
    "CREATE INDEX by_due ON members (incident, due_ns) WHERE NOT gone",
    """CREATE TABLE notices (
        id TEXT PRIMARY KEY, kind TEXT NOT NULL, at_ns INTEGER NOT NULL, incident TEXT NOT NULL, service TEXT NOT NULL,
        due INTEGER NOT NULL DEFAULT 0)""",
    "CREATE TABLE episodes (kind TEXT, service TEXT, last_ns INTEGER NOT NULL, PRIMARY KEY (kind, service))",
    "CREATE TABLE state (keeps_notices INTEGER NOT NULL)",
    "INSERT INTO state VALUES (0)",
    """CREATE TABLE events (
        number INTEGER PRIMARY KEY, incident TEXT NOT NULL, kind TEXT NOT NULL, at_ns INTEGER NOT NULL,
        by TEXT NOT NULL, reason TEXT NOT NULL, requests INTEGER NOT NULL)""",
    "CREATE INDEX by_incident ON events (incident)",
    f"PRAGMA user_version = {_VERSION}",
)
# Each makes sense only with those before it, which is the order in which a repair saves them.
RECORDS = (
    SummedTable("events", "number, incident, kind, at_ns, by, reason, requests"),
    SummedTable("incidents", "id, cause, service, status, first_ns, last_ns, stage, requests"),
    SummedTable("members", "incident, trace_id, dismissed, gone, start_ns, stage, due_ns, requests"),
    SummedTable("notices", "id, kind, at_ns, incident, service, due"),
)
_SUMMED = (*RECORDS, SummedTable("episodes", "kind, service, last_ns"), SummedTable("state", "keeps_notices"))
_STATUS_AFTER: dict[str, Status] = {"ack": "acknowledged", "resolve": "resolved", "dismiss": "dismissed"}
_HANDLED = ("resolved", "dismissed")
_IS_DUE = """(due OR notices.incident = '' OR EXISTS (SELECT 1 FROM members
    WHERE members.incident = notices.incident AND NOT gone AND due_ns BETWEEN notices.at_ns AND :now))"""


class Failure(NamedTuple):
    """A failing request. `stage` is the place of its farthest leak among the stages, or -1 if nothing leaked.

    One that `is_old` was found before there was a book, and is no news. One that `is_arriving` still lacks spans.
    """

    incident: str
    cause: str
    service: str
    trace_id: str
    start_ns: int
    stage: int
    is_old: bool = False
    is_arriving: bool = False


class Notice(NamedTuple):
    """What the webhook has yet to tell. `id` stays the same for each attempt."""

    id: str
    kind: str
    at_ns: int
    incident: str = ""
    service: str = ""
    cause: str = ""
    stage: int = -1


class IncidentRecord(NamedTuple):
    """`requests` counts all that fail for its cause, also those that retention has removed."""

    id: str
    cause: str
    service: str
    status: Status
    first_ns: int
    last_ns: int
    stage: int
    requests: int

    @property
    def is_handled(self) -> bool:
        return self.status in _HANDLED


class Event(NamedTuple):
    """`kind` is `opened`, `reopened`, or an action. `requests` are those that a dismissal covered."""

    number: int
    incident: str
    kind: str
    at_ns: int
    by: str
    reason: str
    requests: int


class IncidentBook:
    """Safe to share between threads, and between a collector and a command."""

    def __init__(self, file: str | os.PathLike[str], read_only: bool = False) -> None:
        self.database = Database(Path(file), read_only=read_only)
        try:
            with self.database.reading() if read_only else self.database.writing() as connection:
                version = connection.execute("PRAGMA user_version").fetchone()[0]
                if version > _VERSION:
                    raise InputError(file, "", newer_format("book of incidents", version, _VERSION))
                if not version and has_table(connection, "incidents"):
                    raise AlteredError("it names no version")
                for statement in () if version or read_only else _SCHEMA:
                    connection.execute(statement)
                for table in _SUMMED:
                    table.check(connection)
                if not read_only:
                    keep_checksums(connection, _SUMMED)
        except BaseException:
            self.database.close()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self.database.close()

    def check_whole(self) -> None:
        self.database.check_whole(_SUMMED)

    def note(self, failures: Iterable[Failure], decided: Collection[str] = ()) -> None:
        """Safe to repeat. A request that is new to a handled incident reopens it.

        The traces in `decided` have no other failures than these, and leave any other incident.
        """
        failures = sorted(failures, key=lambda each: each.stage)
        found = {(each.incident, each.trace_id): each for each in failures}
        requests = Counter((each.incident, each.trace_id) for each in failures)
        query = """SELECT incident, trace_id FROM members INDEXED BY by_trace
            WHERE trace_id IN (SELECT value FROM json_each(?)) AND NOT gone"""
        with self.database.reading() as connection:
            left = [row for row in connection.execute(query, (json.dumps(list(decided)),)) if row not in found]
        if not found and not left:
            return
        causes_left: dict[str, list[str]] = defaultdict(list)
        traces_left: dict[str, list[str]] = defaultdict(list)
        moved_to: dict[str, set[str]] = defaultdict(set)
        for incident, trace_id in left:
            causes_left[trace_id].append(incident)
            traces_left[incident].append(trace_id)
        with self.database.writing() as connection:
            now = time.time_ns()
            for each in found.values():
                earlier = causes_left[each.trace_id]
                is_told = any(_was_told(connection, (it, each.trace_id), each.stage, now) for it in earlier)
                _add_failure(connection, each, requests[each.incident, each.trace_id], now, is_told)
                for incident in earlier:
                    moved_to[incident].add(each.incident)
            for incident, trace_ids in traces_left.items():
                _withdraw(connection, incident, trace_ids, moved_to[incident])

    def handle(
        self,
        incident: str,
        action: Action,
        by: str,
        reason: str,
        trace_ids: Sequence[str] = (),
        *,
        seen: str | None = None,
    ) -> bool:
        """False if that was done already. A dismissal covers `trace_ids`, and closes the incident with the last.

        With `seen`, it is resolved only while that is still its `digest`.
        """
        by, reason = by.strip(), reason.strip()
        if action not in get_args(Action) or not by or not reason or max(len(by), len(reason)) > _LONGEST_TEXT:
            raise RagtraceError(f"say who does this and why, each in at most {_LONGEST_TEXT:,} characters")
        with self.database.writing() as connection:
            if (known := _incident(connection, incident)) is None:
                raise RagtraceError("the store has no such incident. `ragtrace incident list` shows their ids.")
            status, covered = _STATUS_AFTER[action], 0
            if action == "dismiss":
                covered = _dismiss(connection, incident, trace_ids)
                left = "SELECT 1 FROM members WHERE incident = ? AND NOT dismissed AND NOT gone"
                status = known.status if connection.execute(left, (incident,)).fetchone() else status
            elif action == "ack" and known.is_handled:
                raise RagtraceError(f"the incident is {known.status} already")
            elif action == "resolve" and status != known.status and seen not in (None, _digest(connection, incident)):
                raise RagtraceError("its requests have changed since you looked. Look at them, then resolve it again")
            if status == known.status and not covered:
                return False
            _add_event(connection, incident, action, by, reason, covered)
            connection.execute("UPDATE incidents SET status = ? WHERE id = ?", (status, incident))
            return True

    def forget(self, trace_ids: Iterable[str]) -> None:
        """For an erasure, and for retention. The incidents keep their counts."""
        with self.database.writing() as connection:
            # What is to be told stays so without its requests.
            connection.execute(f"UPDATE notices SET due = 1 WHERE {_IS_DUE}", {"now": time.time_ns() + _HOLD_NS})
            connection.executemany("DELETE FROM members WHERE trace_id = ?", ((each,) for each in trace_ids))

    def erase_mentions(self, tokens: Iterable[str]) -> None:
        """Someone may have pasted a token into a reason: whole, or as short as pages show it."""
        if not (starts := "|".join(token[:SHORT_TOKEN] for token in tokens)):
            return
        mention = re.compile(f"(?:{starts})[0-9a-f]*", re.IGNORECASE)
        with self.database.writing() as connection:
            for number, *texts in connection.execute("SELECT number, by, reason FROM events").fetchall():
                if (erased := [mention.sub(ERASED, text) for text in texts]) != texts:
                    connection.execute("UPDATE events SET by = ?, reason = ? WHERE number = ?", (*erased, number))

    def get(self, incident: str) -> IncidentRecord | None:
        with self.database.reading() as connection:
            return _incident(connection, incident)

    def digest(self, incident: str) -> str:
        """Of its traces. A count would not do: one may leave as another joins."""
        with self.database.reading() as connection:
            return _digest(connection, incident)

    def all(self) -> list[IncidentRecord]:
        """The latest first."""
        with self.database.reading() as connection:
            return [IncidentRecord(*row) for row in connection.execute("SELECT * FROM incidents ORDER BY last_ns DESC")]

    def members(self, incident: str) -> dict[str, bool]:
        """For each of its traces, whether that was dismissed."""
        query = "SELECT trace_id, dismissed FROM members WHERE incident = ? AND NOT gone"
        with self.database.reading() as connection:
            rows = connection.execute(query, (incident,))
            return {trace_id: bool(dismissed) for trace_id, dismissed in rows}

    def events(self, incident: str | None = None, after: int = 0) -> list[Event]:
        """In order, from the one whose number follows `after`."""
        query = "SELECT * FROM events WHERE number > ?1 AND (?2 IS NULL OR incident = ?2) ORDER BY number"
        with self.database.reading() as connection:
            return [Event(*row) for row in connection.execute(query, (after, incident))]

    def keep_notices(self, wanted: bool) -> int:
        """From now on, or no longer. Returns how many were due and are given up."""
        with self.database.writing() as connection:
            connection.execute("UPDATE state SET keeps_notices = ?", (wanted,))
            if wanted:
                return 0
            due = connection.execute(f"DELETE FROM notices WHERE {_IS_DUE}", {"now": time.time_ns()}).rowcount
            connection.execute("DELETE FROM notices")
            connection.execute("DELETE FROM episodes")
            return due

    def note_trouble(self, kind: str, service: str = "") -> None:
        """Makes one notice for each episode, however often it is called."""
        now = time.time_ns()
        with self.database.writing() as connection:
            connection.execute("DELETE FROM episodes WHERE last_ns < ?", (now - _CALM_NS,))
            if connection.execute("INSERT OR IGNORE INTO episodes VALUES (?, ?, ?)", (kind, service, now)).rowcount:
                _add_notice(connection, kind, now, "", service)
            # Not each time, since each write waits for the disk.
            update = "UPDATE episodes SET last_ns = ? WHERE kind = ? AND service = ? AND last_ns < ?"
            connection.execute(update, (now, kind, service, now - _CALM_NS // 100))

    def next_notice(self) -> Notice | None:
        query = f"""SELECT notices.id, kind, at_ns, incident, notices.service, coalesce(cause, ''), coalesce(stage, -1)
            FROM notices LEFT JOIN incidents ON incidents.id = notices.incident
            WHERE {_IS_DUE} ORDER BY notices.rowid LIMIT 1"""
        with self.database.reading() as connection:
            row = connection.execute(query, {"now": time.time_ns()}).fetchone()
        return Notice(*row) if row else None

    def delivered(self, notice: Notice) -> None:
        with self.database.writing() as connection:
            connection.execute("DELETE FROM notices WHERE id = ?", (notice.id,))


def _add_failure(connection: sqlite3.Connection, failure: Failure, requests: int, now: int, is_told: bool) -> None:
    """`requests` of its trace fail for this cause: a conversation may leak again in a trace that was handled."""
    incident, start_ns = failure.incident, clamp(failure.start_ns)
    due_ns = _NEVER if failure.is_old or is_told else now + _HOLD_NS * failure.is_arriving
    member = (incident, failure.trace_id)
    query = "SELECT gone, requests FROM members WHERE incident = ? AND trace_id = ?"
    is_gone, before = connection.execute(query, member).fetchone() or (False, 0)
    known, is_news = _incident(connection, incident), requests > before
    joining = max(requests, before) - (0 if is_gone else before)
    status = known.status if known else "open"
    if known is None or (known.is_handled and (is_news or (is_gone and _closed_itself(connection, incident)))):
        status, kind = "open", "reopened" if known else "opened"
        _add_event(connection, incident, kind)
        unsent = f"DELETE FROM notices WHERE incident = :incident AND NOT {_IS_DUE}"
        connection.execute(unsent, {"incident": incident, "now": now})
        _add_notice(connection, f"incident.{kind}", now, incident, failure.service)
    connection.execute(
        f"""INSERT INTO members VALUES (?1, ?2, 0, 0, ?3, ?4, ?5, ?6) ON CONFLICT DO UPDATE SET gone = 0, stage = ?4,
        dismissed = dismissed AND ?6 <= requests, requests = max(requests, ?6),
        due_ns = CASE WHEN gone OR ?6 > requests THEN ?5
        WHEN due_ns = {_NEVER} THEN due_ns ELSE min(due_ns, ?5) END""",
        (*member, start_ns, failure.stage, due_ns, requests),
    )
    connection.execute(
        """INSERT INTO incidents VALUES (?1, ?2, ?3, ?4, ?5, ?5, ?6, ?7) ON CONFLICT DO UPDATE SET status = ?4,
        first_ns = iif(requests, min(first_ns, ?5), ?5), last_ns = iif(requests, max(last_ns, ?5), ?5),
        stage = iif(requests, max(stage, ?6), ?6), requests = requests + ?7""",
        (incident, failure.cause, failure.service, status, start_ns, failure.stage, joining),
    )


def _closed_itself(connection: sqlite3.Connection, incident: str) -> bool:
    last = connection.execute("SELECT by FROM events WHERE incident = ? ORDER BY number DESC LIMIT 1", (incident,))
    return bool(last.fetchone()[0] == _ITSELF)


def _was_told(connection: sqlite3.Connection, member: tuple[str, str], stage: int, now: int) -> bool:
    """Whether a request that moves has had its notice under its last cause. One of no leak does not tell of a leak."""
    query = f"""SELECT 1 FROM members WHERE incident = ?1 AND trace_id = ?2 AND (stage >= 0 OR ?3 < 0) AND (
        due_ns = {_NEVER} OR (due_ns <= ?4 AND NOT EXISTS (SELECT 1 FROM notices WHERE incident = ?1)))"""
    return connection.execute(query, (*member, stage, now)).fetchone() is not None


def _withdraw(connection: sqlite3.Connection, incident: str, trace_ids: Sequence[str], moved_to: set[str]) -> None:
    """Closes the incident if nothing is left to handle. What retention removed still counts, as it cannot be judged."""
    update = "UPDATE members SET gone = 1 WHERE incident = ? AND trace_id = ? AND NOT gone RETURNING requests"
    gone = sum(row[0] for each in trace_ids for row in connection.execute(update, (incident, each)).fetchall())
    connection.execute("UPDATE incidents SET requests = requests - ? WHERE id = ?", (gone, incident))
    held, dismissed, *extent = connection.execute(
        """SELECT total(requests), total(dismissed * requests), min(start_ns), max(start_ns), max(stage) FROM members
        WHERE incident = ? AND NOT gone""",
        (incident,),
    ).fetchone()
    if (known := _incident(connection, incident)) is None or held < known.requests:
        return
    if held:
        update = "UPDATE incidents SET first_ns = ?, last_ns = ?, stage = ? WHERE id = ?"
        connection.execute(update, (*extent, incident))
    if held == dismissed and not known.is_handled:
        moved = f" They still fail, under {', '.join(sorted(moved_to))}." if moved_to else ""
        reason = f"Judged again, its requests no longer fail for this cause.{moved}"
        _add_event(connection, incident, "resolve", _ITSELF, reason)
        connection.execute("UPDATE incidents SET status = 'resolved' WHERE id = ?", (incident,))


def _add_notice(connection: sqlite3.Connection, kind: str, now: int, incident: str, service: str) -> None:
    values = (f"msg_{uuid.uuid4().hex}", kind, now, incident, service)
    connection.execute("INSERT INTO notices SELECT ?, ?, ?, ?, ?, 0 FROM state WHERE keeps_notices", values)


def _incident(connection: sqlite3.Connection, incident: str) -> IncidentRecord | None:
    row = connection.execute("SELECT * FROM incidents WHERE id = ?", (incident,)).fetchone()
    return IncidentRecord(*row) if row else None


def _digest(connection: sqlite3.Connection, incident: str) -> str:
    query = "SELECT trace_id, requests FROM members WHERE incident = ? AND NOT gone ORDER BY 1"
    return sha256_hex(repr(connection.execute(query, (incident,)).fetchall()))[:16]


def _dismiss(connection: sqlite3.Connection, incident: str, trace_ids: Sequence[str]) -> int:
    members = [(incident, trace_id) for trace_id in dict.fromkeys(trace_ids)]
    find = "SELECT 1 FROM members WHERE incident = ? AND trace_id = ? AND NOT gone"
    if not members or not all(connection.execute(find, each).fetchone() for each in members):
        raise RagtraceError("a dismissal must name requests of this incident, by their whole trace ids")
    update = "UPDATE members SET dismissed = 1 WHERE incident = ? AND trace_id = ? AND NOT dismissed"
    return connection.executemany(update, members).rowcount


def _add_event(
    connection: sqlite3.Connection, incident: str, kind: str, by: str = "", reason: str = "", requests: int = 0
) -> None:
    values = (incident, kind, time.time_ns(), by, reason, requests)
    connection.execute("INSERT INTO events VALUES (NULL, ?, ?, ?, ?, ?, ?)", values)
