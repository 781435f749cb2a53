"""Gates requests as they complete, from the store and so off the ingest path."""

import threading
import time
from collections import ChainMap
from collections.abc import Callable, Collection, Generator, Iterator, Mapping
from contextlib import contextmanager
from itertools import islice

from ragtrace.access.history import NEVER
from ragtrace.collector.backfill import Backfill
from ragtrace.collector.judging import Judge
from ragtrace.collector.keys import KEYS
from ragtrace.collector.monitoring import GateMetrics, Health
from ragtrace.collector.recording import Recording, Standpoint
from ragtrace.collector.rejudging import (
    Period,
    changed_periods,
    changes_all,
    log_marks,
    logged_periods,
    outdated_periods,
)
from ragtrace.collector.reloading import Loaded, Reloader
from ragtrace.collector.settings import Settings
from ragtrace.collector.verdicts import VerdictWriter
from ragtrace.contract.errors import RagtraceError
from ragtrace.store import Cursor, Delivery, Store
from ragtrace.store.codec import by_trace, slot_of
from ragtrace.traces.coverage import marks_of

_BATCH_SPANS = 16_384
_BATCH_TRACES = 4096
# A gate that is behind reads this far ahead, so that a trace whose spans are spread over many batches is judged once.
_ROUND_SPANS = 1 << 18

_LONGEST_LAG_SECONDS = 60
# A busy collector is always some batches behind, so a reader waits this long for those that came before it asked.
_PATIENCE_SECONDS = 0.3


class _Round:
    """The traces of some batches, each with its latest arrival. Once all are judged, the cursor may pass them."""

    def __init__(self) -> None:
        self.arrivals: dict[str, int] = {}
        self.spans = 0
        self.position: int | None = None
        self.read_up_to_ns: int | None = None  # None while it is still being read


class LiveGate:
    """For one thread. Every part of `step` can be repeated after a failure.

    `on_suspicion` is called for a would-be leak that newer permissions may clear.
    """

    def __init__(
        self,
        store: Store,
        cursor: Cursor,
        reloader: Reloader,
        on_suspicion: Callable[[], None],
        writer: VerdictWriter,
        settings: Settings,
        metrics: GateMetrics,
        health: Health,
    ) -> None:
        self._store = store
        self._cursor = cursor
        self._reloader = reloader
        self._writer = writer
        self._health = health
        self._pending_ns = int(settings.pending_time * 1e9)
        self._wait_ns = int(settings.permissions_wait * 1e9)
        self._window_ns = int(settings.rejudge_window * 1e9)
        self._stepping = threading.Lock()
        self._turn = threading.Lock()
        self._backfill = Backfill(store)
        self._recording = recording = Recording(store, writer, on_suspicion, health)
        self._judge = Judge(store, recording, reloader)
        self._delivery: Delivery | None = None
        self._round = _Round()
        # None at first: the manifest may have changed while no collector ran.
        self._loaded: Loaded | None = None
        self._rejudging: Generator[bool, None, None] | None = None
        self._rejudges_again = False
        # The traces that changed permissions touch, and how far the access log had been read when the last was added.
        self._touched: dict[str, None] = {}
        self._log_marks = store.verdicts.marks()
        self._has_new_marks = False
        self._judged_up_to_ns = 0
        self._judged_meanwhile: set[str] = set()
        # After a restart, exporters get the whole time again to retry.
        self._began_ns = time.time_ns()
        recording.deadlines |= dict.fromkeys(writer.pending_traces(), self._began_ns + self._pending_ns)
        recording.arrivals |= dict.fromkeys(recording.deadlines, self._began_ns)
        self._checked_ns = 0
        # If the store holds older spans than were judged, a gap before this time may be none.
        self._unread_before_ns = 0
        deferred = self._judge.deferred
        metrics.pending.set_function(lambda: len(recording.deadlines.copy() | recording.arrivals | deferred))
        metrics.backlog.set_function(lambda: cursor.backlog() + len(deferred))
        metrics.deferred.set_function(deferred.__len__)
        metrics.lag.set_function(self.lag_seconds)

    def step(self) -> bool:
        # A pause that waits holds the turn, so that a busy gate cannot keep it out.
        with self._turn:
            pass
        with self._stepping:
            return self._step()

    @contextmanager
    def paused(self) -> Iterator[set[str]]:
        """For an erasure, from another thread. The traces that are put in the set are judged again."""
        changed: set[str] = set()
        with self._turn, self._stepping:
            self._judge.forget_spans()
            if self._rejudging:
                # Its snapshot would bring the erased back, and keeps their segments on disk.
                self._stop_rejudging()
                self._rejudging = self._rejudge()
            yield changed
            self._touched |= dict.fromkeys(changed)

    def has_judged(self, time_ns: int) -> bool:
        """Whether all that was received before that time has its verdict. Any thread may ask."""
        settled = self._loaded is self._reloader.current and self._rejudging is None and not self._touched
        is_read = self._judged_up_to_ns >= time_ns or not self._cursor.backlog()
        return settled and is_read and all(since_ns >= time_ns for since_ns in self._judge.deferred.copy().values())

    def lag_seconds(self) -> float:
        """For how long the oldest spans that are not judged have waited. Any thread may ask."""
        unread = [self._judged_up_to_ns or self._began_ns] if self._cursor.backlog() else []
        waiting = [*unread, *self._judge.deferred.copy().values()]
        return max(0, time.time_ns() - min(waiting)) / 1e9 if waiting else 0

    def check_lag(self) -> None:
        """A step for another thread, so that it also tells of a gate that stands still."""
        if self.lag_seconds() > _LONGEST_LAG_SECONDS:
            raise RagtraceError(
                f"some spans have waited over {_LONGEST_LAG_SECONDS} s for their verdict. Either more arrive than can "
                "be judged, or a custom rule is slow; ragtrace_gating_deferred_traces is then above 0."
            )

    def close(self) -> None:
        self._stop_rejudging()
        self._judge.close()

    def _step(self) -> bool:
        # In this order, so that `loaded` is no older than that look at the files.
        self._checked_ns, loaded = self._reloader.checked_ns, self._reloader.current
        if loaded is not self._loaded:
            self._take_up(loaded)
        has_more = self._judge_arrived()
        # A deadline counts only once everything that arrived before it has been read.
        read_up_to, deferred = self._judged_up_to_ns, self._judge.deferred
        overdue = [
            it for it, deadline in self._recording.deadlines.items() if deadline <= read_up_to and it not in deferred
        ]
        self._judge_afresh(overdue[:_BATCH_TRACES], {})
        has_more |= self._judge_touched(loaded)
        has_more |= self._judge.catch_up(self._standpoint(self._recording.deadlines))
        # Under a wrong key, every old failure would be of an unknown cause for good.
        has_more |= KEYS not in self._health.failing and self._backfill.step(loaded)
        if not self._rejudging and read_up_to >= self._began_ns + self._pending_ns:
            self._writer.settle(loaded.gate, read_up_to - self._pending_ns, self._unread_before_ns)
        return self._rejudge_some() or has_more or len(overdue) > _BATCH_TRACES

    def _judge_arrived(self) -> bool:
        """Returns whether anything had arrived."""
        current = self._round
        if current.read_up_to_ns is None:
            self._read_round(current)
        arrivals = dict(islice(current.arrivals.items(), _BATCH_TRACES))
        self._recording.arrivals |= arrivals
        self._judge_afresh(arrivals, {trace_id: time_ns + self._pending_ns for trace_id, time_ns in arrivals.items()})
        for trace_id in arrivals:
            del current.arrivals[trace_id]
        if not current.arrivals:
            if current.position is not None:
                self._cursor.commit(current.position)
            self._judged_up_to_ns, self._round = current.read_up_to_ns or 0, _Round()
        return current.position is not None

    def _read_round(self, current: _Round) -> None:
        began_ns = read_up_to = time.time_ns()
        while delivery := self._delivery or self._cursor.read(_BATCH_SPANS):
            self._delivery = delivery
            self._recording.note(marks_of(span for span in delivery.spans if self._judge.is_large(span.trace_id)))
            current.arrivals |= dict.fromkeys([span.trace_id for span in delivery.spans], delivery.received_ns)
            current.position, current.spans = delivery.position, current.spans + len(delivery.spans)
            self._delivery = None
            if current.spans >= _ROUND_SPANS or delivery.received_ns > began_ns:
                read_up_to = delivery.received_ns
                break
        if len(current.arrivals) > _BATCH_TRACES:
            # In the store's order, each step reads a stretch of every segment and not the whole of it.
            current.arrivals = {
                trace_id: current.arrivals[trace_id] for trace_id in sorted(current.arrivals, key=slot_of)
            }
        current.read_up_to_ns = read_up_to

    def _take_up(self, loaded: Loaded) -> None:
        old, periods = self._loaded, [*logged_periods(loaded, self._log_marks)]
        if old is None or changes_all(old, loaded):
            # One that is under way goes on to its end, or a steady stream of changes would let none finish.
            self._rejudges_again = self._rejudging is not None
            self._rejudging = self._rejudging or self._rejudge()
            self._touched |= dict.fromkeys(self._judge.running_in([Period(0, NEVER)]))
        else:
            periods += changed_periods(old, loaded)
        if old is None:
            periods += outdated_periods(loaded, self._store.verdicts)
        for period in periods:
            self._touched |= dict.fromkeys(self._store.verdicts.traces_of_period(*period))
        self._touched |= dict.fromkeys(self._judge.running_in(periods))
        self._log_marks, self._has_new_marks, self._loaded = log_marks(loaded), True, loaded

    def _judge_touched(self, loaded: Loaded) -> bool:
        """Also ends the waits that are over. Returns whether there are more."""
        # A trace that waits for a log is among the touched once the log reaches it.
        over_ns = max(time.time_ns() - self._wait_ns, 0 if loaded.gate.manifests.logs else self._checked_ns)
        arrivals, deferred = self._recording.arrivals, self._judge.deferred
        over = [it for it, arrived_ns in arrivals.items() if arrived_ns < over_ns and it not in deferred]
        self._touched |= dict.fromkeys(over)
        for trace_id in over:
            del arrivals[trace_id]
        trace_ids = list(islice(self._touched, _BATCH_TRACES))
        self._judge_afresh(trace_ids, self._recording.deadlines)
        for trace_id in trace_ids:
            del self._touched[trace_id]
        if self._has_new_marks and not self._touched:
            self._store.verdicts.mark(self._log_marks)
            self._has_new_marks = False
        return bool(self._touched)

    def _standpoint(self, deadlines: Mapping[str, int]) -> Standpoint:
        loaded = self._loaded or self._reloader.current
        return Standpoint(loaded, self._checked_ns, deadlines, self._recording.arrivals, time.time_ns())

    def _judge_afresh(self, trace_ids: Collection[str], deadlines: Mapping[str, int]) -> None:
        if trace_ids:
            self._judge.judge_stored(self._standpoint(deadlines), trace_ids)
        if self._rejudging:
            self._judged_meanwhile.update(trace_ids)

    def _stop_rejudging(self) -> None:
        if self._rejudging:
            self._rejudging.close()
        self._rejudging = None
        self._judged_meanwhile.clear()

    def _rejudge_some(self) -> bool:
        try:
            if self._rejudging and next(self._rejudging, False):
                return True
        except Exception:
            self._stop_rejudging()
            self._rejudging = self._rejudge()  # so that the next step starts over
            raise
        self._stop_rejudging()
        if self._rejudges_again:
            self._rejudging, self._rejudges_again = self._rejudge(), False
        return self._rejudging is not None

    def _rejudge(self) -> Generator[bool, None, None]:
        """Pauses after each bucket, so that new requests are not kept waiting."""
        with self._store.reader() as reader:
            # What has only just come is judged as new, and so gets its wait for the permissions.
            opened_ns = time.time_ns()
            while self._judged_up_to_ns < opened_ns:
                yield True
            arriving = dict.fromkeys(reader.arriving(), time.time_ns() + self._pending_ns)
            since = max(0, time.time_ns() - self._window_ns)
            self._unread_before_ns = since if reader.snapshot.first_received_ns() < since else 0
            self._recording.note(marks_of(reader.snapshot.removed))
            for spans in reader.received_since(since):
                # The snapshot must not overrule a verdict that was reached with later spans.
                traces = by_trace(span for span in spans if span.trace_id not in self._judged_meanwhile)
                self._judge.judge(self._standpoint(ChainMap(self._recording.deadlines, arriving)), traces)
                yield True


class GatingProgress:
    def __init__(self, store: Store, live: LiveGate, rejudge_window: float) -> None:
        self._store = store
        self._live = live
        judged_from = store.verdicts.judged_from_ns
        if judged_from is None:
            judged_from = store.verdicts.judged_from_ns = max(0, time.time_ns() - int(rejudge_window * 1e9))
        self._gap_until: int | None = judged_from

    def is_behind(self) -> bool:
        asked_ns, deadline = time.time_ns(), time.monotonic() + _PATIENCE_SECONDS
        while not self._live.has_judged(asked_ns):
            if time.monotonic() > deadline:
                return True
            time.sleep(0.02)
        return False

    def unjudged_before(self) -> int | None:
        """When live gating began, as long as the store holds spans from before then."""
        if gap_until := self._gap_until:
            with self._store.reader() as reader:
                if reader.snapshot.first_received_ns() >= gap_until:
                    self._gap_until = None
        return self._gap_until
