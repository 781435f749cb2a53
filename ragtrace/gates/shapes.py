"""Tells the shape of a trace from what differs between the traces of one application.

Ids, times and tokens differ. Everything else is the shape: which attributes each span has, every other value and text,
the order in which the spans start, and which span names which. Traces of one shape have the same steps in the same
order, and the same damage as long as their tokens are well formed and their lists are of the stated lengths.
"""

from collections.abc import Callable, Collection, Sequence
from functools import lru_cache
from itertools import chain
from operator import itemgetter
from typing import Any

import msgspec
from msgspec import convert

from ragtrace.contract import attributes as attr
from ragtrace.gates.assembly import BY_START
from ragtrace.gates.parsing import RequestFields, StepFields, are_hex, request_of
from ragtrace.gates.request import Request
from ragtrace.traces.span import Span

_MOST_SPANS = 32
_MOST_ATTRIBUTES = 512
_MOST_LAYOUTS = 1024

# What may differ within a shape. Any other attribute is part of the shape.
_OF_REQUEST = frozenset(
    {attr.USER, attr.ACTOR, attr.TENANT, attr.GROUPS, attr.LINKS, attr.QUERY, attr.QUERY_SECRETS}
    | {attr.QUERY_FINGERPRINTS, attr.SEQUENCE_ID, attr.SEQUENCE_NUMBER, attr.SEQUENCE_PREVIOUS_END}
)
_DOCUMENTS = frozenset({attr.DOCS, attr.CITED, attr.EXCLUDED, attr.ACL_ALLOWED, attr.ACL_DENIED})
_TEXTS = frozenset({attr.ANSWER, attr.DIGESTS, attr.FINGERPRINTS, attr.PROMPT_FINGERPRINTS, attr.ANSWER_FINGERPRINTS})
# The attributes that are read, and whose meaning does not depend on the manifest. A trace with any other has no shape.
_UNDERSTOOD = frozenset(
    {*_OF_REQUEST, *_DOCUMENTS, *_TEXTS, attr.STAGE, attr.REQUEST, attr.AFTER, attr.COUNT, attr.ANSWER_SECRETS}
    | {attr.SCHEMA, attr.KEY_ID, attr.STEPS, attr.OUTCOME, attr.CORPUS_VERSION, attr.SAMPLE_ID, attr.SEQUENCE_SAMPLED}
    | {attr.ACL_DECISION, attr.ACL_CACHED, attr.ORIGIN, attr.CONTENT, attr.REFUSED}
)
_NOT_UNDERSTOOD = {*RequestFields.__struct_encode_fields__, *StepFields.__struct_encode_fields__} - _UNDERSTOOD

_encode = msgspec.msgpack.Encoder().encode
_length = list.__len__  # unlike `len`, it refuses what is no list

# What odd values raise on their way through this module.
MISFITS = (TypeError, ValueError, OverflowError, RecursionError, msgspec.MsgspecError)

Pick = Callable[[list[Any]], Sequence[Any]]


class Layout(msgspec.Struct, eq=False):
    """Where things are in traces whose spans have the same attributes. A `Pick` is given all their values in a row."""

    request_span: int
    checks: list[int]
    with_texts: list[int]
    with_digests: list[int]
    fixed: Pick
    varying: Pick
    documents: Pick
    requests_named: Pick
    afters: Pick
    counted: Pick
    counts: Pick


class Outline(msgspec.Struct, gc=False):
    """A trace of one request, which is read but for its steps. The tokens of its documents are not yet checked."""

    layout: Layout
    shape: bytes  # what the layout leaves open
    spans: list[Span]  # in the order of their starts
    request: Request
    documents: Sequence[list[str]]  # each list of documents that a step has


def outline(spans: list[Span]) -> Outline | None:
    """None unless they are the span of one request and a few steps that have `after`. Raises one of the `MISFITS`."""
    if len(spans) > _MOST_SPANS:
        return None
    spans = sorted(spans, key=BY_START)
    names: list[str | None] = []
    values: list[Any] = []
    place: dict[str, int] = {}
    parents: list[str] = []
    rest = []
    for span in spans:
        attributes = span.attributes
        if attr.STAGE not in attributes or span.dropped_attributes:
            return None
        place[span.span_id] = len(parents)
        parents.append(span.parent_id)
        names += attributes
        names.append(None)
        values += attributes.values()
        links = span.links and [link.attributes for link in span.links]
        rest.append((span.name, span.scope, span.status_message, span.events, span.resource, links))
    if len(place) < len(spans) or len(names) > _MOST_ATTRIBUTES or (layout := _layout(tuple(names))) is None:
        return None
    if (request := _request(spans, layout, values)) is None:
        return None
    afters = layout.afters(values)
    named = [*map(place.get, chain(parents, layout.requests_named(values), *afters))]
    ends = _ranks([spans[check].end_ns for check in layout.checks]) if len(layout.checks) > 1 else None
    # As bytes, since True equals 1 in Python and only one of them is a well-formed number.
    shape = _encode((layout.fixed(values), rest, named, [*map(_length, afters)], ends))
    return Outline(layout, shape, spans, request, layout.documents(values))


def _request(spans: list[Span], layout: Layout, values: list[Any]) -> Request | None:
    """None if something that may differ within a shape is damaged."""
    if None in layout.varying(values) or _encode([*map(_length, layout.counted(values))]) != _encode(
        layout.counts(values)
    ):
        return None
    span = spans[layout.request_span]
    fields = convert(span.attributes, RequestFields)
    digits = fields.digits()
    for step in layout.with_texts:
        digits += convert(spans[step].attributes, StepFields).digits()
    return request_of(span, fields, []) if span.start_ns > 0 and are_hex(digits) else None


def _ranks(times: list[int]) -> list[int]:
    return list(map(sorted(times).index, times))


@lru_cache(_MOST_LAYOUTS)
def _layout(names: tuple[str | None, ...]) -> Layout | None:
    """`names` are those of each span's attributes, followed by None."""
    spans: list[dict[str, int]] = [{}]
    for place, name in enumerate(names):
        if name is None:
            spans.append({})
        else:
            spans[-1][name] = place - (len(spans) - 1)
    spans.pop()
    requests = [span for span in spans if attr.STEPS in span]
    steps = [span for span in spans if attr.STEPS not in span]
    if len(requests) != 1 or not all(attr.AFTER in step for step in steps) or not _NOT_UNDERSTOOD.isdisjoint(names):
        return None

    def places(wanted: Collection[str], among: list[dict[str, int]] = steps) -> list[int]:
        return [place for span in among for name, place in span.items() if name in wanted]

    def having(wanted: Collection[str]) -> list[int]:
        return [number for number, span in enumerate(spans) if span is not requests[0] and places(wanted, [span])]

    varying, documents = places(_OF_REQUEST, requests) + places(_TEXTS), places(_DOCUMENTS)
    lengths = [
        (span[name], span[count])
        for span in spans
        for name, count in ((attr.DOCS, attr.COUNT), *((name, name + attr.LENGTH_SUFFIX) for name in span))
        if count in span and name in attr.LIST_ATTRIBUTES and span.get(name) in (*varying, *documents)
    ]
    counted, counts = [place for place, _ in lengths], [place for _, place in lengths]
    picked = (varying, documents, places([attr.REQUEST]), places([attr.AFTER]), counted, counts)
    fixed = sorted(set(range(len(names) - len(spans))).difference(*picked))
    kinds = having([attr.ACL_DECISION]), having(_TEXTS), having([attr.DIGESTS])
    return Layout(spans.index(requests[0]), *kinds, *map(_picker, (fixed, *picked)))


def _picker(places: list[int]) -> Pick:
    if len(places) > 1:
        return itemgetter(*places)
    # Of one item, `itemgetter` would give no sequence.
    return itemgetter(slice(places[0], places[0] + 1) if places else slice(0))
