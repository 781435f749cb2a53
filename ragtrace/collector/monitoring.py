"""Metrics, health, and the background work that reports to them. Every label has a bounded set of values."""

import logging
import threading
import time
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Self

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

from ragtrace._util.display import plural, printable
from ragtrace._util.retries import Backoff
from ragtrace.collector.refusals import RefusalReason
from ragtrace.contract.errors import RagtraceError
from ragtrace.contract.verdicts import Verdict
from ragtrace.gates.metrics import METRICS
from ragtrace.store import Store
from ragtrace.traces.coverage import LOST, ROUTE, UNREAD
from ragtrace.traces.remote import SendError

ACCEPTED = "accepted"

log = logging.getLogger("ragtrace.collector")

_MOST_SERVICES = 50
_OTHER_SERVICES = "(other)"
# A late span or a new manifest often changes whether a request leaked, so leaks have counters of their own.
TRUST_METRICS = tuple(name for name in METRICS if name != "leak_rate")

_LONGEST_BACKOFF_SECONDS = 10.0
_LONGEST_ASKED_WAIT_SECONDS = 300.0

# The store tries again after 5 s, so a longer silence means that it works.
_QUIET_SECONDS = 15


class Metrics:
    """Prometheus metrics. Labels come from fixed lists, except those of `ServiceMetrics`.

    Every other series exists from the start: Prometheus sees no increase in one that first appears at 1.
    """

    def __init__(self) -> None:
        self.registry = CollectorRegistry()
        ProcessCollector(registry=self.registry)
        self.exports = self.counter("exports", "Export calls, by how they ended.", "transport", "outcome")
        for transport in ("http", "grpc"):
            for outcome in (ACCEPTED, *(reason.name.lower() for reason in RefusalReason)):
                self.exports.labels(transport, outcome)
        self.export_seconds = Histogram(
            "ragtrace_export_seconds", "From a whole body to its commit.", registry=self.registry
        )
        self.spans_accepted = self.counter("spans_accepted", "Spans committed to the store.")
        self.spans_rejected = self.counter("spans_rejected", "Spans left out of a request that was otherwise taken.")
        self.inflight_bytes = self.gauge("inflight_bytes", "Bytes of the bodies that are in memory.")
        self.task_failures = self.counter("task_failures", "Failed attempts of a task.", "task")
        self.task_failing = self.gauge("task_failing", "1 while a task's last attempt has failed.", "task")

    def counter(self, name: str, meaning: str, *labels: str) -> Counter:
        return Counter(f"ragtrace_{name}", meaning, labels, registry=self.registry)

    def gauge(self, name: str, meaning: str, *labels: str) -> Gauge:
        return Gauge(f"ragtrace_{name}", meaning, labels, registry=self.registry)


class ServiceMetrics:
    """Counters by service. A sender chooses that name, so only the first few get series of their own."""

    def __init__(self, metrics: Metrics) -> None:
        self.requests = metrics.counter("service_requests", "Requests judged, each once.", "service")
        self.verdicts = metrics.counter("service_verdicts", "Requests that came to a verdict.", "service", "verdict")
        self.leaks = metrics.counter("service_leaks", "Leaks found, once for each request and document.", "service")
        self.hits = metrics.counter("trust_hits", "The hits of a trust metric.", "service", "metric")
        self.cases = metrics.counter("trust_cases", "The cases that a trust metric could tell of.", "service", "metric")
        self._labels: dict[str, str] = {}
        self._begin(_OTHER_SERVICES)

    def label(self, service: str) -> str:
        if service not in self._labels and len(self._labels) < _MOST_SERVICES:
            self._labels[service] = self._begin(printable(service) or "(unnamed)")
        return self._labels.get(service, _OTHER_SERVICES)

    def _begin(self, label: str) -> str:
        self.requests.labels(label)
        self.leaks.labels(label)
        for verdict in (Verdict.PASS, Verdict.INCONCLUSIVE, Verdict.FAIL):
            self.verdicts.labels(label, verdict.value)
        for name in TRUST_METRICS:
            self.hits.labels(label, name)
            self.cases.labels(label, name)
        return label


class GateMetrics:
    """Only a collector that gates has these: a count of 0 leaks must mean that somebody looked."""

    def __init__(self, metrics: Metrics) -> None:
        self.by_service = ServiceMetrics(metrics)
        self.requests = metrics.counter("requests", "Requests judged, each once.")
        self.verdicts = metrics.counter("verdicts", "Requests that came to a verdict, at first or later.", "verdict")
        for verdict in (Verdict.PASS, Verdict.INCONCLUSIVE, Verdict.FAIL):
            self.verdicts.labels(verdict.value)
        self.verdict_changes = metrics.counter("verdict_changes", "Verdicts changed by a late span or a new manifest.")
        self.leaks = metrics.counter("leaks", "Leaks found, once for each request and document.")
        self.last_leak = metrics.gauge("last_leak_timestamp_seconds", "When a leak was last found, or 0.")
        self.suspected_leaks = metrics.counter("suspected_leaks", "What an access log forbade when its wait ran out.")
        self.revocation_delay = Histogram(
            "ragtrace_revocation_delay_seconds",
            "For each leak of a revoked document, the time since the revocation.",
            buckets=(1, 10, 60, 600, 3600, 86_400, 7 * 86_400),
            registry=metrics.registry,
        )
        self.unseen = {
            LOST: metrics.counter(LOST, "Requests that a process recorded and that never arrived."),
            UNREAD: metrics.counter(UNREAD, "Traces with a call of a model, tool or retriever, and no request."),
            ROUTE: metrics.counter(ROUTE, "Answers of watched routes that opened no request."),
        }
        self.excused = metrics.counter("excused", "What the policy keeps out of one of those three counts.", "kind")
        for kind in self.unseen:
            self.excused.labels(kind)
        self.unnumbered = metrics.counter("unnumbered_requests", "Requests judged among which loss cannot be seen.")
        self.open_processes = metrics.gauge("open_processes", "Processes that sent no closing checkpoint.")
        self.pending = metrics.gauge("pending_traces", "Traces with a request that waits for spans or permissions.")
        self.backlog = metrics.gauge("gating_backlog_spans", "Spans not yet judged, and one for each deferred trace.")
        self.deferred = metrics.gauge("gating_deferred_traces", "Traces that are large or wait for a custom rule.")
        self.lag = metrics.gauge("gating_lag_seconds", "For how long the oldest spans that are not judged have waited.")
        self.manifest_age = metrics.gauge("manifest_age_seconds", "Age of the newest manifest in force.")
        self.manifest_loaded = metrics.gauge("manifest_loaded_timestamp_seconds", "When the manifest was last read.")


class Health:
    """What is going wrong now. Each problem shows in the log, in the metrics and at /healthz."""

    def __init__(self, metrics: Metrics) -> None:
        self._metrics = metrics
        self._problems: dict[str, str] = {}
        self._lock = threading.Lock()

    @property
    def failing(self) -> list[str]:
        with self._lock:
            return sorted(self._problems)

    def watch(self, task: str) -> None:
        self._metrics.task_failures.labels(task)
        self._metrics.task_failing.labels(task)

    def failed(self, task: str, error: Exception) -> None:
        """Logs a cause once, however often it repeats."""
        cause = describe(error)
        with self._lock:
            self._metrics.task_failures.labels(task).inc()
            self._metrics.task_failing.labels(task).set(1)
            if self._problems.get(task) != cause:
                self._problems[task] = cause
                log.error("%s failed: %s", task, cause)

    def succeeded(self, task: str) -> None:
        with self._lock:
            if self._problems.pop(task, None) is not None:
                self._metrics.task_failing.labels(task).set(0)
                log.info("%s works again", task)


def describe(error: Exception) -> str:
    """Only our own messages are safe to log: any other may quote a span."""
    if isinstance(error, RagtraceError):
        return printable(str(error))
    if isinstance(error, OSError) and error.strerror:
        return error.strerror
    frames = traceback.extract_tb(error.__traceback__)
    place = f" at {Path(frames[-1].filename).name}:{frames[-1].lineno}" if frames else ""
    return f"unexpected {type(error).__name__}{place}"


class Job:
    """Calls `step` in a thread: at once again if it returns true, else after `interval`. A failure never ends it.

    On leaving, a job that is not failing may work off its backlog for `drain` seconds.
    """

    def __init__(
        self, name: str, step: Callable[[], bool | None], interval: float, health: Health, drain: float = 0
    ) -> None:
        self._name = name
        self._step = step
        self._failures = 0
        self._interval = interval
        self._health = health
        self._drain = drain
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._repeat, name=f"ragtrace-{name}", daemon=True)
        health.watch(name)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stopping.set()
        self._thread.join()

    def _repeat(self) -> None:
        pause = self._interval
        while not self._stopping.wait(pause):
            pause = self._attempt()
        deadline = time.monotonic() + self._drain
        while time.monotonic() < deadline and self._name not in self._health.failing and not self._attempt():
            pass

    def _attempt(self) -> float:
        """Returns the pause before the next attempt."""
        try:
            has_more = self._step()
        except Exception as error:
            self._health.failed(self._name, error)
            self._failures += 1
            backoff = Backoff(self._interval, _LONGEST_BACKOFF_SECONDS, _LONGEST_ASKED_WAIT_SECONDS)
            asked = (error.retry_after or 0) if isinstance(error, SendError) else 0
            return max(self._interval, backoff.pause(self._failures), backoff.pause(self._failures, asked))
        self._failures = 0
        self._health.succeeded(self._name)
        return 0 if has_more else self._interval


class StoreWatch:
    def __init__(self, store: Store, metrics: Metrics) -> None:
        self._store = store
        self._stats = store.stats()
        self._failing_until = 0.0
        metrics.gauge("store_bytes", "Size of the store.").set_function(lambda: self._stats.size_bytes)
        metrics.gauge("store_inbox_spans", "Spans not yet compacted.").set_function(lambda: self._stats.inbox_spans)
        metrics.gauge("store_segments", "Parquet segments.").set_function(lambda: self._stats.segments)
        damaged = metrics.gauge("store_damaged_parts", "Damaged parts of the store that the collector has met.")
        damaged.set_function(lambda: len(self._stats.damage))
        self._removed = metrics.counter("retention_removed_traces", "Traces that retention removed.")
        self._unread = metrics.counter("retention_unread_spans", "Spans removed before being forwarded or judged.")

    def step(self) -> None:
        before, self._stats = self._stats, self._store.stats()
        self._removed.inc(self._stats.removed_traces - before.removed_traces)
        self._unread.inc(self._stats.removed_unread_spans - before.removed_unread_spans)
        if self._stats.maintenance_failures > before.maintenance_failures:
            self._failing_until = time.monotonic() + _QUIET_SECONDS
        if time.monotonic() < self._failing_until:
            raise RagtraceError("the store cannot compact or apply retention; it has logged the cause")

    def check_damage(self) -> None:
        if damage := self._stats.damage:
            parts = plural(len(damage), "damaged part")
            raise RagtraceError(f"the store has {parts}, which it has logged. Run `ragtrace store verify`.")
