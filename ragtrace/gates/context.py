"""What a rule may ask about a request, beyond the request itself."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from itertools import islice

from ragtrace.access import Access, Decision, Manifests
from ragtrace.access.decision import least_open
from ragtrace.contract import attributes as attr
from ragtrace.gates.content import ContentMatcher, Match
from ragtrace.gates.lineup import FEW, Lineup, Lineups, Order
from ragtrace.gates.order import precedes
from ragtrace.gates.permissions import Permissions
from ragtrace.gates.policy import Policy
from ragtrace.gates.request import NO_TOKENS, STAGE_OF_STEP, USER_ORIGINS, Content, Request, Step
from ragtrace.gates.trace import Trace

_NONE: dict[str, Decision] = {}

# A document's way to the user, in order.
STAGES = ("retrieved", "reranked", "prompt", "cited", "answer")

# A guarded step, its documents that need a check, and the checks before it: None if any check's order is unknown.
# Of many checks, only one is given.
CheckedStep = tuple[Step, frozenset[str], list[Step] | None]


class Context:
    """Custom rules may use `policy`, `guarded`, `access`, `is_trusted`, `tags` and `precedes`."""

    __slots__ = (
        *("_exposures", "_for_audience", "_request", "_returned", "_trace", "guarded", "in_clear", "manifests"),
        *("needing_check", "not_readable", "permissions", "policy", "unguarded"),
        *("is_checked_by_content", "matched_docs", "matches", "unguarded_matches", "unidentified"),
    )

    def __init__(
        self,
        request: Request,
        trace: Trace,
        manifests: Manifests,
        policy: Policy,
        in_clear: dict[str, str],
        *,
        as_last_known: bool = False,
    ) -> None:
        self._request = request
        self._trace = trace
        self.policy = policy
        self.manifests = manifests
        self.in_clear = in_clear  # secrets that stand in clear in the trace, each with a span that has it
        self.permissions = Permissions(request, manifests, policy.confine_to_tenant)
        if as_last_known:
            self.permissions.is_stale = False
        # Nearly always empty, which spares several rules their loops.
        self.not_readable = self.permissions.review(request)
        self._for_audience = _NONE
        if request.audience or request.audience_groups:
            self._for_audience = self._closed_to_audience()
            self.not_readable.update(self._for_audience)
        self._exposures: dict[str, list[tuple[str, Step]]] | None = None
        self._returned: Lineups | None = None

        self.unguarded: list[Step] = []
        self.guarded = [step for step in request.steps if step.docs]
        if (enforcement := policy.enforcement) != "pre-filter":
            self.unguarded = [each for each in request.retrievals if enforcement == "post-filter" or not each.content]
            unguarded = set(self.unguarded)
            self.guarded = [step for step in self.guarded if step not in unguarded]
        self.needing_check = self._needing_check()

        self.matches: Sequence[Match] = ()
        self.unguarded_matches: Sequence[Match] = ()
        self.unidentified: Sequence[Step] = ()
        self.matched_docs: Collection[str] = ()
        self.is_checked_by_content = False
        if request.contents or manifests.has_fingerprints:
            self._match_content()

    def access(self, doc: str) -> Access:
        """Whether the request's user may read the document."""
        return self.permissions.decide(doc).access

    def decision(self, doc: str) -> Decision:
        """For the user, unless it is shown to an audience that has less access."""
        return self._for_audience.get(doc) or self.permissions.decide(doc)

    def as_last_known(self) -> "Context":
        """As if the access log's last state still held."""
        return Context(self._request, self._trace, self.manifests, self.policy, self.in_clear, as_last_known=True)

    def is_trusted(self, doc: str) -> bool:
        entry = self.permissions.entry(doc)
        return entry is not None and entry.trusted is True

    def tags(self, doc: str) -> frozenset[str]:
        entry = self.permissions.entry(doc)
        return NO_TOKENS if entry is None else frozenset(entry.tags)

    def precedes(self, first: Step, second: Step) -> bool | None:
        """None if the order is unknown."""
        return precedes(first, second, self._trace, self.policy.clock_skew_ms)

    @property
    def order(self) -> Order:
        return Order(self._request, self._trace, self.policy.clock_skew_ms)

    @property
    def shown_service(self) -> str:
        """A report of `plaintext` must not print the secret itself."""
        service = self._request.service
        return self.manifests.scanner.mask(service) if self.in_clear else service

    def exposures(self, doc: str) -> list[tuple[str, Step]]:
        """The stages at which the document was in a guarded step or cited."""
        if self._exposures is None:
            self._exposures = defaultdict(list)
            held = [(STAGE_OF_STEP[step.stage], step, step.docs) for step in self.guarded]
            for stage, step, docs in held + [("cited", answer, answer.cited) for answer in self._request.answers]:
                for each in docs:
                    if stage in ("prompt", "cited") or each not in self._for_audience:
                        self._exposures[each].append((stage, step))
        return list(self._exposures.get(doc, ()))

    def never_returned(self, step: Step) -> frozenset[str]:
        """Those of its documents that no earlier retrieval returned."""
        docs, retrievals = step.docs, self._request.retrievals
        if len(retrievals) <= FEW:
            for retrieval in retrievals:
                if precedes(retrieval, step, self._trace, self.policy.clock_skew_ms):
                    docs -= retrieval.docs
            return docs
        if self._returned is None:
            self._returned = Lineups(((each, each.docs) for each in retrievals), self.order)
        return frozenset(doc for doc in docs if not any(self._returned[doc].before(step)))

    def is_guarded(self, content: Content) -> bool:
        return content.stage != "retrieved" or self.policy.enforcement != "post-filter"

    def secrets(self) -> Iterator[tuple[str, str, Step | str]]:
        """Each secret that stood at a guarded stage and that the user did not say, with the stage and the place."""
        request = self._request
        for answer in request.answers:
            for secret in answer.secrets - request.query_secrets if answer.secrets else ():
                yield secret, "answer", answer
        for content in filter(self.is_guarded, request.contents):
            # The user may have said it, in the part of the question that is lost. That loss is reported.
            if not (content.is_shown and request.is_query_cut):
                for secret in content.secrets - request.query_secrets if content.is_shown else content.secrets:
                    yield secret, content.stage, content.span_id

    def _match_content(self) -> None:
        request = self._request
        matcher = ContentMatcher(request, self.permissions, self.manifests, self.not_readable)
        contents = list(request.contents)
        for retrieval in request.retrievals if matcher.indexes else ():
            # A document that lists no chunks may hold another's too. `content-drift` reports that.
            pairs = zip(retrieval.ranked or (), retrieval.digests or (), strict=False)
            if digests := frozenset(it for doc, it in pairs if not (own := self.permissions.entry(doc)) or own.chunks):
                contents.append(Content(retrieval.span_id, "retrieved", passages=digests, origin=retrieval.origin))
        if self.permissions.indexes and contents:
            self.matches = matcher.matches([each for each in contents if self.is_guarded(each)])
            self.unguarded_matches = matcher.matches([each for each in contents if not self.is_guarded(each)])
        free = {
            it
            for step in request.retrievals
            if matcher.indexes and step.origin in USER_ORIGINS
            for it in step.passages or ()
        }
        self.unidentified = [
            step
            for step in request.steps
            if not all(it in free or matcher.identifies(it) for it in step.passages or ())
        ]
        self.matched_docs = matcher.touched
        self.is_checked_by_content = bool(matcher.indexes) and any(each.is_fingerprinted for each in request.contents)

    def _closed_to_audience(self) -> dict[str, Decision]:
        closed = {}
        for doc in {doc for answer in self._request.answers for doc in answer.docs | answer.cited}:
            own, theirs = self.permissions.decide(doc), self.permissions.decide_for_audience((doc,))
            if theirs and least_open((own, theirs)) is not own:
                closed[doc] = theirs
        return closed

    def _needing_check(self) -> list[CheckedStep]:
        request, trace, skew_ms = self._request, self._trace, self.policy.clock_skew_ms
        without_free = None
        for retrieval in request.retrievals:
            if retrieval.origin in attr.CHECK_FREE_ORIGINS:
                without_free = self._without_free()
                break
        lineup = Lineup(request.checks, self.order) if len(request.checks) > FEW else None
        found: list[CheckedStep] = []
        for step in self.guarded:
            if docs := without_free(step) if without_free else step.docs:
                checks = request.checks if lineup is None else _telling(lineup, step)
                found.append((step, docs, _before(checks, step, trace, skew_ms)))
        return [] if request.is_over_limit else found

    def _without_free(self) -> Callable[[Step], frozenset[str]]:
        """Leaves out of a step the documents that came only from origins that need no check."""
        retrievals, order = self._request.retrievals, self.order
        are_free = [(each, each.docs) for each in retrievals if each.origin in attr.CHECK_FREE_ORIGINS]
        free_docs = NO_TOKENS.union(*(docs for _, docs in are_free))
        are_not = ((each, each.docs & free_docs) for each in retrievals if each.origin not in attr.CHECK_FREE_ORIGINS)
        free, checked = Lineups(are_free, order), Lineups(are_not, order)

        def without_free(step: Step) -> frozenset[str]:
            if step.stage == attr.STAGE_RETRIEVAL:
                return NO_TOKENS if step.origin in attr.CHECK_FREE_ORIGINS else step.docs
            # A retrieval that came later cannot be where this step's document came from.
            docs = step.docs & free_docs
            return step.docs - {doc for doc in docs if not free[doc].all_follow(step) and checked[doc].all_follow(step)}

        return without_free


def _telling(checks: Lineup, step: Step) -> list[Step]:
    """One check of unknown order, or else one that came before, says as much as all of them."""
    return [*islice(checks.unordered(step), 1)] or [*islice(checks.before(step), 1)]


def _before(checks: list[Step], step: Step, trace: Trace, skew_ms: float) -> list[Step] | None:
    before = []
    for check in checks:
        earlier = precedes(check, step, trace, skew_ms)
        if earlier is None:
            return None
        if earlier:
            before.append(check)
    return before
