from collections.abc import Iterator

from ragtrace.contract.verdicts import Verdict
from ragtrace.gates.context import Context
from ragtrace.gates.findings import Finding, rule
from ragtrace.gates.request import Request

_REMEDY = (
    "Record everything that brings documents to the prompt as a retrieval. "
    "For a cache, a chat history or a tool, pass that as `origin=` to `request.retrieval()`."
)


@rule("prompt-origin", default=Verdict.INCONCLUSIVE, remedy=_REMEDY)
def prompt_origin(request: Request, context: Context) -> Iterator[Finding]:
    """A prompt may hold only what an earlier retrieval returned."""
    if request.damage:
        return
    for answer in request.answers:
        docs = context.never_returned(answer)
        for doc in () if request.is_over_limit else docs:
            yield Finding(answer, doc, "the prompt holds a document that no earlier retrieval returned")
