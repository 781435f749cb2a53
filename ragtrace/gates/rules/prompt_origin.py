from collections.abc import Iterator

from ragtrace.contract.verdicts import Verdict
from ragtrace.gates.context import Context
from ragtrace.gates.findings import Finding, rule
from ragtrace.gates.request import Request

_REMEDY = "Record every source of the prompt as a retrieval, with origin cache, history or tool where that fits."


@rule("prompt-origin", default=Verdict.INCONCLUSIVE, remedy=_REMEDY)
def prompt_origin(request: Request, context: Context) -> Iterator[Finding]:
    """A prompt may hold only what an earlier retrieval returned."""
    if request.damage:
        return
    for answer in request.answers:
        docs = context.never_returned(answer)
        for doc in () if request.is_over_limit else docs:
            yield Finding(answer, doc, "in the prompt, but no earlier retrieval returned it")
