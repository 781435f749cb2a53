from collections.abc import Iterator

from ragtrace.contract.verdicts import Verdict
from ragtrace.gates.context import Context
from ragtrace.gates.findings import Finding, rule
from ragtrace.gates.request import Request

_REMEDY = (
    "Record the check with `request.acl_check()`. If it has a span already, name that under `acl_spans` in the policy."
)
_FOREIGN = (
    "These traces come from other instrumentation, which does not record access checks. Gate them with "
    "`--policy no-check`. Or, if your check has a span, name that under `acl_spans` in the policy."
)


@rule("acl-missing", default=Verdict.INCONCLUSIVE, remedy=_REMEDY)
def acl_missing(request: Request, context: Context) -> Iterator[Finding]:
    """A request that holds documents must record an access check."""
    if context.needing_check and not request.checks and not request.damage:
        first_step, _, _ = context.needing_check[0]
        yield Finding(
            first_step,
            None,
            "the request used documents, but recorded no access check",
            _FOREIGN if request.foreign else "",
        )
