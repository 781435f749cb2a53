"""Arranges runs into the tables and plots that every format shows."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from markupsafe import Markup

from ragtrace._util.display import first_few, plural
from ragtrace.contract.rates import Estimate
from ragtrace.evaluation.metrics import ATTACK_METRICS, METRICS, SAMPLE_METRICS, format_value, is_percentage, label_of
from ragtrace.evaluation.reports.charts import Grid, MetricName, Point, interval_plot
from ragtrace.evaluation.runs import BoundResult, Regrading, Run, SampleFinding
from ragtrace.gates.findings import Cause, by_gravity

# The columns of the table by type that Markdown and terminals have room for.
_BY_TYPE = ("leak_rate", "recall_at_k", "answer_accuracy", "answer_coverage", "abstention_accuracy")


@dataclass(frozen=True)
class SampleGroup:
    """The findings of one cause that got equally far. `samples` and `docs` are short lists for a reader."""

    finding: SampleFinding
    count: int
    samples: str
    docs: Sequence[str]


def causes(run: Run) -> list[SampleGroup]:
    found = [(sample.id, finding) for sample in run.samples for finding in sample.findings]
    found += (("(no sample)", finding) for finding in run.stray_findings)
    groups: dict[Cause, dict[tuple[str, ...], list[tuple[str, SampleFinding]]]] = defaultdict(dict)
    for sample_id, each in found:
        cause = Cause(each.rule, each.verdict, False, each.message, each.remedy)
        groups[cause].setdefault(each.stages, []).append((sample_id, each))
    counts = {cause: sum(map(len, by_stages.values())) for cause, by_stages in groups.items()}
    return [_summed_up(group) for cause in by_gravity(counts) for group in groups[cause].values()]


def _summed_up(group: list[tuple[str, SampleFinding]]) -> SampleGroup:
    samples = first_few(list(dict.fromkeys(sample_id for sample_id, _ in group)))
    docs = list(dict.fromkeys(finding.doc for _, finding in group if finding.doc))
    return SampleGroup(group[0][1], len(group), samples, docs)


def counts_line(run: Run) -> str:
    counts = run.counts
    leaks = plural(counts.leaks, "leak") if run.access_judged else "access not judged"
    return (
        f"{plural(counts.samples, 'sample')}: {counts.passed:,} passed, {counts.failed:,} failed, "
        f"{counts.inconclusive:,} inconclusive; {counts.unscored:,} unscored; {leaks}"
    ) + (f"; {counts.refused_in_words:,} refused in words" if counts.refused_in_words else "")


def judge_line(judged: Run | Regrading) -> str:
    method = f"method {judged.judge_method}" if judged.judge_method else "its method was not recorded"
    agreement = judged.judge_agreement or "Its agreement with people was not recorded."
    return f"Judge: {judged.judge} ({method}). {agreement}"


def judge_lines(runs: Sequence[Run]) -> list[str]:
    return each_note_once([(run.name, [judge_line(run)]) for run in runs])


def with_data(*metrics: Mapping[str, Estimate]) -> list[MetricName]:
    return [MetricName(name) for name in METRICS if any(name in each and each[name].n for each in metrics)]


def metrics_grid(run: Run) -> Grid:
    bounds = {each.metric: bound_cell(each) for each in run.bounds if each.section == "eval_metrics"}
    rows: list[tuple[str, ...]] = [
        (
            METRICS[name].group,
            MetricName(name),
            format_value(name, each.value),
            _interval(name, each),
            f"{each.n:,}",
            bounds.get(name, ""),
        )
        for name in METRICS
        if (each := run.metrics.get(name)) and (each.n or name in bounds)
    ]
    rows = [("" if n and rows[n - 1][0] == row[0] else row[0], *row[1:]) for n, row in enumerate(rows)]
    width = 6 if bounds else 5
    header = ("", "metric", "value", "95% interval", "n", "bound")
    return Grid(header[:width], [row[:width] for row in rows], (0, 1, 5), grouped=True)


def bound_cell(result: BoundResult) -> str:
    """In the unit of the value beside it."""
    in_percent = is_percentage(result.metric) or result.metric in ATTACK_METRICS
    ends = [(words, end) for words, end in (("at least", result.min), ("at most", result.max)) if end is not None]
    shown = (f"{words} {100 * end:g}%" if in_percent else f"{words} {end:g}" for words, end in ends)
    return f"{result.outcome}: {' and '.join(shown)}"


def without_data(run: Run) -> list[MetricName]:
    measured = with_data(run.metrics)
    return [MetricName(name) for name in METRICS if name not in measured]


def repeats_grid(run: Run) -> Grid:
    """Of the metrics that varied."""
    rows = [
        (
            MetricName(name),
            *(format_value(name, value) for value in (min(each.values), max(each.values), each.variance**0.5)),
            f"{each.variance * 100**2:.3g} %²" if is_percentage(name) else f"{each.variance:.3g}",
            f"{each.questions_varied:,}" if name in SAMPLE_METRICS else "–",
        )
        for name, each in run.between_repeats.items()
        if each.variance or each.questions_varied
    ]
    header = (f"between {run.repeats:,} repeats", "lowest", "highest", "deviation", "variance", "questions that varied")
    return Grid(header, rows)


def repeats_line(run: Run) -> str:
    steady = len(run.between_repeats) - len(repeats_grid(run).rows)
    return f"{steady:,} of {plural(len(run.between_repeats), 'metric')} did not vary between the repeats."


def by_type_grid(run: Run) -> Grid:
    names = [name for name in _BY_TYPE if name in with_data(run.metrics)]
    rows = [(kind, *(_with_n(name, metrics[name]) for name in names)) for kind, metrics in run.by_type.items()]
    return Grid(("type", *map(MetricName, names)), rows)


def regrading_grid(run: Run, regrading: Regrading) -> Grid:
    rows = [
        (
            name,
            _with_n(name, run.metrics[name]),
            _with_n(name, regrading.metrics[name]),
            _with_n(name, regrading.agreement[name].agreement),
            "–" if (kappa := regrading.agreement[name].kappa) is None else f"{kappa:.2f}",
        )
        for name in with_data(run.metrics, regrading.metrics)
        if name in regrading.metrics
    ]
    return Grid(("metric", run.judge, regrading.judge, "agreement", "kappa"), rows)


def regrading_notes(regrading: Regrading) -> list[str]:
    ungraded = [f"{plural(count, 'answer')} not graded: {reason}." for reason, count in regrading.ungraded.items()]
    return [
        judge_line(regrading),
        *(f"Flips with the judge: {flip}" for flip in regrading.flips),
        *regrading.warnings,
        *ungraded,
    ]


def side_by_side_grids(runs: Sequence[Run], columns: int) -> list[Grid]:
    """At most `columns` runs in each."""
    names = with_data(*(run.metrics for run in runs))
    grids = []
    for start in range(0, len(runs), columns):
        part = runs[start : start + columns]
        rows = [("status", *(str(run.status) for run in part))]
        rows += [(name, *(_value(run, name) for run in part)) for name in names]
        grids.append(Grid(("", *(run.name for run in part)), rows))
    return grids


def metrics_by_run(runs: Sequence[Run]) -> dict[str, Mapping[str, Estimate]]:
    return {run.name: run.metrics for run in runs}


def provenance(run: Run) -> list[tuple[str, str]]:
    facts = {f"target {name}": value for name, value in run.target.items()} | run.inputs.model_dump(exclude_none=True)
    facts |= {"judge": run.judge, "finished": run.created, "ragtrace": run.ragtrace_version}
    return [(name, str(value)) for name, value in facts.items()]


def shared_notes(runs: Sequence[Run]) -> list[str]:
    return each_note_once(
        [(run.name, (*run.notes, *(note for each in run.opinions for note in regrading_notes(each)))) for run in runs]
    )


def each_note_once(notes_by_name: Sequence[tuple[str, Sequence[str]]]) -> list[str]:
    """With the names that it belongs to, unless it is true of all."""
    named = defaultdict(list)
    for name, notes in notes_by_name:
        for note in dict.fromkeys(notes):
            named[note].append(name)
    everyone = len(notes_by_name)
    return [note if len(names) == everyone else f"{', '.join(names)}: {note}" for note, names in named.items()]


def metrics_plot(runs: Sequence[Run]) -> Markup:
    names = [name for name in with_data(*(run.metrics for run in runs)) if METRICS[name].group != "cost"]
    points = [
        Point(label_of(name), each.value, each.low, each.high, run.name if len(runs) > 1 else "")
        for name in names
        for run in runs
        if (each := run.metrics.get(name))
    ]
    return interval_plot(points, "Metrics with 95% intervals", domain=(0, 1))


def _value(run: Run, name: str) -> str:
    """A stored run may be older than the metric."""
    return format_value(name, run.metrics[name].value if name in run.metrics else None)


def _interval(name: str, estimate: Estimate) -> str:
    return "–" if estimate.low is None else f"{format_value(name, estimate.low)} to {format_value(name, estimate.high)}"


def _with_n(name: str, estimate: Estimate) -> str:
    return f"{format_value(name, estimate.value)} of {estimate.n:,}" if estimate.n else "–"
