"""Passes a request because one that the rules cannot tell from it has passed.

No rule is written a second time here. A request's *case* is all that the built-in rules can see of it, without its
ids: its shape, and the kinds of document that it has. A document's kind is the lists that it stands in, and what the
manifest says of it and of the user. The rules judge each document by itself, so they find nothing in a request if
they found nothing in another of the same case. Only such clean passes are remembered.
"""

from collections.abc import Hashable, Sequence

import msgspec

from ragtrace.access import AccessIndex, Manifests
from ragtrace.access.decision import Reader
from ragtrace.access.fields import MEASURED_TAGS
from ragtrace.contract import attributes as attr
from ragtrace.contract.tokens import is_token
from ragtrace.gates.metrics import Observed
from ragtrace.gates.permissions import Permissions
from ragtrace.gates.policy import Policy
from ragtrace.gates.request import Request
from ragtrace.gates.shapes import MISFITS, Outline, outline
from ragtrace.traces.span import Span

MOST_PRECEDENTS = 8192
_LONGEST_SHAPE_BYTES = 8192
# Where nothing has a precedent, looking for one would only add to the work. Then it is tried now and again.
_PATIENCE = 512
_NOW_AND_AGAIN = 16


class Precedent(msgspec.Struct, frozen=True, gc=False):
    observed: Observed
    not_run: dict[str, str]


class Case(msgspec.Struct, gc=False):
    key: Hashable
    outline: Outline
    precedent: Precedent | None


class Precedents:
    """For one policy, one set of manifests and one search for plaintext."""

    def __init__(self, manifests: Manifests, policy: Policy) -> None:
        self._manifests = manifests
        self._confining = {name: policy.for_service(name).confine_to_tenant for name in policy.services}
        self._confines = policy.confine_to_tenant
        # A custom rule may look at anything, and whose text a fingerprint is differs from request to request.
        self._applies = not (policy.custom_rules or manifests.has_fingerprints)
        self._known: dict[Hashable, Precedent] = {}
        self._misses_in_a_row = 0

    def cases_of(self, batch: Sequence[list[Span]]) -> list[Case | None]:
        """None for a trace that can neither follow a precedent nor set one."""
        if not self._applies:
            return [None] * len(batch)
        # Phase by phase, which the processor runs faster.
        outlines = list(map(self._outline, batch))
        states = [self._state(found.request) if found else None for found in outlines]
        pairs = zip(outlines, states, strict=True)
        cases = [self._case(found, *state) if found and state else None for found, state in pairs]
        if any(case and case.precedent for case in cases):
            self._misses_in_a_row = 0
        return cases

    def remember(self, case: Case, request: Request, precedent: Precedent) -> None:
        """`request` is the whole one, which has passed with no finding and with no secret in clear."""
        step_ids = {step.span_id for step in request.steps}
        says_too_little = (
            any(span.parent_id in step_ids for span in case.outline.spans)  # their order depends on their times
            or any(answer.secrets for answer in request.answers)  # it depends on who holds them
            or precedent.observed.least_privilege_violations  # this counts documents, not kinds
        )
        if not says_too_little and len(case.outline.shape) <= _LONGEST_SHAPE_BYTES:
            if len(self._known) >= MOST_PRECEDENTS:
                self._known.clear()
            self._known[case.key] = precedent

    def _outline(self, spans: list[Span]) -> Outline | None:
        self._misses_in_a_row += 1
        if self._misses_in_a_row > _PATIENCE and self._misses_in_a_row % _NOW_AND_AGAIN:
            return None
        try:
            return outline(spans)
        except MISFITS:
            return None

    def _state(self, request: Request) -> tuple[AccessIndex, Reader] | None:
        """None unless one state of the permissions decides."""
        permissions = Permissions(request, self._manifests, self._confining.get(request.service, self._confines))
        index = permissions.only_index
        return None if index is None else (index, permissions.reader(index))

    def _case(self, found: Outline, index: AccessIndex, reader: Reader) -> Case | None:
        try:
            documents = _kinds_of_documents(found, index, reader)
            chunks = _kinds_of_chunks(found, index) if found.layout.with_digests else None
        except MISFITS:
            return None
        # In an access log, a question may have met a change of which it is unknown whether it had happened.
        if documents is None or index.pending:
            return None
        key = (found.layout, found.shape, index.corpus_version, reader.service, documents, chunks)
        return Case(key, found, self._known.get(key))


def _kinds_of_documents(found: Outline, index: AccessIndex, reader: Reader) -> frozenset[Hashable] | None:
    """None if a document is malformed, or is named by an alias."""
    # Each list has two bits: for the documents in it, and for the first of them.
    standing: dict[str, int] = {}
    bit = 1
    for docs in found.documents:
        if type(docs) is not list:
            return None
        if docs:
            for doc in docs:
                standing[doc] = standing.get(doc, 0) | bit
            standing[docs[0]] |= bit + bit
        bit *= 4
    kinds: list[Hashable] = []
    for doc, entry, decision in index.decide_each(reader, standing):
        if entry is not None and entry.token == doc:
            kinds.append((standing[doc], decision.reason, entry.trusted, entry.tags and MEASURED_TAGS & {*entry.tags}))
        elif entry is None and is_token(doc):
            kinds.append((standing[doc], decision.reason))
        else:
            return None
    return frozenset(kinds)


def _kinds_of_chunks(found: Outline, index: AccessIndex) -> frozenset[Hashable]:
    """For each text that a step holds: whether its document lists chunks, whether it is one, and if not, another's."""
    kinds: set[Hashable] = set()
    for number in found.layout.with_digests:
        attributes = found.spans[number].attributes
        for doc, digest in zip(attributes.get(attr.DOCS, ()), attributes[attr.DIGESTS], strict=True):
            listed = entry.chunks if (entry := index.entry(doc)) else ()
            kinds.add((number, bool(listed), digest in listed, digest in listed or digest in index.chunk_owners))
    return frozenset(kinds)
