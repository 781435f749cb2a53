"""One run: read every source, and append what differs from the log."""

import threading
import time
import traceback
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Self

from ragtrace._util.display import plural, printable
from ragtrace._util.gc_pause import collection_paused
from ragtrace.access.fingerprints import with_fingerprinted
from ragtrace.access.indexing import NO_MATCH, Hashes, Indexer, text_notes, with_empty_folders
from ragtrace.access.model import Document, Record
from ragtrace.access.seal import names, seal, without_tags
from ragtrace.access.sources.connectors.source import (
    Changed,
    Connector,
    Listing,
    Progress,
    Session,
    Source,
    SourceError,
)
from ragtrace.access.sources.texts import Pieces, ids_by_name, read_texts
from ragtrace.access.sync.changes import Edit, Name, Window, find_edits, is_live, shrank, sizes
from ragtrace.access.sync.combine import Combined, combine
from ragtrace.access.sync.config import load_config
from ragtrace.access.sync.fingerprints import IndexWriter
from ragtrace.access.sync.writer import LogWriter, Sizes
from ragtrace.contract.errors import InputError, RagtraceError
from ragtrace.contract.tokens import MISSING_KEY, Key

_CONFIRM = "Nothing was written. If that is right, run `ragtrace sync --once --accept-shrink` with this file."


@dataclass(frozen=True, slots=True, repr=False)
class Outcome:
    edits: list[Edit]
    complete_until_ns: int
    notes: list[str]
    """What was left unknown, and other warnings. They hold no name."""
    _combined: Combined
    _key: Key | None

    def summary(self) -> str:
        counts = Counter(edit.kind for edit in self.edits)
        return (
            ", ".join(plural(count, kind) for kind, count in sorted(counts.items())) + " changed"
            if counts
            else "no change"
        )

    def difference(self) -> Iterator[str]:
        """For the log's owner: it has ids, and tokens for what only a sealed log still knows."""
        key = self._key
        shown = {key.token(kind, name): name for kind, name in set(names(self._combined.manifest))} if key else {}
        yield from (printable(edit.describe(shown)) for edit in self.edits)
        for source, group in self._combined.open_groups:
            yield printable(f"? group {group} of {source}: its members are not all known")


@dataclass(slots=True)
class _Feed:
    """A source, and how its last read went."""

    source: Source
    connector: Connector
    listing: Listing | None = None
    began_ns: int = 0
    failure: str | None = None
    rests_until: float = 0


@dataclass(frozen=True, slots=True, repr=False)
class _Read:
    listings: list[Listing]
    combined: Combined
    hashes: Hashes
    """Of the configuration's own `text`, which `combined` lacks."""
    with_text: Combined


class Sync:
    """Holds the log's lock while it is entered. With `dry_run` it takes no lock and writes nothing."""

    def __init__(
        self,
        config_path: str | PathLike[str],
        keys: Sequence[Key] = (),
        *,
        dry_run: bool = False,
        progress: Progress | None = None,
    ) -> None:
        self._file = str(config_path)
        self._config, self._sources = load_config(config_path)
        self.log_path: Path = self._config.log
        self.interval: float = self._config.interval
        self.last_read: dict[str, int] = dict.fromkeys(self._sources, 0)
        """For each source, when its last whole, successful read began, in nanoseconds; or 0."""
        self._keys, self._dry_run, self._progress = keys, dry_run, progress
        self._log = LogWriter(self.log_path)
        self._feeds: dict[str, _Feed] = {}
        self._open = ExitStack()
        self._running, self._showing, self._stopping = threading.Lock(), threading.Lock(), threading.Event()
        self._logged: _Read | None = None
        """What the log is known to agree with."""
        self._has_text = self._config.text is not None or any(each.has_text() for each in self._sources.values())
        self._index: IndexWriter | None = None
        self._previous_ns: int | None = None

    def __enter__(self) -> Self:
        self._stopping.clear()
        with ExitStack() as opening:
            feeds = {name: _Feed(source, self._connect(name, opening)) for name, source in self._sources.items()}
            if not self._dry_run:
                self._log.lock()
                opening.callback(self._log.unlock)
            self._open_index(self._open_log())
            self._feeds, self._open = feeds, opening.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        """A read in another thread is given up, and an append is waited for."""
        self._stopping.set()
        with self._running:
            self._feeds = {}
            self._open.close()

    def run_once(self, *, accept_shrink: bool = False) -> Outcome:
        """Raises `RagtraceError`, and appends nothing, unless every source was read whole."""
        with self._running:
            if not self._feeds:
                raise RagtraceError(f"{self._file}: the sync is not open")
            for name, feed in self._feeds.items():
                self._read(name, feed)
            if failures := [f"source {name}: {feed.failure}" for name, feed in self._feeds.items() if feed.failure]:
                raise InputError(self._file, "", "; ".join(failures))
            return self._write(accept_shrink)

    def _connect(self, name: str, opening: ExitStack) -> Connector:
        session = Session(Path(self._file).parent, partial(self._show, name), self._stopping, self._fingerprint)
        try:
            connector = self._sources[name].connect(session)
        except SourceError as error:
            raise InputError(self._file, f"source {name}", str(error)) from None
        opening.callback(connector.close)
        return connector

    def _show(self, source: str, label: str, done: int, total: int) -> None:
        if self._progress:
            with self._showing:
                self._progress(f"{source}: {label}", done, total)

    def _read(self, name: str, feed: _Feed) -> None:
        if time.monotonic() < feed.rests_until:
            return
        began = _now()
        try:
            feed.listing = feed.connector.read()
        except SourceError as error:
            feed.failure = str(error)
        except Exception as error:
            # A library's own message may quote a secret or a row.
            frame = traceback.extract_tb(error.__traceback__)[-1]
            feed.failure = f"unexpected {type(error).__name__} at {Path(frame.filename).name}:{frame.lineno}"
        else:
            feed.failure, feed.began_ns, self.last_read[name] = None, began, began
        # The bar ends with the read, also if that failed halfway.
        self._show(name, "done", 1, 1)
        feed.rests_until = time.monotonic() + feed.source.min_interval

    def _open_log(self) -> Key | None:
        """The key that it is sealed with."""
        log, sealed = self._log, self._config.sealed
        if log.refresh():
            self._logged = None
        if log.has_header and sealed != (log.key_id is not None):
            is_now, wanted = ("plain", "true") if sealed else ("sealed", "false")
            raise InputError(log.path, "line 1", f"is {is_now}, but {self._file} has sealed: {wanted}. Name a new log.")
        if (sealed or self._has_text) and not self._keys:
            raise RagtraceError(MISSING_KEY)
        key = next((key for key in self._keys if log.key_id in (None, key.id)), None) if sealed else None
        if sealed and key is None:
            raise InputError(
                log.path, "line 1", f"is sealed with the key {log.key_id}. Give that key, or name a new log."
            )
        if self._config.believe_requests and any(kind == "user" for kind, _ in log.records):
            raise InputError(log.path, "", "lists users, so believe_requests can have no effect. Name a new log.")
        if not log.has_header and self._feeds and not self._dry_run:
            cause = "is gone, and with it what held in the past. Put it back, or restart the sync to begin a new log."
            raise InputError(log.path, "", cause)
        if not log.has_header and not self._dry_run:
            log.begin(key.id if key else None)
        return key

    def _open_index(self, key: Key | None) -> None:
        if self._has_text and not self._dry_run:
            is_needed = any(isinstance(each, Document) and each.fingerprinted for each in self._log.records.values())
            self._index = IndexWriter(self.log_path, [key] if key else self._keys, is_needed)

    def _fingerprint(self, pieces: Pieces) -> Hashes:
        def until_stopped() -> Pieces:
            for piece in pieces:
                if self._stopping.is_set():
                    raise SourceError("the read was stopped")
                yield piece

        return (self._index or Indexer(())).add(until_stopped())

    def _combine(self, listings: dict[str, Listing]) -> _Read:
        """The last one itself if nothing has changed."""
        last, text, listed = self._logged, self._config.text, list(listings.values())
        with collection_paused():
            is_same = last is not None and last.listings == listed
            combined = last.combined if last and is_same else combine(self._config, self._sources, listings, self._file)
        manifest, hashes = combined.manifest, Hashes({}, 0)
        if text:
            hashes = self._fingerprint(read_texts(text, ids_by_name(manifest.documents)))
            if manifest.documents and not hashes.by_document:
                raise InputError(text, "", NO_MATCH)
        if last and is_same and last.hashes == hashes:
            return last
        if self._has_text:
            # A source's own query comes first.
            found = {each.id: each.fingerprinted for each in manifest.documents if each.fingerprinted}
            manifest = with_empty_folders(with_fingerprinted(manifest, hashes.by_document | found))
        return _Read(listed, combined, hashes, replace(combined, manifest=manifest))

    def _write(self, accept_shrink: bool) -> Outcome:
        log, key, ended = self._log, self._open_log(), _now() + 1000
        listings = {name: feed.listing for name, feed in self._feeds.items() if feed.listing}
        began = min(feed.began_ns - round(feed.source.lag * 1e6) * 1000 for feed in self._feeds.values())
        edits: list[Edit] = []
        times: dict[Name, Changed] = {}
        is_listed = self._logged and self._logged.listings == list(listings.values())
        listed = log.sizes if is_listed else {name: sizes(listing) for name, listing in listings.items()}
        refusals = list(self._shrunk_sources(listed))
        if self._index and self._index.is_lost:
            refusals.append(f"{self._index.path.name} is absent or damaged, and with it the text of earlier versions")
        self._refuse(refusals, accept_shrink)
        read = self._combine(listings)
        combined, ended = read.with_text, _now() + 1000 if self._config.text else ended
        if read is not self._logged:
            with collection_paused():
                records, times = self._as_logged(combined, key)
                has_directory = any(listing.is_directory and listing.users for listing in listings.values())
                edits = find_edits(log.records, records, has_directory)
            refusals = refusals or list(self._mass_departures(edits))
            self._refuse(refusals, accept_shrink)

        if not self._dry_run:
            window = self._window(began, ended)
            entries = ((edit, (edit.kind, edit.new.id)) for edit in edits)
            changes = [window.change(edit, times.get(name), log.written_ns.get(name)) for edit, name in entries]
            # First, so that no line ever names a text that the index lacks.
            if self._index:
                self._index.save()
            log.append(sorted(changes, key=lambda change: change.at_ns), began, listed)
            self._logged, self._previous_ns = read, began
        notes = [f"unknown in {note}" for note in combined.notes]
        if self._has_text:
            unmatched = read.hashes.unmatched + sum(listing.unmatched_texts for listing in read.listings)
            notes += text_notes(combined.manifest, unmatched)
        notes += [f"{refusal}, which needs --accept-shrink" for refusal in refusals if not accept_shrink]
        if key and key.id != self._keys[0].id:
            notes.append(f"the log is sealed with the old key {key.id}. Traces under the new one need a new log.")
        return Outcome(edits, began, notes, combined, key)

    def _window(self, began: int, ended: int) -> Window:
        log = self._log
        covered = log.complete_until_ns or log.last_at_ns
        # Once the clock has stepped back, the log's own times lie ahead of those that requests now carry.
        previous = min(covered, began, self._previous_ns or covered) if covered else None
        return Window(previous, max(log.last_at_ns or 0, log.complete_until_ns or 0), ended)

    def _as_logged(self, combined: Combined, key: Key | None) -> tuple[dict[Name, Record], dict[Name, Changed]]:
        manifest, times = combined.manifest, combined.times
        if key:
            manifest = seal(without_tags(manifest, self._config.keep_tags), key)
            times = {
                (kind, key.token("doc" if kind == "document" else "user", name)): changed
                for (kind, name), changed in times.items()
            }
        by_kind = manifest.records()
        # Users first: a log that has none yet believes what requests claim.
        kinds = ("user", "group", "document")
        return {(kind, name): record for kind in kinds for name, record in by_kind[kind].items()}, times

    def _shrunk_sources(self, listed: Sizes) -> Iterator[str]:
        share = self._config.max_shrink
        for name, counts in self._log.sizes.items():
            for what, before in counts.items():
                now = listed.get(name, {}).get(what, 0)
                emptied = what in ("documents", "users") and before > 1 and not now and share < 1
                if name in listed and (emptied or shrank(before, now, share)):
                    yield f"source {name} lists {now:,} {what} where it had {before:,}"

    def _mass_departures(self, edits: list[Edit]) -> Iterator[str]:
        """As when a source has left the configuration, or a template has changed every id."""
        gone = Counter(edit.kind for edit in edits if edit.gone and edit.old and is_live(edit.old))
        for kind in sorted(gone.keys() - {"group"}):
            live = sum(name[0] == kind and is_live(record) for name, record in self._log.records.items())
            if shrank(live, live - gone[kind], self._config.max_shrink):
                yield f"{gone[kind]:,} of the log's {live:,} {kind}s are no longer listed"

    def _refuse(self, refusals: list[str], accepted: bool) -> None:
        if refusals and not accepted and not self._dry_run:
            raise InputError(self._file, "", f"{'; '.join(refusals)}. {_CONFIRM}")


def _now() -> int:
    """In whole microseconds, as the log has them."""
    return time.time_ns() // 1000 * 1000
