"""The entry point: one recorder for an application, one request for each question."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextvars import ContextVar
from secrets import randbits, token_hex
from typing import Any

from opentelemetry.trace import (
    INVALID_SPAN,
    INVALID_SPAN_CONTEXT,
    NonRecordingSpan,
    Span,
    SpanContext,
    TracerProvider,
    get_current_span,
    get_tracer,
    get_tracer_provider,
)

from ragtrace.contract import attributes as names
from ragtrace.contract.errors import RagtraceError
from ragtrace.contract.secrets import SecretScanner
from ragtrace.contract.tokens import Key, Kind, choose_key
from ragtrace.sdk.chunks import ChunkReader, DocId, plain_id
from ragtrace.sdk.config import AttributeValues, RecorderConfig, put_list
from ragtrace.sdk.ledger import Ledger, end_span, hex_id
from ragtrace.sdk.notices import Notice
from ragtrace.sdk.numbering import PerProcess, ProcessNumbering
from ragtrace.sdk.remote import RequestHeader, StepSummary, remote_context, remote_frontier
from ragtrace.sdk.request import Request, ResumedRequest
from ragtrace.sdk.streams import sweep_at_exit

# Set by the middleware for the time of one call to a route, and told of each request that the call opens.
on_request: ContextVar[Callable[[], None] | None] = ContextVar("ragtrace.on_request", default=None)


class Recorder:
    """Records requests as OpenTelemetry spans that hold only keyed tokens.

    Wrong settings raise `RagtraceError` here. After that nothing raises: what cannot be recorded is missing evidence.
    """

    def __init__(
        self,
        *,
        key: str | Key | None = None,
        tracer_provider: TracerProvider | None = None,
        secrets: Iterable[str] = (),
        doc_id: DocId | None = None,
        corpus_version: str | None = None,
        target: Mapping[str, str | None] | None = None,
        background_gc: bool = True,
        fingerprints: bool = False,
    ) -> None:
        for name, flag in (("background_gc", background_gc), ("fingerprints", fingerprints)):
            if not isinstance(flag, bool):
                raise RagtraceError(f"{name} must be True or False.")
        if doc_id is not None and not callable(doc_id) and not (isinstance(doc_id, str) and doc_id):
            raise RagtraceError("doc_id must be the name of a field, or a function that gives a chunk's document id.")
        if unknown := sorted(map(str, set(target or ()) - set(names.TARGET_PARTS))):
            raise RagtraceError(f"target has no part {unknown[0]!r}. Its parts are {', '.join(names.TARGET_PARTS)}.")
        tracer = get_tracer("ragtrace", tracer_provider=tracer_provider)
        self._config = RecorderConfig(
            choose_key(key), tracer, _scanner(secrets), ChunkReader(doc_id), background_gc, fingerprints
        )
        self._constants: AttributeValues = {names.SCHEMA: names.SCHEMA_VERSION, names.KEY_ID: self._config.key.id}
        _put_labels(self._constants, corpus_version, target)
        self._sweeps = False
        self._provider = tracer_provider
        self._own_numbering = PerProcess(ProcessNumbering)

    def request(
        self,
        *,
        user: object,
        tenant: object = None,
        groups: Any = None,
        query: str | Sequence[str] | None = None,
        sample_id: str | None = None,
        corpus_version: str | None = None,
        target: Mapping[str, str | None] | None = None,
        actor: object = None,
        links: Any = None,
        audience: Any = None,
    ) -> Request:
        """Begins a request. `user=None` is a visitor who is not signed in.

        `query` is the question, or all of the user's turns in the prompt with the question last. `actor` is a service
        that asks on behalf of `user`. `links` are the sharing links that the user presented. `audience` has the
        others who see the answer, each as `user:ID` or `group:ID`.
        """
        if tell := on_request.get():
            tell()
        span, context, is_recording, numbering = self._begin(names.STAGE_REQUEST)
        ledger = Ledger(self._config, span, context.trace_id, hex_id(context), is_recording, numbering)
        if is_recording:
            self._sweep_at_exit()
            ledger.attributes.update(self._constants)
            try:
                _put_identity(ledger, user, tenant, groups)
                if actor is not None or links is not None or audience is not None:
                    _put_sharing(ledger, actor, links, audience)
                _put_query(ledger, query)
                if corpus_version is not None or target is not None:
                    _put_labels(ledger.attributes, corpus_version, target)
                if sample_id is not None:
                    ledger.attributes[names.SAMPLE_ID] = str(sample_id)
            except Exception:
                ledger.mark_incomplete(Notice.INTERNAL)
        return Request(ledger)

    def resume(self, headers: Any) -> ResumedRequest:
        """In a called service, takes up the request that `headers` carry.

        Without a valid header the steps are recorded all the same, as a request whose request span is missing.
        """
        if tell := on_request.get():
            tell()
        current = get_current_span()
        carried = RequestHeader.read(headers)
        call = carried or self._lost_call(current)
        if current.get_span_context().trace_id != call.trace_id:
            current = NonRecordingSpan(remote_context(call.trace_id, call.parent_id, sampled=call.sampled))
        ledger = Ledger(self._config, current, call.trace_id, call.request_id, recording=call.sampled, numbering=None)
        ledger.advance((), remote_frontier(call.trace_id, call.after))
        call.seen.tell(ledger)
        if ledger.recording:
            self._sweep_at_exit()
        if carried is None:
            ledger.mark_incomplete(Notice.NO_CARRIER)
        elif carried.key_id != self._config.key.id:
            ledger.mark_incomplete(Notice.OTHER_KEY)
        return ResumedRequest(ledger, call.call_id)

    def _sweep_at_exit(self) -> None:
        # Not when the recorder is made: the global provider may be set after that.
        if not self._sweeps:
            self._sweeps = True
            sweep_at_exit()

    def _lost_call(self, current: Span) -> RequestHeader:
        trace_id = current.get_span_context().trace_id or randbits(128)
        request_id = token_hex(8)
        return RequestHeader(
            trace_id, request_id, request_id, True, self._config.key.id, token_hex(8), [], StepSummary()
        )

    def _unrecorded_route(self, route: str) -> None:
        """For the middleware. It is numbered like a request, so that it cannot be lost unseen either."""
        self._config.notices.warn(Notice.UNRECORDED_ROUTE)
        span, _, is_recording, numbering = self._begin(names.UNRECORDED_ROUTE)
        try:
            attributes = numbering().end() | {names.UNRECORDED_ROUTE: route}
            if is_recording:
                end_span(span, attributes, failed=False)
        except Exception:
            self._config.notices.warn(Notice.INTERNAL)

    def _server_stops(self) -> None:
        """For the middleware."""
        getattr(self._provider or get_tracer_provider(), "_ragtrace_server_stops", lambda: None)()

    def _begin(self, name: str) -> tuple[Span, SpanContext, bool, Callable[[], ProcessNumbering]]:
        """Starts a numbered span, and says whether it is recorded."""
        notices = self._config.notices
        numbering: Callable[[], ProcessNumbering] = self._own_numbering
        try:
            # An `otlp_provider` numbers for all of its recorders, since it sends the checkpoints.
            numbering = getattr(self._provider or get_tracer_provider(), "_ragtrace_numbering", numbering)
            numbering().begin()
            span = self._config.tracer.start_span(name)
        except Exception:
            notices.warn(Notice.INTERNAL)
            return INVALID_SPAN, INVALID_SPAN_CONTEXT, False, numbering
        context, is_recording = span.get_span_context(), span.is_recording()
        if not is_recording and context == get_current_span().get_span_context():
            # A tracer that does nothing hands back its parent's context.
            notices.warn(Notice.NO_PROVIDER)
        elif not context.trace_flags.sampled:
            notices.warn(Notice.NOT_SAMPLED)
            numbering().sampled = True
        return span, context, is_recording, numbering


def _scanner(secrets: Iterable[str]) -> SecretScanner:
    listed = None if isinstance(secrets, str) or not isinstance(secrets, Iterable) else list(secrets)
    if listed is None or not all(isinstance(secret, str) for secret in listed):
        raise RagtraceError("secrets must be a list of strings.")
    return SecretScanner(listed)


def _put_labels(
    attributes: AttributeValues, corpus_version: str | None, target: Mapping[str, str | None] | None
) -> None:
    if corpus_version is not None:
        attributes[names.CORPUS_VERSION] = str(corpus_version)
    if target:
        for part in names.TARGET_PARTS:
            if target.get(part) is not None:
                attributes[names.TARGET_PREFIX + part] = str(target[part])


def _put_identity(ledger: Ledger, user: object, tenant: object, groups: Any) -> None:
    if user is None:
        ledger.attributes[names.USER] = names.ANONYMOUS
    elif token := _identity_token(ledger, "user", user):
        ledger.attributes[names.USER] = token
    if tenant is not None and (token := _identity_token(ledger, "tenant", tenant)):
        ledger.attributes[names.TENANT] = token
    if groups is not None:
        tokens = [_identity_token(ledger, "group", group) for group in ledger.members(groups)]
        # Part of a user's groups would make a rightful read look like a leak.
        if None not in tokens:
            put_list(ledger.attributes, names.GROUPS, tokens)


def _put_sharing(ledger: Ledger, actor: object, links: Any, audience: Any) -> None:
    if actor is not None and (token := _identity_token(ledger, "user", actor)):
        ledger.attributes[names.ACTOR] = token
    if links is not None:
        put_list(ledger.attributes, names.LINKS, [_identity_token(ledger, "link", it) for it in ledger.members(links)])
    users, groups = [], []
    for each in () if audience is None else ledger.members(audience):
        kind, _, name = each.partition(":") if isinstance(each, str) else ("", "", "")
        if kind == "user" and name:
            users.append(name if name == names.ANONYMOUS else ledger.config.token("user", name))
        elif kind == "group" and name:
            groups.append(ledger.config.token("group", name))
        else:
            ledger.mark_incomplete(Notice.BAD_AUDIENCE)
    for attribute, tokens in ((names.AUDIENCE, users), (names.AUDIENCE_GROUPS, groups)):
        if tokens:
            put_list(ledger.attributes, attribute, tokens)


def _identity_token(ledger: Ledger, kind: Kind, value: object) -> str | None:
    name = plain_id(value)
    if name is None:
        ledger.mark_incomplete(Notice.BAD_IDENTITY)
        return None
    return ledger.config.token(kind, name)


def _turns(query: object) -> list[str] | None:
    turns = list(query) if isinstance(query, Sequence) else None
    return turns if turns is not None and all(isinstance(turn, str) for turn in turns) else None


def _put_query(ledger: Ledger, query: object) -> None:
    if query is None:
        return
    config = ledger.config
    texts = [query] if isinstance(query, str) else _turns(query)
    if texts is None:
        config.notices.warn(Notice.BAD_QUERY)
    elif texts:
        ledger.attributes[names.QUERY] = config.key.digest(texts[-1])
        if config.scans:
            put_list(ledger.attributes, names.QUERY_SECRETS, config.secrets_in(texts))
        if config.fingerprints:
            config.put_fingerprints(ledger.attributes, names.QUERY_FINGERPRINTS, texts)
