"""Judges files while the console is being served, and again when they change."""

import os
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

from ragtrace._util.display import plural
from ragtrace._util.files import stamp_of
from ragtrace.collector.verdicts import InputsDigest
from ragtrace.console.file_incidents import FileIncidents
from ragtrace.console.listing import PAGE_SIZE
from ragtrace.console.source import FileSource
from ragtrace.contract.errors import RagtraceError
from ragtrace.contract.verdicts import Verdict
from ragtrace.gates import Gate
from ragtrace.gates.render.view import revealed_names
from ragtrace.incidents.audit import Origin
from ragtrace.store import RequestRow, VerdictIndex
from ragtrace.store.erased import Erased
from ragtrace.traces.span import Span

_SMALL_BYTES = 2**20
_SHORTEST_REST_SECONDS = 1
# Files that keep changing must leave the pages whole for most of the time.
_REST_PER_SECOND_OF_WORK = 4

_LOADING = "loading"


@dataclass
class Progress:
    """Of one judging. `done` and `total` are the parts of its `phase`. An `error` has ended it."""

    phase: str = _LOADING
    done: int = 0
    total: int = 0
    requests: int = 0
    failed: int = 0
    leaked: int = 0
    error: RagtraceError | None = None
    # The first failures, by whether they leaked, so that failures of another kind cannot crowd the leaks out.
    _failures: dict[bool, list[RequestRow]] = field(default_factory=lambda: {True: [], False: []})

    @property
    def is_loading(self) -> bool:
        return self.phase == _LOADING

    @property
    def failures(self) -> list[RequestRow]:
        return [*self._failures[True], *self._failures[False]]

    def advance(self, phase: str, done: int, total: int) -> None:
        self.phase, self.done, self.total = phase, done, total

    def judged(self, row: RequestRow) -> None:
        self.requests += 1
        if row.verdict is Verdict.FAIL:
            leaked = "leak" in row.rules
            if len(self._failures[leaked]) < PAGE_SIZE:
                self._failures[leaked].append(row)
            self.failed += 1
            self.leaked += leaked


class WatchedFiles:
    """A source of requests that is whole only while its `progress` is None. Read it inside `reading`.

    `find` lists the stores and trace files as they are now. `load` makes the gate, which may take seconds.
    """

    is_live = False
    _current: FileSource

    def __init__(
        self,
        find: Callable[[], Sequence[str]],
        load: Callable[[], Gate],
        origin: Origin,
        *,
        reveal: bool = False,
        skip_bad: bool = False,
        partial: bool = False,
    ) -> None:
        self._find, self._load, self._origin = find, load, origin
        self.reveal, self._skip_bad, self._partial = reveal, skip_bad, partial
        self.names: dict[str, str] = {}
        self.progress: Progress | None = Progress()
        self.has_stopped = False
        self._gate: Gate | None = None
        self._judged: object = None
        self._readers, self._turn = 0, threading.Condition()
        self._resources = ExitStack()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._resources.close()

    def is_small(self) -> bool:
        """Whether judging takes so short a moment that a page of progress would only be in the way."""
        paths = [*self._find(), *self._origin.manifests]
        return _can_be_read_again(paths) and sum(map(_size, paths)) <= _SMALL_BYTES

    def judge(self) -> int:
        """Returns the number of requests. An error is raised, and stays in `progress`."""
        with self._turn:
            self._turn.wait_for(lambda: not self._readers)
            self.progress = progress = Progress()
        try:
            self._judged = self._look()
            gate, paths = self._loaded(), self._find()
            self._resources.close()
            self._current = FileSource(
                paths,
                gate,
                reveal=self.reveal,
                skip_bad=self._skip_bad,
                partial=self._partial,
                origin=replace(self._origin, sources=paths),
                watcher=progress,
            )
            self._resources.enter_context(self._current)
        except RagtraceError as error:
            progress.error = error
            raise
        self.progress = None
        return progress.requests

    def follow(self, tell: Callable[[str], None]) -> None:
        """Judges whenever there is something new, until it is interrupted.

        If the first judging fails before it has judged a request, there is nothing to show, and the error is raised.
        """
        try:
            self._loaded()
            while True:
                began, is_first = time.monotonic(), self._judged is None
                if self._look() != self._judged:
                    tell("Judging the traces...")
                    try:
                        tell(f"Judged {plural(self.judge(), 'request')}.")
                    except RagtraceError as error:
                        if is_first and self.progress and not self.progress.requests:
                            raise
                        tell(f"error: {error}")
                time.sleep(max(_SHORTEST_REST_SECONDS, _REST_PER_SECOND_OF_WORK * (time.monotonic() - began)))
        finally:
            self.has_stopped = True

    @contextmanager
    def reading(self) -> Iterator[Progress | None]:
        """No judging begins inside, so what is whole at its start stays whole."""
        with self._turn:
            self._readers += 1
            progress = self.progress
        try:
            yield progress
        finally:
            with self._turn:
                self._readers -= 1
                self._turn.notify_all()

    def _loaded(self) -> Gate:
        if self._gate is None:
            self._gate = self._load()
            self.names.update(revealed_names(self._gate.manifests, self.reveal))
        return self._gate

    def _look(self) -> object:
        """Changes when the input does. A store counts by its presence, since a collector changes it all the time."""
        try:
            paths = self._find()
        except RagtraceError as error:
            return str(error)
        if not _can_be_read_again(paths):
            return ()
        return [path if os.path.isdir(path) else stamp_of(Path(path)) for path in paths]

    @property
    def is_partial(self) -> bool:
        return self._current.is_partial

    @property
    def description(self) -> str:
        return self._current.description

    @property
    def gate(self) -> Gate:
        return self._current.gate

    @property
    def inputs(self) -> InputsDigest:
        return self._current.inputs

    @property
    def origin(self) -> Origin:
        return self._current.origin

    @property
    def index(self) -> VerdictIndex | None:
        return None if self.progress else self._current.index

    @property
    def incidents(self) -> FileIncidents:
        return self._current.incidents

    def trace(self, trace_id: str) -> tuple[list[Span], bool]:
        return self._current.trace(trace_id)

    def doubts(self, since_ns: int | None) -> Iterator[str]:
        return self._current.doubts(since_ns)

    def erased(self) -> Sequence[Erased]:
        return self._current.erased()

    def mask(self, text: str) -> str:
        return self._current.mask(text)


def _can_be_read_again(paths: Sequence[str | Path]) -> bool:
    """Standard input and pipes cannot."""
    return not any(path == "-" or Path(path).is_fifo() or Path(path).is_char_device() for path in paths)


def _size(path: str | Path) -> int:
    inside = (Path(folder, name) for folder, _, names in os.walk(path) for name in names)
    return sum(stamp_of(file).size for file in (Path(path), *inside))
