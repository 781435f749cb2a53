"""python -m benchmarks [ROW...]"""

import os
import sys
import time
from collections.abc import Callable
from dataclasses import replace
from datetime import date
from pathlib import Path
from typing import Annotated

import typer

from benchmarks import access_log, again, console, fingerprints, gate, growth, ingest, manifest, recall, scan, sdk
from benchmarks.bench import Bench, say
from benchmarks.phases import profile_gate, profile_sdk
from benchmarks.processes import ROOT
from benchmarks.results import Result, Saved, hardware, table
from benchmarks.sizing import sizing
from ragtrace.contract.errors import RagtraceError

# Calling a row prepares it, and calling what that returns measures it. The longest comes last.
ROWS: dict[str, Callable[[Bench], Callable[[], Result]]] = {
    "gate": gate.throughput,
    "again": again.again,
    "again-large": again.again_large,
    "startup": gate.startup,
    "ingest": ingest.ingest,
    "latency": ingest.latency,
    "sdk": sdk.sdk,
    "scan": scan.scan,
    "manifest": manifest.manifest,
    "growth": growth.growth,
    "recall": recall.recall,
    "prompt": fingerprints.prompt,
    "index": fingerprints.index,
    "collect": fingerprints.collect,
    "changes": access_log.changes,
    "log": access_log.long_log,
    "console": console.console,
    "memory": gate.memory,
}
# A run of all rows measures these once, since each round takes minutes. A row that is named gets every repeat.
_LONG_ROWS = {"again-large", "latency", "collect", "memory"}
_CORES = 2

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)


@app.command()
def benchmarks(
    rows: Annotated[list[str] | None, typer.Argument(help=f"Of {', '.join(ROWS)}. Default: all.")] = None,
    work: Annotated[Path, typer.Option(help="Holds the data, the peers and the results.")] = ROOT / ".tools/benchmarks",
    scale: Annotated[float, typer.Option(min=0, help="Multiplies the requests, documents and users.")] = 1,
    repeats: Annotated[int, typer.Option(min=1, help="Rounds of each row. Long rows that are not named get one.")] = 3,
    no_peers: Annotated[bool, typer.Option("--no-peers", help="Leave out MLflow and Phoenix.")] = False,
    prepare: Annotated[bool, typer.Option("--prepare", help="Only make the data and install the peers.")] = False,
    saved: Annotated[bool, typer.Option("--saved", help="Only print the results of earlier runs.")] = False,
    profile: Annotated[bool, typer.Option("--profile", help="Only break CPU time down by phase.")] = False,
) -> None:
    """Measure ragtrace beside its baselines, on two cores, and print the results as Markdown."""
    if unknown := [name for name in rows or () if name not in ROWS]:
        raise RagtraceError(f"there is no row {unknown[0]!r}. The rows are {', '.join(ROWS)}.")
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:_CORES])
    bench = Bench(work.resolve(), scale, repeats, not no_peers)
    if profile:
        print(profile_gate(bench), profile_sdk(bench), sep="\n\n")
        return
    files = {name: bench.work / "results" / f"scale-{scale:g}" / f"{name}.json" for name in rows or ROWS}
    failed = []
    if not saved:
        benches = {name: replace(bench, repeats=1) if name in _LONG_ROWS and not rows else bench for name in files}
        prepared = {name: ROWS[name](benches[name]) for name in files}
        if prepare:
            return
        os.sync()  # or writing out the new data would slow the first row
        failed = [name for name in files if not _measure(name, prepared[name], files[name], benches[name].repeats)]
    _print({name: Saved.read(file) for name, file in files.items() if file.exists() and name not in failed}, scale)
    if failed:
        raise RagtraceError(f"not measured: {', '.join(failed)}")


def _measure(name: str, measure: Callable[[], Result], file: Path, repeats: int) -> bool:
    """A row that fails does not cost the others their run."""
    say(name)
    start = time.monotonic()
    try:
        result = measure()
    except (RagtraceError, OSError) as error:
        say(f"error: {name}: {error}")
        return False
    Saved(result, repeats, hardware(), date.today().isoformat()).write(file)
    say(f"{name} took {time.monotonic() - start:.0f} s")
    return True


def _print(results: dict[str, Saved], scale: float) -> None:
    if not results:
        raise RagtraceError(f"there is no result at scale {scale:g}")
    print(table(results))
    if scale != 1:
        print(f"\nThis is scale {scale:g}. The targets are for scale 1.")
    if figures := {name: value for each in results.values() for name, value in each.result.figures.items()}:
        print(f"\n{sizing(figures)}")


if __name__ == "__main__":
    try:
        app(prog_name="python -m benchmarks")
    except RagtraceError as error:
        say(f"error: {error}")
        sys.exit(2)
