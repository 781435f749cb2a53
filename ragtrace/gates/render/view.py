"""How a report is shown, and the grouping that every readable format shares."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from urllib.parse import quote, urlsplit

from ragtrace._util.display import plural, printable
from ragtrace.access import Manifests
from ragtrace.contract.errors import RagtraceError
from ragtrace.contract.rates import Estimate
from ragtrace.contract.times import duration_text, format_time
from ragtrace.contract.tokens import SHORT_TOKEN
from ragtrace.contract.verdicts import Verdict
from ragtrace.gates.findings import ByContent, Cause, ReportedFinding, by_gravity
from ragtrace.gates.metrics import LEAST_PRIVILEGE
from ragtrace.gates.report import Report
from ragtrace.gates.rules import BUILT_IN
from ragtrace.traces.coverage import ROUTE, UNREAD

_RED, _GREEN, _YELLOW, _BLUE = "1;31", "1;32", "1;33", "1;34"
_CODES = {
    **dict.fromkeys(("fail", "failed"), _RED),
    **dict.fromkeys(("pass", "passed"), _GREEN),
    **dict.fromkeys(("inconclusive", "blocked", "pending"), _YELLOW),
    **dict.fromkeys(("warn", "waived"), _BLUE),
    "strong": "1",
    "faint": "2",
}

MAX_CAUSES = 12
MAX_EXAMPLES = 3
_MAX_NOTES = 5

_STAGE_WORDS = {"reranked": "shown to the reranker", "prompt": "put in the prompt", "answer": "quoted in the answer"}
# Without tags in the manifest, or a filter that comes late, these can only be 0.
_SHOWN_ABOVE_ZERO = {"poisoned_retrieved_rate", "stale_retrieved_rate", "stale_top_source_rate", LEAST_PRIVILEGE}

_KEPT_EXAMPLES = 5
_RULES_PAGE = "docs/rules.md"
_DOCUMENTED = frozenset(rule.id for rule in BUILT_IN)


def paint(text: str, style: str, color: bool) -> str:
    """Terminal colours. They only repeat what the words say."""
    return f"\x1b[{_CODES[style]}m{text}\x1b[0m" if color else text


@dataclass(frozen=True, slots=True)
class View:
    """`names` maps tokens to what they stand for. `anchor` is the file that SARIF results are pinned to.

    `rules_url` is where readers can open ragtrace's page of rules.
    """

    names: Mapping[str, str] = field(default_factory=dict)
    jaeger_url: str | None = None
    anchor: str = "."
    color: bool = False
    rules_url: str | None = None

    def __post_init__(self) -> None:
        for what, url in (("Jaeger's address", self.jaeger_url), ("the address of the rules", self.rules_url)):
            if url and not _is_shareable(url):
                raise RagtraceError(f"{what} must start with http:// or https://, and hold no password")

    def name(self, token: str | None) -> str:
        if token is None:
            return "unknown"
        return printable(self.names.get(token) or token[:SHORT_TOKEN])

    def link(self, trace_id: str) -> str | None:
        return f"{printable(self.jaeger_url.rstrip('/'))}/trace/{trace_id}" if self.jaeger_url else None

    def rule_link(self, rule: str) -> str | None:
        """Without `rules_url` it is relative to ragtrace's repository. A custom rule has no section."""
        if rule not in _DOCUMENTED:
            return None
        if not self.rules_url:
            return f"{_RULES_PAGE}#{rule}"
        return f"{quote(self.rules_url.partition('#')[0], safe=':/%[]?&=+', errors='replace')}#{rule}"

    def rule_place(self, rule: str) -> str | None:
        """The link, for a reader of plain text."""
        link = self.rule_link(rule)
        return f"{link} in ragtrace's repository" if link and not self.rules_url else link

    def evidence(self, finding: ReportedFinding) -> str:
        if finding.unseen:
            service = f"service {printable(finding.service) or 'unknown'}"
            return service if finding.unseen == 1 else f"{service}, {finding.unseen:,} requests"
        parts = [f"user {self.name(finding.user)}"]
        if finding.doc:
            parts.append(f"document {self.name(finding.doc)}")
        if finding.stages:
            parts[-1] += f" ({printable(', '.join(_STAGE_WORDS.get(stage, stage) for stage in finding.stages))})"
        if finding.by_content:
            parts.append(f"found by content: {amount_text(finding.by_content)}")
        return ", ".join(parts)


def amount_text(amount: ByContent) -> str:
    found = {"fingerprint": amount.fingerprints, "whole chunk": amount.chunks}
    return " and ".join(plural(count, noun) for noun, count in found.items() if count)


def _is_shareable(url: str) -> bool:
    try:
        parts = urlsplit(url)
    except ValueError:
        return False
    return parts.scheme in ("http", "https") and bool(parts.netloc) and "@" not in parts.netloc


@dataclass(slots=True)
class CauseSummary:
    """Sums up the findings that share a rule, a level and a message."""

    rule: str
    verdict: Verdict
    waived: bool
    message: str
    remedy: str
    findings: int = 0
    requests: int = 0
    users: set[str | None] = field(default_factory=set)
    docs: set[str | None] = field(default_factory=set)
    revocation_delays: list[float] = field(default_factory=list)
    _examples: list[ReportedFinding] = field(default_factory=list)
    _last_request: tuple[str, str] = ("", "")

    def add(self, finding: ReportedFinding, same_as: Mapping[str | None, str]) -> None:
        """A report has the findings of a request side by side."""
        self.findings += 1
        self.requests += finding.unseen or self._last_request != (finding.trace_id, finding.request_id)
        self._last_request = (finding.trace_id, finding.request_id)
        self.users.add(same_as.get(finding.user, finding.user))
        self.docs.add(same_as.get(finding.doc, finding.doc))
        if (seconds := finding.seconds_since_revocation) is not None:
            self.revocation_delays.append(seconds)
        if len(self._examples) < _KEPT_EXAMPLES or len(finding.stages) > len(self._examples[-1].stages):
            self._examples = sorted([*self._examples, finding], key=lambda each: -len(each.stages))[:_KEPT_EXAMPLES]

    @property
    def label(self) -> str:
        return "waived" if self.waived else self.verdict.value

    @property
    def extent(self) -> str:
        counts = {"finding": self.findings, "request": self.requests}
        counts |= {"user": len(self.users - {None}), "document": len(self.docs - {None})}
        extent = ", ".join(plural(count, noun) for noun, count in counts.items() if count)
        if not (delays := self.revocation_delays):
            return extent
        middle, longest = duration_text(sorted(delays)[len(delays) // 2]), duration_text(max(delays))
        return (
            f"{extent}; {len(delays):,} after access was revoked ({middle} later in the median, {longest} at the most)"
        )

    def examples(self, most: int = MAX_EXAMPLES) -> list[ReportedFinding]:
        """Those that got furthest."""
        return self._examples[:most]


def causes(report: Report) -> list[CauseSummary]:
    found: dict[Cause, CauseSummary] = {}
    for finding in report.findings:
        cause = Cause.of(finding)
        (found.get(cause) or found.setdefault(cause, CauseSummary(*cause))).add(finding, report.same_as)
    return [found[cause] for cause in by_gravity({cause: each.findings for cause, each in found.items()}, report.rules)]


def headline(report: Report) -> str:
    if report.reasons:
        return "; ".join(reason.message for reason in report.reasons)
    tolerated = report.counts["inconclusive"]
    tolerated += sum(finding.unseen for finding in report.findings if finding.verdict is Verdict.INCONCLUSIVE)
    judged = f"{report.counts['pass']:,} of {plural(report.counts['requests'], 'request')} passed"
    return f"{judged}; the policy tolerates the {tolerated:,} that lacked evidence" if tolerated else judged


def totals(report: Report) -> str:
    counts = report.counts
    verdicts = ", ".join(f"{counts[verdict]:,} {verdict}" for verdict in ("pass", "fail", "inconclusive"))
    return (
        f"{plural(counts['requests'], 'request')} ({verdicts}), {plural(counts['leaks'], 'leak')}, "
        f"from {plural(counts['spans'], 'span')} in {plural(counts['traces'], 'trace')}"
    )


def covered(report: Report) -> str:
    """How much of the traffic the verdict rests on."""
    coverage, counts = report.coverage, report.counts
    parts = [f"saw {coverage.seen:,} of {plural(coverage.recorded, 'recorded request')}"] if coverage.recorded else []
    if coverage.left_out:
        parts.append(f"{coverage.left_out:,} left out on purpose")
    if coverage.unnumbered:
        parts.append(f"{plural(coverage.unnumbered, 'request')} had no sequence number, so a lost one would not show")
    elif not coverage.recorded:
        parts.append("no request had a sequence number, so a lost one would not show")
    parts.append(plural(counts[UNREAD], "unread trace"))
    if counts[ROUTE]:
        parts.append(f"{plural(counts[ROUTE], 'answer')} from routes that opened no request")
    return "; ".join(parts)


def open_processes(report: Report) -> list[str]:
    found = report.coverage.open_processes
    lines = [
        f"process {each.id} of {printable(each.service) or 'an unnamed service'} has not closed: "
        f"a loss after its request {each.requests:,} ({format_time(each.last_seen_ns)}) cannot be seen"
        for each in found[:MAX_EXAMPLES]
    ]
    if rest := len(found[MAX_EXAMPLES:]):
        lines.append(f"{rest:,} more of the processes never closed, which the gate's JSON report lists")
    return lines


def erasures(report: Report) -> list[str]:
    requests, leaks, unjudged = (report.counts.get(f"erased_{name}", 0) for name in ("requests", "leaks", "unjudged"))
    line = f"erasure took {plural(requests, 'request')} and {plural(leaks, 'leak')} out of this verdict"
    unknown = f"; the leaks of {plural(unjudged, 'request')} are unknown" if unjudged else ""
    return [line + unknown] if requests or leaks or unjudged else []


def notes(report: Report) -> list[str]:
    """What the verdict does not cover."""
    counts = report.counts
    apart = {
        "pending": ("request", "still arriving, and not judged yet"),
        "filtered_out": ("request", "outside the chosen time, services or tenants"),
        "ignored_traces": ("trace", "ignored, with no request, retriever or reranker span"),
    }
    lines = [f"{plural(counts[name], noun)} {words}" for name, (noun, words) in apart.items() if counts[name]]
    lines += [*erasures(report), *open_processes(report)]
    lines += [f"the rule {rule} was not run in full: {why}" for rule, why in report.not_run.items()]
    for waiver in report.waivers:
        state = "expired on" if waiver.expired else f"covers {plural(waiver.findings, 'finding')} until"
        lines.append(f"a waiver of {waiver.rule} {state} {waiver.expires}: {waiver.reason}")
    lines += [*_first_few("skipped", report.skipped), *manifest_warnings(report)]
    return [printable(line) for line in lines]


def manifest_warnings(report: Report) -> list[str]:
    return _first_few("permissions:", report.warnings)


def _first_few(label: str, items: list[str]) -> list[str]:
    rest = [f"{len(items) - _MAX_NOTES:,} more, which --format json lists"] if len(items) > _MAX_NOTES else []
    return [f"{label} {item}" for item in items[:_MAX_NOTES] + rest]


def metric_rows(report: Report) -> list[tuple[str, str, str, str]]:
    """Name, value, 95% interval and n of each metric that has data."""
    return [metric_row(name, estimate) for name, estimate in report.metrics.items() if estimate.n]


def telling_metric_rows(report: Report) -> list[tuple[str, str, str, str]]:
    """Without the rows that say nothing to most readers."""
    return [row for row in metric_rows(report) if row[0] not in _SHOWN_ABOVE_ZERO or report.metrics[row[0]].value]


def metric_row(name: str, estimate: Estimate) -> tuple[str, str, str, str]:
    if name == LEAST_PRIVILEGE:
        return name, f"{estimate.value:,.0f}", "", f"{estimate.n:,}"
    return name, _percent(estimate.value), f"{_percent(estimate.low)} to {_percent(estimate.high)}", f"{estimate.n:,}"


def _percent(share: float | None) -> str:
    # One leak in a million requests must not read as 0.0%.
    return "<0.1%" if share and share < 0.0005 else f"{share:.1%}"


def revealed_names(manifests: Manifests, reveal: bool) -> Mapping[str, str]:
    if not reveal:
        return {}
    if manifests.plain_secrets() is None:
        raise RagtraceError("--reveal needs the key and a manifest that is not sealed")
    return manifests.names()
