"""Judges the requests of whole traces. Files, stores, tests and the collector all come through here."""

from collections import defaultdict
from collections.abc import Callable, Container, Sequence
from itertools import chain, groupby
from operator import attrgetter
from typing import NamedTuple

import msgspec

from ragtrace.access import Manifests
from ragtrace.contract import attributes as attr
from ragtrace.contract.tokens import Key
from ragtrace.contract.verdicts import Verdict, gravest_first, worst
from ragtrace.gates.assembly import assemble
from ragtrace.gates.context import Context
from ragtrace.gates.findings import Finding, ReportedFinding, Rule
from ragtrace.gates.foreign import ForeignSteps
from ragtrace.gates.metrics import Observations, Observed, observe
from ragtrace.gates.order import check_clocks
from ragtrace.gates.plaintext import PlaintextScanner, secret_finder, why_unsearched
from ragtrace.gates.policy import Policy
from ragtrace.gates.precedents import Case, Precedent, Precedents
from ragtrace.gates.request import Damage, Request
from ragtrace.gates.rulebook import active_rules, load_rules
from ragtrace.gates.rules import BUILT_IN_IDS, NEED_AN_EVENT, is_uneventful
from ragtrace.gates.trace import Trace
from ragtrace.gates.waivers import Waivers
from ragtrace.traces.coverage import (
    DAMAGED_TRACE,
    Mark,
    Unseen,
    cut_span,
    is_checkpoint,
    marks_of,
    unread_trace,
    unrecorded_route,
)
from ragtrace.traces.span import Span

_DAMAGE = attrgetter("damage")
_PASS, _UNDECIDED = Verdict.PASS, Verdict.PENDING
_NOTHING = Observed()
_NOT_SCANNED: tuple[dict[str, str], None] = ({}, None)


class Outcome(msgspec.Struct, gc=False):
    """All that is needed to count a request. `not_run` maps a rule that could not run on it to the reason."""

    request: Request
    verdict: Verdict
    findings: list[ReportedFinding]
    observed: Observed
    not_run: dict[str, str]


class Judgement(Outcome):
    """The outcome of a request that was read whole."""

    context: Context

    @property
    def observations(self) -> Observations:
        return self.observed.by_metric()

    @property
    def is_stale(self) -> bool:
        """Whether the next lines of the access log may decide it otherwise. Another rule's failure stands at once."""
        if not self.context.permissions.is_stale:
            return False
        failing = {each.rule for each in self.findings if each.verdict is Verdict.FAIL}
        return failing <= {"access-stale"} and any(each.rule == "access-stale" for each in self.findings)

    def put_off(self) -> None:
        self.verdict, self.findings, self.observed, self.not_run = _UNDECIDED, [], _NOTHING, {}


class Judged(NamedTuple):
    """`spans` counts each once, and like `traces` leaves checkpoints out. An ignored trace holds nothing of note.

    The requests that have `passed` by a precedent are not among the `judgements`, and their steps were not read.
    """

    judgements: list[Judgement]
    spans: int
    ignored_traces: int
    traces: int
    unseen: list[Unseen]
    marks: list[Mark]
    passed: Sequence[Outcome] = ()


class Gate:
    """`keys` are needed only for raw spans of other instrumentation, and for waivers that give names."""

    def __init__(self, manifests: Manifests, policy: Policy | None = None, keys: Sequence[Key] = ()) -> None:
        self.policy = policy = policy or Policy()
        self.keys = keys
        self.rules = load_rules(policy)
        self._usual = policy, active_rules(self.rules, policy)
        overridden = {service: policy.for_service(service) for service in policy.services}
        self._by_service = {service: (own, active_rules(self.rules, own)) for service, own in overridden.items()}
        self.use(manifests)
        self.waivers = Waivers(policy, keys)

    def use(self, manifests: Manifests) -> None:
        """Judges by these from now on. Unlike a new gate, this does not run the files of custom rules again."""
        self.manifests = manifests
        keys = sorted(self.keys, key=lambda key: key.id not in manifests.key_ids)
        self._foreign = ForeignSteps(self.policy, keys, manifests)
        self.plaintext = PlaintextScanner(secret_finder(manifests, self.keys), why_unsearched(manifests))

    @property
    def plaintext(self) -> PlaintextScanner:
        return self._plaintext

    @plaintext.setter
    def plaintext(self, scanner: PlaintextScanner) -> None:
        """A request that has a precedent is not searched, so another scanner starts with none."""
        self._plaintext, self._precedents = scanner, Precedents(self.manifests, self.policy)

    def __reduce__(self) -> tuple[object, ...]:
        return Gate, (self.manifests, self.policy, self.keys)

    def judge(self, spans: list[Span], arriving: bool = False) -> list[Judgement]:
        """`spans` are all of one trace. While it is `arriving`, an incomplete request is pending unless it leaks."""
        return self.judge_batch([spans], {spans[0].trace_id} if arriving and spans else ()).judgements

    def judge_batch(
        self,
        batch: Sequence[list[Span]],
        arriving: Container[str],
        waiting: Container[str] | None = None,
        *,
        by_precedent: bool = False,
    ) -> Judged:
        """Those that are `waiting` for an access log to catch up are pending too. By default they are the `arriving`.

        `by_precedent` is several times quicker, for a caller that only counts the requests that pass.
        """
        waiting = arriving if waiting is None else waiting
        if not by_precedent:
            return self._judge_whole(batch, arriving, waiting)
        passed, settled, others, cases = [], [], [], []
        for spans, case in zip(batch, self._precedents.cases_of(batch), strict=True):
            if case is not None and (precedent := case.precedent) is not None:
                passed.append(Outcome(case.outline.request, _PASS, [], precedent.observed, precedent.not_run))
                settled += spans
            else:
                others.append(spans)
                cases += [case] if case else []
        judged = self._judge_whole(others, arriving, waiting)
        self._set_precedents(cases, judged.judgements)
        return judged._replace(
            spans=judged.spans + len(settled),
            traces=judged.traces + len(passed),
            marks=judged.marks + marks_of(settled),
            passed=passed,
        )

    def masked(self, text: str) -> str:
        """For a name that an application chose, such as a service's or a route's."""
        return self.manifests.scanner.mask(text)

    def coverage_level(self, service: str) -> Verdict:
        """A pass where the policy turns the rule off."""
        level = self.policy.for_service(service).rules.get("coverage", self.rules["coverage"].default)
        if level == "off":
            return Verdict.PASS
        return Verdict(level) if self.waivers.of_service("coverage", service) is None else Verdict.WARN

    def _leniency(self, service: str) -> int:
        return gravest_first(self.coverage_level(service))

    def _judge_whole(self, batch: Sequence[list[Span]], arriving: Container[str], waiting: Container[str]) -> Judged:
        """Takes many traces through one phase after the other: the processor then runs each about a third faster."""
        if not batch:
            return Judged([], 0, 0, 0, [], [])
        marks = marks_of(chain.from_iterable(batch))
        prepared = [self._prepared(spans) for spans in batch if not all(map(is_checkpoint, spans))]
        assembled = [assemble(trace, self._foreign) for _, trace in prepared]
        unseen = [_survey(*each, requests, self._leniency) for each, requests in zip(prepared, assembled, strict=True)]
        scans = [
            self._plaintext.scan(spans, any(map(_DAMAGE, requests))) if requests else _NOT_SCANNED
            for (spans, _), requests in zip(prepared, assembled, strict=True)
        ]
        judgements = [
            self._begin(request, trace, *scan)
            for (_, trace), requests, scan in zip(prepared, assembled, scans, strict=True)
            for request in requests
        ]
        self._apply_rules(judgements)
        for judgement in judgements:
            _conclude(judgement, arriving)
            if judgement.findings and judgement.is_stale and judgement.request.trace_id in waiting:
                judgement.put_off()
        ignored = sum(not requests and not found for requests, found in zip(assembled, unseen, strict=True))
        spans = sum(len(trace.spans) for _, trace in prepared)
        return Judged(judgements, spans, ignored, len(prepared), [each for found in unseen for each in found], marks)

    def _set_precedents(self, cases: list[Case], judgements: list[Judgement]) -> None:
        of_trace = defaultdict(list)
        for judgement in judgements:
            of_trace[judgement.request.trace_id].append(judgement)
        for case in cases:
            only, *others = of_trace[case.outline.request.trace_id]
            if only.verdict is _PASS and not (others or only.findings or only.context.in_clear):
                self._precedents.remember(case, only.request, Precedent(only.observed, dict(only.not_run)))

    def _prepared(self, spans: list[Span]) -> tuple[list[Span], Trace]:
        """The spans without our own verdicts and checkpoints, and their trace in tokens."""
        for span in spans:
            if attr.STAGE not in span.attributes:
                spans = [span for span in spans if not (is_verdict_span(span) or is_checkpoint(span))]
                return spans, Trace(self._foreign.in_tokens(spans))
        return spans, Trace(spans)

    def _begin(self, request: Request, trace: Trace, in_clear: dict[str, str], unsearched: str | None) -> Judgement:
        policy, _ = self._by_service.get(request.service, self._usual)
        not_run = {"plaintext": unsearched} if unsearched and policy.rules.get("plaintext") != "off" else {}
        context = Context(request, trace, self.manifests, policy, in_clear)
        return Judgement(request, _UNDECIDED, [], _NOTHING, not_run, context)

    def _apply_rules(self, judgements: list[Judgement]) -> None:
        for policy, rules in (self._usual, *self._by_service.values()):
            under_it = [judgement for judgement in judgements if judgement.context.policy is policy]
            eventful = [each for each in under_it if not is_uneventful(each.request, each.context)]
            for rule, level in rules if under_it else ():
                check, chosen = rule.check, eventful if rule.id in NEED_AN_EVENT else under_it
                if rule.id not in BUILT_IN_IDS:
                    chosen = _within_limits(chosen, rule)
                found = [(each, finding) for each in chosen for finding in check(each.request, each.context)]
                for _, pairs in groupby(found, lambda pair: id(pair[0])) if found else ():
                    self._note(list(pairs), rule, level)

    def _note(self, found: list[tuple[Judgement, Finding]], rule: Rule, level: Verdict) -> None:
        judgement = found[0][0]
        reported = {self._report(finding, rule, level, judgement.request, judgement.context) for _, finding in found}
        judgement.findings += sorted(reported, key=lambda each: (each.message, each.doc or "", each.span_id))

    def _report(
        self, finding: Finding, rule: Rule, level: Verdict, request: Request, context: Context
    ) -> ReportedFinding:
        waiver = self.waivers.match(rule.id, finding.doc, request, context)
        granting = context.permissions.last_granting(finding.doc) if rule.id == "leak" and finding.doc else None
        return ReportedFinding(
            rule=rule.id,
            verdict=level if waiver is None else Verdict.WARN,
            trace_id=request.trace_id,
            span_id=finding.where if isinstance(finding.where, str) else finding.where.span_id,
            doc=finding.doc,
            stages=tuple(finding.stages),
            message=finding.message,
            remedy=finding.remedy or rule.remedy,
            request_id=request.span_id,
            user=request.user,
            service=context.shown_service,
            start_ns=request.start_ns,
            waiver=waiver,
            revoked_ns=granting[1] if granting else None,
            by_content=finding.by_content,
        )


def is_verdict_span(span: Span) -> bool:
    return attr.VERDICT in span.attributes and attr.STAGE not in span.attributes


def _survey(
    spans: list[Span], trace: Trace, requests: list[Request], leniency: Callable[[str], int]
) -> Sequence[Unseen]:
    """Tells the requests what only the spans as they came can show, and returns what no request covers."""
    check_clocks(requests, trace, spans)
    others = [span for span in spans if attr.STAGE not in span.attributes]
    if not others:
        return ()
    routes = {span.span_id: unrecorded_route(span) for span in others if attr.UNRECORDED_ROUTE in span.attributes}
    if not requests:
        return [*routes.values(), *filter(None, [unread_trace(spans, leniency)])]
    if marker := next((span for span in others if span.name == DAMAGED_TRACE), None):
        for request in requests:
            request.damage.append(Damage.of_store(marker.span_id))
            request.is_query_cut |= request.foreign
    elif cut := cut_span(spans):
        for request in requests:
            request.cut, request.complete = (cut[0].span_id, cut[1]), False
            request.is_query_cut |= request.foreign
    return list(routes.values())


def _within_limits(judgements: list[Judgement], rule: Rule) -> list[Judgement]:
    """A custom rule would take the steps that are left of a request for all of them."""
    for judgement in judgements:
        if judgement.request.is_over_limit:
            judgement.not_run[rule.id] = "a request is too large to be judged whole"
    return [judgement for judgement in judgements if not judgement.request.is_over_limit]


def _conclude(judgement: Judgement, arriving: Container[str]) -> None:
    request, findings = judgement.request, judgement.findings
    if request.is_over_limit:
        request.complete = True  # no span that is still on its way could make it pass
    if request.complete or request.trace_id not in arriving:
        judgement.verdict = worst(each.verdict for each in findings) if findings else _PASS
        judgement.observed = observe(request, judgement.context, findings)
        return
    judgement.findings = [finding for finding in findings if finding.rule == "leak" and finding.waiver is None]
    judgement.not_run = {}
    if judgement.findings:
        judgement.verdict, judgement.observed = Verdict.FAIL, Observed(leak_rate=1)
