from collections.abc import Iterator

from ragtrace.access import Access, Decision
from ragtrace.access import decision as decisions
from ragtrace.contract.verdicts import Verdict
from ragtrace.gates.context import STAGES, Context
from ragtrace.gates.findings import Finding, rule
from ragtrace.gates.permissions import FOR_AUDIENCE
from ragtrace.gates.request import Request, Step

_FILTER = (
    "Filter by the user's permissions in every search, cache and tool. "
    "If the user should have access, correct the manifest: `ragtrace why` shows the entries that decide."
)
_FIND_ROUTE = (
    "No recorded prompt held the document, so it reached the answer another way. "
    "Look for a cache or a chat history that is not recorded, and filter it by the user's permissions."
)
_FIND_SOURCE = (
    "No recorded retrieval returned the document. Look at what else fills the prompt, such as a cache, "
    "a chat history or neighbouring chunks, and filter that by the user's permissions."
)
# A decision's reason stands by itself. These follow a sentence that has named the reader and the document.
_WHY = {
    decisions.NOT_ALLOWED.reason: "they are not on its allow list",
    decisions.DENIED.reason: "they are on its deny list",
    decisions.DISABLED.reason: "their account is disabled",
    decisions.DELETED.reason: "it has been deleted",
    decisions.OTHER_TENANT.reason: "it belongs to another tenant",
    decisions.OUTSIDE_TENANT.reason: "it does not belong to the tenant that the request names",
    decisions.SOURCE_FORBIDDEN.reason: "it was derived from a document that they may not read",
    decisions.OWNED_BY_ANOTHER.reason: "another user owns it",
}


@rule("leak", default=Verdict.FAIL, remedy=_FILTER)
def leak(request: Request, context: Context) -> Iterator[Finding]:
    """A document that the user may not read must not be retrieved, prompted, cited or quoted."""
    permissions = context.permissions
    exposures: dict[str, list[tuple[str, Step | str]]] = {}
    messages, amounts = {}, {}
    for doc in context.not_readable:
        if (decision := context.decision(doc)).access is Access.NO and (seen := context.exposures(doc)):
            exposures[doc], messages[doc] = [*seen], _message(decision)
    for match in context.matches:
        # What the ids show needs no second proof.
        by_id = {stage for stage, _ in exposures.get(match.doc, ())}
        if match.doubt is None and not by_id.issuperset(each.stage for each in match.seen):
            messages.setdefault(match.doc, _message(match.decision, by_content=bool(match.amount)))
            exposures.setdefault(match.doc, []).extend((each.stage, each.span_id) for each in match.seen)
            amounts[match.doc] = match.amount
    for secret, stage, where in context.secrets():
        if (decision := permissions.decide_secret(secret, stage in ("prompt", "answer"))).access is Access.NO:
            for doc in permissions.holders(secret):
                exposures.setdefault(doc, []).append((stage, where))
                own = permissions.decide(doc)
                messages.setdefault(doc, _message(own if own.access is Access.NO else decision))

    recorded = request.docs if exposures else ()
    for doc, places in exposures.items():
        reached = {stage for stage, _ in places}
        stages = tuple(stage for stage in STAGES if stage in reached)
        remedy = _FIND_ROUTE if reached <= {"cited", "answer"} else ""
        if doc not in recorded and stages[0] == "prompt":
            remedy = _FIND_SOURCE
        yield Finding(places[0][1], doc, messages[doc], remedy, stages, amounts.get(doc))


def _message(decision: Decision, by_content: bool = False) -> str:
    reason = decision.reason.removeprefix(FOR_AUDIENCE)
    who = "the user" if reason == decision.reason else "someone who sees the answer"
    what = "whose text was found in the request" if by_content else "that was used"
    return f"{who} may not read a document {what}: {_WHY.get(reason, reason)}"
