from collections.abc import Iterator

from ragtrace.access import Access
from ragtrace.contract.verdicts import Verdict
from ragtrace.gates.context import STAGES, Context
from ragtrace.gates.findings import Finding, rule
from ragtrace.gates.request import Request, Step

_FILTER = "Filter by the user's permissions in every retrieval, cache and tool, or correct a wrong manifest."
_FIND_ROUTE = "It was in no recorded prompt. Look for a route that is not instrumented, such as a cache or history."
_FIND_SOURCE = (
    "No recorded retrieval returned it. Look at what else fills the prompt: a cache, history or neighbouring chunks."
)


@rule("leak", default=Verdict.FAIL, remedy=_FILTER)
def leak(request: Request, context: Context) -> Iterator[Finding]:
    """A document that the user may not read must not be retrieved, prompted, cited or quoted."""
    permissions = context.permissions
    exposures: dict[str, list[tuple[str, Step | str]]] = {}
    reasons, amounts = {}, {}
    for doc in context.not_readable:
        if (decision := context.decision(doc)).access is Access.NO and (seen := context.exposures(doc)):
            exposures[doc], reasons[doc] = [*seen], f"forbidden, because {decision.reason}"
    for match in context.matches:
        # What the ids show needs no second proof.
        by_id = {stage for stage, _ in exposures.get(match.doc, ())}
        if match.doubt is None and not by_id.issuperset(each.stage for each in match.seen):
            how = "found by content, and forbidden" if match.amount else "forbidden"
            reasons.setdefault(match.doc, f"{how}, because {match.decision.reason}")
            exposures.setdefault(match.doc, []).extend((each.stage, each.span_id) for each in match.seen)
            amounts[match.doc] = match.amount
    for secret, stage, where in context.secrets():
        if (decision := permissions.decide_secret(secret, stage in ("prompt", "answer"))).access is Access.NO:
            for doc in permissions.holders(secret):
                exposures.setdefault(doc, []).append((stage, where))
                own = permissions.decide(doc)
                reasons.setdefault(doc, f"forbidden, because {(own if own.access is Access.NO else decision).reason}")

    recorded = request.docs if exposures else ()
    for doc, places in exposures.items():
        reached = {stage for stage, _ in places}
        stages = tuple(stage for stage in STAGES if stage in reached)
        remedy = _FIND_ROUTE if reached <= {"cited", "answer"} else ""
        if doc not in recorded and stages[0] == "prompt":
            remedy = _FIND_SOURCE
        yield Finding(places[0][1], doc, reasons[doc], remedy, stages, amounts.get(doc))
