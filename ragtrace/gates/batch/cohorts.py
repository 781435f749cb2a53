"""Judges only what has changed in a bucket of stores since the last run.

A cohort is a few hundred traces of one bucket that arrived one after the other. Its counts are kept under a digest of
exactly those traces. Each run reads the whole store and looks for that digest again, so nothing has to tell the cache
of a late span, of retention, of erasure or of damage: the cohort is then not found, and its traces are judged.

No id or token of a trace is kept. The few traces with findings are judged again in every run, and the report gets
its findings from them.
"""

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

import msgspec

from ragtrace.contract.verdicts import Verdict
from ragtrace.gates.batch.cache import Cache
from ragtrace.gates.coverage import GapFinder, Numbers
from ragtrace.gates.header import DataDigest
from ragtrace.gates.metrics import Observed
from ragtrace.gates.report import Tally
from ragtrace.store.codec import slot_of
from ragtrace.store.rows import Arrivals
from ragtrace.traces.coverage import marks_of

if TYPE_CHECKING:
    from ragtrace.gates.batch.job import BucketJob

# One late span has this many traces judged again.
COHORT_TRACES = 192
# Fewer are judged about as fast as they are recalled.
FEWEST_TRACES = 8


class Counts(msgspec.Struct, array_like=True):
    """A tally less its findings. Its tenants are positions in the selection, and its numbers point to no span."""

    counts: dict[str, int]
    outcomes: list[tuple[Verdict, Observed, int]]
    waived: dict[int, int]
    not_run: dict[str, str]
    services: set[str]
    tenants: list[int]
    data: DataDigest
    numbering: dict[str, Numbers]
    unseen: list[tuple[Verdict, str, int]]


class Cohort(msgspec.Struct, array_like=True):
    """`with_findings` and `with_last_marks` count from its first trace. `times` are the first and last that count."""

    landmark: tuple[int, int]
    size: int
    outline: bytes
    times: tuple[int, int]
    sides: list[int | str]
    has_digest: bool
    counts: Counts
    with_findings: list[int]
    with_last_marks: list[int]


_COHORTS = msgspec.json.Decoder(list[Cohort])


class CohortTally:
    """The tally of one bucket, as `BucketJob` would make it afresh."""

    def __init__(self, job: "BucketJob", cache: Cache, number: int) -> None:
        self._job, self._cache, self._number = job, cache, number
        self._arrivals = Arrivals(job.buckets.pieces(number))
        self._tally = Tally()
        period = (job.selection.since_ns, job.selection.until_ns)
        # The moments on whose two sides the same trace may be judged differently.
        self._edges = [each for each in period if each is not None]
        self._edges += [log.known_until_ns + 1 for log in job.gate.manifests.logs]

    def __call__(self) -> Tally:
        everything = range(len(self._arrivals))
        # A trace that is still arriving is judged otherwise once it is not, even if no span has come.
        settled = min(self._arrivals.positions(self._job.arriving_slots, everything), default=everything.stop)
        stored = _COHORTS.decode(self._cache.read(self._number) or b"[]")
        found = {start: cohort for cohort in stored if (start := self._find(cohort, settled)) is not None}
        self._recall(found)
        made = []
        for stretch in _between(found, settled):
            tally = self._judged([stretch])
            self._tally.merge(tally)
            if len(stretch) >= FEWEST_TRACES:
                made.append(self._cohort(stretch, tally))
        self._tally.merge(self._judged([everything[settled:]]))
        if made or len(found) < len(stored):
            self._cache.write(self._number, msgspec.json.encode([*found.values(), *made]))
        return self._tally

    def _find(self, cohort: Cohort, settled: int) -> int | None:
        """Where the cohort starts, if its counts still hold."""
        start = self._arrivals.find(*cohort.landmark)
        holds = (
            start + cohort.size <= settled
            and (cohort.has_digest or not self._job.with_digest)
            and cohort.sides == self._sides(*cohort.times)
            and cohort.outline == self._arrivals.outline(range(start, start + cohort.size))
        )
        return start if holds else None

    def _sides(self, first_ns: int, last_ns: int) -> list[int | str]:
        """A period may move, and an access log may go on, as long as no edge passes a cohort or lies within it."""
        return ["before" if 0 < edge <= first_ns else "after" if edge > last_ns else edge for edge in self._edges]

    def _recall(self, found: dict[int, Cohort]) -> None:
        def each_of(positions: Iterable[int]) -> Iterator[range]:
            return (range(position, position + 1) for position in positions)

        for cohort in found.values():
            self._tally.merge(self._tally_of(cohort.counts))
        with_findings = (start + offset for start, cohort in found.items() for offset in cohort.with_findings)
        self._tally.findings.extend(self._judged(each_of(with_findings)).findings)
        with_marks = (start + offset for start, cohort in found.items() for offset in cohort.with_last_marks)
        for traces in self._arrivals.traces(each_of(with_marks)):
            self._tally.numbering.add(marks_of(s for spans in traces.values() for s in spans), self._job.selection)

    def _judged(self, stretches: Iterable[range]) -> Tally:
        return self._job.tally(self._arrivals.traces(stretches))

    def _cohort(self, stretch: range, tally: Tally) -> Cohort:
        def offsets(trace_ids: Iterable[str]) -> list[int]:
            slots = set(map(slot_of, trace_ids))
            return [position - stretch.start for position in self._arrivals.positions(slots, stretch)]

        return Cohort(
            self._arrivals.landmark(stretch.start),
            len(stretch),
            self._arrivals.outline(stretch),
            tally.times,
            self._sides(*tally.times),
            self._job.with_digest,
            self._counts_of(tally),
            offsets(finding.trace_id for finding in tally.findings),
            offsets(mark.trace_id for mark in tally.numbering.last_marks()),
        )

    def _counts_of(self, tally: Tally) -> Counts:
        return Counts(
            dict(tally.counts),
            [(*outcome, requests) for outcome, requests in tally.outcomes.items()],
            dict(tally.waived),
            tally.not_run,
            tally.services,
            list(map(self._job.selection.tenants.index, tally.tenants)),
            tally.data,
            tally.numbering.without_marks(),
            [(*kind, requests) for kind, requests in tally.unseen.items()],
        )

    def _tally_of(self, kept: Counts) -> Tally:
        return Tally(
            counts=Counter(kept.counts),
            outcomes=Counter({(verdict, observed): requests for verdict, observed, requests in kept.outcomes}),
            waived=Counter(kept.waived),
            not_run=kept.not_run,
            services=kept.services,
            tenants={self._job.selection.tenants[position] for position in kept.tenants},
            data=kept.data,
            numbering=GapFinder(kept.numbering),
            unseen=Counter({(verdict, kind): requests for verdict, kind, requests in kept.unseen}),
        )


def _between(found: dict[int, Cohort], end: int) -> Iterator[range]:
    """The positions before `end` that no cohort covers, in stretches of a cohort's size."""
    position = 0
    for start, size in [*sorted((start, cohort.size) for start, cohort in found.items()), (end, 0)]:
        yield from (range(first, min(first + COHORT_TRACES, start)) for first in range(position, start, COHORT_TRACES))
        position = start + size
