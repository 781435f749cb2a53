"""Takes a damaged part out of a store, keeps what is whole in it, and records the rest as lost.

The part itself goes to a folder that nothing reads. Its name there begins with the time at which its oldest span
arrived, which is all that retention needs to know of it.
"""

import os
import shutil
from contextlib import suppress
from pathlib import Path

from ragtrace._util.files import write_atomically
from ragtrace.store.codec import slot_ranges
from ragtrace.store.damage import DamagedBatch, DamagedPart, DamagedSegment
from ragtrace.store.inbox import Inbox, Segment, replace_batch, swap_segments
from ragtrace.store.layout import SEGMENTS, SET_ASIDE, set_aside_files, sync
from ragtrace.store.losses import note_losses
from ragtrace.store.segments import SegmentFile


def set_aside(inbox: Inbox, part: DamagedPart) -> None:
    """Can be repeated after a crash. The store changes in one transaction, which also records the loss."""
    root = inbox.database.file.parent
    inbox.mark_as_repaired()
    if isinstance(part, DamagedBatch):
        name = f"{part.remains.received_ns}-batch-{part.batch.position}.zst"
        if part.loss:
            write_atomically(root / SET_ASIDE / name, part.batch.payload)
        with inbox.database.writing() as connection:
            replace_batch(connection, part.remains)
            note_losses(connection, filter(None, [part.loss]))
        return
    if part.loss:
        keep_aside(root / SEGMENTS / part.segment.name, root, part.segment.first_received_ns)
    rewritten = _whole_rows(root, part)
    with inbox.database.writing() as connection:
        swap_segments(connection, [part.segment], rewritten)
        note_losses(connection, filter(None, [part.loss]))


def keep_aside(file: Path, root: Path, oldest_ns: int) -> None:
    """The file also stays where it is. A link needs neither room on the disk nor that its bytes can be read."""
    if not file.exists():
        return
    (root / SET_ASIDE).mkdir(exist_ok=True)
    kept = root / SET_ASIDE / f"{oldest_ns}-{file.name}"
    kept.unlink(missing_ok=True)
    try:
        os.link(file, kept)
    except OSError:
        shutil.copy(file, kept)
    sync(kept.parent)


def expire_set_aside(root: Path, before_ns: int | None) -> None:
    """Deletes the files that may hold a span from before then. With None, all."""
    for file in set_aside_files(root):
        oldest = file.name.partition("-")[0]
        if oldest.isdecimal() and (before_ns is None or int(oldest) < before_ns):
            with suppress(FileNotFoundError):
                file.unlink()


def _whole_rows(root: Path, part: DamagedSegment) -> list[Segment]:
    from ragtrace.store.segment_writer import write_segment

    if part.remains is None:
        return []
    with SegmentFile(root, part.remains) as file:
        pieces = map(file.rows, slot_ranges(part.remains.spans))
        return write_segment(root / SEGMENTS, pieces, part.remains.latest_span_ns())
