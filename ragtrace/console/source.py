"""Where judged requests come from: a running collector, or files that are judged once into a temporary index."""

import re
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, nullcontext, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Protocol, Self

from ragtrace._util.display import plural
from ragtrace.access import Manifests
from ragtrace.collector import Collector
from ragtrace.collector.keys import KEYS
from ragtrace.collector.service import DAMAGE, GATING, PERMISSIONS, RELOAD, SYNC
from ragtrace.collector.verdicts import InputsDigest, failure_of, request_row
from ragtrace.console.file_incidents import FileIncidents
from ragtrace.contract.errors import InputError
from ragtrace.contract.secrets import SecretScanner
from ragtrace.contract.times import format_time
from ragtrace.gates import Gate
from ragtrace.gates.batch.buckets import whole_traces
from ragtrace.gates.findings import Cause
from ragtrace.gates.rules import BUILT_IN
from ragtrace.incidents.audit import Origin
from ragtrace.store import RequestRow, StoreReader, VerdictIndex, find_sources
from ragtrace.store.codec import decode_runs, encode_run
from ragtrace.store.erased import Erased, erased_in
from ragtrace.store.incidents import IncidentBook
from ragtrace.store.layout import INCIDENTS
from ragtrace.traces.coverage import Mark, Unseen
from ragtrace.traces.span import Span

_HIDDEN = "[name]"
_WORD = re.compile(r"\w+(?:[-.@]\w+)*")
_PART = re.compile(r"\w+(?:-\w+)*")

_BATCH_ROWS = 50_000


class Mask:
    """Hides what the unsealed manifests list: always their secrets, and their names unless those are revealed."""

    def __init__(self, manifests: Manifests, reveal: bool) -> None:
        names = set() if reveal else {name.casefold() for name in manifests.names().values()}
        self._secrets = manifests.scanner
        # A short name counts only as a whole word, or the group `hr` would be found in `thread`.
        self._words = {name for name in names if _WORD.fullmatch(name)}
        self._phrases = SecretScanner(names - self._words)

    def __call__(self, text: str) -> str:
        text = self._phrases.mask(self._secrets.mask(text), _HIDDEN)
        return _PART.sub(self._hide, _WORD.sub(self._hide, text))

    def _hide(self, word: re.Match[str]) -> str:
        return _HIDDEN if word[0].casefold() in self._words else word[0]


class RequestSource(Protocol):
    """Any thread may use one."""

    is_live: bool
    is_partial: bool
    description: str

    @property
    def gate(self) -> Gate: ...

    @property
    def inputs(self) -> InputsDigest: ...

    @property
    def origin(self) -> Origin: ...

    @property
    def index(self) -> VerdictIndex | None:
        """None if nothing is being judged."""

    @property
    def incidents(self) -> IncidentBook | FileIncidents: ...

    def trace(self, trace_id: str) -> tuple[list[Span], bool]:
        """Its spans, if any, and whether more may still arrive."""

    def doubts(self, since_ns: int | None) -> Iterator[str]:
        """Why the index may not hold what the gate would find from that time on."""

    def erased(self) -> Sequence[Erased]: ...

    def mask(self, text: str) -> str:
        """Text from a span, as it may be shown."""


def shown_cause(source: RequestSource, cause: Cause) -> Cause:
    """The contract's rules speak in fixed phrases. A custom one may quote a span."""
    if any(rule.id == cause.rule for rule in BUILT_IN):
        return cause
    return cause._replace(message=source.mask(cause.message), remedy=source.mask(cause.remedy))


class LiveSource:
    """A running collector."""

    is_live = True
    is_partial = False
    description = "Live, from this collector's store."

    def __init__(self, collector: Collector) -> None:
        self._collector = collector

    @property
    def gate(self) -> Gate:
        return self._collector.reloader.current.gate

    @property
    def inputs(self) -> InputsDigest:
        return self._collector.reloader.current.inputs

    @property
    def origin(self) -> Origin:
        settings = self._collector.settings
        return Origin([self._collector.store.path], settings.manifest, settings.policy)

    @property
    def index(self) -> VerdictIndex | None:
        return self._collector.store.verdicts if self._collector.coverage else None

    @property
    def incidents(self) -> IncidentBook:
        return self._collector.store.incidents

    def trace(self, trace_id: str) -> tuple[list[Span], bool]:
        with self._collector.store.reader() as reader:
            return reader.trace(trace_id), trace_id in reader.arriving()

    def doubts(self, since_ns: int | None) -> Iterator[str]:
        coverage, failing = self._collector.coverage, self._collector.health.failing
        if coverage is None:
            return
        if GATING in failing:
            yield "gating is failing, so new requests are not judged. The collector's log has the cause"
        elif coverage.is_behind():
            yield "the collector is behind: it has stored requests that it has not judged yet. Reload in a moment"
        if DAMAGE in failing:
            yield "part of the store is damaged, so some requests cannot be judged. Run `ragtrace store verify`"
        if KEYS in failing:
            yield "the collector lacks a key that stored requests were recorded with, so it cannot judge them again"
        if RELOAD in failing:
            yield "the manifest or policy on disk cannot be read, so an older one is in force. The log has the cause"
        if SYNC in failing:
            yield "the sync fails, so the access log learns of no change. The collector's log has the cause"
        if PERMISSIONS in failing:
            yield "the access log has fallen behind, so the newest requests cannot be judged"
        if (began := coverage.unjudged_before()) and (since_ns or 0) < began:
            yield (
                f"live gating covers only what was received since {format_time(began)}. "
                "Choose a later period, or judge the whole store with `ragtrace gate` or `ragtrace ui`"
            )

    def erased(self) -> Sequence[Erased]:
        return erased_in(self._collector.store.path)

    def mask(self, text: str) -> str:
        """The store holds only what the scrubber let through."""
        return text


class FileSource:
    """Reads and judges everything on entering. With `skip_bad`, unreadable input becomes a doubt."""

    is_live = False
    index: VerdictIndex
    incidents: FileIncidents

    def __init__(
        self,
        paths: Sequence[str],
        gate: Gate,
        *,
        reveal: bool = False,
        skip_bad: bool = False,
        partial: bool = False,
        origin: Origin | None = None,
    ) -> None:
        self.origin = origin or Origin(paths)
        self.is_partial = partial
        self.gate = gate
        self.inputs = InputsDigest(gate)
        self.description = f"From files, as they were at {datetime.now(UTC):%Y-%m-%d %H:%M} UTC."
        self._paths = paths
        self._stores, self._files = find_sources(paths)
        self._mask = Mask(gate.manifests, reveal)
        self._skip_bad = skip_bad
        self._skipped: list[str] = []
        self._erased: list[Erased] = []
        # Raw spans may hold text, so they stay in memory and never reach the temporary folder.
        self._held: dict[str, tuple[bytes, int, bool]] = {}

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="ragtrace-ui-"))
            self.index = stack.enter_context(VerdictIndex(Path(folder, "verdicts.sqlite")))
            with IncidentBook(Path(folder, INCIDENTS)) as found:
                self._judge(found)
                self.incidents = FileIncidents(found, self._stores)
            self._resources = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._resources.close()

    def trace(self, trace_id: str) -> tuple[list[Span], bool]:
        if self._files:
            run, count, arriving = self._held.get(trace_id, (b"", 0, False))
            return decode_runs(run, count), arriving
        spans, arriving = [], False
        for store in self._stores:
            try:
                with StoreReader(store) as reader:
                    spans += reader.trace(trace_id)
                    arriving |= trace_id in reader.arriving()
            except InputError:
                if not self._skipped:
                    raise
        return spans, arriving

    def doubts(self, since_ns: int | None) -> Iterator[str]:
        if self._skipped:
            yield f"{plural(len(set(self._skipped)), 'unreadable input')} had to be skipped, such as {self._skipped[0]}"

    def erased(self) -> Sequence[Erased]:
        return self._erased

    def mask(self, text: str) -> str:
        return self._mask(text)

    def _keep(self, rows: list[RequestRow], found: IncidentBook) -> None:
        self.index.replace(rows)
        found.note(failure_of(row) for row in rows if row.incident)

    def _judge(self, found: IncidentBook) -> None:
        rows: list[RequestRow] = []
        # By whether their traces are still arriving.
        marks: dict[bool, list[Mark]] = {False: [], True: []}
        unseen: dict[bool, dict[str, list[Unseen]]] = {False: {}, True: {}}
        traces = 0
        for spans, arriving in whole_traces(self._paths, self._skipped if self._skip_bad else None):
            trace_id = spans[0].trace_id
            judged = self.gate.judge_batch([spans], {trace_id} if arriving else ())
            if judged.judgements and self._files:
                self._held[trace_id] = encode_run(spans), len(spans), arriving
            traces += judged.traces
            marks[arriving] += judged.marks
            if judged.unseen:
                unseen[arriving][trace_id] = judged.unseen
            rows += (request_row(judgement, self.inputs) for judgement in judged.judgements)
            if len(rows) >= _BATCH_ROWS:
                self._keep(rows, found)
                rows = []
        self._keep(rows, found)
        for store in self._stores:
            with suppress(InputError) if self._skipped else nullcontext():
                self._erased += erased_in(store)
        # As in the gate, a file with one trace, and no checkpoint or sampler, was picked by hand.
        is_whole_run = any(mark.checkpoint or mark.sampled for mark in marks[False])
        self.is_partial |= traces == 1 and not self._stores and not is_whole_run
        for arriving in (False, True):
            self.index.coverage.note(marks[arriving], noticed_ns=int(arriving))
            self.index.coverage.replace_unseen(unseen[arriving], noticed_ns=int(arriving))
        self.index.coverage.settle(until_ns=0)
