"""Runs as text, Markdown and HTML."""

from collections.abc import Iterator, Mapping, Sequence

from ragtrace._util.display import first_few, printable
from ragtrace.contract.verdicts import worst_status
from ragtrace.evaluation.reports import view
from ragtrace.evaluation.reports.charts import render
from ragtrace.evaluation.reports.samples import sample_table
from ragtrace.evaluation.runs import Run
from ragtrace.gates.render.view import View

PAGE_FILE = "report.html"
REPORT_FILES = ("report.md", PAGE_FILE)
PLOT_FILE = "metrics.svg"

_CAUSES = 6
_RUNS_ACROSS = 8


def run_documents(run: Run) -> dict[str, str]:
    return _documents("run", [run], run=run, samples=sample_table(run), show=View())


def side_by_side_documents(runs: Sequence[Run]) -> dict[str, str]:
    return _documents("side_by_side", runs, runs=runs)


def _documents(template: str, plotted: Sequence[Run], **context: object) -> dict[str, str]:
    pages = {
        name: render(name.replace("report", template), view=view, plot_file=PLOT_FILE, **context)
        for name in REPORT_FILES
    }
    return pages | {PLOT_FILE: str(view.metrics_plot(plotted))}


def runs_as_text(runs: Sequence[Run], names: Mapping[str, str]) -> str:
    """`names` has the documents' ids by token, if they are to be shown."""
    return _joined(_one(runs[0], names) if len(runs) == 1 else _several(runs, names))


def regradings_as_text(runs: Sequence[Run]) -> str:
    """The last regrading of each run."""
    return "\n".join(_joined(_regrading(run)) for run in runs)


def _one(run: Run, names: Mapping[str, str]) -> Iterator[str]:
    yield f"{run.status.upper()}: {view.counts_line(run)}"
    yield from (f"  - {reason}" for reason in run.reasons)
    yield from _causes(run, names)
    grids = [view.metrics_grid(run), view.repeats_grid(run), view.by_type_grid(run)]
    grids += (view.regrading_grid(run, each) for each in run.opinions)
    for grid in grids:
        if grid.rows and len(grid.header) > 1:
            yield from ("", *grid.aligned())
    if run.between_repeats:
        yield from ("", view.repeats_line(run))
    yield from ("", view.judge_line(run))
    yield from _notes(view.shared_notes([run]))


def _several(runs: Sequence[Run], names: Mapping[str, str]) -> Iterator[str]:
    status = worst_status(run.status for run in runs)
    yield f"{status.upper()}: {len(runs)} runs of {runs[0].counts.samples:,} samples each"
    yield from (f"  - {run.name}: {reason}" for run in runs for reason in run.reasons)
    for run in runs:
        yield from _causes(run, names, most=2, prefix=f"{run.name}: ")
    for grid in view.side_by_side_grids(runs, _RUNS_ACROSS):
        yield from ("", *grid.aligned())
    yield from ("", *view.judge_lines(runs))
    yield from _notes(view.shared_notes(runs))


def _regrading(run: Run) -> Iterator[str]:
    regrading = run.opinions[-1]
    yield f"{regrading.status.upper()}: {run.name} by {regrading.judge} ({run.status} by {run.judge})"
    yield from (f"  - {reason}" for reason in regrading.reasons)
    yield from ("", *view.regrading_grid(run, regrading).aligned())
    yield from _notes(view.regrading_notes(regrading))


def _causes(run: Run, names: Mapping[str, str], most: int = _CAUSES, prefix: str = "") -> Iterator[str]:
    causes = view.causes(run)
    for cause in causes[:most]:
        finding = cause.finding
        yield from ("", f"{prefix}{finding.verdict} [{finding.rule}] {finding.message} ({cause.count:,})")
        yield f"  samples:   {cause.samples}"
        if cause.docs:
            yield f"  documents: {first_few([names.get(doc, doc[:8]) for doc in cause.docs], 4)}"
        if finding.stages:
            yield f"  stages:    {', '.join(finding.stages)}"
        if finding.remedy:
            yield f"  remedy:    {finding.remedy}"
    if len(causes) > most:
        yield from ("", f"{prefix}{len(causes) - most:,} more in the report")


def _notes(notes: Sequence[str]) -> Iterator[str]:
    if notes:
        yield from ("", *(f"note: {note}" for note in notes))


def _joined(lines: Iterator[str]) -> str:
    return "".join(printable(line) + "\n" for line in lines)
