"""How large an incident is: failing requests by cause, and who saw what."""

import io
import json
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from itertools import chain
from typing import Literal

from msgspec.structs import astuple, replace

from ragtrace._util.display import aligned, plural
from ragtrace._util.tables import write_table
from ragtrace.access import Access, Manifests
from ragtrace.contract.errors import RagtraceError
from ragtrace.contract.times import format_time
from ragtrace.contract.verdicts import Verdict
from ragtrace.gates import Gate
from ragtrace.gates.batch.buckets import find_trace, whole_traces
from ragtrace.gates.context import STAGES
from ragtrace.gates.engine import Judgement
from ragtrace.gates.findings import ByContent
from ragtrace.gates.permissions import Permissions
from ragtrace.gates.render.view import amount_text
from ragtrace.gates.request import Request
from ragtrace.gates.selection import Selection, own_tenants
from ragtrace.incidents.causes import GRAVEST_ACCESS_FIRST, RootCause, cause_of, leaked_documents
from ragtrace.incidents.names import Disclosure
from ragtrace.incidents.texts import recognised
from ragtrace.store import RequestRow
from ragtrace.store.erased import erased_caveats, erased_in
from ragtrace.store.losses import loss_caveats
from ragtrace.store.query import tokens_for, with_aliases
from ragtrace.store.sources import find_sources

_Format = Literal["text", "csv", "json"]
_Row = Sequence[object]
# A user, a document, its access and farthest stage, and how much of its text a finding matched.
Seen = tuple[str | None, str, Access, str, ByContent | None]

_SCHEMA_VERSION = 1

_OCCURRENCES = ("requests", "first", "last", "latest_trace")
_ACCESS = {Access.NO: "forbidden", Access.UNKNOWN: "unknown", Access.YES: "allowed"}


@dataclass
class Occurrences:
    """A time of 0 is unknown. `trace_id` is that of the latest request."""

    requests: int = 0
    first_ns: int = 0
    last_ns: int = 0
    trace_id: str = ""

    def add(self, request: Request | RequestRow) -> None:
        self.requests += 1
        if request.start_ns > 0:
            self.first_ns = min(self.first_ns or request.start_ns, request.start_ns)
        if (request.start_ns, request.trace_id) > (self.last_ns, self.trace_id):
            self.last_ns, self.trace_id = request.start_ns, request.trace_id


@dataclass
class Incident:
    """`documents` are those that leaked. `service` is the cause's, without users and secrets.

    `stage` is a place among the stages, or -1. `traces` has the start and the stage of each. Files have no `status`.
    """

    cause: RootCause
    service: str
    seen: Occurrences = field(default_factory=Occurrences)
    users: set[str] = field(default_factory=set)
    documents: set[str] = field(default_factory=set)
    tenants: set[str] = field(default_factory=set)
    stage: int = -1
    traces: dict[str, tuple[int, int]] = field(default_factory=dict)
    status: str | None = None
    requests_in: Counter[str] = field(default_factory=Counter)  # each trace

    def add(self, request: Request | RequestRow, stage: int, leaked: Iterable[str]) -> None:
        self.seen.add(request)
        self.users.update(filter(None, [request.user]))
        self.documents.update(filter(None, leaked))
        self.stage = max(self.stage, stage)
        self.requests_in[request.trace_id] += 1
        self.traces[request.trace_id] = request.start_ns, max(stage, self.traces.get(request.trace_id, (0, -1))[1])

    def order(self) -> tuple[bool, int, str]:
        """Leaks first, then the commonest."""
        return self.stage < 0, -self.seen.requests, self.cause.id


@dataclass
class Sighting:
    """One user and one document, under one decision. `stage` is the farthest that it came.

    `by_content` is the most of its text that a finding of one request matched.
    """

    user: str | None
    document: str
    access: Access
    stage: str
    seen: Occurrences = field(default_factory=Occurrences)
    by_content: ByContent | None = None


class Sightings:
    """Sums up what was seen in many requests. One user or document under several keys counts once."""

    def __init__(self, manifests: Manifests) -> None:
        self._one = cache(manifests.identities.one)
        self._found: dict[tuple[str | None, str, Access], Sighting] = {}

    def add(self, request: Request | RequestRow, seen: Iterable[Seen]) -> None:
        for user, doc, access, stage, amount in seen:
            same = (user and self._one(user), self._one(doc), access)
            if (sighting := self._found.get(same)) is None:
                sighting = self._found[same] = Sighting(*same, stage)
            elif stage != sighting.stage:
                sighting.stage = max(sighting.stage, stage, key=STAGES.index)
            sighting.seen.add(request)
            if amount:
                sighting.by_content = max(sighting.by_content or amount, amount, key=astuple)

    def in_order(self) -> list[Sighting]:
        """The forbidden comes first."""
        return sorted(
            self._found.values(),
            key=lambda it: (GRAVEST_ACCESS_FIRST.index(it.access), it.seen.first_ns, it.user or "", it.document),
        )


class Survey:
    """`verdicts` counts the requests that were read: one that is inconclusive or pending may hide more.

    With `trace_ids`, it judges only those traces.
    """

    def __init__(
        self, sources: Sequence[str], gate: Gate, selection: Selection, trace_ids: Collection[str] | None = None
    ) -> None:
        self._sources, self._gate, self._selection, self._trace_ids = sources, gate, selection, trace_ids
        self.verdicts: Counter[Verdict] = Counter()

    def incidents(self) -> list[Incident]:
        found: dict[RootCause, Incident] = {}
        disclosure = Disclosure(self._gate.manifests, None, self._gate.keys, None)
        one = self._gate.manifests.identities.one
        for judgement in self._judgements():
            if cause := cause_of(judgement):
                if cause not in found:
                    found[cause] = Incident(cause, disclosure.service(cause.service))
                stages = (STAGES.index(stage) for it in judgement.findings if it.rule == "leak" for stage in it.stages)
                found[cause].add(judgement.request, max(stages, default=-1), leaked_documents(judgement))
                found[cause].tenants |= own_tenants(judgement)
        for each in found.values():
            each.users, each.documents, each.tenants = (
                set(map(one, it)) for it in (each.users, each.documents, each.tenants)
            )
        return sorted(found.values(), key=Incident.order)

    def scope(
        self, of_users: Sequence[str], of_documents: Sequence[str], trace_id: str | None = None
    ) -> list[Sighting]:
        """All that these users saw, and all who saw these documents, by name or token. The forbidden comes first."""
        traced_users, traced_documents = self._subjects_of(trace_id) if trace_id else ((), ())
        keys, manifests = self._gate.keys, self._gate.manifests
        users = set(manifests.identities.under_every_key([*tokens_for("user", of_users, keys), *traced_users]))
        documents = set(with_aliases([*tokens_for("doc", of_documents, keys), *traced_documents], manifests))
        found = Sightings(manifests)
        for judgement in self._judgements():
            found.add(judgement.request, seen_in(judgement, users, documents))
        return found.in_order()

    def _subjects_of(self, trace_id: str) -> tuple[list[str], list[str]]:
        """A trace's users, and the documents that leaked in it; if none did, all that it used."""
        judgements = self._gate.judge(*find_trace(trace_id, self._sources))
        if not judgements:
            raise RagtraceError(f"trace {trace_id} has no request, retriever or reranker span")
        leaked = [doc for each in judgements for doc in leaked_documents(each)]
        users = [each.request.user for each in judgements if each.request.user]
        return users, leaked or [doc for each in judgements for doc, _, _ in _seen(each, None)]

    def _judgements(self) -> Iterator[Judgement]:
        for spans, arriving in whole_traces(self._sources):
            if self._trace_ids is not None and spans[0].trace_id not in self._trace_ids:
                continue
            for judgement in self._gate.judge(spans, arriving):
                if self._selection.chooses(judgement):
                    self.verdicts[judgement.verdict] += 1
                    yield judgement


def _seen(judgement: Judgement, wanted: Collection[str] | None) -> Iterator[tuple[str, Access, str]]:
    """A secret or a passage counts too, though no step names its document. So does a leak that is waived."""
    context = judgement.context
    reached: dict[str, list[str]] = {doc: [] for doc in judgement.request.docs}
    for each in judgement.findings:
        if each.doc and each.rule == "leak":
            reached.setdefault(each.doc, []).extend(each.stages)
    for doc, stage in recognised(judgement):
        if context.access(doc) is Access.YES:
            reached.setdefault(doc, []).append(stage)
    for doc, found in reached.items():
        if (wanted is None or doc in wanted) and (stages := [*found, *dict(context.exposures(doc))]):
            yield doc, context.access(doc), max(stages, key=STAGES.index)
    # A match that is no proof may be of text that the user may read.
    for match in context.matches:
        if match.doubt and match.doc not in reached and (wanted is None or match.doc in wanted):
            yield match.doc, Access.UNKNOWN, max((each.stage for each in match.seen), key=STAGES.index)


def _shown(
    judgement: Judgement, users: Collection[str], documents: Collection[str]
) -> Iterator[tuple[str | None, str, Access, str]]:
    """What each of the audience saw, if they or the document are wanted. A group's members are those of that time."""
    request, context = judgement.request, judgement.context
    if not (request.audience or request.audience_groups):
        return
    shown = [(doc, stage) for doc, _, stage in _seen(judgement, None) if STAGES.index(stage) >= STAGES.index("prompt")]
    groups = ((index, group) for index in context.permissions.indexes for group in request.audience_groups or ())
    members = (user for index, group in groups for user in index.users_in(group))
    for user in dict.fromkeys([*(request.audience or ()), *members]):
        if user != request.user and (wanted := [each for each in shown if user in users or each[0] in documents]):
            theirs = Permissions(replace(request, user=user, tenant=None, groups=None, links=None), context.manifests)
            yield from ((user, doc, theirs.decide(doc).access, stage) for doc, stage in wanted)


def seen_in(
    judgement: Judgement, users: Collection[str] = (), documents: Collection[str] | None = None
) -> Iterator[Seen]:
    """What these users saw in one request, and who saw these documents. Without `documents`, all of it."""
    asker = judgement.request.user
    own = [(asker, *each) for each in _seen(judgement, None if asker in users else documents)]
    amounts = ((it.doc, it.by_content) for it in judgement.findings if it.by_content)
    most = dict(sorted(amounts, key=lambda each: astuple(each[1])))
    wanted = {each[1] for each in own} if documents is None else documents
    for user, doc, access, stage in chain(own, _shown(judgement, users, wanted)):
        yield user, doc, access, stage, most.get(doc)


def incident_table(incidents: Sequence[Incident]) -> tuple[Sequence[str], list[_Row]]:
    """New columns go last, since scripts cut by position."""
    header = ("cause", "service", "users", "documents", *_OCCURRENCES, "summary", "status", "tenants", "reached")
    return header, [
        (
            *(it.cause.id, it.service, len(it.users), len(it.documents), *_occurrences(it.seen), it.cause.summary),
            *(it.status, len(it.tenants), STAGES[it.stage] if it.stage >= 0 else None),
        )
        for it in incidents
    ]


def incidents_as(form: _Format, incidents: Sequence[Incident], verdicts: Counter[Verdict]) -> str:
    return _written(form, "incidents", *incident_table(incidents), verdicts)


def sightings_as(
    form: _Format, sightings: Sequence[Sighting], verdicts: Counter[Verdict], names: Mapping[str, str]
) -> str:
    """The last column is there only if something was found by content."""
    by_content = ["by_content"] if any(it.by_content for it in sightings) else []
    rows = [
        (
            it.user and names.get(it.user, it.user),
            names.get(it.document, it.document),
            _ACCESS[it.access],
            it.stage,
            *_occurrences(it.seen),
            *(it.by_content and amount_text(it.by_content) for _ in by_content),
        )
        for it in sightings
    ]
    header = ("user", "document", "access", "reached", *_OCCURRENCES, *by_content)
    return _written(form, "sightings", header, rows, verdicts)


def caveats(verdicts: Counter[Verdict]) -> Iterator[str]:
    yield f"Read {plural(verdicts.total(), 'request')}; {verdicts[Verdict.FAIL]:,} failed."
    if unknown := verdicts[Verdict.INCONCLUSIVE] + verdicts[Verdict.PENDING]:
        yield f"Evidence is missing for {plural(unknown, 'request')}, which may hide more. `ragtrace gate` says why."


def erasure_caveats(sources: Sequence[str], selection: Selection) -> list[str]:
    hours = [each for store in find_sources(sources)[0] for each in erased_in(store)]
    found = erased_caveats(hours, selection.since_ns, selection.until_ns, selection.services)
    found += loss_caveats(find_sources(sources)[0], selection.since_ns, selection.until_ns)
    return [f"{each.capitalize()}." for each in found]


def _occurrences(seen: Occurrences) -> _Row:
    first, last = (format_time(time) if time > 0 else None for time in (seen.first_ns, seen.last_ns))
    return seen.requests, first, last, seen.trace_id


def _written(form: _Format, name: str, header: Sequence[str], rows: Sequence[_Row], verdicts: Counter[Verdict]) -> str:
    if form == "json":
        records = [dict(zip(header, row, strict=True)) for row in rows]
        return (
            json.dumps({"schema": _SCHEMA_VERSION, name: records, "requests": dict(sorted(verdicts.items()))}, indent=2)
            + "\n"
        )
    if form == "csv":
        write_table(stream := io.StringIO(), header, rows)
        return stream.getvalue()
    return aligned([[column.upper() for column in header], *rows]) + "\n" if rows else ""
