import gc
import sys
from typing import Annotated

import typer

from ragtrace._util.display import printable
from ragtrace._util.gc_pause import collection_paused
from ragtrace.cli.options import JaegerUrl, KeyFiles, ManifestFiles, Partial, PolicyFile, Reveal
from ragtrace.cli.stopping import open_and_work

app = typer.Typer()


@app.command()
def ui(
    paths: Annotated[
        list[str],
        typer.Argument(metavar="PATH...", help="Trace files, stores, evaluation runs, or folders to watch for them."),
    ],
    manifest: ManifestFiles = None,
    policy: PolicyFile = None,
    reveal: Reveal = False,
    partial: Partial = False,
    skip_bad: Annotated[
        bool, typer.Option("--skip-bad", help="Go on past unreadable traces. If there are any, nothing passes.")
    ] = False,
    jaeger_url: JaegerUrl = None,
    key_file: KeyFiles = None,
    host: Annotated[
        str, typer.Option(help="The address to listen on. Off loopback, RAGTRACE_READ_TOKEN is needed.")
    ] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="The port to listen on. 0 takes a free one.")] = 8318,
    allowed_hosts: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="A further host name to answer to, such as a proxy's. Repeatable."),
    ] = None,
    in_browser: Annotated[bool, typer.Option("--open", help="Open the console in a browser.")] = False,
) -> None:
    """Show traces and evaluation runs in a browser. It changes none of them.

    A large input is judged in the background, while the pages show the progress and the failures found so far.
    """
    # What the imports make lives until the exit, and collecting among it would delay the first page.
    with collection_paused():
        from ragtrace._util.keys import load_keys
        from ragtrace._util.serving import listen
        from ragtrace.access import load_manifests
        from ragtrace.collector.settings import read_token_from_env
        from ragtrace.console.guard import Hosts
        from ragtrace.console.routes import Console
        from ragtrace.console.servers import check_exposure, serving
        from ragtrace.console.watching import WatchedFiles
        from ragtrace.evaluation.catalog import trace_paths
        from ragtrace.evaluation.console_pages import Evaluations
        from ragtrace.gates import Gate, load_policy
        from ragtrace.gates.render.view import View
        from ragtrace.incidents.audit import Origin

        gc.freeze()

    hosts, token = Hosts.parse(host, allowed_hosts), read_token_from_env()
    check_exposure(hosts, token, reveal)
    keys, rules = load_keys(key_file), load_policy(policy)
    settings = [*(manifest or ()), *(key_file or ()), *([policy] if policy else ())]
    files = WatchedFiles(
        lambda: trace_paths(paths, settings, with_runs=bool(manifest)),
        lambda: Gate(load_manifests(manifest, keys), rules, keys),
        Origin([], manifest or (), policy, key_file or ()),
        reveal=reveal,
        skip_bad=skip_bad,
        partial=partial,
    )
    console = Console(files, [Evaluations(paths)], View(files.names, jaeger_url))
    with listen(host, port, "--port") as listener, files:
        if files.is_small():
            files.judge()
        with serving(console, listener, hosts, token) as address:
            open_and_work(address, in_browser, lambda: files.follow(_tell))
    if files.progress and files.progress.error:
        raise files.progress.error


def _tell(line: str) -> None:
    print(printable(line), file=sys.stderr)
