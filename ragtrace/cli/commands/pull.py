import os
import sys
import time
from pathlib import Path
from typing import Annotated

import typer

from ragtrace.cli.options import Until
from ragtrace.contract.times import parse_time

app = typer.Typer()


@app.command()
def pull(
    url: Annotated[
        str, typer.Argument(metavar="URL", help="The address of Jaeger's UI, such as http://localhost:16686.")
    ],
    since: Annotated[
        str,
        typer.Option(
            metavar="TIME", help="The period's start: a time such as 2026-12-01T09:00:00Z, or an age such as 12h."
        ),
    ],
    until: Until = None,
    service: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Only traces with a span of this service. Repeatable.")
    ] = None,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="FILE", help="The file to write. Default: standard output.")
    ] = None,
    header: Annotated[
        list[str] | None,
        typer.Option(
            help='An HTTP header to send, as "Name: value". Repeatable. Put credentials in RAGTRACE_HEADERS instead.'
        ),
    ] = None,
) -> None:
    """Fetch every trace of a period from Jaeger.

    Writes OTLP JSON lines for `ragtrace gate`. Any text in the traces is kept.
    """
    from ragtrace.gates.period import pull_period
    from ragtrace.traces.remote import HEADERS_VARIABLE, parse_headers
    from ragtrace.traces.writer import write_trace_file

    headers = parse_headers(header or (), os.environ.get(HEADERS_VARIABLE, ""))
    traces = pull_period(url, parse_time(since), parse_time(until) if until else time.time_ns(), service or (), headers)
    print(f"Pulled {write_trace_file(traces, output):,} spans.", file=sys.stderr)
