"""OTLP as protobuf. `TracesData` has the wire form of an export request, and its module does not load gRPC."""

import base64
from collections.abc import Iterable, Iterator, Sized
from typing import Any

from google.protobuf.message import DecodeError, Message
from google.protobuf.unknown_fields import UnknownFieldSet
from opentelemetry.proto.common.v1.common_pb2 import AnyValue, KeyValue
from opentelemetry.proto.trace.v1 import trace_pb2

from ragtrace.traces.formats.decoding import (
    BAD_TIME,
    MAX_NESTING,
    MAX_TIME_NS,
    TOO_DEEP,
    Batch,
    FormatError,
    Origin,
    all_spans,
    link_to,
    span_ids,
)
from ragtrace.traces.formats.otlp_json import by_resource
from ragtrace.traces.formats.values import DROPPED_TAG, TYPED_KEYS, settled
from ragtrace.traces.span import REMOTE_PARENT, STATUS_ERROR, Attributes, Event, Span

_ZERO_TRACE = "0" * 32
_ZERO_SPAN = "0" * 16


def decode(data: bytes, source: str) -> list[Span]:
    return all_spans(decode_request, data, source)


def decode_request(data: bytes) -> Batch:
    """One export request. Unknown fields are ignored, as OTLP demands, unless they stand in place of the spans."""
    message = _parse(data)
    _refuse_unknown_fields(wrapper for wrapper, contents in _wrappers(message) if not contents)
    return _batch(message)


def decode_saved(data: bytes) -> Batch:
    """A message from a file, where one damaged byte can turn a list of spans into an unknown field."""
    message = _parse(data)
    _refuse_unknown_fields(wrapper for wrapper, _ in _wrappers(message))
    return _batch(message)


def _wrappers(message: trace_pb2.TracesData) -> Iterator[tuple[Message, Sized]]:
    yield message, message.resource_spans
    for group in message.resource_spans:
        yield group, group.scope_spans
        yield from ((scoped, scoped.spans) for scoped in group.scope_spans)


def _refuse_unknown_fields(wrappers: Iterable[Message]) -> None:
    if any(len(UnknownFieldSet(wrapper)) for wrapper in wrappers):
        raise FormatError("the protobuf message has fields that OTLP traces do not: it is corrupt or of another kind")


def _parse(data: bytes) -> trace_pb2.TracesData:
    try:
        return trace_pb2.TracesData.FromString(data)
    except DecodeError:
        raise FormatError("the OTLP protobuf message is cut, corrupt or nested too deeply") from None


def _batch(message: trace_pb2.TracesData) -> Batch:
    batch = Batch()
    for group in message.resource_spans:
        resource = _attributes(group.resource.attributes)
        for scoped in group.scope_spans:
            scope = scoped.scope.name
            for raw in scoped.spans:
                try:
                    _add_span(batch.spans, raw, resource, scope)
                except FormatError as error:
                    batch.reject(error)
                    batch.origins.append(Origin.of(raw.trace_id.hex(), raw.parent_span_id.hex(), resource))
    return batch


def _add_span(spans: list[Span], raw: trace_pb2.Span, resource: Attributes, scope: str) -> None:
    trace, own, parent = raw.trace_id.hex(), raw.span_id.hex(), raw.parent_span_id.hex()
    sized = len(trace) == 32 and len(own) == 16 and len(parent) in (0, 16)
    if not sized or trace == _ZERO_TRACE or _ZERO_SPAN in (own, parent):
        trace, own, parent = span_ids(trace, own, parent)
    # A slice is made in one call. Iterating over a repeated field ends in an IndexError, which costs more than an item.
    pairs = raw.attributes[:]
    attributes: Attributes = {}
    needs_settling = False
    for pair in pairs:
        key, value = pair.key, pair.value
        # The usual kinds first, since asking which kind a value is costs more than reading it.
        if text := value.string_value:
            attributes[key] = text
            if key in TYPED_KEYS:
                needs_settling = True
        elif number := value.int_value:
            attributes[key] = number
        elif items := value.array_value.values[:]:
            attributes[key] = [item.string_value or _value(item, 1) for item in items]
        else:
            attributes[key] = _value(value, 0)
    start, end, kind = raw.start_time_unix_nano, raw.end_time_unix_nano, raw.kind
    span = Span(trace, own, parent, raw.name, start, end, attributes, resource, raw.dropped_attributes_count)
    span.scope = scope
    span.kind = kind if 0 <= kind <= 5 else 0
    span.remote_parent = raw.flags & REMOTE_PARENT == REMOTE_PARENT
    if raw.HasField("status"):
        status = raw.status
        span.status, span.status_message = status.code if 0 <= status.code <= STATUS_ERROR else 0, status.message
    if events := raw.events:
        span.events = tuple(Event(event.name, event.time_unix_nano, _attributes(event.attributes)) for event in events)
        end = max(end, *(event.time_ns for event in span.events))
    if start > MAX_TIME_NS or end > MAX_TIME_NS:
        raise FormatError(BAD_TIME)
    if links := raw.links:
        span.links = tuple(
            link_to(to.trace_id.hex(), to.span_id.hex(), _attributes(to.attributes[:])) for to in links[:]
        )
    if needs_settling or len(attributes) != len(pairs) or DROPPED_TAG in attributes:
        spans += settled(span, [(pair.key, _value(pair.value, 0)) for pair in pairs])
    else:
        spans.append(span)


def _attributes(pairs: Iterable[KeyValue], depth: int = 0) -> Attributes:
    return {pair.key: _value(pair.value, depth) for pair in pairs}


def _value(value: AnyValue, depth: int) -> Any:
    field = value.WhichOneof("value")
    if field in ("array_value", "kvlist_value") and depth >= MAX_NESTING:
        raise FormatError(TOO_DEEP)
    if field == "array_value":
        return [item.string_value or _value(item, depth + 1) for item in value.array_value.values[:]]
    if field == "kvlist_value":
        return _attributes(value.kvlist_value.values, depth + 1)
    if field == "bytes_value":
        return base64.b64encode(value.bytes_value).decode()
    return None if field is None else getattr(value, field)


def encode(spans: Iterable[Span]) -> bytes:
    """One export request."""
    message = trace_pb2.TracesData()
    for resource, scopes in by_resource(spans):
        group = message.resource_spans.add()
        _fill_pairs(group.resource.attributes, resource)
        for scope, members in scopes.items():
            scoped = group.scope_spans.add()
            scoped.scope.name = scope
            for span in members:
                _fill_span(scoped.spans, span)
    return message.SerializeToString()


def _fill_span(container: Any, span: Span) -> None:
    raw = container.add(
        trace_id=bytes.fromhex(span.trace_id),
        span_id=bytes.fromhex(span.span_id),
        parent_span_id=bytes.fromhex(span.parent_id),
        name=span.name,
        kind=span.kind,
        start_time_unix_nano=span.start_ns,
        end_time_unix_nano=span.end_ns,
        dropped_attributes_count=span.dropped_attributes,
        flags=REMOTE_PARENT * span.remote_parent,
    )
    _fill_pairs(raw.attributes, span.attributes)
    if span.status or span.status_message:
        raw.status.code, raw.status.message = span.status, span.status_message
    for event in span.events:
        _fill_pairs(raw.events.add(name=event.name, time_unix_nano=event.time_ns).attributes, event.attributes)
    for link in span.links:
        added = raw.links.add(trace_id=bytes.fromhex(link.trace_id), span_id=bytes.fromhex(link.span_id))
        _fill_pairs(added.attributes, link.attributes)


def _fill_pairs(container: Any, attributes: Attributes) -> None:
    for key, value in attributes.items():
        _fill_value(container.add(key=key).value, value)


def _fill_value(target: AnyValue, value: Any) -> None:
    if isinstance(value, str):
        target.string_value = value
    elif isinstance(value, bool):
        target.bool_value = value
    elif isinstance(value, int):
        target.int_value = value
    elif isinstance(value, float):
        target.double_value = value
    elif isinstance(value, dict):
        target.kvlist_value.SetInParent()
        _fill_pairs(target.kvlist_value.values, value)
    elif value is not None:
        # Without this an empty list, which means none, would arrive as no value, which means unknown.
        target.array_value.SetInParent()
        for item in value:
            _fill_value(target.array_value.values.add(), item)
