"""Records verdicts, and counts and announces only what is new: a trace is judged again for each late span."""

import hashlib
import time
from bisect import bisect_right
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from typing import Any

import msgspec

from ragtrace.access import AccessIndex
from ragtrace.access.history import IndexAt
from ragtrace.access.log import AccessLog
from ragtrace.collector.monitoring import TRUST_METRICS, GateMetrics
from ragtrace.contract.verdicts import Verdict
from ragtrace.gates.context import STAGES
from ragtrace.gates.coverage import finding_of, is_on_purpose, loss_of
from ragtrace.gates.engine import Gate, Judgement
from ragtrace.gates.findings import ReportedFinding
from ragtrace.gates.metrics import Observed
from ragtrace.gates.selection import own_tenants
from ragtrace.gates.verdict_span import verdict_span
from ragtrace.incidents.causes import cause_of
from ragtrace.incidents.sightings import pack
from ragtrace.store import Query, RequestRow, VerdictIndex
from ragtrace.store.incidents import LOST_COVERAGE, Failure, IncidentBook
from ragtrace.traces.coverage import Unseen
from ragtrace.traces.span import Span

# These describe a whole run, and change no request's verdict. Custom rules count by their content.
_DECIDE_NO_VERDICT: dict[str, Any] = {
    **dict.fromkeys(("min_requests", "max_inconclusive_rate", "metrics", "eval_metrics", "custom_rules"), True),
    "sampled": True,
    "services": {"__all__": {"sampled"}},
}
# Left out when empty, so that the verdicts stored for a manifest without them still hold.
_ADDED_KEYS = {"doubts", "undated_tables", "complete", "texts"}

_PAGE = 10_000


class ProfileFinding(msgspec.Struct, frozen=True, array_like=True, gc=False):
    """A finding without its ids."""

    rule: str
    verdict: Verdict
    message: str
    remedy: str
    stages: tuple[str, ...]
    waiver: int | None


class Profile(msgspec.Struct, frozen=True, array_like=True, gc=False):
    """All that a report needs of a request. Most requests share theirs with many. It is stored: new fields go last."""

    verdict: Verdict
    inputs: str
    observed: dict[str, Any]
    causes: list[ProfileFinding]
    not_run: dict[str, str]
    numbered: bool | None = False  # None without a request span


class InputsDigest:
    """Digests of the policy and the manifests. A verdict holds for as long as the digest for its time is the same.

    That of an access log stays the same as it grows: the collector judges again whatever a new line touches.
    """

    def __init__(self, gate: Gate) -> None:
        policy = gate.policy
        self._manifests = gate.manifests
        self._key_ids = sorted(gate.manifests.key_ids)
        unset = {name: True for name in ("confine_to_tenant", "user_attribute") if not getattr(policy, name)}
        self._policy = hashlib.sha256(policy.model_dump_json(exclude=_DECIDE_NO_VERDICT | unset).encode())
        for file in policy.custom_rules:
            self._policy.update(file.read_bytes())
        self._known: dict[int, str] = {}

    @property
    def of_policy(self) -> str:
        return self._policy.hexdigest()

    def at(self, start_ns: int) -> str:
        period = bisect_right(self._manifests.starts, start_ns)
        if period not in self._known:
            digest = self._policy.copy()
            for index in self._indexes(start_ns):
                digest.update(_content(index))
            self._known[period] = digest.hexdigest()[:16]
        return self._known[period]

    def differs(self, other: "InputsDigest", start_ns: int) -> bool:
        """In the manifests of that time. One that was not read again needs no digest."""
        ours, theirs = (
            [index.history if isinstance(index, IndexAt) else index for index in each._indexes(start_ns)]
            for each in (self, other)
        )
        return ours != theirs and self.at(start_ns) != other.at(start_ns)

    def _indexes(self, start_ns: int) -> list[AccessIndex]:
        indexes = [index for key_id in self._key_ids for index in self._manifests.applying(key_id, start_ns)]
        return [*indexes, *filter(None, (self._manifests.rival(key_id, start_ns) for key_id in self._key_ids))]


def _content(index: AccessIndex) -> bytes:
    if isinstance(index, IndexAt) and isinstance(log := index.history, AccessLog):
        return msgspec.msgpack.encode((index.key_id, log.state.first_crc, log.lists_users))
    keys = msgspec.structs.asdict(index.written) | {"source": ""}
    return msgspec.msgpack.encode({key: value for key, value in keys.items() if value or key not in _ADDED_KEYS})


def request_row(judgement: Judgement, inputs: InputsDigest) -> RequestRow:
    request, findings = judgement.request, judgement.findings
    described = (judgement.verdict, inputs.at(request.start_ns), judgement.observed, tuple(judgement.not_run.items()))
    numbered, docs = request.numbered if request.has_span else None, tuple(sorted(request.docs))
    if findings:
        docs = tuple(sorted(request.docs.union(finding.doc for finding in findings if finding.doc)))
    tenants = tuple(sorted(own_tenants(judgement)))
    reached, also_seen = pack(judgement, docs)
    row = RequestRow(
        request.trace_id,
        request.span_id,
        request.start_ns,
        judgement.verdict,
        request.service,
        request.user or "",
        docs,
        profile=_profile(*described, numbered, findings) if findings else _usual_profile(*described, numbered, ()),
        others=_others(judgement),
        tenant=tenants[0] if len(tenants) == 1 else "",
        reached=reached,
        also_seen=also_seen,
        tenants=tenants if len(tenants) > 1 else (),
    )
    if not findings:
        return row
    leaks = tuple((it.doc or "", stage) for it in findings if it.rule == "leak" for stage in it.stages)
    return msgspec.structs.replace(
        row,
        rules=tuple(sorted({finding.rule for finding in findings})),
        leak_stages=tuple(sorted({stage for _, stage in leaks})),
        incident=cause.id if (cause := cause_of(judgement)) else "",
        leaks=leaks,
    )


def _profile(
    verdict: Verdict,
    inputs: str,
    observed: Observed,
    not_run: tuple[tuple[str, str], ...],
    numbered: bool | None,
    findings: Sequence[ReportedFinding],
) -> bytes:
    causes = [ProfileFinding(it.rule, it.verdict, it.message, it.remedy, it.stages, it.waiver) for it in findings]
    profile = Profile(verdict, inputs, msgspec.structs.asdict(observed), causes, dict(not_run), numbered)
    return msgspec.msgpack.encode(profile)


# Requests without findings have few profiles between them.
_usual_profile = lru_cache(1024)(_profile)


def failure_of(row: RequestRow) -> Failure:
    stage = max(map(STAGES.index, row.leak_stages), default=-1)
    return Failure(row.incident, row.incident.rpartition("-")[0], row.service, row.trace_id, row.start_ns, stage)


def _others(judgement: Judgement) -> tuple[str, ...]:
    """Only a line of an access log is followed to the requests that it touches."""
    request, manifests = judgement.request, judgement.context.manifests
    if not manifests.logs:
        return ()
    claimed = () if manifests.logs[0].lists_users else request.groups
    lists: tuple[Iterable[str] | None, ...] = (
        request.audience,
        request.audience_groups,
        claimed,
        *(answer.secrets for answer in request.answers),
    )
    lists += (*(content.secrets for content in request.contents), judgement.context.matched_docs)
    return tuple(sorted({token for tokens in lists for token in tokens or ()}))


read_profile = msgspec.msgpack.Decoder(Profile).decode


class Counted(msgspec.Struct, array_like=True, gc=False):
    """What has been counted for a trace. It is stored with the trace's rows, so new fields go last.

    It is by trace because a request has no lasting id: until its own span arrives, it goes by that of a step.
    """

    requests: int = 0
    verdicts: list[str] = []
    leaked_docs: list[str] = []
    leak_found_at: int = 0
    announced: list[str] = []
    unnumbered: int = 0
    suspected_docs: list[str] = []


class TraceOutcome(msgspec.Struct, gc=False):
    rows: list[RequestRow]
    leaked_docs: list[str] = []
    verdict_spans: list[Span] = []
    unnumbered: int = 0
    unseen: list[Unseen] = []
    suspected_docs: list[str] = []
    revoked_for: dict[str, float] = {}  # by leaked document, the seconds since its revocation
    is_arriving: bool = False


_DECODER = msgspec.msgpack.Decoder(Counted)


class VerdictWriter:
    """`announce` queues verdict spans for the forwarder, if there is one."""

    def __init__(
        self,
        index: VerdictIndex,
        incidents: IncidentBook,
        metrics: GateMetrics,
        announce: Callable[[Sequence[Span]], None] | None,
    ):
        self._index = index
        self._incidents = incidents
        self._metrics = metrics
        self._announce = announce
        metrics.open_processes.set_function(index.coverage.open_processes)
        # A leak that was found just before a restart may never have been scraped.
        leaking = index.find(Query(verdict=Verdict.FAIL, rule="leak"), limit=100)
        counted = _counted(index.of_traces(row.trace_id for row in leaking))
        metrics.last_leak.set(max((each.leak_found_at for each in counted.values()), default=0))

    def pending_traces(self) -> set[str]:
        found: list[RequestRow] = []
        while page := self._index.find(Query(verdict=Verdict.PENDING), _PAGE, len(found)):
            found += page
        return {row.trace_id for row in found}

    def outcome(
        self, judgements: list[Judgement], unseen: list[Unseen], arriving: bool, inputs: InputsDigest
    ) -> TraceOutcome:
        outcome = TraceOutcome([], unseen=unseen)
        for each in judgements:
            request = each.request
            outcome.rows.append(request_row(each, inputs))
            is_arriving = arriving and not request.complete
            outcome.is_arriving |= is_arriving
            for finding in each.findings:
                if finding.rule == "leak" and finding.verdict is Verdict.FAIL:
                    outcome.leaked_docs.append(finding.doc or "")
                    if (seconds := finding.seconds_since_revocation) is not None:
                        outcome.revoked_for[finding.doc or ""] = seconds
                elif finding.rule == "access-stale" and finding.doc:
                    outcome.suspected_docs.append(finding.doc)
            if each.verdict is not Verdict.PENDING:
                outcome.unnumbered += request.has_span and not request.numbered
                # A span cannot be taken back from a viewer, so it waits until its request is whole or given up on.
                if self._announce and not is_arriving:
                    outcome.verdict_spans.append(verdict_span(each))
        return outcome

    def record(self, outcomes: dict[str, TraceOutcome], old_rows: list[RequestRow]) -> None:
        """Safe to repeat after a failure or a crash. Counters move last, once nothing can fail."""
        now = time.time_ns()
        self._index.coverage.replace_unseen({trace_id: each.unseen for trace_id, each in outcomes.items()}, now)
        self._note_incidents(outcomes, old_rows)
        counted, stored = _counted(old_rows), set(old_rows)
        rows: list[RequestRow] = []
        spans: list[Span] = []
        changes = []
        delays: list[float] = []
        rows_before = Counter(row.trace_id for row in old_rows)
        rewritten = []
        for trace_id, outcome in outcomes.items():
            old = counted.get(trace_id) or Counted()
            new = _updated(old, outcome)
            own = [msgspec.structs.replace(row, summary=msgspec.msgpack.encode(new)) for row in outcome.rows[:1]]
            own += outcome.rows[1:]
            if len(own) != rows_before[trace_id] or not stored.issuperset(own):
                rewritten.append(trace_id)
                rows += own
                spans += [span for span in outcome.verdict_spans if span.span_id not in old.announced]
                changes.append((old, new))
                delays += [
                    outcome.revoked_for[doc]
                    for doc in new.leaked_docs[len(old.leaked_docs) :]
                    if doc in outcome.revoked_for
                ]
        if spans and self._announce:
            self._announce(spans)
        if rewritten:
            self._index.replace(rows, rewritten)
            self._count(changes)
            self._count_by_service([outcomes[trace_id].rows for trace_id in rewritten], changes)
            for seconds in delays:
                self._metrics.revocation_delay.observe(seconds)

    def _note_incidents(self, outcomes: dict[str, TraceOutcome], old_rows: list[RequestRow]) -> None:
        # Rows from before there were incidents. Of those, one that had no leak and now has is news.
        old = {(it.trace_id, bool(it.leak_stages)) for it in old_rows if it.verdict is Verdict.FAIL and not it.incident}
        failures = [
            failure_of(row)._replace(is_old=(trace_id, bool(row.leak_stages)) in old, is_arriving=each.is_arriving)
            for trace_id, each in outcomes.items()
            for row in each.rows
            if row.incident
        ]
        # Missing evidence takes no request out of its incident.
        decided = [
            trace_id
            for trace_id, each in outcomes.items()
            if each.rows and not any(row.verdict in (Verdict.PENDING, Verdict.INCONCLUSIVE) for row in each.rows)
        ]
        self._incidents.note(failures, decided)

    def settle(self, gate: Gate, noticed_until_ns: int, unknown_before_ns: int) -> None:
        """Counts what was still unseen when its time ran out."""
        processes, unseen = self._index.coverage.settle(noticed_until_ns, unknown_before_ns)
        found = [(each, False) for each in unseen] + [(loss_of(each), is_on_purpose(each, gate)) for each in processes]
        for each, on_purpose in found:
            finding = None if on_purpose else finding_of(each, gate)
            is_excused = finding is None or finding.verdict is Verdict.WARN
            counter = self._metrics.excused.labels(each.kind) if is_excused else self._metrics.unseen[each.kind]
            counter.inc(each.requests)
            if each.requests and not is_excused:
                self._incidents.note_trouble(LOST_COVERAGE, each.service)

    def _count(self, changes: list[tuple[Counted, Counted]]) -> None:
        metrics = self._metrics
        verdicts = Counter(verdict for old, new in changes for verdict in _beyond(new.verdicts, old.verdicts))
        requests = sum(new.requests - old.requests for old, new in changes)
        metrics.requests.inc(requests)
        metrics.unnumbered.inc(sum(new.unnumbered - old.unnumbered for old, new in changes))
        metrics.verdict_changes.inc(max(0, verdicts.total() - requests))
        for verdict, count in verdicts.items():
            metrics.verdicts.labels(verdict).inc(count)
        metrics.suspected_leaks.inc(sum(len(new.suspected_docs) - len(old.suspected_docs) for old, new in changes))
        if leaks := sum(len(new.leaked_docs) - len(old.leaked_docs) for old, new in changes):
            metrics.last_leak.set_to_current_time()
            metrics.leaks.inc(leaks)

    def _count_by_service(self, traces: list[list[RequestRow]], changes: list[tuple[Counted, Counted]]) -> None:
        """Shares out what `_count` counts. A request adds to the trust metrics at its first verdict."""
        metrics = self._metrics.by_service
        first: Counter[tuple[str, bytes]] = Counter()
        verdicts: Counter[tuple[str, str]] = Counter()
        for rows, (old, new) in zip(traces, changes, strict=True):
            if len(rows) == 1 and not (old.requests or old.verdicts or new.leaked_docs):
                # Nearly all traces: one request, with no verdict before.
                (row,) = rows
                if row.verdict is not Verdict.PENDING:
                    first[row.service, row.profile] += 1
                    verdicts[row.service, new.verdicts[0]] += 1
                continue
            decided = sorted((row for row in rows if row.verdict is not Verdict.PENDING), key=lambda row: row.start_ns)
            first.update((row.service, row.profile) for row in decided[old.requests :])
            for verdict, count in Counter(_beyond(new.verdicts, old.verdicts)).items():
                verdicts.update([(row.service, verdict) for row in decided if row.verdict.value == verdict][-count:])
            for doc, count in Counter(new.leaked_docs[len(old.leaked_docs) :]).items():
                leaking = [row for row in rows if row.verdict is Verdict.FAIL and doc in dict(row.leaks)]
                for row in leaking[-count:]:
                    metrics.leaks.labels(metrics.label(row.service)).inc()
        for (service, verdict), count in verdicts.items():
            metrics.verdicts.labels(metrics.label(service), verdict).inc(count)
        for (service, profile), count in first.items():
            label = metrics.label(service)
            metrics.requests.labels(label).inc(count)
            observed = Observed(**read_profile(profile).observed).by_metric() if profile else {}
            for name, (hits, cases) in observed.items():
                if name in TRUST_METRICS:
                    metrics.hits.labels(label, name).inc(hits * count)
                    metrics.cases.labels(label, name).inc(cases * count)


def _counted(rows: list[RequestRow]) -> dict[str, Counted]:
    return {row.trace_id: _DECODER.decode(row.summary) for row in rows if row.summary}


def _updated(old: Counted, outcome: TraceOutcome) -> Counted:
    verdicts = [row.verdict.value for row in outcome.rows if row.verdict is not Verdict.PENDING]
    requests = max(old.requests, len(verdicts))
    if len(verdicts) < len(outcome.rows):
        verdicts = old.verdicts + _beyond(verdicts, old.verdicts)
    new_leaks = _beyond(outcome.leaked_docs, old.leaked_docs)
    return Counted(
        requests,
        verdicts,
        old.leaked_docs + new_leaks,
        int(time.time()) if new_leaks else old.leak_found_at,
        old.announced + _beyond([span.span_id for span in outcome.verdict_spans], old.announced),
        max(old.unnumbered, outcome.unnumbered),
        old.suspected_docs + _beyond(outcome.suspected_docs, old.suspected_docs),
    )


def _beyond(items: list[str], known: list[str]) -> list[str]:
    return list((Counter(items) - Counter(known)).elements()) if items and known else items
