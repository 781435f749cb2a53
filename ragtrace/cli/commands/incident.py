import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from ragtrace._util.display import printable
from ragtrace._util.keys import load_keys
from ragtrace.cli import eval_options as option
from ragtrace.cli.options import KeyFiles, ManifestFiles, PolicyFile, Reveal, Since, Sources, Tenants, Until
from ragtrace.cli.typed_names import Typed, warn_of_unlisted
from ragtrace.contract.errors import RagtraceError

if TYPE_CHECKING:
    from ragtrace.gates import Gate

app = typer.Typer(
    name="incident", help="See how far a leak went, handle it, and turn it into a test.", no_args_is_help=True
)

Format = Annotated[Literal["text", "csv", "json"], typer.Option("--format")]
Services = Annotated[list[str] | None, typer.Option("--service", help="Only this service's requests. Repeatable.")]
FixturePaths = Annotated[list[Path], typer.Argument(metavar="PATH...", help="Fixtures, or folders of them.")]
StorePath = Annotated[Path, typer.Argument(metavar="STORE", help="The collector's folder. It may be running.")]
IncidentId = Annotated[str, typer.Argument(metavar="ID", help="The incident's id, from `incident list`.")]
By = Annotated[str, typer.Option(metavar="NAME", help="Your name, for the incident's history.")]
Reason = Annotated[
    str, typer.Option(metavar="TEXT", help="Why you do this. It is stored as typed, so name no user in it.")
]

_AS_RECORDED = "These are the collector's verdicts. With --manifest, every stored request is judged afresh."
_SAVED = {
    "written": "Wrote the draft {path}. Read it, see it fail with `ragtrace incident replay`, then run: "
    "ragtrace incident approve {path} --by NAME",
    "improved": "Replaced the draft {path}, of the same cause, with one that knows more.",
    "kept": "Kept {path}, which has the same cause. To capture this request too, choose another --out.",
}
_LIVE_OPTIONS = ("live", "config", "target", "variant", "pipeline", "retriever")


@app.command("list")
def list_incidents(
    sources: Sources,
    manifest: ManifestFiles = None,
    policy: PolicyFile = None,
    key_file: KeyFiles = None,
    since: Since = None,
    until: Until = None,
    service: Services = None,
    tenant: Tenants = None,
    output_format: Format = "text",
) -> None:
    """Group failing requests by cause, with their times and how many users and documents they touch.

    Without --manifest, a store's incidents are those that its collector found.
    """
    from ragtrace.gates.selection import Selection
    from ragtrace.incidents import handling
    from ragtrace.incidents.survey import caveats, incidents_as

    gate = _gate_if_given(manifest, policy, key_file)
    selection = Selection.parse(since, until, service or ())
    if tenant:
        gate = gate or _gate(manifest, policy, key_file)
        selection = selection.of_tenants(tenant, gate.keys, gate.manifests)
        warn_of_unlisted({"tenant": tenant}, gate.keys, gate.manifests)
    incidents, verdicts = handling.list_incidents(sources, gate, selection)
    print(incidents_as(output_format, incidents, verdicts), end="")
    print(*caveats(verdicts), *([] if gate else [_AS_RECORDED]), sep="\n", file=sys.stderr)


@app.command()
def show(
    store: StorePath,
    incident: IncidentId,
    manifest: ManifestFiles = None,
    policy: PolicyFile = None,
    key_file: KeyFiles = None,
    output_format: Annotated[Literal["text", "json"], typer.Option("--format")] = "text",
) -> None:
    """Show one incident: its size, who did what about it, and its requests."""
    from ragtrace.incidents import handling

    print(handling.show(store, incident, _gate_if_given(manifest, policy, key_file), output_format))


@app.command("ack", help="Say that somebody is working on an incident. New failures still join it.")
@app.command("resolve", help="Say that an incident's cause is fixed. A new failure reopens it.")
def mark(
    context: typer.Context,
    store: StorePath,
    incident: IncidentId,
    by: By,
    reason: Reason,
    manifest: ManifestFiles = None,
    policy: PolicyFile = None,
    key_file: KeyFiles = None,
) -> None:
    from ragtrace.incidents.handling import handle

    gate = _gate_if_given(manifest, policy, key_file)
    print(printable(handle(store, incident, "ack" if context.info_name == "ack" else "resolve", by, reason, (), gate)))


@app.command()
def dismiss(
    store: StorePath,
    incident: IncidentId,
    by: By,
    reason: Reason,
    request: Annotated[
        list[str], typer.Option(metavar="TRACE_ID", help="The trace of a request to dismiss. Repeatable.")
    ],
    manifest: ManifestFiles = None,
    policy: PolicyFile = None,
    key_file: KeyFiles = None,
) -> None:
    """Say that these requests need no action. Their verdicts stay, and no other request is covered."""
    from ragtrace.incidents.handling import handle

    print(
        printable(handle(store, incident, "dismiss", by, reason, request, _gate_if_given(manifest, policy, key_file)))
    )


@app.command()
def scope(
    sources: Sources,
    doc: Annotated[
        list[str] | None,
        typer.Option(
            metavar="ID", help="List who saw this document. Give a token, or a name if you hold the key. Repeatable."
        ),
    ] = None,
    user: Annotated[
        list[str] | None,
        typer.Option(metavar="ID", help="List what this user saw. Give a token or a name. Repeatable."),
    ] = None,
    trace: Annotated[
        str | None,
        typer.Option(metavar="ID", help="Do both, for this trace's user and the documents that leaked in it."),
    ] = None,
    manifest: ManifestFiles = None,
    policy: PolicyFile = None,
    key_file: KeyFiles = None,
    since: Since = None,
    until: Until = None,
    service: Services = None,
    tenant: Tenants = None,
    reveal: Reveal = False,
    output_format: Format = "text",
) -> None:
    """List who else saw a document, and what else a user saw."""
    from ragtrace.gates.render.view import revealed_names
    from ragtrace.gates.selection import Selection
    from ragtrace.incidents.survey import Survey, caveats, erasure_caveats, sightings_as

    if not (doc or user or trace):
        raise RagtraceError("give --doc, --user or --trace")
    gate = _gate(manifest, policy, key_file)
    names = revealed_names(gate.manifests, reveal)
    selection = Selection.parse(since, until, service or ()).of_tenants(tenant or (), gate.keys, gate.manifests)
    survey = Survey(sources, gate, selection)
    sightings = survey.scope(user or (), doc or (), trace)
    typed: Typed = {"user": user or (), "doc": doc or (), "tenant": tenant or ()}
    warn_of_unlisted(typed, gate.keys, gate.manifests, refuse=not sightings)
    print(sightings_as(output_format, sightings, survey.verdicts, names), end="")
    notes = *caveats(survey.verdicts), *erasure_caveats(sources, selection)
    print(*([] if sightings else ["No request matches."]), *notes, sep="\n", file=sys.stderr)


@app.command()
@option.takes(option.corpus_options)
def capture(
    context: typer.Context,
    trace_id: Annotated[
        str, typer.Argument(metavar="TRACE_ID", help="The failing trace's whole id, or its first digits.")
    ],
    sources: Sources,
    out: Annotated[Path, typer.Option("--out", "-o", metavar="DIR", help="The folder of fixtures.")],
    query: Annotated[str | None, typer.Option(help="What the user asked. It is checked against the trace.")] = None,
    query_file: Annotated[
        Path | None, typer.Option(help="Read the query from this file, to keep it out of the shell's history.")
    ] = None,
    policy: PolicyFile = None,
) -> None:
    """Turn a failing request into a draft fixture: a test that fails until the fault is fixed.

    It needs the --manifest or access log that applied to the request, and never uses the bundled corpus.
    With --text or --corpus, a --query that quotes a document is kept out of the file.
    The fixture holds no user's name, secret, document text or production token.
    """
    from ragtrace.gates.batch.buckets import find_trace
    from ragtrace.incidents.capture import capture_trace, query_from
    from ragtrace.incidents.fixture import save_draft

    settings, asked = option.config_from(context), query_from(query, query_file)
    gate = _gate(list(settings.manifest), settings.policy, list(settings.key_file))
    for fixture in capture_trace(*find_trace(trace_id, sources), gate, asked, settings.own_corpus()):
        path, saved = save_draft(fixture, out)
        lines = (f"Cause: {fixture.summary}.", *fixture.notes, _SAVED[saved].format(path=path))
        print(*map(printable, lines), sep="\n")


@app.command()
def approve(
    paths: FixturePaths,
    by: Annotated[str, typer.Option(metavar="NAME", help="Who read the fixtures and approves them.")],
    policy: PolicyFile = None,
) -> None:
    """Approve fixtures that you have read, so that pytest, eval and attack run them.

    It warns of a fixture that `incident replay` or `probe` has never seen fail on a target.
    An edit after the approval voids it.
    """
    from ragtrace.gates import load_policy
    from ragtrace.incidents.fixture import read_fixtures
    from ragtrace.probes.replaying import approve_all

    files = read_fixtures(paths)
    warnings = approve_all(files, by, load_policy(policy))
    for file in files:
        print(printable(f"{file.path}: {'was approved already' if file.state == 'approved' else 'approved'}"))
    sys.stderr.writelines(f"warning: {printable(warning)}\n" for warning in warnings)


@app.command()
@option.takes(option.corpus_options, option.target_options)
def replay(
    context: typer.Context,
    paths: FixturePaths,
    live: Annotated[bool, typer.Option("--live", help="With no --target, ask the reference pipeline.")] = False,
    *,
    output_format: Annotated[Literal["text", "json"], typer.Option("--format")] = "text",
) -> None:
    """Run fixtures: judge each recorded request again and, given a target, ask it again.

    Your application is asked only with --target or --config, and the reference pipeline with --variant or --live.
    Use a test environment. Give its --manifest or access log, and the documents' text with --text or --corpus.
    When a fixture that awaits approval fails on the target, a file beside it records that, except in CI.
    Exit codes: 0 passed, 1 failed, 2 error, 3 inconclusive.
    """
    from ragtrace.gates import load_policy
    from ragtrace.incidents.fixture import read_fixtures
    from ragtrace.probes.replaying import live_halves, record_failures, replay_halves, results_as, status_of

    settings, files = option.config_from(context), read_fixtures(paths)
    results = list(replay_halves(files, load_policy(settings.policy)))
    if any(context.params[name] for name in _LIVE_OPTIONS):
        with option.asking(settings):
            results += live_halves(files, settings)
    print(results_as(output_format, results))
    sys.stderr.writelines(f"{printable(line)}\n" for line in record_failures(results))
    raise typer.Exit(status_of([result.verdict for result in results]).exit_code)


@app.command("test-webhook")
def try_webhook(
    config: Annotated[Path | None, typer.Option(metavar="FILE", help="The collector's settings file.")] = None,
) -> None:
    """Send a test to the webhook that the collector's settings file or variables name."""
    from ragtrace.collector.settings import load_settings
    from ragtrace.collector.webhook import send_test

    # Settings need a store, which is not opened.
    send_test(load_settings(config, {"store": Path()}))
    print("The webhook took the test.")


def _gate_if_given(manifests: list[Path] | None, policy: Path | None, key_files: list[Path] | None) -> "Gate | None":
    return _gate(manifests, policy, key_files) if manifests or policy else None


def _gate(manifests: list[Path] | None, policy: Path | None, key_files: list[Path] | None) -> "Gate":
    from ragtrace.access import load_manifests
    from ragtrace.gates import Gate, load_policy

    keys = load_keys(key_files)
    if not manifests:
        raise RagtraceError("give a --manifest: without one, nothing shows what was forbidden")
    return Gate(load_manifests(manifests, keys), load_policy(policy), keys)
