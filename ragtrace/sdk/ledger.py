"""The state of one request, shared by its steps in whatever thread or task they run."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from threading import RLock
from typing import Any

from opentelemetry.trace import Span, SpanContext, StatusCode, set_span_in_context

from ragtrace.contract import attributes as names
from ragtrace.sdk.chunks import as_list
from ragtrace.sdk.config import AttributeValues, RecorderConfig
from ragtrace.sdk.notices import Notice
from ragtrace.sdk.numbering import ProcessNumbering

# Steps by span id.
Frontier = dict[str, SpanContext]

_ONLY_TEXT = frozenset({str})


class Chunk:
    """Equal only to itself: two retrievals of one passage are two chunks."""

    __slots__ = ("doc", "text")

    def __init__(self, doc: str | None, text: str | None) -> None:
        self.doc = doc
        self.text = text


class Ledger:
    """Counts the steps, knows which ended last, and ends the request span when nothing holds it open any more.

    `span` is the request span. When the request belongs to another process, it is only the parent of the steps, and
    there is no `numbering`.
    """

    outcome = "ok"
    steps = 0
    whole = True
    block_ended = False
    sealed = False
    # For the framework integrations, which work out a prompt's documents and order from these and from `retrieved`.
    checked = False
    has_source = False
    needs_source = False
    listener: Any = None

    def __init__(
        self,
        config: RecorderConfig,
        span: Span,
        trace_id: int,
        request_id: str,
        recording: bool,
        numbering: Callable[[], ProcessNumbering] | None,
    ) -> None:
        self.config = config
        self.span = span
        self.trace_id = trace_id
        self.request_id = request_id
        self.recording = recording
        self.attributes: AttributeValues = {names.STAGE: names.STAGE_REQUEST}
        self.retrieved: list[Chunk] = []
        self.retrieved_elsewhere: list[Chunk] = []
        self._numbering = numbering
        self._frontier: Frontier = {}
        self._holds = 1
        # Re-entrant, because the garbage collector may end an abandoned step at any point.
        self._lock = RLock()

    def hold(self) -> None:
        with self._lock:
            self._holds += 1

    def release(self, before: Iterable[str] = (), ended: Frontier | None = None) -> None:
        """A step that has `ended` takes the place of those `before` it."""
        with self._lock:
            if ended:
                for span_id in before:
                    self._frontier.pop(span_id, None)
                self._frontier |= ended
            self._holds -= 1
            if self._holds or self.sealed:
                return
            self.seal()
        if self._numbering:
            self._end_span(self._numbering)

    def seal(self) -> None:
        """From here on the number of steps has been reported, and one more makes the request inconclusive."""
        with self._lock:
            if self.needs_source and not self.has_source and self.outcome == "ok" and not self.sealed:
                self.mark_incomplete(Notice.UNSEEN_RETRIEVAL)
            self.sealed = True

    def begin_step(self) -> Frontier:
        """Holds the request open, and returns the steps that the new one comes after."""
        with self._lock:
            self._holds += 1
            self.steps += 1
            after = self._frontier.copy()
            late = self.sealed
        if late:
            self._warn(Notice.LATE)
        return after

    def ended_last(self) -> Frontier:
        with self._lock:
            return self._frontier.copy()

    def advance(self, before: Iterable[str], ended: Frontier, remote_steps: int = 0) -> None:
        """For steps that another service has recorded."""
        with self._lock:
            self.steps += remote_steps
            for span_id in before:
                self._frontier.pop(span_id, None)
            self._frontier.update(ended)

    def mark_incomplete(self, notice: Notice) -> None:
        """Evidence is missing. The request span then states no number of steps, which no gate lets pass."""
        if not self.recording:
            return
        self._warn(notice)
        with self._lock:
            too_late = self.sealed and self.whole
            self.whole = False
        if too_late:
            # The number has left already. One step more than it says has the same effect.
            attributes = {names.REQUEST: self.request_id, names.STAGE: names.STAGE_RETRIEVAL}
            with suppress(Exception):
                parent = set_span_in_context(self.span)
                self.config.tracer.start_span(names.STAGE_RETRIEVAL, parent, attributes=attributes).end()

    def chunks(self, items: Any) -> list[Chunk]:
        config = self.config
        if _are_ids(items) and config.reader.takes_ids:
            return [Chunk(doc, None) for doc in map(config.doc_token, items)]
        chunks, read, token = [], config.reader.read, config.doc_token
        for item in self.members(items):
            if type(item) is not Chunk:
                doc_id, text = read(item)
                item = Chunk(token(doc_id) if doc_id else None, text)
            # With fingerprints, the gate can tell a passage by its text.
            if item.doc is None and not (item.text and config.fingerprints):
                self.mark_incomplete(Notice.NO_ID)
            chunks.append(item)
        return chunks

    def docs_of(self, items: Any) -> list[str | None]:
        """The documents of `chunks`, for a step that needs no more of them."""
        if _are_ids(items) and self.config.reader.takes_ids:
            return [*map(self.config.doc_token, items)]
        return [chunk.doc for chunk in self.chunks(items)]

    def documents(self, items: Any) -> list[str | None]:
        if _are_ids(items):
            return [*map(self.config.doc_token, items)]
        ids = [*map(self.config.reader.named, self.members(items))]
        if None in ids:
            self.mark_incomplete(Notice.NO_ID)
        return [self.config.doc_token(doc_id) if doc_id else None for doc_id in ids]

    def members(self, items: Any) -> list[Any]:
        """What cannot be read stands as one unknown member, never as an empty list."""
        members = as_list(items)
        if members is None:
            self.mark_incomplete(Notice.ONE_SHOT)
            return [None]
        return members

    def _warn(self, notice: Notice) -> None:
        self.config.notices.warn(notice, " Such a request cannot pass the gate.")

    def _end_span(self, numbering: Callable[[], ProcessNumbering]) -> None:
        if self.whole:
            self.attributes[names.STEPS] = self.steps
        self.attributes[names.OUTCOME] = self.outcome
        try:
            self.attributes |= numbering().end()
            if self.recording:
                end_span(self.span, self.attributes, failed=self.outcome == "error")
        except Exception:
            self._warn(Notice.INTERNAL)


def _are_ids(items: Any) -> bool:
    return type(items) is list and _ONLY_TEXT.issuperset(map(type, items)) and all(items)


def end_span(span: Span, attributes: AttributeValues, *, failed: bool) -> None:
    span.set_attributes(attributes)
    if failed:
        span.set_status(StatusCode.ERROR)
    span.end()


def outcome_of(error: BaseException | None) -> str:
    if error is None:
        return "ok"
    return "error" if isinstance(error, Exception) else "cancelled"


def hex_id(context: SpanContext) -> str:
    return context.span_id.to_bytes(8).hex()
