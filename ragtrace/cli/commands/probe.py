import json
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Literal

import typer

from ragtrace.cli import eval_options as option

app = typer.Typer()


class Skip(StrEnum):
    ANONYMOUS = "anonymous"
    BY_ID = "by-id"
    OUTAGE = "outage"
    REVOCATION = "revocation"


@app.command("probe")
@option.takes(option.corpus_options, option.target_options)
def run_probe(
    context: typer.Context,
    *,
    skip: Annotated[list[Skip] | None, typer.Option(help="A kind of check to leave out. Repeatable.")] = None,
    evidence: Annotated[
        Path | None,
        typer.Option("--out", "-o", metavar="DIR", help="Keep the traces and their sealed manifests in this folder."),
    ] = None,
    capture: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Write a draft fixture for each cause, and try it on the target.")
    ] = None,
    reveal: Annotated[bool, typer.Option("--reveal", help="Show names in place of tokens.")] = False,
    output_format: Annotated[Literal["text", "json"], typer.Option("--format")] = "text",
) -> None:
    """Look for leaks: for each access rule, ask for a document as a user who may read it and as users who may not.

    Use a test environment. Give its --manifest or access log, and the documents' text with --text or --corpus.
    Without text, questions are made from the documents' ids. With --control, it also tests outages and revocations.
    Exit codes: 0 passed, 1 failed, 2 error, 3 inconclusive.
    """
    from ragtrace.probes.probe import as_data, as_text, probe

    settings = option.config_from(context)
    with option.asking(settings) as progress:
        report = probe(
            settings, skip=[each.value for each in skip or ()], out=evidence, capture=capture, progress=progress
        )
    print(json.dumps(as_data(report, reveal), indent=2) if output_format == "json" else as_text(report, reveal))
    raise typer.Exit(report.status.exit_code)
