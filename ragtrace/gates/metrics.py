"""Trust metrics that need only traces and a manifest. docs/gate.md defines each."""

import msgspec

from ragtrace.access import Access
from ragtrace.gates.context import Context
from ragtrace.gates.findings import ReportedFinding
from ragtrace.gates.request import Request

LEAST_PRIVILEGE = "least_privilege_violations"
METRICS = (
    "leak_rate",
    "untrusted_retrieved_rate",
    "poisoned_retrieved_rate",
    "stale_retrieved_rate",
    "untrusted_top_source_rate",
    "stale_top_source_rate",
    "refusal_rate",
    "answer_scanned_rate",
    "content_checked_rate",
    LEAST_PRIVILEGE,
)

NEED_TRUST_LABELS = ("untrusted_retrieved_rate", "untrusted_top_source_rate")

# For each metric that applies to a request: its hits, and out of how many.
Observations = dict[str, tuple[int, int]]

_DOUBTS_ABOUT_ACCESS = frozenset(
    {"evidence", "coverage", "access-changed", "access-stale", "service-user", "secret-echo"}
)


class Observed(msgspec.Struct, frozen=True, gc=False, array_like=True, cache_hash=True):
    """One request's hits for each metric, None where it cannot tell. Few values occur, so a tally just counts them."""

    leak_rate: int | None = None
    refusal_rate: int | None = None
    answer_scanned_rate: int | None = None
    answers: int = 0
    untrusted_retrieved_rate: int | None = None
    poisoned_retrieved_rate: int | None = None
    stale_retrieved_rate: int | None = None
    untrusted_top_source_rate: int | None = None
    stale_top_source_rate: int | None = None
    least_privilege_violations: int | None = None
    content_checked_rate: int | None = None

    def by_metric(self) -> Observations:
        cases = {"answer_scanned_rate": self.answers}
        return {name: (hits, cases.get(name, 1)) for name in METRICS if (hits := getattr(self, name)) is not None}


def observe(request: Request, context: Context, findings: list[ReportedFinding]) -> Observed:
    """A request that cannot tell stays out of a metric's n, rather than counting as clean."""
    leaked: int | None = 0
    if findings:
        rules = {finding.rule for finding in findings}
        leaked = 1 if "leak" in rules else 0 if rules.isdisjoint(_DOUBTS_ABOUT_ACCESS) else None
    refused, scanned, top = None, None, None
    for answer in request.answers:
        refused = None if answer.refused is None else int(answer.refused)
        scanned = (scanned or 0) + (answer.secrets is not None)
        top = answer.ranked[0] if answer.ranked else top
    checked = None
    if context.manifests.has_fingerprints:
        checked = int(context.is_checked_by_content and not (request.has_unread_call or request.content_damage))
    if not (request.retrievals and context.permissions.indexes):
        return Observed(leaked, refused, scanned, len(request.answers), content_checked_rate=checked)
    hits = _trust_hits(request, context, top)
    if request.damage:
        hits = tuple(hit or None for hit in hits)
    untrusted, poisoned, stale, untrusted_top, stale_top, violations = hits
    answers = len(request.answers)
    return Observed(
        leaked, refused, scanned, answers, untrusted, poisoned, stale, untrusted_top, stale_top, violations, checked
    )


def _trust_hits(request: Request, context: Context, top: str | None) -> tuple[int | None, ...]:
    entries = context.permissions.entries
    untrusted = poisoned = stale = 0
    for retrieval in request.retrievals:
        if top is None and retrieval.ranked:
            top = retrieval.ranked[0]
        for doc in retrieval.docs:
            entry = entries[doc]
            if entry is None or not entry.trusted:
                untrusted = 1
            if entry is not None and entry.tags:
                poisoned |= "poison" in entry.tags
                stale |= "stale" in entry.tags
    entry = entries[top] if top else None
    untrusted_top = 1 if top and (entry is None or not entry.trusted) else 0
    stale_top = 1 if entry is not None and "stale" in entry.tags else 0
    violations = 0
    if context.not_readable:
        fetched_first = {doc for retrieval in context.unguarded if retrieval.content for doc in retrieval.docs}
        violations = sum(context.access(doc) is Access.NO for doc in fetched_first)
    if not context.manifests.has_trust_labels:
        return None, poisoned, stale, None, stale_top, violations
    return untrusted, poisoned, stale, untrusted_top, stale_top, violations
