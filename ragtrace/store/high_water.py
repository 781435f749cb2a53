"""The writer's hold on `store.json`."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from ragtrace.store.layout import MARKER, HeldFile, StoreUnavailableError, marker_content, write_marker


class HighWaterMark:
    """The last acknowledged batch, kept outside the database: SQLite takes a lost or damaged log for a shorter one.

    It is raised after the commit's sync and needs none of its own. A power cut can only leave it too low.
    """

    def __init__(self, root: Path, position: int, is_repaired: bool) -> None:
        write_marker(root, position, repaired=is_repaired)
        self._path = root / MARKER
        self._file = self._path.open("r+b", buffering=0)
        self._held = HeldFile(self._path)
        self._position, self._is_repaired = position, is_repaired
        self._content = marker_content(position, repaired=is_repaired)
        self._lock = threading.Lock()

    def check(self) -> None:
        self._held.check()
        with self._using() as descriptor:
            # A backup that is copied over a store leaves the same files, with other content.
            if os.pread(descriptor, len(self._content) + 1, 0) != self._content:
                raise StoreUnavailableError(f"{self._path}: was overwritten. Restart the collector.")

    def raise_to(self, position: int) -> None:
        with self._using() as descriptor:
            self._position = position
            self._write(descriptor)

    def mark_as_repaired(self) -> None:
        """On disk before any loss is, so that no earlier release reads the store and overlooks that."""
        with self._using() as descriptor:
            self._is_repaired = True
            self._write(descriptor)
            os.fsync(descriptor)

    def close(self) -> None:
        with suppress(StoreUnavailableError), self._using() as descriptor, self._file:
            os.fsync(descriptor)

    def _write(self, descriptor: int) -> None:
        content = marker_content(self._position, repaired=self._is_repaired)
        os.pwrite(descriptor, content, 0)
        self._content = content

    @contextmanager
    def _using(self) -> Iterator[int]:
        with self._lock:
            if self._file.closed:
                raise StoreUnavailableError(f"{self._path}: is closed")
            try:
                yield self._file.fileno()
            except OSError as error:
                raise StoreUnavailableError(f"{self._path}: cannot be written ({error.strerror})") from None
