import sys
from pathlib import Path
from typing import Annotated

import typer

from ragtrace._util.keys import load_keys
from ragtrace.cli.options import KeyFiles
from ragtrace.cli.progress import phase_bars
from ragtrace.cli.stopping import catch_stop_signals

app = typer.Typer()


@app.command()
def sync(
    config: Annotated[
        Path, typer.Argument(metavar="CONFIG", help="A YAML file that names the access log and its sources.")
    ],
    once: Annotated[bool, typer.Option("--once", help="Read once and exit, with 2 if the read fails.")] = False,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Read once and print what would change. Nothing is written.")
    ] = False,
    accept_shrink: Annotated[
        bool,
        typer.Option(
            "--accept-shrink",
            help="Accept the first read, even if a source lists far less than before or its fingerprints are lost.",
        ),
    ] = False,
    key_file: KeyFiles = None,
) -> None:
    """Keep an access log up to date with your permissions.

    Reads SQL databases, SharePoint, OneDrive, Google Drive or OpenFGA at every interval, until you stop it.
    """
    from ragtrace.access.sync import Sync
    from ragtrace.access.sync.repeating import repeating, report

    with phase_bars() as progress, Sync(config, load_keys(key_file), dry_run=dry_run, progress=progress) as opened:
        if once or dry_run:
            outcome = opened.run_once(accept_shrink=accept_shrink)
            sys.stdout.writelines(f"{line}\n" for line in (outcome.difference() if dry_run else ()))
            report(opened.log_path, outcome, written=not dry_run)
        else:
            wait_for_stop = catch_stop_signals()
            with repeating(opened, accept_shrink):
                wait_for_stop()
