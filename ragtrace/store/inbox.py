"""The inbox: batches are committed to SQLite before anyone is told so, and kept until every cursor has passed them."""

import sqlite3
import threading
import time
import zlib
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import msgspec

from ragtrace.contract.errors import InputError, RagtraceError
from ragtrace.store.checksums import AlteredError, SummedTable, has_table
from ragtrace.store.codec import pack_batch, unpack_batch
from ragtrace.store.database import Database
from ragtrace.store.high_water import HighWaterMark
from ragtrace.store.layout import DamageError, StoreUnavailableError, set_aside_files
from ragtrace.store.losses import read_losses
from ragtrace.traces.span import Span

# One database, so that one transaction changes batches, segments and cursors together.
SCHEMA = (
    # `last` and `compacted` are batch positions: spans up to `compacted` are read from segments, later ones from here.
    """CREATE TABLE IF NOT EXISTS state (
        id INTEGER PRIMARY KEY, last INTEGER NOT NULL, compacted INTEGER NOT NULL, pending_ns INTEGER NOT NULL)""",
    "INSERT OR IGNORE INTO state VALUES (1, 0, 0, 0)",
    # A batch with `only_for` is a message to that cursor, and no part of the stored traces.
    """CREATE TABLE IF NOT EXISTS batches (
        position INTEGER PRIMARY KEY, received_ns INTEGER NOT NULL, spans INTEGER NOT NULL, only_for TEXT,
        payload BLOB NOT NULL)""",
    """CREATE TABLE IF NOT EXISTS arrivals (
        position INTEGER PRIMARY KEY, received_ns INTEGER NOT NULL, trace_ids TEXT NOT NULL)""",
    "CREATE TABLE IF NOT EXISTS segments (name TEXT PRIMARY KEY, description TEXT NOT NULL)",
    "CREATE TABLE IF NOT EXISTS cursors (name TEXT PRIMARY KEY, position INTEGER NOT NULL)",
    # Of what `batches` and `arrivals` say of a batch, until it is compacted. Its payload has a checksum of its own.
    "CREATE TABLE IF NOT EXISTS batch_checksums (position INTEGER PRIMARY KEY, crc INTEGER NOT NULL)",
)
# `last` changes with every batch, and is checked against them instead.
STATE = SummedTable("state", "compacted, pending_ns")
SEGMENT_LIST = SummedTable("segments", "name, description")
CURSORS = SummedTable("cursors", "name, position")


class RowGroup(msgspec.Struct, frozen=True, array_like=True, gc=False):
    first_slot: int
    last_slot: int
    traces: int


class Segment(msgspec.Struct, frozen=True, omit_defaults=True):
    """Kept apart from the file, so that a damaged file cannot vouch for itself. The starts are those of its traces."""

    name: str
    size_bytes: int
    footer_crc: int
    spans: int
    first_received_ns: int
    last_received_ns: int
    first_start_ns: int
    last_start_ns: int
    groups: tuple[RowGroup, ...]
    # Earlier releases kept neither of these.
    file_crc: int | None = None
    last_span_ns: int | None = None
    skipped: tuple[int, ...] = ()  # the row groups that a reader of what is whole passes over

    def latest_span_ns(self) -> int:
        """None of its spans started later."""
        return max(self.last_start_ns, self.last_received_ns if self.last_span_ns is None else self.last_span_ns)


@dataclass(frozen=True, slots=True)
class InboxBatch:
    position: int
    received_ns: int
    spans: int
    payload: bytes
    trace_ids: str
    is_altered: bool = False  # the fields beside the payload do not match their checksum

    def unpack(self, file: Path) -> list[Span]:
        if not self.is_altered:
            with suppress(InputError):
                return unpack_batch(self.payload, file, self.position)
        raise self.damage(file)

    def encoded(self, file: Path) -> bytes:
        """Its spans, as one MessagePack array."""
        import zstandard

        if not self.is_altered:
            with suppress(zstandard.ZstdError, MemoryError, TypeError):
                return zstandard.ZstdDecompressor().decompress(self.payload)
        raise self.damage(file)

    def damage(self, file: Path) -> DamageError:
        return DamageError(file, f"batch {self.position}", "is damaged")


def last_position(connection: sqlite3.Connection) -> int:
    """A young database has even its tables only in the log."""
    if not connection.execute("SELECT 1 FROM sqlite_master").fetchall():
        return 0
    return int(connection.execute("SELECT last FROM state").fetchone()[0])


def read_segments(connection: sqlite3.Connection, file: Path) -> tuple[Segment, ...]:
    """Oldest first."""
    SEGMENT_LIST.check(connection)
    rows = connection.execute("SELECT description FROM segments").fetchall()
    try:
        segments = [msgspec.json.decode(description, type=Segment) for (description,) in rows]
    except msgspec.DecodeError:
        raise DamageError(file, "list of segments", "is damaged") from None
    return tuple(sorted(segments, key=lambda segment: (segment.last_received_ns, segment.name)))


def swap_segments(connection: sqlite3.Connection, old: Iterable[Segment], new: Iterable[Segment]) -> None:
    for segment in old:
        if not connection.execute("DELETE FROM segments WHERE name = ?", (segment.name,)).rowcount:
            raise AlteredError("the index of its segments lacks one")
    rows = [(segment.name, msgspec.json.encode(segment).decode()) for segment in new]
    connection.executemany("INSERT INTO segments VALUES (?, ?)", rows)


def read_uncompacted(
    connection: sqlite3.Connection, file: Path, max_spans: int | None = None
) -> tuple[tuple[InboxBatch, ...], int]:
    """The batches that no segment holds yet, and the last position that they cover."""
    STATE.check(connection)
    position, last = connection.execute("SELECT compacted, last FROM state").fetchone()
    kept = "SELECT crc FROM batch_checksums WHERE position = batches.position"
    rows = connection.execute(
        f"""SELECT position, batches.received_ns, spans, CAST(only_for AS BLOB), CAST(trace_ids AS BLOB),
        CAST(payload AS BLOB), ({kept if has_table(connection, "batch_checksums") else "NULL"})
        FROM batches LEFT JOIN arrivals USING (position) WHERE position > ? ORDER BY position""",
        (position,),
    )
    batches, spans, is_cut = [], 0, False
    for number, received_ns, count, only_for, trace_ids, payload, crc in rows:
        if is_cut := number != position + 1:
            break
        position = number
        is_unlisted = only_for is None and trace_ids is None
        if is_unlisted or crc not in (None, _checksum(number, received_ns, count, only_for, trace_ids)):
            batches.append(InboxBatch(number, 0, 0, payload, "", is_altered=True))
        elif only_for is None:
            batches.append(InboxBatch(number, received_ns, count, payload, trace_ids.decode(errors="replace")))
            spans += count
        if max_spans is not None and spans >= max_spans:
            last = position
            break
    rows.close()
    if is_cut or position != last:
        raise DamageError(file, f"batch {position + 1}", "is missing")
    return tuple(batches), position


def read_passed_on(connection: sqlite3.Connection) -> Iterator[InboxBatch]:
    """The batches that are kept for cursors only: those that are compacted, and messages."""
    query = """SELECT position, received_ns, spans, CAST(payload AS BLOB) FROM batches
        WHERE only_for IS NOT NULL OR position <= (SELECT compacted FROM state)"""
    return (InboxBatch(position, at, spans, payload, "") for position, at, spans, payload in connection.execute(query))


def replace_batch(connection: sqlite3.Connection, batch: InboxBatch) -> None:
    for table in ("batches", "arrivals", "batch_checksums"):
        connection.execute(f"DELETE FROM {table} WHERE position = ?", (batch.position,))
    _insert_batch(connection, batch, None)


def _insert_batch(connection: sqlite3.Connection, batch: InboxBatch, only_for: str | None) -> None:
    head = (batch.position, batch.received_ns, batch.spans)
    connection.execute("INSERT INTO batches VALUES (?, ?, ?, ?, ?)", (*head, only_for, batch.payload))
    if only_for is None:
        connection.execute("INSERT INTO arrivals VALUES (?, ?, ?)", (*head[:2], batch.trace_ids))
    texts = (None, batch.trace_ids.encode()) if only_for is None else (only_for.encode(), None)
    connection.execute("INSERT INTO batch_checksums VALUES (?, ?)", (batch.position, _checksum(*head, *texts)))


def _checksum(position: int, received_ns: int, spans: int, only_for: bytes | None, trace_ids: bytes | None) -> int:
    return zlib.crc32(trace_ids or b"", zlib.crc32(repr((position, received_ns, spans, only_for)).encode()))


@dataclass(slots=True)
class _Write:
    spans: int
    payload: bytes
    trace_ids: str
    only_for: str | None
    taken: bool = False
    failure: str | None = "the write was interrupted"


def _raise(error: DamageError) -> None:
    raise error


class Inbox:
    def __init__(self, database: Database) -> None:
        self.database = database
        self._waiting: deque[_Write] = deque()
        self._committing = threading.Lock()
        self._grown = threading.Condition()
        # Told of a damaged batch that a cursor passes over. The writer sets it.
        self.on_damage: Callable[[DamageError], None] = _raise
        root = database.file.parent
        with database.reading() as connection:
            self.last = last_position(connection)
            is_repaired = bool(read_losses(connection) or set_aside_files(root))
        self._mark = HighWaterMark(root, self.last, is_repaired)

    def mark_as_repaired(self) -> None:
        self._mark.mark_as_repaired()

    def close(self) -> None:
        self._mark.close()

    def check_in_place(self) -> None:
        self.database.check_in_place()
        self._mark.check()

    def append(self, spans: Sequence[Span], only_for: str | None = None) -> None:
        if not spans:
            return
        payload = pack_batch(list(spans))
        write = _Write(len(spans), payload, " ".join({span.trace_id for span in spans}), only_for)
        self._waiting.append(write)
        # Group commit: whoever gets the lock also commits all that queued up during the previous fsync.
        with self._committing:
            if not write.taken:
                self._commit([self._waiting.popleft() for _ in range(len(self._waiting))])
        if write.failure is not None:
            raise StoreUnavailableError(write.failure)

    def wait_beyond(self, position: int, timeout: float) -> bool:
        with self._grown:
            return self._grown.wait_for(lambda: self.last > position, timeout)

    def trim(self) -> None:
        """Forgets the batches that compaction and every cursor are done with, and arrivals past the pending time."""
        with self.database.writing() as connection:
            STATE.check(connection)
            connection.execute("DELETE FROM batch_checksums WHERE position <= (SELECT compacted FROM state)")
            connection.execute(
                """DELETE FROM batches WHERE position <= (SELECT min(position) FROM (
                    SELECT compacted AS position FROM state UNION SELECT position FROM cursors))"""
            )
            connection.execute(
                """DELETE FROM arrivals WHERE position <= (SELECT compacted FROM state)
                AND received_ns < ? - (SELECT pending_ns FROM state)""",
                (time.time_ns(),),
            )

    def _commit(self, writes: list[_Write]) -> None:
        for write in writes:
            write.taken = True
        failure = None
        try:
            self._mark.check()
            last = self._insert(writes)
            self.database.check_in_place()
            if any(write.only_for is None for write in writes):
                self._mark.raise_to(last)
        except RagtraceError as error:
            failure = str(error)
        else:
            with self._grown:
                self.last = last
                self._grown.notify_all()
        for write in writes:
            write.failure = failure

    def _insert(self, writes: list[_Write]) -> int:
        with self.database.writing() as connection:
            now = time.time_ns()
            position: int = connection.execute("SELECT last FROM state").fetchone()[0]
            for write in writes:
                position += 1
                batch = InboxBatch(position, now, write.spans, write.payload, write.trace_ids)
                _insert_batch(connection, batch, write.only_for)
            connection.execute("UPDATE state SET last = ?", (position,))
        return position


@dataclass(frozen=True, slots=True)
class Delivery:
    """`position` and `received_ns` are those of its last batch."""

    spans: list[Span]
    position: int
    received_ns: int


class Cursor:
    """A durable place in the stream of batches, for one reading thread.

    Delivers at least once: after a restart, reading goes on after the last commit.
    """

    def __init__(self, inbox: Inbox, name: str) -> None:
        self._inbox = inbox
        self._name = name
        with inbox.database.writing() as connection:
            CURSORS.check(connection)
            connection.execute("INSERT OR IGNORE INTO cursors SELECT ?, last FROM state", (name,))
            self._read: int = connection.execute("SELECT position FROM cursors WHERE name = ?", (name,)).fetchone()[0]

    def read(self, max_spans: int = 2048, timeout: float = 0.0) -> Delivery | None:
        """Whole batches after the previous read, at least one. Waits up to `timeout` seconds for one."""
        deadline = time.monotonic() + timeout
        while self._inbox.wait_beyond(self._read, max(0.0, deadline - time.monotonic())):
            if delivery := self._next(max_spans):
                return delivery
        return None

    def commit(self, position: int) -> None:
        """Everything up to this delivery's position is dealt with."""
        with self._inbox.database.writing() as connection:
            connection.execute("UPDATE cursors SET position = max(position, ?) WHERE name = ?", (position, self._name))

    def put(self, spans: Sequence[Span]) -> None:
        """Queues spans, durably, for this cursor alone. They do not become part of the stored traces."""
        self._inbox.append(spans, only_for=self._name)

    def backlog(self) -> int:
        """How many spans lie after the last commit."""
        with self._inbox.database.reading() as connection:
            query = """SELECT total(spans) FROM batches WHERE coalesce(only_for, ?1) = ?1
                AND position > (SELECT position FROM cursors WHERE name = ?1)"""
            return int(connection.execute(query, (self._name,)).fetchone()[0])

    def _next(self, max_spans: int) -> Delivery | None:
        database, taken, total = self._inbox.database, [], 0
        with database.reading() as connection:
            last = connection.execute("SELECT last FROM state").fetchone()[0]
            rows = connection.execute(
                """SELECT position, received_ns, spans, payload FROM batches
                WHERE position > ?2 AND coalesce(only_for, ?1) = ?1 ORDER BY position""",
                (self._name, self._read),
            )
            for position, received_ns, count, payload in rows:
                total += count
                if total > max_spans and total > count:
                    break
                taken.append(InboxBatch(position, received_ns, count, payload, ""))
            rows.close()
        if not taken:
            self._read = last
            return None
        spans = []
        for batch in taken:
            try:
                spans += batch.unpack(database.file)
            except DamageError as error:
                self._inbox.on_damage(error)
        self._read = taken[-1].position
        return Delivery(spans, self._read, taken[-1].received_ns)
