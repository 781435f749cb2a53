"""Indexes that find a span's relatives, and the spans that overlap it in time, without a look at every span."""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from operator import itemgetter
from typing import Generic, TypeVar

from ragtrace.gates.request import Step
from ragtrace.traces.span import Span

Timed = TypeVar("Timed", Span, Step)

_START = itemgetter(0)


class Family:
    """Lists the spans so that each is followed by its descendants. Spans in a loop of parents are all each other's."""

    def __init__(self, spans: Mapping[str, Span]) -> None:
        self.depth: dict[str, int] = {}  # how many ancestors a span has
        self._spans = spans
        self._listed: list[str] = []
        # Where a span and its descendants begin and end in that list.
        self._first: dict[str, int] = {}
        self._end: dict[str, int] = {}
        ids = sorted(spans)
        children = defaultdict(list)
        for span_id in ids:
            children[spans[span_id].parent_id].append(span_id)
        for span_id in ids:
            if span_id not in self.depth:
                self._list_from(self._top(span_id), children)

    def is_above(self, elder: str, span_id: str) -> bool:
        return elder != span_id and self._first[elder] <= self._first[span_id] < self._end[elder]

    def count_relatives(self, span_id: str) -> int:
        return self.depth[span_id] + self._end[span_id] - self._first[span_id] - 1

    def descendants(self, span_id: str) -> Iterator[str]:
        own = map(self._listed.__getitem__, range(self._first[span_id], self._end[span_id]))
        return (each for each in own if each != span_id)

    def _top(self, span_id: str) -> list[str]:
        """Its root, or the loop that it hangs from."""
        line: dict[str, int] = {}
        while span_id in self._spans and span_id not in line:
            line[span_id] = len(line)
            span_id = self._spans[span_id].parent_id
        return list(line)[line.get(span_id, -1) :]

    def _list_from(self, top: list[str], children: Mapping[str, list[str]]) -> None:
        listed, first = self._listed, len(self._listed)
        listed += top
        self.depth.update(dict.fromkeys(top, len(top) - 1))
        waiting = [child for span_id in top for child in children.get(span_id, ()) if child not in self.depth]
        while waiting:
            span_id = waiting.pop()
            self.depth[span_id] = self.depth[self._spans[span_id].parent_id] + 1
            self._first[span_id] = len(listed)
            listed.append(span_id)
            waiting += children.get(span_id, ())
        for span_id in top:
            self._first[span_id], self._end[span_id] = first, len(listed)
        # From the back, a span's last descendant is met first.
        for span_id in reversed(listed[first + len(top) :]):
            end = self._end.setdefault(span_id, self._first[span_id] + 1)
            self._end.setdefault(self._spans[span_id].parent_id, end)


class Timeline(Generic[Timed]):
    """Keeps apart what differs much in length, so that one long span does not widen the search among short ones."""

    def __init__(self, items: Iterable[Timed]) -> None:
        by_length: dict[int, list[tuple[int, str, Timed]]] = defaultdict(list)
        for item in items:
            start_ns, end_ns = _period(item)
            by_length[1 << (end_ns - start_ns).bit_length()].append((start_ns, item.span_id, item))
        self._by_length: list[tuple[int, list[tuple[int, str, Timed]]]] = [
            (longest_ns, sorted(by_length[longest_ns])) for longest_ns in sorted(by_length)
        ]

    def near(self, item: Span | Step) -> Iterator[Timed]:
        """All that overlap it or touch it, and some that end shortly before it."""
        start_ns, end_ns = _period(item)
        for longest_ns, rows in self._by_length:
            first, end = bisect_left(rows, start_ns - longest_ns, key=_START), bisect_right(rows, end_ns, key=_START)
            for place in range(first, end):
                yield rows[place][2]


def _period(item: Span | Step) -> tuple[int, int]:
    """A damaged span may end before it starts."""
    return min(item.start_ns, item.end_ns), max(item.start_ns, item.end_ns)
