"""One SQLite file, shared by the threads of a process."""

import shutil
import sqlite3
import tempfile
import threading
import zlib
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from ragtrace.contract.errors import InputError, RagtraceError
from ragtrace.store.checksums import DEFINITIONS, AlteredError, SummedTable
from ragtrace.store.layout import DamageError, HeldFile, StoreUnavailableError

_BUSY_SECONDS = 10
_LOG_BYTES = 16 << 20
_CACHE_KIB = 32 << 10
_DAMAGE = ("SQLITE_CORRUPT", "SQLITE_NOTADB", "SQLITE_ERROR")
_NEEDS_WRITING = ("SQLITE_CANTOPEN", "SQLITE_READONLY")


class Database:
    def __init__(self, file: Path, *, read_only: bool) -> None:
        self.file = file
        self._read_only = read_only
        self._lock = threading.RLock()
        self._copy: tempfile.TemporaryDirectory[str] | None = None
        self._closed = False
        with self._errors():
            self._connection = self._open_to_read() if read_only else self._open_to_write()
        self._held = HeldFile(file)
        self._held_log = HeldFile(file.with_name(f"{file.name}-wal"))

    def check_in_place(self) -> None:
        self._held.check()
        self._held_log.check()

    @contextmanager
    def reading(self) -> Iterator[sqlite3.Connection]:
        """Everything read inside is of one moment."""
        with self._transaction("BEGIN") as connection:
            yield connection

    @contextmanager
    def writing(self) -> Iterator[sqlite3.Connection]:
        """All or nothing, and on disk when the block ends."""
        with self._transaction("BEGIN IMMEDIATE") as connection:
            self.check_in_place()
            yield connection

    @contextmanager
    def checking(self) -> Iterator[sqlite3.Connection]:
        """As `reading`, for code that fails only on values that no writer stores, such as a text for a number."""
        try:
            with self.reading() as connection:
                yield connection
        except (AttributeError, KeyError, OverflowError, TypeError, ValueError):
            raise DamageError(self.file, "", "is damaged (it holds a value of the wrong kind)") from None

    @contextmanager
    def salvaging(self) -> Iterator[sqlite3.Connection]:
        """As `checking`, but a table is readable though the definition of another is damaged."""
        with self.checking() as connection:
            connection.execute("PRAGMA writable_schema = ON")
            yield connection

    def check_whole(self, tables: tuple[SummedTable, ...]) -> None:
        """Reads every page."""
        with self.checking() as connection:
            if connection.execute("PRAGMA integrity_check(1)").fetchall() != [("ok",)]:
                raise AlteredError("its pages do not fit together")
            for table in (DEFINITIONS, *tables):
                table.check(connection)

    def copy_to(self, file: Path) -> None:
        """Inside `reading`, the copy is of that moment. It has no log."""
        try:
            with closing(sqlite3.connect(file)) as copy:
                shutil.copymode(self.file, file)
                file.chmod(file.stat().st_mode | 0o600)
                self._connection.backup(copy)
                copy.execute("PRAGMA journal_mode = DELETE")
        except sqlite3.Error as error:
            if _is_one_of(error, _DAMAGE):
                raise
            raise InputError(file, "", f"cannot be written ({error})") from None

    def size_bytes(self) -> int:
        with self.reading() as connection:
            query = "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"
            return int(connection.execute(query).fetchone()[0])

    def purge(self) -> bool:
        """Leaves no deleted byte in the file or its log. False if a reader still needs the log."""
        with self._lock, self._errors():
            self.check_in_place()
            self._connection.execute("VACUUM")
            return not self._connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]

    def close(self) -> None:
        with self._lock:
            if self._closed:
                return
            self._closed = True
            # SQLite deletes the log by its name, which may by now be another store's.
            if not self._read_only and self._held.is_in_place():
                # Without a log the file reads on a read-only disk. While a reader is connected the log stays: no harm.
                with suppress(sqlite3.Error):
                    self._connection.execute("PRAGMA busy_timeout = 0")
                    self._connection.execute("PRAGMA journal_mode = DELETE")
            self._connection.close()
            if self._copy:
                self._copy.cleanup()

    @contextmanager
    def _transaction(self, begin: str) -> Iterator[sqlite3.Connection]:
        with self._lock, self._errors():
            if self._closed:
                raise StoreUnavailableError(f"{self.file}: is closed")
            self._connection.execute(begin)
            try:
                yield self._connection
                self._connection.execute("COMMIT")
            finally:
                self._connection.rollback()

    @contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.Error as error:
            raise self._explain(error) from None
        except UnicodeDecodeError:  # of SQLite's own message, which quotes the damage
            raise DamageError(self.file, "", "is damaged") from None

    def _explain(self, error: sqlite3.Error) -> RagtraceError:
        if isinstance(error, AlteredError) or _is_one_of(error, _DAMAGE):
            return DamageError(self.file, "", f"is damaged ({error})")
        if str(error).startswith("Could not decode"):  # it goes on to quote the text
            return DamageError(self.file, "", "is damaged (a text is not UTF-8)")
        if self._read_only:
            return InputError(self.file, "", f"cannot be read ({error})")
        return StoreUnavailableError(f"{self.file}: cannot be written ({error})")

    def _open_to_write(self) -> sqlite3.Connection:
        return _connect(
            self.file,
            "rwc",
            "auto_vacuum = FULL",
            "journal_mode = WAL",
            "synchronous = FULL",
            "fullfsync = ON",
            "secure_delete = FAST",
            "recursive_triggers = ON",  # or a row that is replaced would stay in its table's checksum
            f"journal_size_limit = {_LOG_BYTES}",
        )

    def _open_to_read(self) -> sqlite3.Connection:
        try:
            return _connect(self.file, "ro")
        except sqlite3.Error as error:
            if not _is_one_of(error, _NEEDS_WRITING):
                raise
        # A log left by a crash must be replayed, which a read-only folder does not allow.
        self._copy = tempfile.TemporaryDirectory(prefix="ragtrace-")
        try:
            shutil.copyfile(self.file, Path(self._copy.name, self.file.name))
            for log in (f"{self.file.name}-wal", f"{self.file.name}-journal"):
                with suppress(FileNotFoundError):
                    shutil.copyfile(self.file.with_name(log), Path(self._copy.name, log))
        except OSError as error:
            self._copy.cleanup()
            raise InputError(error.filename or self.file, "", error.strerror or "cannot be read") from None
        return _connect(Path(self._copy.name, self.file.name), "rw")


def _connect(file: Path, mode: str, *pragmas: str) -> sqlite3.Connection:
    address = f"{file.absolute().as_uri()}?mode={mode}"
    connection = sqlite3.connect(address, _BUSY_SECONDS, isolation_level=None, check_same_thread=False, uri=True)
    connection.create_function("crc32", 1, zlib.crc32, deterministic=True)
    try:
        for pragma in (*pragmas, "cell_size_check = ON", f"cache_size = -{_CACHE_KIB}", "schema_version"):
            connection.execute(f"PRAGMA {pragma}").fetchall()
    except BaseException:
        connection.close()
        raise
    return connection


def _is_one_of(error: sqlite3.Error, codes: tuple[str, ...]) -> bool:
    return str(getattr(error, "sqlite_errorname", "")).startswith(codes)


def clamp(number: int) -> int:
    """OTLP's times are unsigned; SQLite's and Parquet's indexed ones are not."""
    return max(0, min(number, 2**63 - 1))
