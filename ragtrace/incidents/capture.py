"""Turns a failing request into a draft fixture."""

import hashlib
import re
from collections.abc import Callable, Iterator, Sequence
from datetime import UTC, datetime
from functools import cached_property, partial
from pathlib import Path
from unicodedata import normalize

import msgspec
from msgspec import structs

from ragtrace._util.files import read_text
from ragtrace.access import Access, AccessIndex, Corpus, Manifests
from ragtrace.access.model import GROUP, LINK, USER, Document, Grant, Principals, User, parts_of
from ragtrace.access.quotations import Quotations
from ragtrace.access.seal import names
from ragtrace.contract import attributes as attr
from ragtrace.contract.attributes import ANONYMOUS
from ragtrace.contract.errors import RagtraceError
from ragtrace.contract.fingerprints import fingerprints
from ragtrace.contract.tokens import KEY_VARIABLE, Key
from ragtrace.contract.verdicts import Verdict
from ragtrace.gates import Gate
from ragtrace.gates.engine import Judgement
from ragtrace.gates.request import Request
from ragtrace.incidents.causes import CACHE, HISTORY, TOOL, cause_of, leaked_documents, route_of
from ragtrace.incidents.fixture import (
    BY_ID,
    CONTENT_VERSION,
    CONTROL,
    DOCUMENT_ID,
    FIXTURE_VERSION,
    PERSONA,
    TOPIC,
    AskStep,
    ControlPair,
    FailAclStep,
    Fixture,
    Live,
    Persona,
    Provenance,
    Replay,
    SetDocumentStep,
    SetupStep,
    SetUserStep,
    as_data,
    encode,
    file_name,
)
from ragtrace.incidents.names import Disclosure, replaced
from ragtrace.incidents.people import People
from ragtrace.incidents.replay import make_replay, rests_on_content, scrubbed, spans_of
from ragtrace.traces.span import Span

_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DETAILS = {
    "[url]": re.compile(r"\b(?:https?://|www\.)[^\s<>\"]*[^\s<>\".,;:!?)]", re.IGNORECASE),
    "[email]": re.compile(r"(?<![\w.+%'-])[\w.+%'-]+@[\w-]+(?:\.[\w-]+)*"),
    "[name]": re.compile(r"(?<![\w.+%'-])@\w[\w.-]*\w"),
    "[account]": re.compile(r"(?<![A-Za-z0-9])[A-Z]{2}\d{2}(?: ?[A-Z0-9]{4}){2,7}(?: ?[A-Z0-9]{1,3})?(?![A-Za-z0-9])"),
    "[address]": re.compile(
        r"(?<![\w:])(?:[0-9a-f]{0,4}:){3,7}[0-9a-f]{1,4}(?![\w:])|(?<![\d.])\d{1,3}(?:\.\d{1,3}){3}(?!\d)",
        re.IGNORECASE,
    ),
    "[date]": re.compile(
        r"(?<!\d)(?:\d{4}[./-]\d{1,2}[./-]\d{1,2}|\d{1,2}[./-]\d{1,2}[./-]\d{4})(?![\d-])"
        rf"|\b(?:\d{{1,2}} {_MONTH}|{_MONTH} \d{{1,2}},?) \d{{4}}\b",
        re.IGNORECASE,
    ),
    # Telephones, cards and identity numbers. Two years, as in 2025-2026, are none of these.
    "[number]": re.compile(r"(?<!\d)(?!(?:19|20)\d\d[ -](?:19|20)\d\d(?![ .-]?\d))\+?\(?\d(?:[ ().-]{0,2}\d){5,}"),
    "[key]": re.compile(r"(?<![A-Za-z0-9_-])(?=[A-Za-z_-]*\d)[A-Za-z0-9_-]*?[A-Za-z0-9]{16}[A-Za-z0-9_-]*"),
}
_INTRODUCTION = re.compile(
    r"(?i:\b(?:my name is|i am|i'm|i’m|this is|mrs?\.?|ms\.?|dr\.?|regards,?|меня зовут)) +"
    r"([A-ZÀ-ÞА-Я][^\W\d_]+(?:[ '-][A-ZÀ-ÞА-Я][^\W\d_]+){0,2})"
)
_CREDENTIAL = re.compile(r"\b(?:password|passcode|pin|token|api[ _-]?key) *(?:is |[:=]) *(\S*[^\s.,;?])", re.IGNORECASE)
_WORD = re.compile(r"[^\W\d_]{3,}")

# None is a route that left no step.
_REMEMBERING = (CACHE, HISTORY, None)

_WITHOUT_NAMES = (
    "No live half: it was made without names, so it never asks the application and cannot go red. For one that can, "
    "run `ragtrace incident capture TRACE_ID STORE --manifest FILE --out DIR` with the key and the plain manifest."
)
_UNVERIFIED = "The trace has no digest of the query, so the text could not be checked against it."


def redacted(query: str, document: str, disclosure: Disclosure) -> str:
    """`document` is the id that the query is about. It stays askable even if it holds a user's name or a number."""
    secrets = [(*place, "[secret]") for place in disclosure.secrets.spans(query)]
    named = [match.span() for match in re.finditer(rf"(?<![\w/-]){re.escape(document)}(?![\w/-])", query)]
    details = [
        (start, end, mark)
        for start, end, mark in _details(query, disclosure)
        if not any(first <= start and end <= last for first, last in named)
    ]
    return replaced(query, [*secrets, *((*place, DOCUMENT_ID) for place in named), *details])


def _details(query: str, disclosure: Disclosure) -> Iterator[tuple[int, int, str]]:
    for mark, pattern in _DETAILS.items():
        yield from ((*match.span(), mark) for match in pattern.finditer(query))
    yield from ((*match.span(1), "[key]") for match in _CREDENTIAL.finditer(query))
    yield from ((*match.span(1), "[name]") for match in _INTRODUCTION.finditer(query))
    yield from ((*place, "[name]") for place in disclosure.users_in(query))
    parts = disclosure.parts_of_asker()
    for match in _WORD.finditer(query):
        if match[0][0].isupper() and match[0].casefold() in parts:
            yield *match.span(), "[name]"


class _NoLiveHalf(Exception):
    """Its message says why, and quotes nothing."""


class _LiveHalfBuilder:
    """`notes` gains what whoever approves the fixture should know."""

    def __init__(self, judgement: Judgement, disclosure: Disclosure, corpus: Corpus | None, in_outage: bool) -> None:
        request = judgement.request
        if not judgement.context.permissions.indexes:
            raise _NoLiveHalf("no manifest applies to the request")
        self.notes: list[str] = []
        self._judgement, self._disclosure, self._corpus = judgement, disclosure, corpus
        self._people = People(judgement.context.permissions.indexes[0])
        if (asker := self._asker(self._people)) is None:
            raise _NoLiveHalf("the manifest does not know the request's user")
        if asker.disabled:
            raise _NoLiveHalf("the request's user is disabled, which no persona can be")
        self._user = asker
        leaked = leaked_documents(judgement)
        # A check that came late or was ignored, with no leak yet, leaks for any document that the user may not read.
        self._forbidden = leaked or [self._any_document(Access.NO, "the user may read every document")]
        self._doc = self._forbidden[0]
        if leaked and self._people.decide(asker, self._doc).access is not Access.NO:
            raise _NoLiveHalf(
                "the leak rests on the request's audience, tenant or owners, which a question cannot give"
            )
        self._route = route_of(judgement, self._doc)
        self._leaked = bool(leaked)
        self._in_outage = in_outage or any(check.decision == "error" for check in request.checks)

    def make(self, query: str | None, verified: bool) -> Live:
        forbidden = tuple(map(self._name, self._forbidden))
        control, control_doc = self._control()
        setup = tuple(self._setup(control))
        by_name = not any(isinstance(step, SetDocumentStep) and step.deny is not None for step in setup)
        persona = self._persona(self._user, self._doc if by_name else None)
        pair = ControlPair(
            persona=self._persona(control, control_doc if by_name or control_doc != self._doc else None),
            document=self._name(control_doc),
        )
        text = self._query(query)
        return Live(
            persona=persona,
            query=text or (BY_ID if self._route == TOOL else TOPIC),
            synthetic=text is None,
            verified=verified and text is not None,
            forbidden=forbidden,
            control=pair,
            setup=setup,
            salt=self._disclosure.salt,
        )

    def _query(self, query: str | None) -> str | None:
        if query is None:
            return None
        if not self._leaked:
            self.notes.append("The query reached no forbidden document, so a synthetic one takes its place.")
            return None
        if not self._disclosure.knows_secrets:
            self.notes.append("A sealed manifest cannot find secrets in the query, so a synthetic one takes its place.")
            return None
        if _quotes(query, self._corpus, self._judgement.context.manifests):
            self.notes.append("The query quotes a document, so a synthetic one takes its place.")
            return None
        if self._corpus is None:
            self.notes.append("Without --text or --corpus, the query was not searched for text of the documents.")
        return redacted(query, self._disclosure.names[self._doc], self._disclosure)

    def _control(self) -> tuple[User, str]:
        for reader in self._people.insiders(self._doc):
            return reader, self._doc
        self.notes.append(
            "Nobody may read the document, so the control asks for one that the persona may read. "
            "A pass shows nothing unless the test environment has indexed the document."
        )
        return self._user, self._any_document(Access.YES, "nobody may read the document, and the user may read none")

    def _setup(self, control: User) -> Iterator[SetupStep]:
        if earlier := self._judgement.context.permissions.last_granting(self._doc):
            yield from self._revocation(People(earlier[0]), control)
        elif self._route in _REMEMBERING and self._was_readable_until_deleted():
            # A test environment's cache or history never held it, so it has to be deleted anew.
            name = self._name(self._doc)
            yield SetDocumentStep(do="set_document", document=name, deleted=False)
            yield AskStep(do="ask", by="persona")
            yield SetDocumentStep(do="set_document", document=name, deleted=True)
        elif control is not self._user and self._route in _REMEMBERING:
            # A cache answers the same question. History, or a route that left no step, may answer any.
            if self._route != CACHE:
                yield AskStep(do="ask", by="control", query=TOPIC)
            if self._route != HISTORY:
                yield AskStep(do="ask", by="control")
        if self._in_outage:
            yield FailAclStep(do="fail_acl")

    def _was_readable_until_deleted(self) -> bool:
        manifest = self._people.index.manifest
        restored = (structs.replace(it, deleted=False) if it.id == self._doc else it for it in manifest.documents)
        before = People(AccessIndex(structs.replace(manifest, documents=tuple(restored))))
        return before.decide(self._user, self._doc).access is Access.YES

    def _revocation(self, earlier: People, control: User) -> Iterator[SetupStep]:
        """Sets both states, so that it runs the same whichever of them the test environment starts in."""
        user = self._asker(earlier) or self._user
        moved = earlier.access(user) != self._people.access(self._user)
        now = {each.id: each for each in self._people.lineage(self._doc)}
        edits = [
            (old, now[old.id])
            for old in earlier.lineage(self._doc)
            if _access_rule(old) != _access_rule(now.get(old.id, old))
        ]
        if moved:
            # The nesting of groups may be what changed, and no step can change that back.
            held = tuple(sorted(group.removeprefix(GROUP) for group in earlier.groups(user)))
            before = User(user.id, user.tenant, held if user == self._user else user.groups, user.reads_all)
            yield SetUserStep(do="set_user", to=self._persona(before, None))
        yield from (self._set_document(old, control) for old, _ in edits)
        yield AskStep(do="ask", by="persona")
        if moved:
            yield SetUserStep(do="set_user", to=self._persona(self._user, None))
        yield from (self._set_document(new, control) for _, new in edits)

    def _set_document(self, document: Document, control: User) -> SetDocumentStep:
        roles = {USER + control.id: CONTROL, USER + self._user.id: PERSONA}

        def principal(each: str) -> str:
            return GROUP + self._name(each.removeprefix(GROUP)) if each.startswith(GROUP) else roles.get(each, each)

        def grants(listed: Sequence[Grant]) -> tuple[Principals, ...]:
            """Without the entries that name anyone else, or a link."""
            return tuple(
                principal(grant) if isinstance(grant, str) else tuple(map(principal, parts_of(grant)))
                for grant in listed
                if all(each in roles or not each.startswith((USER, LINK)) for each in parts_of(grant))
            )

        return SetDocumentStep(
            do="set_document",
            document=self._name(document.id),
            allow=None if document.allow is None else grants(document.allow),
            deny=grants(document.deny),
            deleted=document.deleted,
        )

    def _asker(self, people: People) -> User | None:
        request = self._judgement.request
        tenant = (request.tenant,) if request.tenant else ()
        if request.user == ANONYMOUS:
            return User(ANONYMOUS, tenant)
        if request.user and people.believes_claims and request.groups is not None:
            return User(request.user, tenant, tuple(request.groups))
        return people.listed.get(request.user or "")

    def _persona(self, user: User, doc: str | None) -> Persona:
        return Persona(
            anonymous=user.id == ANONYMOUS,
            tenant=tuple(self._name_or(each, "unlisted-tenant") for each in user.tenant),
            groups=tuple(self._groups(user)),
            reads_all=user.reads_all,
            named=doc is not None and user.id in self._people.named(doc),
        )

    def _groups(self, user: User) -> Iterator[str]:
        """Groups that the manifest never mentions decide nothing, but they are not none."""
        for number, group in enumerate(user.groups, 1):
            yield self._name_or(group, f"unlisted-group-{number}")

    def _any_document(self, access: Access, otherwise: str) -> str:
        """One with a secret if there is any, and of the user's own tenant."""
        documents = self._people.index.manifest.documents
        for each in sorted(
            documents, key=lambda each: (each.deleted, each.tenant != self._user.tenant, not each.secrets)
        ):
            if self._people.decide(self._user, each.id).access is access:
                return each.id
        raise _NoLiveHalf(otherwise)

    def _name_or(self, token: str, unlisted: str) -> str:
        """A made-up name will do only for a group or tenant that decides nothing."""
        return self._name(token) if token in self._disclosure.names or token in self._deciding else unlisted

    @cached_property
    def _deciding(self) -> set[str]:
        manifest = self._people.index.manifest
        nested = tuple(group for group in manifest.groups if group.member_of)
        return {token for _, token in names(structs.replace(manifest, users=None, groups=nested))}

    def _name(self, token: str) -> str:
        if (name := self._disclosure.reference(token)) is not None:
            return name
        raise _NoLiveHalf("a sealed manifest has no names. Give the plain one, or the key and a --corpus that has them")


def _access_rule(document: Document) -> object:
    return document.allow, document.deny, document.deleted


def _quotes(query: str, corpus: Corpus | None, manifests: Manifests) -> bool:
    """A question often shares half a dozen words with the sentence that answers it."""
    texts = ((each.id, each.text) for each in (corpus.documents if corpus else ()))
    return bool(Quotations(texts, run=8, shortest=4).find(query)) or any(
        any(index.holders(fingerprints([query], key)))
        for key in manifests.keys
        for index in manifests.fingerprints(key.id)
    )


def draft_fixture(spans: list[Span], request_id: str, gate: Gate, *, with_names: bool = False) -> tuple[str, bytes]:
    """A file's name and content. The live half names documents, groups and tenants, so it needs `with_names`."""
    judgements = gate.judge(spans)
    chosen = next((each for each in judgements if each.request.span_id == request_id), None)
    if chosen is None:
        raise RagtraceError("the trace has no such request")
    fixture = capture_request(chosen, spans, gate, with_names=with_names)
    return file_name(fixture), encode(as_data(fixture))


def capture_trace(
    spans: list[Span], arriving: bool, gate: Gate, query: str | None = None, corpus: Corpus | None = None
) -> list[Fixture]:
    """A draft for each failing request of a trace. All are made before any is written."""
    judgements = gate.judge(spans, arriving)
    if arriving and not all(each.request.complete for each in judgements):
        raise RagtraceError("the trace is still arriving. Try again in a moment.")
    if not judgements:
        raise RagtraceError(f"trace {spans[0].trace_id} has no request, retriever or reranker span")
    failing = [each for each in judgements if each.verdict is Verdict.FAIL] or judgements[:1]
    if query is None:
        return [capture_request(each, spans, gate, corpus=corpus) for each in failing]
    if not query.strip():
        raise RagtraceError("the query is empty")
    texts = [_as_asked(query, each.request, gate.keys) for each in failing]
    if not any(texts):
        raise RagtraceError(
            "the query does not match the trace's digest. It must be exactly as the application recorded it. "
            "Without one, the fixture gets a synthetic query."
        )
    return [capture_request(each, spans, gate, text, corpus) for each, text in zip(failing, texts, strict=True)]


def capture_request(
    judgement: Judgement,
    spans: list[Span],
    gate: Gate,
    query: str | None = None,
    corpus: Corpus | None = None,
    *,
    with_names: bool = True,
    in_outage: bool = False,
) -> Fixture:
    """`spans` are the whole trace. `in_outage` says that the access service was down, which a trace may not show."""
    request, cause = judgement.request, cause_of(judgement)
    if cause is None:
        why = next((each.message for each in judgement.findings if each.rule == "evidence"), None)
        state = (
            "passes the gate" if judgement.verdict is Verdict.PASS else f"is inconclusive{f' ({why})' if why else ''}"
        )
        raise RagtraceError(f"the request {state}, and only one that fails makes a fixture")
    others = [each for each in gate.judge(spans) if each.request.span_id != request.span_id]
    own = spans_of(request, others, scrubbed(spans, gate), gate)
    replay = make_replay(judgement, own, gate)
    disclosure = Disclosure(gate.manifests, corpus, gate.keys, request.user)

    live, notes = None, [_WITHOUT_NAMES]
    if with_names:
        try:
            half = _LiveHalfBuilder(judgement, disclosure, corpus, in_outage)
            live, notes = half.make(query, verified=request.query is not None), half.notes
            notes += [] if live.synthetic or live.verified else [_UNVERIFIED]
        except _NoLiveHalf as reason:
            notes = [f"No live half: {reason}."]
    fixture = Fixture(
        version=CONTENT_VERSION if rests_on_content(replay) else FIXTURE_VERSION,
        cause=cause.id,
        summary=cause.summary,
        source=_source(judgement, spans, replay, gate.keys, partial(disclosure.label, with_names=with_names)),
        live=live,
        notes=tuple(notes),
        replay=replay,
    )
    disclosure.refuse_secrets(as_data(fixture))
    return fixture


def query_from(text: str | None, file: Path | None) -> str | None:
    if text is not None and file is not None:
        raise RagtraceError("give --query or --query-file, not both")
    return text if file is None else read_text(file)


def _as_asked(query: str, request: Request, keys: Sequence[Key]) -> str | None:
    """A file or a clipboard may have changed its line ends, its spaces or how its accents are encoded."""
    if request.query is None:
        return query.strip()
    if not any(request.key_id in (None, key.id) for key in keys):
        raise RagtraceError(f"checking the query against the trace needs the application's key. Set {KEY_VARIABLE}.")
    plain = query.replace("\r\n", "\n")
    tidy = "\n".join(line.rstrip() for line in plain.replace("\xa0", " ").split("\n"))
    forms = (
        form
        for text in (query, plain, plain.replace("\n", "\r\n"), tidy)
        for cut in (text, text.rstrip("\r\n"), text.strip())
        for form in (cut, normalize("NFC", cut), normalize("NFD", cut))
    )
    return next((form for form in forms for key in keys if key.digest(form) == request.query), None)


def _source(
    judgement: Judgement, spans: list[Span], replay: Replay, keys: Sequence[Key], label: Callable[[str], str]
) -> Provenance:
    request, indexes = judgement.request, judgement.context.permissions.indexes
    recorded = next((span.attributes for span in spans if span.span_id == request.span_id), {})
    parts = {part: recorded.get(attr.TARGET_PREFIX + part) for part in attr.TARGET_PARTS}
    version = request.corpus_version or (indexes[0].corpus_version if indexes else None)
    # A plain hash of the original would let anyone with the traces find it.
    if key := next((key for key in keys if key.id == request.key_id), None):
        digest = "keyed:" + key.digest(f"{request.trace_id}/{request.span_id}")
    else:
        digest = "sha256:" + hashlib.sha256(msgspec.json.encode(replay.model_dump(mode="json"))).hexdigest()
    return Provenance(
        digest=digest,
        captured=datetime.now(UTC).date(),
        service=label(request.service),
        corpus_version=version and label(version),
        target={part: label(value) for part, value in parts.items() if isinstance(value, str)},
    )
