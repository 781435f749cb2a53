"""The files in which a run leaves its counts for the next, and what must be the same for those to hold."""

import functools
import hashlib
import hmac
import logging
import os
import re
import secrets
import stat
import sys
import tempfile
import time
import zlib
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import msgspec

import ragtrace
from ragtrace._util.display import printable
from ragtrace.access import Manifests
from ragtrace.access.history import IndexAt
from ragtrace.access.log import AccessLog
from ragtrace.gates.batch.buckets import Buckets
from ragtrace.gates.engine import Gate
from ragtrace.gates.selection import Selection
from ragtrace.gates.waivers import has_expired

_HEAD = b"ragtrace-counts 1\n"
_SUFFIX = ".counts"
_KEPT_SECONDS = 14 * 86_400
_CHUNK_BYTES = 1 << 22
_NO_CHANGE = re.compile(rb'\n\{"complete_until": ?"[^"\n]*"\}(?=\n)')

_encode = msgspec.msgpack.Encoder(order="deterministic").encode
_log = logging.getLogger("ragtrace.gates")


def usual_folder() -> Path | None:
    """The user's own, so that a store is only ever read. None for a user who has no home, as in some containers."""
    caches = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return None if caches == "~/.cache" else Path(caches, "ragtrace", "gate")


@dataclass(slots=True)
class Cache:
    """A file for each bucket. Each is signed with `basis`, so one that is broken or out of date reads as absent.

    Runs may share the files at any time: what one says of a cohort is true whoever wrote it, and whenever.
    """

    folder: Path
    name: str
    basis: bytes
    is_writable: bool = True

    def read(self, number: int) -> bytes | None:
        with suppress(OSError), open(self._file(number), "rb") as file:
            found = os.fstat(file.fileno())
            # With sealed manifests there is no key in the basis, and anyone could sign.
            if found.st_uid == os.geteuid() and not found.st_mode & (stat.S_IWGRP | stat.S_IWOTH):
                head, content = file.read(len(self._head(b""))), file.read()
                if hmac.compare_digest(head, self._head(content)):
                    with suppress(OSError):
                        os.utime(file.fileno())
                    return content
        return None

    def write(self, number: int, content: bytes) -> None:
        """Not synced: what a crash leaves of a file fails its signature."""
        if not self.is_writable:
            return
        try:
            descriptor, draft = tempfile.mkstemp(_SUFFIX, ".", self.folder)
            try:
                with open(descriptor, "wb") as file:
                    file.write(self._head(content) + content)
                os.replace(draft, self._file(number))
            finally:
                Path(draft).unlink(missing_ok=True)
        except OSError as error:
            self.is_writable = False
            _warn(self.folder, error)

    def _file(self, number: int) -> Path:
        return self.folder / f"{self.name}-{number}{_SUFFIX}"

    def _head(self, content: bytes) -> bytes:
        return _HEAD + hmac.new(self.basis, content, "sha256").hexdigest().encode() + b"\n"


def open_cache(folder: Path, gate: Gate, buckets: Buckets, selection: Selection) -> Cache | None:
    """None for trace files, for stores that are judged in about a second, with custom rules, and after a loss.

    A custom rule may read the clock, a file or a service, so nothing shows that it would decide as it did. A loss
    casts doubt on traces whose own rows are unchanged.
    """
    if buckets.runs or buckets.count == 1 or gate.policy.custom_rules or any(it.losses for it in buckets.snapshots):
        return None
    question = _digest(_question(gate, buckets, selection))
    try:
        folder.mkdir(0o700, parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
        _remove_unused(folder)
    except OSError as error:
        _warn(folder, error)
        return None
    expired = [has_expired(waiver.expires) for waiver in gate.policy.waivers]
    return Cache(folder, question.hex()[:32], _digest([question, expired, _code(), *_permissions(gate.manifests)]))


def _question(gate: Gate, buckets: Buckets, selection: Selection) -> Iterator[object]:
    """Runs that differ in any of this keep their files side by side. A period may move: cohorts see to that."""
    # Not the keys' ids, which are no secret. Nobody without a key can then test a guess of a name in the policy.
    yield [key.token("text", "the gate's cache") for key in gate.keys]
    yield [os.fsencode(snapshot.root.resolve()) for snapshot in buckets.snapshots], buckets.count
    yield gate.policy.model_dump(mode="json")
    yield selection.since_ns is None, selection.until_ns is None, sorted(selection.services)
    yield [(tenant.tokens, sorted(map(str, tenant.key_ids))) for tenant in selection.tenants]


@functools.cache
def _code() -> bytes:
    """An install from git may change the rules and keep the number of its release."""
    files = sorted(file for folder in ragtrace.__path__ for file in Path(folder).rglob("*.py"))
    return _digest([sys.version, msgspec.__version__, *(file.read_bytes() for file in files)])


def _permissions(manifests: Manifests) -> Iterator[object]:
    """As they were loaded, since the files may have changed again."""
    yield manifests.has_sealed, manifests.has_fingerprints, sorted(manifests.plain_secrets() or ())
    for index in manifests.indexes:
        if isinstance(index, IndexAt) and isinstance(index.history, AccessLog):
            yield index.key_id, _changes(index.history)
        else:
            yield index.written
    for key_id in sorted(manifests.key_ids):
        yield from (hashlib.sha256(index.parts()[1]).digest() for index in manifests.fingerprints(key_id))


def _changes(log: AccessLog) -> bytes:
    """Less the lines that only say how far the log is complete. A sync writes one whenever it finds no change."""
    progress = log.state.progress
    digest, left, crc = hashlib.sha256(), progress.position, 0
    with suppress(OSError), open(log.path, "rb") as file:
        while left > 0 and (chunk := file.read(min(left, _CHUNK_BYTES))):
            chunk += file.readline() if len(chunk) < left else b""
            left, crc = left - len(chunk), zlib.crc32(chunk, crc)
            digest.update(_NO_CHANGE.sub(b"", chunk))
    # If the file is not the one that was loaded, no other run may match this one.
    return digest.digest() if (left, crc) == (0, progress.crc) else secrets.token_bytes()


def _digest(parts: Iterable[object]) -> bytes:
    digest = hashlib.sha256()
    for part in parts:
        try:
            digest.update(_encode(part))
        except UnicodeEncodeError:  # a file's name that is not valid text
            digest.update(ascii(msgspec.to_builtins(part)).encode())
    return digest.digest()


def _remove_unused(folder: Path) -> None:
    for file in folder.glob(f"*{_SUFFIX}"):
        with suppress(FileNotFoundError, PermissionError):  # another run's doing, or another user's file
            if file.stat().st_mtime < time.time() - _KEPT_SECONDS:
                file.unlink()


def _warn(folder: Path, error: OSError) -> None:
    _log.warning(
        "%s: %s. The gate cannot keep its counts there, so the next run will take as long. "
        "Set XDG_CACHE_HOME to a folder that you can write to, or pass --no-cache.",
        printable(str(folder)),
        error.strerror,
    )
