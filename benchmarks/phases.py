"""Breaks the gate's and the SDK's CPU time down by phase, from py-spy's samples."""

import json
import sys
from collections import Counter
from collections.abc import Iterable, Mapping
from pathlib import Path

from benchmarks import sdk
from benchmarks.bench import Bench
from benchmarks.gate import REQUESTS, check_counts, gate, gate_command
from benchmarks.processes import Command, module, run
from benchmarks.results import markdown, number
from benchmarks.workload import Workload

_PY_SPY = Path(sys.executable).with_name("py-spy")
_OTHER = "Other"

# A sample belongs to the first phase that has a frame on its stack.
_PHASES = {
    "Imports": ("<frozen importlib",),
    "Loading the manifest": ("ragtrace/access/sources/loader.py", "ragtrace/access/warnings.py"),
    "Telling a trace's shape": ("ragtrace/gates/shapes.py",),
    "Reading and decoding files": ("ragtrace/traces/",),
    "Reading and decoding the store": ("ragtrace/store/reader.py", "ragtrace/store/rows.py"),
    "Regrouping spans by trace": ("ragtrace/gates/batch/buckets.py",),
    "Access decisions": ("ragtrace/gates/context.py", "ragtrace/access/"),
    "Finding a precedent": ("ragtrace/gates/precedents.py",),
    "Assembling requests": ("ragtrace/gates/assembly.py", "ragtrace/gates/trace.py"),
    "The digest of the data": ("ragtrace/gates/header.py",),
    "Metrics and report": ("ragtrace/gates/metrics.py", "ragtrace/gates/report.py", "ragtrace/gates/render/"),
    "Rules": ("ragtrace/gates/engine.py",),
}
_SDK_PHASES = {
    "OpenTelemetry's own work": ("/opentelemetry/",),
    "Tokens and digests": ("ragtrace/contract/tokens.py",),
    "Scanning for secrets": ("ragtrace/contract/secrets.py",),
    "Reading chunks and replies": ("ragtrace/sdk/chunks.py", "ragtrace/sdk/replies.py"),
    "The rest of the SDK": ("ragtrace/sdk/",),
}


def profile_gate(bench: Bench) -> str:
    """The shares are those of a sampled run, and the seconds those of a run that is not slowed by sampling."""
    load = bench.workload(REQUESTS)
    columns = []
    for source in (bench.lines(load), bench.store(load)):
        cpu_seconds = gate(bench, source, load).cpu_seconds
        samples = _samples(bench, source, load)
        shares = [samples[phase] / samples.total() for phase in (*_PHASES, _OTHER)] + [1]
        columns.append([f"{number(share * cpu_seconds)} s ({share:.0%})" if share else "" for share in shares])
    header = [f"CPU time of `gate` on {load.requests:,} requests", "JSON lines", "Store"]
    return markdown(header, zip((*_PHASES, _OTHER, "All"), *columns, strict=True))


def profile_sdk(bench: Bench) -> str:
    bench.manifest(bench.workload(sdk.REQUESTS))
    columns = []
    for case in sdk.CASES:
        with bench.scratch() as folder:
            stacks = _stacks(module("sdk", "ragtrace", case, bench.work, bench.scale), folder, "--rate", "500")
        samples = _by_phase(((stack, count) for stack, count in stacks if ";_record (" in stack), _SDK_PHASES)
        columns.append([f"{samples[phase] / max(1, samples.total()):.0%}" for phase in (*_SDK_PHASES, _OTHER)])
    header = ["Share of the SDK's time", *(f"With {meaning}" for meaning in sdk.CASES.values())]
    return markdown(header, zip((*_SDK_PHASES, _OTHER), *columns, strict=True))


def _samples(bench: Bench, source: Path, load: Workload) -> Counter[str]:
    with bench.scratch() as folder:
        report = folder / "report"
        command = gate_command(source, bench.manifest(load), f"json={report}")
        stacks = _stacks(command, folder, "--subprocesses", "--nonblocking")
        check_counts(json.loads(report.read_text())["counts"], load)
    return _by_phase(stacks, _PHASES)


def _stacks(command: Command, folder: Path, *options: str) -> list[tuple[str, int]]:
    output = ["--full-filenames", "--format", "raw", "--output", folder / "stacks"]
    run([_PY_SPY, "record", *options, *output, "--", *command], variables={"TMPDIR": str(folder)})
    lines = (line.rpartition(" ") for line in (folder / "stacks").read_text(errors="replace").splitlines())
    return [(stack, int(count)) for stack, _, count in lines]


def _by_phase(stacks: Iterable[tuple[str, int]], phases: Mapping[str, tuple[str, ...]]) -> Counter[str]:
    samples: Counter[str] = Counter()
    for stack, count in stacks:
        # A forked worker's stack begins with the frames in which its parent started it.
        own = stack.rpartition("multiprocessing/")[2]
        samples[next((name for name, files in phases.items() if any(file in own for file in files)), _OTHER)] += count
    return samples
