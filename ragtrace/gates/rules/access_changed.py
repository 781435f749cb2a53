from collections.abc import Iterator

from ragtrace.contract.verdicts import Verdict
from ragtrace.gates.context import Context
from ragtrace.gates.findings import Finding, rule
from ragtrace.gates.permissions import CHANGED
from ragtrace.gates.request import Request

_REMEDY = (
    "Find out when access changed, and add a manifest with that time as `valid_from` and without `snapshot`. "
    "With an access log, sync more often, or have the source give the time of each change."
)
_MESSAGE = "access to a document changed, and it is unknown whether that was before or after the request"


@rule("access-changed", default=Verdict.INCONCLUSIVE, remedy=_REMEDY)
def access_changed(request: Request, context: Context) -> Iterator[Finding]:
    """Access must be the same in the manifests before and after the request."""
    permissions, seen_at = context.permissions, {}
    for doc in context.not_readable:
        if context.decision(doc) is CHANGED and (seen := context.exposures(doc)):
            seen_at[doc] = seen[0][1]
    for answer in request.answers:
        for secret in answer.secrets or ():
            if permissions.decide_secret(secret) is CHANGED:
                holders = permissions.holders(secret)
                changed = [doc for doc in holders if permissions.decide(doc) is CHANGED]
                for doc in changed or holders:
                    seen_at.setdefault(doc, answer)
    for doc, step in seen_at.items():
        yield Finding(step, doc, _MESSAGE)
