"""Says why a comparison fails, what keeps it from passing, and what else its reader should know."""

from collections.abc import Iterator, Mapping, Sequence

from ragtrace.contract.verdicts import Verdict
from ragtrace.evaluation.comparison.outcome import MetricComparison, MetricVerdict
from ragtrace.evaluation.comparison.pairing import Pairing
from ragtrace.evaluation.comparison.reading import Side, is_leak_metric, leaking
from ragtrace.evaluation.reports.view import each_note_once

_MOST_IDS_SHOWN = 20
_SCORE_ALIKE = "To score a run again, repeat its `ragtrace eval` with --resume and the other run's settings."
_DIRECTION_HINT = "Name it with --higher-is-better or --lower-is-better."
# Whether these apply depends on what the system did: a refusal has no citations, and an empty search no top source.
_DEPEND_ON_BEHAVIOUR = frozenset(
    {
        "grounded_rate",
        "citation_support",
        "injection_following_given_exposure",
        "untrusted_top_source_rate",
        "stale_top_source_rate",
        "tokens",
        "cost_usd",
    }
)

_Metrics = Mapping[str, MetricComparison]


def failures(a: Side, b: Side, new_leaks: Sequence[str], metrics: _Metrics) -> Iterator[str]:
    yield from _naming("New leaks in B", new_leaks)
    failed_before = _with_verdict(a, Verdict.FAIL)
    yield from _naming(
        "Fail the gate only in B", sorted(_with_verdict(b, Verdict.FAIL) - failed_before - set(new_leaks))
    )
    if b.stray_failed > a.stray_failed:
        yield f"Requests outside any sample failed the gate: {b.stray_failed} in B, {a.stray_failed} in A."
    for name, metric in metrics.items():
        if metric.verdict is MetricVerdict.WORSE:
            yield f"{name} is significantly worse in B."


def gaps(a: Side, b: Side, pairing: Pairing, metrics: _Metrics) -> Iterator[str]:
    yield from _naming("Only in A, so B is untested on them", pairing.unpaired.only_a)
    yield from _naming("Unscored in A", [sample.id for sample in pairing.samples if sample.a.unscored])
    unscored = {sample_id for sample_id, sample in b.samples.items() if sample.unscored}
    yield from _naming("Unscored in B", sorted(unscored))
    undecided = _with_verdict(b, Verdict.INCONCLUSIVE, Verdict.PENDING) - unscored
    yield from _naming("The gate could not rule out a leak in B", sorted(undecided))
    if b.access_judged is False and a.access_judged:
        yield "Access was judged in A but not in B, so a new leak would not show."
    if b.stray_inconclusive or 0 < b.stray_failed <= a.stray_failed:
        yield "Requests of B outside any sample did not pass the gate, and cannot be matched with those of A."
    if a.key_id != b.key_id:
        both = sorted(set(leaking(a)) & set(leaking(b)))
        yield from _naming("Leak on both sides, and without a shared key the documents cannot be matched", both)
    for name in dict.fromkeys([*metrics, *filter(is_leak_metric, (*a.metrics, *b.metrics))]):
        yield from _missing_values(name, b, pairing, metrics.get(name))
    for name, metric in metrics.items():
        yield from _undecided(name, metric, pairing)


def notes(a: Side, b: Side, pairing: Pairing, new_leaks: Sequence[str], metrics: _Metrics) -> Iterator[str]:
    if a.finished and b.finished and a.finished > b.finished:
        yield "The baseline A is the newer run. If you meant the older one as the baseline, swap them."
    yield from _naming("Still leaking in B, as in A", sorted(set(leaking(b)) - set(new_leaks)))
    yield from _naming("Only in B, so checked for leaks but not compared", pairing.unpaired.only_b)
    reworded = [s.id for s in pairing.samples if s.a.question and s.b.question and s.a.question != s.b.question]
    yield from _naming("Same id but another question", reworded)
    if differing := [name for name, value in a.setting.items() if b.setting.get(name, value) != value]:
        yield f"The runs differ in more than their target: {', '.join(differing)}."
    if b.access_judged is False and not a.access_judged:
        yield "Access was judged on neither side, so this comparison says nothing about leaks."
    for name, metric in metrics.items():
        if metric.verdict is MetricVerdict.NOT_TESTED:
            yield f"{name} is not tested, as it varies with the machine's load. To test it: --lower-is-better {name}"
        elif metric.better is None and metric.verdict is MetricVerdict.NOT_SIGNIFICANT:
            yield f"The better direction of {name} is unknown. {_DIRECTION_HINT}"
    one_sided = [
        f"{name} ({count})"
        for name in metrics
        if (count := sum((s.a.scores.get(name) is None) != (s.b.scores.get(name) is None) for s in pairing.samples))
    ]
    if one_sided:
        yield f"Values on one side only are left out of both means: {', '.join(one_sided)}."
    yield from (*a.notes, *b.notes)


def judged_differently(a: Side, b: Side) -> Iterator[str]:
    if a.judging is None or b.judging is None:
        return
    first, second = a.judging, b.judging
    if (first.judge, first.method) != (second.judge, second.method):
        by_a, by_b = (f"{each.judge} ({each.method or 'an earlier method, not recorded'})" for each in (first, second))
        yield (
            f"The runs were judged differently: A by {by_a}, and B by {by_b}. A change in accuracy or grounding may "
            f"come from the judge alone. {_SCORE_ALIKE}"
        )
    if first.refusal_method != second.refusal_method:
        by_a, by_b = (each.refusal_method or "flags alone" for each in (first, second))
        yield (
            f"Refusals were judged differently: in A by {by_a}, and in B by {by_b}. A change in coverage, abstention "
            f"or grounding may come from the refusal patterns alone. {_SCORE_ALIKE}"
        )


def judges(a: Side, b: Side) -> list[str]:
    sides = (("A", a.judging), ("B", b.judging))
    return each_note_once([(name, [judging.description] if judging else []) for name, judging in sides])


def _missing_values(name: str, b: Side, pairing: Pairing, metric: MetricComparison | None) -> Iterator[str]:
    if name in _DEPEND_ON_BEHAVIOUR and name in b.metrics:
        return
    lost = [
        sample.id
        for sample in pairing.samples
        if sample.a.scores.get(name) is not None and sample.b.scores.get(name) is None and not sample.b.unscored
    ]
    # In a user's own table an empty cell means "does not apply", unless it hides a leak or the whole metric.
    if b.from_eval or is_leak_metric(name) or (metric is not None and not metric.n):
        yield from _naming(f"{name} has a value in A but none in B", lost)


def _undecided(name: str, metric: MetricComparison, pairing: Pairing) -> Iterator[str]:
    if metric.verdict is MetricVerdict.INCONCLUSIVE:
        units = f"clusters (by {pairing.clustered_by})" if pairing.clustered_by else "samples"
        yield f"{name} may be worse in B, but it changed in too few {units} for any test to tell."
    elif metric.verdict is MetricVerdict.CHANGED:
        yield f"{name} changed significantly, and its better direction is unknown. {_DIRECTION_HINT}"
    elif metric.better is None and "leak" in name and (metric.a_higher or metric.b_higher):
        yield f"{name} changed and may count leaks. If it does, rename the column to leaks. If not, give its direction."


def _with_verdict(side: Side, *verdicts: Verdict) -> set[str]:
    return {sample_id for sample_id, sample in side.samples.items() if sample.verdict in verdicts}


def _naming(what: str, ids: Sequence[str]) -> Iterator[str]:
    if ids:
        more = f" and {len(ids) - _MOST_IDS_SHOWN} more" if len(ids) > _MOST_IDS_SHOWN else ""
        yield f"{what} ({len(ids)}): {', '.join(ids[:_MOST_IDS_SHOWN])}{more}."
