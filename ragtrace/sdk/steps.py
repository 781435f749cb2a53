"""The steps of a request: checks, retrievals, reranking and the answer."""

from collections.abc import AsyncIterable, Callable, Iterable
from functools import partial
from typing import Any, ClassVar, TypeVar, overload

from opentelemetry.trace import Link

from ragtrace.contract import attributes as names
from ragtrace.contract.fingerprints import passage
from ragtrace.sdk.block import Block, as_flag, parent_context, records
from ragtrace.sdk.chunks import DocId, as_list, plain_id
from ragtrace.sdk.config import AttributeValues, put_list
from ragtrace.sdk.ledger import Chunk, Ledger, end_span, hex_id
from ragtrace.sdk.notices import Notice
from ragtrace.sdk.replies import ReplyTranscript
from ragtrace.sdk.streams import AsyncStream, SyncStream, watch

# OpenTelemetry's default limit. Links are for trace viewers; the gate reads `after`, which is never cut.
_MAX_LINKS = 128
_AFTER_LENGTH = names.AFTER + names.LENGTH_SUFFIX

T = TypeVar("T")
_UNSAID: Any = object()


class _Step(Block):
    _stage: ClassVar[str]

    def __init__(self, ledger: Ledger) -> None:
        self._ledger, self._ended = ledger, False
        self._attributes: AttributeValues = {names.STAGE: self._stage}
        if not ledger.recording:
            return
        self._after = after = ledger.begin_step()
        try:
            links = [*map(Link, [*after.values()][-_MAX_LINKS:])] if after else ()
            self._span = ledger.config.tracer.start_span(self._stage, parent_context(ledger), links=links)
            if not self._span.is_recording():
                ledger.mark_incomplete(Notice.STEP_UNRECORDED)
        except Exception:
            ledger.mark_incomplete(Notice.INTERNAL)

    def _describe(self, error: BaseException | None) -> None:
        """Completes the attributes."""

    def _finish(self, error: BaseException | None) -> None:
        ledger = self._ledger
        if not ledger.recording:
            return
        try:
            self._describe(error)
        except Exception:
            ledger.mark_incomplete(Notice.INTERNAL)
        span, attributes, ended = self._span, self._attributes, None
        try:
            if span is not None:
                attributes[names.REQUEST] = ledger.request_id
                attributes[names.AFTER], attributes[_AFTER_LENGTH] = [*self._after], len(self._after)
                end_span(span, attributes, failed=isinstance(error, Exception))
                context = span.get_span_context()
                ended = {hex_id(context): context}
        except Exception:
            ledger.mark_incomplete(Notice.INTERNAL)
        finally:
            ledger.release(self._after, ended)

    @records
    def _shown(self, chunks: Any) -> None:
        if chunks is None:
            self._ledger.mark_incomplete(Notice.NO_DOCUMENTS)
        elif self._ledger.config.fingerprints:
            self._put_chunks(self._ledger.chunks(chunks))
        else:
            put_list(self._attributes, names.DOCS, self._ledger.docs_of(chunks))

    def _put_chunks(self, chunks: list[Chunk]) -> list[Chunk]:
        """Returns those that stand in `docs`."""
        config = self._ledger.config
        if config.fingerprints:
            if texts := [chunk.text for chunk in chunks if chunk.text]:
                config.put_fingerprints(self._attributes, names.FINGERPRINTS, texts)
            if passages := [passage(chunk.text, config.key) for chunk in chunks if chunk.text and not chunk.doc]:
                put_list(self._attributes, names.PASSAGES, passages)
                chunks = [chunk for chunk in chunks if chunk.doc or not chunk.text]
        put_list(self._attributes, names.DOCS, [chunk.doc for chunk in chunks])
        return chunks


class Check(_Step):
    """An access check. It must end before the retrieval that it guards begins."""

    _stage = names.STAGE_CHECK
    _allows = False
    _denies_all = False
    _allowed: list[str | None] | None = None
    _denied: list[str | None] | None = None

    def __init__(self, ledger: Ledger, cached: bool | None) -> None:
        super().__init__(ledger)
        if cached is not None and (is_cached := as_flag(ledger, cached)) is not None:
            self._attributes[names.ACL_CACHED] = is_cached

    @records
    def allow(self, docs: Any = None, denied: Any = None) -> None:
        """Grants only `docs`, or without them, whatever the filter that the check built lets through. Calls add up."""
        if docs is not None:
            self._allowed = [*(self._allowed or ()), *self._ledger.documents(docs)]
        if denied is not None:
            self.deny(denied)
        self._allows = True

    @records
    def deny(self, docs: Any = None) -> None:
        """Refuses only `docs`, or without them, everything. Calls add up."""
        if docs is None:
            self._denies_all = True
        else:
            self._denied = [*(self._denied or ()), *self._ledger.documents(docs)]

    def _describe(self, error: BaseException | None) -> None:
        self._ledger.checked = True
        if self._denied is not None:
            put_list(self._attributes, names.ACL_DENIED, self._denied)
        if self._denies_all:
            self._attributes[names.ACL_DECISION] = "deny"
        elif error is not None:
            # Even after allow(): the code that was to apply the decision did not finish.
            self._attributes[names.ACL_DECISION] = "error"
        elif self._allows or self._denied is not None:
            self._attributes[names.ACL_DECISION] = "allow"
            if self._allowed is not None:
                put_list(self._attributes, names.ACL_ALLOWED, self._allowed)
        else:
            self._ledger.mark_incomplete(Notice.UNDECIDED)


class Retrieval(_Step):
    """One search or fetch: of an index, a cache, a tool or the conversation's history."""

    _stage = names.STAGE_RETRIEVAL

    def __init__(self, ledger: Ledger, origin: str, content: bool) -> None:
        super().__init__(ledger)
        self._content = content is True or as_flag(ledger, content) is not False
        self._chunks: list[Chunk] | None = None
        self._excluded: list[str | None] | None = None
        self._owners: dict[int, str] = {}
        ledger.has_source = True
        if not isinstance(origin, str) or origin not in names.ORIGINS:
            ledger.mark_incomplete(Notice.BAD_ORIGIN)
        elif origin != "index":
            self._attributes[names.ORIGIN] = origin

    @records
    def found(self, chunks: Any, excluded: Any = None, *, owner: DocId | None = None) -> None:
        """Notes the chunks in rank order. `excluded` were readable, but left out as untrusted. Calls add up.

        `owner` is the field, or a function of a chunk, that gives the user whose memory or upload it is.
        """
        if self._chunks is None:
            self._chunks = []
        found = self._ledger.chunks(chunks)
        if owner is not None:
            members = enumerate(as_list(chunks) or (), len(self._chunks))
            self._owners |= {place: self._owner_token(item, owner) for place, item in members}
        self._chunks += found
        if not self._content and any(chunk.text for chunk in found):
            self._ledger.config.notices.warn(Notice.CONTENT_FETCHED)
            self._content = True
        if self._content:
            self._ledger.retrieved += found
        if excluded is not None:
            self._excluded = [*(self._excluded or ()), *self._ledger.documents(excluded)]

    def _describe(self, error: BaseException | None) -> None:
        if not self._content:
            self._attributes[names.CONTENT] = False
        if self._chunks is None and error is None:
            self._ledger.mark_incomplete(Notice.NO_DOCUMENTS)
            return
        chunks = self._put_chunks(self._chunks or [])
        texts = [chunk.text for chunk in chunks if chunk.doc and chunk.text]
        if texts and len(texts) == len(chunks):
            put_list(self._attributes, names.DIGESTS, self._ledger.config.chunk_digests(texts))
        if self._excluded is not None:
            put_list(self._attributes, names.EXCLUDED, self._excluded)
        if self._owners and any(self._owners.values()):
            owners = [self._owners.get(place, "") for place, chunk in enumerate(self._chunks or ()) if chunk.doc]
            self._attributes[names.OWNERS], self._attributes[names.OWNERS + names.LENGTH_SUFFIX] = owners, len(owners)

    def _owner_token(self, item: Any, owner: DocId) -> str:
        """Empty for a chunk with no owner, which then needs an entry in the manifest."""
        try:
            value = self._ledger.config.reader.owner(item, owner)
        except Exception:
            self._ledger.config.notices.warn(Notice.NO_OWNER)
            return ""
        if (name := plain_id(value)) is None and value not in (None, ""):
            self._ledger.mark_incomplete(Notice.BAD_IDENTITY)
        return self._ledger.config.token("user", name) if name else ""


class Rerank(_Step):
    """A reranker's run. What counts is what it was shown, not what it kept."""

    _stage = names.STAGE_RERANK

    def __init__(self, ledger: Ledger, chunks: Any) -> None:
        super().__init__(ledger)
        self._shown(chunks)


class Answer(_Step):
    _stage = names.STAGE_ANSWER
    _cited: list[str | None] | None = None
    _failed = False

    def __init__(self, ledger: Ledger, context: Any, prompt: Any = None) -> None:
        super().__init__(ledger)
        # What was said in plain strings before any transcript. Most answers are one, and need none.
        self._strings: list[str] = []
        self._transcripts: list[ReplyTranscript] = []
        # One entry for the block and one for each stream. A list, because `pop` needs no lock.
        self._holds = [True]
        self._shown(context)
        if prompt is not None and ledger.config.fingerprints:
            self._prompted(prompt)

    @records
    def _prompted(self, prompt: Any) -> None:
        transcript = ReplyTranscript()
        transcript.add(prompt)
        if not transcript.whole:
            self._ledger.mark_incomplete(Notice.NO_PROMPT)
        self._ledger.config.put_fingerprints(self._attributes, names.PROMPT_FINGERPRINTS, transcript.passages())

    @records
    def said(self, text: Any = _UNSAID, cited: Any = None, refused: bool | None = None) -> None:
        """Notes the answer's text, the documents that it cites, and whether it refused. Calls add up."""
        if type(text) is str and not self._transcripts:
            self._strings.append(text)
        elif text is not _UNSAID:
            self._told(ReplyTranscript()).add(text)
        if cited is not None:
            self._cited = [*(self._cited or ()), *self._ledger.documents(cited)]
        if refused is not None and (has_refused := as_flag(self._ledger, refused)) is not None:
            self._attributes[names.REFUSED] = has_refused

    @overload
    def stream(self, pieces: AsyncIterable[T], text: Callable[[T], Any] | None = None) -> AsyncStream[T]: ...
    @overload
    def stream(self, pieces: Iterable[T], text: Callable[[T], Any] | None = None) -> SyncStream[T]: ...
    def stream(self, pieces: Any, text: Callable[[Any], Any] | None = None) -> Any:
        """Passes `pieces` through and notes their text. The answer and its request stay open until it closes."""
        on_piece = partial(self._heard, self._told(ReplyTranscript(streamed=True)), text)
        if self._is_over():
            return watch(pieces, self._ledger, self._span, on_piece, lambda error: None)
        self._holds.append(False)
        stream = watch(pieces, self._ledger, self._span, on_piece, self._finish)
        if self._scope is None:
            self.end()
        return stream

    def _told(self, transcript: ReplyTranscript) -> ReplyTranscript:
        self._transcripts.append(transcript)
        return transcript

    @records
    def _heard(self, transcript: ReplyTranscript, reader: Callable[[Any], Any] | None, piece: Any) -> None:
        try:
            transcript.add(reader(piece) if reader else piece)
        except Exception:
            transcript.missed()

    def _is_over(self) -> bool:
        return not self._holds

    def _finish(self, error: BaseException | None) -> None:
        self._failed = self._failed or isinstance(error, Exception)
        if self._holds.pop():
            # A stand-in, since keeping the real error would keep the host's frames, and the streams in them, alive.
            super()._finish(Exception() if self._failed else None)

    def _describe(self, error: BaseException | None) -> None:
        config = self._ledger.config
        if self._cited is not None:
            put_list(self._attributes, names.CITED, self._cited)
        strings, transcripts = self._strings, self._transcripts
        if not (strings or transcripts):
            return
        text, whole, has_text = "".join(strings), True, bool(strings)
        if transcripts:
            text += "".join([transcript.text for transcript in transcripts])
            whole = all(transcript.whole for transcript in transcripts)
            has_text = has_text or any(transcript.has_text for transcript in transcripts)
        if whole and has_text:
            self._attributes[names.ANSWER] = config.key.digest(text)
        reads = config.scans or config.fingerprints
        if not whole and (reads or not has_text):
            self._ledger.mark_incomplete(Notice.NO_TEXT)
        # Several calls may be drafts of one answer, or its parts.
        passages = {text, *strings}.union(*map(ReplyTranscript.passages, transcripts)) if reads else ()
        if config.scans and ((secrets := config.secrets_in(passages)) or whole):
            put_list(self._attributes, names.ANSWER_SECRETS, secrets)
        if config.fingerprints:
            config.put_fingerprints(self._attributes, names.ANSWER_FINGERPRINTS, passages)
