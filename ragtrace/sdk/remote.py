"""Steps that another service records. The two headers that go there and back hold span ids, counts and tokens."""

import re
from secrets import token_hex
from typing import Any, NamedTuple, Self

from opentelemetry.trace import SpanContext, TraceFlags, get_current_span

from ragtrace.sdk.block import Block, parent_context, records
from ragtrace.sdk.ledger import Chunk, Frontier, Ledger, hex_id
from ragtrace.sdk.notices import Notice

_REQUEST_HEADER = "ragtrace-request"
_REPLY_HEADER = "ragtrace-reply"
# Together these keep a header under the 8 KiB that servers and proxies commonly allow.
_MAX_IDS = 256
_MAX_DOCS = 100
_NO_RETRIEVAL = "none"
_TOO_MANY = "many"

_ID = "(?!0{16})[0-9a-f]{16}"
_IDS = f"((?:{_ID}(?:-{_ID}){{0,{_MAX_IDS - 1}}})?)"
_TOKEN = "[0-9a-f]{32}"
_SEEN = rf"([01])\.({_NO_RETRIEVAL}|{_TOO_MANY}|(?:{_TOKEN}(?:-{_TOKEN}){{0,{_MAX_DOCS - 1}}})?)"
_REQUEST = re.compile(
    rf"1\.((?!0{{32}})[0-9a-f]{{32}})\.({_ID})\.({_ID})\.([01])\.([0-9a-f]{{8}})\.({_ID})\.{_IDS}\.{_SEEN}"
)
_REPLY = re.compile(rf"1\.({_ID})\.([0-9]{{1,9}})\.([01])\.{_IDS}\.{_SEEN}")


class StepSummary(NamedTuple):
    """What a framework integration on the other side needs to know of this side's steps, as the header spells it."""

    checked: str = "0"
    docs: str = _NO_RETRIEVAL

    @classmethod
    def of(cls, ledger: Ledger, skip: int = 0) -> Self:
        """`skip` is how many of the first chunks the other side knows already."""
        docs = dict.fromkeys(chunk.doc or "" for chunk in ledger.retrieved[skip:])
        listed = _TOO_MANY if len(docs) > _MAX_DOCS or "" in docs else "-".join(docs)
        return cls(f"{ledger.checked:d}", listed if ledger.has_source else _NO_RETRIEVAL)

    def tell(self, ledger: Ledger) -> None:
        if self.checked == "1":
            ledger.checked = True
        if self.docs != _NO_RETRIEVAL:
            # Documents that could not be listed stand as one that is unknown.
            chunks = [Chunk(None if doc == _TOO_MANY else doc, None) for doc in _split(self.docs)]
            ledger.has_source = True
            ledger.retrieved += chunks
            ledger.retrieved_elsewhere += chunks


class RequestHeader(NamedTuple):
    trace_id: int
    request_id: str
    parent_id: str
    sampled: bool
    key_id: str
    call_id: str
    after: list[str]
    seen: StepSummary

    def headers(self) -> dict[str, str]:
        fields = f"{self.trace_id:032x}.{self.request_id}.{self.parent_id}.{self.sampled:d}.{self.key_id}"
        return {_REQUEST_HEADER: f"1.{fields}.{self.call_id}.{'-'.join(self.after)}.{'.'.join(self.seen)}"}

    @classmethod
    def read(cls, headers: Any) -> Self | None:
        match = _REQUEST.fullmatch(_header(headers, _REQUEST_HEADER))
        if match is None:
            return None
        trace_id, request_id, parent_id, sampled, key_id, call_id, after, *seen = match.groups()
        return cls(
            int(trace_id, 16), request_id, parent_id, sampled == "1", key_id, call_id, _split(after), StepSummary(*seen)
        )


class ReplyHeader(NamedTuple):
    call_id: str
    steps: int
    whole: bool
    last: list[str]
    seen: StepSummary

    def headers(self) -> dict[str, str]:
        fields = f"{self.call_id}.{self.steps}.{self.whole:d}.{'-'.join(self.last)}"
        return {_REPLY_HEADER: f"1.{fields}.{'.'.join(self.seen)}"}

    @classmethod
    def read(cls, headers: Any) -> Self | None:
        match = _REPLY.fullmatch(_header(headers, _REPLY_HEADER))
        if match is None:
            return None
        call_id, steps, whole, last, *seen = match.groups()
        return cls(call_id, int(steps), whole == "1", _split(last), StepSummary(*seen))


def remote_context(trace_id: int, span_id: str, *, sampled: bool = True) -> SpanContext:
    flags = TraceFlags(TraceFlags.SAMPLED if sampled else TraceFlags.DEFAULT)
    return SpanContext(trace_id, int(span_id, 16), is_remote=True, trace_flags=flags)


def remote_frontier(trace_id: int, span_ids: list[str]) -> Frontier:
    return {span_id: remote_context(trace_id, span_id) for span_id in span_ids}


def _split(ids: str) -> list[str]:
    return ids.split("-") if ids else []


def _header(headers: Any, wanted: str) -> str:
    """From a mapping, or from pairs as gRPC and ASGI give them. Empty unless there is exactly one value."""
    try:
        pairs = headers.items() if hasattr(headers, "items") else headers
        values = {_text(value).strip() for name, value in pairs if _text(name).lower() == wanted}
    except Exception:
        return ""
    return values.pop() if len(values) == 1 else ""


def _text(value: object) -> str:
    return value.decode("latin-1") if isinstance(value, bytes) else str(value)


class RemoteCall(Block):
    """One call to a service. Send `headers` with it, and pass the response's headers to `returned`."""

    def __init__(self, ledger: Ledger) -> None:
        super().__init__(ledger)
        ledger.hold()
        self._answered = False
        self._outbound = RequestHeader(
            trace_id=ledger.trace_id,
            request_id=ledger.request_id,
            parent_id=hex_id(get_current_span(parent_context(ledger)).get_span_context()),
            sampled=ledger.recording,
            key_id=ledger.config.key.id,
            call_id=token_hex(8),
            after=last_steps(ledger),
            seen=StepSummary.of(ledger),
        )

    @property
    def headers(self) -> dict[str, str]:
        return self._outbound.headers()

    @records
    def returned(self, headers: Any) -> None:
        """Counts the service's steps. Steps that begin from now on come after them."""
        ledger = self._ledger
        reply = ReplyHeader.read(headers)
        # The call id keeps a cached response, with the count of some earlier call, from being believed.
        if reply is None or reply.call_id != self._outbound.call_id:
            ledger.mark_incomplete(Notice.NO_REPLY)
            return
        self._answered = True
        ledger.advance(self._outbound.after, remote_frontier(ledger.trace_id, reply.last), reply.steps)
        reply.seen.tell(ledger)
        if not reply.whole:
            ledger.mark_incomplete(Notice.REMOTE_DAMAGED)

    def _finish(self, error: BaseException | None) -> None:
        if not self._answered:
            # Even if the call failed: the service may have retrieved something all the same.
            self._ledger.mark_incomplete(Notice.NO_REPLY)
        self._ledger.release()


def last_steps(ledger: Ledger) -> list[str]:
    span_ids = list(ledger.ended_last())
    if len(span_ids) > _MAX_IDS:
        ledger.mark_incomplete(Notice.TOO_WIDE)
    return span_ids[:_MAX_IDS]
