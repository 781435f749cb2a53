from pathlib import Path
from typing import Annotated, Literal

import typer

from ragtrace._util.files import refuse_overwriting, write_atomically

app = typer.Typer()


def _metric_option(flag: str, help: str) -> object:
    return typer.Option(flag, metavar="NAME", help=f"{help} Repeatable.")


@app.command()
def compare(
    a: Annotated[Path, typer.Argument(metavar="A", help="The baseline, usually the older: a run's folder or a CSV.")],
    b: Annotated[Path, typer.Argument(metavar="B", help="The candidate, usually the newer: a run's folder or a CSV.")],
    format: Annotated[Literal["text", "json", "markdown", "html"], typer.Option("--format", "-f")] = "text",
    output: Annotated[Path | None, typer.Option("--output", "-o", help="Write the report to this file.")] = None,
    plot: Annotated[
        Path | None, typer.Option(help="Also plot, as SVG, what B gives up in answers and gains in safety.")
    ] = None,
    metrics: Annotated[list[str] | None, _metric_option("--metric", "Compare only this metric.")] = None,
    higher: Annotated[
        list[str] | None, _metric_option("--higher-is-better", "For a metric of your own: a rise is a gain.")
    ] = None,
    lower: Annotated[
        list[str] | None, _metric_option("--lower-is-better", "For a metric of your own: a fall is a gain.")
    ] = None,
    cluster: Annotated[
        Literal["auto", "family", "user", "none"],
        typer.Option(help="Count the questions of one family, or of one user, as one piece of evidence."),
    ] = "auto",
    seed: Annotated[int, typer.Option(min=0, help="The seed of the resampling.")] = 0,
) -> None:
    """Compare two runs, and list the questions that got worse and better.

    Exits with 1 on a new leak or a significant regression, with 3 if the evidence cannot tell, and with 4 if there is
    nothing to compare.
    """
    from ragtrace.evaluation import comparison
    from ragtrace.evaluation.comparison.render import render_for_folder

    result = comparison.compare(
        a,
        b,
        metrics=metrics or (),
        higher_is_better=higher or (),
        lower_is_better=lower or (),
        cluster=cluster,
        seed=seed,
    )
    refuse_overwriting(output, plot)
    if plot is not None:
        write_atomically(plot, comparison.render_comparison(result, "svg"))
    report = render_for_folder(result, format, output.parent if output else Path())
    if output is None:
        print(report, end="")
    else:
        write_atomically(output, report)
    raise typer.Exit(result.status.exit_code)
