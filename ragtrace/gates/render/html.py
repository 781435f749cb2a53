"""The report as one self-contained page."""

from collections.abc import Iterator

from ragtrace._util.pages import renderer
from ragtrace.gates.render.view import MAX_CAUSES, View, causes, covered, headline, notes, telling_metric_rows, totals
from ragtrace.gates.report import Report

_page = renderer("ragtrace.gates.render")


def render(report: Report, view: View) -> Iterator[str]:
    found = causes(report)
    yield _page(
        "gate.html",
        report=report,
        view=view,
        headline=headline(report),
        totals=totals(report),
        covered=covered(report),
        causes=found[:MAX_CAUSES],
        more_causes=len(found[MAX_CAUSES:]),
        metrics=telling_metric_rows(report),
        notes=notes(report),
    )
