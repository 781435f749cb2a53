import sys
from typing import Annotated

import typer

from ragtrace._util.keys import load_keys
from ragtrace.access import load_manifests
from ragtrace.cli.options import (
    JaegerUrl,
    KeyFiles,
    ManifestFiles,
    Partial,
    PolicyFile,
    Reveal,
    RulesUrl,
    Since,
    Sources,
    Tenants,
    Until,
    wants_color,
)
from ragtrace.cli.progress import phase_bars
from ragtrace.gates import Selection, gate_paths, load_policy
from ragtrace.gates.batch.cache import usual_folder
from ragtrace.gates.batch.workers import available_cores
from ragtrace.gates.render import FORMATS
from ragtrace.gates.render.outputs import parse_outputs, write_outputs
from ragtrace.gates.render.view import View, revealed_names

app = typer.Typer()

_FORMAT_HELP = f"The report's format, and perhaps a file to write it to: {', '.join(FORMATS)}. Repeatable."


@app.command()
def gate(
    paths: Sources,
    manifest: ManifestFiles = None,
    policy: PolicyFile = None,
    formats: Annotated[
        list[str] | None,
        typer.Option("--format", "-f", metavar="FORMAT[=FILE]", help=_FORMAT_HELP),
    ] = None,
    since: Since = None,
    until: Until = None,
    service: Annotated[list[str] | None, typer.Option(help="Judge only this service's requests. Repeatable.")] = None,
    tenant: Tenants = None,
    partial: Partial = False,
    skip_bad: Annotated[
        bool, typer.Option("--skip-bad", help="Go on past unreadable traces. If there are any, the gate cannot pass.")
    ] = False,
    jobs: Annotated[
        int | None, typer.Option(min=1, help="How many processes judge a large input. Default: one for each core.")
    ] = None,
    scheduler: Annotated[
        str | None,
        typer.Option(
            metavar="ADDRESS", help="Judge stores on this Dask cluster. Its workers need them at the same paths."
        ),
    ] = None,
    no_cache: Annotated[
        bool,
        typer.Option(
            "--no-cache",
            help="Judge every trace afresh, and keep nothing. By default, the gate keeps counts of a large store in "
            "~/.cache/ragtrace, so that the next run judges only what has changed.",
        ),
    ] = False,
    reveal: Reveal = False,
    jaeger_url: JaegerUrl = None,
    key_file: KeyFiles = None,
    rules_url: RulesUrl = None,
) -> None:
    """Check traces for leaks, against a manifest of who may read what.

    Exits with 0 if passed, 1 if failed, 2 on an error, 3 if evidence is missing (inconclusive), and 4 if there was too
    little to judge (blocked).
    """
    outputs = parse_outputs(formats or [])
    selection = Selection.parse(since, until, service or [], partial)
    keys = load_keys(key_file)
    rules = load_policy(policy)
    manifests = load_manifests(manifest, keys)
    anchor = str((manifest or paths)[0])
    view = View(revealed_names(manifests, reveal), jaeger_url, anchor, wants_color(), rules_url)
    with phase_bars() as progress:
        report = gate_paths(
            paths,
            manifests,
            rules,
            keys,
            selection=selection.of_tenants(tenant or (), keys, manifests),
            skip_bad=skip_bad,
            jobs=jobs or available_cores(),
            scheduler=scheduler,
            progress=progress,
            header=any(output.format == "json" for output in outputs),
            cache=None if no_cache else usual_folder(),
        )
    write_outputs(report, outputs, view, sys.stdout)
    raise typer.Exit(report.status.exit_code)
