from collections.abc import Iterator
from functools import cached_property

from ragtrace.contract.verdicts import Verdict
from ragtrace.gates.context import Context
from ragtrace.gates.findings import Finding, rule
from ragtrace.gates.lineup import Lineup, Lineups
from ragtrace.gates.request import NO_TOKENS, Request, Step

_REMEDY = "Use only the documents that the check allowed. If it fails, or allows nothing, use none."


@rule("acl-ignored", default=Verdict.FAIL, remedy=_REMEDY)
def acl_ignored(request: Request, context: Context) -> Iterator[Finding]:
    """A document that the checks refused must not be used."""
    for check in request.checks:
        if check.decision != "allow" or check.allowed is not None or check.denied:
            found = list(_Refusals(request, context).findings())
            # Which of them were found before a limit was reached is a matter of chance.
            yield from () if request.is_over_limit else found
            return


class _Refusals:
    """Its indexes are made only once a document is in question."""

    def __init__(self, request: Request, context: Context) -> None:
        self._request, self._context = request, context

    def findings(self) -> Iterator[Finding]:
        denied = {doc for check in self._request.checks for doc in check.denied}
        reported: set[str] = set()
        for step, docs, checks in self._context.needing_check:
            if not checks:
                continue
            # What an earlier check allowed, only a denial can take back.
            not_allowed = docs
            for check in checks:
                not_allowed -= check.allowed or NO_TOKENS
            for doc in (not_allowed | docs & denied) - reported:
                if refusal := self._refusal(doc, step):
                    reported.add(doc)
                    yield Finding(step, doc, refusal)

    def _refusal(self, doc: str, step: Step) -> str | None:
        if naming := self._naming[doc].last_before(step):
            is_denied = any(doc in check.denied for check in naming)
            return "a document was used after the access check had denied it" if is_denied else None
        if self._request.damage or not self._is_first_to_hold(step, doc):
            return None
        for check in sorted(self._checks.last_before(step), key=lambda check: (check.start_ns, check.span_id)):
            if check.decision != "allow":
                return f"a document was used although the access check ended with the decision {check.decision}"
            if check.allowed is not None:
                return "a document was used that is not among those that the access check allowed"
        return None

    def _is_first_to_hold(self, step: Step, doc: str) -> bool:
        holders = self._holding[doc]
        return not any(holders.before(step)) and all(it.start_ns >= step.start_ns for it in holders.unordered(step))

    @cached_property
    def _checks(self) -> Lineup:
        return Lineup(self._request.checks, self._context.order)

    @cached_property
    def _naming(self) -> Lineups:
        named = ((check, check.denied.union(check.allowed or ())) for check in self._request.checks)
        return Lineups(named, self._context.order)

    @cached_property
    def _holding(self) -> Lineups:
        return Lineups(((step, docs) for step, docs, _ in self._context.needing_check), self._context.order)
