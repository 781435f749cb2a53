"""What the manifests say of one request: of its user, of its audience, and at its time."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from itertools import chain

from ragtrace.access import Access, AccessIndex, Decision, Entry, Manifests
from ragtrace.access import decision as decisions
from ragtrace.access.decision import EMPTY_GROUP, NOT_LISTED, OWNED, OWNED_BY_ANOTHER, Reader, least_open, most_open
from ragtrace.access.doubts import undated
from ragtrace.contract.attributes import ERASED
from ragtrace.gates.request import Request

NO_MANIFEST = Decision(Access.UNKNOWN, "no manifest applies")
CHANGED = Decision(Access.UNKNOWN, "access changed between two manifests")
STALE = Decision(Access.UNKNOWN, "the access log is not complete up to the request")
WAS_ERASED = Decision(
    Access.UNKNOWN,
    "access rests on a user who was erased",
    "Nothing can settle it now. Gate a later period, or allow for it with `max_inconclusive_rate` in the policy.",
)
_NO_HOLDER = Decision(Access.UNKNOWN, "no listed document holds it")
FOR_AUDIENCE = "for someone in the audience, "

_HOW_TO_SETTLE = {
    NOT_LISTED.reason: (
        "Add the document to the manifest. If it is there under another id, list the traces' id among its `aliases`."
    ),
    decisions.USER_NOT_LISTED.reason: "Add the user to the manifest, under the very id that the application records.",
    decisions.GROUPS_NOT_CLAIMED.reason: "List the users in the manifest, or pass `groups=` to `recorder.request()`.",
    decisions.NO_ALLOW.reason: "Give the document an `allow` list in the manifest. An empty one means nobody.",
    decisions.NO_ROW.reason: "Add a decision for this user and document, or give the document's whole `allow` list.",
    decisions.NO_TENANT.reason: (
        "Give the user a `tenant` in the manifest. If that lists no users, pass `tenant=` to `recorder.request()`."
    ),
    decisions.SOURCE_UNKNOWN.reason: "List each document in its `derived_from`, with an `allow` list.",
    decisions.PARENT_NOT_LISTED.reason: "List each document or folder in its `inherits`, with an `allow` list.",
    decisions.CYCLE.reason: "Correct `derived_from`, so that no document is derived from itself.",
    EMPTY_GROUP.reason: "List the members of the audience's group in the manifest.",
    _NO_HOLDER.reason: "List the secret under its document in the manifest, spelt as in `Recorder(secrets=...)`.",
}
_COMPLETE_MANIFEST = "List the user in the manifest, and the document with its `allow` list."

_UNKNOWN_USER = ""
# Looking up a member of an enum takes as long as a call.
_YES, _UNKNOWN = Access.YES, Access.UNKNOWN


class Permissions:
    """`indexes` has the manifest valid at the request's start, the next if that is a snapshot, and last any `rival`.

    With `confine`, a request that names a tenant is confined to it. It `is_stale` past the end of an access log.
    """

    __slots__ = ("_confine", "_manifests", "_owners", "_readers", "_request", "entries", "indexes", "is_stale", "rival")

    def __init__(self, request: Request, manifests: Manifests, confine: bool = False) -> None:
        self._request, self._manifests, self._confine = request, manifests, confine
        self.indexes = _applicable(request, manifests)
        self.rival = manifests.rival(self.indexes[0].key_id, request.start_ns) if self.indexes else None
        if self.rival:
            self.indexes.append(self.rival)
        self.is_stale = bool(self.indexes) and self.indexes[0].is_stale
        self.entries: dict[str, Entry | None] = {}
        self._readers: dict[AccessIndex, Reader] = {}
        self._owners: dict[str, set[str]] = {}
        for retrieval in request.retrievals:
            for doc, owner in retrieval.owners or ():
                self._owners.setdefault(doc, set()).add(owner)

    @property
    def only_index(self) -> AccessIndex | None:
        """In the usual case, in which there is nothing to combine. A log may yet meet a `pending` change."""
        return (
            self.indexes[0] if len(self.indexes) == 1 and not (self.is_stale or self._request.user == ERASED) else None
        )

    def states(self) -> Iterator[AccessIndex]:
        """Each is to be asked before the next is taken: a log has other states only where a question met a change."""
        yield from self.indexes
        if self.indexes and self.indexes[0].pending:
            yield from self.indexes[0].alternatives()

    def reader(self, index: AccessIndex) -> Reader:
        reader = self._readers.get(index)
        if reader is None:
            request = self._request
            # Claims count only for a user who is named.
            reader = (
                index.reader(request.user, request.tenant, request.groups)
                if request.user and request.user != ERASED
                else index.reader(_UNKNOWN_USER)
            )
            if request.links or (self._confine and request.tenant):
                reader = reader.presenting(request.links or (), request.tenant if self._confine else None)
            self._readers[index] = reader
        return reader

    def decide(self, doc: str) -> Decision:
        """For the user. `CHANGED` if two states contradict each other."""
        return self._combined(lambda index: self.decide_in(index, doc))

    def decide_in(self, index: AccessIndex, doc: str) -> Decision:
        if self._request.user == ERASED:
            return WAS_ERASED
        decision = index.decide(self.reader(index), doc)
        return self._by_owner(doc, self._request.user) if decision is NOT_LISTED and doc in self._owners else decision

    def decide_for_audience(self, docs: tuple[str, ...]) -> Decision | None:
        """Whether each further reader may read one of the documents. None if there is no audience."""
        users, groups = self._request.audience or (), self._request.audience_groups or ()

        def decide(index: AccessIndex) -> Decision:
            if docs[0] in self._owners and not index.entry(docs[0]):
                members = [index.users_in(group) for group in groups]
                found = [self._by_owner(docs[0], user) for user in chain(users, *members)]
                found += [] if all(members) else [EMPTY_GROUP]
            else:
                found = [
                    WAS_ERASED if user == ERASED else most_open(index.decide(index.reader(user), doc) for doc in docs)
                    for user in users
                ]
                found += [index.decide_for_group(group, docs) for group in groups]
            decision = least_open(found)
            return replace(decision, reason=FOR_AUDIENCE + decision.reason)

        return self._combined(decide) if users or groups else None

    def decide_secret(self, secret: str, is_shown: bool = True) -> Decision:
        """The most open decision among the documents that hold it, for the user and for all to whom it `is_shown`."""
        holders = self.holders(secret)
        if not holders:
            return STALE if self.is_stale else _NO_HOLDER
        decision = most_open(sorted(map(self.decide, holders), key=lambda decision: decision is not CHANGED))
        return least_open(filter(None, (decision, self.decide_for_audience(tuple(holders)) if is_shown else None)))

    def holders(self, secret: str) -> list[str]:
        return sorted({doc for index in self.states() for doc in index.secret_holders.get(secret, ())})

    def entry(self, doc: str) -> Entry | None:
        for index in self.states():
            if (entry := index.entry(doc)) is not None:
                return entry
        return None

    def is_service(self) -> bool:
        if (index := self.only_index) is not None and not index.pending:
            return self.reader(index).service
        return any(self.reader(index).service for index in self.states())

    def last_granting(self, doc: str) -> tuple[AccessIndex, int] | None:
        """The last earlier state in which the user could read the document, and when that ended."""
        if not self.indexes:
            return None
        key_id, start_ns = self.indexes[0].key_id, self._request.start_ns
        return self._manifests.last_granting(key_id, start_ns, lambda index: self.decide_in(index, doc).access is _YES)

    def review(self, request: Request) -> set[str]:
        """The request's documents that are not known to be readable. Fills `entries`, and resolves aliases in place."""
        not_readable = set()
        aliases = {}
        docs = request.docs
        if (index := self.only_index) is not None and not self._owners:
            found = index.decide_each(self.reader(index), docs)
        else:
            found = ((doc, self.entry(doc), self.decide(doc)) for doc in docs)
        for doc, entry, decision in found:
            if self.indexes and self.indexes[0].pending:
                entry = self.entry(doc)
                decision = self.decide(entry.token if entry else doc)
            if entry is not None and entry.token != doc:
                aliases[doc] = entry.token
                doc = entry.token
                decision = self.decide(doc)
            self.entries[doc] = entry
            if decision.access is not _YES:
                not_readable.add(doc)
        for check in request.checks:
            if check.allowed or check.denied:
                named = check.denied.union(check.allowed or ()) - docs
                aliases |= {doc: entry.token for doc in named if (entry := self.entry(doc)) and entry.token != doc}
        if aliases:
            _resolve(aliases, request)
        return not_readable

    def _combined(self, decide: Callable[[AccessIndex], Decision]) -> Decision:
        if self.is_stale:
            return STALE
        decision = NO_MANIFEST
        for index in self.states():
            later = decide(index)
            if index is self.rival:
                if later.access is not decision.access:
                    return undated(index.head.undated_tables or self.indexes[0].head.undated_tables)
            elif decision.access is _UNKNOWN:
                decision = decision if decision.remedy and later.access is _UNKNOWN else later
            elif later.access not in (_UNKNOWN, decision.access):
                return CHANGED
        return decision

    def _by_owner(self, doc: str, user: str | None) -> Decision:
        if user is None:
            return NOT_LISTED
        if user == ERASED or (ERASED in self._owners[doc] and self._owners[doc] <= {user, ERASED}):
            return WAS_ERASED
        return OWNED if self._owners[doc] == {user} else OWNED_BY_ANOTHER


def how_to_settle(unknown: Decision) -> str:
    return unknown.remedy or _HOW_TO_SETTLE.get(unknown.reason.removeprefix(FOR_AUDIENCE), _COMPLETE_MANIFEST)


def _resolve(aliases: dict[str, str], request: Request) -> None:
    def resolved(docs: Iterable[str]) -> list[str]:
        return [aliases.get(doc, doc) for doc in docs]

    for step in request.steps:
        step.docs, step.cited = frozenset(resolved(step.docs)), frozenset(resolved(step.cited))
        step.denied = frozenset(resolved(step.denied))
        step.ranked = step.ranked and resolved(step.ranked)
        step.allowed = step.allowed and frozenset(resolved(step.allowed))


def _applicable(request: Request, manifests: Manifests) -> list[AccessIndex]:
    if not request.has_span or (request.start_ns <= 0 and any(start > 0 for start in manifests.starts)):
        return []
    key_id = request.key_id or _evident_key_id(request, manifests)
    return manifests.applying(key_id, request.start_ns) if key_id else []


def _evident_key_id(request: Request, manifests: Manifests) -> str | None:
    """A lost key id must not hide a leak: a token that a manifest lists can only have come from its key."""
    docs = request.docs
    for key_id in sorted(manifests.key_ids):
        indexes = manifests.applying(key_id, request.start_ns)
        if indexes and (not docs or any(map(indexes[0].entry, docs))):
            return key_id
    return None
