"""How much of the traffic a verdict covers, by the gaps in each process's numbers."""

from collections.abc import Container, Iterable, Iterator
from dataclasses import dataclass, field
from itertools import groupby

import msgspec

from ragtrace.contract import attributes as attr
from ragtrace.contract.verdicts import Verdict
from ragtrace.gates.engine import Gate
from ragtrace.gates.findings import ReportedFinding
from ragtrace.gates.selection import EVERYTHING, Selection
from ragtrace.store.losses import DAMAGED_STORE
from ragtrace.traces.coverage import LARGEST_NUMBER, LOST, Mark, Process, Unseen, checkpoint_span, marks_of
from ragtrace.traces.span import Span

_BLOCK = 1024

# The first and the last of some numbers in a row.
Range = tuple[int, int]

_SAY_SO = "If that is on purpose, set `sampled: true` in the policy, or gate hand-picked traces with --partial."
_NOT_SAMPLED = "requests were recorded and are not in the input: their process samples its traces"
_SAMPLE_ALL = f"Sample every request, as ragtrace.otlp_provider() does. {_SAY_SO}"
_NOT_ARRIVED = "requests were recorded and are not in the input"
_FIND_THEM = (
    "Give the gate every file and every collector's store. "
    f"Look in the application's log for failed exports, and for a sampler on the way. {_SAY_SO}"
)
LOST_TO_DAMAGE = "a store was damaged, and lost spans of this period"
_OTHER_PERIOD = "Restore a backup, or gate another period. `ragtrace store verify` lists the periods of the losses."


class Numbers(msgspec.Struct, array_like=True):
    """What the input has of one process's numbers."""

    last: Mark | None = None
    blocks: dict[int, int] = {}
    left_out: list[Range] = []
    lost: list[Range] = []
    closed_at: int = 0
    settled: int = 0  # the highest number in a trace that is no longer arriving
    before_period: int = 0  # the highest number that is known to have ended before the period
    after_period: int = LARGEST_NUMBER + 1  # the lowest that is known to have ended after it
    sampled: bool = False
    has_checkpoint: bool = False

    def note_last(self, mark: Mark | None) -> None:
        last = self.last
        if mark and (last is None or mark.last > last.last or (mark.last == last.last and _rank(mark) > _rank(last))):
            self.last = mark

    def gaps(self, wanted: Range) -> Iterator[Range]:
        excused = (part for each in self.left_out for part in _without(each, self.lost)) if self.lost else self.left_out
        return _without(wanted, [*self._runs(), *excused])

    def _runs(self) -> Iterator[Range]:
        for block, bits in self.blocks.items():
            while bits:
                lowest = bits & -bits
                above = (bits + lowest) & ~bits
                yield block * _BLOCK + lowest.bit_length() - 1, block * _BLOCK + above.bit_length() - 2
                bits &= -above


class GapFinder:
    """Finds the gaps in each process's numbers. Marks may come in any order, and cost a bit each.

    Its parts can be merged, as long as they were given the same selection.
    """

    def __init__(self, sequences: dict[str, Numbers] | None = None) -> None:
        self._sequences = sequences or {}

    def add(self, marks: Iterable[Mark], selection: Selection, arriving: Container[str] = ()) -> None:
        since, until = selection.since_ns, selection.until_ns
        for mark in marks:
            sequence = self._sequences.get(mark.sequence) or self._sequences.setdefault(mark.sequence, Numbers())
            if not mark.checkpoint:
                block, bit = divmod(mark.last, _BLOCK)
                sequence.blocks[block] = sequence.blocks.get(block, 0) | 1 << bit
            elif mark.checkpoint == attr.CHECKPOINT_LEFT_OUT:
                sequence.left_out.append((mark.first, mark.last))
                continue
            elif mark.checkpoint == attr.CHECKPOINT_LOST:
                sequence.lost.append((mark.first, mark.last))
                continue
            else:
                sequence.has_checkpoint = True
                if mark.checkpoint == attr.CHECKPOINT_CLOSED:
                    sequence.closed_at = max(sequence.closed_at, mark.last)
            sequence.note_last(mark)
            sequence.sampled |= mark.sampled
            if mark.last > sequence.settled and mark.trace_id not in arriving:
                sequence.settled = mark.last
            # A lost request's start is unknown, so it belongs to the period in which it ended.
            if since is not None and 0 < (mark.previous_end_ns or mark.end_ns) < since:
                before = mark.last if 0 < mark.end_ns < since else mark.first - 1
                sequence.before_period = max(sequence.before_period, before)
            if until is not None and mark.end_ns >= until:
                after = mark.first - (mark.previous_end_ns >= until)
                sequence.after_period = min(sequence.after_period, after)

    def merge(self, other: "GapFinder") -> None:
        for name, theirs in other._sequences.items():
            ours = self._sequences.setdefault(name, Numbers())
            ours.note_last(theirs.last)
            for block, bits in theirs.blocks.items():
                ours.blocks[block] = ours.blocks.get(block, 0) | bits
            ours.left_out += theirs.left_out
            ours.lost += theirs.lost
            ours.closed_at = max(ours.closed_at, theirs.closed_at)
            ours.settled = max(ours.settled, theirs.settled)
            ours.before_period = max(ours.before_period, theirs.before_period)
            ours.after_period = min(ours.after_period, theirs.after_period)
            ours.sampled |= theirs.sampled
            ours.has_checkpoint |= theirs.has_checkpoint

    def last_marks(self) -> list[Mark]:
        return [sequence.last for sequence in self._sequences.values() if sequence.last]

    def without_marks(self) -> dict[str, Numbers]:
        """What names no trace. A finder that is made of this is whole again once it is given the `last_marks`."""
        return {name: msgspec.structs.replace(sequence, last=None) for name, sequence in self._sequences.items()}

    def processes(self, selection: Selection, *, excerpt: bool = False, one_trace: bool = False) -> Iterator[Process]:
        """With no checkpoint or sampler, an unbroken `excerpt` may begin anywhere, and `one_trace` may hold any."""
        for sequence, last in self._selected(selection):
            gaps = list(sequence.gaps(_in_period(sequence, last)))
            closed = sequence.closed_at >= last.last
            is_subset = one_trace or (excerpt and [first for first, _ in gaps] == [1])
            if is_subset and not (sequence.has_checkpoint or sequence.sampled):
                yield Process(last, closed, sequence.sampled, missing=0, left_out=_size(gaps))
                continue
            # Nothing more comes of a process that has closed, nor of what a sampler dropped.
            settled = last.last if closed or sequence.sampled else sequence.settled
            missing = _size((first, min(end, settled)) for first, end in gaps if first <= settled)
            yield Process(last, closed, sequence.sampled, missing, _size(gaps) - missing)

    def gaps(self, selection: Selection) -> Iterator[tuple[Mark, Range]]:
        """Those of the selection, in order, each with its process's last mark."""
        for sequence, last in self._selected(selection):
            yield from ((last, gap) for gap in sequence.gaps(_in_period(sequence, last)))

    def _selected(self, selection: Selection) -> Iterator[tuple[Numbers, Mark]]:
        """One that fell silent before the period stays in: if it never closed, it may have lost all it did since."""
        for _, sequence in sorted(self._sequences.items()):
            last = sequence.last
            # What damage took may be of any service.
            is_wanted = last and (not selection.services or last.service in (*selection.services, DAMAGED_STORE))
            if last and is_wanted and sequence.after_period > 1:
                yield sequence, last


def marking_losses(batches: Iterable[list[Span]]) -> Iterator[list[Span]]:
    """For an export, which may be gated later beside a store whose retention has removed these numbers since."""
    numbering = GapFinder()
    for spans in batches:
        numbering.add(marks_of(spans), EVERYTHING)
        yield spans
    for _, found in groupby(numbering.gaps(EVERYTHING), lambda each: each[0].sequence):
        gaps = list(found)
        (last, (first, _)), (_, (_, end)) = gaps[0], gaps[-1]
        yield [checkpoint_span(Mark.lost(last.sequence, first, end), last.end_ns)]


def _without(wanted: Range, taken: list[Range]) -> Iterator[Range]:
    first, last = wanted
    for start, end in sorted([*taken, (last + 1, last + 1)]):
        if first <= min(start - 1, last):
            yield first, min(start - 1, last)
        first = max(first, end + 1)


def _rank(mark: Mark) -> tuple[int, str, str]:
    return mark.end_ns, mark.trace_id, mark.span_id


def _in_period(sequence: Numbers, last: Mark) -> Range:
    return sequence.before_period + 1, min(last.last, sequence.after_period - 1)


def _size(ranges: Iterable[Range]) -> int:
    return sum(last - first + 1 for first, last in ranges)


@dataclass(frozen=True, slots=True)
class OpenProcess:
    """It sent no closing checkpoint, so it may have recorded more than `requests`."""

    id: str
    service: str
    requests: int
    last_seen_ns: int


@dataclass(frozen=True, slots=True)
class Coverage:
    """`seen` and `recorded` count numbered requests. `left_out` are absent on purpose."""

    seen: int = 0
    recorded: int = 0
    left_out: int = 0
    unnumbered: int = 0
    open_processes: list[OpenProcess] = field(default_factory=list)


def is_on_purpose(process: Process, gate: Gate) -> bool:
    return process.last.service != DAMAGED_STORE and gate.policy.for_service(process.last.service).sampled


def loss_of(process: Process) -> Unseen:
    """It points to the process's last span, since a lost request has none."""
    message, remedy = (_NOT_SAMPLED, _SAMPLE_ALL) if process.sampled else (_NOT_ARRIVED, _FIND_THEM)
    last = process.last
    if last.service == DAMAGED_STORE:
        message, remedy = LOST_TO_DAMAGE, _OTHER_PERIOD
    where = (last.trace_id, last.span_id, last.end_ns, last.service)
    return Unseen(LOST, message, remedy, *where, requests=process.missing)


def finding_of(unseen: Unseen, gate: Gate) -> ReportedFinding | None:
    """None if the policy turns the rule off."""
    if (level := gate.coverage_level(unseen.service)) is Verdict.PASS:
        return None
    return ReportedFinding(
        rule="coverage",
        verdict=level,
        trace_id=unseen.trace_id,
        span_id=unseen.span_id,
        doc=None,
        stages=(),
        message=gate.masked(unseen.message),
        remedy=unseen.remedy,
        request_id=unseen.span_id,
        user=None,
        service=gate.masked(unseen.service),
        start_ns=unseen.start_ns,
        waiver=gate.waivers.of_service("coverage", unseen.service),
        unseen=unseen.requests,
    )
