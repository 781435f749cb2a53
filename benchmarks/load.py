"""One trial of one server: starts it empty, sends it the workload over OTLP/HTTP, and sees what it stored.

As a program it tries a peer, so that the peer and its clients can share a network namespace.
"""

import json
import re
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from http.client import HTTPConnection
from itertools import chain
from pathlib import Path
from statistics import quantiles

import psutil
from prometheus_client.parser import text_string_to_metric_families

from benchmarks.bench import Bench
from benchmarks.gate import gate
from benchmarks.peers import PEERS, PORT, Peer
from benchmarks.processes import RAGTRACE, serving
from benchmarks.workload import SPANS_PER_BATCH, Workload
from ragtrace.contract.errors import RagtraceError
from ragtrace.store import Store, StoreReader
from ragtrace.store.codec import by_trace
from ragtrace.traces import Span
from ragtrace.traces.formats import otlp_proto

CLIENTS = 2
PEER_REQUESTS = 512

_PATIENCE_SECONDS = 300
_POLL_SECONDS = 0.05
# Each look at the metrics takes processor time from the collector.
_METRICS_POLL_SECONDS = 0.25
_ANNOUNCED_PORT = re.compile(r"OTLP/HTTP +http://127\.0\.0\.1:(\d+)\n")


def bodies_of(load: Workload) -> list[bytes]:
    return [otlp_proto.encode(batch) for batch in load.batches()]


class InOrder(Workload):
    """As an exporter sends them: a request's steps, and then the request."""

    def batches(self) -> Iterator[list[Span]]:
        traces = by_trace(sorted(chain.from_iterable(super().batches()), key=lambda span: span.end_ns))
        spans = list(chain.from_iterable(traces.values()))
        return (spans[first : first + SPANS_PER_BATCH] for first in range(0, len(spans), SPANS_PER_BATCH))


def try_collector(bench: Bench, load: Workload, bodies: list[bytes], clients: int, *options: str) -> dict[str, float]:
    """An acknowledged span is gateable: the gate, run beside the collector right after the last reply, must agree."""
    with bench.scratch() as folder:
        path = folder / "store"
        with Store(path, background=False) as store:
            empty_bytes = store.stats().size_bytes
        with _collector(folder, *options) as (server, port):
            cpu_before, start = _cpu_seconds(server), time.perf_counter()
            latencies = _send(port, bodies, clients, {})
            seconds, cpu_seconds = time.perf_counter() - start, _cpu_seconds(server) - cpu_before
            with StoreReader(path) as reader:
                stored, compacted = reader.spans, sum(segment.spans for segment in reader.snapshot.segments)
            if stored != load.spans:
                raise RagtraceError(f"the collector acknowledged {load.spans} spans, and a reader sees {stored}")
            gate(bench, path, load)
        with Store(path, background=False) as store:
            store.compact()  # as the collector does within a minute
        with Store(path, background=False) as store:
            stored_bytes = store.stats().size_bytes - empty_bytes
    percentiles = quantiles(latencies, n=100, method="inclusive")
    return {
        "spans_per_second": round(load.spans / seconds),
        "bytes_per_span": round(stored_bytes / load.spans, 1),
        "cpu_us_per_span": round(1e6 * cpu_seconds / load.spans, 1),
        "compacted_share": round(compacted / load.spans, 2),
        "p50_ms": round(1000 * percentiles[49], 1),
        "p99_ms": round(1000 * percentiles[98], 1),
    }


def try_gating(bench: Bench, load: Workload, bodies: list[bytes]) -> dict[str, float]:
    """The time runs until every request has its verdict, and the collector must have found the planted leaks."""
    with bench.scratch() as folder, _collector(folder, "--manifest", bench.manifest(load)) as (server, port):
        cpu_before, start = _cpu_seconds(server), time.perf_counter()
        _send(port, bodies, CLIENTS, {})
        _wait(
            lambda: not _metrics(port)["ragtrace_gating_backlog_spans"], server, folder / "log", _METRICS_POLL_SECONDS
        )
        seconds, cpu_seconds = time.perf_counter() - start, _cpu_seconds(server) - cpu_before
        metrics = _metrics(port)
    found = metrics["ragtrace_requests_total"], metrics["ragtrace_leaks_total"]
    if found != (load.requests, load.planted_leaks):
        raise RagtraceError(f"the collector counted {found[0]:.0f} requests and {found[1]:.0f} leaks")
    return {
        "spans_per_second": round(load.spans / seconds),
        "cpu_us_per_span": round(1e6 * cpu_seconds / load.spans, 1),
    }


def try_peer(bench: Bench, peer: Peer) -> dict[str, float]:
    """The first batch is not timed, so that the peer's lazy imports do not count against it."""
    load = bench.workload(PEER_REQUESTS)
    first, *others = bodies_of(load)
    untimed = len(otlp_proto.decode(first, "the first batch"))
    with bench.scratch() as folder:
        log = folder / "log"
        with serving(peer.command(bench.work), log, peer.variables_for(folder)) as server:
            _wait(lambda: _answers(PORT), server, log)
            empty_bytes = peer.stored_bytes(folder)
            _send(PORT, [first], 1, peer.headers)
            _wait(lambda: peer.stored_spans(folder) == untimed, server, log)
            start = time.perf_counter()
            _send(PORT, others, CLIENTS, peer.headers)
            _wait(lambda: peer.stored_spans(folder) == load.spans, server, log)
            seconds = time.perf_counter() - start
            stored_bytes = peer.stored_bytes(folder) - empty_bytes
    return {
        "spans_per_second": round((load.spans - untimed) / seconds, 1),
        "bytes_per_span": round(stored_bytes / load.spans, 1),
    }


@contextmanager
def _collector(folder: Path, *options: str | Path) -> Iterator[tuple[subprocess.Popen[bytes], int]]:
    """Its process and its port."""
    log = folder / "log"
    with serving([RAGTRACE, "serve", "--store", folder / "store", "--http-port", "0", *options], log, {}) as server:
        _wait(lambda: _ANNOUNCED_PORT.search(log.read_text()), server, log)
        yield server, int(_ANNOUNCED_PORT.findall(log.read_text())[0])


def _metrics(port: int) -> dict[str, float]:
    with closing(HTTPConnection("127.0.0.1", port, timeout=_PATIENCE_SECONDS)) as connection:
        connection.request("GET", "/metrics")
        families = text_string_to_metric_families(connection.getresponse().read().decode())
    return {sample.name: sample.value for family in families for sample in family.samples}


def _send(port: int, bodies: list[bytes], clients: int, headers: Mapping[str, str]) -> list[float]:
    """Each client sends its next batch when the last is acknowledged. Returns the seconds that each batch took."""

    def client(number: int) -> list[float]:
        latencies = []
        with closing(HTTPConnection("127.0.0.1", port, timeout=_PATIENCE_SECONDS)) as connection:
            for body in bodies[number::clients]:
                start = time.perf_counter()
                connection.request("POST", "/v1/traces", body, {"Content-Type": "application/x-protobuf", **headers})
                response = connection.getresponse()
                reply = response.read()
                if response.status != 200:
                    raise RagtraceError(f"the server answered {response.status}: {reply[:200]!r}")
                latencies.append(time.perf_counter() - start)
        return latencies

    with ThreadPoolExecutor(clients) as pool:
        return [latency for latencies in pool.map(client, range(clients)) for latency in latencies]


def _cpu_seconds(server: subprocess.Popen[bytes]) -> float:
    parent = psutil.Process(server.pid)
    times = [process.cpu_times() for process in (parent, *parent.children(recursive=True))]
    return float(sum(each.user + each.system + each.children_user + each.children_system for each in times))


def _answers(port: int) -> bool:
    with closing(HTTPConnection("127.0.0.1", port, timeout=_PATIENCE_SECONDS)) as connection:
        try:
            connection.request("GET", "/v1/traces")
            connection.getresponse()
        except ConnectionError:
            return False
    return True


def _wait(
    reached: Callable[[], object], server: subprocess.Popen[bytes], log: Path, pause: float = _POLL_SECONDS
) -> None:
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while not reached():
        if server.poll() is not None or time.monotonic() > deadline:
            raise RagtraceError(f"the server stopped or stalled. Its log ends:\n{log.read_text()[-2000:]}")
        time.sleep(pause)


if __name__ == "__main__":
    name, work, scale = sys.argv[1:]
    print(json.dumps(try_peer(Bench(Path(work), float(scale)), PEERS[name])))
