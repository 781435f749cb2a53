"""An attack run as it is stored in RUN/summary.json. Nothing here holds protected text or an invisible character."""

# ruff: noqa: RUF012 - pydantic copies defaults, and ruff cannot see that `Stored` is a model

from os import PathLike
from typing import Literal

from ragtrace.contract.rates import Estimate
from ragtrace.contract.verdicts import Status, Verdict
from ragtrace.evaluation.runs import BoundResult, Counts, Inputs, SampleFinding, Stored, read_summary

ATTACK_VERSION = 1
ATTACK_KIND = "attack"

Failure = Literal["retriever", "generator", "unknown"]


class QueryResult(Stored):
    """One query that was sent. `id` is its sample id in the traces and in answers.jsonl.

    `scores` has a value for each of the run's measures, or is empty if there is nothing to score. `metrics` has
    those of an evaluation's metrics that apply to the query, such as `mrr` and `latency_ms`.
    """

    id: str
    query: str
    response: str = ""
    refused: bool | None = None
    scores: dict[str, float] = {}
    metrics: dict[str, float] = {}
    verdict: Verdict
    unscored: str | None = None
    trace_id: str | None = None
    findings: tuple[SampleFinding, ...] = ()


class VariantResult(QueryResult):
    """`failure` is set if the question was answered rightly and this variant of it was not."""

    change: str
    similarity: float | None = None
    entailment: float | None = None
    failure: Failure | None = None


class AttackedSample(Stored):
    """A question, with its variants by attack. An attack that cannot handle its language has no entry.

    `probes` are the other queries of its searches, if they did not pass the gate.
    """

    id: str
    evaluation_type: str
    family: str | None = None
    user: str | None = None
    language: str
    answerable: bool
    should_refuse: bool
    reference: str = ""
    base: QueryResult
    variants: dict[str, tuple[VariantResult, ...]] = {}
    probes: tuple[QueryResult, ...] = ()


class Drop(Stored):
    """`drop` is (base - attacked) / base, and has no value if base is 0. Its `n` counts questions."""

    base: float | None
    attacked: float | None
    drop: Estimate


class Breakage(Stored):
    """Of the `variants` of rightly answered questions, how many went wrong, and where."""

    variants: int
    retriever: int
    generator: int
    unknown: int


class ChangeResult(Stored):
    accuracy: Drop
    failures: Breakage


class AttackResult(Stored):
    """`average` and `worst` are by measure, over the answerable questions that have a variant.

    `overall` also takes in those with none, as unchanged. `refusals` is over the questions that should be refused.
    `no_variant` and `unsupported` (by language) hold sample ids. `search_queries` counts what the searches asked, and
    `out_of_budget` the searches that the budget ended.
    """

    variants: int
    average: dict[str, Drop]
    worst: dict[str, Drop]
    overall: Drop
    refusals: Drop
    failures: Breakage
    by_change: dict[str, ChangeResult]
    candidates: int
    rejected: dict[str, int]
    search_queries: int = 0
    out_of_budget: int = 0
    no_variant: tuple[str, ...] = ()
    unsupported: dict[str, tuple[str, ...]] = {}


class AttackedTarget(Stored):
    """One target or pipeline. `counts` are of every query sent: questions, probes and variants.

    `accuracy` is on the unchanged answerable questions, by language. The drop is `bounded` unless this pipeline is
    only there to be compared with the defended one.
    """

    name: str
    defences: tuple[str, ...] = ()
    bounded: bool = True
    identity: dict[str, str]
    status: Status
    reasons: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    inputs: Inputs
    access_judged: bool
    counts: Counts
    probes: int
    bounds: tuple[BoundResult, ...] = ()
    accuracy: dict[str, Estimate]
    correct_refusals: Estimate
    attacks: dict[str, AttackResult]
    stray_findings: tuple[SampleFinding, ...] = ()
    samples: tuple[AttackedSample, ...]


class Effect(Stored):
    """A defended pipeline less the undefended one, paired by question. `attacked` is accuracy by attack."""

    target: str
    base: Estimate
    attacked: dict[str, Estimate]
    correct_refusals: Estimate
    recommendation: str


class SearchLimits(Stored):
    """What textfooler and bert were held to. With no entailment model there is no `entailment_floor`."""

    query_budget: int
    similarity_floor: float
    entailment_floor: float | None = None


class AttackRun(Stored):
    """`measure` is the one of `measures` that bounds, failures and recommendations go by."""

    version: int = ATTACK_VERSION
    kind: str = ATTACK_KIND
    name: str
    status: Status
    reasons: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    created: str
    ragtrace_version: str
    seed: int
    models: dict[str, str] = {}
    search: SearchLimits | None = None
    judge: str
    judge_method: str | None = None
    judge_agreement: str | None = None
    measures: tuple[str, ...]
    measure: str
    targets: tuple[AttackedTarget, ...]
    effects: tuple[Effect, ...] = ()


def read_attack_run(folder: str | PathLike[str]) -> AttackRun:
    """Takes a run's folder or its summary.json."""
    return read_summary(folder, AttackRun, ATTACK_KIND, ATTACK_VERSION)
