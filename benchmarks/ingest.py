"""The rows that load the collector: its rate and disk beside the peers', and its latency under many clients."""

from collections.abc import Callable
from functools import partial
from statistics import median

from benchmarks.bench import Bench
from benchmarks.load import CLIENTS, InOrder, bodies_of, try_collector, try_gating
from benchmarks.peers import chosen_peers, isolated
from benchmarks.processes import figures_of, module
from benchmarks.results import Line, Result, Target, spread
from benchmarks.workload import SPANS_PER_BATCH

_REQUESTS = 50_000
_MANY_CLIENTS = 32

Trials = list[dict[str, float]]


def ingest(bench: Bench) -> Callable[[], Result]:
    load = bench.workload(_REQUESTS)
    bench.manifest(load)
    peers = chosen_peers() if bench.peers else []
    commands = {str(peer): isolated(module("load", peer.name, bench.work, bench.scale)) for peer in peers}
    for peer in peers:
        peer.install(bench.work)

    def measure() -> Result:
        bodies, in_order = bodies_of(load), bodies_of(InOrder(load.requests, load.documents, load.users))
        own = {
            "ragtrace": partial(try_collector, bench, load, bodies, CLIENTS),
            "gating, in order": partial(try_gating, bench, load, in_order),
            "gating, shuffled": partial(try_gating, bench, load, bodies),
        }
        theirs = bench.rounds(own | {name: partial(figures_of, command) for name, command in commands.items()})
        ours, ordered, shuffled = map(theirs.pop, own)

        def line(what: str, trials: Trials, figure: str, unit: str, target: Target) -> Line:
            best = max if target.at_least else min
            rival = best((median(_column(each, figure)) for each in theirs.values()), default=None)
            beside = "; ".join(f"{name}: {spread(_column(each, figure), unit)}" for name, each in theirs.items())
            values = _column(trials, figure)
            return Line(what, spread(values, unit), beside, rival and median(values) / rival, target)

        def rate(what: str, trials: Trials, times: int) -> Line:
            return line(what, trials, "spans_per_second", "spans/s", Target(times, at_least=True))

        lines = [
            rate("Durable, scrubbed ingest until gateable", ours, 50),
            rate("Ingest with live gating until all is judged, spans in an exporter's order", ordered, 30),
            rate("Ingest with live gating until all is judged, spans shuffled", shuffled, 30),
            line("Disk for a span", ours, "bytes_per_span", "bytes", Target(0.2)),
        ]
        # A rate at which compaction falls behind cannot be kept up all day.
        sustained = [trial["spans_per_second"] * trial["compacted_share"] for trial in ours]
        sizes = _column(ours, "bytes_per_span")
        return Result(lines, {"sustained_spans_per_second": median(sustained), "bytes_per_span": median(sizes)})

    return measure


def latency(bench: Bench) -> Callable[[], Result]:
    load = bench.workload(_REQUESTS)
    bench.manifest(load)

    def measure() -> Result:
        # With this setting, one compaction follows the other from the first batch on.
        trial = partial(try_collector, bench, load, bodies_of(load), _MANY_CLIENTS, "--compact-every", "0.1s")
        (trials,) = bench.rounds({"ragtrace": trial}).values()
        compacted = median(_column(trials, "compacted_share"))
        what = f"Ingest p99 for a batch of {SPANS_PER_BATCH} spans, {_MANY_CLIENTS} clients, during compaction"
        beside = f"p50: {spread(_column(trials, 'p50_ms'), 'ms')}; {compacted:.0%} of the spans compacted meanwhile"
        return Result([Line(what, spread(_column(trials, "p99_ms"), "ms"), beside)])

    return measure


def _column(trials: Trials, figure: str) -> list[float]:
    return [trial[figure] for trial in trials]
