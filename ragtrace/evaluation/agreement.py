"""What changes when another judge grades the same answers."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence

from ragtrace.contract.rates import rate
from ragtrace.evaluation.grading import Graded, Grader, accuracy_left_out, with_grades
from ragtrace.evaluation.metrics import METRICS, format_value, share
from ragtrace.evaluation.runs import Agreement, BoundResult, Disagreement, Regrading, Run, Sample, estimates
from ragtrace.evaluation.status import apply_bounds, conclude, count_samples

JUDGED = tuple(name for name, metric in METRICS.items() if metric.judged)

_Grades = Sequence[tuple[float, float]]


def compare_judges(run: Run, grader: Grader, graded: Sequence[Graded]) -> Regrading:
    judge, samples = grader.name, with_grades(run.samples, graded)
    metrics = estimates(samples, JUDGED)
    judged_bounds = {each.metric: each.bound for each in run.bounds if _is_judged(each)}
    bounds = [each for each in run.bounds if not _is_judged(each)]
    bounds += apply_bounds(judged_bounds, metrics, "eval_metrics")
    counts = count_samples(samples, run.counts.stray_failed, run.counts.stray_inconclusive)
    status, reasons = conclude(counts, bounds, run.limits)
    # Refusals are left out: no judge sees them, so they would count as agreement.
    answered = [(run.samples[saved.position], samples[saved.position]) for saved, _ in graded]
    return Regrading(
        judge=judge,
        judge_method=grader.method,
        judge_agreement=grader.agreement,
        status=status,
        reasons=reasons,
        ungraded=Counter(grade.error for _, grade in graded if grade.error),
        metrics=metrics,
        agreement={name: _agreement_on(name, answered) for name in JUDGED},
        flips=tuple(_flipped_bounds(run, judge, samples)),
        warnings=(*self_judging(judge, run.target), *accuracy_left_out(samples, graded)),
        disagreements=tuple(
            Disagreement(sample_id=own.id, metric=name, value=second)
            for own, other in answered
            for name in JUDGED
            for first, second in paired_values([(own, other)], name)
            if first != second
        ),
    )


def agreement(pairs: _Grades) -> Agreement:
    """Cohen's kappa for two raters of yes or no."""
    observed = rate(sum(first == second for first, second in pairs), len(pairs))
    if observed.value is None:
        return Agreement(agreement=observed, kappa=None)
    first, second = (sum(side) / len(pairs) for side in zip(*pairs, strict=True))
    by_chance = first * second + (1 - first) * (1 - second)
    return Agreement(
        agreement=observed, kappa=(observed.value - by_chance) / (1 - by_chance) if by_chance < 1 else None
    )


def self_judging(judge: str, target: Mapping[str, str]) -> Iterator[str]:
    """The provider is left out of the comparison: one model is served under many."""
    if _model_name(judge) in map(_model_name, target.get("generator", "").split(", ")):
        yield f"{judge} also wrote these answers. Models favour their own, so check with a judge of another family."


def paired_values(samples: Sequence[tuple[Sample, Sample]], metric: str) -> _Grades:
    values = ((first.scores.get(metric), second.scores.get(metric)) for first, second in samples)
    return [(first, second) for first, second in values if first is not None and second is not None]


def _agreement_on(metric: str, answered: Sequence[tuple[Sample, Sample]]) -> Agreement:
    """The interval counts the repeats of a question as one piece of evidence."""
    alike = defaultdict(list)
    for pair in answered:
        for first, second in paired_values([pair], metric):
            alike[pair[0].question_id].append(float(first == second))
    return Agreement(agreement=share(list(alike.values())), kappa=agreement(paired_values(answered, metric)).kappa)


def _model_name(name: str) -> str:
    return name.removeprefix("litellm:").rpartition("/")[2].casefold()


def _is_judged(result: BoundResult) -> bool:
    return result.section == "eval_metrics" and result.metric in JUDGED


def _flipped_bounds(run: Run, judge: str, samples: Sequence[Sample]) -> Iterator[str]:
    """Over the samples that both judges scored, so that only the judge differs."""
    for result in filter(_is_judged, run.bounds):
        pairs = paired_values(list(zip(run.samples, samples, strict=True)), result.metric)
        values = [sum(side) / len(pairs) for side in zip(*pairs, strict=True)]
        if len(set(map(result.bound.holds, values))) > 1:
            views = (
                f"{'met' if result.bound.holds(value) else 'missed'} by {name} ({format_value(result.metric, value)})"
                for name, value in zip((run.judge, judge), values, strict=True)
            )
            yield f"The bound of {result.bound} on {result.metric} is {' and '.join(views)}."
