"""Makes a damaged store whole again, without what was lost. Whenever it is killed, it can be run again."""

import sqlite3
import time
from collections.abc import Iterator
from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path

from ragtrace.contract.errors import RagtraceError
from ragtrace.store import incidents, layout
from ragtrace.store.catalog import prepare_to_write
from ragtrace.store.checksums import SummedTable
from ragtrace.store.database import Database
from ragtrace.store.erased import ERASED
from ragtrace.store.inbox import Inbox, replace_batch, swap_segments
from ragtrace.store.layout import INBOX, INCIDENTS, MARKER, SEGMENTS, VERDICTS, DamageError, sync
from ragtrace.store.losses import LOSSES, Loss, note_losses, read_losses
from ragtrace.store.retention import REMOVED
from ragtrace.store.set_aside import keep_aside, set_aside
from ragtrace.store.snapshot import pinned_snapshot, readable_batches, remains_of
from ragtrace.store.upkeep import sweep_segments
from ragtrace.store.verdicts import VerdictIndex
from ragtrace.store.verification import verify

_LOGS = ("-wal", "-shm", "-journal")


def repair(root: Path) -> Iterator[str]:
    """Yields a sentence for each thing that it has done. A whole store is left untouched."""
    with suppress(DamageError):
        layout.read_marker(root)
    if layout.writer_runs(root):
        raise RagtraceError(
            f"{root}: a collector is writing to this store. Stop it, repair the store, and start it again. "
            "`ragtrace store verify` and `ragtrace gate --skip-bad` work while it runs."
        )
    with layout.lock_writer(root):
        for name in (INBOX, INCIDENTS):
            if layout.rebuilt(root / name).exists():
                _switch_to_rebuilt(root / name)
                yield f"{name}: finished an interrupted repair."
        found = verify(root)
        if found.is_damaged(MARKER):
            layout.write_marker(root, 0, repaired=True)
            yield f"{MARKER}: written again."
            found = verify(root)
        if found.is_damaged(INBOX):
            yield _rebuild_inbox(root)
            found = verify(root)
        if found.is_damaged(VERDICTS):
            yield _set_index_aside(root)
        if found.is_damaged(INCIDENTS):
            yield _rebuild_book(root)
        if found.damaged_parts:
            with closing(Database(root / INBOX, read_only=False)) as database:
                prepare_to_write(database)
                with closing(Inbox(database)) as inbox:
                    for part in found.damaged_parts:
                        set_aside(inbox, part)
                        yield f"{part.loss}." if part.loss else f"{part.error.finding}. No span was lost."
                sweep_segments(database)
        _show_losses_in_console(root)
        for error in found.damaged_files:
            if not isinstance(error, DamageError):
                raise error  # an order to erase, which only its asker can give again


def _rebuild_inbox(root: Path) -> str:
    """Its batches are all taken as new, since a copy of a span does no harm and a cursor may not have read them."""
    file = root / INBOX
    try:
        with pinned_snapshot(root) as snapshot:
            losses = [part.loss for part in snapshot.damaged_batches() if part.loss]
    except DamageError:
        snapshot, losses = remains_of(root), [Loss.of_anything(INBOX)]
    # The progress of an erasure is left behind, so that it is done again on whatever was found.
    notes = {table: _whole_rows(file, table) for table in (REMOVED, ERASED, LOSSES)}
    cursors = _whole_rows(file, SummedTable("cursors", "name"), checked=False) or []
    batches = readable_batches(root)
    with closing(Database(_fresh_draft(file), read_only=False)) as database:
        prepare_to_write(database)
        with database.writing() as connection:
            swap_segments(connection, [], snapshot.segments)
            for position, batch in enumerate(batches, 1):
                replace_batch(connection, replace(batch, position=position))
            connection.execute("UPDATE state SET last = ?", (len(batches),))
            connection.executemany("INSERT OR IGNORE INTO cursors VALUES (?, 0)", cursors)
            for table, rows in notes.items():
                table.fill(connection, rows or [])
            note_losses(connection, losses)
    # Their list may have been all that told a damaged segment from an unfinished one.
    listed = {segment.name for segment in snapshot.segments}
    for path in (root / SEGMENTS).glob("*.parquet") if losses else ():
        if path.name not in listed:
            keep_aside(path, root, snapshot.first_received_ns())
    _replace_with_draft(file, snapshot.first_received_ns())
    return " ".join([f"{INBOX}: built again from what is whole.", *(f"{loss}." for loss in losses)])


def _set_index_aside(root: Path) -> str:
    with pinned_snapshot(root) as snapshot:
        _keep_database_aside(root / VERDICTS, snapshot.first_received_ns())
    # The file first: without its log, it might read as a whole and older index.
    for suffix in ("", *_LOGS):
        (root / f"{VERDICTS}{suffix}").unlink(missing_ok=True)
    return f"{VERDICTS}: set aside. The collector will judge again as far back as its --rejudge-window."


def _rebuild_book(root: Path) -> str:
    file, kept = root / INCIDENTS, []
    with incidents.IncidentBook(_fresh_draft(file)) as book, book.database.writing() as connection:
        for table in incidents.RECORDS:
            if (rows := _whole_rows(file, table)) is None:
                break
            table.fill(connection, rows)
            kept.append(table.name)
    _replace_with_draft(file, time.time_ns())
    lost = ", ".join(table.name for table in incidents.RECORDS[len(kept) :])
    outcome = f"Lost: its {lost}. Incidents that were handled may show as open." if lost else "Nothing was lost."
    return f"{INCIDENTS}: built again from what is whole. {outcome}"


def _show_losses_in_console(root: Path) -> None:
    with closing(Database(root / INBOX, read_only=True)) as database, database.reading() as connection:
        losses = read_losses(connection)
    if losses and (root / VERDICTS).exists():
        with VerdictIndex(root / VERDICTS) as index:
            index.coverage.note_losses(losses)


def _whole_rows(file: Path, table: SummedTable, checked: bool = True) -> list[sqlite3.Row] | None:
    """None if the table is damaged."""
    if not file.exists():
        return None
    with suppress(DamageError), closing(Database(file, read_only=True)) as database, database.salvaging() as connection:
        if checked:
            table.check(connection)
        return connection.execute(f"SELECT {table.columns} FROM {table.name}").fetchall()
    return None


def _draft(file: Path) -> Path:
    return file.with_name(f"{file.name}.draft")


def _fresh_draft(file: Path) -> Path:
    for suffix in (*_LOGS, ""):
        Path(f"{_draft(file)}{suffix}").unlink(missing_ok=True)
    return _draft(file)


def _replace_with_draft(file: Path, oldest_ns: int) -> None:
    """A database and its log cannot be replaced in one step. While the new one waits, the store is refused."""
    _keep_database_aside(file, oldest_ns)
    sync(_draft(file))
    _draft(file).replace(layout.rebuilt(file))
    sync(file.parent)
    _switch_to_rebuilt(file)


def _switch_to_rebuilt(file: Path) -> None:
    if file.name == INBOX:
        layout.write_marker(file.parent, 0, repaired=True)  # its batches are numbered afresh
    for suffix in _LOGS:
        Path(f"{file}{suffix}").unlink(missing_ok=True)
    layout.rebuilt(file).replace(file)
    sync(file.parent)


def _keep_database_aside(file: Path, oldest_ns: int) -> None:
    layout.write_marker(file.parent, layout.read_acknowledged(file.parent), repaired=True)
    for suffix in ("", "-wal"):
        keep_aside(Path(f"{file}{suffix}"), file.parent, oldest_ns)
