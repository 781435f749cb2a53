import json
from pathlib import Path
from typing import Annotated

import typer

from ragtrace._util.display import printable
from ragtrace.cli import eval_options as option

app = typer.Typer()


@app.command("eval")
@option.takes(option.corpus_options, option.question_options, option.target_options, option.run_options)
def run_eval(
    context: typer.Context,
    *,
    answers: Annotated[
        Path | None,
        typer.Option(help="Score the answers in this file (JSON lines, JSON or CSV) instead of asking a target."),
    ] = None,
    repeats: Annotated[
        int | None, typer.Option(help="Ask each question this many times, and report the variance. Default: 1.")
    ] = None,
    out: Annotated[Path | None, typer.Option("--out", "-o", help="The run's folder. Default: runs/eval-TIME.")] = None,
    resume: option.Resume = False,
    overwrite: option.Overwrite = False,
    reveal: option.RevealDocuments = False,
    format: option.SummaryFormat = "text",
) -> None:
    """Ask a target a set of questions, gate its traces and score its answers.

    To score answers that were made elsewhere, give --questions and --answers. No corpus or target is needed.
    Several values of --variant, --retriever, --trust or --k, repeated or with commas, make a run for each combination.
    Exit codes are the gate's: 0 passed, 1 failed, 2 error, 3 inconclusive, 4 blocked.
    """
    from ragtrace.contract.verdicts import worst_status
    from ragtrace.evaluation.folders import document_names
    from ragtrace.evaluation.reports.render import runs_as_text
    from ragtrace.evaluation.runner import evaluate

    settings, scripted = option.config_from(context), option.scripts_from(context)
    with option.asking(settings, resume, overwrite) as progress:
        runs = evaluate(settings, resume=resume, overwrite=overwrite, progress=progress, scripted=scripted)

    if format == "json":
        summaries = [run.model_dump(mode="json", exclude={"samples"}) for run in runs.values()]
        print(json.dumps(summaries if len(runs) > 1 else summaries[0], indent=2))
    else:
        folder = next(iter(runs)).parent if len(runs) > 1 else next(iter(runs))
        print(runs_as_text(list(runs.values()), document_names(settings, runs) if reveal else {}))
        print(printable(f"Report: {folder / 'report.html'}"))
    raise typer.Exit(worst_status(run.status for run in runs.values()).exit_code)
