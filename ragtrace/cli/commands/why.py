import time
from pathlib import Path
from typing import Annotated

import typer

from ragtrace._util.display import printable
from ragtrace._util.keys import load_keys
from ragtrace.access.why import Question, explain
from ragtrace.cli.options import KeyFiles
from ragtrace.contract.times import parse_time

app = typer.Typer()


@app.command()
def why(
    user: Annotated[str, typer.Argument(metavar="USER", help="A user's id or token, or anonymous.")],
    document: Annotated[str, typer.Argument(metavar="DOC", help="A document's id, alias or token.")],
    manifest: Annotated[
        list[Path],
        typer.Option(
            "--manifest",
            "-m",
            help="Who may read what: a manifest, an access log, a CSV table, or a folder. Repeatable.",
        ),
    ],
    at: Annotated[
        str | None,
        typer.Option(metavar="TIME", help="When the request began: a time, or an age such as 12h. Default: now."),
    ] = None,
    tenant: Annotated[str | None, typer.Option(metavar="ID", help="The tenant that the request states.")] = None,
    group: Annotated[
        list[str] | None,
        typer.Option(
            metavar="ID",
            help="A group that the request states, for a manifest that lists no users. Repeatable; '' for none.",
        ),
    ] = None,
    link: Annotated[
        list[str] | None, typer.Option(metavar="ID", help="A sharing link that the request presents. Repeatable.")
    ] = None,
    confine: Annotated[
        bool,
        typer.Option(
            "--confine", help="Refuse documents of other tenants than --tenant, as the policy's confine_to_tenant does."
        ),
    ] = False,
    key_file: KeyFiles = None,
) -> None:
    """Explain whether a user may read a document.

    The answer is yes, no or unknown, with the entries that decide it. The exit code is 0 for all three.
    """
    groups = [name for name in group if name] if group else None
    question = Question(user, document, parse_time(at) if at else time.time_ns(), tenant, groups, link or (), confine)
    for line in explain(question, manifest, load_keys(key_file), is_now=at is None):
        print(printable(line))
