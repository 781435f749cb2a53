"""Which of many steps came before a given one, without comparing it with each of them.

The indexes here only choose whom to compare. `order.precedes` has the last word on every pair.
"""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cached_property
from heapq import merge
from math import ceil
from typing import NamedTuple

from ragtrace.gates.limits import metered
from ragtrace.gates.order import BY_END, is_timed, precedes
from ragtrace.gates.request import Request, Step
from ragtrace.gates.trace import Trace

# So few are compared one by one.
FEW = 12


class Order(NamedTuple):
    """All that the order of a request's steps depends on."""

    request: Request
    trace: Trace
    clock_skew_ms: float

    @property
    def skew_ns(self) -> float:
        return self.clock_skew_ms * 1_000_000

    def precedes(self, first: Step, second: Step) -> bool | None:
        return precedes(first, second, self.trace, self.clock_skew_ms)


class _Clocked(NamedTuple):
    timed: list[Step]  # by their ends
    untimed: list[Step]


class Lineup:
    """Some steps of one request. If the request goes over a limit while it is asked, the answers are worthless."""

    def __init__(self, steps: Iterable[Step], order: Order) -> None:
        self._steps = sorted(steps, key=BY_END)
        self._order = order
        self._are_few = len(self._steps) <= FEW

    def before(self, step: Step) -> Iterator[Step]:
        """Those that precede it, from the one that ended last."""
        candidates = reversed(self._steps) if self._are_few else self._maybe_before(step)
        return (each for each in metered(self._order.request, candidates) if self._order.precedes(each, step))

    def last_before(self, step: Step) -> list[Step]:
        """Those of them that ended last. Where two hosts' clocks contradict `after`, the references are believed."""
        last: list[Step] = []
        for each in self.before(step):
            if last and each.end_ns < last[0].end_ns:
                break
            if not self._has_a_successor(each, step):
                last.append(each)
        return last

    def unordered(self, step: Step) -> Iterator[Step]:
        """Those of which it is unknown whether they precede it."""
        candidates = metered(self._order.request, self._steps if self._are_few else self._maybe_unordered(step))
        return (each for each in candidates if each and self._order.precedes(each, step) is None)

    def all_follow(self, step: Step) -> bool:
        """Whether it precedes each of them. It must not be one of them."""
        candidates = metered(self._order.request, self._steps if self._are_few else self._earliest)
        return all(self._order.precedes(step, each) for each in candidates)

    def _has_a_successor(self, first: Step, step: Step) -> bool:
        """Whether one that seems to have ended sooner lies between the two."""
        steps, order = self._steps, self._order
        end = bisect_left(steps, first.end_ns, key=BY_END)
        start = 0 if self._are_few else bisect_left(steps, first.end_ns - self._contradiction_ns, key=BY_END)
        sooner = metered(order.request, (steps[place] for place in reversed(range(start, end))))
        return any(order.precedes(first, each) and order.precedes(each, step) for each in sooner)

    def _maybe_before(self, step: Step) -> Iterable[Step]:
        timed = self._ordered_by_clock(step).timed
        ended = bisect_right(timed, step.start_ns, key=BY_END) if is_timed(step, self._order.skew_ns) else 0
        if not ended:
            return self._reached_from(step)
        by_clock = (timed[place] for place in reversed(range(ended)))
        return merge(self._reached_from(step), by_clock, key=BY_END, reverse=True) if step.earlier else by_clock

    def _maybe_unordered(self, step: Step) -> Iterator[Step | None]:
        """None stands for a span that was looked at in vain, so that it is metered too."""
        timed, untimed = self._ordered_by_clock(step)
        yield from untimed
        if not is_timed(step, self._order.skew_ns):
            yield from timed
        elif timed:
            latest_ns = max(step.end_ns, step.start_ns + ceil(min(self._order.skew_ns, timed[-1].end_ns)))
            first, end = (bisect_right(timed, time, key=BY_END) for time in (step.start_ns, latest_ns))
            yield from (timed[place] for place in range(first, end))
        yield from map(self._by_span.get, self._order.trace.maybe_nested(step.span_id))

    def _reached_from(self, step: Step) -> Iterator[Step]:
        """Through `after`. A higher bit is that of a later end."""
        masks, by_bit = self._bits
        for block in reversed(range(len(step.earlier))):
            reached = step.earlier[block] & masks.get(block, 0)
            while reached:
                found = by_bit[block, reached.bit_length()]
                yield found
                reached ^= found.bit

    def _ordered_by_clock(self, step: Step) -> _Clocked:
        """Those whose order against it the clocks may decide."""
        return self._all_clocked if step.after is None else self._foreign_clocked

    @cached_property
    def _all_clocked(self) -> _Clocked:
        return self._clocked(self._steps)

    @cached_property
    def _foreign_clocked(self) -> _Clocked:
        return self._clocked(step for step in self._steps if step.foreign)

    def _clocked(self, steps: Iterable[Step]) -> _Clocked:
        found, skew_ns = _Clocked([], []), self._order.skew_ns
        for step in steps:
            (found.timed if is_timed(step, skew_ns) else found.untimed).append(step)
        return found

    @cached_property
    def _bits(self) -> tuple[dict[int, int], dict[tuple[int, int], Step]]:
        masks: dict[int, int] = {}
        for step in self._steps:
            masks[step.block] = masks.get(step.block, 0) | step.bit
        return masks, {(step.block, step.bit.bit_length()): step for step in self._steps}

    @cached_property
    def _by_span(self) -> dict[str, Step]:
        return {step.span_id: step for step in self._steps}

    @cached_property
    def _contradiction_ns(self) -> int:
        """The most by which one of them ends after another that it precedes. It is 0 if all clocks agree."""
        return max(0, *(next(self._reached_from(step), step).end_ns - step.end_ns for step in self._steps))

    @cached_property
    def _earliest(self) -> list[Step]:
        """Leaves out a step that is sure to follow whatever the one before it follows."""
        kept: list[Step] = []
        for step in self._steps:
            last = kept[-1] if kept else step
            is_later = last.start_ns <= step.start_ns and is_timed(step, self._order.skew_ns)
            is_alike = not last.foreign and None not in (last.after, step.after) and self._order.precedes(last, step)
            if not (kept and is_later and (is_alike or last.after is step.after is None)):
                kept.append(step)
        return kept


class Lineups(dict[str, Lineup]):
    """For each document, the steps that are given with it. A lineup is made when it is first asked for."""

    def __init__(self, holdings: Iterable[tuple[Step, Iterable[str]]], order: Order) -> None:
        self._order = order
        self._holders: dict[str, list[Step]] = defaultdict(list)
        for step, docs in holdings:
            for doc in docs:
                self._holders[doc].append(step)

    def __missing__(self, doc: str) -> Lineup:
        lineup = self[doc] = Lineup(self._holders.pop(doc, ()), self._order)
        return lineup
