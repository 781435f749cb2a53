from collections.abc import Iterator

from ragtrace.contract.verdicts import Verdict
from ragtrace.gates.context import Context
from ragtrace.gates.findings import Finding, rule
from ragtrace.gates.request import Request

_REMEDY = (
    "Finish the access check before the search begins, and filter inside the search. "
    "If you filter afterwards by design, set `enforcement` in the policy to ids-first or post-filter."
)


@rule("acl-order", default=Verdict.FAIL, remedy=_REMEDY)
def acl_order(request: Request, context: Context) -> Iterator[Finding]:
    """An access check must come before the documents."""
    if request.damage or not request.checks:
        return
    for step, _, checks in context.needing_check:
        if checks == []:
            yield Finding(step, None, f"the step {step.stage} held documents before any access check had ended")
