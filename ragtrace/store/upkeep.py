"""Decides when to compact, merge, expire and sweep. Parquet is imported only once there is such work."""

import logging
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from ragtrace._util.files import stamp_of
from ragtrace.contract.errors import RagtraceError
from ragtrace.store.codec import SPANS_PER_BUCKET
from ragtrace.store.damage import DamagedBatch, DamagedSegment
from ragtrace.store.database import Database
from ragtrace.store.erased import Progress, note_progress, read_progress
from ragtrace.store.inbox import Inbox, Segment, read_segments
from ragtrace.store.incidents import IncidentBook
from ragtrace.store.layout import (
    SEGMENTS,
    DamageError,
    StoreUnavailableError,
    delete_unless_pinned,
    set_aside_files,
    sync,
)
from ragtrace.store.losses import read_losses
from ragtrace.store.orders import close_order, read_order
from ragtrace.store.retention import Removed, Retention
from ragtrace.store.set_aside import expire_set_aside, set_aside
from ragtrace.store.verdicts import VerdictIndex
from ragtrace.store.watch import DamageWatch

if TYPE_CHECKING:
    from ragtrace.store.erasure import Count

# Keeps verdicts from being written meanwhile, and gives a set for the traces that must then be judged again.
Paused = Callable[[], AbstractContextManager[set[str]]]

_COMPACT_AT_SPANS = 1 << 14
_TICK_SECONDS = 0.25
_TIDY_SECONDS = 2.0
_PAUSE_AFTER_FAILURE_SECONDS = 5.0
# Retention rewrites a segment, so it takes a slice at a time instead of running for each trace.
_AGE_CHECKS_PER_PERIOD = 20
_LONGEST_AGE_CHECK_SECONDS = 3600.0
_SIZE_CHECK_SECONDS = 2.0
_SIZE_AFTER_RETENTION = 0.9
_SIZE_PASSES = 4
_TRACES_AT_ONCE = 4096

_Result = TypeVar("_Result")

_log = logging.getLogger("ragtrace.store")


def sweep_segments(database: Database) -> None:
    """Deletes segments that were replaced, or that a crash left unfinished, once no reader has them open."""
    with database.reading() as connection:
        listed = {segment.name for segment in read_segments(connection, database.file)}
    for path in (database.file.parent / SEGMENTS).glob("*.parquet"):
        if path.name not in listed:
            delete_unless_pinned(path)


class _StoppedError(StoreUnavailableError):
    """No failure of the background thread, but one for whoever asked for the work."""


class Upkeep:
    """Merging passes over a damaged segment, of which someone may yet put back a sound copy.

    Compaction cannot pass over a batch, nor retention over a segment, so they set it aside as a repair does.
    """

    def __init__(
        self,
        root: Path,
        inbox: Inbox,
        verdicts: Callable[[], VerdictIndex | None],
        incidents: Callable[[], IncidentBook | None],
        pending_ns: int,
    ) -> None:
        self.watch = DamageWatch(inbox.database)
        inbox.on_damage = self.watch.examine
        self._incidents = incidents
        self._root = root
        self._inbox = inbox
        self._database = inbox.database
        self._verdicts = verdicts
        self._pending_ns = pending_ns
        self._working = threading.RLock()
        self._stopping = threading.Event()
        self._thread: threading.Thread | None = None
        self.removed = Removed()
        self.failures = 0

    def start(self, retention: Retention, compact_seconds: float) -> None:
        settings = (retention, compact_seconds)
        self._thread = threading.Thread(target=self._run, args=settings, name="ragtrace-store", daemon=True)
        self._thread.start()

    def stop(self) -> None:
        self._stopping.set()
        if self._thread:
            self._thread.join()

    def compact(self) -> None:
        from ragtrace.store.compaction import due_for_merge

        with self._work():
            last, reached = self._inbox.last, -1
            while reached < last:
                self._check_stop()
                reached = self._compact_inbox()
                while self._merge(due_for_merge):
                    pass

    def merge_small(self) -> None:
        from ragtrace.store.compaction import FULL_SEGMENT_SPANS

        with self._work():
            self._merge(lambda segments: [segment for segment in segments if segment.spans < FULL_SEGMENT_SPANS])

    def apply_retention(self, retention: Retention) -> Removed:
        removed = Removed()
        with self._work():
            if retention.max_age_seconds is not None:
                removed += self._expire(time.time_ns() - int(min(retention.max_age_seconds, 1e10) * 1e9))
            for _ in range(_SIZE_PASSES):
                if retention.max_bytes is None or self.size_bytes() <= retention.max_bytes:
                    break
                removed += self._shrink(retention.max_bytes)
        if removed.unread_spans:
            _log.warning("retention removed %d spans that had not been forwarded or judged", removed.unread_spans)
        return removed

    def sweep(self) -> None:
        with self._work():
            sweep_segments(self._database)

    def erase(self, path: Path, count: "Count", paused: Paused) -> None:
        """Takes an order as far as readers allow. It is gone once it is done."""
        from ragtrace.store.erasure import erase_from_indexes, erase_spans, refuse_set_aside

        with self._work():
            with self._database.reading() as connection:
                progress = read_progress(connection, path.stem)
            verdicts, incidents = self._verdicts(), self._incidents()
            if not progress.indexed:
                order = read_order(path)
                with paused() as to_judge:
                    self.compact()
                    progress = erase_spans(self._inbox, verdicts, path.stem, order, count, self._between_pieces)
                    erase_from_indexes(verdicts, incidents, progress, order.tokens)
                    to_judge |= progress.altered
                with self._database.writing() as connection:
                    note_progress(connection, path.stem, Progress(progress.receipt, indexed=True), ())
            self.sweep()
            refuse_set_aside(self._root)
            is_swept = len(list((self._root / SEGMENTS).glob("*.parquet"))) == len(self.segments())
            files = (self._database, verdicts, incidents.database if incidents else None)
            if is_swept and all(file.purge() for file in files if file):
                sync(self._root / SEGMENTS)
                close_order(path)

    def segments(self) -> tuple[Segment, ...]:
        with self._database.reading() as connection:
            return read_segments(connection, self._database.file)

    def uncompacted(self) -> tuple[int, int | None]:
        """The number of spans that only the inbox has, and when the first of them arrived."""
        with self._database.reading() as connection:
            spans, oldest = connection.execute(
                "SELECT total(spans), min(received_ns) FROM batches WHERE position > (SELECT compacted FROM state)"
            ).fetchone()
        return int(spans), oldest

    def size_bytes(self) -> int:
        index = self._verdicts()
        databases = self._database.size_bytes() + (index.size_bytes() if index else 0)
        set_aside_bytes = sum(stamp_of(file).size for file in set_aside_files(self._root))
        return databases + set_aside_bytes + sum(segment.size_bytes for segment in self.segments())

    def _compact_inbox(self) -> int:
        from ragtrace.store.compaction import compact_inbox

        reached = self._setting_aside(DamagedBatch, lambda: compact_inbox(self._root, self._database))
        self._inbox.trim()
        return reached

    def _merge(self, choose: Callable[[Sequence[Segment]], Sequence[Segment]]) -> bool:
        """False if there was nothing to merge."""
        from ragtrace.store.compaction import merge

        def attempt() -> bool:
            damaged = {part.segment.name for part in self.watch.parts() if isinstance(part, DamagedSegment)}
            chosen = choose([segment for segment in self.segments() if segment.name not in damaged])
            if len(chosen) > 1:
                merge(self._root, self._database, chosen, self._between_pieces)
                self.sweep()
            return len(chosen) > 1

        return self.watch.despite_damage(attempt)

    def _setting_aside(self, kind: type[DamagedBatch | DamagedSegment], work: Callable[[], _Result]) -> _Result:
        def attempt() -> _Result:
            for part in self.watch.parts():
                if isinstance(part, kind):
                    set_aside(self._inbox, part)
                    self.watch.note_set_aside(part)
                    if part.loss and (verdicts := self._verdicts()):
                        with self._noting_damage():
                            verdicts.coverage.note_losses([part.loss])
            return work()

        return self.watch.despite_damage(attempt)

    def _forget(self, trace_ids: list[str], numbers: dict[str, int]) -> None:
        """Spans must go in time even if what was said of them cannot, until a repair."""
        with self._noting_damage():
            if verdicts := self._verdicts():
                verdicts.replace([], trace_ids)
                verdicts.coverage.remove(trace_ids, numbers)
        with self._noting_damage():
            if trace_ids and (incidents := self._incidents()):
                incidents.forget(trace_ids)

    def _expire_losses(self, before_ns: int) -> None:
        """A loss is on record for as long as its spans would have been kept, and so are their verdicts."""
        expire_set_aside(self._root, before_ns)
        with self._database.reading() as connection:
            expired = [loss for loss in read_losses(connection) if loss.received_ns < before_ns]
        for loss in expired:
            judged: list[str] = []
            with self._noting_damage():
                judged = index.traces_of_period(loss.since_ns, loss.over_ns) if (index := self._verdicts()) else []
            for first in range(0, len(judged), _TRACES_AT_ONCE):
                some = set(judged[first : first + _TRACES_AT_ONCE])
                self._forget(list(some - self.watch.traces(some).keys()), {})
            self._forget([], {loss.id: loss.marks()[-1].last})
            with self._database.writing() as connection:
                connection.execute("DELETE FROM losses WHERE id = ?", (loss.id,))

    @contextmanager
    def _noting_damage(self) -> Iterator[None]:
        try:
            yield
        except DamageError as error:
            self.watch.tell(error)

    def _shrink(self, max_bytes: int) -> Removed:
        from ragtrace.store.compaction import arrival_after_share

        expire_set_aside(self._root, None)
        # Removing comes first when the disk is too full to compact.
        if not self.segments():
            self.compact()
        share = 1 - _SIZE_AFTER_RETENTION * max_bytes / self.size_bytes()
        if share <= 0:
            return Removed()
        before_ns = self._setting_aside(DamagedSegment, lambda: arrival_after_share(self._root, self.segments(), share))
        removed = self._expire(before_ns)
        if not removed.traces:
            self.compact()
        return removed

    def _expire(self, before_ns: int) -> Removed:
        # A trace that may still be arriving is never removed: its remaining spans would be half a request.
        before_ns = max(0, min(before_ns, time.time_ns() - self._pending_ns))
        oldest = self.uncompacted()[1]
        if oldest is not None and oldest < before_ns:
            self.compact()
        removed = Removed()
        if any(segment.first_received_ns < before_ns for segment in self.segments()):
            from ragtrace.store.compaction import expire

            removed = self._setting_aside(
                DamagedSegment,
                lambda: expire(self._root, self._database, self._forget, before_ns, self._between_pieces),
            )
            self.removed += removed
            self._inbox.trim()
            self.sweep()
        self._expire_losses(before_ns)
        return removed

    def _run(self, retention: Retention, compact_seconds: float) -> None:
        age_pause = min((retention.max_age_seconds or 0) / _AGE_CHECKS_PER_PERIOD, _LONGEST_AGE_CHECK_SECONDS)
        # Each chore fails alone: retention must still free a disk that is too full for compaction.
        chores: list[tuple[Callable[[], object], float]] = [
            (lambda: self._compact_if_due(compact_seconds), 0.0),
            (self._tidy, _TIDY_SECONDS),
        ]
        if retention.max_age_seconds is not None:
            chores.append((lambda: self.apply_retention(Retention(retention.max_age_seconds)), age_pause))
        if retention.max_bytes is not None:
            chores.append((lambda: self.apply_retention(Retention(None, retention.max_bytes)), _SIZE_CHECK_SECONDS))
        due = [0.0] * len(chores)
        while not self._stopping.wait(_TICK_SECONDS):
            for number, (chore, pause) in enumerate(chores):
                if time.monotonic() >= due[number]:
                    done = self._attempt(chore)
                    due[number] = time.monotonic() + (pause if done else _PAUSE_AFTER_FAILURE_SECONDS)

    def _attempt(self, chore: Callable[[], object]) -> bool:
        try:
            chore()
        except _StoppedError:
            return False
        except Exception as error:
            self.failures += 1
            # Only our own messages are known to quote no span.
            cause = error if isinstance(error, RagtraceError) else f"unexpected {type(error).__name__}"
            _log.error("store upkeep failed and will be tried again: %s", cause)
            return False
        return True

    def _compact_if_due(self, compact_seconds: float) -> None:
        spans, oldest = self.uncompacted()
        if spans >= _COMPACT_AT_SPANS or (oldest is not None and time.time_ns() - oldest > compact_seconds * 1e9):
            self.compact()

    def _tidy(self) -> None:
        self._inbox.trim()
        self.sweep()

    def _between_pieces(self) -> None:
        """A large rewrite takes a minute, during which the inbox must not outgrow what a reader can hold."""
        self._check_stop()
        if self.uncompacted()[0] >= SPANS_PER_BUCKET:
            self._compact_inbox()

    def _check_stop(self) -> None:
        if self._stopping.is_set():
            raise _StoppedError(f"{self._root}: is closed")

    @contextmanager
    def _work(self) -> Iterator[None]:
        with self._working:
            # Otherwise the sweep would delete the segments of a store that took this one's place.
            self._inbox.check_in_place()
            try:
                yield
            except OSError as error:
                raise StoreUnavailableError(f"{self._root / SEGMENTS}: {error.strerror or error}") from None
