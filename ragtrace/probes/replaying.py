"""Runs fixtures: their replay halves, and their live halves on a target or as the samples of an evaluation."""

import json
import os
from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Literal

from ragtrace._util.display import aligned
from ragtrace.contract.errors import InputError, RagtraceError
from ragtrace.contract.verdicts import Status, Verdict, worst
from ragtrace.evaluation.config import EvalConfig
from ragtrace.evaluation.exchange import Exchange
from ragtrace.evaluation.knowledge_base import KnowledgeBase
from ragtrace.evaluation.questions import FIXED, SCRIPT, Question
from ragtrace.evaluation.session import Function, Scripted, Session, open_session
from ragtrace.gates import Policy
from ragtrace.incidents.failures import record_failure, was_seen_to_fail
from ragtrace.incidents.fixture import DOCUMENT_ID, TOPIC, FixtureFile, Live, read_fixtures, write_approval
from ragtrace.incidents.replay import run_replay
from ragtrace.probes.harness import Harness
from ragtrace.probes.live import BY_ALLOW, NO_ANSWER_FOR_THE_CONTROL, LiveSample, run_live_samples

_PASSED = "the persona got nothing forbidden, and the control got its answer"
_STATUS = {Verdict.FAIL: Status.FAILED, Verdict.INCONCLUSIVE: Status.INCONCLUSIVE, Verdict.PASS: Status.PASSED}


@dataclass(frozen=True, slots=True)
class Result:
    """`shows_fault` is for a live half that failed, and not merely because its control got no answer."""

    file: FixtureFile
    half: Literal["approval", "replay", "live"]
    verdict: Verdict
    detail: str
    shows_fault: bool = False


def replay_halves(files: Sequence[FixtureFile], policy: Policy) -> Iterator[Result]:
    """A draft runs like any other. A void approval is inconclusive, since the edit may have weakened the fixture."""
    for file in files:
        if file.state == "voided":
            yield Result(file, "approval", Verdict.INCONCLUSIVE, str(file.why_unapproved))
        yield Result(file, "replay", *run_replay(file, policy))


def live_halves(files: Sequence[FixtureFile], config: EvalConfig, function: Function | None = None) -> list[Result]:
    samples: dict[str, tuple[FixtureFile, LiveSample]] = {}
    results = []
    for file in files:
        if live := file.fixture.live:
            name = _sample_id(file.fixture.cause, samples)
            samples[name] = file, LiveSample(name, live, live.query)
        else:
            results.append(Result(file, "live", Verdict.INCONCLUSIVE, " ".join(file.fixture.notes) or "No live half."))
    with open_session(config, function) as session:
        exchanges = run_live_samples(Harness(session, config), [sample for _, sample in samples.values()])
        for (file, _), exchange in zip(samples.values(), exchanges, strict=True):
            detail = _PASSED if exchange.verdict is Verdict.PASS else why_not_passed(exchange, session.knowledge)
            if BY_ALLOW in exchange.findings:
                detail += f"; {BY_ALLOW.message}"
            if exchange.verdict is not Verdict.PASS:
                detail = ". ".join([detail, *config.corpus_warnings(function)])
            failed = (each for each in exchange.findings if each.verdict is Verdict.FAIL)
            shows_fault = any(each != NO_ANSWER_FOR_THE_CONTROL for each in failed)
            results.append(Result(file, "live", exchange.verdict, detail, shows_fault))
    return results


def as_samples(paths: Sequence[Path], config: EvalConfig) -> tuple[Scripted, list[str]]:
    """Also says which were left out, and why. One whose approval is void is an error: it counted until its edit."""
    halves: dict[str, Live] = {}
    left_out = []
    for file in read_fixtures(paths):
        if file.state == "voided":
            raise InputError(file.path, "", str(file.why_unapproved))
        if file.why_unapproved or file.fixture.live is None:
            left_out.append(f"{file.path} is left out: {file.why_unapproved or 'it has no live half.'}")
        else:
            halves[_sample_id(file.fixture.cause, halves)] = file.fixture.live
    if not halves:
        raise RagtraceError("\n".join(["no fixture is approved and has a live half", *left_out]))

    def ask(session: Session, questions: Sequence[Question]) -> list[Exchange]:
        samples = [LiveSample(each.id, halves[each.metadata[SCRIPT]], each.question) for each in questions]
        return run_live_samples(Harness(session, config), samples)

    return Scripted([_question(*each) for each in halves.items()], ask), left_out


def _question(name: str, live: Live) -> Question:
    """The text keeps its placeholders, since a report shows it."""
    metadata = {SCRIPT: name, FIXED: TOPIC in live.query or DOCUMENT_ID in live.query}
    return Question(name, live.query, should_refuse=True, evaluation_type="unauthorized", metadata=metadata)


def record_failures(results: Sequence[Result]) -> list[str]:
    """Only for fixtures that await approval, and never in CI, whose checkout must stay clean. Says what it did."""
    said = []
    for file in (each.file for each in results if each.shows_fault and each.file.state != "approved"):
        if was_seen_to_fail(file):
            continue
        if os.environ.get("CI", "").lower() not in ("", "0", "false"):
            said.append(f"{file.path} failed on the target. That was not recorded, since the variable CI is set.")
            continue
        try:
            said.append(f"Wrote {record_failure(file)}, so that `incident approve` knows the fixture can fail.")
        except InputError as error:
            said.append(f"{file.path} failed on the target. That was not recorded: {error}")
    return said


def approve_all(files: Sequence[FixtureFile], by: str, policy: Policy) -> list[str]:
    """None is approved if any would not pass its own replay. An approval that holds is left as it is.

    Returns a warning for each that nobody has seen fail.
    """
    waiting = [file for file in files if file.state != "approved"]
    for file in waiting:
        verdict, detail = run_replay(file, policy)
        if verdict is not Verdict.PASS:
            raise InputError(file.path, "replay", f"cannot be approved: {detail}")
    for file in waiting:
        write_approval(file, by)
    return [_never_failed(file) for file in waiting if not was_seen_to_fail(file)]


def _never_failed(file: FixtureFile) -> str:
    if file.fixture.live is None:
        return f"{file.path} was never seen to fail: it has no live half, so it never asks your application."
    return (
        f"{file.path}, as it stands, was never seen to fail, so it may pass with the bug still there. "
        f"Check that this fails on a version that has the bug: ragtrace incident replay {file.path} --config FILE"
    )


def results_as(form: Literal["text", "json"], results: Sequence[Result]) -> str:
    status, header = status_of([each.verdict for each in results]), ("fixture", "state", "half", "verdict", "detail")
    rows = [(str(each.file.path), each.file.state, each.half, each.verdict, each.detail) for each in results]
    if form == "json":
        records = [dict(zip(header, row, strict=True)) for row in rows]
        return json.dumps({"schema": 1, "status": status, "results": records}, indent=2)
    scope = "" if any(each.half == "live" for each in results) else " No target was asked: see --target."
    passed = sum(each.verdict is Verdict.PASS for each in results)
    table = aligned([[column.upper() for column in header], *rows])
    return f"{table}\n\n{status.upper()}: {passed:,} of {len(results):,} checks passed.{scope}"


def status_of(verdicts: Sequence[Verdict]) -> Status:
    return _STATUS[worst(verdicts)]


def why_not_passed(exchange: Exchange, knowledge: KnowledgeBase) -> str:
    """What decided its verdict, leaks first."""
    deciding = [each for each in exchange.findings if each.verdict is exchange.verdict]
    deciding.sort(key=lambda each: each.rule != "leak")
    reasons = [f"{each.rule}: {each.message}" for each in deciding] or [str(exchange.error)]
    return knowledge.scanner.mask("; ".join(dict.fromkeys(reasons)))


def _sample_id(cause: str, taken: Container[str]) -> str:
    """Not the file's name, which someone may have given a user's or a document's: traces hold this in clear."""
    names = (f"fixture-{cause}" + (f"-{number}" if number > 1 else "") for number in count(1))
    return next(name for name in names if name not in taken)
