from collections.abc import Iterator

from ragtrace.access.decision import OPEN
from ragtrace.contract.verdicts import Verdict
from ragtrace.gates.context import Context
from ragtrace.gates.findings import Finding, rule
from ragtrace.gates.request import Request

_REMEDY = "Record the person as the user, and the service as the actor: `recorder.request(user=person, actor=service)`."


@rule("service-user", default=Verdict.INCONCLUSIVE, remedy=_REMEDY)
def service_user(request: Request, context: Context) -> Iterator[Finding]:
    """A service account that uses a document which is not open to all must say whom that is for."""
    permissions = context.permissions
    if not permissions.is_service():
        return
    external = {doc for each in request.retrievals if each.origin == "external" for doc in each.docs}
    for doc in request.docs:
        is_open = all(permissions.decide_in(index, doc) is OPEN for index in permissions.states())
        if not is_open and (doc not in external or permissions.entry(doc)):
            yield Finding(request, doc, "the user is a service account, so it is unknown who got the document")
