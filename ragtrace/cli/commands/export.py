import os
import sys
from enum import StrEnum
from pathlib import Path
from typing import Annotated, NoReturn

import typer

from ragtrace._util.display import printable
from ragtrace.cli.options import KeyFiles, ManifestFiles, PolicyFile, Sources
from ragtrace.contract.errors import RagtraceError
from ragtrace.contract.verdicts import Status

app = typer.Typer()


class Protocol(StrEnum):
    OTLP = "otlp"
    ZIPKIN = "zipkin"


@app.command()
def export(
    sources: Sources,
    output: Annotated[Path | None, typer.Option("--output", "-o", help="Write to this file.")] = None,
    scrub: Annotated[
        bool, typer.Option("--scrub", help="Remove text and names, as the collector does. Needs the key.")
    ] = False,
    to: Annotated[str | None, typer.Option(metavar="URL", help="Send them to this backend. Implies --scrub.")] = None,
    protocol: Annotated[Protocol | None, typer.Option(help="The protocol for --to. Default: otlp.")] = None,
    header: Annotated[
        list[str] | None,
        typer.Option(
            help='An HTTP header for --to, as "Name: value". Put credentials in RAGTRACE_HEADERS. Repeatable.'
        ),
    ] = None,
    retries: Annotated[int, typer.Option(min=0, max=100, help="How often to retry after a temporary failure.")] = 4,
    manifest: ManifestFiles = None,
    policy: PolicyFile = None,
    key_file: KeyFiles = None,
    skip_bad: Annotated[
        bool,
        typer.Option(
            "--skip-bad", help="Go on past unreadable traces. If there are any, the output cannot pass a gate."
        ),
    ] = False,
) -> None:
    """Print traces as OTLP JSON lines, or send them to a backend such as Jaeger.

    The output has all that the source holds, including any document text, unless you pass --scrub. With --manifest or
    --policy, it is scrubbed, and each request gains a span with its verdict.

    Exits with 0, with 3 if --skip-bad had to skip something, and with 2 on an error.
    """
    from ragtrace.gates.coverage import marking_losses
    from ragtrace.store import read_sources
    from ragtrace.store.losses import marking_skipped
    from ragtrace.traces.writer import write_trace_file

    if to is not None and output:
        raise RagtraceError("give either --to or --output")
    if to is None and (protocol or header):
        raise RagtraceError("--protocol and --header need --to")
    skipped: list[str] = []
    if to is None and not (scrub or manifest or policy):
        batches = read_sources(sources, (lambda error: skipped.append(str(error))) if skip_bad else None)
        write_trace_file(marking_losses(marking_skipped(batches, skipped)), output)
        _finish(skipped)

    from ragtrace._util.keys import load_keys
    from ragtrace.access import load_manifests
    from ragtrace.gates import load_policy
    from ragtrace.scrub.export import scrubbed_traces, send_traces
    from ragtrace.traces.remote import HEADERS_VARIABLE, Sender, parse_headers

    keys = load_keys(key_file)
    manifests = load_manifests(manifest or (), keys)
    rules, faults = load_policy(policy), skipped if skip_bad else None
    traces = scrubbed_traces(sources, keys, manifests, rules, with_verdicts=bool(manifest or policy), skipped=faults)
    if to is None:
        write_trace_file(marking_losses(marking_skipped(traces, skipped)), output)
        _finish(skipped)
    headers = parse_headers(header or (), os.environ.get(HEADERS_VARIABLE, ""))
    with Sender(to, (protocol or Protocol.OTLP).value, headers, timeout=30, retries=retries) as sender:
        sent = send_traces(marking_skipped(traces, skipped), sender)
        print(f"Sent {sent:,} spans to {sender.destination}.", file=sys.stderr)
    _finish(skipped)


def _finish(skipped: list[str]) -> NoReturn:
    for fault in dict.fromkeys(skipped):
        print(printable(f"skipped: {fault}"), file=sys.stderr)
    raise typer.Exit((Status.INCONCLUSIVE if skipped else Status.PASSED).exit_code)
