"""The one writer of a store."""

import os
import threading
from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager, ExitStack, closing, nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Self

from ragtrace.contract.errors import InputError, RagtraceError
from ragtrace.store import layout
from ragtrace.store.catalog import prepare_to_write
from ragtrace.store.database import Database, clamp
from ragtrace.store.inbox import Cursor, Inbox
from ragtrace.store.incidents import IncidentBook
from ragtrace.store.layout import lock_writer
from ragtrace.store.orders import orders_in
from ragtrace.store.reader import StoreReader
from ragtrace.store.retention import Removed, Retention
from ragtrace.store.snapshot import pinned_snapshot
from ragtrace.store.upkeep import Paused, Upkeep
from ragtrace.store.verdicts import VerdictIndex
from ragtrace.traces.span import Span

if TYPE_CHECKING:
    from ragtrace.store.erasure import Count

_KEEP_EVERYTHING = Retention()


@dataclass(frozen=True, slots=True)
class StoreStats:
    """The last four are since the store was opened. `damage` has a message for each damaged part that it met."""

    size_bytes: int
    inbox_spans: int
    segments: int
    segment_spans: int
    removed_traces: int
    removed_unread_spans: int
    maintenance_failures: int
    damage: tuple[str, ...] = ()


class Store:
    """Opens or creates a store. Thread-safe.

    With `background`, a thread applies `retention`, and compacts the inbox when it is large or `compact_seconds` old.
    A store that lacks a segment or part of one is refused, unless `despite_damage`. Once open, it goes on regardless.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        *,
        pending_seconds: float = 30,
        compact_seconds: float = 60,
        retention: Retention = _KEEP_EVERYTHING,
        background: bool = True,
        despite_damage: bool = False,
    ) -> None:
        self.path = Path(path)
        self._index: VerdictIndex | None = None
        self._incidents: IncidentBook | None = None
        self._opening_index = threading.Lock()
        pending_ns = clamp(int(pending_seconds * 1e9))
        with ExitStack() as opened:
            try:
                self._inbox = opened.enter_context(closing(Inbox(self._open(opened, despite_damage))))
            except OSError as error:
                raise InputError(error.filename or path, "", error.strerror or "cannot be opened") from None
            with self._inbox.database.writing() as connection:
                connection.execute("UPDATE state SET pending_ns = ?", (pending_ns,))
            opened.callback(lambda: self._index.close() if self._index else None)
            opened.callback(lambda: self._incidents.close() if self._incidents else None)
            if (self.path / layout.VERDICTS).exists():
                self._index = VerdictIndex(self.path / layout.VERDICTS)
            self._upkeep = Upkeep(self.path, self._inbox, lambda: self._index, self._existing_book, pending_ns)
            with self.reader():
                pass  # so that a missing segment is known from the start
            self._upkeep.sweep()
            self._resources = opened.pop_all()
        if background:
            self._upkeep.start(retention, compact_seconds)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._upkeep.stop()
        # Housekeeping that the next start would do as well; a full disk must not keep the store open.
        with self._resources, suppress(RagtraceError):
            with self._inbox.database.writing() as connection:
                connection.execute("UPDATE state SET pending_ns = 0")
            self._inbox.trim()
            self._upkeep.sweep()

    def append(self, spans: Sequence[Span]) -> None:
        """Returns once the spans are on disk. Raises StoreUnavailableError or UnstorableSpanError."""
        self._inbox.append(spans)

    def check_in_place(self) -> None:
        """Raises StoreUnavailableError if the store's files were deleted or replaced since it was opened."""
        self._inbox.check_in_place()

    def traces(self, trace_ids: Iterable[str]) -> dict[str, list[Span]]:
        """Whole traces, as of now. One call for many traces costs far less than a call for each."""
        return self._upkeep.watch.traces(trace_ids)

    def reader(self) -> AbstractContextManager[StoreReader]:
        """Like `traces`, it passes over the damage that `stats` lists."""
        return self._upkeep.watch.reader()

    def replacements(self) -> int:
        """Rises when another file takes the place of a damaged segment: what was passed over may then be whole."""
        return self._upkeep.watch.replacements()

    def cursor(self, name: str) -> Cursor:
        """Goes on from its last commit. A new one starts with the next batch."""
        return Cursor(self._inbox, name)

    def drop_cursor(self, name: str) -> None:
        """Stops keeping batches for a cursor, if there is one of that name."""
        with self._inbox.database.writing() as connection:
            connection.execute("DELETE FROM cursors WHERE name = ?", (name,))

    @property
    def verdicts(self) -> VerdictIndex:
        """Made on first use."""
        with self._opening_index:
            if self._index is None:
                self._index = VerdictIndex(self.path / layout.VERDICTS)
            return self._index

    @property
    def incidents(self) -> IncidentBook:
        """Made on first use."""
        with self._opening_index:
            if self._incidents is None:
                self._incidents = IncidentBook(self.path / layout.INCIDENTS)
            return self._incidents

    def compact(self, *, merge: bool = False) -> None:
        """Moves everything appended so far into segments. With `merge`, the small segments then become one."""
        self._upkeep.compact()
        if merge:
            self._upkeep.merge_small()

    def apply_retention(self, retention: Retention) -> Removed:
        return self._upkeep.apply_retention(retention)

    def erase(self, count: "Count", paused: Paused = lambda: nullcontext(set())) -> None:
        """Works on every order to erase that lies in the store."""
        for order in orders_in(self.path):
            self._upkeep.erase(order, count, paused)

    def stats(self) -> StoreStats:
        upkeep = self._upkeep
        segments = upkeep.segments()
        return StoreStats(
            size_bytes=upkeep.size_bytes(),
            inbox_spans=upkeep.uncompacted()[0],
            segments=len(segments),
            segment_spans=sum(segment.spans for segment in segments),
            removed_traces=upkeep.removed.traces,
            removed_unread_spans=upkeep.removed.unread_spans,
            maintenance_failures=upkeep.failures,
            damage=upkeep.watch.messages(),
        )

    def _existing_book(self) -> IncidentBook | None:
        return self.incidents if (self.path / layout.INCIDENTS).exists() else None

    def _open(self, opened: ExitStack, despite_damage: bool) -> Database:
        root = self.path
        if root.exists() and not root.is_dir():
            raise InputError(root, "", "is a file. A store is a folder.")
        root.mkdir(parents=True, exist_ok=True)
        is_new = not (root / layout.MARKER).exists()
        if is_new:
            layout.check_unused(root)
        else:
            layout.read_marker(root)
        opened.enter_context(lock_writer(root))
        (root / layout.SEGMENTS).mkdir(exist_ok=True)
        if not is_new:
            # An incomplete store is refused untouched: its log may yet be put back, and its unlisted segments read.
            with pinned_snapshot(root) if despite_damage else StoreReader(root):
                pass
        database = opened.enter_context(closing(Database(root / layout.INBOX, read_only=False)))
        prepare_to_write(database)
        return database
