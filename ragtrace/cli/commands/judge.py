import json
from pathlib import Path
from typing import Annotated, Literal

import typer

from ragtrace.cli.eval_options import Judge, SendProtectedText
from ragtrace.cli.progress import progress_display

app = typer.Typer()


@app.command("judge")
def run_judge(
    folders: Annotated[
        list[Path], typer.Argument(metavar="RUN...", help="A run's folder, or a folder that holds several runs.")
    ],
    judge: Judge = None,
    api_base: Annotated[str | None, typer.Option(help="The URL of a LiteLLM judge's server.")] = None,
    api_key_env: Annotated[str | None, typer.Option(help="The environment variable that holds its API key.")] = None,
    timeout: Annotated[float | None, typer.Option(help="The most seconds that one call may take. Default: 60.")] = None,
    retries: Annotated[
        int | None, typer.Option(help="How often to try again after a time-out, 408, 429 or 5xx. Default: 2.")
    ] = None,
    concurrency: Annotated[int, typer.Option(min=1, help="How many answers to grade at once.")] = 1,
    send_protected_text: SendProtectedText = False,
    format: Annotated[
        Literal["text", "json"], typer.Option(help="json prints this judge's result for each run.")
    ] = "text",
) -> None:
    """Grade the saved answers of runs again, and report how far the judges agree.

    Each run keeps its own scores. The exit code is the one that the runs would have by this judge.
    """
    from ragtrace.contract.verdicts import worst_status
    from ragtrace.evaluation.config import judge_settings
    from ragtrace.evaluation.rejudge import rejudge
    from ragtrace.evaluation.reports.render import regradings_as_text

    model = judge_settings(judge, api_base=api_base, api_key_env=api_key_env, timeout=timeout, retries=retries)
    with progress_display() as progress:
        runs = rejudge(
            folders, model, send_protected_text=send_protected_text, concurrency=concurrency, progress=progress
        )
    if format == "json":
        print(json.dumps({str(at): run.opinions[-1].model_dump(mode="json") for at, run in runs.items()}, indent=2))
    else:
        print(regradings_as_text(list(runs.values())), end="")
    raise typer.Exit(worst_status(run.opinions[-1].status for run in runs.values()).exit_code)
