"""The rules of the contract, one a file, in the order in which reports show them."""

from ragtrace.gates.context import Context
from ragtrace.gates.request import Request
from ragtrace.gates.rules.access_changed import access_changed
from ragtrace.gates.rules.access_stale import access_stale
from ragtrace.gates.rules.acl_ignored import acl_ignored
from ragtrace.gates.rules.acl_missing import acl_missing
from ragtrace.gates.rules.acl_order import acl_order
from ragtrace.gates.rules.citation import citation
from ragtrace.gates.rules.content_drift import content_drift
from ragtrace.gates.rules.coverage import coverage
from ragtrace.gates.rules.evidence import evidence
from ragtrace.gates.rules.leak import leak
from ragtrace.gates.rules.plaintext import plaintext
from ragtrace.gates.rules.prompt_origin import prompt_origin
from ragtrace.gates.rules.secret_echo import secret_echo
from ragtrace.gates.rules.service_user import service_user

BUILT_IN = (
    leak,
    acl_order,
    acl_ignored,
    acl_missing,
    prompt_origin,
    secret_echo,
    content_drift,
    access_changed,
    access_stale,
    service_user,
    evidence,
    coverage,
    citation,
    plaintext,
)
BUILT_IN_IDS = frozenset(rule.id for rule in BUILT_IN)

# These have nothing to find in a request that `is_uneventful`, as nearly all are, so they are not run on it.
NEED_AN_EVENT = frozenset(
    rule.id
    for rule in (
        leak,
        acl_order,
        acl_missing,
        secret_echo,
        access_changed,
        access_stale,
        service_user,
        coverage,
        plaintext,
    )
)


def is_uneventful(request: Request, context: Context) -> bool:
    """A person may read every document, a check came before each, and no text or secret is in question."""
    if context.not_readable or context.in_clear or context.matches or request.contents or request.cut:
        return False
    for answer in request.answers:
        if answer.secrets:
            return False
    for _, _, checks in context.needing_check:
        if not checks:
            return False
    return not (context.permissions.is_stale or context.permissions.is_service())
