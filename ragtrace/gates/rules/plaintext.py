from collections.abc import Iterator

from ragtrace.contract.verdicts import Verdict
from ragtrace.gates.context import Context
from ragtrace.gates.findings import Finding, rule
from ragtrace.gates.request import Request

_REMEDY = (
    "Turn off the capture of content in the instrumentation that wrote this span. "
    "Or send traces through `ragtrace serve`, which removes their text."
)


@rule("plaintext", default=Verdict.WARN, remedy=_REMEDY)
def plaintext(request: Request, context: Context) -> Iterator[Finding]:
    """A manifest's secrets must not stand in clear in a trace."""
    for secret, span_id in context.in_clear.items():
        for doc in context.permissions.holders(secret):
            yield Finding(span_id, doc, "the trace holds one of a document's secrets as readable text")
