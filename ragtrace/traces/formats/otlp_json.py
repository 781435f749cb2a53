"""OTLP as JSON, with the spellings of older versions, and as Tempo and Jaeger's v3 API wrap it.

This is the gate's hot path.
"""

import json
import math
from collections.abc import Iterable, Iterator
from typing import Annotated, Any, TypeVar

import msgspec

from ragtrace.traces.formats.decoding import (
    MAX_NESTING,
    SPAN_DIGITS,
    TOO_DEEP,
    TRACE_DIGITS,
    Batch,
    Format,
    FormatError,
    Json,
    Nanoseconds,
    Origin,
    WrongValueError,
    all_spans,
    in_snake_case,
    link_to,
    parse_json,
    span_ids,
)
from ragtrace.traces.formats.values import DROPPED_TAG, KINDS, STATUSES, TYPED_KEYS, may_be_full, settled
from ragtrace.traces.span import REMOTE_PARENT, Attributes, Event, Span

T = TypeVar("T")

_HEX = b"0123456789abcdef"


class _Value(msgspec.Struct, gc=False, rename="camel"):
    string_value: str | None = None
    int_value: Annotated[int, msgspec.Meta(ge=-(2**63), le=2**63 - 1)] | None = None
    array_value: "_Array | None" = None
    bool_value: bool | None = None
    double_value: float | None = None
    kvlist_value: "_Map | None" = None
    bytes_value: str | None = None
    snake_string: None = in_snake_case("string_value")


class _Pair(msgspec.Struct, gc=False):
    key: str = ""
    value: _Value | None = None


class _Array(msgspec.Struct, gc=False):
    values: list[_Value] | None = None


class _Map(msgspec.Struct, gc=False):
    values: list[_Pair] | None = None


class _Status(msgspec.Struct, gc=False):
    code: int | str | None = None
    message: str | None = None


class _Event(msgspec.Struct, gc=False, rename="camel"):
    name: str | None = None
    time_unix_nano: Nanoseconds | None = None
    attributes: list[_Pair] | None = None


class _Link(msgspec.Struct, gc=False, rename="camel"):
    trace_id: str = ""
    span_id: str = ""
    attributes: list[_Pair] | None = None


class _Span(msgspec.Struct, gc=False, rename="camel"):
    trace_id: str = ""
    span_id: str = ""
    parent_span_id: str | None = None
    name: str | None = None
    kind: int | str | None = None
    start_time_unix_nano: Nanoseconds | None = None
    end_time_unix_nano: Nanoseconds | None = None
    attributes: list[_Pair] | None = None
    dropped_attributes_count: Annotated[int, msgspec.Meta(ge=0, lt=2**32)] | None = None
    events: list[_Event] | None = None
    links: list[_Link] | None = None
    status: _Status | None = None
    flags: Any = None
    snake_parent: None = in_snake_case("parent_span_id")
    snake_start: None = in_snake_case("start_time_unix_nano")
    snake_end: None = in_snake_case("end_time_unix_nano")
    snake_dropped: None = in_snake_case("dropped_attributes_count")


class _Scope(msgspec.Struct, gc=False):
    name: str | None = None


class _ScopeSpans(msgspec.Struct, gc=False, rename="camel"):
    scope: _Scope | None = None
    spans: list[_Span] | None = None
    instrumentation_library: _Scope | None = None


class _Resource(msgspec.Struct, gc=False):
    attributes: list[_Pair] | None = None


class _ResourceSpans(msgspec.Struct, gc=False, rename="camel"):
    resource: _Resource | None = None
    scope_spans: list[_ScopeSpans] | None = None
    instrumentation_library_spans: list[_ScopeSpans] | None = None
    snake_scopes: None = in_snake_case("scope_spans")

    @property
    def scopes(self) -> list[_ScopeSpans]:
        return (self.scope_spans or []) + (self.instrumentation_library_spans or [])


class _ExportRequest(msgspec.Struct, gc=False, rename="camel"):
    resource_spans: list[_ResourceSpans] | None = None
    snake_spans: None = in_snake_case("resource_spans")


_REQUEST = msgspec.json.Decoder(_ExportRequest, strict=False)
_SPAN = msgspec.json.Decoder(_Span, strict=False)
_RESOURCE = msgspec.json.Decoder(_Resource, strict=False)
_ANY = msgspec.json.Decoder()
_WRAPPER_KEYS = {"resource", "scope", "instrumentationLibrary", "schemaUrl"}
_SPAN_LIST_KEYS = {"resourceSpans", "batches", "scopeSpans", "instrumentationLibrarySpans"}


def decode(data: bytes, source: str) -> list[Span]:
    return all_spans(decode_request, data, source)


def decode_request(data: bytes) -> Batch:
    """One export request. Unknown fields are ignored, as OTLP demands, unless they stand in place of the spans."""
    batch = Batch()
    groups = parse_rejecting(_REQUEST, data, batch).resource_spans or []
    if not groups or _lacks_spans(groups):
        document = parse_json(_ANY, data)
        if "batches" in document:
            raise FormatError("is a trace of Tempo's, not an export request")
        _refuse_stray_lists(document)
    _add_spans(batch, groups)
    return batch


def _claims(head: Any) -> bool:
    wrapped = (each.resource_spans for each in (head.trace, head.result) if each)
    return head.resourceSpans is not None or head.batches is not None or any(each is not None for each in wrapped)


def _add_object(batch: Batch, head: Any, data: Json) -> None:
    if head.resourceSpans is not None:
        _add_saved(batch, data, head.resourceSpans)
    elif head.batches is not None:
        _add_saved(batch, data, head.batches, padded_ids=False)
    elif head.trace and head.trace.resource_spans is not None:
        if head.status in ("PARTIAL", 1):
            raise FormatError("is a trace that Tempo marks as partial")
        _add_saved(batch, data, head.trace.resource_spans, padded_ids=False)
    else:
        first = len(batch.spans)
        _add_saved(batch, data, head.result.resource_spans)
        # Jaeger does not store the count of dropped attributes.
        for span in batch.spans[first:]:
            span.dropped_attributes = span.dropped_attributes or int(may_be_full(len(span.attributes)))


def _add_saved(batch: Batch, data: Json, groups: list[_ResourceSpans], padded_ids: bool = True) -> None:
    if _lacks_spans(groups):
        document = parse_json(_ANY, data)
        _refuse_stray_lists(document.get("result") or document.get("trace") or document)
    _add_spans(batch, groups, padded_ids=padded_ids)


def parse_rejecting(decoder: msgspec.json.Decoder[T], data: Json, batch: Batch) -> T:
    """Parses a message, less the spans that have a wrong value, which `batch` counts as rejected."""
    try:
        return parse_json(decoder, data)
    except WrongValueError as error:
        try:
            # Only `json` reads a number of any size. Past 400 digits it is infinite as a float, and as wrong.
            document = json.loads(bytes(data), parse_int=lambda text: int(text) if len(text) < 400 else float(text))
            for path, group in _objects_in(document, "", "resourceSpans", "batches", "result", "trace"):
                for inner_path, inner in [(path, group), *_objects_in(group, path, "resourceSpans")]:
                    _reject_wrong_spans(batch, inner, inner_path)
            return parse_json(decoder, json.dumps(document).encode())
        except (ValueError, RecursionError):
            raise error from None


def _objects_in(parent: Any, path: str, *keys: str) -> Iterator[tuple[str, dict[str, Any]]]:
    for key in keys if isinstance(parent, dict) else ():
        value, place = parent.get(key), f"{path}.{key}".removeprefix(".")
        if isinstance(value, dict):
            yield place, value
        elif isinstance(value, list):
            yield from ((f"{place}[{number}]", item) for number, item in enumerate(value) if isinstance(item, dict))


def _reject_wrong_spans(batch: Batch, group: dict[str, Any], path: str) -> None:
    """A wrong value in the resource is one in each of its spans."""
    resource = _parse_part(_RESOURCE, group.get("resource") or {}, f"{path}.resource")
    attributes = {} if isinstance(resource, FormatError) else _attributes(resource.attributes)
    if isinstance(resource, FormatError):
        del group["resource"]
    for scope_path, scoped in _objects_in(group, path, "scopeSpans", "instrumentationLibrarySpans"):
        if not isinstance(spans := scoped.get("spans"), list):
            continue
        scoped["spans"] = []
        for number, span in enumerate(spans):
            parsed = _parse_part(_SPAN, span, f"{scope_path}.spans[{number}]")
            fault = resource if isinstance(resource, FormatError) else parsed
            if isinstance(fault, FormatError):
                ids = span if isinstance(span, dict) else {}
                batch.reject(fault)
                batch.origins.append(Origin.of(str(ids.get("traceId")), str(ids.get("parentSpanId")), attributes))
            else:
                scoped["spans"].append(span)


def _parse_part(decoder: msgspec.json.Decoder[T], value: Any, path: str) -> T | FormatError:
    try:
        return parse_json(decoder, json.dumps(value).encode())
    except WrongValueError as error:
        return FormatError(error.cause, f"{path}.{error.path}".removesuffix("."))


def _lacks_spans(groups: list[_ResourceSpans]) -> bool:
    return any(not group.scopes or any(scoped.spans is None for scoped in group.scopes) for group in groups)


def _refuse_stray_lists(wrapper: dict[str, Any]) -> None:
    """A group without spans is legal, but not if they stand under a key that is misspelt."""
    for key, value in wrapper.items():
        if key in _SPAN_LIST_KEYS and isinstance(value, list) and all(isinstance(inner, dict) for inner in value):
            for inner in value:
                _refuse_stray_lists(inner)
        elif key != "spans" and key not in _WRAPPER_KEYS and isinstance(value, list | dict) and value:
            raise FormatError("has data under a key that OTLP JSON does not have, where scopeSpans or spans belongs")


def _add_spans(batch: Batch, groups: Iterable[_ResourceSpans], *, padded_ids: bool = True) -> None:
    for group in groups:
        resource = _attributes(group.resource.attributes) if group.resource else {}
        for scoped in group.scopes:
            scope = scoped.scope or scoped.instrumentation_library
            scope_name = (scope.name or "") if scope else ""
            waiting = scoped.spans or []
            are_plain = _has_plain_ids(waiting)
            waiting.reverse()
            while waiting:
                # Each is freed once it is read, so that the next span is made in memory that is in the cache.
                raw = waiting.pop()
                try:
                    if not are_plain:
                        ids = span_ids(raw.trace_id, raw.span_id, raw.parent_span_id, padded=padded_ids)
                        raw.trace_id, raw.span_id, raw.parent_span_id = ids
                    _add_span(batch.spans, raw, resource, scope_name)
                except FormatError as error:
                    batch.reject(error)
                    batch.origins.append(Origin.of(raw.trace_id, raw.parent_span_id, resource))


def _has_plain_ids(spans: list[_Span]) -> bool:
    """Whether all are already as `span_ids` would give them. One look at all is faster than a look at each."""
    traces = [span.trace_id for span in spans]
    others = [span.span_id for span in spans] + [span.parent_span_id for span in spans if span.parent_span_id]
    return all(
        set(map(len, ids)) == {digits} and "0" * digits not in ids and not "".join(ids).encode().translate(None, _HEX)
        for ids, digits in ((traces, TRACE_DIGITS), (others, SPAN_DIGITS))
    )


def _add_span(spans: list[Span], raw: _Span, resource: Attributes, scope: str) -> None:
    pairs = raw.attributes or ()
    attributes: Attributes = {}
    needs_settling = False
    for pair in pairs:
        value = pair.value
        # The usual values, as `_value` reads them but without the call.
        if value is None:
            attributes[pair.key] = None
        elif (text := value.string_value) is not None:
            attributes[pair.key] = text
            if pair.key in TYPED_KEYS:
                needs_settling = True
        elif (number := value.int_value) is not None:
            attributes[pair.key] = number
        elif (array := value.array_value) is not None:
            attributes[pair.key] = items = []
            for item in array.values or ():
                items.append(item.string_value or _value(item, 1))
        else:
            attributes[pair.key] = _value(value, 0)
    kind = raw.kind
    span = Span(
        raw.trace_id,
        raw.span_id,
        raw.parent_span_id or "",
        raw.name or "",
        raw.start_time_unix_nano or 0,
        raw.end_time_unix_nano or 0,
        attributes,
        resource,
        raw.dropped_attributes_count or 0,
        kind if type(kind) is int and 0 <= kind <= 5 else _enum(kind, KINDS),
        0,
        "",
        scope,
    )
    if (status := raw.status) is not None and (status.code or status.message):
        span.status, span.status_message = _enum(status.code, STATUSES), status.message or ""
    if type(flags := raw.flags) is int:
        span.remote_parent = flags & REMOTE_PARENT == REMOTE_PARENT
    if raw.events:
        span.events = tuple(Event(e.name or "", e.time_unix_nano or 0, _attributes(e.attributes)) for e in raw.events)
    if raw.links:
        span.links = tuple(link_to(link.trace_id, link.span_id, _attributes(link.attributes)) for link in raw.links)
    if needs_settling or len(attributes) != len(pairs) or DROPPED_TAG in attributes:
        spans += settled(span, [(pair.key, _value(pair.value, 0)) for pair in pairs])
    else:
        spans.append(span)


def _enum(value: int | str | None, numbers: dict[str, int]) -> int:
    if isinstance(value, str):
        return numbers.get(value.rpartition("_")[2].lower(), 0)
    return value if value and value in numbers.values() else 0


def _attributes(pairs: list[_Pair] | None, depth: int = 0) -> Attributes:
    return {pair.key: _value(pair.value, depth) for pair in pairs} if pairs else {}


def _value(value: _Value | None, depth: int) -> Any:
    if value is None:
        return None
    if value.int_value is not None:
        return value.int_value
    if value.array_value is not None:
        if depth >= MAX_NESTING:
            raise FormatError(TOO_DEEP)
        return [item.string_value or _value(item, depth + 1) for item in value.array_value.values or ()]
    if value.string_value is not None:
        return value.string_value
    if value.bool_value is not None:
        return value.bool_value
    if value.kvlist_value is not None:
        if depth >= MAX_NESTING:
            raise FormatError(TOO_DEEP)
        return _attributes(value.kvlist_value.values, depth + 1)
    return value.bytes_value if value.double_value is None else value.double_value


def encode(spans: Iterable[Span]) -> bytes:
    """One export request, on one line."""
    groups = [
        {
            "resource": {"attributes": _encode_pairs(resource)},
            "scopeSpans": [
                {"scope": {"name": scope}, "spans": [_encode_span(span) for span in members]}
                for scope, members in scopes.items()
            ],
        }
        for resource, scopes in by_resource(spans)
    ]
    return msgspec.json.encode({"resourceSpans": groups})


def by_resource(spans: Iterable[Span]) -> Iterable[tuple[Attributes, dict[str, list[Span]]]]:
    """Each resource, with its spans by scope."""
    groups: dict[str, tuple[Attributes, dict[str, list[Span]]]] = {}
    resource: Attributes | None = None
    scopes: dict[str, list[Span]] = {}
    for span in spans:
        if span.resource is not resource:
            resource = span.resource
            scopes = groups.setdefault(repr(resource), (resource, {}))[1]
        scopes.setdefault(span.scope, []).append(span)
    return groups.values()


def _encode_span(span: Span) -> dict[str, Any]:
    fields = {
        "traceId": span.trace_id,
        "spanId": span.span_id,
        "parentSpanId": span.parent_id,
        "name": span.name,
        "kind": span.kind,
        "startTimeUnixNano": str(span.start_ns),
        "endTimeUnixNano": str(span.end_ns),
        "attributes": _encode_pairs(span.attributes),
        "droppedAttributesCount": span.dropped_attributes,
        "flags": REMOTE_PARENT * span.remote_parent,
        "events": [
            {"name": event.name, "timeUnixNano": str(event.time_ns), "attributes": _encode_pairs(event.attributes)}
            for event in span.events
        ],
        "links": [
            {"traceId": link.trace_id, "spanId": link.span_id, "attributes": _encode_pairs(link.attributes)}
            for link in span.links
        ],
        "status": {name: value for name, value in (("code", span.status), ("message", span.status_message)) if value},
    }
    return {name: value for name, value in fields.items() if value}


def _encode_pairs(attributes: Attributes) -> list[dict[str, Any]]:
    return [{"key": key, "value": _encode_value(value)} for key, value in attributes.items()]


def _encode_value(value: Any) -> dict[str, Any]:
    if isinstance(value, str):
        return {"stringValue": value}
    if isinstance(value, bool):
        return {"boolValue": value}
    if isinstance(value, int):
        return {"intValue": str(value)}
    if isinstance(value, float):
        name = "NaN" if math.isnan(value) else "Infinity" if value > 0 else "-Infinity"
        return {"doubleValue": value if math.isfinite(value) else name}
    if isinstance(value, dict):
        return {"kvlistValue": {"values": _encode_pairs(value)}}
    return {} if value is None else {"arrayValue": {"values": [_encode_value(item) for item in value]}}


FORMAT = Format(
    "OTLP (also from Tempo)",
    # In their full types, so that the pass that tells formats apart decodes the spans too.
    keys={
        "resourceSpans": list[_ResourceSpans] | None,
        "batches": list[_ResourceSpans] | None,
        "result": _ExportRequest | None,
        "trace": _ExportRequest | None,
        "status": Any,
        "resource_spans": None,  # refused, as by `in_snake_case`
    },
    claims=_claims,
    add=_add_object,
    trace_keys=("resourceSpans", "batches"),
)
