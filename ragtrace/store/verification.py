"""Reads everything in a store, and lists all that is damaged. It changes nothing, so a collector may run meanwhile."""

from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from ragtrace.contract.errors import InputError
from ragtrace.contract.times import format_time
from ragtrace.store.catalog import TABLES
from ragtrace.store.damage import DamagedPart, examine_batch
from ragtrace.store.database import Database
from ragtrace.store.inbox import read_passed_on
from ragtrace.store.incidents import IncidentBook
from ragtrace.store.layout import INBOX, INCIDENTS, VERDICTS, DamageError, read_marker, set_aside_files
from ragtrace.store.losses import Loss
from ragtrace.store.orders import orders_in, read_order
from ragtrace.store.snapshot import pinned_snapshot
from ragtrace.store.verdicts import VerdictIndex


@dataclass(slots=True)
class Verification:
    """`spans` counts copies too. `losses` are those on record, from damage that has been set aside."""

    segments: int = 0
    spans: int = 0
    damaged_files: list[InputError] = field(default_factory=list)
    damaged_parts: list[DamagedPart] = field(default_factory=list)
    losses: tuple[Loss, ...] = ()
    set_aside: list[Path] = field(default_factory=list)

    @property
    def errors(self) -> list[InputError]:
        return [*self.damaged_files, *(part.error for part in self.damaged_parts)]

    def is_damaged(self, name: str) -> bool:
        return any(Path(error.file).name == name for error in self.damaged_files)

    def as_json(self) -> dict[str, object]:
        return {
            "schema": 1,
            "whole": not self.errors,
            "segments": self.segments,
            "spans": self.spans,
            "damage": [{"file": error.file, "place": error.place, "cause": error.cause} for error in self.errors],
            "losses": [
                {
                    "part": loss.part,
                    "traces": loss.traces or None,
                    "since": format_time(loss.since_ns) if loss.since_ns else None,
                    "until": format_time(loss.over_ns),
                }
                for loss in self.losses
            ],
            "set_aside": list(map(str, self.set_aside)),
        }


def finding_of(error: InputError) -> str:
    return error.finding if isinstance(error, DamageError) else str(error)


def verify(root: Path) -> Verification:
    """Raises `InputError` for what is no damage: a folder that is no store, a newer format, a lack of rights."""
    try:
        acknowledged, unmarked = read_marker(root), []
    except DamageError as error:
        acknowledged, unmarked = 0, [error]
    return verify_contents(root, acknowledged, unmarked)


def verify_contents(root: Path, acknowledged: int, known: Sequence[InputError] = ()) -> Verification:
    """All but the marker."""
    found = Verification(damaged_files=list(known), set_aside=set_aside_files(root))
    checks: list[Callable[[], None]] = [
        lambda: _verify_spans(root, acknowledged, found),
        lambda: _verify_inbox(root, found),
        lambda: _verify_index(root / VERDICTS),
        lambda: _verify_book(root / INCIDENTS),
    ]
    for check in checks:
        try:
            check()
        except DamageError as error:
            if not found.is_damaged(Path(error.file).name):
                found.damaged_files.append(error)
    for order in orders_in(root):
        try:
            with suppress(FileNotFoundError):
                read_order(order)
        except InputError as error:
            found.damaged_files.append(error)
    return found


def _verify_spans(root: Path, acknowledged: int, found: Verification) -> None:
    if found.is_damaged(INBOX) or not (root / INBOX).exists():
        return
    with pinned_snapshot(root, acknowledged) as snapshot:
        found.segments, found.losses = len(snapshot.segments), snapshot.losses
        found.damaged_parts += snapshot.damaged_parts()
        found.spans = snapshot.without(found.damaged_parts).spans()


def _verify_inbox(root: Path, found: Verification) -> None:
    """What no reader of spans looks at."""
    if found.is_damaged(INBOX) or not (root / INBOX).exists():
        return
    with closing(Database(root / INBOX, read_only=True)) as database:
        database.check_whole(TABLES)
        with database.reading() as connection:
            for batch in read_passed_on(connection):
                if part := examine_batch(root, batch):
                    found.damaged_parts.append(replace(part, loss=None))


def _verify_index(file: Path) -> None:
    if file.exists():
        with VerdictIndex(file, read_only=True) as index:
            index.check_whole()


def _verify_book(file: Path) -> None:
    if file.exists():
        if not file.stat().st_size:  # SQLite would take it for a new one
            raise DamageError(file, "", "is empty")
        with IncidentBook(file, read_only=True) as book:
            book.check_whole()
