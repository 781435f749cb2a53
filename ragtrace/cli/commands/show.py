from typing import Annotated

import typer

from ragtrace._util.keys import load_keys
from ragtrace.access import load_manifests
from ragtrace.cli.options import JaegerUrl, KeyFiles, ManifestFiles, PolicyFile, Reveal, RulesUrl, wants_color
from ragtrace.gates import Gate, load_policy
from ragtrace.gates.render.chain import render_chain
from ragtrace.gates.render.view import View, revealed_names
from ragtrace.gates.run import judge_trace

app = typer.Typer()


@app.command()
def show(
    trace_id: Annotated[str, typer.Argument(metavar="TRACE_ID", help="The trace's whole id, or its first digits.")],
    paths: Annotated[
        list[str],
        typer.Argument(metavar="PATH...", envvar="RAGTRACE_STORE", help="Trace files, folders, globs or stores."),
    ],
    manifest: ManifestFiles = None,
    policy: PolicyFile = None,
    reveal: Reveal = False,
    jaeger_url: JaegerUrl = None,
    key_file: KeyFiles = None,
    rules_url: RulesUrl = None,
) -> None:
    """Draw one request's steps and findings.

    With --manifest, it marks the documents that the user may not read.
    """
    keys = load_keys(key_file)
    manifests = load_manifests(manifest, keys)
    view = View(revealed_names(manifests, reveal), jaeger_url, color=wants_color(), rules_url=rules_url)
    judgements = judge_trace(Gate(manifests, load_policy(policy), keys), trace_id, paths)
    print("\n".join(render_chain(judgement, view) for judgement in judgements), end="")
