"""A comparison as text, JSON, Markdown, HTML or a plot."""

import json
import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Literal
from urllib.parse import quote

from markupsafe import Markup

from ragtrace._util.display import aligned, first_few, plural, printable
from ragtrace.evaluation.comparison.outcome import (
    COMPARISON_SCHEMA,
    Change,
    Comparison,
    MetricComparison,
    MovedQuestion,
)
from ragtrace.evaluation.metrics import MEASURES, format_number, format_score, format_value, is_percentage, label_of
from ragtrace.evaluation.reports.charts import Grid, MetricName, Point, interval_plot, render
from ragtrace.evaluation.reports.render import PAGE_FILE
from ragtrace.evaluation.runs import SCORES_FILE, SUMMARY_FILE

Format = Literal["text", "json", "markdown", "html"]

_TAX_TITLE = "Safety tax by question type"
_TAX_CAPTION = "B - A in percentage points, with 95% intervals that are not corrected for the number of rows."
_CHANGE_HEADER = ("n", "A", "B", "B - A", "95% interval", "worse/better")
_WAYS = {"worse": "got worse", "better": "got better", "changed": "changed, with no known better direction"}
_MOST_QUESTIONS = {"text": 20, "markdown": 50, "html": 1000}


@dataclass(frozen=True)
class QuestionList:
    """`way` is worse, better or changed. Each of `shown` has its moves: a metric, its value in A, and that in B."""

    way: str
    title: str
    shown: Sequence[tuple[MovedQuestion, Sequence[tuple[MetricName, str, str]]]]
    left_out: int


def render_comparison(comparison: Comparison, format: Format | Literal["svg"] = "text") -> str:
    """`svg` is the plot of the safety tax, under the verdict. Links start in the current folder."""
    return render_for_folder(comparison, format, Path())


def render_for_folder(comparison: Comparison, format: Format | Literal["svg"], folder: Path) -> str:
    """For a file in `folder`, from which its links have to lead."""
    if format == "json":
        return json.dumps({"schema": COMPARISON_SCHEMA, **asdict(comparison)}, indent=2, allow_nan=False) + "\n"
    if format == "svg":
        return str(
            _plot(comparison, [_headline(comparison), *comparison.reasons, *_warnings(comparison), _TAX_CAPTION])
        )
    reports = _reports(comparison)
    if format == "text":
        return "".join(printable(line) + "\n" for line in _text(comparison, reports))
    addresses = {side: quote(os.fsencode(os.path.relpath(file, folder))) for side, file in reports.items()}

    def links(sample_id: str) -> dict[str, str]:
        anchor, sides = quote(sample_id, errors="replace"), "B" if sample_id in comparison.unpaired.only_b else "AB"
        return {side: f"./{address}#sample-{anchor}" for side, address in addresses.items() if side in sides}

    template = {"markdown": "comparison.md", "html": "comparison.html"}[format]
    return render(template, links=links, **page_context(comparison, most=_MOST_QUESTIONS[format]))


def page_context(comparison: Comparison, metric: str = "", most: int = _MOST_QUESTIONS["html"]) -> dict[str, object]:
    """With `metric`, only the questions in which it moved are listed."""
    return {
        "comparison": comparison,
        "scope": _scope(comparison),
        "metrics": _metrics_grid(comparison),
        "unmoved": {name for name, each in comparison.metrics.items() if not (each.a_higher or each.b_higher)},
        "no_data": _without_data(comparison),
        "lists": _question_lists(comparison, most, metric),
        "listed": {name for way in _WAYS for each in getattr(comparison.questions, way) for name in each.metrics},
        "tax": _tax_grid(comparison),
        "tax_title": _TAX_TITLE,
        "tax_caption": _TAX_CAPTION,
        "plot": _plot(comparison),
    }


def _text(comparison: Comparison, reports: dict[str, Path]) -> Iterator[str]:
    yield from (_headline(comparison), _scope(comparison))
    yield from (f"  - {reason}" for reason in comparison.reasons)
    yield from _warnings(comparison)
    if (metrics := _metrics_grid(comparison)).rows:
        yield from ("", *metrics.aligned())
    if no_data := _without_data(comparison):
        yield from ("", f"With no data to compare: {', '.join(no_data)}.")
    lists = _question_lists(comparison, _MOST_QUESTIONS["text"])
    for each in lists:
        rows = [(f"  {question.id}", _summary(question, moves)) for question, moves in each.shown]
        yield from ("", f"{each.title}:", *aligned(rows).split("\n"))
        if each.left_out:
            yield f"  and {each.left_out:,} more, which --format json lists"
    if lists and reports:
        yield from ("", *(f"Each question in {side}: {file}#sample-ID" for side, file in reports.items()))
    if comparison.safety_tax:
        yield from ("", f"{_TAX_TITLE}: {_TAX_CAPTION}", *_tax_grid(comparison).aligned())
    if comparison.judges:
        yield from ("", *comparison.judges)
    if comparison.notes:
        yield from ("", *(f"note: {note}" for note in comparison.notes))


def _summary(question: MovedQuestion, moves: Sequence[tuple[str, str, str]]) -> str:
    return first_few([*filter(None, [question.gate]), *(f"{name} {a} -> {b}" for name, a, b in moves)], 3)


def _headline(comparison: Comparison) -> str:
    return f"{comparison.status.upper()}: {comparison.b} (B) against {comparison.a} (A)"


def _warnings(comparison: Comparison) -> list[str]:
    return [f"warning: {warning}" for warning in comparison.warnings]


def _scope(comparison: Comparison) -> str:
    by = comparison.clustered_by
    clustering = f"in {comparison.clusters:,} clusters by {by}" if by else "not clustered"
    return f"Paired samples: {comparison.paired:,}, {clustering}. Seed {comparison.seed}."


def _reports(comparison: Comparison) -> dict[str, Path]:
    """The page of each side that has one."""
    sides = {"A": Path(comparison.a), "B": Path(comparison.b)}
    folders = {side: path.parent if path.name in (SUMMARY_FILE, SCORES_FILE) else path for side, path in sides.items()}
    return {side: folder / PAGE_FILE for side, folder in folders.items() if os.path.isfile(folder / PAGE_FILE)}


def _question_lists(comparison: Comparison, most: int, metric: str = "") -> list[QuestionList]:
    def score(name: str, value: float) -> str:
        if comparison.metrics[name].p_mcnemar is not None and name not in MEASURES:
            return "yes" if value else "no"
        return format_score(name, value) if _is_on_its_scale(name, comparison.metrics[name]) else format_number(value)

    lists = []
    for way, words in _WAYS.items():
        questions = [each for each in getattr(comparison.questions, way) if not metric or metric in each.metrics]
        shown = [
            (each, [(MetricName(name), score(name, it.a), score(name, it.b)) for name, it in each.metrics.items()])
            for each in questions[:most]
        ]
        if shown:
            title = f"{plural(len(questions), 'question')} {words}"
            lists.append(QuestionList(way, title, shown, len(questions) - len(shown)))
    return lists


def _without_data(comparison: Comparison) -> list[MetricName]:
    return [MetricName(name) for name, metric in comparison.metrics.items() if not metric.n]


def _metrics_grid(comparison: Comparison) -> Grid:
    header = ("metric", *_CHANGE_HEADER, "p", "Holm p", "verdict")
    rows = [
        (MetricName(name), *_change_cells(name, each, each), _p(each.p), _p(each.p_adjusted), str(each.verdict))
        for name, each in comparison.metrics.items()
        if each.n
    ]
    return Grid(header, rows, words=(0, len(header) - 1))


def _tax_grid(comparison: Comparison) -> Grid:
    rows = [
        ("" if position else kind, MetricName(name), *_change_cells(name, change, comparison.metrics[name]))
        for kind, changes in comparison.safety_tax.items()
        for position, (name, change) in enumerate(changes.items())
    ]
    return Grid(("type", "metric", *_CHANGE_HEADER), rows, words=(0, 1), grouped=True)


def _plot(comparison: Comparison, captions: Sequence[str] = ()) -> Markup:
    legend = {
        name: f"{label_of(name)} ({metric.better} is better)" if metric.better else name
        for name, metric in comparison.metrics.items()
    }
    points = [
        Point(kind, change.diff, change.low, change.high, series=legend[name])
        for kind, changes in comparison.safety_tax.items()
        for name, change in changes.items()
    ]
    return interval_plot(points, f"{_TAX_TITLE}: B - A", captions=captions)


def _change_cells(name: str, change: Change, metric: MetricComparison) -> tuple[str, ...]:
    shown = _formatter(name, metric)

    def signed(value: float | None) -> str:
        return ("+" if value is not None and value > 0 else "") + shown(value)

    fell, rose = change.a_higher, change.b_higher
    moved = {"higher": f"{fell}/{rose}", "lower": f"{rose}/{fell}", None: f"{fell} down/{rose} up"}[metric.better]
    interval = "–" if change.low is None else f"{signed(change.low)} to {signed(change.high)}"
    return f"{change.n:,}", shown(change.a), shown(change.b), signed(change.diff), interval, moved


def _formatter(name: str, metric: MetricComparison) -> Callable[[float | None], str]:
    if metric.p_mcnemar is not None and name not in MEASURES:
        return lambda value: "–" if value is None else f"{value:.1%}"
    return (lambda value: format_value(name, value)) if _is_on_its_scale(name, metric) else format_number


def _is_on_its_scale(name: str, metric: MetricComparison) -> bool:
    """A user's table may have a column such as token_f1 that runs to 100."""
    return not is_percentage(name) or all(0 <= (mean or 0) <= 1 for mean in (metric.a, metric.b))


def _p(value: float | None) -> str:
    return "–" if value is None else f"{value:.1e}" if value < 0.0001 else f"{value:#.3g}"
