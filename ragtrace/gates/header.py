"""What a report rests on: its period, the release, and digests of the permissions, the policy and the data."""

import hashlib
import json
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from math import inf
from operator import attrgetter
from typing import Any

import msgspec

from ragtrace.access import Manifests
from ragtrace.access.history import KINDS, NEVER
from ragtrace.access.log import AccessLog
from ragtrace.access.model import Document, Manifest
from ragtrace.access.seal import without_tags
from ragtrace.contract import attributes as attr
from ragtrace.contract.times import exact_time
from ragtrace.gates.engine import Gate, Judgement, is_verdict_span
from ragtrace.gates.selection import Selection
from ragtrace.gates.trace import Trace
from ragtrace.traces.coverage import is_checkpoint
from ragtrace.traces.span import Span

_encode = msgspec.msgpack.Encoder(order="deterministic").encode
_SPAN_ID = attrgetter("span_id")
# A sum of short hashes can be forged by a search for terms that cancel out.
_TERM_BYTES = 256
_PIECE_BYTES = 1 << 16
_PAIR, _LONG_BYTES = b"\x92", b"\xc6"  # MessagePack's marks


@dataclass(slots=True)
class DataDigest:
    """A sum of the traces' hashes, so that parts can be merged in any order."""

    traces: int = 0
    total: int = 0

    def add(self, spans: list[Span]) -> None:
        """All that counts of one trace."""
        spans = sorted(spans, key=_SPAN_ID)
        previous = None
        for span in spans:
            if span.span_id == previous or attr.STAGE not in span.attributes:
                spans = _counting(spans)
                break
            previous = span.span_id
        hashed = hashlib.sha256(_encode(spans)).digest()
        self.traces += 1
        self.total += int.from_bytes(hashlib.shake_128(hashed).digest(_TERM_BYTES))

    def merge(self, other: "DataDigest") -> None:
        self.traces += other.traces
        self.total += other.total

    @property
    def value(self) -> str:
        return _digest([self.traces, (self.total % 256**_TERM_BYTES).to_bytes(_TERM_BYTES)])


def _counting(spans: list[Span]) -> list[Span]:
    """Without our own verdicts and checkpoints, and with one of each exact copy, in one order."""
    spans = [it for it in spans if attr.STAGE in it.attributes or not (is_verdict_span(it) or is_checkpoint(it))]
    if len(set(map(_SPAN_ID, spans))) < len(spans):
        spans = [span for _, span in sorted({_encode(span): span for span in spans}.items())]
    return sorted(spans, key=_SPAN_ID)


def without_requests(spans: list[Span], others: Sequence[Judgement], chosen: Sequence[Judgement]) -> list[Span]:
    """A trace may go on with requests of a later period. Each span goes with the nearest request or step above it."""
    trace = Trace(spans)
    stays = {
        span_id: is_chosen
        for is_chosen, judgements in ((False, others), (True, chosen))
        for each in judgements
        for span_id in (each.request.span_id, *(step.span_id for step in each.request.steps))
    }

    def is_kept(span: Span) -> bool:
        return next((stays[it.span_id] for it in (span, *trace.ancestors(span.span_id)) if it.span_id in stays), True)

    return list(filter(is_kept, spans))


@dataclass(frozen=True, slots=True)
class Header:
    """It holds no path and not the time of the run, so equal runs have equal headers."""

    version: str
    period: dict[str, str | None]
    selection: dict[str, Any]
    key_ids: list[str]
    digests: dict[str, str]

    @classmethod
    def of(cls, gate: Gate, selection: Selection, data: DataDigest) -> "Header":
        from importlib.metadata import version

        ends = {"since": selection.since_ns, "until": selection.until_ns}
        until_ns = NEVER if selection.until_ns is None else selection.until_ns
        return cls(
            version("ragtrace-otel"),
            {name: None if ns is None else exact_time(ns) for name, ns in ends.items()},
            {
                "services": sorted(map(gate.masked, selection.services)),
                "tenants": [tenant.tokens[0] for tenant in selection.tenants],
                "partial": selection.partial,
            },
            sorted(gate.manifests.key_ids),
            {
                "permissions": _digest(_permissions(gate.manifests, until_ns, bool(gate.policy.custom_rules))),
                "policy": _digest(_policy(gate)),
                "data": data.value,
            },
        )


def _digest(parts: Iterable[object]) -> str:
    digest = hashlib.sha256()
    for part in parts:
        digest.update(_encode(part))
    return f"sha256:{digest.hexdigest()}"


def _policy(gate: Gate) -> Iterator[object]:
    """A waiver's user and document count as tokens, so that no guess of a name can be tested."""
    fields = gate.policy.model_dump(mode="json", exclude={"custom_rules"})
    for waiver, (users, docs) in zip(fields["waivers"], gate.waivers.subjects(), strict=True):
        waiver.update(user=users, document=docs)
    yield json.dumps(fields, sort_keys=True)
    yield from (file.read_bytes() for file in gate.policy.custom_rules)


def _permissions(manifests: Manifests, until_ns: int, keep_tags: bool) -> Iterator[object]:
    """In tokens, and only what can decide a request before `until_ns`. Only a custom rule reads every tag."""
    for key_id in sorted(manifests.key_ids):
        texts: set[str] = set()
        for manifest in _in_force(manifests, key_id, until_ns):
            texts.update(each.fingerprinted for each in manifest.documents if each.fingerprinted)
            fields = msgspec.structs.asdict(manifest if keep_tags else without_tags(manifest))
            yield fields | {"source": "", "texts": {}, "undated_tables": bool(manifest.undated_tables)}
        for log in manifests.logs:
            if log.head.key_id == key_id:
                yield from _changes(log, until_ns, texts)
        for index in manifests.fingerprints(key_id) if texts else ():
            if not texts.isdisjoint(index.digests):
                yield from _in_pieces(*(index if texts.issuperset(index.digests) else index.only(texts)).parts())


def _in_pieces(head: bytes, body: bytes) -> Iterator[object]:
    """What encodes as the pair does, with no copy of a body of hundreds of megabytes."""
    if len(body) < _PIECE_BYTES:
        yield head, body
        return
    yield from (msgspec.Raw(_PAIR), head, msgspec.Raw(_LONG_BYTES + len(body).to_bytes(4)))
    yield from (msgspec.Raw(body[first : first + _PIECE_BYTES]) for first in range(0, len(body), _PIECE_BYTES))


def _in_force(manifests: Manifests, key_id: str, until_ns: int) -> list[Manifest]:
    """The next one counts too if the gate compares the period's with it."""
    logs = {log.head.source for log in manifests.logs}
    own = [index for index in manifests.indexes if index.key_id == key_id and index.head.source not in logs]
    own.sort(key=lambda index: -inf if index.valid_from_ns is None else index.valid_from_ns)
    count = sum(index.valid_from_ns is None or index.valid_from_ns < until_ns for index in own)
    if 0 < count < len(own) and (own[count].snapshot or own[count - 1].head.undated_tables):
        count += 1
    return [index.written for index in own[:count]]


def _changes(log: AccessLog, until_ns: int, texts: set[str]) -> Iterator[object]:
    """Adds the digests of the texts that they name to `texts`."""
    yield log.head.key_id, min(log.known_until_ns, until_ns)
    for letter in KINDS.values():
        for name in sorted(log.names(letter)):
            for version in log.get(letter + name):
                if version.after_ns < until_ns:
                    yield letter, version
                    if isinstance(version.record, Document) and version.record.fingerprinted:
                        texts.add(version.record.fingerprinted)
