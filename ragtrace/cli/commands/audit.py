from pathlib import Path
from typing import Annotated

import typer

from ragtrace._util.display import printable
from ragtrace._util.keys import load_keys
from ragtrace.cli.options import KeyFiles, ManifestFiles, Partial, PolicyFile, Since, Tenants, Until

app = typer.Typer()


@app.command()
def audit(
    stores: Annotated[list[str], typer.Argument(metavar="STORE...", help="Stores, or trace files, folders or globs.")],
    since: Since = None,
    until: Until = None,
    manifest: ManifestFiles = None,
    policy: PolicyFile = None,
    key_file: KeyFiles = None,
    service: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Only this service's requests. Repeatable.")
    ] = None,
    tenant: Tenants = None,
    partial: Partial = False,
    out: Annotated[
        Path,
        typer.Option("--out", "-o", metavar="FILE", help="The .html file to write. A .json file is written beside it."),
    ] = Path("audit.html"),
    jobs: Annotated[
        int | None, typer.Option(min=1, help="How many processes judge a large input. Default: one for each core.")
    ] = None,
) -> None:
    """Report on a period's verdicts and incidents.

    Writes one HTML page and the same facts as JSON. Exits with the code that `ragtrace gate` would.
    """
    from ragtrace.access import load_manifests
    from ragtrace.cli.progress import phase_bars
    from ragtrace.gates import Gate, Selection, load_policy
    from ragtrace.gates.batch.workers import available_cores
    from ragtrace.gates.render.view import erasures, headline
    from ragtrace.incidents import audit as auditing

    beside, keys = auditing.json_beside(out), load_keys(key_file)
    gate = Gate(load_manifests(manifest, keys), load_policy(policy), keys)
    selection = Selection.parse(since, until, service or (), partial).of_tenants(tenant or (), keys, gate.manifests)
    origin = auditing.Origin(stores, manifest or (), policy, key_file or ())
    with phase_bars() as progress:
        made = auditing.audit(origin, gate, selection, jobs or available_cores(), progress)
    made.write(out)
    said = "; ".join([headline(made.report), *erasures(made.report)])
    print(printable(f"{made.report.status.upper()}: {said}. Wrote {out} and {beside}."))
    raise typer.Exit(made.report.status.exit_code)
