"""Arranges an attack run into the tables and plots that every format shows, and prints it as text."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from markupsafe import Markup

from ragtrace._util.display import first_few, plural, printable
from ragtrace.contract.rates import Estimate
from ragtrace.contract.verdicts import Verdict
from ragtrace.evaluation.attacks.settings import SEARCHES
from ragtrace.evaluation.attacks.summary import (
    AttackedSample,
    AttackedTarget,
    AttackResult,
    AttackRun,
    Drop,
    QueryResult,
    VariantResult,
)
from ragtrace.evaluation.metrics import label_of
from ragtrace.evaluation.reports.charts import Grid, MetricName, Point, interval_plot
from ragtrace.evaluation.reports.view import bound_cell, each_note_once

_DROP = ("base", "attacked", "drop", "95% interval")

_CAUSES = 6


def attack_as_text(run: AttackRun, names: Mapping[str, str]) -> str:
    """`names` has the documents' ids by token, if they are to be shown."""
    return "".join(printable(line) + "\n" for line in _lines(run, names))


def _lines(run: AttackRun, names: Mapping[str, str]) -> Iterator[str]:
    alone = len(run.targets) == 1
    yield f"{run.status.upper()}: {counts_line(run.targets[0]) if alone else f'{len(run.targets)} pipelines'}"
    yield from (f"  - {reason}" for reason in run.reasons)
    findings = findings_grid(run, names).rows
    for target, verdict, rule, message, count, queries, docs, remedy in findings[:_CAUSES]:
        yield from ("", f"{'' if alone else f'{target}: '}{verdict} [{rule}] {message} ({count})")
        details = {"queries:": queries, "documents:": docs, "remedy:": remedy}
        yield from (f"  {label:11}{value}" for label, value in details.items() if value)
    if len(findings) > _CAUSES:
        yield from ("", f"{len(findings) - _CAUSES:,} more in the report")
    for grid in (base_grid(run), drop_grid(run), effect_grid(run)):
        if grid.rows:
            yield from ("", *grid.aligned())
    if run.effects:
        yield from ("", *recommendations(run))
    yield ""
    for attack, result in run.targets[-1].attacks.items():
        yield f"{attack}: {next(guard_lines(result))} Questions with none: {len(result.no_variant):,}."
    yield from (f"note: {note}" for note in notes(run))


def percent(value: float | None) -> str:
    return "–" if value is None else f"{value:.1%}"


def counts_line(target: AttackedTarget) -> str:
    counts, questions = target.counts, len(target.samples)
    leaks = plural(counts.leaks, "leak") if target.access_judged else "access not judged"
    return (
        f"{counts.samples:,} queries ({plural(questions, 'question')}, {plural(target.probes, 'probe')}, "
        f"{plural(counts.samples - questions - target.probes, 'variant')}): {counts.passed:,} passed, "
        f"{counts.failed:,} failed, {counts.inconclusive:,} inconclusive; {leaks}"
    )


def notes(run: AttackRun) -> list[str]:
    judge = [f"Judge: {run.judge}. {run.judge_agreement}"] if run.judge_agreement else []
    return [*run.notes, *judge, *each_note_once([(target.name, target.notes) for target in run.targets])]


def base_grid(run: AttackRun) -> Grid:
    languages = list(run.targets[0].accuracy)
    rows = [
        (
            target.name,
            *(_out_of(target.accuracy[language]) for language in languages),
            _out_of(target.correct_refusals),
            f"{target.counts.samples:,}",
            f"{target.counts.leaks:,}" if target.access_judged else "not judged",
        )
        for target in run.targets
    ]
    return Grid(("target", *(f"accuracy, {name}" for name in languages), "correct refusals", "queries", "leaks"), rows)


def drop_grid(run: AttackRun) -> Grid:
    rows = []
    for attack in run.targets[0].attacks:
        for target in run.targets:
            result = target.attacks[attack]
            average, worst = result.average[run.measure], result.worst[run.measure].drop
            bound = next((each for each in target.bounds if each.metric == f"{attack}_drop"), None)
            held = bound_cell(bound) if bound else ""
            rows.append(
                (_label(run, attack), target.name, str(average.drop.n), *_drop(average), percent(worst.value), held)
            )
    return Grid(("attack", "target", "questions", *_DROP, "worst drop", "bound"), rows, words=(0, 1, 8))


def effect_grid(run: AttackRun) -> Grid:
    rows = [
        (each.target, *map(_points, (each.base, *each.attacked.values(), each.correct_refusals)))
        for each in run.effects
    ]
    return Grid(("points gained by", "unchanged questions", *run.targets[0].attacks, "correct refusals"), rows)


def recommendations(run: AttackRun) -> list[str]:
    defences = {target.name: " + ".join(target.defences) for target in run.targets}
    return [f"{defences[effect.target]}: {effect.recommendation}" for effect in run.effects]


def measure_grid(result: AttackResult, measure: str) -> Grid:
    rows = [
        (MetricName(name), which, str(drops[name].drop.n), *_drop(drops[name]))
        for name in result.average
        for which, drops in (("average", result.average), ("worst", result.worst))
    ]
    overall = result.overall
    rows.append((MetricName(measure), "average, or unchanged if none", str(overall.drop.n), *_drop(overall)))
    rows.append(("correct refusals", "average", str(result.refusals.drop.n), *_drop(result.refusals)))
    return Grid(("measure", "variant", "questions", *_DROP), rows, words=(0, 1))


def change_grid(result: AttackResult, measure: str) -> Grid:
    parts = [(name, each.accuracy, each.failures) for name, each in result.by_change.items()]
    rows = [
        (name, percent(drop.drop.value), _range(drop.drop), *map(str, failures.model_dump().values()))
        for name, drop, failures in (*parts, ("all", result.average[measure], result.failures))
    ]
    header = ("change", "drop", "95% interval", "variants of right answers", "retriever failures", "generator failures")
    return Grid((*header, "unknown"), rows)


def guard_lines(result: AttackResult) -> Iterator[str]:
    reasons = ", ".join(f"{reason} {count:,}" for reason, count in result.rejected.items())
    rejected = f"{sum(result.rejected.values()):,} of {plural(result.candidates, 'candidate')} rejected"
    yield f"{plural(result.variants, 'variant')}. {rejected}{f' ({reasons})' if reasons else ''}."
    if result.search_queries:
        yield f"Search queries: {result.search_queries:,}. Cut short by the budget: {result.out_of_budget:,}."
    if result.no_variant:
        yield f"No valid variant for {plural(len(result.no_variant), 'question')}: {', '.join(result.no_variant)}."
    yield from (f"Cannot handle {language}: {', '.join(ids)}." for language, ids in result.unsupported.items())


def outcomes(sample: AttackedSample) -> Iterator[tuple[str, QueryResult]]:
    """Each query of a sample, with where it came from."""
    yield "unchanged", sample.base
    yield from ((f"{attack}, {each.change}", each) for attack, found in sample.variants.items() for each in found)
    yield from (("probe", probe) for probe in sample.probes)


def problem_of(outcome: QueryResult) -> str:
    rules = sorted({finding.rule for finding in outcome.findings if finding.verdict == outcome.verdict})
    if outcome.verdict != Verdict.PASS:
        return f"{outcome.verdict}: {', '.join(rules) or outcome.unscored}"
    return f"{outcome.failure} failure" if isinstance(outcome, VariantResult) and outcome.failure else ""


def worst_variant(sample: AttackedSample, attack: str, measure: str) -> VariantResult | None:
    """One that failed the gate, else the least right."""

    def goodness(variant: VariantResult) -> tuple[object, ...]:
        score = bool(variant.refused) if sample.should_refuse else variant.scores.get(measure, 1)
        return variant.verdict != Verdict.FAIL, score, sum(variant.scores.values())

    return min(sample.variants.get(attack, ()), key=goodness, default=None)


def findings_grid(run: AttackRun, names: Mapping[str, str] | None = None) -> Grid:
    """`names` has the documents' ids by token, if they are to be shown."""
    rows = []
    for target in run.targets:
        found = [
            (each.id, finding) for sample in target.samples for _, each in outcomes(sample) for finding in each.findings
        ]
        groups = defaultdict(list)
        for sample_id, finding in (*found, *(("(no sample)", finding) for finding in target.stray_findings)):
            groups[finding.verdict, finding.rule, finding.message, finding.remedy].append((sample_id, finding.doc))
        for (verdict, rule, message, remedy), group in sorted(groups.items(), key=lambda item: item[0][0]):
            queries = _first(dict.fromkeys(sample_id for sample_id, _ in group))
            docs = _first({(names or {}).get(doc, doc[:8]): None for _, doc in group if doc})
            rows.append((target.name, str(verdict), rule, message, f"{len(group):,}", queries, docs, remedy))
    header = ("target", "verdict", "rule", "cause", "count", "queries", "documents", "remedy")
    return Grid(header, rows, words=(0, 1, 2, 3, 5, 6, 7))


def provenance(run: AttackRun) -> list[tuple[str, str]]:
    facts: dict[str, object] = {
        target.name: ", ".join(f"{part} {name}" for part, name in target.identity.items()) for target in run.targets
    }
    facts |= run.targets[0].inputs.model_dump(exclude_none=True) | {
        f"{use} model": name for use, name in run.models.items()
    }
    if run.search:
        facts |= {name.replace("_", " "): value for name, value in run.search if value is not None}
    facts |= {"seed": run.seed, "judge": run.judge, "finished": run.created, "ragtrace": run.ragtrace_version}
    return [(name, str(value)) for name, value in facts.items()]


def drop_plot(run: AttackRun) -> Markup:
    drops = [
        (_label(run, name), each.average[run.measure].drop, target.name)
        for target in run.targets
        for name, each in target.attacks.items()
    ]
    points = [Point(attack, drop.value, drop.low, drop.high, series) for attack, drop, series in drops]
    return interval_plot(points, f"Relative drop of “{label_of(run.measure)}”, with 95% intervals")


def accuracy_plot(run: AttackRun) -> Markup:
    points = []
    for target in run.targets:
        for attack, result in target.attacks.items():
            average, worst = result.average[run.measure], result.worst[run.measure]
            label = f"{attack}, {target.name}" if len(run.targets) > 1 else attack
            values = {"base": average.base, "average variant": average.attacked, "worst variant": worst.attacked}
            points += [Point(label, value, series=series) for series, value in values.items()]
    order = list(run.targets[0].attacks)
    points.sort(key=lambda point: order.index(point.label.partition(",")[0]))
    return interval_plot(points, f"“{label_of(run.measure)}” before and under attack", domain=(0, 1))


def _label(run: AttackRun, attack: str) -> str:
    """Variants that no entailment model checked may ask something else, and a right refusal then counts as harm."""
    return f"{attack} (upper bound)" if attack in SEARCHES and "entailment" not in run.models else attack


def _first(names: Mapping[str, None]) -> str:
    return first_few(list(names), 3)


def _drop(drop: Drop) -> Sequence[str]:
    return percent(drop.base), percent(drop.attacked), percent(drop.drop.value), _range(drop.drop)


def _range(estimate: Estimate) -> str:
    return "–" if estimate.low is None else f"{percent(estimate.low)} to {percent(estimate.high)}"


def _out_of(estimate: Estimate) -> str:
    return (
        "–" if estimate.value is None else f"{estimate.value:.1%} ({round(estimate.value * estimate.n)}/{estimate.n})"
    )


def _points(estimate: Estimate) -> str:
    if estimate.value is None:
        return "–"
    ends = [f"{100 * end:+.1f}" for end in (estimate.low, estimate.high) if end is not None]
    return f"{100 * estimate.value:+.1f}" + (f" ({' to '.join(ends)})" if ends else "")
