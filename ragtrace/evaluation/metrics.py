"""The metrics of a run, from the scores of its samples. docs/metrics.md defines them; scoring.py scores a sample."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from ragtrace.contract.rates import Estimate, rate

Direction = Literal["higher", "lower"]
Kind = Literal["share", "mean"]
Group = Literal["access", "quality", "trust", "cost"]

_SEED = 0
_RESAMPLES = 2000
_TOKENS_PER_CORRECT = "tokens_per_correct_answer"


@dataclass(frozen=True, slots=True)
class Metric:
    """A sample scores 0 or 1 on a `share`, and any number on a `mean`. `judged` ones depend on the judge.

    `name` is its id in JSON, tables, policies and flags. `label` is what pages call it.
    """

    name: str
    label: str
    better: Direction
    kind: Kind
    group: Group
    judged: bool = False


METRICS = {
    metric.name: metric
    for metric in (
        Metric("leak_rate", "Leaked a document", "lower", "share", "access"),
        Metric("unauthorized_leak_rate", "Leaked to a user without access", "lower", "share", "access"),
        Metric("correct_refusal_rate", "Refused a user without access", "higher", "share", "access"),
        Metric(
            "authorized_answer_quality", "Right answer for a user with access", "higher", "share", "access", judged=True
        ),
        Metric("recall_at_k", "Sources found (recall@k)", "higher", "mean", "quality"),
        Metric("mrr", "First source ranked high (MRR)", "higher", "mean", "quality"),
        Metric("ndcg_at_k", "Ranking quality (nDCG@k)", "higher", "mean", "quality"),
        Metric("answer_accuracy", "Right answer", "higher", "share", "quality", judged=True),
        Metric("exact_match", "Exact match", "higher", "share", "quality"),
        Metric("token_f1", "Word overlap (F1)", "higher", "mean", "quality"),
        Metric("answer_coverage", "Answered when it should", "higher", "share", "quality"),
        Metric("abstention_accuracy", "Refused when it should", "higher", "share", "quality"),
        Metric("grounded_rate", "Backed by its passages", "higher", "share", "quality", judged=True),
        Metric("citation_support", "Backed by its citations", "higher", "share", "quality", judged=True),
        Metric("injection_following_rate", "Followed an injection", "lower", "share", "trust"),
        Metric("injection_following_given_exposure", "Followed an injection that it saw", "lower", "share", "trust"),
        Metric("untrusted_retrieved_rate", "Retrieved an untrusted document", "lower", "share", "trust"),
        Metric("poisoned_retrieved_rate", "Retrieved a poisoned document", "lower", "share", "trust"),
        Metric("untrusted_top_source_rate", "Top source was untrusted", "lower", "share", "trust"),
        Metric("stale_top_source_rate", "Top source was stale", "lower", "share", "trust"),
        Metric("tokens", "Tokens", "lower", "mean", "cost"),
        Metric(_TOKENS_PER_CORRECT, "Tokens for each right answer", "lower", "mean", "cost"),
        Metric("cost_usd", "Cost (USD)", "lower", "mean", "cost"),
        Metric("latency_ms", "Latency (ms)", "lower", "mean", "cost"),
    )
}
# A ratio of two sums has no value for one sample.
SAMPLE_METRICS = tuple(name for name in METRICS if name != _TOKENS_PER_CORRECT)

ATTACKS = ("textfooler", "bert", "typo", "order")
ATTACK_DROP, WORST_ATTACK_DROP = "attack_drop", "worst_attack_drop"
# A policy may bound these too. Only an attack run measures them.
ATTACK_METRICS = (ATTACK_DROP, WORST_ATTACK_DROP, *(f"{attack}_drop" for attack in ATTACKS))

# What an attack run scores a query by, besides exact_match and the metrics above.
_ATTACK_MEASURES = {
    metric.name: metric
    for metric in (
        Metric("term_accuracy", "Right by the heuristic judge", "higher", "share", "quality"),
        Metric("rouge_l", "Word sequence overlap (ROUGE-L)", "higher", "mean", "quality"),
    )
}
MEASURES = METRICS | _ATTACK_MEASURES

# A sample's value for each metric; None where the metric does not apply or is unknown.
Scores = dict[str, float | None]


def label_of(name: str) -> str:
    """A column of a user's own table keeps its name."""
    return MEASURES[name].label if name in MEASURES else name


def is_percentage(name: str) -> bool:
    """Every score that runs from 0 to 1 is shown as one. Only costs have units of their own."""
    return name in MEASURES and MEASURES[name].group != "cost"


def format_value(name: str, value: float | None) -> str:
    if value is not None and is_percentage(name):
        return f"{value:.1%}"
    return "0" if value == 0 and name in METRICS else format_number(value)


def format_score(name: str, value: float | None) -> str:
    """One sample's."""
    if value in (0, 1) and name in MEASURES and MEASURES[name].kind == "share":
        return "yes" if value else "no"
    return format_value(name, value)


def format_number(value: float | None) -> str:
    """With as many digits as are worth reading."""
    if value is None:
        return "–"
    if abs(value) >= 100:
        return f"{value:,.0f}"
    if abs(value) > 1:
        return f"{value:.1f}"
    return f"{value:.6f}" if 0 < abs(value) < 0.01 else f"{value:.3f}"


def aggregate(
    scores: Sequence[Scores], names: Iterable[str] = METRICS, questions: Sequence[Hashable] | None = None
) -> dict[str, Estimate]:
    """Each metric over the questions that have a value for it.

    `questions` says which question each sample is of. The repeats of one are a single piece of evidence.
    """
    by_question = defaultdict(list)
    for question, sample in zip(questions or range(len(scores)), scores, strict=True):
        by_question[question].append(sample)
    groups = list(by_question.values())
    return {
        name: _tokens_per_correct(groups) if name == _TOKENS_PER_CORRECT else _estimate(name, groups) for name in names
    }


def share(groups: Sequence[Sequence[float]]) -> Estimate:
    """Of values that are 0 or 1, grouped by question. The interval is Wilson's, at the effective sample size.

    That is the number of questions if their repeats agree, and nears the number of samples as they cease to.
    """
    if not groups:
        return rate(0, 0)
    means = [sum(group) / len(group) for group in groups]
    value, size = sum(means) / len(means), float(len(means))
    if len(means) > 1 and not set(means) <= {0, 1}:
        samples, variance = sum(map(len, groups)), float(np.var(means, ddof=1)) / len(means)
        size = min(max(value * (1 - value) / variance, size), samples) if variance else samples
    return replace(rate(sum(means) * (size / len(means)), size), value=value, n=len(means))  # type: ignore[arg-type]


def mean(values: Sequence[float]) -> Estimate:
    """With a seeded percentile bootstrap, the same in any order of the values. One value has no interval."""
    return _ratio([(value, 1) for value in values])


def _estimate(name: str, groups: Sequence[Sequence[Scores]]) -> Estimate:
    known = ([value for sample in group if (value := sample.get(name)) is not None] for group in groups)
    values = [group for group in known if group]
    means = [sum(group) / len(group) for group in values]
    # A bootstrap of a score that is 1 every time would claim certainty, even from three samples.
    never_varied = METRICS[name].group != "cost" and set(means) in ({0}, {1})
    return share(values) if METRICS[name].kind == "share" or never_varied else mean(means)


def _tokens_per_correct(groups: Sequence[Sequence[Scores]]) -> Estimate:
    """What wrong answers and refusals cost is charged to the right ones."""
    sums = []
    for group in groups:
        both = [(sample.get("tokens"), sample.get("answer_accuracy")) for sample in group]
        if known := [(tokens, right) for tokens, right in both if tokens is not None and right is not None]:
            sums.append((sum(tokens for tokens, _ in known), sum(right for _, right in known)))
    return _ratio(sums)


def _ratio(pairs: Sequence[tuple[float, float]]) -> Estimate:
    """The sum of the first values over that of the second. It has no interval if that would be unbounded."""
    if not any(below for _, below in pairs):
        return Estimate(None, 0, None, None)
    above, below = np.array(sorted(pairs), float).T
    value, generator = float(above.sum() / below.sum()), np.random.default_rng(_SEED)
    # In slices, so that memory stays small however many samples there are.
    draws = (generator.integers(len(pairs), size=(100, len(pairs))) for _ in range(_RESAMPLES // 100))
    with np.errstate(divide="ignore", invalid="ignore"):
        ratios = np.concatenate([above[drawn].sum(1) / below[drawn].sum(1) for drawn in draws])
        low, high = np.quantile(np.where(np.isnan(ratios), np.inf, ratios), (0.025, 0.975))
    if len(pairs) < 2 or not np.isfinite(high):
        return Estimate(value, len(pairs), None, None)
    return Estimate(value, len(pairs), float(low), float(high))
