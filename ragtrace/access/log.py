"""An access log as a history in tokens. The bulk of a long one is kept in an index on disk, and the rest in memory."""

import heapq
import os
import re
import sqlite3
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from copy import copy
from functools import partial
from itertools import chain
from operator import itemgetter
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from ragtrace._util.files import Stamp, stamp_of
from ragtrace._util.gc_pause import collection_paused
from ragtrace.access.history import ALWAYS, KINDS, NEVER, History, IndexAt, Version, keyed
from ragtrace.access.log_index import SPELLING, IndexWriter, LogIndex, LogState, checksum
from ragtrace.access.model import Document, Group, Manifest, Record, User
from ragtrace.access.parse import CYCLES, cycles
from ragtrace.access.seal import Sealer, names_of, spellings_of
from ragtrace.access.sources.log import Change, LogReader, ReadPosition, secrets_at
from ragtrace.contract.errors import InputError
from ragtrace.contract.tokens import Key

# A shorter log is read in about a second. A longer one has its index written again when so many lines lie beyond it.
INDEXED_FROM_LINES, MOST_UNINDEXED_LINES = 100_000, 10_000

_LINES_PER_WRITE = 100_000
_REMEMBERED = 50_000
_PUNCTUATION = re.compile(r"[\W_]+")


def bare_spelling(name: str) -> str:
    """Of an id, however its words are joined."""
    return _PUNCTUATION.sub("", name).casefold()


class AccessLog(History):
    """Under one key. `key` is None for a sealed log. `secrets` are those of a plain one, in clear."""

    def __init__(self, path: Path, key: Key | None, key_id: str) -> None:
        super().__init__(Manifest(documents=(), key_id=key_id, source=str(path)))
        self.path, self.key = path, key
        self.state = LogState()
        self.secrets: frozenset[str] = frozenset()
        self.is_index_kept = True
        self._index: LogIndex | None = None
        self._stamp = Stamp(path)
        self._read_before = (0, 0)
        self._merged: dict[str, Sequence[Any]] = {}
        self._spellings: dict[str, list[str]] | None = None
        self._names: tuple[ReadPosition, dict[str, str]] = (ReadPosition(), {})

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_merged": {}, "_names": (ReadPosition(), {})}

    @classmethod
    def read(
        cls, path: Path, key: Key | None, key_id: str, earlier: "AccessLog | None" = None, keeps_index: bool = True
    ) -> "AccessLog":
        """If the file has only grown since `earlier` read it, only the new lines are read."""
        stamp = stamp_of(path)
        if earlier and earlier._stamp == stamp:
            return earlier
        if earlier and _checksum_of(path, earlier.state.progress.position) == earlier.state.progress.crc:
            log = cls.__new__(cls)
            vars(log).update(vars(earlier), state=_copied(earlier.state))
            log._read_before = earlier.state.progress.position, earlier.state.progress.crc
        else:
            log = cls(path, key, key_id)
            log.is_index_kept = keeps_index
            log._take_up_index()
        log._stamp = stamp
        log._read_on(stamp.size)
        return log

    @property
    def index_path(self) -> Path:
        return self.path.with_name(f".{self.path.name}.{self.head.key_id}.index")

    @property
    def has_index_file(self) -> bool:
        return self._index is not None and self._index.path is not None

    def get(self, key: str) -> Sequence[Any]:
        if self._index is None:
            return self.values.get(key, ())
        found = self._merged.get(key)
        if found is None:
            if len(self._merged) >= _REMEMBERED:
                self._merged.clear()
            found = self._merged[key] = [*self._index.get(key), *self.values.get(key, ())]
        return found

    def names(self, kind: str) -> Iterable[str]:
        return dict.fromkeys(
            chain((key[1:] for key in self._index.keys(kind)) if self._index else (), super().names(kind))
        )

    def versions(self, kind: str) -> Iterator[Version[Any]]:
        """All of one kind: by name, and then in the order of the log."""
        unindexed = ((key, self.values[key]) for key in sorted(self.values) if key[0] == kind)
        entries = heapq.merge(self._index.versions(kind) if self._index else (), unindexed, key=itemgetter(0))
        return chain.from_iterable(map(itemgetter(1), entries))

    def spellings(self, secret: str) -> Sequence[str]:
        return self._all_spellings().get(secret, (secret,))

    def written(self, index: IndexAt) -> Manifest:
        def records(kind: type[Any]) -> tuple[Any, ...]:
            return tuple(filter(None, (index.record(kind, name) for name in self.names(KINDS[kind]))))

        users = records(User) if self.lists_users else None
        return replace(self.head, documents=records(Document), users=users, groups=records(Group))

    def has_spelling(self, spelling: str) -> bool:
        """Whether a plain log has an id with this `bare_spelling`."""
        return self.key is not None and bool(self.get(SPELLING + self.key.token("text", spelling)[:16]))

    def plain_names(self) -> dict[str, str]:
        """Token to name. The index holds no name, so this reads the whole log, once."""
        progress, names = self._names
        if self.key and progress.position < self.state.progress.position:
            reader, names = LogReader(self.path, progress), dict(names)
            found = {
                pair for change in reader.changes(self.state.progress.position) for pair in names_of(change.record)
            }
            names |= {self.key.token(kind, name): name for kind, name in found}
            self._names = reader.progress, names
        return names

    def changes_since(self, position: int, crc: int) -> Iterator[Change] | None:
        """In tokens. None if the log's first `position` bytes do not have that checksum."""
        progress = self.state.progress
        is_known = (position, crc) in (self._read_before, (progress.position, progress.crc))
        if position > progress.position or not (is_known or _checksum_of(self.path, position) == crc):
            return None
        reader = LogReader(self.path, ReadPosition(position, has_header=position > 0, key_id=progress.key_id))
        sealer = Sealer(self.key) if self.key else None
        changes = reader.changes(progress.position)
        return (replace(each, record=sealer.record(each.record)) if sealer else each for each in changes)

    def sealed(self) -> "AccessLog":
        """For another machine: with no key, no secret and no file."""
        log = copy(self)
        log._spellings = self._all_spellings()
        log.key, log.secrets, log._index = None, frozenset(), self._index and self._index.in_memory()
        return log

    def _all_spellings(self) -> dict[str, list[str]]:
        """Of the secrets that have several, in tokens."""
        if self._spellings is None:
            token = partial(self.key.token, "secret") if self.key else str
            spellings = (each for each in spellings_of(sorted(self.secrets)).items() if len(each[1]) > 1)
            self._spellings = {token(one): list(map(token, same)) for one, same in spellings}
        return self._spellings

    def _take_up_index(self) -> None:
        index = LogIndex.sound(self.index_path)
        if index and _checksum_of(self.path, index.state.progress.position) == index.state.progress.crc:
            self._index, self.state = index, _copied(index.state)
            self.secrets = frozenset(secrets_at(self.path, self.state.secret_lines))

    @collection_paused()
    def _read_on(self, size: int) -> None:
        state, reader = self.state, LogReader(self.path, self.state.progress)
        sealer, secrets = Sealer(self.key) if self.key else None, set(self.secrets)
        # Until a change comes, `earlier` and this share what they hold and have worked out.
        copied: set[str] | None = None
        spelt: set[str] = set()
        writer, written_lines, last_ns = None, reader.progress.lines, reader.last_at_ns
        try:
            for change in reader.changes():
                if copied is None:
                    copied, self.values, self._merged, self.remembered = set(), dict(self.values), {}, {}
                if change.at_ns != last_ns:
                    self._refuse_cycles()
                last_ns, record = change.at_ns, change.record
                if sealer and isinstance(record, Document) and not secrets.issuperset(record.secrets):
                    secrets.update(record.secrets)
                    state.secret_lines.append(reader.line_start)
                sealed = self._note(change, sealer.record(record) if sealer else record, reader.progress)
                for key, value in chain(keyed(sealed), self._spelt(record, spelt)):
                    if key not in copied:
                        copied.add(key)
                        self.values[key] = list(self.values.get(key, ()))
                    self.values[key].append(value)
                if reader.progress.lines - written_lines >= _LINES_PER_WRITE:
                    writer, written_lines = self._spill(writer, reader.progress.lines), reader.progress.lines
                    copied, spelt = set(), set()
                if reader.position >= size:
                    break  # a busy writer must not keep this from ending
            state.progress = reader.progress
            self._close_moment()
            indexed = self._index.state.progress.lines if self._index and not writer else 0
            if writer or (
                state.progress.lines >= INDEXED_FROM_LINES and state.progress.lines - indexed >= MOST_UNINDEXED_LINES
            ):
                writer = self._spill(writer, state.progress.lines + 1)
                self._index = writer.finish(state, self.index_path if self.is_index_kept else None, self.path)
        except (OSError, sqlite3.Error) as error:
            cause = getattr(error, "strerror", None) or error
            raise InputError(self.index_path, "", f"cannot be written: {cause}") from None
        finally:
            if writer:
                writer.close()
        if len(secrets) > len(self.secrets):
            self.secrets, self._spellings = frozenset(secrets), None

    def _note(self, change: Change, record: Record, progress: ReadPosition) -> Version[Any]:
        state = self.state
        after_ns = change.at_ns if change.after_ns is None else change.after_ns
        state.first_crc = state.first_crc if state.first_ns != NEVER else progress.crc
        state.first_ns = min(state.first_ns, after_ns)
        state.has_windows |= after_ns < change.at_ns
        state.has_fingerprints |= isinstance(record, Document) and record.fingerprinted is not None
        state.has_trust_labels |= isinstance(record, Document) and record.trusted is not None
        if isinstance(record, User):
            state.lists_users = True
        elif isinstance(record, Document) and (record.inherits or record.derived_from):
            state.unchecked[record.id] = progress.lines
        return Version(change.at_ns, after_ns, record)

    def _spelt(self, record: Record, spelt: set[str]) -> Iterator[tuple[str, object]]:
        """The scrubber asks whether a span's name spells an id."""
        for _, name in names_of(record) if self.key else ():
            if name not in spelt and self.key:
                spelt.add(name)
                yield SPELLING + self.key.token("text", bare_spelling(name))[:16], True

    def _spill(self, writer: IndexWriter | None, part: int) -> IndexWriter:
        if writer is None:
            self.is_index_kept &= os.access(self.path.absolute().parent, os.W_OK)
            folder = self.path.absolute().parent if self.is_index_kept else Path(tempfile.gettempdir())
            self._index = writer = IndexWriter(folder, self._index)
        writer.add(self.values, part)
        self.values, self._merged = {}, {}
        return writer

    def _close_moment(self) -> None:
        state, progress = self.state, self.state.progress
        # More lines of the last moment may be on their way, and undo a cycle.
        if progress.complete_until_ns is not None and progress.complete_until_ns >= (progress.last_at_ns or ALWAYS):
            self._refuse_cycles()
        self.lists_users, self.has_windows = state.lists_users, state.has_windows
        self.known_until_ns = ALWAYS if progress.complete_until_ns is None else progress.complete_until_ns

    def _refuse_cycles(self) -> None:
        if not (lines := self.state.unchecked):
            return
        self._merged = {}
        find = IndexAt(self, NEVER).document
        for key, cause in CYCLES.items():
            starts = (document for name in lines if (document := find(name)) and getattr(document, key))
            for document, _ in cycles(starts, key, find):
                raise InputError(
                    self.path, f"line {lines.get(document.id) or max(lines.values())}, document.{key}", cause
                )
        self.state.unchecked, self._merged = {}, {}


def _copied(state: LogState) -> LogState:
    return replace(state, secret_lines=[*state.secret_lines], unchecked=dict(state.unchecked))


def _checksum_of(path: Path, end: int) -> int | None:
    """Of the bytes before `end`. None if the file has fewer."""
    with open(path, "rb") as file:
        crc = checksum(file, end)
        return crc if file.tell() == end else None
