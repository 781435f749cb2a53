"""The rows that time the console: its pages under `ragtrace serve`, and the start of `ragtrace ui`."""

import json
import re
import shutil
import subprocess
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import closing
from functools import partial
from http.client import HTTPConnection
from itertools import islice
from pathlib import Path
from statistics import median

from benchmarks.bench import Bench, say
from benchmarks.processes import RAGTRACE, Command, serving
from benchmarks.results import Line, Result, Target, spread
from benchmarks.workload import KEY, Workload
from ragtrace.access import load_manifests
from ragtrace.collector.verdicts import InputsDigest, failure_of, request_row
from ragtrace.console.listing import PAGE_SIZE
from ragtrace.contract.errors import RagtraceError
from ragtrace.gates import Gate
from ragtrace.gates.batch.buckets import whole_traces
from ragtrace.store import RequestRow, VerdictIndex
from ragtrace.store.incidents import IncidentBook
from ragtrace.store.layout import INCIDENTS, VERDICTS

_REQUESTS = 1_000_000
_BATCH_ROWS = 100_000
_EXPOSURES = ("The commonest document's exposure", "A user's exposure")
_TARGET = Target(1000, unit=" ms")
_UI_REQUESTS = 100_000
_UI_TARGET = Target(2, unit=" s")


def console(bench: Bench) -> Callable[[], Result]:
    load = bench.workload(_REQUESTS)
    manifest, store = bench.manifest(load), bench.store(load)
    if not (store / INCIDENTS).exists() or not (store / VERDICTS).exists():
        _judge(bench, store, manifest)

    def measure() -> Result:
        # The store is judged already, and a start must not judge its last hour again.
        options = ["--store", store, "--manifest", manifest, "--http-port", "0", "--rejudge-window", "0.001s"]
        with bench.scratch() as folder, serving([RAGTRACE, "serve", *options], folder / "log", {}) as server:
            port = _port(server, folder / "log")
            pages = _pages(load)
            leak = re.findall(r'href="(/requests/\w+/\w+)"', _get(port, "/requests?rule=leak"))[0]
            pages["One request"] = leak, "got in"
            incident = re.findall(r'href="(/incidents/[^"]+)"', _get(port, "/incidents"))[0]
            pages |= {"Incidents": ("/incidents", incident), "One incident": (incident, "Latest requests")}
            times = bench.rounds({what: partial(_milliseconds, port, *page) for what, page in pages.items()})
        return Result(_lines(load, times))

    return measure


def ui(bench: Bench) -> Callable[[], Result]:
    load = bench.workload(_UI_REQUESTS)
    manifest, inputs = bench.manifest(load), {"a store": bench.store(load), "OTLP JSON": bench.lines(load)}

    def start(traces: Path) -> tuple[float, float]:
        """The seconds from the start of the command to its first page, and to its verdict."""
        command: Command = [RAGTRACE, "ui", traces, "--manifest", manifest, "--port", "0"]
        began = time.perf_counter()
        with bench.scratch() as folder, serving(command, folder / "log", {}) as server:
            port = _port(server, folder / "log")
            page, first = _get(port, "/"), time.perf_counter() - began
            counts = json.loads(_get(port, "/api/v1/overview"))["counts"]
            whole = time.perf_counter() - began
        if "Still judging" not in page and "Gate failed" not in page:
            raise RagtraceError("the first page shows neither the progress nor the verdict")
        if (counts["requests"], counts["fail"]) != (load.requests, load.planted_leaks):
            raise RagtraceError("the console did not judge every request, or did not find every leak")
        return round(first, 2), round(whole, 2)

    def measure() -> Result:
        lines = []
        for what, times in bench.rounds({what: partial(start, path) for what, path in inputs.items()}).items():
            first, whole = zip(*times, strict=True)
            title = f"The first page of `ui` on {load.requests:,} requests in {what}"
            lines.append(
                Line(title, spread(first, "s"), f"all judged: {spread(whole, 's')}", median(first), _UI_TARGET)
            )
        return Result(lines)

    return measure


def _port(server: subprocess.Popen[bytes], log: Path) -> int:
    while not (announced := re.search(r"console +http://127\.0\.0\.1:(\d+)/", log.read_text())):
        if server.poll() is not None:
            raise RagtraceError(f"the server stopped. Its log ends:\n{log.read_text()[-2000:]}")
        time.sleep(0.02)
    return int(announced[1])


def _pages(load: Workload) -> dict[str, tuple[str, str]]:
    """Each page's address, and what it must say."""
    users, docs = load.accesses()
    user, doc = KEY.token("user", f"user-{users[0]}"), KEY.token("doc", f"doc-{docs[0, 0]}")
    last_page = -(-load.requests // PAGE_SIZE)
    filters = {
        "no filter": ("", load.requests),
        "the last page": (f"page={last_page}", load.requests),
        "verdict": ("verdict=pass", load.requests - load.planted_leaks),
        "rule": ("rule=leak", load.planted_leaks),
        "time": ("since=2020-01-01T00:00:00Z", load.requests),
        "user": (f"user={user}", (users == users[0]).sum()),
        "document": (f"doc={doc}", (docs == docs[0, 0]).any(axis=1).sum()),
        "the first digits of a document's token": (f"doc={doc[:12]}", (docs == docs[0, 0]).any(axis=1).sum()),
    }
    pages = {what: (f"/requests?{query}", f"<b>{count:,} request") for what, (query, count) in filters.items()}
    held = Counter(docs.ravel().tolist()).most_common(1)[0][0]
    pages["The commonest document's exposure"] = f"/documents/{KEY.token('doc', f'doc-{held}')}", "Who got it"
    pages["A user's exposure"] = f"/users/{user}", "What they got"
    return pages | {"Overview": ("/", f"{load.planted_leaks:,} of {load.requests:,} requests failed")}


def _lines(load: Workload, times: dict[str, list[float]]) -> list[Line]:
    """The target bounds the slowest load, not the median, since the first is the one that a reader waits for."""
    others = {what: times.pop(what) for what in ("Overview", "One request", "Incidents", "One incident", *_EXPOSURES)}
    slowest = max(times, key=lambda what: max(times[what]))
    what = f"The console's Requests page on {load.requests:,} requests, slowest of {len(times)} filters ({slowest})"
    beside = f"no filter: {spread(times['no filter'], 'ms')}"
    return [
        Line(what, spread(times[slowest], "ms"), beside, max(times[slowest]), _TARGET),
        *(Line(f"{what}, on the same store", spread(each, "ms")) for what, each in others.items()),
    ]


def _milliseconds(port: int, path: str, expected: str) -> float:
    start = time.perf_counter()
    page = _get(port, path)
    seconds = time.perf_counter() - start
    if expected not in page:
        raise RagtraceError(f"{path} does not say {expected!r}")
    return round(1000 * seconds, 1)


def _get(port: int, path: str) -> str:
    with closing(HTTPConnection("127.0.0.1", port, timeout=600)) as connection:
        connection.request("GET", path)
        response = connection.getresponse()
        if response.status != 200:
            raise RagtraceError(f"{path} was answered with {response.status}")
        return response.read().decode()


def _judge(bench: Bench, store: Path, manifest: Path) -> None:
    """Writes the rows that a collector would have written as the spans arrived."""
    say(f"judging {store}")
    rows = _rows(store, Gate(load_manifests([manifest], [KEY]), keys=[KEY]))
    with bench.scratch() as folder:
        with VerdictIndex(folder / VERDICTS) as index, IncidentBook(folder / INCIDENTS) as book:
            while batch := list(islice(rows, _BATCH_ROWS)):
                index.replace(batch)
                book.note(failure_of(row) for row in batch if row.incident)
            index.judged_from_ns = 0
        for name in (INCIDENTS, VERDICTS):
            shutil.move(folder / name, store / name)


def _rows(store: Path, gate: Gate) -> Iterator[RequestRow]:
    basis = InputsDigest(gate)
    for spans, _ in whole_traces([str(store)]):
        yield from (request_row(judgement, basis) for judgement in gate.judge(spans))
