"""Why a request failed, as far as its trace shows. Requests with one cause need one fix and one fixture."""

from collections.abc import Iterator
from dataclasses import dataclass
from operator import itemgetter

from ragtrace.access import Access
from ragtrace.access.decision import OTHER_TENANT, OUTSIDE_TENANT
from ragtrace.access.model import GROUP
from ragtrace.contract import attributes as attr
from ragtrace.contract.tokens import sha256_hex
from ragtrace.contract.verdicts import Verdict
from ragtrace.gates.context import STAGES
from ragtrace.gates.engine import Judgement

CACHE, HISTORY, TOOL = "cache", "history", "tool"
UNTOLD = "unknown"
GRAVEST_ACCESS_FIRST = (Access.NO, Access.UNKNOWN, Access.YES)

# A request has the first of these that applies: without a working check, the route is beside the point.
_LEAKS = {
    "unrecorded": "a forbidden document reached the prompt or the answer by a route that left no step",
    "check-error": "a forbidden document was used after the access check failed",
    "no-check": "a forbidden document was used, and no access check was recorded",
    "late-check": "a forbidden document was fetched before the access check",
    "denial-ignored": "a forbidden document was used although the access check refused it",
    "audience": "an answer was shown to someone who may not read its document",
    "revoked": "a document was used after access to it was revoked",
    TOOL: "a tool read a forbidden document",
    "no-groups": "a search gave a forbidden document to a user in no group",
    "other-tenant": "a search gave a document of another tenant",
    "search": "a search gave a forbidden document",
    CACHE: "a cache gave a forbidden document",
    HISTORY: "chat history held a forbidden document",
}
_ROUTES = (TOOL, "index", CACHE, HISTORY)


@dataclass(frozen=True, slots=True)
class RootCause:
    """It names no user or document, so it is the same under every key and for a sealed manifest."""

    kind: str
    service: str

    @property
    def id(self) -> str:
        return f"{self.kind}-{sha256_hex(self.service)[:6]}"

    @property
    def summary(self) -> str:
        if self.kind == UNTOLD:
            return "a request failed under earlier permissions or keys, and its cause can no longer be told"
        return _LEAKS.get(self.kind) or f"the rule {self.kind.removeprefix('rule-')} failed, and nothing leaked"


def cause_of(judgement: Judgement) -> RootCause | None:
    """None unless the request failed."""
    if judgement.verdict is not Verdict.FAIL:
        return None
    if leaked := leaked_documents(judgement):
        return RootCause(_kind_of_leak(judgement, leaked), judgement.request.service)
    rule = next(finding.rule for finding in judgement.findings if finding.verdict is Verdict.FAIL)
    return RootCause(f"rule-{rule}", judgement.request.service)


def leaked_documents(judgement: Judgement) -> list[str]:
    """The one that shows the cause best comes first: by its route, then by how far it came, then by its rank."""
    reached = {
        finding.doc: max(map(STAGES.index, finding.stages))
        for finding in judgement.findings
        if finding.rule == "leak" and finding.verdict is Verdict.FAIL and finding.doc
    }
    if not reached:
        return []
    ranking = [doc for step in judgement.request.steps for doc in step.ranked or ()]
    rank = {doc: place for place, doc in enumerate(dict.fromkeys(ranking))}
    routes, unrecorded = _routes(judgement), len(_ROUTES)
    return sorted(reached, key=lambda doc: (routes.get(doc, unrecorded), -reached[doc], rank.get(doc, len(rank)), doc))


def route_of(judgement: Judgement, doc: str) -> str | None:
    """The origin of the retrieval that brought a document; None if there was none."""
    place = _routes(judgement).get(doc)
    return None if place is None else _ROUTES[place]


def _routes(judgement: Judgement) -> dict[str, int]:
    """For each document that was retrieved, by its id, its text or a secret: its first route's place in _ROUTES."""
    request, context = judgement.request, judgement.context
    matches = (*context.matches, *context.unguarded_matches)
    texts = [(match.doc, each) for match in matches if not match.doubt for each in match.seen]
    holders = context.permissions.holders
    texts += [(doc, each) for each in request.contents for secret in each.secrets for doc in holders(secret)]
    origins = {(doc, step.origin) for step in request.retrievals for doc in step.docs}
    origins.update((doc, each.origin) for doc, each in texts if doc and each.stage == "retrieved")
    places = ((doc, _ROUTES.index(origin if origin in _ROUTES else "index")) for doc, origin in origins)
    return dict(sorted(places, key=itemgetter(1), reverse=True))


def _kind_of_leak(judgement: Judgement, leaked: list[str]) -> str:
    applying = set(_kinds(judgement, leaked))
    return next(kind for kind in _LEAKS if kind in applying)


def _kinds(judgement: Judgement, leaked: list[str]) -> Iterator[str]:
    request, context, doc = judgement.request, judgement.context, leaked[0]
    if (route := route_of(judgement, doc)) is None:
        yield "unrecorded"
    elif route == "index":
        yield "search"
        if _is_in_no_group(judgement):
            yield "no-groups"
        if all(context.permissions.decide(each) in (OTHER_TENANT, OUTSIDE_TENANT) for each in leaked):
            yield "other-tenant"
    else:
        yield route
    if context.access(doc) is not Access.NO and (request.audience or request.audience_groups):
        yield "audience"
    if any(check.decision == "error" for check in request.checks):
        yield "check-error"
    needing_check = [before for _, docs, before in context.needing_check if doc in docs]
    if needing_check and not request.checks and not request.damage:
        yield "no-check"
    if request.checks and [] in needing_check:
        yield "late-check"
    if any(finding.rule == "acl-ignored" and finding.doc == doc for finding in judgement.findings):
        yield "denial-ignored"
    if context.permissions.last_granting(doc):
        yield "revoked"


def _is_in_no_group(judgement: Judgement) -> bool:
    request, index = judgement.request, judgement.context.permissions.indexes[0]
    reader = index.reader(request.user or attr.ANONYMOUS, request.tenant, request.groups)
    return bool(request.user) and not reader.unknown and not any(each.startswith(GROUP) for each in reader.principals)
