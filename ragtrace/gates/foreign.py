"""Puts what other instrumentation recorded under its request: steps, and text that was checked."""

from bisect import bisect_left
from collections.abc import Sequence
from functools import cache
from itertools import chain, takewhile
from operator import attrgetter

from msgspec.structs import replace

from ragtrace.access import Manifests
from ragtrace.contract import attributes as attr
from ragtrace.contract.tokens import Key
from ragtrace.gates.merging import CAPTURE_DOCUMENTS, StepMerger, is_by_shape, is_search
from ragtrace.gates.parsing import RAISE_LIMITS, ForeignFields, ForeignTextFields, is_ours, read_fields
from ragtrace.gates.policy import Policy
from ragtrace.gates.request import NO_TOKENS, Content, Damage, Request, Step, id_remedy
from ragtrace.gates.trace import Trace
from ragtrace.traces.conventions import FAULTS, Known, foreign_attributes
from ragtrace.traces.conventions.calls import AGENT, CHAIN, MEMORY, MODEL, RERANKER, TOOL
from ragtrace.traces.conventions.steps import BAD_ID, CUT_DOCUMENTS, CUT_METADATA, NO_ID, NO_INPUT, REJECTED, TWO_USERS
from ragtrace.traces.span import Span

_START = attrgetter("start_ns")

_RAISE_LENGTH = "Raise OTEL_ATTRIBUTE_VALUE_LENGTH_LIMIT, and any length limit in the instrumentation and the backend."
_NAME_ONE_USER = "Name one user in each trace, or say which attribute counts with `user_attribute` in the policy."
_REMEDIES = {
    CUT_DOCUMENTS: _RAISE_LENGTH,
    CUT_METADATA: _RAISE_LENGTH,
    NO_INPUT: CAPTURE_DOCUMENTS,
    TWO_USERS: _NAME_ONE_USER,
    REJECTED: "Find the exporter that sends malformed spans. The collector's log says what was wrong.",
}
_OTHER_FAULT = "a fault of an unknown kind"
_TEXT_CUT = ("the text that other instrumentation recorded of a call is cut short", _RAISE_LENGTH)
_OTHER_KEY = (
    "a step and its request were recorded with different keys",
    "Give the application, collector and gate the same key.",
)

_TEXT_ATTRIBUTES = frozenset({attr.FOREIGN_CALL, *ForeignTextFields.__struct_encode_fields__})
_FOUND = frozenset({attr.FOREIGN_SECRETS[text] for text in ("result", "prompt", "answer")} | {attr.FOREIGN_PROMPT_DOCS})
_CHECKED = _FOUND | {attr.FOREIGN_FINGERPRINTS[text] for text in ("result", "prompt", "answer")}


class ForeignSteps:
    def __init__(self, policy: Policy, keys: Sequence[Key], manifests: Manifests) -> None:
        self._policy = with_digested_names(policy, keys)
        self._keys = keys
        self._manifests = manifests

    def in_tokens(self, spans: list[Span]) -> list[Span]:
        """The spans of one trace, with what those of other instrumentation say in place of their attributes."""
        in_use = [span.attributes.get(attr.KEY_ID) for span in spans]
        key = next((key for key in self._keys if key.id in in_use), self._keys[0] if self._keys else None)
        known = known_to(self._manifests, self._policy)._replace(wants_fingerprints=self._manifests.has_fingerprints)
        return [span if is_ours(span) else self._in_tokens(span, key, known) for span in spans]

    def attach(self, trace: Trace, spans: list[Span], requests: list[Request], owners: dict[str, Request]) -> None:
        """Adds steps to `requests`, and a request if some sit under none. `owners` has our spans' requests."""
        holding = [span for span in spans if attr.FOREIGN_STAGE in span.attributes]
        checks = [span for span in spans if attr.FOREIGN_STAGE not in span.attributes and is_check(span, self._policy)]
        telling = [span for span in spans if not _TEXT_ATTRIBUTES.isdisjoint(span.attributes)]
        if not (holding or checks or telling):
            return

        nearest_own = trace.nearest(lambda span: span.span_id in owners)
        elders = {span.span_id: nearest_own(span.span_id) for span in holding + checks + telling}
        owner_of = {span_id: elder and owners[elder.span_id] for span_id, elder in elders.items()}
        nearest_call = trace.nearest(lambda span: attr.FOREIGN_CALL in span.attributes)
        # A web server's span often lies above the framework's own root.
        outermost = {span.span_id for span in telling if nearest_call(span.span_id) is None}
        strays = [span for span in holding if owner_of[span.span_id] is None]
        home = next((request for request in requests if not request.has_span), None)
        if home is None and (first := self._beginning(strays, telling, requests, outermost)):
            home = _request_of(first, spans, trace)
            requests.append(home)
        elif home is None and len({request.user for request in requests}) == 1:
            # An agent may open our request inside a tool. Its other calls serve the same user.
            check_ids = {span.span_id for span in checks}
            beside = (span for span in telling if owner_of[span.span_id] is None and span.span_id not in check_ids)
            owner_of |= {span.span_id: _nearest(span, requests) for span in beside}

        chunks, has_fingerprints = self._chunks(telling), self._manifests.has_fingerprints
        merger = StepMerger(trace, requests, self._manifests)
        for span in merger.in_order(holding + checks):
            if request := owner_of[span.span_id] or home:
                merger.add(_parse(span, request, trace, chunks), span, request)
        merger.finish()
        has_unowned_call = False
        for span in telling:
            if request := owner_of[span.span_id] or home:
                _add_text(span, request, span.span_id in outermost, chunks, has_fingerprints)
            else:
                has_unowned_call |= attr.FOREIGN_CALL in span.attributes
        for request in requests:
            request.has_unread_call |= has_unowned_call
        # The question is given to the root, which lies above any request span.
        _add_questions([span for span in telling if span.parent_id not in trace.spans], requests, has_fingerprints)

    def _beginning(
        self, strays: list[Span], telling: list[Span], requests: list[Request], outermost: set[str]
    ) -> list[Span]:
        """The spans that make a request of a trace, if any. Beside our own request, only a retriever makes another."""
        if requests:
            return [span for span in strays if is_search(span) and not is_by_shape(span)] and strays
        # Without fingerprints, a secret can prove a leak, but its absence proves nothing.
        checked = _CHECKED if self._manifests.has_fingerprints else _FOUND
        calls = (
            span for span in telling if attr.FOREIGN_CALL in span.attributes and not checked.isdisjoint(span.attributes)
        )
        return strays or [
            span for span in calls if span.attributes[attr.FOREIGN_CALL] != CHAIN or span.span_id in outermost
        ]

    def _chunks(self, spans: list[Span]) -> dict[str, list[str]]:
        """The documents of each chunk id that some span explains, unless that id is a listed document's too."""
        pairs = (
            read_fields(span, ForeignTextFields, []).chunks for span in spans if attr.FOREIGN_CHUNKS in span.attributes
        )
        documents: dict[str, list[str]] = {}
        for pair in sorted(set().union(*filter(None, pairs))):
            documents.setdefault(pair[:32], []).append(pair[32:])
        return {chunk: docs for chunk, docs in documents.items() if not self._manifests.lists(chunk)}

    def _in_tokens(self, span: Span, key: Key | None, known: Known) -> Span:
        attributes = foreign_attributes(span, key, self._policy.doc_id_field, known)
        if attr.SCRUB_NAME in span.attributes:
            attributes = attributes | {attr.SCRUB_NAME: span.attributes[attr.SCRUB_NAME]}
        return replace(span, attributes=attributes)


def known_to(manifests: Manifests | None, policy: Policy) -> Known:
    """For one trace or batch, whose spans repeat the same texts."""
    if not manifests:
        return Known(user_attribute=policy.user_attribute, wants_fingerprints=True)
    secrets = cache(manifests.scanner.find) if manifests.scanner else None
    return Known(cache(manifests.lists), secrets, policy.user_attribute, wants_fingerprints=True)


def is_check(span: Span, policy: Policy) -> bool:
    """`policy` is one `with_digested_names`."""
    names = policy.for_service(span.service).acl_spans
    return span.name in names or span.attributes.get(attr.SCRUB_NAME) in names


def with_digested_names(policy: Policy, keys: Sequence[Key]) -> Policy:
    """Adds to `acl_spans` the digests that a collector leaves in place of the span names that it removes."""

    def extended(names: list[str] | None) -> dict[str, object]:
        return {"acl_spans": names and [*names, *(key.digest(name) for name in names for key in keys)]}

    services = {name: own.model_copy(update=extended(own.acl_spans)) for name, own in policy.services.items()}
    return policy.changed(services=services, **extended(policy.acl_spans))


def _nearest(span: Span, requests: list[Request]) -> Request:
    """Of requests in the order of their starts, the first of those that start nearest to it."""
    later = bisect_left(requests, span.start_ns, key=_START)
    earlier = bisect_left(requests, requests[max(later - 1, 0)].start_ns, key=_START)
    return min([requests[earlier], *requests[later : later + 1]], key=lambda it: abs(it.start_ns - span.start_ns))


def _lineage(spans: list[Span], trace: Trace) -> set[str]:
    """Their ids, and those of all their ancestors."""
    found: set[str] = set()
    for span in spans:
        line = (each.span_id for each in chain([span], trace.ancestors(span.span_id)))
        found.update(list(takewhile(lambda span_id: span_id not in found, line)))
    return found


def _request_of(steps: list[Span], spans: list[Span], trace: Trace) -> Request:
    """The request of a trace that has no request span."""
    first = steps[0]
    root = [first, *trace.ancestors(first.span_id)][-1]
    request = Request(first.trace_id, root.span_id, root.start_ns, max(span.end_ns for span in spans), first.service)
    request.foreign = True
    request.complete = not root.parent_id
    request.schema = attr.SCHEMA_VERSION

    naming = [span for span in spans if attr.FOREIGN_USER in span.attributes]
    lineage = _lineage(steps, trace)
    request.other_services = frozenset(span.service for span in spans if span.span_id in lineage)
    said = [read_fields(span, ForeignFields, []) for span in naming]
    if len({each.user for each in said}) > 1 or any(TWO_USERS in (each.faults or ()) for each in said):
        request.damage.append(Damage(root.span_id, "the trace names several users", _NAME_ONE_USER))
    # The user of the steps' own lineage is still judged, so that a second name hides no leak.
    naming = [span for span in naming if span.span_id in lineage] or naming
    users = {read_fields(span, ForeignFields, []).user for span in naming}
    if len(users) == 1:
        request.user = users.pop()
    key_ids = (read_fields(span, ForeignFields, []).key_id for span in naming + steps)
    request.key_id = next(filter(None, key_ids), None)
    return request


def _parse(span: Span, request: Request, trace: Trace, chunks: dict[str, list[str]]) -> Step:
    fields = read_fields(span, ForeignFields, request.damage)
    if span.span_id in trace.disputed:
        request.damage.append(Damage.of_copies(span.span_id))
    if attr.FOREIGN_STAGE not in span.attributes:
        return Step(span.span_id, attr.STAGE_CHECK, span.start_ns, span.end_ns, foreign=True, decision="allow")

    step = Step(span.span_id, fields.stage or "", span.start_ns, span.end_ns, foreign=True)
    for fault in fields.faults or ():
        # Only the adapters' own phrases: a file could hold any text here.
        cause = f"a step of other instrumentation cannot be read in full: {fault if fault in FAULTS else _OTHER_FAULT}"
        request.damage.append(Damage(span.span_id, cause, _remedy(fault, fields.id_field)))
    if fields.stage:
        step.ranked = fields.docs and [doc for chunk in fields.docs for doc in chunks.get(chunk, [chunk])]
        step.docs, step.passages, step.id_field = frozenset(step.ranked or ()), fields.passages, fields.id_field
    if step.docs and request.key_id and fields.key_id != request.key_id:
        request.damage.append(Damage(span.span_id, *_OTHER_KEY))
    return step


def _remedy(fault: str, id_field: str | None) -> str:
    return id_remedy(id_field) if fault in (NO_ID, BAD_ID) else _REMEDIES.get(fault, RAISE_LIMITS)


def _add_questions(roots: list[Span], requests: list[Request], minds_cuts: bool) -> None:
    fingerprints, secrets, cut = set[str](), set[str](), []
    for root in roots:
        damage: list[Damage] = []
        fields = read_fields(root, ForeignTextFields, damage)
        fingerprints.update(fields.query or ())
        secrets.update(fields.query_secrets or ())
        if minds_cuts and any(attr.FOREIGN_FINGERPRINTS["query"] in each.cause for each in damage):
            cut.append(Damage(root.span_id, *_TEXT_CUT))
    for request in requests:
        request.query_fingerprints |= fingerprints
        request.query_secrets |= secrets
        request.is_query_cut |= bool(cut)
        request.content_damage += cut


def _add_text(
    span: Span, request: Request, is_outermost: bool, chunks: dict[str, list[str]], has_fingerprints: bool
) -> None:
    attributes, damage = span.attributes, request.content_damage
    fields, call = read_fields(span, ForeignTextFields, damage), attributes.get(attr.FOREIGN_CALL)
    if attributes.get(attr.FOREIGN_TEXT_CUT):
        damage.append(Damage(span.span_id, *_TEXT_CUT))
    if request.key_id and attributes.get(attr.FOREIGN_KEY_ID, request.key_id) != request.key_id:
        damage.append(Damage(span.span_id, *_OTHER_KEY))

    if not has_fingerprints and attributes.get(attr.FOREIGN_DOCS):
        # Nothing could show that a readable document holds the same text, so a chunk's id is believed.
        fields.digests = frozenset(read_fields(span, ForeignFields, []).passages or ())
    docs = frozenset(doc for chunk in fields.prompt_docs or () for doc in chunks.get(chunk, [chunk]))
    texts = [
        ("reranked" if call == RERANKER else "retrieved", fields.result, fields.digests, fields.result_secrets, None),
        ("prompt", fields.prompt, None, fields.prompt_secrets, docs),
    ]
    # What a called service returns is no answer, nor is what lies around a request that records its own.
    if call in (MODEL, AGENT) or (request.foreign and is_outermost):
        texts.append(("answer", fields.answer, None, fields.answer_secrets, None))
    for stage, *found in texts:
        if found[0] is not None or any(found):
            fingerprints, digests, secrets, docs = (each or NO_TOKENS for each in found)
            content = Content(span.span_id, stage, fingerprints, digests, secrets, docs)
            content.is_fingerprinted = found[0] is not None
            request.contents.append(content)
    if (call == MODEL and fields.prompt is None) or (call in (TOOL, MEMORY) and fields.result is None):
        request.has_unread_call = True
