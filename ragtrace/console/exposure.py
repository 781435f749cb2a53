"""Who got a document, and what a user got: `ragtrace incident scope`, answered from the verdict index."""

from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from typing import Literal

from ragtrace._util.display import plural
from ragtrace.console.outdated import Outdated
from ragtrace.console.source import RequestSource
from ragtrace.console.subjects import every_token, is_known, whole_token
from ragtrace.contract.verdicts import Verdict
from ragtrace.incidents.sightings import unpack
from ragtrace.incidents.survey import Seen, Sighting, Sightings, seen_in
from ragtrace.store import Query, RequestRow
from ragtrace.store.erased import erased_caveats
from ragtrace.store.layout import is_store
from ragtrace.store.losses import loss_caveats

_MOST_JUDGED_AFRESH = 100
_IN_FULL = "`ragtrace incident scope` judges them all"


@dataclass(frozen=True)
class Exposure:
    """`verdicts` counts all requests of the period. `doubts` say why `incident scope` might find more."""

    token: str
    is_known: bool
    sightings: list[Sighting]
    verdicts: Counter[Verdict]
    doubts: list[str]


def exposure(source: RequestSource, kind: Literal["user", "doc"], typed: str, within: Query) -> Exposure:
    """Of `within`, the period and the tenants count."""
    token = whole_token(kind, typed, source)
    tokens = every_token(kind, token, source)
    users, documents = (tokens, ()) if kind == "user" else ((), tokens)
    index, doubts = source.index, list(source.doubts(within.since_ns))
    if index is None:
        return Exposure(token, True, [], Counter(), ["this collector has no manifest, so it judges no request"])

    doubts += erased_caveats(source.erased(), within.since_ns, within.until_ns)
    doubts += loss_caveats(filter(is_store, source.origin.sources), within.since_ns, within.until_ns)
    if within.tenants and not is_known("tenant", within.tenants, source):
        doubts.append("no manifest lists this tenant, and no request names it")
    found, outdated = Sightings(source.gate.manifests), Outdated(source.gate, source.inputs)
    verdicts: Counter[Verdict] = Counter()
    unsure: list[RequestRow] = []
    # As in the command, a request whose time or tenant is unknown may be a wanted one.
    for period in (replace(within, since_ns=max(within.since_ns or 0, 1)), replace(within, since_ns=0, until_ns=1)):
        verdicts.update(index.counts(period))
        for row in index.exposing(kind, tokens, replace(period, tenants=())):
            if within.tenants and (row.tenant or row.tenants) and {row.tenant, *row.tenants}.isdisjoint(within.tenants):
                continue
            if row.reached is None or row.also_seen is None or outdated.includes(row):
                unsure.append(row)
            else:
                found.add(row, unpack(row, users, documents))

    unsure.sort(key=lambda row: -row.start_ns)
    unjudged = 0
    for place, row in enumerate(unsure):
        seen = _afresh(source, row, users, documents) if place < _MOST_JUDGED_AFRESH else None
        unjudged += seen is None
        found.add(row, unpack(row, users, documents) if seen is None else seen)
    if unjudged:
        doubts.append(
            f"the index is outdated or incomplete for {plural(unjudged, 'request')} that may belong here. {_IN_FULL}"
        )
    if index.has_rows_without_sightings():
        doubts.append(
            f"an earlier version judged some requests, and did not index their audience or readable text. {_IN_FULL}"
        )
    is_listed = bool(ordered := found.in_order()) or is_known(kind, tokens, source)
    return Exposure(token, is_listed, ordered, verdicts, doubts)


def _afresh(
    source: RequestSource, row: RequestRow, users: Collection[str], documents: Collection[str]
) -> Iterator[Seen] | None:
    spans, arriving = source.trace(row.trace_id)
    for judgement in source.gate.judge(spans, arriving) if spans else ():
        if judgement.request.span_id == row.span_id:
            return seen_in(judgement, users, documents)
    return None
