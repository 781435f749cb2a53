"""The spans of one trace with their family tree. Copies become one span, whatever order they came in."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from itertools import chain
from typing import Any

from msgspec.structs import replace

from ragtrace.contract import attributes as attr
from ragtrace.gates.family import Family, Timeline
from ragtrace.gates.limits import FREE_COMPARISONS
from ragtrace.traces.span import Attributes, Span

_NO_IDS: frozenset[str] = frozenset()


def _merge_copies(copies: list[Span]) -> tuple[Span, bool]:
    """Of a span that retries or overlapping exports repeated: the merged one, and whether its evidence differed."""
    copies = sorted(copies, key=repr)
    evidence = [_evidence(copy) for copy in copies]
    # repr, because True == 1 in Python.
    differ = len({repr(sorted(attributes.items())) for attributes in evidence}) > 1
    others = {name: value for copy in copies for name, value in copy.attributes.items() if not _is_ours(name)}
    merged = replace(
        copies[-1],
        attributes=others | (_unite(evidence) if differ else evidence[0]),
        # Backends that round to microseconds round down, so the latest time is the exact one.
        start_ns=max(copy.start_ns for copy in copies),
        end_ns=max(copy.end_ns for copy in copies),
        parent_id=max(copy.parent_id for copy in copies),
        dropped_attributes=max(copy.dropped_attributes for copy in copies),
    )
    return merged, differ


def _is_ours(name: str) -> bool:
    # Scrub marks describe the collector that stored a copy, not the request.
    return name.startswith(attr.PREFIX) and not name.startswith(attr.SCRUB_PREFIX)


def _evidence(span: Span) -> Attributes:
    return {name: value for name, value in span.attributes.items() if _is_ours(name)}


def _unite(copies: list[Attributes]) -> Attributes:
    united: Attributes = {}
    for name in sorted({name for copy in copies for name in copy}):
        values = _distinct([copy[name] for copy in copies if name in copy])
        lists = [value for value in values if isinstance(value, list)]
        if len(values) == 1:
            united[name] = values[0]
        elif lists and name != attr.DIGESTS:
            united[name] = _distinct([item for value in lists for item in value])
    if any(copy.get(attr.DOCS) != united.get(attr.DOCS) for copy in copies if attr.DIGESTS in copy):
        united.pop(attr.DIGESTS, None)  # no longer parallel to the documents
    return united


def _distinct(values: list[Any]) -> list[Any]:
    return list({repr(value): value for value in values}.values())


class Trace:
    __slots__ = ("_family", "_timeline", "disputed", "spans")

    def __init__(self, spans: list[Span]) -> None:
        self.spans = {span.span_id: span for span in spans}
        self.disputed = self._merge(spans) if len(self.spans) < len(spans) else _NO_IDS
        self._family: Family | None = None
        self._timeline: Timeline[Span] | None = None

    @property
    def family(self) -> Family:
        if self._family is None:
            self._family = Family(self.spans)
        return self._family

    def ancestors(self, span_id: str) -> Iterator[Span]:
        """Nearest first. Stops at a lost span, and at a loop of parents."""
        seen = {span_id}
        span = self.spans.get(self.spans[span_id].parent_id)
        while span is not None and span.span_id not in seen:
            yield span
            seen.add(span.span_id)
            span = self.spans.get(span.parent_id)

    def nearest(self, is_wanted: Callable[[Span], bool]) -> Callable[[str], Span | None]:
        """Finds a span's nearest ancestor that is wanted. It remembers the way, so no span is passed twice."""
        spans = self.spans
        known: dict[str, Span | None] = {}

        def find(span_id: str) -> Span | None:
            passed: dict[str, None] = {}
            span = spans.get(spans[span_id].parent_id)
            while span is not None and not (span.span_id in known or span.span_id in passed or is_wanted(span)):
                passed[span.span_id] = None
                span = spans.get(span.parent_id)
            found = None if span is None or span.span_id in passed else known.get(span.span_id, span)
            known.update(dict.fromkeys(passed, found))
            return None if found is spans[span_id] else found

        return find

    def are_related(self, one: str, other: str) -> bool:
        """Whether either is an ancestor of the other."""
        return self.family.is_above(one, other) or self.family.is_above(other, one)

    def maybe_nested(self, span_id: str) -> Iterator[str]:
        """The ids of all its relatives that overlap it in time, with some others and some repeats."""
        relatives = chain((span.span_id for span in self.ancestors(span_id)), self.family.descendants(span_id))
        if self.family.count_relatives(span_id) <= FREE_COMPARISONS:
            return relatives
        if self._timeline is None:
            self._timeline = Timeline(self.spans.values())
        # Each of the two holds them all, so the shorter one ends the search.
        near = (span.span_id for span in self._timeline.near(self.spans[span_id]))
        return chain.from_iterable(zip(relatives, near, strict=False))

    def _merge(self, spans: list[Span]) -> frozenset[str]:
        """The ids of those whose copies differ."""
        copies_of, disputed = defaultdict(list), []
        for span in spans:
            copies_of[span.span_id].append(span)
        for span_id, copies in copies_of.items():
            if len(copies) > 1:
                self.spans[span_id], differ = _merge_copies(copies)
                if differ:
                    disputed.append(span_id)
        return frozenset(disputed)
