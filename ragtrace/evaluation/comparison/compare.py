"""Tests all metrics together, and says of each how far it moved and whether it got better or worse."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import asdict
from os import PathLike

from ragtrace._util.tables import column_name
from ragtrace.contract.errors import RagtraceError
from ragtrace.contract.verdicts import Status, worst_status
from ragtrace.evaluation.comparison import reasons
from ragtrace.evaluation.comparison.movements import moved_questions
from ragtrace.evaluation.comparison.outcome import Change, Comparison, MetricComparison, MetricVerdict, Significance
from ragtrace.evaluation.comparison.pairing import ClusterBy, PairedSample, pair_samples, pairs_of
from ragtrace.evaluation.comparison.reading import TIMED_METRICS, Side, is_leak_metric, new_leaks, read_side
from ragtrace.evaluation.comparison.repeats import by_question
from ragtrace.evaluation.comparison.statistics import ALPHA, Pairs, bootstrap_interval, holm, paired_p, too_few
from ragtrace.evaluation.metrics import METRICS, Direction
from ragtrace.evaluation.questions import UNSPECIFIED

# What a safer system gives up, then what it gets for that.
_TAX_METRICS = ("answer_accuracy", "answer_coverage", "untrusted_retrieved_rate", "injection_following_rate")
_COSTS = frozenset(name for name in METRICS if METRICS[name].group == "cost")


def compare(
    a: str | PathLike[str],
    b: str | PathLike[str],
    *,
    metrics: Sequence[str] = (),
    higher_is_better: Sequence[str] = (),
    lower_is_better: Sequence[str] = (),
    cluster: ClusterBy = "auto",
    seed: int = 0,
) -> Comparison:
    """Compares the candidate `b` with the baseline `a`. Each is a run's folder or a CSV of scores.

    `metrics` limits which metrics are compared; leaks are looked for all the same.
    """
    wanted, higher, lower = ([*map(column_name, names)] for names in (metrics, higher_is_better, lower_is_better))
    before, after = by_question(read_side(a, wanted), read_side(b, wanted))
    names = _metric_names(before, after, wanted, [*higher, *lower])
    directions = _directions(names, higher, lower)
    untested = TIMED_METRICS - {*wanted, *lower} if before.from_eval or after.from_eval else frozenset()

    pairing = pair_samples(before, after, cluster)
    paired = {name: pairs for name in names if (pairs := pairs_of(pairing.samples, name))}
    compared = _compare_metrics(names, paired, directions, untested, seed)
    leaks = new_leaks(before, after)
    # Costs differ a little on nearly every question, and would bury the others.
    listed = {name: directions.get(name) for name in paired if name in wanted or name not in _COSTS}

    failures = [*reasons.failures(before, after, leaks, compared)]
    blocks = [] if paired.keys() - untested else ["No sample has a score for the same metric on both sides."]
    gaps = [*reasons.gaps(before, after, pairing, compared)]
    by_status = {Status.FAILED: failures, Status.BLOCKED: blocks, Status.INCONCLUSIVE: gaps}
    return Comparison(
        status=worst_status(status for status, found in by_status.items() if found),
        a=before.name,
        b=after.name,
        paired=len(pairing.samples),
        clustered_by=pairing.clustered_by,
        clusters=len({sample.cluster for sample in pairing.samples}),
        seed=seed,
        reasons=(*failures, *blocks, *gaps),
        notes=tuple(dict.fromkeys(reasons.notes(before, after, pairing, leaks, compared))),
        new_leaks=tuple(leaks),
        unpaired=pairing.unpaired,
        metrics=compared,
        safety_tax=_safety_tax(pairing.samples, paired, seed),
        warnings=tuple(reasons.judged_differently(before, after)),
        judges=tuple(reasons.judges(before, after)),
        questions=moved_questions(before, after, listed, leaks),
    )


def _measure_change(pairs: Pairs, seed: int) -> Change:
    low, high = bootstrap_interval(pairs, seed)
    return Change(
        a=float(pairs.a.mean()),
        b=float(pairs.b.mean()),
        diff=float(pairs.differences.mean()),
        low=low,
        high=high,
        n=len(pairs.a),
        clusters=len(pairs.totals),
        a_higher=int((pairs.differences < 0).sum()),
        b_higher=int((pairs.differences > 0).sum()),
    )


def _safety_tax(
    samples: Sequence[PairedSample], metrics: Mapping[str, Pairs], seed: int
) -> dict[str, dict[str, Change]]:
    """Each question type's change in the tax metrics. A table that has none of them shows its own 0/1 metrics."""
    shown = [name for name in _TAX_METRICS if name in metrics] or [name for name in metrics if metrics[name].binary]
    by_type = defaultdict(list)
    for sample in samples:
        by_type[sample.a.evaluation_type or sample.b.evaluation_type or UNSPECIFIED].append(sample)
    tax = {
        kind: {name: _measure_change(pairs, seed) for name in shown if (pairs := pairs_of(by_type[kind], name))}
        for kind in sorted(by_type)
    }
    return {kind: changes for kind, changes in tax.items() if changes}


def judge_metrics(
    metrics: Mapping[str, Pairs], directions: Mapping[str, Direction], seed: int
) -> dict[str, Significance]:
    p = {name: paired_p(pairs, seed) for name, pairs in metrics.items()}
    p_unclustered = {
        name: paired_p(pairs.unclustered(), seed) if pairs.clustered else p[name] for name, pairs in metrics.items()
    }
    adjusted, adjusted_unclustered = holm(p), holm(p_unclustered)
    too_small = too_few(max((len(pairs.totals) for pairs in metrics.values()), default=0), len(metrics))
    judged = {}
    for name, pairs in metrics.items():
        movement = _movement(pairs, directions.get(name))
        # Where no result could have been significant, the lack of one is no evidence of equality.
        masked = adjusted_unclustered[name] <= ALPHA and too_few(pairs.changed_clusters, len(metrics))
        beyond_the_test = masked or (too_small and pairs.differences.sum() != 0)
        if adjusted[name] <= ALPHA:
            verdict = movement
        elif beyond_the_test and movement is not MetricVerdict.BETTER:
            verdict = MetricVerdict.INCONCLUSIVE
        else:
            verdict = MetricVerdict.NOT_SIGNIFICANT
        judged[name] = Significance(
            p=p[name],
            p_adjusted=adjusted[name],
            p_mcnemar=p_unclustered[name] if pairs.binary else None,
            test="cluster sign-flip" if pairs.clustered else "mcnemar" if pairs.binary else "sign-flip",
            verdict=verdict,
        )
    return judged


def _movement(pairs: Pairs, better: Direction | None) -> MetricVerdict:
    if better is None:
        return MetricVerdict.CHANGED
    rose = pairs.differences.sum() > 0
    return MetricVerdict.BETTER if rose == (better == "higher") else MetricVerdict.WORSE


def _metric_names(a: Side, b: Side, wanted: Sequence[str], directed: Sequence[str]) -> list[str]:
    present = list(dict.fromkeys((*a.metrics, *b.metrics)))
    for name in (*wanted, *directed):
        if name not in present:
            others = "" if wanted else f" They have: {', '.join(present)}."
            raise RagtraceError(f"neither {a.name} nor {b.name} has a metric named {name!r} to compare.{others}")
    return list(dict.fromkeys(wanted)) or [
        name
        for name in present
        if (a.has_values(name) or b.has_values(name)) and not (a.predates(name) or b.predates(name))
    ]


def _directions(names: Sequence[str], higher: Sequence[str], lower: Sequence[str]) -> dict[str, Direction]:
    directions: dict[str, Direction] = {name: "lower" for name in names if is_leak_metric(name)}
    directions |= {name: metric.better for name, metric in METRICS.items()}
    declared: dict[Direction, Sequence[str]] = {"higher": higher, "lower": lower}
    for direction, directed in declared.items():
        for name in directed:
            if directions.setdefault(name, direction) != direction:
                raise RagtraceError(f"{direction} cannot be better for {name}: {directions[name]} already is")
    return directions


def _compare_metrics(
    names: Sequence[str],
    paired: Mapping[str, Pairs],
    directions: Mapping[str, Direction],
    untested: Collection[str],
    seed: int,
) -> dict[str, MetricComparison]:
    judged = judge_metrics({name: pairs for name, pairs in paired.items() if name not in untested}, directions, seed)
    compared = {}
    for name in names:
        change = _measure_change(paired[name], seed) if name in paired else Change()
        unjudged = Significance(verdict=MetricVerdict.NOT_TESTED if name in paired else MetricVerdict.NO_DATA)
        significance = judged.get(name, unjudged)
        compared[name] = MetricComparison(**asdict(change), **asdict(significance), better=directions.get(name))
    return compared
