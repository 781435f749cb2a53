from pathlib import Path
from typing import Annotated

import typer

from ragtrace.cli.options import wants_color

app = typer.Typer()


@app.command()
def demo(
    out: Annotated[
        Path | None, typer.Option(help="A new folder for the store and the manifest. By default, a temporary one.")
    ] = None,
    open_console: Annotated[
        bool, typer.Option("--open", help="Afterwards, add more sample data and open the console on it, until Ctrl-C.")
    ] = False,
) -> None:
    """Catch a leak in a small bundled assistant. It needs no key, model or setup.

    The same questions go to two faulty versions of the assistant and to a correct one. Their traces pass through a
    real collector to the gate. Exits with 0 if the gate fails the first two and passes the third.
    """
    from ragtrace.demo import output
    from ragtrace.demo.run import VARIANTS, Demo
    from ragtrace.gates.render.view import View

    run = Demo(out)
    view = View(run.manifests.names(), color=wants_color())
    results = []
    with run.collector() as collector:
        print(*output.introduction(run, collector.http_url), sep="\n", flush=True)
        for variant in VARIANTS:
            results.append(run.ask_and_gate(variant, collector.http_url))
            print(*output.variant_lines(run, results[-1], view), sep="\n", flush=True)
    print(*output.summary(run, results, view), sep="\n", flush=True)
    if open_console:
        from ragtrace.cli.stopping import open_and_wait
        from ragtrace.demo.console import serving_console

        print("\nAsking more questions and running two evaluations, for the console...", flush=True)
        with serving_console(run) as address:
            print(*output.console_hints(run), sep="\n")
            open_and_wait(address, in_browser=True)
    raise typer.Exit(0 if all(result.as_expected for result in results) else 1)
