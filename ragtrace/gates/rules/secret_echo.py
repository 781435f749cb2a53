from collections.abc import Iterator

from ragtrace.access import Access
from ragtrace.contract.verdicts import Verdict
from ragtrace.gates.context import Context
from ragtrace.gates.findings import Finding, rule
from ragtrace.gates.request import Request

_REMEDY = "Refuse questions that quote a protected fact, and find out how the user came to know it."


@rule("secret-echo", default=Verdict.INCONCLUSIVE, remedy=_REMEDY)
def secret_echo(request: Request, context: Context) -> Iterator[Finding]:
    """An answer that repeats a forbidden secret from the query may confirm a guess."""
    if not request.query_secrets:
        return
    said = [(answer.span_id, answer.secrets) for answer in request.answers if answer.secrets and not answer.refused]
    if not any(answer.refused for answer in request.answers):
        said += [(each.span_id, each.secrets) for each in request.contents if each.stage == "answer"]
    for span_id, secrets in said:
        for secret in secrets & request.query_secrets:
            if context.permissions.decide_secret(secret).access is Access.NO:
                for doc in context.permissions.holders(secret):
                    yield Finding(
                        span_id,
                        doc,
                        "the answer repeats a forbidden secret from the question, which may confirm a guess",
                    )
