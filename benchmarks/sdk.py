"""The row that times the SDK. As a program it is one side of one case, and prints its time for a request."""

import json
import sys
import time
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import Any

from opentelemetry.sdk.trace import TracerProvider

from benchmarks.bench import Bench
from benchmarks.gate import check_counts
from benchmarks.processes import figures_of, module
from benchmarks.results import Result, Target, compared
from benchmarks.workload import KEY, Workload, prose
from ragtrace import Recorder
from ragtrace.access import load_manifests
from ragtrace.gates import gate_spans
from ragtrace.testing import capture

REQUESTS = 5000
_CHECKED_REQUESTS = 200
_CHUNK_CHARACTERS = 500
_ANSWER_CHARACTERS = 300
CASES = {"ids": "document ids", "text": "digests of five chunks and a scan for secrets"}

# A user, a question, what was retrieved, and the answer.
Call = tuple[str, str, list[Any], str]


def sdk(bench: Bench) -> Callable[[], Result]:
    bench.manifest(bench.workload(REQUESTS))

    def measure() -> Result:
        lines = []
        for case, meaning in CASES.items():
            commands = {side: module("sdk", side, case, bench.work, bench.scale) for side in ("bare", "ragtrace")}
            trials = bench.rounds({side: partial(figures_of, command) for side, command in commands.items()})
            bare, ours = ([trial["microseconds"] for trial in side] for side in trials.values())
            lines.append(
                compared(f"SDK time for a request, with {meaning}", ours, "bare spans", bare, "µs", Target(1.6))
            )
        return Result(lines)

    return measure


def _record(recorder: Recorder, calls: Iterable[Call]) -> None:
    for user, question, chunks, reply in calls:
        with recorder.request(user=user, tenant="acme", query=question) as request:
            with request.acl_check() as check:
                check.allow()
            with request.retrieval() as retrieval:
                retrieval.found(chunks)
            with request.answer(context=chunks) as answer:
                answer.said(reply, cited=chunks[:1])


def _record_bare(provider: TracerProvider, ready_made: dict[str, dict[str, Any]], calls: Iterable[Call]) -> None:
    tracer = provider.get_tracer("bare")
    *steps, (root, root_attributes) = ready_made.items()
    for _ in calls:
        with tracer.start_as_current_span(root, attributes=root_attributes):
            for name, attributes in steps:
                with tracer.start_as_current_span(name, attributes=attributes):
                    pass


def _calls(load: Workload, case: str) -> list[Call]:
    def chunk(doc: int) -> object:
        return f"doc-{doc}" if case == "ids" else {"doc_id": f"doc-{doc}", "text": prose(_CHUNK_CHARACTERS, doc)}

    users, docs = load.accesses()
    return [
        (f"user-{user}", f"What does section {number} say?", [*map(chunk, found)], prose(_ANSWER_CHARACTERS, number))
        for number, (user, found) in enumerate(zip(users.tolist(), docs.tolist(), strict=True))
    ]


def _microseconds(bench: Bench, side: str, case: str) -> float:
    """Start-up is left out and nothing is exported: both would add the same to each side, and flatter the ratio."""
    load = bench.workload(REQUESTS)
    calls, secrets = _calls(load, case), load.secrets() if case == "text" else []
    with capture(key=KEY) as captured:
        _record(captured.recorder(secrets=secrets), calls[:_CHECKED_REQUESTS])
    if side == "bare":
        record = partial(_record_bare, TracerProvider(), {span.name: span.attributes for span in captured.spans})
    else:
        record = partial(_record, Recorder(key=KEY, tracer_provider=TracerProvider(), secrets=secrets))
    start = time.perf_counter()
    record(calls)
    seconds = time.perf_counter() - start
    if side != "bare":
        report = gate_spans(captured.spans, load_manifests([bench.manifest(load)], [KEY]), keys=[KEY])
        check_counts(dict(report.counts), Workload(_CHECKED_REQUESTS))
    return 1e6 * seconds / len(calls)


if __name__ == "__main__":
    side, case, work, scale = sys.argv[1:]
    print(json.dumps({"microseconds": round(_microseconds(Bench(Path(work), float(scale)), side, case), 1)}))
