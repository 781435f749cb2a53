"""What spans show of the traffic that is not there: request numbers, and traces that no request covers."""

import hashlib
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass

import msgspec

from ragtrace.contract import attributes as attr
from ragtrace.traces.conventions.calls import recognise
from ragtrace.traces.span import Span

LARGEST_NUMBER = 2**53

_is_id = re.compile("[0-9a-f]{16}").fullmatch
_INTERNAL = 1

LOST, UNREAD, ROUTE = "lost_requests", "unread_traces", "unrecorded_routes"
# The name of the span that a store adds to a trace of which it may have lost some.
DAMAGED_TRACE = "ragtrace.damaged_trace"

EXPORT_WHOLE_TRACES = (
    "Export whole traces. Look for tail sampling that decided too early, a full export queue, or a missing file."
)
_RECORD_REQUEST = (
    "Turn on the instrumentation's capture of content and add fingerprints to the manifest, or use the SDK. "
    "If the service answers no user from documents, turn the rule `coverage` off for it in the policy."
)
_OPEN_REQUEST = "Open `recorder.request()` in this route. If it uses no documents, add it to the middleware's `exempt`."

_LONGEST_ROUTE = 200


class Mark(msgspec.Struct, frozen=True, gc=False):
    """The numbers from `first` to `last` are accounted for, and all before them were given out.

    A request accounts for its own, a checkpoint for none, and a note on what was left out for many. The request
    before `first` ended at `previous_end_ns`, or if that is 0, no later than `end_ns`. Those after `last` ended later.
    """

    sequence: str
    first: int
    last: int
    end_ns: int = 0
    previous_end_ns: int = 0
    checkpoint: str = ""
    sampled: bool = False
    service: str = ""
    trace_id: str = ""
    span_id: str = ""

    @classmethod
    def left_out(cls, sequence: str, first: int, last: int) -> "Mark":
        return cls(sequence, first, last, checkpoint=attr.CHECKPOINT_LEFT_OUT)

    @classmethod
    def lost(cls, sequence: str, first: int, last: int) -> "Mark":
        """What is absent among these was asked for, so no other input's note on what it left out excuses it."""
        return cls(sequence, first, last, checkpoint=attr.CHECKPOINT_LOST)


@dataclass(frozen=True, slots=True)
class Process:
    """What one process recorded and the input lacks. `last` is the mark with its highest number."""

    last: Mark
    closed: bool
    sampled: bool
    missing: int
    pending: int = 0
    left_out: int = 0


def is_checkpoint(span: Span) -> bool:
    return attr.CHECKPOINT in span.attributes and attr.STAGE not in span.attributes


def _read_mark(span: Span) -> Mark | None:
    """None for a span that has no numbering, or a malformed one. Its number then shows as a gap."""
    attributes = span.attributes
    sequence = attributes.get(attr.SEQUENCE_ID)
    if type(sequence) is not str or not _is_id(sequence):
        return None
    first = last = _number(attributes.get(attr.SEQUENCE_NUMBER))
    checkpoint = attributes[attr.CHECKPOINT] if is_checkpoint(span) else ""
    if type(checkpoint) is str and checkpoint in attr.CHECKPOINT_RANGES:
        first = _number(attributes.get(attr.CHECKPOINT_FIRST))
        return Mark(sequence, first, last, checkpoint=checkpoint) if 0 < first <= last else None
    if not last or checkpoint not in ("", attr.CHECKPOINT_OPEN, attr.CHECKPOINT_CLOSED):
        return None
    return Mark(
        sequence,
        first + 1 if checkpoint else first,
        last,
        span.end_ns,
        _number(attributes.get(attr.SEQUENCE_PREVIOUS_END)) * 1000,
        checkpoint,
        attributes.get(attr.SEQUENCE_SAMPLED) is True,
        span.service,
        span.trace_id,
        span.span_id,
    )


def marks_of(spans: Iterable[Span]) -> list[Mark]:
    return [mark for span in spans if attr.SEQUENCE_ID in span.attributes and (mark := _read_mark(span))]


def checkpoint_span(mark: Mark, time_ns: int) -> Span:
    """For whoever gates an export: which numbers were not asked for, or how many had been given out."""
    digest = hashlib.sha256(f"{mark.sequence} {mark.checkpoint} {mark.first} {mark.last}".encode()).hexdigest()
    attributes = {attr.CHECKPOINT: mark.checkpoint, attr.SEQUENCE_ID: mark.sequence, attr.SEQUENCE_NUMBER: mark.last}
    if mark.checkpoint in attr.CHECKPOINT_RANGES:
        attributes[attr.CHECKPOINT_FIRST] = mark.first
    resource = {"service.name": mark.service or "ragtrace"}
    return Span(digest[:32], digest[32:48], "", attr.CHECKPOINT, time_ns, time_ns, attributes, resource, kind=_INTERNAL)


def _number(value: object) -> int:
    if type(value) is float and value.is_integer():
        value = int(value)  # JavaScript has one kind of number
    return value if type(value) is int and 0 < value <= LARGEST_NUMBER else 0


class Unseen(msgspec.Struct, frozen=True, array_like=True, gc=False):
    """`kind` is the count that it goes into. It is not `whole` while spans that would explain it may still come."""

    kind: str
    message: str
    remedy: str
    trace_id: str
    span_id: str
    start_ns: int
    service: str
    services: frozenset[str] = frozenset()
    whole: bool = True
    requests: int = 1


def cut_span(spans: list[Span]) -> tuple[Span, str] | None:
    """In a trace of other AI instrumentation, a span of it that has lost its parent, and whose it seems to be."""
    ids = {span.span_id for span in spans}
    orphans = [span for span in spans if span.parent_id and span.parent_id not in ids and _needs_parent(span)]
    if not orphans:
        return None
    # Any copy of a span may be the one that kept the flag.
    entries = {span.span_id for span in spans if not _needs_parent(span)}
    orphan = min((span for span in orphans if span.span_id not in entries), key=_order, default=None)
    known = (each.instrumentation for span in sorted(spans, key=_order) if (each := recognise(span)))
    name = next(known, "other" if any(attr.FOREIGN_STAGE in span.attributes for span in spans) else None)
    return (orphan, name) if orphan and name else None


def cut_message(instrumentation: str) -> str:
    return f"part of a trace of {instrumentation} instrumentation is missing: a span's parent never arrived"


def unread_trace(spans: list[Span], leniency: Callable[[str], int]) -> Unseen | None:
    """For a trace that has no request. Of the services that make a call, it goes to the one with least `leniency`."""
    calls = [(span, each) for span in spans if (each := recognise(span)) and each.call]
    if calls:
        span, first = min(calls, key=lambda pair: (leniency(pair[0].service), *_order(pair[0]), pair[1]))
        kinds = ", ".join(sorted({each.call for _, each in calls}))
        message = (
            f"a trace that seems to be of {first.instrumentation} instrumentation makes calls ({kinds}), "
            "but shows nothing that the gate can check"
        )
        remedy = _RECORD_REQUEST
    elif cut := cut_span(spans):
        span, message, remedy = cut[0], cut_message(cut[1]), EXPORT_WHOLE_TRACES
    else:
        return None
    ids = {each.span_id for each in spans}
    whole = all(not each.parent_id or each.parent_id in ids for each in spans)
    start_ns, services = min(each.start_ns for each in spans), frozenset(each.service for each in spans)
    return Unseen(UNREAD, message, remedy, span.trace_id, span.span_id, start_ns, span.service, services, whole)


def unrecorded_route(span: Span) -> Unseen:
    route = span.attributes[attr.UNRECORDED_ROUTE]
    name = route if type(route) is str and len(route) <= _LONGEST_ROUTE else "(no template)"
    message = f"the route {name} answered without opening a request"
    return Unseen(ROUTE, message, _OPEN_REQUEST, span.trace_id, span.span_id, span.start_ns, span.service)


def _needs_parent(span: Span) -> bool:
    """Our own spans account for themselves, and may hang under spans that another provider exports."""
    is_own = attr.STAGE in span.attributes or attr.SEQUENCE_ID in span.attributes
    return not (is_own or span.is_entry)


def _order(span: Span) -> tuple[int, str]:
    return span.start_ns, span.span_id
