"""Examines segments and batches: what is still whole in each, and what is lost."""

import time
from dataclasses import dataclass, replace
from pathlib import Path

import msgspec

from ragtrace._util.display import plural
from ragtrace.store.codec import pack_batch, slot_of
from ragtrace.store.inbox import InboxBatch, Segment
from ragtrace.store.layout import INBOX, SEGMENTS, DamageError
from ragtrace.store.losses import Loss
from ragtrace.store.segments import SegmentFile


@dataclass(frozen=True, slots=True)
class DamagedSegment:
    """`remains` passes over the damaged row groups, and is None if no other is left. `loss` is None if none is."""

    error: DamageError
    segment: Segment
    remains: Segment | None
    loss: Loss | None


@dataclass(frozen=True, slots=True)
class DamagedBatch:
    """`remains` has all of its spans or none."""

    error: DamageError
    batch: InboxBatch
    remains: InboxBatch
    loss: Loss | None


DamagedPart = DamagedSegment | DamagedBatch


def examine_segment(root: Path, segment: Segment) -> DamagedSegment | None:
    """Reads all of it. None if it is whole."""
    damaged = tuple(range(len(segment.groups)))
    try:
        with SegmentFile(root, segment) as file:
            is_unchanged = file.is_unchanged()
            damaged = () if is_unchanged else file.damaged_groups()
        if not damaged and is_unchanged is not False:
            return None
        cause = f"is damaged in {len(damaged):,} of its {plural(len(segment.groups), 'row group')}"
        error = DamageError(root / SEGMENTS / segment.name, "", cause if damaged else "is altered, outside its spans")
    except DamageError as unreadable:
        error = unreadable
    groups = [segment.groups[number] for number in damaged]
    loss = Loss(
        f"{SEGMENTS}/{segment.name}",
        segment.first_start_ns,
        segment.latest_span_ns(),
        segment.last_received_ns,
        sum(group.traces for group in groups),
        tuple((group.first_slot, group.last_slot) for group in groups),
    )
    remains = msgspec.structs.replace(segment, skipped=damaged) if len(damaged) < len(segment.groups) else None
    return DamagedSegment(error, segment, remains, loss if damaged else None)


def examine_batch(root: Path, batch: InboxBatch) -> DamagedBatch | None:
    """None if it is whole. Its spans have a checksum, and what the inbox says of them has another."""
    try:
        batch.unpack(root / INBOX)
    except DamageError as error:
        remains = as_its_spans_show(root, batch)
        return DamagedBatch(error, batch, remains, None if remains.spans else _loss_of(batch))
    return None


def as_its_spans_show(root: Path, batch: InboxBatch) -> InboxBatch:
    """Trusts nothing but the payload. Empty if that is damaged too."""
    received_ns = time.time_ns() if batch.is_altered else batch.received_ns
    try:
        spans = replace(batch, is_altered=False).unpack(root / INBOX)
    except DamageError:
        return InboxBatch(batch.position, received_ns, 0, pack_batch([]), "")
    trace_ids = " ".join({span.trace_id for span in spans})
    return InboxBatch(batch.position, received_ns, len(spans), batch.payload, trace_ids)


def _loss_of(batch: InboxBatch) -> Loss:
    """Only its spans said when they started, and a sender may have held them for any time."""
    part = f"{INBOX}, batch {batch.position}"
    if batch.is_altered:
        return Loss.of_anything(part)
    slots = tuple((slot, slot) for slot in sorted(map(slot_of, batch.trace_ids.split())))
    return Loss(part, 0, batch.received_ns, batch.received_ns, len(slots), slots)
