"""Each document, user and group over time, and what they say at one moment.

A manifest with timed grants or inherited lists is a history too, in which every entry has one version.
"""

from bisect import bisect_right
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from copy import copy
from datetime import datetime
from functools import cached_property, lru_cache
from itertools import accumulate, islice, product
from math import prod
from operator import attrgetter
from typing import Any, Generic, NamedTuple, TypeVar, cast

import msgspec
from msgspec.structs import replace

from ragtrace._util.gc_pause import collection_paused
from ragtrace.access.decision import AccessRule
from ragtrace.access.doubts import Doubts
from ragtrace.access.index import AccessIndex, Entry, closure, entry_of
from ragtrace.access.model import GROUP, USER, Document, Grant, Group, Manifest, Record, Timed, User
from ragtrace.contract.times import to_ns

T = TypeVar("T")
R = TypeVar("R", Document, User, Group)

ALWAYS, NEVER = -(2**63), 2**63 - 1

# The first letter of a key says what the name after it is. The first three have versions. The others list the
# entries that ever had that alias, secret, chunk, text, group, or parent or source, which a version then confirms.
KINDS: dict[type[Record], str] = {Document: "d", User: "u", Group: "g"}
ALIAS, SECRET, CHUNK, TEXT, MEMBER, HEIR = "a", "s", "c", "t", "m", "h"

_AT = attrgetter("at_ns")
_REMEMBERED = 200_000
_MOST_COMBINATIONS = 32

# A change, by its `at` and its entry's key.
Pending = tuple[int, str]
_NONE_PENDING: frozenset[Pending] = frozenset()


class Assumed(NamedTuple):
    """The changes that were known by `until_ns`, and these besides."""

    until_ns: int
    changes: frozenset[Pending] = _NONE_PENDING

    def includes(self, at_ns: int, key: str) -> bool:
        return at_ns <= self.until_ns or (at_ns, key) in self.changes


_NOTHING, EVERY_CHANGE = Assumed(ALWAYS), Assumed(NEVER)


def _assumptions(pending: Collection[Pending], times: set[int]) -> list[Assumed]:
    """Each change has its own unknown time. Where the combinations are too many, they happened in the log's order."""
    by_entry: dict[str, list[Pending | None]] = {}
    # Each change makes at least one more combination, so a few are enough to show that there are too many.
    for change in sorted(islice(pending, _MOST_COMBINATIONS)):
        by_entry.setdefault(change[1], [None]).append(change)
    if prod(map(len, by_entry.values())) > _MOST_COMBINATIONS:
        return [Assumed(at_ns) for at_ns in sorted(times)]
    return [Assumed(ALWAYS, frozenset(filter(None, chosen))) for chosen in product(*by_entry.values())]


class Version(msgspec.Struct, Generic[R], frozen=True, array_like=True, gc=False):
    """It holds from `at_ns` on, and perhaps from as early as `after_ns`."""

    at_ns: int
    after_ns: int
    record: R


class History:
    """`head` has a manifest's top-level keys. Once it is asked, a history does not change."""

    def __init__(self, head: Manifest) -> None:
        self.head = head
        self.lists_users = head.users is not None
        self.has_windows = False
        self.known_until_ns = NEVER
        self.values: dict[str, list[Any]] = {}
        self.remembered: dict[Hashable, tuple[int, int, frozenset[Pending], Any]] = {}
        self._earliest: dict[str, list[int]] = {}
        self.rules: dict[object, AccessRule] = {}

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "doubts"} | {"remembered": {}, "rules": {}}

    @classmethod
    @collection_paused()
    def of(cls, manifest: Manifest) -> "History":
        history = cls(manifest)
        for records in (manifest.documents, manifest.users or (), manifest.groups):
            for record in records:
                for key, value in keyed(Version(ALWAYS, ALWAYS, record)):
                    history.values.setdefault(key, []).append(value)
        return history

    def get(self, key: str) -> Sequence[Any]:
        return self.values.get(key, ())

    def earliest(self, key: str) -> list[int]:
        """For each version, the least `after_ns` of it and of all later ones."""
        versions, found = self.get(key), self._earliest.get(key)
        if found is None or len(found) != len(versions):
            if len(self._earliest) >= _REMEMBERED:
                self._earliest.clear()
            found = self._earliest[key] = [*accumulate((each.after_ns for each in reversed(versions)), min)][::-1]
        return found

    def names(self, kind: str) -> Iterable[str]:
        return (key[1:] for key in self.values if key[0] == kind)

    def spellings(self, secret: str) -> Sequence[str]:
        return (secret,)

    def written(self, index: "IndexAt") -> Manifest:
        return self.head

    @cached_property
    def doubts(self) -> Doubts:
        index = IndexAt(self, NEVER)
        return Doubts(self.head.doubts, index.documents, index.within)


def keyed(version: Version[Any]) -> Iterator[tuple[str, object]]:
    """What a version adds to a history."""
    record = version.record
    yield KINDS[type(record)] + record.id, version
    if isinstance(record, Document):
        if record.fingerprinted:
            yield TEXT + record.fingerprinted, record.id
        above = record.inherits + record.derived_from
        if record.aliases or record.secrets or record.chunks or above:
            lists = ((ALIAS, record.aliases), (SECRET, record.secrets), (CHUNK, record.chunks), (HEIR, above))
            yield from ((kind + name, record.id) for kind, names in lists for name in names)
    elif isinstance(record, User):
        yield from ((MEMBER + group, USER + record.id) for group in record.groups)
    else:
        yield from ((MEMBER + group, GROUP + record.id) for group in record.member_of)


def touched_by(history: History, records: Iterable[Record]) -> set[str]:
    """The users, groups, documents and secrets whose decisions may depend on these entries, at any time."""

    def versions(kind: type[Record], name: str) -> Iterator[Any]:
        return (version.record for version in history.get(KINDS[kind] + name))

    def below(doc: str) -> Iterator[str]:
        yield from history.get(HEIR + doc)
        yield from (alias for each in versions(Document, doc) for alias in each.aliases)

    def members(principal: str) -> Sequence[str]:
        return history.get(MEMBER + principal.removeprefix(GROUP)) if principal.startswith(GROUP) else ()

    records = list(records)
    documents = closure((each.id for each in records if isinstance(each, Document)), below)
    named = (
        (GROUP if isinstance(each, Group) else USER) + each.id for each in records if not isinstance(each, Document)
    )
    reached = closure(named, members)
    users = {each.removeprefix(USER) for each in reached if each.startswith(USER)}
    groups = {each.removeprefix(GROUP) for each in reached if each.startswith(GROUP)}
    groups.update(group for user in users for each in versions(User, user) for group in each.groups)
    groups = closure(groups, lambda group: (name for each in versions(Group, group) for name in each.member_of))
    secrets = (secret for doc in documents for each in versions(Document, doc) for secret in each.secrets)
    return users.union(documents, groups, *map(history.spellings, secrets))


def moves(manifest: Manifest) -> bool:
    """Whether a document's lists depend on the time, or on other documents."""
    lists = {grants for each in manifest.documents for grants in (each.allow, each.deny) if grants}
    return any(each.inherits for each in manifest.documents) or any(Timed in map(type, each) for each in lists)


class IndexAt(AccessIndex):
    """A history at one moment. Of the changes that may or may not have happened by then, it takes those `assumed`.

    All that it has read so far holds from `since_ns` up to `until_ns`. `pending` has each such change that it has met.
    """

    def __init__(self, history: History, at_ns: int, assumed: Assumed = _NOTHING) -> None:
        self.history, self.at_ns, self.assumed = history, min(at_ns, NEVER - 1), assumed
        self.since_ns, self.until_ns = ALWAYS, NEVER
        self.pending = set()
        self._pending_times: set[int] = set()
        self.is_stale = at_ns > history.known_until_ns
        self._alternatives: dict[Assumed, IndexAt] = {}
        self._describe(history.head)
        self.lists_users = history.lists_users

    def __reduce__(self) -> tuple[Any, ...]:
        return IndexAt, (self.history, self.at_ns, self.assumed)

    def as_of(self, at_ns: int) -> "IndexAt":
        return IndexAt(self.history, at_ns)

    def alternatives(self) -> Iterator[AccessIndex]:
        """Each is asked before the next is made, and may meet more changes."""
        done = {_NOTHING}
        while untried := [each for each in _assumptions(self.pending, self._pending_times) if each not in done]:
            for assumed in untried:
                done.add(assumed)
                index = self._alternatives.get(assumed) or IndexAt(self.history, self.at_ns, assumed)
                yield self._alternatives.setdefault(assumed, index)
                self._meet(index.pending)
                index.pending.clear()  # or each question would hand over all that the earlier ones met

    @property
    def written(self) -> Manifest:
        return self.history.written(self)

    @cached_property
    @collection_paused()
    def manifest(self) -> Manifest:  # type: ignore[override]
        """As of its moment, with timed and inherited entries worked into plain lists."""
        written = self.written
        return replace(written, documents=tuple(map(self.in_effect, written.documents)))

    @property
    def documents(self) -> Mapping[str, Entry]:
        return _Lookup(self.entry, lambda: self.names(Document))

    @property
    def secret_holders(self) -> Mapping[str, tuple[str, ...]]:
        return _Lookup(self._secret_holders, lambda: self.history.names(SECRET))

    @property
    def chunk_owners(self) -> Mapping[str, tuple[str, ...]]:
        return _Lookup(lambda chunk: self._having(CHUNK, "chunks", chunk) or None, lambda: self.history.names(CHUNK))

    @property
    def text_owners(self) -> Mapping[str, tuple[str, ...]]:
        return _Lookup(self._text_owners, lambda: self.history.names(TEXT))

    @cached_property
    def doubts(self) -> Doubts:
        doubts = copy(self.history.doubts)
        doubts.documents = self.documents
        return doubts

    def entry(self, name: str) -> Entry | None:
        return self._remembered(name, IndexAt._new_entry, name)

    def _entry_finder(self) -> Callable[[str], Entry | None]:
        return self.entry

    def document(self, name: str) -> Document | None:
        if (own := self.record(Document, name)) is not None:
            return own
        # A log may leave one alias on two documents. Then it names neither, unless only one of them still exists.
        found = [each for doc in self._having(ALIAS, "aliases", name) if (each := self.record(Document, doc))]
        found = [each for each in found if not each.deleted] or found
        return found[0] if len(found) == 1 else None

    def user(self, name: str) -> User | None:
        return self.record(User, name)

    def names(self, kind: type[Document | User]) -> Iterable[str]:
        letters = (KINDS[kind], ALIAS) if kind is Document else (KINDS[kind],)
        return (name for letter in letters for name in self.history.names(letter))

    def record(self, kind: type[R], name: str) -> R | None:
        key, at_ns = KINDS[kind] + name, self.at_ns
        versions: Sequence[Version[R]] = self.history.get(key)
        place = bisect_right(versions, at_ns, key=_AT)
        found = versions[place - 1] if place else None
        self._narrow(found.at_ns if found else ALWAYS, NEVER)
        earliest = self.history.earliest(key) if place < len(versions) else ()
        for number in range(place, len(versions)):
            version = versions[number]
            if earliest[number] > at_ns:
                self._narrow(ALWAYS, earliest[number])
                break
            if version.after_ns > at_ns:
                self._narrow(ALWAYS, version.after_ns)
                continue
            self._narrow(version.after_ns, version.at_ns)
            self._meet([(version.at_ns, key)])
            found = version if self.assumed.includes(version.at_ns, key) else found
        return found.record if found else None

    def _remembered(self, key: Hashable, make: Callable[..., T], *arguments: Any) -> T:
        """A value serves every moment at which all that was read for it holds."""
        if self.assumed is not _NOTHING:
            key = (self.assumed, key)
        remembered = self.history.remembered
        known = remembered.get(key)
        if known is None or not known[0] <= self.at_ns < known[1]:
            fresh = IndexAt(self.history, self.at_ns, self.assumed)
            value = make(fresh, *arguments)
            if len(remembered) >= _REMEMBERED:
                remembered.clear()
            known = remembered[key] = fresh.since_ns, fresh.until_ns, frozenset(fresh.pending) or _NONE_PENDING, value
        since, until, pending, found = known
        if since > self.since_ns:
            self.since_ns = since
        if until < self.until_ns:
            self.until_ns = until
        if pending:
            self._meet(pending)
        return cast(T, found)

    def _meet(self, changes: Collection[Pending]) -> None:
        self.pending.update(changes)
        self._pending_times.update(at_ns for at_ns, _ in changes)

    def _narrow(self, since_ns: int, until_ns: int) -> None:
        self.since_ns, self.until_ns = max(self.since_ns, since_ns), min(self.until_ns, until_ns)

    def _new_entry(self, name: str) -> Entry | None:
        document = self.document(name)
        if len(self.history.rules) >= _REMEMBERED:
            self.history.rules.clear()
        return entry_of(self.in_effect(document), self.history.rules) if document else None

    def in_effect(self, document: Document) -> Document:
        """`inherits` keeps the names that are not listed."""
        lineage, unlisted = self.lineage(document) if document.inherits else ([document], [])
        lists = [each.allow for each in lineage if each.allow is not None]
        return replace(
            document,
            allow=self._in_force(lists) if lists else None,
            deny=self._in_force([each.deny for each in lineage]),
            partial=any(each.partial for each in lineage),
            inherits=tuple(unlisted),
        )

    def _in_force(self, lists: list[tuple[Grant, ...]]) -> tuple[Grant, ...]:
        found: list[Grant] = []
        for grant in (grant for grants in lists for grant in grants):
            if not isinstance(grant, Timed):
                found.append(grant)
                continue
            since, until = times_of(grant)
            for edge in (since, until):
                self._narrow(*((edge, NEVER) if edge <= self.at_ns else (ALWAYS, edge)))
            if since <= self.at_ns < until:
                found.append(grant.to)
        return tuple(dict.fromkeys(found))

    def _having(self, kind: str, key: str, name: str) -> tuple[str, ...]:
        found = (self.record(Document, doc) for doc in dict.fromkeys(self.history.get(kind + name)))
        return tuple(each.id for each in found if each and name in getattr(each, key))

    def _text_owners(self, text: str) -> tuple[str, ...] | None:
        def has_had(doc: str) -> bool:
            versions: Sequence[Version[Document]] = self.history.get(KINDS[Document] + doc)
            return any(each.record.fingerprinted == text and each.after_ns <= self.at_ns for each in versions)

        return tuple(filter(has_had, dict.fromkeys(self.history.get(TEXT + text)))) or None

    def _secret_holders(self, secret: str) -> tuple[str, ...] | None:
        holders = (doc for each in self.history.spellings(secret) for doc in self._having(SECRET, "secrets", each))
        return tuple(dict.fromkeys(holders)) or None

    def parents_of(self, principal: str) -> Sequence[str]:
        group = self.record(Group, principal.removeprefix(GROUP)) if principal.startswith(GROUP) else None
        return [GROUP + name for name in group.member_of] if group else ()

    def _members_of(self, principal: str) -> Iterator[str]:
        group = principal.removeprefix(GROUP)
        for member in dict.fromkeys(self.history.get(MEMBER + group)):
            if member.startswith(GROUP):
                if principal in self.parents_of(member):
                    yield member
            elif (user := self.user(member.removeprefix(USER))) and group in user.groups:
                yield member


@lru_cache(65_536)
def times_of(grant: Timed) -> tuple[int, int]:
    since, until = (to_ns(datetime.fromisoformat(each)) if each else None for each in (grant.since, grant.until))
    return ALWAYS if since is None else since, NEVER if until is None else min(until, NEVER)


def index_of(manifest: Manifest, at_ns: int) -> AccessIndex:
    return IndexAt(History.of(manifest), at_ns) if moves(manifest) else AccessIndex(manifest)


class _Lookup(Mapping[str, T]):
    """A mapping whose values are worked out when they are asked for."""

    def __init__(self, find: Callable[[str], T | None], candidates: Callable[[], Iterable[str]]) -> None:
        self._find, self._candidates = find, candidates

    def __getitem__(self, name: str) -> T:
        if (found := self._find(name)) is None:
            raise KeyError(name)
        return found

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)

    @cached_property
    def _names(self) -> Collection[str]:
        return [name for name in dict.fromkeys(self._candidates()) if name in self]
