"""Gives the rows of an earlier release the fields that they lack. Their verdicts and counts stay as they are."""

from collections.abc import Sequence
from operator import attrgetter

from msgspec.structs import replace

from ragtrace.collector.reloading import Loaded
from ragtrace.collector.verdicts import failure_of, request_row
from ragtrace.contract.verdicts import Verdict
from ragtrace.gates.engine import Gate
from ragtrace.gates.rules import BUILT_IN
from ragtrace.incidents.causes import UNTOLD, RootCause
from ragtrace.store import RequestRow, Store
from ragtrace.traces.span import Span

_BATCH_ROWS = 1024
_BUILT_IN = frozenset(rule.id for rule in BUILT_IN)


class Backfill:
    """For the thread that writes verdicts."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._pages = store.verdicts.unfilled(_BATCH_ROWS)

    def step(self, loaded: Loaded) -> bool:
        """Returns whether there may be more."""
        try:
            trace_ids = next(self._pages, None)
            if trace_ids:
                self._fill(loaded, trace_ids)
        except Exception:
            self._pages = self._store.verdicts.unfilled(_BATCH_ROWS)
            raise
        return trace_ids is not None

    def _fill(self, loaded: Loaded, trace_ids: list[str]) -> None:
        stored, traces = self._store.verdicts.of_traces(trace_ids), self._store.traces(trace_ids)
        # A custom rule may be slow, so it runs only where a verdict rests on one.
        custom = {row.trace_id for row in stored if not _BUILT_IN.issuperset(row.rules)}
        gates = {trace_id: loaded.gate if trace_id in custom else loaded.built_in for trace_id in traces}
        judged = (row for trace_id, spans in traces.items() for row in _judged(gates[trace_id], loaded, spans))
        fresh = {(row.trace_id, row.span_id): row for row in judged}
        rows = [_filled(row, fresh.get((row.trace_id, row.span_id))) for row in stored]
        self._store.incidents.note(failure_of(row)._replace(is_old=True) for row in rows if row.incident)
        self._store.verdicts.replace(rows)


def _judged(gate: Gate, loaded: Loaded, spans: list[Span]) -> Sequence[RequestRow]:
    try:
        judgements = gate.judge(spans)
    except Exception:
        # A custom rule that breaks on one trace must not hold up the rest. Its failures show as of an unknown cause.
        return ()
    return [request_row(each, loaded.inputs) for each in judgements]


def _filled(row: RequestRow, fresh: RequestRow | None) -> RequestRow:
    if fresh and _outcome(fresh) == _outcome(row):
        return replace(fresh, summary=row.summary, profile=row.profile, others=row.others)
    # Today's permissions do not explain its verdict, so neither its cause nor what leaked can be told.
    row = replace(row, incident=RootCause(UNTOLD, row.service).id if row.verdict is Verdict.FAIL else "")
    if row.profile:
        # Nor who saw what: whoever asks that judges it afresh.
        row = replace(row, reached=b"", also_seen=None)
    return replace(row, tenant=fresh.tenant, tenants=fresh.tenants) if fresh else row


_outcome = attrgetter("verdict", "user", "docs", "rules", "leak_stages")
