"""The result of a run of the gate. Every output format is a view of this."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from datetime import date

from ragtrace._util.display import plural
from ragtrace.contract.rates import Estimate, rate
from ragtrace.contract.verdicts import Status, Verdict
from ragtrace.gates.coverage import LOST_TO_DAMAGE, Coverage, GapFinder, OpenProcess, finding_of, is_on_purpose, loss_of
from ragtrace.gates.engine import Gate, Outcome
from ragtrace.gates.findings import FindingLog, ReportedFinding
from ragtrace.gates.header import DataDigest, Header
from ragtrace.gates.metrics import LEAST_PRIVILEGE, METRICS, NEED_TRUST_LABELS, Observed
from ragtrace.gates.policy import Policy
from ragtrace.gates.selection import EVERYTHING, Selection, Tenant
from ragtrace.gates.waivers import has_expired
from ragtrace.store.losses import DAMAGED_STORE
from ragtrace.traces.coverage import LOST, ROUTE, UNREAD, Process, Unseen
from ragtrace.traces.formats.decoding import MAX_TIME_NS

REPORT_VERSION = 1
COUNTS = (
    *("traces", "spans", "requests", "pass", "fail", "inconclusive", "leaks"),
    *("pending", "waived", LEAST_PRIVILEGE, "ignored_traces", "filtered_out", LOST, UNREAD, ROUTE),
    *("erased_requests", "erased_leaks", "erased_unjudged"),
)

_WORDS = {
    LOST: ("recorded request", "never arrived"),
    UNREAD: ("trace", "could not be read"),
    ROUTE: ("answer", "came from a route that opened no request"),
}


@dataclass(frozen=True, slots=True)
class Reason:
    """Why a run did not pass."""

    status: Status
    message: str


@dataclass(frozen=True, slots=True)
class WaiverUse:
    rule: str
    reason: str
    expires: date
    expired: bool
    findings: int


@dataclass(frozen=True, slots=True)
class Report:
    """`rules` has each rule's summary. `skipped` has the faults of input that was passed over.

    `warnings` are those of the manifests. `same_as` joins the findings' tokens that differ only by their key.
    """

    status: Status
    reasons: list[Reason]
    counts: dict[str, int]
    findings: Sequence[ReportedFinding]
    metrics: dict[str, Estimate]
    rules: dict[str, str]
    not_run: dict[str, str]
    waivers: list[WaiverUse]
    skipped: list[str]
    coverage: Coverage = field(default_factory=Coverage)
    warnings: list[str] = field(default_factory=list)
    same_as: dict[str | None, str] = field(default_factory=dict)
    header: Header | None = None


@dataclass(slots=True)
class Tally:
    """Adds up judgements. Tallies of separate traces can be merged, in any order."""

    counts: Counter[str] = field(default_factory=Counter)
    outcomes: Counter[tuple[Verdict, Observed]] = field(default_factory=Counter)
    waived: Counter[int] = field(default_factory=Counter)
    findings: FindingLog = field(default_factory=FindingLog)
    not_run: dict[str, str] = field(default_factory=dict)
    skipped: list[str] = field(default_factory=list)
    services: set[str] = field(default_factory=set)  # of those that were asked for
    tenants: set[Tenant] = field(default_factory=set)  # the same
    data: DataDigest = field(default_factory=DataDigest)
    numbering: GapFinder = field(default_factory=GapFinder)
    unseen: Counter[tuple[Verdict, str]] = field(default_factory=Counter)  # by the level of its finding, and its kind
    open_processes: list[OpenProcess] = field(default_factory=list)
    times: tuple[int, int] = (MAX_TIME_NS, 0)  # the first and the last by which a period would have selected

    def note_times(self, times: Sequence[int]) -> None:
        if times:
            self.times = min(self.times[0], min(times)), max(self.times[1], max(times))

    def add(self, judgement: Outcome) -> None:
        self.outcomes[judgement.verdict, judgement.observed] += 1
        if judgement.request.numbered:
            self.counts["seen"] += 1
        elif judgement.request.has_span:
            self.counts["unnumbered"] += 1
        if judgement.not_run:
            self.not_run |= judgement.not_run
        if judgement.findings:
            self.findings.extend(judgement.findings)
            self.counts["leaks"] += sum(finding.rule == "leak" for finding in judgement.findings)
            self.waived.update(finding.waiver for finding in judgement.findings if finding.waiver is not None)

    def add_unseen(self, unseen: Unseen, gate: Gate, arriving: bool = False) -> None:
        if arriving and not unseen.whole:
            self.counts["pending"] += unseen.requests
            return
        self.counts[unseen.kind] += unseen.requests
        if finding := finding_of(unseen, gate):
            self.findings.extend([finding])
            self.unseen[finding.verdict, unseen.kind] += unseen.requests
            if finding.waiver is not None:
                self.waived[finding.waiver] += 1

    def add_processes(self, processes: Iterable[Process], gate: Gate, partial: bool = False) -> None:
        """Last of all, since a gap shows only in the whole input."""
        for process in processes:
            if process.last.service == DAMAGED_STORE:
                # No policy excuses it. It is not counted as lost requests, since their own numbers show those.
                self.counts["lost_to_damage"] += process.missing + process.pending
                if process.missing and (finding := finding_of(loss_of(process), gate)):
                    self.findings.extend([finding])
                continue
            last, absent = process.last, process.missing + process.pending
            if not process.closed:
                service = gate.masked(last.service)
                self.open_processes.append(OpenProcess(last.sequence, service, last.last, last.end_ns))
            self.counts.update(absent=absent + process.left_out, left_out=process.left_out)
            if partial or is_on_purpose(process, gate):
                self.counts["left_out"] += absent
                continue
            self.counts["pending"] += process.pending
            if process.missing:
                self.add_unseen(loss_of(process), gate)

    def merge(self, other: "Tally") -> None:
        self.counts.update(other.counts)
        self.outcomes.update(other.outcomes)
        self.waived.update(other.waived)
        self.findings.extend(other.findings)
        self.not_run |= other.not_run
        self.skipped += other.skipped
        self.services |= other.services
        self.tenants |= other.tenants
        self.data.merge(other.data)
        self.numbering.merge(other.numbering)
        self.unseen.update(other.unseen)
        self.times = min(self.times[0], other.times[0]), max(self.times[1], other.times[1])

    def report(self, gate: Gate, selection: Selection = EVERYTHING) -> Report:
        totals, hits, cases = Counter(self.counts), Counter[str](), Counter[str]()
        for (verdict, observed), requests in self.outcomes.items():
            totals[verdict.value] += requests
            for name, (hit, case) in observed.by_metric().items():
                hits[name] += hit * requests
                cases[name] += case * requests
        totals["requests"] = totals[Verdict.PASS] + totals[Verdict.FAIL] + totals[Verdict.INCONCLUSIVE]
        totals["waived"], totals[LEAST_PRIVILEGE] = self.waived.total(), hits[LEAST_PRIVILEGE]
        counts = {name: totals[name] for name in COUNTS}
        for name in () if gate.manifests.has_trust_labels else NEED_TRUST_LABELS:
            hits[name] = cases[name] = 0  # a store's older verdicts may have counted them
        metrics = {name: _estimate(name, hits[name], cases[name]) for name in METRICS}
        absent = [f"service {service}" for service in sorted(selection.services - self.services)]
        absent += [f"tenant {tenant.tokens[0]}" for tenant in selection.tenants if tenant not in self.tenants]
        reasons = list(_reasons(counts, self.unseen, metrics, gate.policy, len(set(self.skipped)), absent))
        if totals["lost_to_damage"]:
            reasons.append(Reason(Status.INCONCLUSIVE, LOST_TO_DAMAGE))
        return Report(
            status=reasons[0].status if reasons else Status.PASSED,
            reasons=reasons,
            counts=counts,
            findings=self.findings.settled(),
            metrics=metrics,
            rules={rule.id: rule.summary for rule in gate.rules.values()},
            not_run=self.not_run,
            waivers=[
                WaiverUse(each.rule, each.reason, each.expires, has_expired(each.expires), self.waived[position])
                for position, each in enumerate(gate.policy.waivers)
            ],
            skipped=list(dict.fromkeys(self.skipped)),
            coverage=Coverage(
                totals["seen"],
                totals["seen"] + totals["absent"],
                totals["left_out"],
                totals["unnumbered"],
                sorted(self.open_processes, key=lambda each: (-each.last_seen_ns, each.id)),
            ),
            warnings=gate.manifests.warnings,
            same_as=_same_as(self.findings, gate) if len(gate.manifests.key_ids) > 1 else {},
        )


def _same_as(findings: Iterable[ReportedFinding], gate: Gate) -> dict[str | None, str]:
    tokens = {token for finding in findings for token in (finding.user, finding.doc) if token}
    return {token: one for token in tokens if (one := gate.manifests.identities.one(token)) != token}


def _estimate(name: str, hits: int, cases: int) -> Estimate:
    return Estimate(hits, cases, hits, hits) if name == LEAST_PRIVILEGE and cases else rate(hits, cases)


def _reasons(
    counts: dict[str, int],
    unseen: Counter[tuple[Verdict, str]],
    metrics: dict[str, Estimate],
    policy: Policy,
    skipped: int,
    absent: list[str],
) -> Iterable[Reason]:
    """The gravest first."""
    requests, inconclusive = counts["requests"], counts["inconclusive"]
    if counts["fail"]:
        yield Reason(Status.FAILED, f"{counts['fail']:,} of {plural(requests, 'request')} failed")
    yield from _unseen_reasons(unseen, Verdict.FAIL, Status.FAILED)
    for name, bound in policy.metrics.items():
        value = metrics[name].value
        if value is not None and not bound.holds(value):
            yield Reason(Status.FAILED, f"{name} is {value:.4g}, and must be {bound}")
    if requests < policy.min_requests:
        yield Reason(
            Status.BLOCKED, f"found {plural(requests, 'request')} to judge; the least is {policy.min_requests:,}"
        )
    for wanted in absent:
        yield Reason(Status.BLOCKED, f"found no request of the {wanted}")
    for name in policy.metrics:
        if metrics[name].value is None:
            yield Reason(Status.BLOCKED, f"{name} is bounded, and has no data")
    doubtful = sum(count for (verdict, _), count in unseen.items() if verdict is Verdict.INCONCLUSIVE)
    if inconclusive + doubtful and (inconclusive + doubtful) / (requests + doubtful) > policy.max_inconclusive_rate:
        if inconclusive:
            yield Reason(Status.INCONCLUSIVE, f"{inconclusive:,} of {plural(requests, 'request')} lacked evidence")
        yield from _unseen_reasons(unseen, Verdict.INCONCLUSIVE, Status.INCONCLUSIVE)
    if skipped:
        yield Reason(Status.INCONCLUSIVE, f"{plural(skipped, 'unreadable input')} had to be skipped")


def _unseen_reasons(unseen: Counter[tuple[Verdict, str]], verdict: Verdict, status: Status) -> Iterable[Reason]:
    return (Reason(status, unseen_words(kind, unseen[verdict, kind])) for kind in _WORDS if unseen[verdict, kind])


def unseen_words(kind: str, count: int) -> str:
    noun, words = _WORDS[kind]
    return f"{plural(count, noun)} {words}"
