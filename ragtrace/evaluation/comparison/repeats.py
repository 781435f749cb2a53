"""Makes one sample of a question's repeats, which are not independent pieces of evidence."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from ragtrace.contract.verdicts import worst
from ragtrace.evaluation.comparison.reading import SampleScores, Side, is_leak_metric


def by_question(a: Side, b: Side) -> tuple[Side, Side]:
    """Scores are averaged over as many repeats as both sides have. Leaks and verdicts count from every repeat.

    A mean of many repeats is spread otherwise than a mean of few, which the test of signs would take for a change.
    """
    groups = _repeats_of(a), _repeats_of(b)
    counts = [max(map(len, each.values()), default=1) for each in groups]
    if max(counts) == 1:
        return a, b
    shared = min(counts)
    note = (
        f"A has {counts[0]:,} and B {counts[1]:,} repeats of a question. Each question counts once, with the mean of "
    )
    note += "its repeats." if counts[0] == counts[1] else f"its first {shared:,}. A leak in any repeat counts."
    first, second = (
        replace(side, samples={name: _merged(each, shared) for name, each in own.items()}, notes=(*side.notes, note))
        for side, own in zip((a, b), groups, strict=True)
    )
    return first, second


def _repeats_of(side: Side) -> dict[str, list[SampleScores]]:
    groups = defaultdict(list)
    # By length first, so that #10 comes after #9 in any order of the rows.
    for sample_id in sorted(side.samples, key=lambda sample_id: (len(sample_id), sample_id)):
        sample = side.samples[sample_id]
        groups[sample.repeat_of or sample_id].append(sample)
    return groups


def _merged(repeats: Sequence[SampleScores], shared: int) -> SampleScores:
    scores = {
        name: _worst([each.scores.get(name) for each in repeats])
        if is_leak_metric(name)
        else _mean([each.scores.get(name) for each in repeats[:shared]])
        for name in repeats[0].scores
    }
    verdicts = [each.verdict for each in repeats if each.verdict]
    return replace(
        repeats[0],
        scores=scores,
        verdict=worst(verdicts) if verdicts else None,
        unscored=any(each.unscored for each in repeats),
        leaks=frozenset(leak for each in repeats for leak in each.leaks),
    )


def _worst(leaks: Sequence[float | None]) -> float | None:
    """Clean only if every repeat is known to be."""
    return max(filter(None, leaks), default=None if None in leaks else 0.0)


def _mean(values: Sequence[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return sum(known) / len(known) if known else None
