"""Judges one bucket of traces: the same job in this process, in a worker process and on a cluster."""

from collections.abc import Container, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property

import msgspec

from ragtrace._util.gc_pause import collection_paused
from ragtrace.contract.errors import InputError
from ragtrace.gates.batch.buckets import Buckets
from ragtrace.gates.batch.cache import Cache
from ragtrace.gates.engine import Gate, Judged, Judgement
from ragtrace.gates.header import DataDigest, without_requests
from ragtrace.gates.report import Tally
from ragtrace.gates.selection import EVERYTHING, Selection
from ragtrace.store.codec import slot_of
from ragtrace.traces.coverage import Unseen
from ragtrace.traces.span import Span

_TRACES_A_BATCH = 96  # their objects fit in the processor's cache


@dataclass
class BucketJob:
    gate: Gate
    buckets: Buckets
    selection: Selection
    with_digest: bool = False
    cache: Cache | None = None

    @collection_paused()
    def __call__(self, number: int) -> Tally:
        if self.cache:
            from ragtrace.gates.batch.cohorts import CohortTally

            # A damaged bucket is read again below, where the damage is reported as in any other run.
            with suppress(InputError, msgspec.DecodeError):
                tally = CohortTally(self, self.cache, number)()
                tally.merge(self.tally(self.buckets.removed(number)))
                return tally
        skipped: list[str] = []
        return replace(self.tally(self.buckets.traces(number, skipped)), skipped=skipped)

    def tally(self, parts: Iterable[Mapping[str, list[Span]]]) -> Tally:
        tally = Tally()
        for traces in parts:
            tally_traces(tally, self.gate, traces, self._arriving, self.selection, self.with_digest)
        return tally

    @cached_property
    def arriving_slots(self) -> set[int]:
        return set(map(slot_of, self._arriving))

    @cached_property
    def _arriving(self) -> set[str]:
        return self.buckets.arriving()


def tally_traces(
    tally: Tally,
    gate: Gate,
    traces: Mapping[str, list[Span]],
    arriving: Container[str] = (),
    selection: Selection = EVERYTHING,
    with_digest: bool = False,
) -> None:
    whole = list(traces.values())
    for first in range(0, len(whole), _TRACES_A_BATCH):
        # Whose tenant a request is shows only when it is read whole.
        judged = gate.judge_batch(whole[first : first + _TRACES_A_BATCH], arriving, by_precedent=not selection.tenants)
        chosen, passed = judged.judgements, judged.passed
        if selection != EVERYTHING:
            chosen = [judgement for judgement in chosen if selection.chooses(judgement)]
            passed = [each for each in passed if selection.includes(each.request)]
            tally.services.update(*(selection.services_of(each.request) for each in (*chosen, *passed)))
            tally.tenants.update(*map(selection.tenants_of, chosen))
        for outcome in (*chosen, *passed):
            tally.add(outcome)
        uncovered = list(filter(selection.includes_unseen, judged.unseen))
        if with_digest:
            _digest(tally.data, traces, judged.judgements, chosen, uncovered)
            for outcome in passed:
                tally.data.add(traces[outcome.request.trace_id])
        for unseen in uncovered:
            tally.add_unseen(unseen, gate, unseen.trace_id in arriving)
        tally.numbering.add(judged.marks, selection, arriving)
        tally.note_times(_times(judged))
        tally.counts.update(traces=judged.traces, spans=judged.spans, ignored_traces=judged.ignored_traces)
        tally.counts["filtered_out"] += len(judged.judgements) + len(judged.passed) - len(chosen) - len(passed)


def _times(judged: Judged) -> list[int]:
    """All that are compared with the ends of a period, or with the end of an access log."""
    starts = [each.request.start_ns for each in (*judged.judgements, *judged.passed)]
    ends = [ns for mark in judged.marks for ns in (mark.end_ns, mark.previous_end_ns) if ns]
    return [*starts, *ends, *(each.start_ns for each in judged.unseen)]


def _digest(
    data: DataDigest,
    traces: Mapping[str, list[Span]],
    judgements: list[Judgement],
    chosen: list[Judgement],
    unseen: list[Unseen],
) -> None:
    others: dict[str, list[Judgement]] = {}
    wanted = set(map(id, chosen))
    for each in judgements:
        if id(each) not in wanted:
            others.setdefault(each.request.trace_id, []).append(each)
    for trace_id in {each.request.trace_id for each in chosen}.union(each.trace_id for each in unseen):
        spans = traces[trace_id]
        if trace_id in others:
            own = [each for each in chosen if each.request.trace_id == trace_id]
            spans = without_requests(spans, others[trace_id], own)
        data.add(spans)
