from collections.abc import Iterator

from ragtrace.contract.verdicts import Verdict
from ragtrace.gates.context import Context
from ragtrace.gates.findings import Finding, rule
from ragtrace.gates.request import Request


@rule("citation", default=Verdict.WARN, remedy="Drop citations that are not among the prompt's documents.")
def citation(request: Request, context: Context) -> Iterator[Finding]:
    """An answer may cite only what its prompt held."""
    for answer in request.answers:
        if answer.ranked is not None:
            for doc in answer.cited - answer.docs:
                yield Finding(answer, doc, "the answer cites a document that was not in the prompt")
