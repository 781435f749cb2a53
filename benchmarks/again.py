"""The rows that gate a store again after 1% more traffic. At two sizes, since starting costs the same at both."""

import os
import shutil
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from benchmarks.bench import Bench, say
from benchmarks.gate import REQUESTS, gate
from benchmarks.processes import Run
from benchmarks.results import Result, Target, compared
from benchmarks.workload import SPANS_PER_BATCH, SPANS_PER_REQUEST, Workload
from ragtrace.contract.errors import RagtraceError
from ragtrace.store import Store
from ragtrace.store.layout import INBOX, MARKER, SEGMENTS
from ragtrace.traces import Span

_MANY_REQUESTS = 1_000_000


class Grown(Workload):
    """A workload and 1% more."""

    def __init__(self, before: Workload) -> None:
        super().__init__(before.requests * 101 // 100, before.documents, before.users)
        self._first_new = before.requests

    def new_batches(self) -> Iterator[list[Span]]:
        users, docs = self.accesses()
        spans = [
            self._span(request, position, int(users[request]), docs[request].tolist())
            for request in range(self._first_new, self.requests)
            for position in range(SPANS_PER_REQUEST)
        ]
        return (spans[first : first + SPANS_PER_BATCH] for first in range(0, len(spans), SPANS_PER_BATCH))


def again(bench: Bench, requests: int = REQUESTS) -> Callable[[], Result]:
    load = bench.workload(requests)
    grown, original = Grown(load), bench.store(load)
    bench.manifest(load)

    def after(first: Path, store: Path) -> Run:
        """With a copy of what the first run kept, so that no round gains from the one before."""
        with bench.scratch() as folder:
            return gate(bench, store, grown, cache=shutil.copytree(first, folder / "cache"))

    def measure() -> Result:
        with bench.scratch() as folder:
            store, cache = _copy(original, folder / "store"), folder / "cache"
            cache.mkdir()
            say(f"  first: {gate(bench, store, load, cache=cache)}")
            with Store(store, background=False) as writer:
                for batch in grown.new_batches():
                    writer.append(batch)
                writer.compact()
            trials = {"afresh": partial(gate, bench, store, grown), "again": partial(after, cache, store)}
            fresh, later = bench.rounds(trials).values()
        if len({each.output for each in fresh + later}) > 1:
            raise RagtraceError("the second run's report differs from that of a first")
        ours, theirs = ([each.seconds for each in runs] for runs in (later, fresh))
        what = f"`gate` on a store of {load.requests:,} requests again, after 1% more"
        return Result([compared(what, ours, "a first run on the same store", theirs, "s", Target(0.1))])

    return measure


def again_large(bench: Bench) -> Callable[[], Result]:
    return again(bench, _MANY_REQUESTS)


def _copy(store: Path, target: Path) -> Path:
    """A segment never changes, so a link will do."""
    shutil.copytree(store / SEGMENTS, target / SEGMENTS, copy_function=os.link)
    for name in (MARKER, INBOX):
        shutil.copy(store / name, target)
    return target
