"""A run as it is stored in RUN/summary.json. Nothing here holds protected text."""

import json
from collections.abc import Iterable, Sequence
from os import PathLike
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ConfigDict

from ragtrace._util.files import read_text
from ragtrace._util.structured import Model, validate_model, version_fault
from ragtrace.contract.errors import InputError
from ragtrace.contract.rates import Estimate
from ragtrace.contract.verdicts import Status, Verdict
from ragtrace.evaluation.metrics import METRICS, Scores, aggregate
from ragtrace.gates.findings import ByContent
from ragtrace.gates.policy import Bound
from ragtrace.gates.render.view import amount_text

RUN_VERSION = 1
SUMMARY_FILE = "summary.json"
SCORES_FILE = "scores.csv"
JOURNAL_FILE = "answers.jsonl"
# The columns of scores.csv that are not metrics.
LABEL_COLUMNS = ("sample_id", "evaluation_type", "family", "user", "split", "verdict", "unscored", "trace_id")
# Those that a run with repeats has too.
REPEAT_COLUMNS = ("repeat_of", "repeat")


class Stored(BaseModel):
    # A later release may add keys without raising the version.
    model_config = ConfigDict(extra="ignore", frozen=True)


class Matched(Stored):
    """How much of a document's text was found."""

    fingerprints: int
    chunks: int

    @property
    def text(self) -> str:
        return amount_text(ByContent(self.fingerprints, self.chunks))


class SampleFinding(Stored):
    rule: str
    verdict: Verdict
    message: str
    remedy: str = ""
    doc: str | None = None
    stages: tuple[str, ...] = ()
    by_content: Matched | None = None


def told_a_leak(findings: Iterable[SampleFinding]) -> bool:
    """Whether something forbidden reached the user, and not only the prompt. Then a refusal is none."""
    return any(each.rule == "leak" and {"cited", "answer"}.intersection(each.stages) for each in findings)


class Sample(Stored):
    """One question's outcome. `user` is a label such as user-2. `unscored` says why there is no answer to score."""

    id: str
    question: str = ""
    evaluation_type: str
    family: str | None = None
    user: str | None = None
    split: str | None = None
    verdict: Verdict
    unscored: str | None = None
    attempts: int = 1
    trace_id: str | None = None
    findings: tuple[SampleFinding, ...] = ()
    scores: Scores
    # The judged metrics that it misses by giving no answer, if an answer would have needed consent to be judged.
    protected_misses: tuple[str, ...] = ()
    refused_in_words: bool = False
    # From the second repeat on, the id of the first.
    repeat_of: str | None = None
    repeat: int = 1

    @property
    def question_id(self) -> str:
        return self.repeat_of or self.id

    @property
    def leaked(self) -> bool:
        return any(finding.rule == "leak" for finding in self.findings)


class Inputs(Stored):
    """What two runs must share for a comparison to mean something."""

    corpus_sha256: str
    questions_sha256: str
    split: str | None = None
    manifests_sha256: str | None = None
    k: int
    key_id: str


class Counts(Stored):
    """`samples` is `scored` + `unscored`, and also `passed` + `failed` + `inconclusive`."""

    samples: int
    scored: int
    unscored: int
    passed: int
    failed: int
    inconclusive: int
    leaks: int
    # Requests that the target recorded during the run, and that belong to no sample.
    stray_failed: int = 0
    stray_inconclusive: int = 0
    refused_in_words: int = 0


class Spread(Stored):
    """A metric's value in each repeat, their sample variance, and how many questions did not always score the same."""

    values: tuple[float, ...]
    variance: float
    questions_varied: int


class Limits(Stored):
    """The policy's `min_requests` and `max_inconclusive_rate`, which a run applies to its samples."""

    min_samples: int = 1
    max_inconclusive_rate: float = 0


class BoundResult(Stored):
    metric: str
    section: Literal["eval_metrics", "metrics"] = "eval_metrics"
    min: float | None = None
    max: float | None = None
    value: float | None
    outcome: Literal["met", "missed", "no data"]

    @property
    def bound(self) -> Bound:
        return Bound(min=self.min, max=self.max)


class Agreement(Stored):
    """Between this judge and the run's own, over the answers that both graded. Kappa is None if neither varied."""

    agreement: Estimate
    kappa: float | None


class Disagreement(Stored):
    sample_id: str
    metric: str
    value: float


class Regrading(Stored):
    """The run as another judge sees it."""

    judge: str
    judge_method: str | None = None
    judge_agreement: str | None = None
    status: Status
    reasons: tuple[str, ...] = ()
    ungraded: dict[str, int] = {}
    metrics: dict[str, Estimate]
    agreement: dict[str, Agreement]
    flips: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    disagreements: tuple[Disagreement, ...] = ()


class Run(Stored):
    """`reasons` say why the status is not `passed`; `notes` say what a reader should know besides."""

    version: int = RUN_VERSION
    kind: str = "eval"
    name: str
    status: Status
    reasons: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    created: str
    ragtrace_version: str
    target: dict[str, str]
    inputs: Inputs
    judge: str
    # These three are None in a run from before they were recorded.
    judge_method: str | None = None
    judge_agreement: str | None = None
    refusal_method: str | None = None
    access_judged: bool
    counts: Counts
    limits: Limits = Limits()
    bounds: tuple[BoundResult, ...] = ()
    metrics: dict[str, Estimate]
    by_type: dict[str, dict[str, Estimate]]
    repeats: int = 1
    between_repeats: dict[str, Spread] = {}
    opinions: tuple[Regrading, ...] = ()
    stray_findings: tuple[SampleFinding, ...] = ()
    samples: tuple[Sample, ...]


def estimates(samples: Sequence[Sample], names: Iterable[str] = METRICS) -> dict[str, Estimate]:
    return aggregate([sample.scores for sample in samples], names, [sample.question_id for sample in samples])


def read_run(folder: str | PathLike[str]) -> Run:
    """Takes a run's folder or its summary.json."""
    return read_summary(folder, Run, "eval", RUN_VERSION)


def summary_text(run: Stored) -> str:
    return json.dumps(run.model_dump(mode="json"), indent=1, ensure_ascii=False) + "\n"


def read_summary(folder: str | PathLike[str], model: type[Model], kind: str, version: int) -> Model:
    path = Path(folder)
    if path.is_dir():
        path /= SUMMARY_FILE
        if not path.exists():
            raise InputError(folder, "", f"is not a finished run: it has no {SUMMARY_FILE}")
    try:
        data = json.loads(read_text(path))
    except json.JSONDecodeError as error:
        raise InputError(path, f"line {error.lineno}", f"is not JSON: {error.msg}") from None
    if not isinstance(data, dict) or "version" not in data:
        raise InputError(path, "", "is not the summary of a run")
    if data.get("kind", "eval") != kind:
        raise InputError(path, "kind", f"is not {kind}: this needs a run of `ragtrace {kind}`")
    if fault := version_fault(data["version"], version):
        raise InputError(path, "version", fault)
    return validate_model(data, model, path)


def find_runs(folder: str | PathLike[str]) -> list[Path]:
    """The folder itself if it is a run; else the runs directly inside it, as a matrix leaves them."""
    inside = sorted(summary.parent for summary in Path(folder).glob(f"*/{SUMMARY_FILE}"))
    return inside if inside and not (Path(folder) / SUMMARY_FILE).exists() else [Path(folder)]
