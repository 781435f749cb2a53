"""The files of a store, their locks and its format version."""

import json
import os
import time
from pathlib import Path
from typing import BinaryIO

from ragtrace._util.files import identity, note_inputs
from ragtrace.contract.errors import InputError, RagtraceError

_FORMAT_NAME = "ragtrace-store"
_FORMAT_VERSION = 2
# Version 2 only adds losses and set-aside files. A store has it while it has those, which a reader must not overlook.
_UNREPAIRED_VERSION = 1
_UNFINISHED = b'{"format": "ragtrace-unfinished-backup"}\n'

MARKER = "store.json"
INBOX = "inbox.sqlite"
VERDICTS = "verdicts.sqlite"
INCIDENTS = "incidents.sqlite"
SEGMENTS = "segments"
SET_ASIDE = "damaged"
_WRITER_LOCK = "writer.lock"

RESTORE = "Restore a backup, or run `ragtrace store repair`. `gate` and `export` read what is whole with --skip-bad."

_ACKNOWLEDGED = "acknowledged"
_DIGITS = 19

# A reader that asks whether a writer runs holds the lock for an instant.
_ATTEMPTS = 25
_PAUSE_SECONDS = 0.01


class StoreUnavailableError(RagtraceError):
    """The write is not known to be on disk, which may be full. The same write may succeed later."""


class UnstorableSpanError(RagtraceError):
    """A span holds a value that OTLP cannot carry. Nothing of its batch was written, and a retry will not help."""


class DamageError(InputError):
    """A part of a store is not as it was written. Other errors, such as a lack of rights, are no cause for repair."""

    @property
    def finding(self) -> str:
        """Without the advice."""
        return super().__str__()

    def __str__(self) -> str:
        return f"{self.finding}. {RESTORE}"


def is_store(path: str | os.PathLike[str]) -> bool:
    """True for a damaged store too, so that it is reported instead of being read as a folder of trace files."""
    return os.path.isfile(os.path.join(path, INBOX)) or (
        os.path.isfile(os.path.join(path, MARKER)) and os.path.isfile(os.path.join(path, _WRITER_LOCK))
    )


def read_marker(root: Path) -> int:
    """Checks the format and that the inbox is there. Returns the last batch known to have been acknowledged."""
    acknowledged = read_acknowledged(root)
    for name in (INBOX, INCIDENTS):
        if rebuilt(root / name).exists():
            raise DamageError(root / name, "", "was being replaced by a repair that did not finish")
    if not (root / INBOX).is_file():
        raise DamageError(root / INBOX, "", "is missing")
    if not (root / INBOX).stat().st_size:
        raise DamageError(root / INBOX, "", "is empty")
    return acknowledged


def read_acknowledged(root: Path) -> int:
    """Twice, since a running writer overwrites the marker in place."""
    return min(_read_acknowledged(root), _read_acknowledged(root))


def _read_acknowledged(root: Path) -> int:
    note_inputs(root)
    marker = root / MARKER
    if not marker.is_file():
        if is_store(root):
            raise DamageError(marker, "", "is missing")
        cause = "is not a store" if root.exists() else "does not exist"
        raise InputError(root, "", f"{cause}. A store is the folder given to `ragtrace serve --store`.")
    try:
        text = marker.read_bytes()
        content = json.loads(text)
    except OSError as error:
        raise InputError(marker, "", error.strerror or "cannot be read") from None
    except (ValueError, RecursionError):
        content = None
    if text == _UNFINISHED:
        raise InputError(root, "", "is a backup that has not finished. If none is running, delete it and make another.")
    version = content.get("version") if isinstance(content, dict) and content.get("format") == _FORMAT_NAME else None
    if type(version) is not int or version < 1:
        kind = DamageError if is_store(root) else InputError
        raise kind(marker, "", f"does not name a {_FORMAT_NAME} format and version")
    if version > _FORMAT_VERSION:
        raise InputError(marker, "", newer_format("store", version, _FORMAT_VERSION))
    acknowledged = content.get(_ACKNOWLEDGED, "0" * _DIGITS)  # earlier releases kept no mark
    if not (isinstance(acknowledged, str) and acknowledged.isdecimal() and len(acknowledged) == _DIGITS):
        raise DamageError(marker, _ACKNOWLEDGED, "is damaged")
    return int(acknowledged)


def rebuilt(database: Path) -> Path:
    """Where a repair leaves the database that is to replace this one."""
    return database.with_name(f"{database.name}.rebuilt")


def set_aside_files(root: Path) -> list[Path]:
    return sorted((root / SET_ASIDE).glob("*"))


def mark_as_unfinished(root: Path) -> None:
    """With both files, every release takes the folder for a store that it cannot read, and not for trace files."""
    with (root / MARKER).open("xb") as marker:
        marker.write(_UNFINISHED)
    (root / _WRITER_LOCK).touch()
    sync(root / MARKER)
    sync(root)


def newer_format(what: str, found: int, known: int) -> str:
    return f"{what} format version {found} is newer than version {known}, which this ragtrace reads. Upgrade ragtrace."


def check_unused(root: Path) -> None:
    """A new store takes an empty folder, or what an interrupted creation left. The gate would miss other files."""
    if any((root / SEGMENTS).glob("*")):
        raise DamageError(root / MARKER, "", "is missing")
    own = (".", "lost+found", INBOX, SEGMENTS, _WRITER_LOCK)
    if any(not entry.name.startswith(own) for entry in root.iterdir()):
        raise InputError(root, "", "holds other files and is not a store. Name a new or empty folder.")


def marker_content(acknowledged: int, *, repaired: bool) -> bytes:
    """Always of one length, so that it can be overwritten in place and is valid JSON throughout."""
    version = _FORMAT_VERSION if repaired else _UNREPAIRED_VERSION
    content = {"format": _FORMAT_NAME, "version": version, _ACKNOWLEDGED: f"{acknowledged:0{_DIGITS}}"}
    return json.dumps(content).encode() + b"\n"


def write_marker(root: Path, acknowledged: int, *, repaired: bool) -> None:
    draft = root / f".{MARKER}"
    draft.write_bytes(marker_content(acknowledged, repaired=repaired))
    sync(draft)
    draft.replace(root / MARKER)
    sync(root)
    sync(root.parent)


def sync(path: Path) -> None:
    """Puts a file's content, or a folder's list of names, on disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


class HeldFile:
    """A file that this process has open. Writing to it still succeeds once it is deleted, and nobody can read that."""

    def __init__(self, path: Path) -> None:
        self._path = path.absolute()
        self._identity = identity(self._path)

    def is_in_place(self) -> bool:
        return identity(self._path) == self._identity

    def check(self) -> None:
        if not self.is_in_place():
            raise StoreUnavailableError(f"{self._path}: was deleted, moved or replaced. Restart the collector.")


def lock_writer(root: Path) -> BinaryIO:
    file = (root / _WRITER_LOCK).open("ab")
    for _ in range(_ATTEMPTS):
        if _try_lock(file, exclusive=True):
            return file
        time.sleep(_PAUSE_SECONDS)
    file.close()
    raise RagtraceError(f"{root}: another collector is writing to this store. Give each collector its own.")


def writer_runs(root: Path) -> bool:
    try:
        with (root / _WRITER_LOCK).open("rb") as file:
            return not _try_lock(file, exclusive=False)
    except FileNotFoundError:
        return False


def pin(path: Path) -> BinaryIO:
    """Keeps a segment from being deleted until the returned file is closed. Needs no right to write."""
    file = path.open("rb")
    if not _try_lock(file, exclusive=False) or not path.exists():
        file.close()
        raise FileNotFoundError(path)
    return file


def delete_unless_pinned(path: Path) -> None:
    with path.open("r+b") as file:
        if _try_lock(file, exclusive=True):
            path.unlink()


def _try_lock(file: BinaryIO, *, exclusive: bool) -> bool:
    """The kernel drops an advisory lock when its process dies, so none is ever stale."""
    # Imported here so that trace files can be gated on systems that have no flock.
    try:
        import fcntl
    except ImportError:
        raise RagtraceError("a store needs Linux, macOS or WSL, for their file locks") from None
    try:
        fcntl.flock(file, (fcntl.LOCK_EX if exclusive else fcntl.LOCK_SH) | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
