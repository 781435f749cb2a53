"""What an erasure leaves: anonymous counts by the hour, and its receipt."""

import sqlite3
from collections import Counter
from collections.abc import Collection, Iterable
from contextlib import closing
from pathlib import Path

import msgspec

from ragtrace._util.display import plural
from ragtrace.store.checksums import SummedTable
from ragtrace.store.database import Database, clamp
from ragtrace.store.layout import INBOX

SCHEMA = (
    "CREATE TABLE IF NOT EXISTS erasures (id TEXT PRIMARY KEY, progress BLOB NOT NULL)",
    """CREATE TABLE IF NOT EXISTS erased (
        hour_ns INTEGER, service TEXT, requests INTEGER NOT NULL, leaks INTEGER NOT NULL, unjudged INTEGER NOT NULL,
        PRIMARY KEY (hour_ns, service)) WITHOUT ROWID""",
)
ERASURES = SummedTable("erasures", "id, progress")
ERASED = SummedTable("erased", "hour_ns, service, requests, leaks, unjudged")

_HOUR_NS = 3600 * 10**9


class Erased(msgspec.Struct, frozen=True, array_like=True):
    """`unjudged` counts the requests whose leaks are not known."""

    start_ns: int
    service: str
    requests: int
    leaks: int
    unjudged: int = 0


class Receipt(msgspec.Struct, frozen=True):
    """`altered_traces` are other users', in which the token became `erased`. `leaks` lacks those of the `unjudged`."""

    traces: int = 0
    spans: int = 0
    requests: int = 0
    leaks: int = 0
    unjudged: int = 0
    altered_traces: int = 0

    def __add__(self, other: "Receipt") -> "Receipt":
        return Receipt(*map(sum, zip(msgspec.structs.astuple(self), msgspec.structs.astuple(other), strict=True)))


class Progress(msgspec.Struct, frozen=True):
    """Of one erasure. It lists traces only until the indexes have forgotten them, and is then `indexed`."""

    receipt: Receipt = Receipt()
    removed: frozenset[str] = frozenset()
    altered: frozenset[str] = frozenset()
    indexed: bool = False


def note_progress(connection: sqlite3.Connection, erasure: str, progress: Progress, counts: Iterable[Erased]) -> None:
    connection.execute("INSERT OR REPLACE INTO erasures VALUES (?, ?)", (erasure, msgspec.json.encode(progress)))
    connection.executemany(
        """INSERT INTO erased VALUES (?1, ?2, ?3, ?4, ?5)
        ON CONFLICT DO UPDATE SET requests = requests + ?3, leaks = leaks + ?4, unjudged = unjudged + ?5""",
        [(clamp(it.start_ns) // _HOUR_NS * _HOUR_NS, it.service, it.requests, it.leaks, it.unjudged) for it in counts],
    )


def read_progress(connection: sqlite3.Connection, erasure: str) -> Progress:
    found = [progress for name, progress in ERASURES.rows(connection) if name == erasure]
    return msgspec.json.decode(found[0], type=Progress) if found else Progress()


def read_erased(connection: sqlite3.Connection) -> tuple[Erased, ...]:
    return tuple(Erased(*row) for row in ERASED.rows(connection))


def erased_in(root: Path) -> tuple[Erased, ...]:
    with closing(Database(root / INBOX, read_only=True)) as database, database.reading() as connection:
        return read_erased(connection)


def erased_counts(
    hours: Iterable[Erased], since_ns: int | None, until_ns: int | None, services: Collection[str] = ()
) -> Counter[str]:
    """Of every hour that the period touches, by the names of a report's counts."""
    counts: Counter[str] = Counter()
    for each in hours:
        is_outside = each.start_ns + _HOUR_NS <= (since_ns or 0) or (until_ns is not None and each.start_ns >= until_ns)
        if not (each.start_ns and is_outside) and (not services or each.service in services):
            counts.update(erased_requests=each.requests, erased_leaks=each.leaks, erased_unjudged=each.unjudged)
    return counts


def erased_caveats(
    hours: Iterable[Erased], since_ns: int | None, until_ns: int | None, services: Collection[str] = ()
) -> list[str]:
    """For an answer to who saw what."""
    counts = erased_counts(hours, since_ns, until_ns, services)
    requests, leaks = plural(counts["erased_requests"], "request"), plural(counts["erased_leaks"], "leak")
    return [f"erasure removed {requests} and {leaks} of this period, which cannot be shown"] if +counts else []
