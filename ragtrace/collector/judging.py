"""Turns whole traces into stored verdicts, so that none of them can hold up the others.

The built-in rules take time in proportion to a trace, so they run at once unless the trace is large. Nothing tells
how long a custom rule will take. Large traces and custom rules therefore each have a lane, and a trace whose verdict
is left to a lane is *deferred*. It has a pending row meanwhile, by which the next collector would find it.
"""

import time
from collections.abc import Collection, Iterable, Mapping
from concurrent.futures import Future
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

from ragtrace.collector.lanes import Lane
from ragtrace.collector.recording import Recording, Result, Standpoint, judge_apart, row_for
from ragtrace.collector.rejudging import Period
from ragtrace.collector.reloading import Reloader
from ragtrace.contract.verdicts import Verdict
from ragtrace.gates.engine import Gate
from ragtrace.store import RequestRow, Store
from ragtrace.traces.coverage import marks_of
from ragtrace.traces.span import Span

Traces = Mapping[str, list[Span]]

# Either takes some tens of milliseconds to judge.
_LARGE_SPANS, _LARGE_ITEMS = 1000, 50_000
_LARGE_AT_ONCE, _SMALL_AT_ONCE = 16, 1024
_MOST_REMEMBERED = 4096
_LARGE_THREADS, _RULE_THREADS = 2, 4
# A trace that keeps growing is judged again only after a rest this many times as long as its last judging.
_REST_FACTOR, _LONGEST_REST_SECONDS = 10, 30.0


@dataclass(slots=True)
class _Task:
    """One trace in a lane. It `is_outdated` once there are newer spans or permissions for it."""

    spans: list[Span]
    standpoint: Standpoint
    future: Future[tuple[Result, float]]
    is_outdated: bool = False


class _Large(NamedTuple):
    pending_row: RequestRow
    rests_until: float = 0


class Judge:
    """For the gating thread, though any may ask for `deferred`. Every method can be repeated after a failure."""

    def __init__(self, store: Store, recording: Recording, reloader: Reloader) -> None:
        self._store = store
        self._recording = recording
        self._reloader = reloader
        # Since when each deferred trace has waited.
        self.deferred: dict[str, int] = {}
        # Traces that have been found large. Not even their spans are read until it is their turn.
        self._large: dict[str, _Large] = {}
        # For each lane: the traces that wait to be read and started, and those that have been.
        self._large_due: dict[str, None] = {}
        self._large_tasks: dict[str, _Task] = {}
        self._large_lane: Lane[tuple[Result, float]] = Lane("large-traces", _LARGE_THREADS)
        self._rules_due: dict[str, None] = {}
        self._rule_tasks: dict[str, _Task] = {}
        self._rule_lane: Lane[tuple[Result, float]] = Lane("custom-rules", _RULE_THREADS)

    def close(self) -> None:
        self._large_lane.close()
        self._rule_lane.close()

    def is_large(self, trace_id: str) -> bool:
        return trace_id in self._large

    def judge_stored(self, standpoint: Standpoint, trace_ids: Collection[str]) -> None:
        self._defer_large(standpoint, [trace_id for trace_id in trace_ids if trace_id in self._large])
        self.judge(standpoint, self._read([trace_id for trace_id in trace_ids if trace_id not in self._large]))

    def judge(self, standpoint: Standpoint, traces: Traces) -> None:
        large = {trace_id: spans for trace_id, spans in traces.items() if _is_large(spans)}
        self._recording.note(marks_of(span for spans in large.values() for span in spans))
        for trace_id, spans in large.items():
            self._large.setdefault(trace_id, _Large(row_for(spans, Verdict.PENDING)))
        self._defer_large(standpoint, large)
        small = {trace_id: spans for trace_id, spans in traces.items() if trace_id not in large}
        self._outdate(small)
        for trace_id in small.keys() & self._large_tasks.keys():
            del self._large_tasks[trace_id]
        loaded = standpoint.loaded
        if loaded.has_custom_rules:
            self._judge_with_custom_rules(standpoint, small)
        else:
            self._record_final(standpoint, judge_apart(loaded.gate, small, standpoint.deadlines))

    def catch_up(self, standpoint: Standpoint) -> bool:
        """Records what the lanes have finished, and gives them more. Returns whether there was something to record."""
        has_finished = self._collect_large() | self._collect_rules()
        self._large_lane.keep_moving()
        self._rule_lane.keep_moving()
        if self._large_lane.has_room:
            self._start_large(standpoint)
        if self._rule_lane.has_room or not standpoint.loaded.has_custom_rules:
            self.judge_stored(standpoint, list(islice(self._rules_due, _SMALL_AT_ONCE)))
        return has_finished

    def running_in(self, periods: Collection[Period]) -> list[str]:
        """The traces in a lane that a change of the permissions may touch. The index cannot tell that yet."""
        tasks = (*self._large_tasks.items(), *self._rule_tasks.items()) if periods else ()
        return [
            trace_id
            for trace_id, task in tasks
            if any(each.since_ns <= span.start_ns < each.until_ns for each in periods for span in task.spans)
        ]

    def forget_spans(self) -> None:
        """For an erasure: what the lanes were given must not be recorded."""
        self._large_due |= dict.fromkeys(self._large_tasks)
        self._large_tasks.clear()
        self._outdate(self._rule_tasks)

    def _read(self, trace_ids: list[str]) -> Traces:
        found = self._store.traces(trace_ids)
        return {trace_id: found.get(trace_id, []) for trace_id in trace_ids}

    def _defer(self, standpoint: Standpoint, trace_ids: Iterable[str]) -> None:
        for trace_id in trace_ids:
            self.deferred.setdefault(trace_id, standpoint.arrivals.get(trace_id, standpoint.time_ns))
            self._recording.keep_deadline(standpoint, trace_id)

    def _outdate(self, trace_ids: Collection[str]) -> None:
        for trace_id in trace_ids:
            if task := self._rule_tasks.get(trace_id):
                task.is_outdated = True

    def _record_final(self, standpoint: Standpoint, results: Mapping[str, Result]) -> None:
        self._recording.record(standpoint, results)
        for trace_id in results.keys() & self.deferred.keys():
            for waiting in (self.deferred, self._large_due, self._rules_due):
                waiting.pop(trace_id, None)

    def _defer_large(self, standpoint: Standpoint, trace_ids: Collection[str]) -> None:
        self._recording.hold([self._large[each].pending_row for each in trace_ids if each not in self.deferred])
        self._defer(standpoint, trace_ids)
        self._outdate(trace_ids)
        self._large_due |= dict.fromkeys(trace_ids)
        for trace_id in trace_ids:
            self._rules_due.pop(trace_id, None)

    def _start_large(self, standpoint: Standpoint) -> None:
        now = time.monotonic()
        rested = (it for it in self._large_due if it not in self._large_tasks and self._large[it].rests_until <= now)
        for trace_id, spans in self._read(list(islice(rested, _LARGE_AT_ONCE))).items():
            own = standpoint.of([trace_id])
            self._large_tasks[trace_id] = _start(self._large_lane, own.loaded.built_in, own, trace_id, spans)
            del self._large_due[trace_id]
            # A leak may count only after a look at the manifests. One that is asked for afterwards would always come
            # too late for a trace that keeps growing.
            self._reloader.ask()

    def _collect_large(self) -> bool:
        finished = {trace_id: task for trace_id, task in self._large_tasks.items() if task.future.done()}
        for trace_id, task in finished.items():
            result, seconds = task.future.result()
            standpoint, is_current = task.standpoint, trace_id not in self._large_due
            checked_ns = self._reloader.checked_ns
            if self._reloader.current is standpoint.loaded:
                standpoint = standpoint._replace(checked_ns=checked_ns)
            needs_rules = standpoint.loaded.has_custom_rules and bool(task.spans)
            if is_current and not needs_rules:
                self._record_final(standpoint, {trace_id: result})
            else:
                # Even if it has grown since: a trace that never stops growing must still show its leaks.
                self._recording.record_interim(standpoint, {trace_id: result})
                if not needs_rules:
                    self.deferred[trace_id] = standpoint.time_ns
                elif is_current:
                    self._start_rules(standpoint, {trace_id: task.spans})
            del self._large_tasks[trace_id]
            rests_until = time.monotonic() + min(_REST_FACTOR * seconds, _LONGEST_REST_SECONDS)
            self._large[trace_id] = self._large.pop(trace_id)._replace(rests_until=rests_until)
        for trace_id in list(islice(self._large, max(0, len(self._large) - _MOST_REMEMBERED))):
            if trace_id not in self.deferred:
                del self._large[trace_id]
        return bool(finished)

    def _judge_with_custom_rules(self, standpoint: Standpoint, traces: Traces) -> None:
        """What the lane does not finish quickly gets the built-in rules alone, so that a leak never waits."""
        tasks = self._start_rules(standpoint, traces) if self._rule_lane.has_room else {}
        self._rule_lane.wait_briefly([task.future for task in tasks.values()])
        quick = {trace_id: task.future.result()[0] for trace_id, task in tasks.items() if task.future.done()}
        self._record_final(standpoint, quick)
        for trace_id in quick:
            del self._rule_tasks[trace_id]
        slow = {trace_id: spans for trace_id, spans in traces.items() if trace_id not in quick}
        results = judge_apart(standpoint.loaded.built_in, slow, standpoint.deadlines)
        self._recording.record_interim(standpoint, results)
        self._defer(standpoint, slow)
        self._rules_due |= dict.fromkeys(trace_id for trace_id in slow if trace_id not in self._rule_tasks)

    def _start_rules(self, standpoint: Standpoint, traces: Traces) -> dict[str, _Task]:
        """One task for each trace at a time, or a rule that hangs on a growing trace would take every thread."""
        own, tasks = standpoint.of(traces), {}
        for trace_id, spans in traces.items():
            self._rules_due.pop(trace_id, None)
            if trace_id not in self._rule_tasks:
                tasks[trace_id] = _start(self._rule_lane, own.loaded.gate, own, trace_id, spans)
        self._rule_tasks |= tasks
        return tasks

    def _collect_rules(self) -> bool:
        finished = {trace_id: task for trace_id, task in self._rule_tasks.items() if task.future.done()}
        # Those that were started together are recorded together.
        groups: dict[int, tuple[Standpoint, dict[str, Result]]] = {}
        for trace_id, task in finished.items():
            if not task.is_outdated:
                groups.setdefault(id(task.standpoint), (task.standpoint, {}))[1][trace_id] = task.future.result()[0]
            elif trace_id in self.deferred:
                self._rules_due[trace_id] = None
        for standpoint, results in groups.values():
            self._record_final(standpoint, results)
        for trace_id in finished:
            del self._rule_tasks[trace_id]
        return bool(finished)


def _start(
    lane: Lane[tuple[Result, float]], gate: Gate, standpoint: Standpoint, trace_id: str, spans: list[Span]
) -> _Task:
    def timed() -> tuple[Result, float]:
        began, traces = time.thread_time(), {trace_id: spans}
        result = judge_apart(gate, traces, standpoint.deadlines)[trace_id]
        if result.error and gate is not standpoint.loaded.built_in:
            # A custom rule that breaks must not hide what the others prove.
            result = judge_apart(standpoint.loaded.built_in, traces, standpoint.deadlines)[trace_id]._replace(
                error=result.error
            )
        return result, time.thread_time() - began

    return _Task(spans, standpoint, lane.submit(timed))


def _is_large(spans: list[Span]) -> bool:
    if len(spans) > _LARGE_SPANS:
        return True
    return sum([len(it) for span in spans for it in span.attributes.values() if type(it) is list]) > _LARGE_ITEMS
