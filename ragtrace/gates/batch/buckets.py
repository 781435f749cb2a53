"""Any mix of stores and files, as buckets of whole traces that each fit in memory."""

import os
import secrets
import zlib
from array import array
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import partial
from io import BytesIO
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING

import msgspec

from ragtrace._util.gc_pause import collection_paused
from ragtrace.contract.errors import InputError, RagtraceError
from ragtrace.gates.batch.workers import Progress, in_order, no_progress
from ragtrace.store.codec import bucket_count, by_trace, decode_runs
from ragtrace.store.sources import find_sources
from ragtrace.traces import Span, read_trace_file
from ragtrace.traces.reader import PART_BYTES, Part, PartError, split

if TYPE_CHECKING:
    from ragtrace.store import Snapshot, StoreReader
    from ragtrace.store.rows import Piece


_BITS = 15
_MOST_BUCKETS = 1 << _BITS
RUN_BYTES = 32 * 2**20

_ENTRY_BYTES = 16

# A span that holds text weighs as much as several of ours.
_BYTES_OF_A_SPAN = 512
_SPANS_IN_A_PART = 160
_ENOUGH_BUCKETS = 64

SHORTEST_PREFIX = 7  # as many as Jaeger's list shows


def _bit_reversed() -> list[int]:
    places = [0]
    for bit in reversed(range(_BITS)):
        places += [place | 1 << bit for place in places]
    return places


# As in a store's segments, so that a bucket is one stretch of a run for any power of two.
_PLACE = _bit_reversed()


@dataclass(frozen=True, slots=True)
class SortedRun:
    """Spans in the order of their buckets, after an index of offsets and counts. `source` is a file, or the bytes."""

    source: str | bytes
    spans: int
    size: int

    def stretch(self, number: int, of: int, parts: int) -> tuple[bytes, Sequence[int], Sequence[int]]:
        """A bucket's bytes, and at each edge of its parts the offset in the run and the count of spans before."""
        places = _MOST_BUCKETS // of
        with BytesIO(self.source) if isinstance(self.source, bytes) else open(self.source, "rb", buffering=0) as file:
            file.seek(_PLACE[number] * _ENTRY_BYTES)
            index = array("q", file.read((places + 1) * _ENTRY_BYTES))
            offsets, counts = (index[column :: 2 * places // parts] for column in (0, 1))
            file.seek(offsets[0])
            return file.read(offsets[-1] - offsets[0]), offsets, counts


def bucket_in_parts(runs: Sequence[SortedRun], number: int, of: int, parts: int) -> Iterator[list[Span]]:
    """`of` times `parts` is at most MOST_BUCKETS."""
    pieces: list[list[bytes]] = [[] for _ in range(parts)]
    spans = [0] * parts
    for run in runs:
        content, offsets, counts = run.stretch(number, of, parts)
        start = offsets[0]
        for part in range(parts):
            pieces[part].append(content[offsets[part] - start : offsets[part + 1] - start])
            spans[part] += counts[part + 1] - counts[part]
    for encoded, count in zip(pieces, spans, strict=True):
        yield decode_runs(b"".join(encoded), count)


@dataclass(slots=True)
class Spilled:
    """`unsplit` names the files that must be read again whole. The runs are then of no use."""

    runs: list[SortedRun] = field(default_factory=list)
    skipped: list[str] = field(default_factory=list)
    unsplit: set[str] = field(default_factory=set)


@collection_paused()
def _spill(parts: Sequence[Part], folder: str, skip_bad: bool, keep_last: bool) -> Spilled:
    """With `keep_last`, the last run stays in memory, so that a small input never touches the disk."""
    spilled = Spilled()

    def skip(error: InputError) -> None:
        spilled.skipped.append(str(error))

    batches = (batch for part in parts for batch in part.read(skip if skip_bad else None))
    try:
        for pieces, spans, is_last in _sorted_runs(batches):
            source = b"".join(pieces) if is_last and keep_last else _write(pieces, folder)
            spilled.runs.append(SortedRun(source, spans, sum(map(len, pieces))))
    except PartError:
        spilled.unsplit = {part.file for part in parts}
    return spilled


def _sorted_runs(batches: Iterable[list[Span]]) -> Iterator[tuple[list[bytes], int, bool]]:
    encode, crc32, mask = msgspec.msgpack.Encoder().encode, zlib.crc32, _MOST_BUCKETS - 1
    buckets: defaultdict[int, list[bytes]] = defaultdict(list)
    size = 0
    for batch in batches:
        for span in batch:
            encoded = encode(span)
            buckets[crc32(span.trace_id.encode()) & mask].append(encoded)  # bucket_of, without the call
            size += len(encoded)
        if size >= RUN_BYTES:
            yield *_with_index(buckets), False
            buckets, size = defaultdict(list), 0
    if buckets:
        yield *_with_index(buckets), True


def _with_index(buckets: dict[int, list[bytes]]) -> tuple[list[bytes], int]:
    offset, spans = (_MOST_BUCKETS + 1) * _ENTRY_BYTES, 0
    index, pieces = array("q", (offset, spans)), []
    for number in _PLACE:
        if encoded := buckets.pop(number, None):
            pieces.append(b"".join(encoded))
            offset, spans = offset + len(pieces[-1]), spans + len(encoded)
        index.extend((offset, spans))
    return [index.tobytes(), *pieces], spans


def _write(pieces: list[bytes], folder: str) -> str:
    path = os.path.join(folder, secrets.token_hex(8))
    try:
        with open(path, "xb", buffering=2**20) as file:
            file.writelines(pieces)
    except OSError as error:
        raise RagtraceError(f"{folder}: {error.strerror}. Set TMPDIR to a disk with room for the traces.") from None
    return path


@dataclass(slots=True)
class Buckets:
    """Can be pickled, and read by any process that sees the same files, while `open_buckets` has it open."""

    snapshots: "list[Snapshot]"
    runs: list[SortedRun]
    count: int
    parts: int
    skip_bad: bool
    _readers: "dict[int, StoreReader]" = field(default_factory=dict)

    def arriving(self) -> set[str]:
        """The traces of which a running collector may still receive spans."""
        return {trace_id for snapshot in self.snapshots for trace_id in snapshot.arriving.split()}

    def traces(self, number: int, skipped: list[str]) -> Iterator[dict[str, list[Span]]]:
        """A few dozen at a time. Spans that are judged while they are in the processor's cache take a fifth less."""
        sources = [bucket_in_parts(self.runs, number, self.count, self.parts)] if self.runs else []
        sources += (self._from_store(position, number, skipped) for position in range(len(self.snapshots)))
        for _ in range(self.parts):
            spans: list[Span] = []
            for source in sources:
                spans += next(source, ())
            yield by_trace(spans)
        yield from self.removed(number)

    def pieces(self, number: int) -> "list[Piece]":
        """The stores' rows, still encoded. Damage is raised, also with `skip_bad`."""
        readers = map(self._reader, range(len(self.snapshots)))
        return [piece for reader in readers for piece in reader.pieces(number, self.count)]

    def removed(self, number: int) -> Iterator[dict[str, list[Span]]]:
        """What retention has removed. As spans, so that an export of the stores says it too."""
        if number == 0:
            yield by_trace(span for snapshot in self.snapshots for span in snapshot.removed)

    def _from_store(self, position: int, number: int, skipped: list[str]) -> Iterator[list[Span]]:
        with _skipping(self.skip_bad, skipped):
            yield from self._reader(position).bucket_in_parts(number, self.count, self.parts)

    def _reader(self, position: int) -> "StoreReader":
        if position not in self._readers:
            self._readers[position] = _reader(self.snapshots[position])
        return self._readers[position]

    def close(self) -> None:
        while self._readers:
            self._readers.popitem()[1].close()


@contextmanager
def open_buckets(
    paths: Sequence[str], skipped: list[str] | None = None, processes: int = 1, progress: Progress = no_progress
) -> Iterator[Buckets]:
    """Reads every file first. With `skipped`, the faults of unreadable input go there instead of being raised."""
    stores, files = find_sources(paths)
    skip_bad, faults = skipped is not None, [] if skipped is None else skipped
    with ExitStack() as opened:
        readers = []
        for store in stores:
            with _skipping(skip_bad, faults):
                readers.append(opened.enter_context(_reader(store, faults if skip_bad else None)))
        runs = []
        if files:
            # Only its owner can open the folder. It holds whatever text the files hold.
            folder = opened.enter_context(TemporaryDirectory(prefix="ragtrace-"))
            for spilled in _spill_all(files, folder, skip_bad, processes, progress):
                runs += spilled.runs
                faults += spilled.skipped
        weight = sum(reader.spans for reader in readers)
        weight += sum(max(run.spans, run.size // _BYTES_OF_A_SPAN) for run in runs)
        count = min(_bucket_count(weight), _MOST_BUCKETS) if runs else _bucket_count(weight)
        parts = 1 << (weight // count // _SPANS_IN_A_PART).bit_length()
        parts = min(parts, _MOST_BUCKETS // count) if runs else parts
        buckets = Buckets([reader.snapshot for reader in readers], runs, count, parts, skip_bad)
        opened.callback(buckets.close)
        yield buckets


def _bucket_count(spans: int) -> int:
    """More than memory asks for if they are few, or one core would wait long for the other's last one."""
    count = bucket_count(spans)
    return count if count == 1 else max(count, min(4 * count, _ENOUGH_BUCKETS))


def _spill_all(files: list[str], folder: str, skip_bad: bool, processes: int, progress: Progress) -> list[Spilled]:
    def spill_parts(parts: list[Part]) -> list[tuple[list[Part], Spilled]]:
        tasks = _tasks(parts)
        work = partial(_spill, folder=folder, skip_bad=skip_bad, keep_last=len(tasks) == 1)
        # A pipe can be read only by the process that has it open.
        results = in_order(work, tasks, processes if all(part.is_file for part in parts) else 1)
        done = []
        for task, spilled in zip(tasks, results, strict=True):
            done.append((task, spilled))
            progress("reading", len(done), len(tasks))
        return done

    done = spill_parts([part for file in files for part in split(file)])
    unsplit = {file for _, spilled in done for file in spilled.unsplit}
    done = [(task, spilled) for task, spilled in done if task[0].file not in unsplit]
    return [spilled for _, spilled in done + spill_parts([Part(file, PART_BYTES) for file in sorted(unsplit)])]


def _tasks(parts: list[Part]) -> list[list[Part]]:
    """Small files are read together, so that they make few runs."""
    tasks: list[list[Part]] = []
    room = 0
    for part in parts:
        if part.within is not None or part.size > room or not tasks:
            tasks.append([])
            room = PART_BYTES
        tasks[-1].append(part)
        room = -1 if part.within is not None else room - part.size
    return tasks


def _reader(source: "Path | Snapshot", skipped: list[str] | None = None) -> "StoreReader":
    from ragtrace.store.reader import StoreReader

    return StoreReader(source, None if skipped is None else lambda error: skipped.append(str(error)))


@contextmanager
def _skipping(skip_bad: bool, skipped: list[str]) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        if not skip_bad:
            raise
        skipped.append(str(error))


def whole_traces(arguments: Sequence[str], skipped: list[str] | None = None) -> Iterator[tuple[list[Span], bool]]:
    """Each trace's spans, and whether a running collector may still receive more. Holds one bucket at a time."""
    faults = [] if skipped is None else skipped
    with open_buckets(arguments, skipped) as buckets:
        arriving = buckets.arriving()
        for number in range(buckets.count):
            for traces in buckets.traces(number, faults):
                for trace_id, trace in traces.items():
                    yield trace, trace_id in arriving


def find_trace(trace_id: str, arguments: Sequence[str]) -> tuple[list[Span], bool]:
    """One trace's spans, and whether it is still arriving. The id may be as Jaeger shows it, or its first digits."""
    typed = trace_id.strip().lower().removeprefix("0x")
    if not SHORTEST_PREFIX <= len(typed) <= 32 or typed.strip("0123456789abcdef"):
        raise RagtraceError(f"a trace id is 32 hex digits, of which at least the first {SHORTEST_PREFIX} must be given")
    whole_id = typed.zfill(32)

    def matching(spans: list[Span]) -> list[Span]:
        return [span for span in spans if span.trace_id == whole_id or span.trace_id.startswith(typed)]

    stores, files = find_sources(arguments)
    spans = [span for file in files for batch in read_trace_file(file) for span in matching(batch)]
    arriving: set[str] = set()
    for store in stores:
        from ragtrace.store.reader import StoreReader

        with StoreReader(store) as reader:
            arriving |= reader.arriving()
            exact = reader.trace(whole_id)
            spans += exact if exact or typed == whole_id else [s for batch in reader.batches() for s in matching(batch)]
    found = {span.trace_id for span in spans}
    if len(found) != 1:
        problem = f"{len(found)} traces start with" if found else "no trace has the id"
        raise RagtraceError(f"{', '.join(arguments)}: {problem} {typed}")
    return spans, not found.isdisjoint(arriving)
