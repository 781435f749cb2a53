"""The index of a long access log. It holds only tokens, is checked against the log, and can always be made again."""

import hashlib
import os
import shutil
import sqlite3
import tempfile
import threading
import zlib
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec

from ragtrace.access.history import KINDS, NEVER, Version
from ragtrace.access.sources.log import ReadPosition
from ragtrace.contract.errors import InputError

INDEX_VERSION = 2
_CHUNK_BYTES = 2**20
# SQLite's header has room for a number of our own, which is the checksum of all that follows the header.
_HEADER_BYTES, _CHECKSUM_AT = 100, 60
SPELLING = "n"
_DECODERS: dict[str, msgspec.msgpack.Decoder[Any]] = {
    letter: msgspec.msgpack.Decoder(list[Version[kind]])  # type: ignore[valid-type]
    for kind, letter in KINDS.items()
}


class LogState(msgspec.Struct):
    """What is known of the lines so far, besides their entries. It holds no name."""

    progress: ReadPosition = msgspec.field(default_factory=ReadPosition)
    version: int = INDEX_VERSION
    first_ns: int = NEVER
    first_crc: int = 0
    has_windows: bool = False
    lists_users: bool = False
    secret_lines: list[int] = []  # where each begins
    unchecked: dict[str, int] = {}  # documents of the last moment that may close a cycle, each with its line
    has_fingerprints: bool = False
    has_trust_labels: bool = False


class LogIndex:
    """A SQLite file that never changes: a newer one takes its name. Any thread may ask it."""

    def __init__(self, path: Path | None, content: bytes = b"", expected: ReadPosition | None = None) -> None:
        self.path = path
        uri = f"{path.absolute().as_uri()}?immutable=1" if path else ":memory:"
        self._database = sqlite3.connect(uri, uri=True, check_same_thread=False)
        # From Python 3.12 on, threads that share a connection share its statements too, and get each other's rows.
        self._lock = threading.Lock()
        if content:
            self._database.deserialize(content)
        self.state = msgspec.msgpack.decode(self._rows("SELECT content FROM state")[0][0], type=LogState)
        if path and expected and expected != self.state.progress:
            raise InputError(path, "", "was written again while the gate ran. Run it once more.")

    def __reduce__(self) -> tuple[Any, ...]:
        return LogIndex, (self.path, b"" if self.path else self._database.serialize(), self.state.progress)

    @classmethod
    def sound(cls, path: Path) -> "LogIndex | None":
        """None if it is absent, damaged or of another release: it is then made again from the log."""
        try:
            with open(path, "rb") as file:
                header = file.read(_HEADER_BYTES)
                if checksum(file).to_bytes(4) != header[_CHECKSUM_AT : _CHECKSUM_AT + 4]:
                    return None
                index = cls(path)
                is_same_file = os.path.samestat(os.fstat(file.fileno()), path.stat())
        except (OSError, sqlite3.Error, msgspec.DecodeError):
            return None
        return index if is_same_file and index.state.version == INDEX_VERSION else None

    def get(self, key: str) -> list[Any]:
        decode = _DECODERS[key[0]].decode if key[0] in _DECODERS else msgspec.msgpack.decode
        parts = self._rows("SELECT content FROM entries WHERE key = ? ORDER BY part", key)
        return [value for (content,) in parts for value in decode(content)]

    def keys(self, kind: str) -> list[str]:
        query = "SELECT DISTINCT key FROM entries WHERE key > ? AND key < ?"
        return [key for (key,) in self._rows(query, kind, chr(ord(kind) + 1))]

    def versions(self, kind: str) -> Iterator[tuple[str, list[Version[Any]]]]:
        """All of one kind in one pass, in the order of their keys. A key may come several times."""
        query = "SELECT key, content FROM entries WHERE key > ? AND key < ? ORDER BY key, part"
        decode = _DECODERS[kind].decode
        return ((key, decode(content)) for key, content in self._database.execute(query, (kind, chr(ord(kind) + 1))))

    def in_memory(self) -> "LogIndex":
        return LogIndex(None, self._database.serialize())

    def copy_to(self, database: sqlite3.Connection) -> None:
        self._database.backup(database)

    def _rows(self, query: str, *values: str) -> list[Any]:
        with self._lock:
            return self._database.execute(query, values).fetchall()


class IndexWriter(LogIndex):
    """The next index, under a name of its own until it is whole."""

    def __init__(self, folder: Path, earlier: LogIndex | None) -> None:
        self._folder = Path(tempfile.mkdtemp(prefix=".ragtrace-", dir=folder))
        self._database = sqlite3.connect(self._folder / "index")
        self._lock = threading.Lock()
        self._database.executescript("PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF; PRAGMA cache_size = -65536")
        if earlier:
            earlier.copy_to(self._database)
        self._database.executescript(
            """CREATE TABLE IF NOT EXISTS entries (key TEXT, part INTEGER, content BLOB, PRIMARY KEY (key, part))
            WITHOUT ROWID; CREATE TABLE IF NOT EXISTS state (content BLOB)"""
        )

    def add(self, values: dict[str, list[Any]], part: int) -> None:
        rows = ((key, part * (key[0] != SPELLING), msgspec.msgpack.encode(values[key])) for key in sorted(values))
        self._database.executemany("INSERT OR IGNORE INTO entries VALUES (?, ?, ?)", rows)

    def finish(self, state: LogState, path: Path | None, like: Path) -> LogIndex:
        """With no `path`, the index lives only as long as this process."""
        self._database.execute("DELETE FROM state")
        self._database.execute("INSERT INTO state VALUES (?)", (msgspec.msgpack.encode(state),))
        self._database.commit()
        if path is None:
            return self.in_memory()
        draft = self._folder / "index"
        with open(draft, "r+b") as file:
            file.seek(_HEADER_BYTES)
            summed = checksum(file)
            file.seek(_CHECKSUM_AT)
            file.write(summed.to_bytes(4))
        shutil.copymode(like, draft)
        # Opened first, since another process may put its own in that place at any moment.
        index = LogIndex(draft)
        index.path = draft.replace(path)
        return index

    def close(self) -> None:
        self._database.close()
        shutil.rmtree(self._folder, ignore_errors=True)


class KeptDigest:
    """A file beside an index, with the last digest that took a walk through the whole log.

    `basis` stands for all that the digest was made from. With another basis, or broken, the file reads as absent.
    """

    def __init__(self, index: Path, basis: str) -> None:
        self._index, self._path, self._basis = index, index.with_suffix(".digest"), basis

    def read(self) -> str | None:
        with suppress(OSError, ValueError):
            content = self._path.read_text("ascii")
            digest = content.rpartition(" ")[2]
            return digest if content == self._content(digest) else None
        return None

    def write(self, digest: str) -> None:
        """If that fails, the next run only takes as long as this one."""
        with suppress(OSError), tempfile.TemporaryDirectory(prefix=".ragtrace-", dir=self._path.parent) as folder:
            draft = Path(folder, "digest")
            draft.write_text(self._content(digest), "ascii")
            shutil.copymode(self._index, draft)
            draft.replace(self._path)

    def _content(self, digest: str) -> str:
        return f"ragtrace-digest 1 {hashlib.sha256(f'{self._basis} {digest}'.encode()).hexdigest()} {digest}"


def checksum(file: Any, size: int = NEVER, crc: int = 0) -> int:
    while size > 0 and (chunk := file.read(min(size, _CHUNK_BYTES))):
        crc, size = zlib.crc32(chunk, crc), size - len(chunk)
    return crc
