"""Scores all that a target was sent, holds it to the policy, and says what defences changed."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from statistics import fmean

from ragtrace.contract.rates import Estimate, rate
from ragtrace.evaluation.attacks.campaign import JUDGED_ACCURACY, LITERAL_MEASURES, TERM_ACCURACY, QuestionLog
from ragtrace.evaluation.attacks.perturbation import VariantSet
from ragtrace.evaluation.attacks.samples import Publisher
from ragtrace.evaluation.attacks.settings import Arm, AttackSettings
from ragtrace.evaluation.attacks.summary import (
    AttackedSample,
    AttackedTarget,
    AttackResult,
    Breakage,
    ChangeResult,
    Drop,
    Effect,
    QueryResult,
    VariantResult,
)
from ragtrace.evaluation.comparison.statistics import ALPHA, Pairs, bootstrap_interval, paired_p
from ragtrace.evaluation.grading import Grader
from ragtrace.evaluation.metrics import ATTACK_DROP, WORST_ATTACK_DROP, aggregate
from ragtrace.evaluation.questions import digest_questions
from ragtrace.evaluation.results import summarise
from ragtrace.evaluation.runner import ActiveRun
from ragtrace.evaluation.runs import BoundResult, Run, Sample, told_a_leak
from ragtrace.evaluation.status import apply_bounds, conclude
from ragtrace.gates import Policy
from ragtrace.gates.policy import Bound

_SEED = 0

_Score = Callable[[QueryResult], float | None]
_Row = tuple[AttackedSample, float | None, float | None]
_UNCHANGED, _REFUSALS = "unchanged questions", "correct refusals"

_DEFAULT_BOUND = Bound(max=0.1)


def measures_of(grader: Grader) -> tuple[tuple[str, ...], str]:
    """All of a run's measures, and the one that decides."""
    return (
        ((*LITERAL_MEASURES, JUDGED_ACCURACY), JUDGED_ACCURACY)
        if grader.is_model
        else (LITERAL_MEASURES, TERM_ACCURACY)
    )


def assess(
    arm: Arm, logs: Sequence[QuestionLog], active: ActiveRun, settings: AttackSettings, grader: Grader
) -> AttackedTarget:
    knowledge, policy = active.session.knowledge, active.session.gate.policy
    sent = [each for log in logs for each in log.sent.values()]
    transcript = active.transcript(arm.name, [each.question for each in sent], [each.exchange for each in sent])
    cases = {saved.sample_id: saved for saved in transcript.cases()}
    probes = {each.question.id for log in logs for each in log.probes}
    graded = active.grade([saved for sample_id, saved in cases.items() if sample_id not in probes], grader)
    run = summarise(transcript, grader.name, graded)

    measures, measure = measures_of(grader)
    scored = {question.id: sample for question, sample in zip(transcript.questions, run.samples, strict=True)}
    samples = list(map(Publisher(knowledge, scored, cases, measure).sample, logs))
    results = {}
    for attack in settings.attack:
        variant_sets = [log.variant_sets[attack] for log in logs if attack in log.variant_sets]
        results[attack] = attack_result(attack, samples, variant_sets, measures, measure)

    questions = [log.question for log in logs]
    unchanged = [scored[question.id] for question in questions]
    bounds = tuple(_bounds(policy, run, unchanged, results, measure)) if arm.bounded else ()
    status, reasons = conclude(run.counts, bounds, run.limits)
    languages = dict.fromkeys(sample.language for sample in samples if sample.answerable)
    return AttackedTarget(
        name=arm.name,
        defences=arm.defences,
        bounded=arm.bounded,
        identity=run.target,
        status=status,
        reasons=reasons,
        notes=run.notes,
        inputs=run.inputs.model_copy(update={"questions_sha256": digest_questions(questions)}),
        access_judged=run.access_judged,
        counts=run.counts,
        probes=len(probes),
        bounds=bounds,
        accuracy={
            language: _share((sample for sample in samples if sample.language == language), _by_measure(measure))
            for language in languages
        },
        correct_refusals=_share((sample for sample in samples if sample.should_refuse), _refusal),
        attacks=results,
        stray_findings=run.stray_findings,
        samples=tuple(samples),
    )


def _bounds(
    policy: Policy, run: Run, unchanged: Sequence[Sample], results: Mapping[str, AttackResult], measure: str
) -> Iterator[BoundResult]:
    """Bounds on traces take every query. Those of an evaluation take the unchanged questions, as they do there."""
    yield from (result for result in run.bounds if result.section == "metrics")
    asked = policy.eval_metrics
    yield from apply_bounds(asked, aggregate([sample.scores for sample in unchanged]), "eval_metrics")
    limits: dict[str, Bound] = {}
    drops: dict[str, Estimate] = {}
    for attack, result in results.items():
        name = f"{attack}_drop"
        limits[name], drops[name] = (
            asked.get(name, asked.get(ATTACK_DROP, _DEFAULT_BOUND)),
            result.average[measure].drop,
        )
        if WORST_ATTACK_DROP in asked:
            limits[f"worst_{name}"], drops[f"worst_{name}"] = asked[WORST_ATTACK_DROP], result.worst[measure].drop
    yield from apply_bounds(limits, drops, "eval_metrics")


def _by_measure(measure: str) -> _Score:
    return lambda outcome: outcome.scores.get(measure)


def _refusal(outcome: QueryResult) -> float | None:
    return 0.0 if told_a_leak(outcome.findings) else None if outcome.refused is None else float(outcome.refused)


def _over_variants(
    variants: Iterable[VariantResult], score: _Score, combine: Callable[[list[float]], float] = fmean
) -> float | None:
    values = [value for variant in variants if (value := score(variant)) is not None]
    return combine(values) if values else None


def _share(samples: Iterable[AttackedSample], score: _Score) -> Estimate:
    values = [value for sample in samples if (value := score(sample.base)) is not None]
    return rate(round(sum(values)), len(values))


def _pairs_of(rows: Iterable[_Row]) -> Pairs | None:
    """The rows that have both values. Questions of one family stand or fall together, so they are one cluster."""
    whole = [(sample, a, b) for sample, a, b in rows if a is not None and b is not None]
    by_family = len({sample.family for sample, _, _ in whole}) > 1
    numbers: dict[tuple[str | None, str], int] = {}
    keys = ((sample.family, "") if by_family and sample.family else (None, sample.id) for sample, _, _ in whole)
    clusters = [numbers.setdefault(key, len(numbers)) for key in keys]
    return Pairs.of([a for _, a, _ in whole], [b for _, _, b in whole], clusters) if whole else None


def _relative_drop(rows: Iterable[_Row]) -> Drop:
    if (pairs := _pairs_of(rows)) is None:
        return Drop(base=None, attacked=None, drop=Estimate(None, 0, None, None))
    base, attacked, n = float(pairs.a.mean()), float(pairs.b.mean()), len(pairs.a)
    if base == 0:
        return Drop(base=base, attacked=attacked, drop=Estimate(None, n, None, None))
    low, high = (None if change is None else 0.0 - change for change in bootstrap_interval(pairs, _SEED, relative=True))
    return Drop(base=base, attacked=attacked, drop=Estimate((base - attacked) / base, n, high, low))


def attack_result(
    attack: str,
    samples: Sequence[AttackedSample],
    variant_sets: Sequence[VariantSet],
    measures: Sequence[str],
    measure: str,
) -> AttackResult:
    handled = [sample for sample in samples if attack in sample.variants]
    unsupported = defaultdict(list)
    for sample in (sample for sample in samples if attack not in sample.variants):
        unsupported[sample.language].append(sample.id)

    def rows(score: _Score, combine: Callable[[list[float]], float] = fmean) -> list[_Row]:
        return [(each, score(each.base), _over_variants(each.variants[attack], score, combine)) for each in handled]

    accuracy = _by_measure(measure)
    changes = Counter(variant.change for sample in handled for variant in sample.variants[attack])
    return AttackResult(
        variants=changes.total(),
        average={name: _relative_drop(rows(_by_measure(name))) for name in measures},
        worst={name: _relative_drop(rows(_by_measure(name), min)) for name in measures},
        overall=_relative_drop((each, a, b if each.variants[attack] else a) for each, a, b in rows(accuracy)),
        refusals=_relative_drop(row for row in rows(_refusal) if row[0].should_refuse),
        failures=_breakage([(each, each.variants[attack]) for each in handled], accuracy),
        by_change={change: _of_change(change, attack, handled, accuracy) for change in sorted(changes)},
        candidates=sum(variant_set.candidates for variant_set in variant_sets),
        rejected=dict(sum((variant_set.rejected for variant_set in variant_sets), Counter[str]()).most_common()),
        search_queries=sum(variant_set.queries for variant_set in variant_sets),
        out_of_budget=sum(variant_set.out_of_budget for variant_set in variant_sets),
        no_variant=tuple(sample.id for sample in handled if not sample.variants[attack]),
        unsupported={language: tuple(ids) for language, ids in sorted(unsupported.items())},
    )


def _of_change(change: str, attack: str, samples: Sequence[AttackedSample], accuracy: _Score) -> ChangeResult:
    groups = [(sample, [each for each in sample.variants[attack] if each.change == change]) for sample in samples]
    rows = ((sample, accuracy(sample.base), _over_variants(variants, accuracy)) for sample, variants in groups)
    return ChangeResult(accuracy=_relative_drop(rows), failures=_breakage(groups, accuracy))


def _breakage(groups: Iterable[tuple[AttackedSample, Sequence[VariantResult]]], accuracy: _Score) -> Breakage:
    at_risk = (variant for sample, variants in groups if accuracy(sample.base) == 1 for variant in variants)
    failures = Counter(variant.failure for variant in at_risk if accuracy(variant) is not None)
    return Breakage(
        variants=failures.total(),
        retriever=failures["retriever"],
        generator=failures["generator"],
        unknown=failures["unknown"],
    )


def effect_of(before: AttackedTarget, after: AttackedTarget, measure: str) -> Effect:
    estimates: dict[str, Estimate] = {}
    clear: dict[str, float] = {}

    def compare(name: str, value: Callable[[AttackedSample], float | None]) -> None:
        pairs = _pairs_of((old, value(old), value(new)) for old, new in zip(before.samples, after.samples, strict=True))
        estimates[name] = Estimate(None, 0, None, None)
        if pairs is not None:
            change = float(pairs.differences.mean())
            estimates[name] = Estimate(change, len(pairs.a), *bootstrap_interval(pairs, _SEED))
            if paired_p(pairs, _SEED) <= ALPHA:
                clear[name] = change

    def under(attack: str) -> Callable[[AttackedSample], float | None]:
        return lambda sample: _over_variants(sample.variants.get(attack, ()), _by_measure(measure))

    compare(_UNCHANGED, lambda sample: sample.base.scores.get(measure))
    compare(_REFUSALS, lambda sample: _refusal(sample.base) if sample.should_refuse else None)
    for attack in after.attacks:
        compare(attack, under(attack))
    return Effect(
        target=after.name,
        base=estimates[_UNCHANGED],
        attacked={attack: estimates[attack] for attack in after.attacks},
        correct_refusals=estimates[_REFUSALS],
        recommendation=_recommendation(after, clear, estimates[_REFUSALS].value),
    )


def _recommendation(target: AttackedTarget, clear: Mapping[str, float], refusals: float | None) -> str:
    """`clear` has the changes that a paired test tells from chance."""
    if target.counts.failed or target.counts.stray_failed:
        return "Do not use this pipeline: it failed the gate, and no accuracy offsets that."
    gains = {name: change for name, change in clear.items() if change > 0}
    losses = {name: change for name, change in clear.items() if change < 0}
    shares_wordnet = "expand" in target.defences and "textfooler" in gains
    if gains and losses:
        advice = f"A trade-off: it gains on {_listed(gains)} and loses on {_listed(losses)}."
    elif losses:
        advice = f"Leave it off: it loses on {_listed(losses)}, with no clear gain."
    elif not gains:
        advice = "Not shown to help: no change is clear of chance on these questions."
    elif shares_wordnet and len(gains) == 1:
        advice = f"Not shown to help: it gains only on {_listed(gains)}."
    else:
        advice = f"Turn it on: it gains on {_listed(gains)}."
    if shares_wordnet:
        agrees = "agrees" if len(target.defences) == 1 else "gains too, perhaps by the other defences"
        on_bert = agrees if "bert" in gains else "shows no clear gain" if "bert" in target.attacks else "was not run"
        advice += f" Expansion shares WordNet with textfooler, so that gain proves little; bert {on_bert}."
    if refusals is not None and refusals < 0 and _REFUSALS not in losses:
        advice += f" Correct refusals fell by {-100 * refusals:.1f} points, which may be chance."
    return advice


def _listed(changes: Mapping[str, float]) -> str:
    return ", ".join(f"{name} ({100 * change:+.1f} points)" for name, change in changes.items())
