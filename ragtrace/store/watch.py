"""Lets the writer go on with what is whole, and remembers the damage that it met on the way."""

import logging
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar

from ragtrace._util.files import Stamp, stamp_of
from ragtrace.store.damage import DamagedPart, examine_batch, examine_segment
from ragtrace.store.database import Database
from ragtrace.store.inbox import read_segments, read_uncompacted
from ragtrace.store.layout import SEGMENTS, DamageError
from ragtrace.store.reader import StoreReader
from ragtrace.store.snapshot import read_snapshot, with_notes
from ragtrace.traces.span import Span

_Result = TypeVar("_Result")

_log = logging.getLogger("ragtrace.store")


class DamageWatch:
    """Thread-safe. A part is examined when a read of it fails, and not before."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._root = database.file.parent
        # By file and place. A segment has a stamp, by which it shows when a sound copy is put in its place.
        self._parts: dict[tuple[str, str], tuple[DamagedPart, Stamp | None]] = {}
        self._messages: dict[tuple[str, str], str] = {}
        self._replacements = 0

    def parts(self) -> list[DamagedPart]:
        """Those that the store still lists."""
        for place, (_, stamp) in self._parts.copy().items():
            if stamp and stamp != stamp_of(stamp.path):
                self._replacements += 1
                self._parts.pop(place, None)
                self._messages.pop(place, None)
        return [part for part, _ in self._parts.copy().values()]

    def replacements(self) -> int:
        self.parts()
        return self._replacements

    def messages(self) -> tuple[str, ...]:
        self.parts()
        return tuple(self._messages.copy().values())

    def despite_damage(self, work: Callable[[], _Result]) -> _Result:
        """Repeats work that fails on a damaged part, which it is then to pass over."""
        met = set()
        while True:
            try:
                return work()
            except DamageError as error:
                if (place := (error.file, error.place)) in met:
                    raise
                met.add(place)
                self.examine(error)

    def examine(self, error: DamageError) -> None:
        path = Path(error.file)
        with self._database.reading() as connection:
            segments = [each for each in read_segments(connection, self._database.file) if each.name == path.name]
            batches = read_uncompacted(connection, self._database.file)[0] if path.parent.name != SEGMENTS else ()
        stamp = stamp_of(path) if segments else None
        found: list[DamagedPart | None] = [examine_segment(self._root, segment) for segment in segments]
        found += [examine_batch(self._root, batch) for batch in batches]
        for part in filter(None, found):
            self._parts[_place(part.error)] = part, stamp
            self.tell(part.error)
        if path.parent.name != SEGMENTS and not any(found):
            self.tell(error)

    def tell(self, error: DamageError, message: str | None = None) -> None:
        message = message or str(error)
        if self._messages.get(_place(error)) != message:
            self._messages[_place(error)] = message
            _log.error("the store is damaged, and goes on with what is whole: %s", message)

    def note_set_aside(self, part: DamagedPart) -> None:
        self._parts.pop(_place(part.error), None)
        self.tell(part.error, f"{part.error.finding}, and was set aside. {part.loss or 'No span was lost'}.")

    def traces(self, trace_ids: Iterable[str]) -> dict[str, list[Span]]:
        wanted = set(trace_ids)

        def read() -> dict[str, list[Span]]:
            with self._open(notes=False) as reader:
                return reader.traces(wanted)

        return self.despite_damage(read) if wanted else {}

    @contextmanager
    def reader(self) -> Iterator[StoreReader]:
        """It raises on damage that was not known yet. The next reader then passes over that too."""
        with self.despite_damage(lambda: self._open(notes=True)) as reader:
            try:
                yield reader
            except DamageError as error:
                self.examine(error)
                raise

    def _open(self, *, notes: bool) -> StoreReader:
        # No segment can be replaced while the database is held, so none is gone before it is pinned.
        with self._database.reading() as connection:
            snapshot = read_snapshot(self._root, connection, arriving=notes)
            return StoreReader((with_notes(snapshot, connection) if notes else snapshot).without(self.parts()))


def _place(error: DamageError) -> tuple[str, str]:
    return str(Path(error.file).absolute()), error.place
