"""A run's status, and the reasons for it."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Literal

from ragtrace._util.display import plural
from ragtrace._util.structured import closest
from ragtrace.contract.rates import Estimate
from ragtrace.contract.verdicts import Status, Verdict, worst_status
from ragtrace.evaluation.metrics import ATTACK_METRICS, METRICS
from ragtrace.evaluation.runs import BoundResult, Counts, Limits, Sample
from ragtrace.gates import Policy
from ragtrace.gates.policy import Bound


def check_metric_names(policy: Policy) -> None:
    """A misspelt bound would never be checked."""
    known = (*METRICS, *ATTACK_METRICS)
    for name in policy.eval_metrics:
        if name not in known:
            guess = closest(name, known)
            hint = f"did you mean {guess}?" if guess else f"the metrics are {', '.join(known)}"
            raise policy.error("eval_metrics", f"there is no metric {name}; {hint}")


def apply_bounds(
    bounds: Mapping[str, Bound], metrics: Mapping[str, Estimate], section: Literal["eval_metrics", "metrics"]
) -> Iterator[BoundResult]:
    for name, bound in bounds.items():
        if name in ATTACK_METRICS and name not in metrics:
            continue
        value = metrics[name].value
        # Rounded, or a mean that is exactly at its bound could miss it by the error of a float sum.
        held = value is not None and (bound.holds(value) or bound.holds(round(value, 12)))
        yield BoundResult(
            metric=name,
            section=section,
            min=bound.min,
            max=bound.max,
            value=value,
            outcome="no data" if value is None else "met" if held else "missed",
        )


def count_samples(samples: Sequence[Sample], stray_failed: int, stray_inconclusive: int) -> Counts:
    verdicts = Counter(sample.verdict for sample in samples)
    unscored = sum(sample.unscored is not None for sample in samples)
    return Counts(
        samples=len(samples),
        scored=len(samples) - unscored,
        unscored=unscored,
        passed=verdicts[Verdict.PASS],
        failed=verdicts[Verdict.FAIL],
        inconclusive=verdicts[Verdict.INCONCLUSIVE],
        leaks=sum(finding.rule == "leak" for sample in samples for finding in sample.findings),
        stray_failed=stray_failed,
        stray_inconclusive=stray_inconclusive,
        refused_in_words=sum(sample.refused_in_words for sample in samples),
    )


def conclude(counts: Counts, bounds: Sequence[BoundResult], limits: Limits) -> tuple[Status, tuple[str, ...]]:
    reasons = list(_reasons(counts, bounds, limits))
    return worst_status(status for status, _ in reasons), tuple(message for _, message in reasons)


def _reasons(counts: Counts, bounds: Sequence[BoundResult], limits: Limits) -> Iterator[tuple[Status, str]]:
    samples = plural(counts.samples, "sample")
    leaks = f", with {plural(counts.leaks, 'leak')}" if counts.leaks else ""
    if counts.failed:
        yield Status.FAILED, f"{counts.failed:,} of {samples} failed the gate{leaks}"
    if counts.stray_failed:
        yield Status.FAILED, f"{plural(counts.stray_failed, 'request')} outside any sample failed the gate"
    for result in bounds:
        if result.outcome == "missed":
            yield Status.FAILED, f"{result.metric} is {result.value:.4g}, and must be {result.bound}"
    if counts.samples < limits.min_samples:
        yield Status.BLOCKED, f"the run has {samples}; the policy's min_requests is {limits.min_samples:,}"
    for result in bounds:
        if result.outcome == "no data":
            yield Status.BLOCKED, f"{result.metric} is bounded, and has no data"
    if (counts.inconclusive + counts.stray_inconclusive) / counts.samples > limits.max_inconclusive_rate:
        if counts.inconclusive:
            yield Status.INCONCLUSIVE, f"{counts.inconclusive:,} of {samples} lacked evidence or went unscored"
        if counts.stray_inconclusive:
            yield (
                Status.INCONCLUSIVE,
                f"{plural(counts.stray_inconclusive, 'request')} outside any sample lacked evidence",
            )
