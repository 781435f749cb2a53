from collections.abc import Iterator

from ragtrace.contract.verdicts import Verdict
from ragtrace.gates.context import Context
from ragtrace.gates.findings import Finding, rule
from ragtrace.gates.request import Request
from ragtrace.gates.rules.leak import leak

_REMEDY = "Run `ragtrace sync`, or append a later `complete_until` line if you write the log yourself. Then gate again."


@rule("access-stale", default=Verdict.INCONCLUSIVE, remedy=_REMEDY)
def access_stale(request: Request, context: Context) -> Iterator[Finding]:
    """The access log must be complete up to a request that holds a document."""
    if not context.permissions.is_stale:
        return
    if (
        request.docs
        or context.matched_docs
        or any(context.secrets())
        or any(answer.secrets for answer in request.answers)
    ):
        suspected = list(leak.check(request, context.as_last_known()))
        for each in suspected:
            message = f"the access log ends before this request. If nothing has changed since, {each.message}"
            yield Finding(each.where, each.doc, message, "", each.stages)
        if not suspected:
            yield Finding(
                request, None, "the access log ends before this request, so the permissions of that moment are unknown"
            )
