"""Options that several commands share."""

import os
import sys
from pathlib import Path
from typing import Annotated

import typer

Sources = Annotated[
    list[str], typer.Argument(metavar="PATH...", help="Trace files, folders, globs, stores, or - for standard input.")
]
ManifestFiles = Annotated[
    list[Path] | None,
    typer.Option(
        "--manifest", "-m", help="Who may read what: a manifest, an access log, a CSV table, or a folder. Repeatable."
    ),
]
PolicyFile = Annotated[
    Path | None,
    typer.Option(
        "--policy",
        "-p",
        metavar="FILE|NAME",
        help="A policy file, or a ready policy: pre-filter, ids-first, post-filter, no-check or release.",
    ),
]
KeyFiles = Annotated[
    list[Path] | None,
    typer.Option(
        "--key-file", metavar="FILE", help="A file with one key on each line, used beside RAGTRACE_KEY. Repeatable."
    ),
]
Reveal = Annotated[
    bool,
    typer.Option("--reveal", help="Show names in place of tokens. Needs the key, and a manifest that is not sealed."),
]
Since = Annotated[
    str | None,
    typer.Option(
        metavar="TIME", help="The period's start: a time such as 2026-12-01T09:00:00Z, or an age such as 12h."
    ),
]
Until = Annotated[
    str | None, typer.Option(metavar="TIME", help="The period's end, which is not included: a time or an age.")
]
Tenants = Annotated[
    list[str] | None,
    typer.Option(
        "--tenant",
        metavar="ID",
        help="Only this tenant's requests. Give a token, or a name if you hold the key. Repeatable.",
    ),
]
JaegerUrl = Annotated[
    str | None,
    typer.Option(
        metavar="URL", envvar="RAGTRACE_JAEGER_URL", help="The address of Jaeger's UI, to link to each trace."
    ),
]
RulesUrl = Annotated[
    str | None,
    typer.Option(
        metavar="URL",
        envvar="RAGTRACE_RULES_URL",
        help="The address of ragtrace's docs/rules.md, to link each finding to its rule.",
    ),
]
Partial = Annotated[
    bool,
    typer.Option(
        "--partial", help="Do not report absent requests as lost, because the traces are hand-picked or sampled."
    ),
]


def wants_color() -> bool:
    return sys.stdout.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"
