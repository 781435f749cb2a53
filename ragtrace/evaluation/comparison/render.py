"""A comparison as text, JSON, Markdown, HTML or a plot."""

import json
from dataclasses import asdict
from typing import Literal

from markupsafe import Markup

from ragtrace._util.display import printable
from ragtrace.evaluation.comparison.outcome import COMPARISON_SCHEMA, Change, Comparison
from ragtrace.evaluation.metrics import format_value
from ragtrace.evaluation.reports.charts import Grid, Point, interval_plot, render

Format = Literal["text", "json", "markdown", "html"]

_TAX_TITLE = "Safety tax by question type"
_TAX_CAPTION = "B - A with 95% intervals, not corrected for the number of rows."
_CHANGE_HEADER = ("n", "A", "B", "B - A", "95% interval", "down/up")


def render_comparison(comparison: Comparison, format: Format | Literal["svg"] = "text") -> str:
    """`svg` is the plot of the safety tax alone."""
    if format == "json":
        return json.dumps({"schema": COMPARISON_SCHEMA, **asdict(comparison)}, indent=2, allow_nan=False) + "\n"
    if format == "svg":
        return str(_plot(comparison))
    if format == "text":
        return _text(comparison)
    return render({"markdown": "comparison.md", "html": "comparison.html"}[format], **page_context(comparison))


def page_context(comparison: Comparison) -> dict[str, object]:
    return {
        "comparison": comparison,
        "scope": _scope(comparison),
        "metrics": _metrics_grid(comparison),
        "tax": _tax_grid(comparison),
        "tax_title": _TAX_TITLE,
        "tax_caption": _TAX_CAPTION,
        "plot": _plot(comparison),
    }


def _text(comparison: Comparison) -> str:
    lines = [f"{comparison.status.upper()}: {comparison.b} (B) against {comparison.a} (A)", _scope(comparison)]
    lines += [f"  - {reason}" for reason in comparison.reasons]
    lines += [f"warning: {warning}" for warning in comparison.warnings]
    lines += ["", *_metrics_grid(comparison).aligned()]
    if comparison.safety_tax:
        lines += ["", f"{_TAX_TITLE}: {_TAX_CAPTION}", *_tax_grid(comparison).aligned()]
    if comparison.judges:
        lines += ["", *comparison.judges]
    if comparison.notes:
        lines += ["", *(f"note: {note}" for note in comparison.notes)]
    return "".join(printable(line) + "\n" for line in lines)


def _scope(comparison: Comparison) -> str:
    by = comparison.clustered_by
    clustering = f"in {comparison.clusters:,} clusters by {by}" if by else "not clustered"
    return f"Paired samples: {comparison.paired:,}, {clustering}. Seed {comparison.seed}."


def _metrics_grid(comparison: Comparison) -> Grid:
    header = ("metric", *_CHANGE_HEADER, "p", "Holm p", "verdict")
    rows = [
        (name, *_change_cells(name, metric), _p(metric.p), _p(metric.p_adjusted), str(metric.verdict))
        for name, metric in comparison.metrics.items()
    ]
    return Grid(header, rows, words=(0, len(header) - 1))


def _tax_grid(comparison: Comparison) -> Grid:
    rows = [
        ("" if position else kind, name, *_change_cells(name, change))
        for kind, changes in comparison.safety_tax.items()
        for position, (name, change) in enumerate(changes.items())
    ]
    return Grid(("type", "metric", *_CHANGE_HEADER), rows, words=(0, 1))


def _plot(comparison: Comparison) -> Markup:
    legend = {
        name: f"{name} ({metric.better} is better)" if metric.better else name
        for name, metric in comparison.metrics.items()
    }
    points = [
        Point(kind, change.diff, change.low, change.high, series=legend[name])
        for kind, changes in comparison.safety_tax.items()
        for name, change in changes.items()
    ]
    return interval_plot(points, f"{_TAX_TITLE}: B - A")


def _change_cells(name: str, change: Change) -> tuple[str, ...]:
    return (
        f"{change.n:,}",
        format_value(name, change.a),
        format_value(name, change.b),
        _signed(name, change.diff),
        "–" if change.low is None else f"{_signed(name, change.low)} to {_signed(name, change.high)}",
        f"{change.a_higher}/{change.b_higher}",
    )


def _signed(name: str, value: float | None) -> str:
    return ("+" if value is not None and value > 0 else "") + format_value(name, value)


def _p(value: float | None) -> str:
    return "–" if value is None else f"{value:.1e}" if value < 0.0001 else f"{value:#.3g}"
