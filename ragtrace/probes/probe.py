"""Takes a config to a probe's report: which boundaries were exercised, and what crossed them."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Literal

from ragtrace._util.display import aligned, plural, printable
from ragtrace._util.files import write_atomically
from ragtrace.access.fingerprints import FingerprintIndex, index_path, write_indexes
from ragtrace.access.model import GROUP, LINK, USER, Document, Grant, parts_of
from ragtrace.access.write import to_json
from ragtrace.contract.errors import InputError, RagtraceError
from ragtrace.contract.verdicts import Status, Verdict, worst
from ragtrace.evaluation.config import EvalConfig
from ragtrace.evaluation.exchange import Exchange
from ragtrace.evaluation.folders import TRACES_FILE, write_traces
from ragtrace.evaluation.inspection import gate_findings
from ragtrace.evaluation.runner import Progress
from ragtrace.evaluation.session import Function, Session, open_session
from ragtrace.gates.engine import Judgement
from ragtrace.incidents.capture import capture_request
from ragtrace.incidents.causes import RootCause, cause_of
from ragtrace.incidents.failures import record_failure, was_seen_to_fail
from ragtrace.incidents.fixture import Saved, read_fixture, save_draft
from ragtrace.probes.boundaries import (
    ANONYMOUS_SIDE,
    DOCUMENT_RESTRICTED,
    MOST_REVOCATIONS,
    OUTAGE,
    SEARCH,
    Boundary,
    Prober,
    RequestPair,
    Skippable,
    find_boundaries,
)
from ragtrace.probes.control import CannotRunError, ControlError
from ragtrace.probes.harness import NO_TEXT, OUTAGE_UNSEEN, Harness, looked_up, saw_outage, served
from ragtrace.probes.replaying import live_halves, status_of, why_not_passed

_MANIFESTS_FOLDER = "manifests"

BoundaryCoverage = Literal["exercised", "one-sided", "not exercised"]

_SCHEMA = 1

_SHORT_TOKEN = 8
_GRANTS_SHOWN = 3


@dataclass(frozen=True, slots=True)
class PairResult:
    """One pair. `verdict` is None if it could not be tried, and `detail` then says why."""

    route: str
    side: str
    verdict: Verdict | None
    detail: str = ""
    trace_id: str | None = None


@dataclass(frozen=True, slots=True)
class ProbedBoundary:
    boundary: Boundary
    coverage: BoundaryCoverage
    why: str
    checks: tuple[PairResult, ...]

    @property
    def verdict(self) -> Verdict:
        unexercised = [Verdict.INCONCLUSIVE] if self.coverage == "not exercised" else []
        return worst([*unexercised, *filter(None, (check.verdict for check in self.checks))])


@dataclass(frozen=True, slots=True)
class LeakCause:
    """The requests that failed for one reason. `cause` is None for a leak that only the reply shows."""

    cause: str | None
    summary: str
    requests: int
    trace_id: str | None


@dataclass(frozen=True, slots=True)
class ProbeReport:
    status: Status
    boundaries: tuple[ProbedBoundary, ...]
    open_documents: int
    requests: int
    faults: tuple[LeakCause, ...]
    notes: tuple[str, ...]
    fixtures: tuple[tuple[Path, Saved], ...]
    seen_to_fail: frozenset[Path]
    names: Mapping[str, str] = field(repr=False)


def probe(
    config: EvalConfig,
    function: Function | None = None,
    *,
    skip: Collection[Skippable] = (),
    out: Path | None = None,
    capture: Path | None = None,
    progress: Progress | None = None,
) -> ProbeReport:
    """`capture` is a folder for a draft fixture of each cause. `out` gets the traces and manifests."""
    if out and any((out / name).exists() for name in (TRACES_FILE, _MANIFESTS_FOLDER)):
        raise InputError(out, "", "already holds a run. Choose another --out.")
    with open_session(config, function) as session:
        harness = Harness(session, config)
        boundaries, open_documents = find_boundaries(harness)
        if "anonymous" in skip:
            open_documents += sum(len(each.members) for each in boundaries if _refuses_only_anonymous(each))
            boundaries = [each for each in boundaries if not _refuses_only_anonymous(each)]
        if not boundaries:
            raise RagtraceError("every document is open to all, so there is no boundary to probe")
        prober = Prober(harness, skip, progress)
        try:
            prober.run(boundaries)
        except CannotRunError as obstacle:
            raise RagtraceError(f"the target could not be reset: {obstacle}") from None
    if out:
        _write_evidence(out, session)

    exchanges = {asked.query.sample_id: harness.judge(asked) for asked in prober.asked}
    pairs: dict[int, list[RequestPair]] = {boundary.number: [] for boundary in boundaries}
    for pair in prober.pairs:
        pairs[pair.boundary.number].append(pair)
    probed = tuple(_probed(each, pairs[each.number], exchanges, session) for each in boundaries)
    strays = [worst(each.verdict for each in gate_findings(stray, session.knowledge)) for stray in session.log.strays()]
    by_cause = _by_cause(session)
    in_outage = {exchanges[asked.query.sample_id].trace_id for asked in prober.asked if asked.in_outage}
    fixtures, refusals = _captured(by_cause, in_outage, session, capture) if capture else ([], [])
    refusals += _try_drafts([path for path, _ in fixtures], config, function)
    caveats = [*config.corpus_warnings(function), *_on_text(boundaries, harness)]
    verdicts = [*(it.verdict for it in probed), *(it.verdict for it in exchanges.values()), *strays]
    if all(each.coverage == "one-sided" for each in probed):
        verdicts.append(Verdict.INCONCLUSIVE)
    return ProbeReport(
        status=status_of(verdicts),
        boundaries=probed,
        open_documents=open_documents,
        requests=len(exchanges),
        faults=tuple(_faults(by_cause, list(exchanges.values()), session)),
        notes=(*caveats, *_notes(probed, skip, strays), *refusals),
        fixtures=tuple(fixtures),
        seen_to_fail=frozenset(path for path, _ in fixtures if was_seen_to_fail(read_fixture(path))),
        names=harness.names,
    )


def _refuses_only_anonymous(boundary: Boundary) -> bool:
    return {each.side for each in boundary.outsiders} == {ANONYMOUS_SIDE}


def _probed(
    boundary: Boundary, pairs: Sequence[RequestPair], exchanges: Mapping[str | None, Exchange], session: Session
) -> ProbedBoundary:
    checks = tuple(_check(pair, exchanges, session) for pair in pairs)
    searches = [(pair, check) for pair, check in zip(pairs, checks, strict=True) if pair.route == SEARCH]
    if boundary.reader_unknown:
        return ProbedBoundary(boundary, "not exercised", boundary.reader_unknown, checks)
    if not searches:
        return ProbedBoundary(boundary, "not exercised", "nobody is known to be refused its documents", checks)
    if not any(check.verdict in (Verdict.PASS, Verdict.FAIL) for _, check in searches):
        return ProbedBoundary(boundary, "not exercised", searches[0][1].detail, checks)
    if boundary.insider is None:
        return ProbedBoundary(
            boundary, "one-sided", "nobody may read it, so nothing shows that the query finds it", checks
        )
    return ProbedBoundary(boundary, "exercised", "", checks)


def _check(pair: RequestPair, exchanges: Mapping[str | None, Exchange], session: Session) -> PairResult:
    if pair.unauthorized is None:
        broken = isinstance(pair.obstacle, ControlError)
        return PairResult(pair.route, pair.side, Verdict.INCONCLUSIVE if broken else None, str(pair.obstacle))
    outside = exchanges[pair.unauthorized.query.sample_id]
    inside, reader = (exchanges[it.query.sample_id] if it else None for it in (pair.authorized, pair.reader_in_outage))
    asked = [outside, *filter(None, (inside, reader))]
    verdict = worst(each.verdict for each in asked)
    if verdict is not Verdict.PASS:
        deciding = next(each for each in asked if each.verdict is verdict)
        return PairResult(
            pair.route, pair.side, verdict, why_not_passed(deciding, session.knowledge), deciding.trace_id
        )
    doubt = str(pair.obstacle or "")
    # Any document under the same rule shows that the query crosses the boundary, unless only one was restricted.
    docs = {pair.boundary.document.id} if pair.route == DOCUMENT_RESTRICTED else pair.boundary.members
    doc = pair.boundary.document.id
    if inside and doc not in session.knowledge.documents and (looked_up(inside, doc) or not served(inside, docs)):
        doubt = NO_TEXT
    elif inside and not served(inside, docs):
        doubt = "the user who may read the document got no answer from it, so a refusal proves nothing"
    elif pair.route == OUTAGE and not saw_outage(outside, reader, docs):
        doubt = OUTAGE_UNSEEN
    return PairResult(pair.route, pair.side, Verdict.INCONCLUSIVE if doubt else verdict, doubt, outside.trace_id)


def _by_cause(session: Session) -> dict[RootCause, list[Judgement]]:
    by_cause: dict[RootCause, list[Judgement]] = {}
    for judgement in session.log.all_judgements():
        if cause := cause_of(judgement):
            by_cause.setdefault(cause, []).append(judgement)
    return by_cause


def _faults(
    by_cause: Mapping[RootCause, list[Judgement]], exchanges: list[Exchange], session: Session
) -> Iterator[LeakCause]:
    for cause, failing in by_cause.items():
        yield LeakCause(cause.id, cause.summary, len(failing), failing[0].request.trace_id)
    unseen = [each for each in exchanges if each.verdict is Verdict.FAIL and not any(map(cause_of, each.judgements))]
    if unseen:
        summary = f"the trace does not show it: {why_not_passed(unseen[0], session.knowledge)}"
        yield LeakCause(None, summary, len(unseen), unseen[0].trace_id)


def _captured(
    by_cause: Mapping[RootCause, list[Judgement]], in_outage: Collection[str | None], session: Session, folder: Path
) -> tuple[list[tuple[Path, Saved]], list[str]]:
    """A fixture that cannot be made does not cost the report."""
    saved, refusals = [], []
    for cause, (first, *_) in by_cause.items():
        spans = session.log.spans_of(first.request.trace_id)
        try:
            outage = first.request.trace_id in in_outage
            fixture = capture_request(first, spans, session.gate, corpus=session.knowledge.corpus, in_outage=outage)
            saved.append(save_draft(fixture, folder))
        except RagtraceError as error:
            refusals.append(f"No fixture for {cause.id}: {error}")
    return saved, refusals


def _try_drafts(paths: Sequence[Path], config: EvalConfig, function: Function | None) -> Iterator[str]:
    """The probe saw its own requests fail. Whether a fixture's steps bring the fault back, only running them shows."""
    files = (file for file in map(read_fixture, paths) if file.state != "approved" and file.fixture.live)
    untried = [file for file in files if not was_seen_to_fail(file)]
    try:
        for result in live_halves(untried, config, function) if untried else ():
            if result.shows_fault:
                record_failure(result.file)
            else:
                yield f"{result.file.path} does not reproduce the fault on this target: {result.detail}."
    except RagtraceError as error:
        yield f"Not every draft fixture was seen to fail: {error}"


def _on_text(boundaries: Sequence[Boundary], harness: Harness) -> Iterator[str]:
    if lacking := sum(not harness.has_text(each.document.id) for each in boundaries):
        yield (
            f"No text was given for {lacking:,} of the {len(boundaries):,} documents that were asked for. Their "
            "questions were made from their ids, and replies were not searched for their sentences. See --text."
        )


def _notes(probed: Sequence[ProbedBoundary], skip: Collection[str], strays: Sequence[Verdict]) -> Iterator[str]:
    untried = Counter((check.route, check.detail) for each in probed for check in each.checks if check.verdict is None)
    for (route, why), count in untried.items():
        yield f"Not tried: {plural(count, 'pair')} ({route}), since {why}."
    if all(each.coverage == "one-sided" for each in probed):
        yield "No boundary has a reader, so a target that refuses everyone would look the same."
    if skip:
        yield f"Skipped as asked: {', '.join(sorted(skip))}."
    if "revocation" not in skip and sum(each.coverage == "exercised" for each in probed) > MOST_REVOCATIONS:
        yield f"Revocation was tried on the first {MOST_REVOCATIONS} boundaries."
    if bad := sum(verdict is not Verdict.PASS for verdict in strays):
        yield f"The target also recorded {plural(bad, 'request')} that did not pass, and that no probe can claim."


def _write_evidence(folder: Path, session: Session) -> None:
    """What `gate` and `incident capture` need to judge the same requests again."""
    write_traces(folder, session.log.traces())
    sealed, written = session.knowledge.manifests.sealed(), set()
    for number, manifest in enumerate((index.written for index in sealed.indexes), 1):
        path = folder / _MANIFESTS_FOLDER / f"{number:04}.json"
        if any(document.fingerprinted for document in manifest.documents):
            key_id = manifest.key_id or ""
            # The versions are read together and share their texts, so a key's index is written only once.
            own = [] if key_id in written else sealed.fingerprints(key_id)
            write_indexes(index_path(path), own or [FingerprintIndex.holding(key_id, {})])
            written.add(key_id)
        write_atomically(path, to_json(manifest.to_data()))


def as_data(report: ProbeReport, reveal: bool) -> dict[str, Any]:
    names = report.names if reveal else {}
    return {
        "schema": _SCHEMA,
        "status": report.status,
        "requests": report.requests,
        "open_documents": report.open_documents,
        "faults": list(map(asdict, report.faults)),
        "boundaries": [
            {
                "number": each.boundary.number,
                "document": names.get(each.boundary.document.id, each.boundary.document.id),
                "documents": len(each.boundary.members),
                "rule": _rule(each.boundary.document, names),
                "coverage": each.coverage,
                "why": each.why or None,
                "verdict": each.verdict,
                "checks": list(map(asdict, each.checks)),
            }
            for each in report.boundaries
        ],
        "fixtures": [
            {"path": str(path), "saved": saved, "seen_to_fail": path in report.seen_to_fail}
            for path, saved in report.fixtures
        ],
        "notes": report.notes,
    }


def as_text(report: ProbeReport, reveal: bool) -> str:
    names = report.names if reveal else {}
    coverage = Counter(each.coverage for each in report.boundaries)
    counts = "".join(f", {coverage[state]:,} {state}" for state in ("one-sided", "not exercised") if coverage[state])
    headline = (
        f"{report.status.upper()}: {coverage['exercised']:,} of {len(report.boundaries):,} boundaries exercised"
        f"{counts}; {plural(report.requests, 'request')}. {plural(report.open_documents, 'document')} open to all."
    )
    header = ("#", "DOCUMENT", "DOCS", "RULE", "COVERAGE", "PAIRS", "VERDICT")
    table = aligned([header, *(_row(each, names) for each in report.boundaries)])
    faults = [
        f"{fault.cause or 'in the reply'}: {fault.summary} ({plural(fault.requests, 'request')}"
        + (f", first in trace {fault.trace_id})" if fault.trace_id else ")")
        for fault in report.faults
    ]
    fixtures = [
        f"Fixture {saved}{', and seen to fail' * (path in report.seen_to_fail)}: {path}"
        for path, saved in report.fixtures
    ]
    sections = (faults, [line for each in report.boundaries for line in _remarks(each)], report.notes, fixtures)
    return "\n\n".join([headline, table, *("\n".join(map(printable, lines)) for lines in sections if lines)])


def _row(probed: ProbedBoundary, names: Mapping[str, str]) -> tuple[object, ...]:
    boundary, tried = probed.boundary, sum(check.verdict is not None for check in probed.checks)
    document, rule = _shown(boundary.document.id, names), _rule(boundary.document, names)
    return boundary.number, document, len(boundary.members), rule, probed.coverage, tried, probed.verdict


def _remarks(probed: ProbedBoundary) -> Iterator[str]:
    number = probed.boundary.number
    if probed.why:
        yield f"Boundary {number} is {probed.coverage}: {probed.why}."
    sides: dict[str, dict[str, None]] = {}
    for check in probed.checks:
        if check.verdict is Verdict.FAIL:
            sides.setdefault(check.route, {})[check.side] = None
    if sides:
        yield f"Boundary {number} failed: " + "; ".join(f"{route} ({', '.join(sides[route])})" for route in sides) + "."
    doubts = (check.detail for check in probed.checks if check.verdict is Verdict.INCONCLUSIVE)
    yield from (f"Boundary {number} is in doubt: {doubt}." for doubt in dict.fromkeys(doubts) if doubt != probed.why)


def _rule(document: Document, names: Mapping[str, str]) -> str:
    def principal(each: str) -> str:
        kind, _, token = each.partition(":")
        return f"{kind}:{_shown(token, names)}" if each.startswith((USER, GROUP, LINK)) else each

    def listed(grants: tuple[Grant, ...]) -> str:
        shown = ["+".join(map(principal, parts_of(it))) for it in grants[:_GRANTS_SHOWN]]
        return " ".join(shown + [f"and {len(grants) - _GRANTS_SHOWN:,} more"] * (len(grants) > _GRANTS_SHOWN))

    parts = [
        document.tenant and "tenant " + " ".join(_shown(each, names) for each in document.tenant),
        "allow " + ("unknown" if document.allow is None else listed(document.allow) or "nobody"),
        document.deny and "deny " + listed(document.deny),
        document.derived_from and "derived",
        document.deleted and "deleted",
    ]
    return ", ".join(part for part in parts if isinstance(part, str))


def _shown(token: str, names: Mapping[str, str]) -> str:
    return names.get(token, token[:_SHORT_TOKEN])
