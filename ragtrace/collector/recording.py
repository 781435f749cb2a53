"""Decides what a live verdict still waits for, which is more spans or newer permissions, and has it written."""

import time
from collections.abc import Callable, Collection, Container, Iterable, Mapping
from itertools import islice
from typing import NamedTuple

from ragtrace.collector.monitoring import Health
from ragtrace.collector.reloading import Loaded
from ragtrace.collector.verdicts import TraceOutcome, VerdictWriter
from ragtrace.contract.verdicts import Verdict
from ragtrace.gates.engine import Gate, Judgement
from ragtrace.store import RequestRow, Store
from ragtrace.traces.coverage import Mark, Unseen, marks_of
from ragtrace.traces.span import Span

RULES_TASK = "rules"

# A batch of this size stays in the processor's cache.
_TRACES_AT_ONCE = 256


class Standpoint(NamedTuple):
    """What was known when some traces were read. Their verdicts may be recorded much later.

    `loaded` has all that was written by `checked_ns`. `deadlines` has the traces that may still be arriving, and
    `arrivals` those that may wait for the permissions.
    """

    loaded: Loaded
    checked_ns: int
    deadlines: Mapping[str, int]
    arrivals: Mapping[str, int]
    time_ns: int

    def of(self, trace_ids: Collection[str]) -> "Standpoint":
        """A copy to keep."""
        deadlines, arrivals = (
            {it: own[it] for it in trace_ids if it in own} for own in (self.deadlines, self.arrivals)
        )
        return self._replace(deadlines=deadlines, arrivals=arrivals)


class Result(NamedTuple):
    """Of one trace. After an `error`, the judgements are those of the rules that could run, if any could."""

    spans: list[Span]
    judgements: list[Judgement]
    unseen: list[Unseen]
    error: Exception | None = None


def judge_apart(gate: Gate, traces: Mapping[str, list[Span]], arriving: Container[str]) -> dict[str, Result]:
    """In batches, which is faster. An error falls only on the trace that causes it."""
    results: dict[str, Result] = {}
    left = iter(traces.items())
    while batch := dict(islice(left, _TRACES_AT_ONCE)):
        results |= _judge_batch(gate, batch, arriving)
    return results


def _judge_batch(gate: Gate, traces: Mapping[str, list[Span]], arriving: Container[str]) -> dict[str, Result]:
    results = {trace_id: Result(spans, [], []) for trace_id, spans in traces.items()}
    try:
        judged = gate.judge_batch(list(traces.values()), arriving, waiting=())
    except Exception as error:
        if len(traces) == 1:
            return {trace_id: result._replace(error=error) for trace_id, result in results.items()}
        return {it: _judge_batch(gate, {it: spans}, arriving)[it] for it, spans in traces.items()}
    for judgement in judged.judgements:
        results[judgement.request.trace_id].judgements.append(judgement)
    for each in judged.unseen:
        results[each.trace_id].unseen.append(each)
    return results


def row_for(spans: list[Span], verdict: Verdict) -> RequestRow:
    """Stands for a trace whose requests are not known."""
    first = min(spans, key=lambda span: span.start_ns)
    return RequestRow(first.trace_id, first.span_id, first.start_ns, verdict, first.service)


class Recording:
    """For the gating thread. `on_suspicion` is called for a would-be leak that newer permissions may clear."""

    def __init__(self, store: Store, writer: VerdictWriter, on_suspicion: Callable[[], None], health: Health) -> None:
        self._store = store
        self._index = store.verdicts
        self._writer = writer
        self._on_suspicion = on_suspicion
        self._health = health
        self._suspected_ns = 0
        # When to give up on each incomplete trace.
        self.deadlines: dict[str, int] = {}
        # When each trace arrived that may wait for the permissions to catch up.
        self.arrivals: dict[str, int] = {}
        health.watch(RULES_TASK)

    def note(self, marks: Iterable[Mark]) -> None:
        """Of a deferred trace, whose requests would otherwise count as lost."""
        self._index.coverage.note(marks, time.time_ns())

    def hold(self, pending_rows: Collection[RequestRow]) -> None:
        """Gives each trace a pending row, unless it has one."""
        stored = self._index.of_traces(row.trace_id for row in pending_rows) if pending_rows else []
        held = {row.trace_id for row in stored if row.verdict is Verdict.PENDING}
        if rows := [row for row in (*stored, *pending_rows) if row.trace_id not in held]:
            self._index.replace(rows)

    def keep_deadline(self, standpoint: Standpoint, trace_id: str) -> None:
        if trace_id in standpoint.deadlines:
            self.deadlines[trace_id] = standpoint.deadlines[trace_id]
        else:
            self.deadlines.pop(trace_id, None)

    def record(self, standpoint: Standpoint, results: Mapping[str, Result]) -> None:
        waiting = self._write(standpoint, results, is_interim=False)
        for trace_id, result in results.items():
            if trace_id in standpoint.deadlines and not all(each.request.complete for each in result.judgements):
                self.deadlines[trace_id] = standpoint.deadlines[trace_id]
                continue
            self.deadlines.pop(trace_id, None)
            if trace_id not in waiting:
                self.arrivals.pop(trace_id, None)

    def record_interim(self, standpoint: Standpoint, results: Mapping[str, Result]) -> None:
        """Of the built-in rules, for traces that will be judged again. Each keeps a pending row."""
        self._write(standpoint, results, is_interim=True)

    def _write(self, standpoint: Standpoint, results: Mapping[str, Result], *, is_interim: bool) -> set[str]:
        """Returns the traces that wait for the permissions."""
        if not results:
            return set()
        loaded, key_ids = standpoint.loaded, standpoint.loaded.gate.manifests.key_ids
        outcomes, keyless, waiting = {}, set(), set()
        for trace_id, (spans, judgements, unseen, error) in results.items():
            for each in judgements:
                if each.request.key_id and each.request.key_id not in key_ids:
                    keyless.add(trace_id)
            if trace_id in standpoint.arrivals and self._put_off(standpoint, judgements, standpoint.arrivals[trace_id]):
                waiting.add(trace_id)
            # Where some rules have not run, only a failure is sure.
            lacks_rules = error is not None or (is_interim and loaded.has_custom_rules)
            sure = [each for each in judgements if each.verdict is Verdict.FAIL] if lacks_rules else judgements
            outcome = outcomes[trace_id] = self._writer.outcome(
                sure, unseen, trace_id in standpoint.deadlines, loaded.inputs
            )
            if is_interim and spans and all(row.verdict is not Verdict.PENDING for row in outcome.rows):
                outcome.rows.append(row_for(spans, Verdict.PENDING))
            elif error and not 0 < len(sure) == len(judgements):
                outcome.rows.append(row_for(spans, Verdict.INCONCLUSIVE))
        stored = self._index.of_traces(outcomes)
        standing = self._standing_without_key({trace_id: outcomes[trace_id] for trace_id in keyless}, stored)
        for trace_id in standing | self._standing_despite_damage(results, outcomes, stored):
            del outcomes[trace_id]
        self.note(marks_of(span for result in results.values() for span in result.spans))
        self._writer.record(outcomes, [row for row in stored if row.trace_id in outcomes])
        if errors := [result.error for result in results.values() if result.error]:
            self._health.failed(RULES_TASK, errors[-1])
        elif not is_interim:
            self._health.succeeded(RULES_TASK)
        return waiting

    def _standing_without_key(self, keyless: dict[str, TraceOutcome], stored: list[RequestRow]) -> set[str]:
        """Without its key, a verdict cannot be bettered. A failure stands, and a pass unless there is news."""
        rows = [row for row in stored if row.trace_id in keyless]
        open_to_change = {row.trace_id for row in rows if row.verdict in (Verdict.PENDING, Verdict.INCONCLUSIVE)}
        open_to_change |= keyless.keys() & self.arrivals.keys()
        open_to_change |= {row.trace_id for each in keyless.values() for row in each.rows if row.incident}
        return {row.trace_id for row in rows if row.verdict is Verdict.FAIL or row.trace_id not in open_to_change}

    def _standing_despite_damage(
        self, results: Mapping[str, Result], outcomes: dict[str, TraceOutcome], stored: list[RequestRow]
    ) -> set[str]:
        """A failure is not withdrawn if the store may have lost the spans that proved it. A new leak is news."""
        failed: dict[str, list[RequestRow]] = {}
        for row in stored:
            if row.verdict is Verdict.FAIL:
                failed.setdefault(row.trace_id, []).append(row)
        withdrawn = {
            trace_id: [*results[trace_id].spans, *(Span(trace_id, "", "", "", it.start_ns, it.start_ns) for it in rows)]
            for trace_id, rows in failed.items()
            if sum(row.verdict is Verdict.FAIL for row in outcomes[trace_id].rows) < len(rows)
            and {doc for row in rows for doc, _ in row.leaks}.issuperset(outcomes[trace_id].leaked_docs)
        }
        if not withdrawn:
            return set()
        with self._store.reader() as reader:
            losses = reader.snapshot.losses
        return {trace_id for trace_id, spans in withdrawn.items() if any(loss.may_have_cut(spans) for loss in losses)}

    def _put_off(self, standpoint: Standpoint, judgements: list[Judgement], arrived_ns: int) -> bool:
        """Makes pending those that newer permissions may decide otherwise, and returns whether there is one."""
        is_unchecked = standpoint.checked_ns <= arrived_ns
        found = [it for it in judgements if it.findings and (it.is_stale or (is_unchecked and _may_be_granted(it)))]
        if not found:
            return False
        is_urgent = any(not each.is_stale or any(it.stages for it in each.findings) for each in found)
        if is_urgent and arrived_ns > self._suspected_ns:
            self._suspected_ns = time.time_ns()
            self._on_suspicion()
        for each in found:
            each.put_off()
        return True


def _may_be_granted(judgement: Judgement) -> bool:
    """Whether the newest of some dated manifests forbids or lacks what it holds. The next may follow at any moment."""
    manifests = judgement.context.manifests
    is_past_all = bool(manifests.starts) and 0 < manifests.starts[-1] <= judgement.request.start_ns
    doubted = any(each.doc and each.rule in ("leak", "evidence") and each.waiver is None for each in judgement.findings)
    return doubted and is_past_all and not manifests.logs
