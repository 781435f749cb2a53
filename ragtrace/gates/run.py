"""Runs the gate over spans, files and stores."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from os import PathLike
from pathlib import Path

from ragtrace.access import Manifests
from ragtrace.contract.errors import InputError, RagtraceError
from ragtrace.contract.tokens import Key, keys_from_env
from ragtrace.gates.batch.buckets import find_trace, open_buckets
from ragtrace.gates.batch.cache import open_cache
from ragtrace.gates.batch.job import BucketJob, tally_traces
from ragtrace.gates.batch.workers import Progress, in_order, no_progress
from ragtrace.gates.engine import Gate, Judgement
from ragtrace.gates.header import Header
from ragtrace.gates.policy import Policy
from ragtrace.gates.report import Report, Tally
from ragtrace.gates.selection import EVERYTHING, Selection
from ragtrace.store.codec import by_trace
from ragtrace.store.erased import erased_counts
from ragtrace.store.sources import find_sources
from ragtrace.traces.span import Span


def gate_spans(
    spans: Iterable[Span], manifests: Manifests, policy: Policy | None = None, keys: Sequence[Key] | None = None
) -> Report:
    """Without `keys`, those in the environment are used."""
    gate = Gate(manifests, policy, keys_from_env() if keys is None else keys)
    tally = Tally()
    tally_traces(tally, gate, by_trace(spans))
    # A test often gates only its own part of what a longer-lived recorder made.
    tally.add_processes(tally.numbering.processes(EVERYTHING, excerpt=True), gate)
    return tally.report(gate)


def gate_paths(
    paths: Sequence[str | PathLike[str]],
    manifests: Manifests,
    policy: Policy | None = None,
    keys: Sequence[Key] | None = None,
    *,
    selection: Selection = EVERYTHING,
    skip_bad: bool = False,
    jobs: int = 1,
    scheduler: str | None = None,
    progress: Progress = no_progress,
    header: bool = False,
    cache: str | PathLike[str] | None = None,
) -> Report:
    """Paths are trace files, folders, globs or stores. With `skip_bad`, a run that skips anything cannot pass.

    A large input is shared among `jobs` processes, or among the workers of the Dask `scheduler`.
    With `header`, the report has digests of what it rests on.
    With a `cache` folder, a later run on the same stores judges only what has changed. A cluster uses none.
    """
    arguments = [str(path) for path in ([paths] if isinstance(paths, str | PathLike) else paths)]
    if scheduler and (files := find_sources(arguments)[1]):
        raise InputError(files[0], "", "is not a store. A cluster reads only stores, which hold no text.")
    gate = Gate(manifests, policy, keys_from_env() if keys is None else keys)
    tally = Tally()
    with open_buckets(arguments, tally.skipped if skip_bad else None, jobs, progress) as buckets:
        on_opening = len(tally.skipped)
        kept = None if cache is None or scheduler else open_cache(Path(cache), gate, buckets, selection)
        for done, part in enumerate(_tallies(BucketJob(gate, buckets, selection, header, kept), jobs, scheduler), 1):
            tally.merge(part)
            progress("judging", done, buckets.count)
            _ = manifests.warnings  # worked out once, and here the workers are not waiting for it
    # A cluster's buckets come in any order.
    tally.skipped[on_opening:] = sorted(tally.skipped[on_opening:])
    hours = (each for snapshot in buckets.snapshots for each in snapshot.erased)
    tally.counts.update(erased_counts(hours, selection.since_ns, selection.until_ns, selection.services))
    is_one_trace = tally.counts["traces"] == 1 and not buckets.snapshots
    tally.add_processes(tally.numbering.processes(selection, one_trace=is_one_trace), gate, selection.partial)
    report = tally.report(gate, selection)
    return replace(report, header=Header.of(gate, selection, tally.data)) if header else report


def judge_trace(gate: Gate, trace_id: str, paths: Sequence[str]) -> list[Judgement]:
    """The requests of one trace, of which there is at least one."""
    spans, arriving = find_trace(trace_id, paths)
    judgements = gate.judge(spans, arriving)
    if not judgements:
        raise RagtraceError(f"trace {spans[0].trace_id} has no request, retriever or reranker span")
    return judgements


def _tallies(job: BucketJob, processes: int, scheduler: str | None) -> Iterator[Tally]:
    if scheduler:
        from ragtrace.gates.batch.cluster import judge_on_cluster

        return judge_on_cluster(job, scheduler)
    return in_order(job, range(job.buckets.count), processes)
