"""Runs, comparisons and attacks, in the templates of their own reports."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Annotated, Literal

from fastapi import APIRouter, Depends, Query, Request, Response
from fastapi.responses import RedirectResponse

from ragtrace.console.guard import FILTERS_POLICY
from ragtrace.console.pages import ExplainingRoute, page_maker, url
from ragtrace.console.routes import Console, api_router
from ragtrace.console.subjects import FilterError
from ragtrace.contract.errors import RagtraceError
from ragtrace.contract.verdicts import Status
from ragtrace.evaluation.attacks.summary import AttackRun
from ragtrace.evaluation.catalog import Catalog, catalog
from ragtrace.evaluation.comparison import Comparison
from ragtrace.evaluation.comparison.render import page_context
from ragtrace.evaluation.metrics import METRICS, format_score, format_value
from ragtrace.evaluation.reports import view
from ragtrace.evaluation.reports.charts import MetricName
from ragtrace.evaluation.reports.samples import SampleRow, sample_row, sample_table
from ragtrace.evaluation.runs import Run
from ragtrace.evaluation.sample_filters import ANY_FAULT, PAGE_SIZE, SampleFilters

_page = page_maker(
    "ragtrace.evaluation.reports",
    "ragtrace.evaluation.attacks",
    METRICS=METRICS,
    format_value=format_value,
    format_score=format_score,
    zip=zip,
)


class Evaluations:
    """The console's section for the runs that lie under `paths`."""

    path = "/evaluations"
    label = "Evaluations"

    def __init__(self, paths: Sequence[str | Path]) -> None:
        self._paths = paths

    def has_content(self) -> bool:
        return bool(catalog(self._paths))

    def routers(self, console: Console) -> list[APIRouter]:
        return [_page_routes(self._paths, console), _api_routes(self._paths)]


@dataclass(frozen=True)
class RunEntry:
    name: str
    kind: Literal["eval", "attack"]
    status: Status
    created: str


@dataclass(frozen=True)
class RunList:
    """`unreadable` says what is wrong with each folder that holds no finished run."""

    runs: list[RunEntry]
    unreadable: dict[str, str]


def _api_routes(paths: Sequence[str | Path]) -> APIRouter:
    router = api_router()

    @router.get("/evaluations")
    def get_evaluations() -> RunList:
        found = catalog(paths)
        entries = [RunEntry(run.name, "eval", run.status, run.created) for run in found.runs.values()]
        entries += [RunEntry(run.name, "attack", run.status, run.created) for run in found.attacks.values()]
        return RunList(entries, found.unreadable)

    @router.get("/evaluations/run")
    def get_run(name: str) -> Run:
        return catalog(paths).run(name)

    @router.get("/evaluations/attack")
    def get_attack(name: str) -> AttackRun:
        return catalog(paths).attack(name)

    @router.get("/evaluations/comparison")
    def get_comparison(a: str, b: str) -> Comparison:
        """The candidate `b` against the baseline `a`."""
        return catalog(paths).comparison(a, b)

    return router


@dataclass(frozen=True)
class ComparisonLinks:
    """What a comparison's page has on a server. `questions` are the texts by id, and `metric` narrows their list."""

    a: str
    b: str
    metric: MetricName
    questions: Mapping[str, str]

    def sample(self, sample_id: str) -> str:
        return url("/evaluations/sample", run=self.b, id=sample_id)

    def only(self, metric: str = "") -> str:
        return url("/evaluations/comparison", a=self.a, b=self.b, metric=metric)


def _page_routes(paths: Sequence[str | Path], console: Console) -> APIRouter:
    router = APIRouter(prefix="/evaluations", route_class=ExplainingRoute, include_in_schema=False)

    def users_by_trace(trace_ids: Iterable[str | None]) -> dict[str, str]:
        """Of those that the console has judged."""
        index = console.source.index
        return {row.trace_id: row.user for row in index.of_traces(filter(None, trace_ids))} if index else {}

    def of_samples(run: Run | AttackRun) -> dict[str, object]:
        def link(row: SampleRow) -> str | None:
            if isinstance(run, Run):
                return url("/evaluations/sample", run=run.name, id=row.id)
            return f"/requests/{row.trace_id}" if users_by_trace([row.trace_id]) else None

        return {"run": run, "sample_link": link, "browse": _browser(run.name), "show": console.view}

    @router.get("")
    def side_by_side(request: Request, run: Annotated[list[str] | None, Query()] = None) -> Response:
        found = catalog(paths)
        runs = found.chosen(run or ())
        pair = found.default_pair(runs)
        tax = _safety_tax(found, *pair) if len(runs) == 2 else None
        views = {"view": view, "attack_view": _attack_view() if found.attacks else None}
        return _page(request, "evaluations.html", found=found, runs=runs, pair=pair, tax=tax, **views)

    @router.get("/run")
    def one_run(request: Request, name: str) -> Response:
        run = catalog(paths).run(name)
        return _page(request, "run.html", view=view, samples=sample_table(run), **of_samples(run))

    @router.get("/attack")
    def attack(request: Request, name: str) -> Response:
        run = catalog(paths).attack(name)
        return _page(request, "attack.html", view=_attack_view(), samples=sample_table(run), **of_samples(run))

    @router.get("/samples")
    def samples(
        request: Request,
        name: str,
        filters: Annotated[SampleFilters, Depends()],
        number: Annotated[int, Query(alias="page", ge=1)] = 1,
    ) -> Response:
        run, browse, typed = catalog(paths).run_of_any_kind(name), _browser(name), asdict(filters)
        table = sample_table(run)
        try:
            rows, error = filters.apply(table), None
        except FilterError as mistake:
            rows, error = [], str(mistake)
        last = max(1, -(-len(rows) // PAGE_SIZE))
        # An address is shared, so it is rid of the fields that the form sent empty.
        if number > last or "" in request.query_params.values():
            return RedirectResponse(browse(**typed, page=min(number, last) > 1 and min(number, last)), 303)

        def sorting(metric: str) -> tuple[str, str | None]:
            return browse(**asdict(filters.sorted_by(metric))), filters.direction(metric)

        response = _page(
            request,
            "samples.html",
            400 if error else 200,
            samples=table,
            filters=typed,
            error=error,
            marks={ANY_FAULT: "anything wrong"} | {each.id: f"{each.label} ({n:,})" for each, n in table.mark_counts()},
            metrics={str(each): each.label for each in table.metrics},
            rows=rows[(number - 1) * PAGE_SIZE : number * PAGE_SIZE],
            columns=filters.columns(table),
            sorting=sorting,
            total=len(rows),
            number=number,
            last=last,
            **of_samples(run),
        )
        response.headers["Content-Security-Policy"] = FILTERS_POLICY
        return response

    @router.get("/sample")
    def sample(request: Request, run: str, id: str) -> Response:
        found = catalog(paths)
        samples = found.sample(run, id)
        own, scores = samples[run], [each.scores for each in samples.values()]
        return _page(
            request,
            "sample.html",
            run=run,
            samples=samples,
            row=sample_row(own),
            # A family is often named after its document.
            family=console.source.mask(own.family or ""),
            repeats=[sample_row(each) for each in found.run(run).samples if each.question_id == own.question_id],
            metrics=[MetricName(name) for name in METRICS if any(each.get(name) is not None for each in scores)],
            users=users_by_trace(each.trace_id for each in samples.values()),
            show=console.view,
        )

    @router.get("/comparison")
    def comparison(request: Request, a: str, b: str, metric: str = "") -> Response:
        found = catalog(paths)
        compared = found.comparison(a, b)
        if metric and metric not in compared.metrics:
            raise FilterError("These runs were not compared on that metric.")
        server = ComparisonLinks(a, b, MetricName(metric), {each.id: each.question for each in found.run(b).samples})
        return _page(request, "comparison.html", server=server, **page_context(compared, metric))

    return router


def _browser(name: str) -> Callable[..., str]:
    """Makes addresses of a run's list of samples, from filters."""
    return partial(url, "/evaluations/samples", name=name)


def _attack_view() -> ModuleType:
    """Late, since it brings the pipeline, which would delay the console's first page."""
    from ragtrace.evaluation.attacks import report

    return report


def _safety_tax(found: Catalog, a: str, b: str) -> dict[str, object] | str:
    """Or why the two cannot be compared, which is no reason to withhold the rest of the page."""
    try:
        return page_context(found.comparison(a, b))
    except RagtraceError as error:
        return str(error)
