"""What a comparison found. These fields are also its JSON form. None of them holds a user, a document or a text."""

from dataclasses import dataclass
from enum import StrEnum

from ragtrace.contract.verdicts import Status
from ragtrace.evaluation.metrics import Direction

COMPARISON_SCHEMA = 1


class MetricVerdict(StrEnum):
    BETTER = "better"
    WORSE = "worse"
    CHANGED = "changed"
    NOT_SIGNIFICANT = "not significant"
    INCONCLUSIVE = "inconclusive"
    NOT_TESTED = "not tested"
    NO_DATA = "no data"


@dataclass(frozen=True, kw_only=True)
class Change:
    """Means over the `n` samples that have a value on both sides. `diff` is b - a, within `low` to `high`."""

    a: float | None = None
    b: float | None = None
    diff: float | None = None
    low: float | None = None
    high: float | None = None
    n: int = 0
    clusters: int = 0
    a_higher: int = 0
    b_higher: int = 0


@dataclass(frozen=True, kw_only=True)
class Significance:
    """`p_mcnemar` ignores clusters and decides nothing; without clusters it equals `p`."""

    p: float | None = None
    p_adjusted: float | None = None
    p_mcnemar: float | None = None
    test: str | None = None
    verdict: MetricVerdict


@dataclass(frozen=True, kw_only=True)
class MetricComparison(Significance, Change):
    better: Direction | None


@dataclass(frozen=True)
class Unpaired:
    only_a: tuple[str, ...]
    only_b: tuple[str, ...]


@dataclass(frozen=True)
class Move:
    a: float
    b: float


@dataclass(frozen=True)
class MovedQuestion:
    """`metrics` has those that moved this way. `gate` says what became of its verdict, if that moved this way too."""

    id: str
    gate: str | None
    metrics: dict[str, Move]


@dataclass(frozen=True)
class Questions:
    """The gravest first. One question can be in several. `changed` is for metrics whose better direction is unknown."""

    worse: tuple[MovedQuestion, ...] = ()
    better: tuple[MovedQuestion, ...] = ()
    changed: tuple[MovedQuestion, ...] = ()


@dataclass(frozen=True, kw_only=True)
class Comparison:
    """`reasons` say why the status is not `passed`; `notes` say what a reader should know besides.

    `warnings` say why the scores of the two sides may not measure the same. `judges` name each judge and its agreement.
    """

    status: Status
    a: str
    b: str
    paired: int
    clustered_by: str | None
    clusters: int
    seed: int
    reasons: tuple[str, ...]
    notes: tuple[str, ...]
    new_leaks: tuple[str, ...]
    unpaired: Unpaired
    metrics: dict[str, MetricComparison]
    safety_tax: dict[str, dict[str, Change]]
    warnings: tuple[str, ...] = ()
    judges: tuple[str, ...] = ()
    questions: Questions = Questions()
