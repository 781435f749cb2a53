"""The rows that time `ragtrace gate`: on JSON lines and a store, at ten times the size, and on a small file."""

import json
import re
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import median

from benchmarks.bench import Bench
from benchmarks.processes import RAGTRACE, Command, Run, run
from benchmarks.results import Line, Result, Target, compared, spread
from benchmarks.workload import Workload
from ragtrace.contract.errors import RagtraceError
from ragtrace.contract.verdicts import Status

REQUESTS = 250_000
_GROWTH = 10
_SMALL = Workload(requests=10, documents=200, users=20)
_JSON_LOADS = "import json, sys\nfor line in open(sys.argv[1], 'rb'): json.loads(line)"
_TRACE_ID_START = re.compile(b'"traceId":".')
_IMPORTS = "import pydantic, typer, yaml"


def gate_command(source: Path, manifest: Path, output: str = "json", *, keeps_counts: bool = False) -> Command:
    return [RAGTRACE, "gate", source, "--manifest", manifest, "--format", output, *["--no-cache"] * (not keeps_counts)]


def gate(bench: Bench, source: Path, load: Workload, *, manifest: Path | None = None, cache: Path | None = None) -> Run:
    """One run, which must write a report with every request and exactly the planted leaks.

    Without `cache` it is a first run: it finds no counts of an earlier one, and pays for keeping its own.
    """
    command = gate_command(source, manifest or bench.manifest(load), keeps_counts=True)
    with bench.scratch() as folder:
        variables = {"TMPDIR": str(folder), "XDG_CACHE_HOME": str(cache or folder)}
        done = run(command, exit_code=Status.FAILED.exit_code, variables=variables)
    report = json.loads(done.output)
    check_counts(report["counts"], load)
    if (listed := sum(finding["rule"] == "leak" for finding in report["findings"])) != load.planted_leaks:
        raise RagtraceError(f"the report lists {listed} of {load.planted_leaks} planted leaks")
    return done


def check_counts(counts: dict[str, int], load: Workload) -> None:
    expected = {"spans": load.spans, "leaks": load.planted_leaks, "pass": load.requests - load.planted_leaks}
    if (found := {name: counts[name] for name in expected}) != expected:
        raise RagtraceError(f"the gate counted {found}, and the workload has {expected}")


def throughput(bench: Bench) -> Callable[[], Result]:
    load = bench.workload(REQUESTS)
    bench.manifest(load)
    lines, store = bench.lines(load), bench.store(load)

    def measure() -> Result:
        runs = bench.rounds(
            {
                "json.loads": partial(run, [sys.executable, "-c", _JSON_LOADS, lines]),
                "lines": partial(gate, bench, lines, load),
                "store": partial(gate, bench, store, load),
            }
        )
        parsing, on_lines, on_store = map(_seconds, runs.values())
        what = f"`gate` on {load.requests:,} requests"
        return Result(
            [
                compared(
                    f"{what} of OTLP JSON lines", on_lines, "`json.loads` on each line", parsing, "s", Target(1.5)
                ),
                compared(f"{what} in a compacted store", on_store, "the same script", parsing, "s", Target(0.7)),
            ],
            {"gate_spans_per_second": load.spans / median(on_store)},
        )

    return measure


def memory(bench: Bench) -> Callable[[], Result]:
    small = bench.workload(REQUESTS)
    large = Workload(small.requests * _GROWTH, small.documents, small.users)
    large.planted_leaks = small.planted_leaks * _GROWTH
    bench.manifest(small)
    lines = bench.lines(small)
    files = {small: lines, large: bench.made(f"{_GROWTH}-times-{lines.name}", partial(_write_copies, lines))}
    trials = {f"{load.requests:,} requests": partial(gate, bench, file, load) for load, file in files.items()}

    def measure() -> Result:
        fewer, more = bench.rounds(trials).values()
        peaks, smaller_peaks = ([each.peak_bytes / 1e6 for each in runs] for runs in (more, fewer))
        what, beside = f"`gate` on {large.requests:,} requests", f"itself on {small.requests:,}"
        return Result(
            [
                compared(f"Peak memory of {what}, all processes", peaks, beside, smaller_peaks, "MB", Target(1.5)),
                Line("The same peak", spread(peaks, "MB"), value=median(peaks), target=Target(1500, unit=" MB")),
                compared(f"Time of {what}", _seconds(more), beside, _seconds(fewer), "s", Target(11)),
            ]
        )

    return measure


def _write_copies(lines: Path, file: Path) -> None:
    """Each copy's trace ids begin with another digit. That is far quicker than making as many requests."""
    with file.open("wb") as copies:
        for number in range(_GROWTH):
            with lines.open("rb") as original:
                copies.writelines(_TRACE_ID_START.sub(b'"traceId":"%x' % number, line) for line in original)


def startup(bench: Bench) -> Callable[[], Result]:
    bench.manifest(_SMALL)
    trials = {
        "imports": partial(run, [sys.executable, "-c", _IMPORTS]),
        "gate": partial(gate, bench, bench.lines(_SMALL), _SMALL),
    }

    def measure() -> Result:
        for trial in trials.values():
            trial()  # writes the bytecode
        imports, ours = ([1000 * each.seconds for each in runs] for runs in bench.rounds(trials).values())
        what = f"`gate` on one file of {_SMALL.requests} requests"
        return Result([compared(what, ours, f"`{_IMPORTS}`", imports, "ms", Target(3))])

    return measure


def _seconds(runs: list[Run]) -> list[float]:
    return [each.seconds for each in runs]
