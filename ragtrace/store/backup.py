"""Copies a store as it was at one moment, while its collector ingests, compacts and removes."""

import shutil
import sqlite3
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path

from ragtrace.contract.errors import InputError, RagtraceError
from ragtrace.store import layout
from ragtrace.store.catalog import TABLES
from ragtrace.store.database import Database
from ragtrace.store.inbox import Segment, read_segments
from ragtrace.store.layout import INBOX, INCIDENTS, SEGMENTS, VERDICTS, DamageError, sync
from ragtrace.store.orders import orders_in
from ragtrace.store.snapshot import last_acknowledged, opened_segments
from ragtrace.store.verification import Verification, verify_contents

_ATTEMPTS = 1000


def back_up(root: Path, copy: Path) -> Verification:
    """`copy` is a new or empty folder. Until it is complete and verified, its marker says that it is no store."""
    layout.read_marker(root)
    if copy.resolve().is_relative_to(root.resolve()):
        raise InputError(copy, "", "lies in the store itself. Name a folder outside it.")
    with _unfinished(copy, like=root), ExitStack() as pins:
        segments, last = _copy_databases(root, copy, pins)
        for segment in segments:
            shutil.copy(root / SEGMENTS / segment.name, copy / SEGMENTS)
        pins.close()
        for path in copy.rglob("*"):
            sync(path)
        found = verify_contents(copy, last)
        for error in found.errors[:1]:
            cause = "is damaged, or changed as it was copied, so no backup was made"
            raise DamageError(root / Path(error.file).resolve().relative_to(copy.resolve()), error.place, cause)
        layout.write_marker(copy, last, repaired=bool(found.losses))
    return found


def _copy_databases(root: Path, copy: Path, pins: ExitStack) -> tuple[tuple[Segment, ...], int]:
    """Returns the segments that the copy lists, which `pins` keeps on disk, and its last batch.

    SQLite cannot read several files at one moment. But if no cursor moves and no segment is replaced while they are
    begun, the verdicts and incidents are of all that the cursors have passed, and of no trace that the inbox lacks.
    """
    with ExitStack() as opened:
        inbox, *others = (
            opened.enter_context(closing(Database(root / name, read_only=True)))
            for name in (INBOX, VERDICTS, INCIDENTS)
            if (root / name).exists()
        )
        for _ in range(_ATTEMPTS):
            acknowledged = layout.read_acknowledged(root)
            with inbox.reading() as connection:
                before = _progress(connection)
            with ExitStack() as moment:
                for database in others:
                    moment.enter_context(database.reading()).execute("SELECT 1 FROM sqlite_master").fetchall()
                connection = moment.enter_context(inbox.reading())
                last = last_acknowledged(root, connection, acknowledged)
                if _progress(connection) != before:
                    continue
                segments = read_segments(connection, inbox.file)
                if not _pin(root, segments, pins):
                    continue
                for database in (inbox, *others):
                    database.copy_to(copy / database.file.name)
                # An erasure cannot end while the databases are read, so no order goes that the copy still needs.
                for order in orders_in(root):
                    with suppress(FileNotFoundError):
                        shutil.copy(order, copy)
                return segments, last
    raise RagtraceError(f"{root}: changed at every attempt to begin the backup. Try again.")


def _progress(connection: sqlite3.Connection) -> list[list[sqlite3.Row]]:
    return [table.rows(connection) for table in TABLES]


def _pin(root: Path, segments: tuple[Segment, ...], pins: ExitStack) -> bool:
    """False if one was replaced meanwhile."""
    try:
        pins.enter_context(opened_segments(root, segments))
    except DamageError:
        with closing(Database(root / INBOX, read_only=True)) as database, database.reading() as connection:
            if read_segments(connection, database.file) == segments:
                raise
        return False
    return True


@contextmanager
def _unfinished(copy: Path, like: Path) -> Iterator[None]:
    """Takes the folder, and leaves nothing in it after a failure."""
    is_new = not copy.exists()
    if not is_new and (not copy.is_dir() or any(entry.name != "lost+found" for entry in copy.iterdir())):
        raise InputError(copy, "", "exists, and a backup never overwrites. Name a new or empty folder.")
    copy.mkdir(parents=True, exist_ok=not is_new)
    if is_new:
        shutil.copymode(like, copy)
        copy.chmod(copy.stat().st_mode | 0o700)
    layout.mark_as_unfinished(copy)
    try:
        (copy / SEGMENTS).mkdir()
        yield
    except BaseException:
        shutil.rmtree(copy / SEGMENTS, ignore_errors=True)
        # The marker last, in case this is cut short too.
        for path in sorted(copy.iterdir(), key=lambda path: path.name == layout.MARKER):
            with suppress(OSError):
                path.unlink()
        if is_new:
            with suppress(OSError):
                copy.rmdir()
        raise
