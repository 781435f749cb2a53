"""One manifest, arranged for the questions that the gate asks."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from datetime import datetime
from functools import cached_property
from typing import Any, TypeVar

import msgspec

from ragtrace._util.gc_pause import collection_paused
from ragtrace.access.decision import (
    CYCLE,
    EMPTY_GROUP,
    GROUPS_NOT_CLAIMED,
    NOT_LISTED,
    USER_NOT_LISTED,
    AccessRule,
    Decision,
    Reader,
    least_open,
    most_open,
    with_sources,
)
from ragtrace.access.doubts import Doubts
from ragtrace.access.fingerprints import FingerprintIndex
from ragtrace.access.model import AUTHENTICATED, GROUP, PUBLIC, USER, Document, Manifest, User
from ragtrace.contract.attributes import ANONYMOUS
from ragtrace.contract.times import to_ns

T = TypeVar("T")

MAX_READERS = 50_000
MAX_DERIVED_DECISIONS = 200_000

_UNLISTED, _UNCLAIMED = Reader(unknown=USER_NOT_LISTED), Reader(unknown=GROUPS_NOT_CLAIMED)
_NO_MEMBER = Reader(unknown=EMPTY_GROUP)
_NO_CHUNKS: frozenset[str] = frozenset()


class Entry(msgspec.Struct, frozen=True, gc=False):
    token: str
    """The document's own token, also when it was looked up by an alias."""
    trusted: bool | None
    tags: tuple[str, ...]
    chunks: frozenset[str]
    secrets: tuple[str, ...]
    sources: tuple[str, ...]
    rule: AccessRule
    text: str | None = None
    """The digest of its fingerprinted text."""


def entry_of(document: Document, rules: dict[object, AccessRule]) -> Entry:
    """Documents that agree in their access keys share one of `rules`."""
    keys = (document.tenant, document.allow, document.deny, document.partial, document.deleted, not document.inherits)
    rule = rules.get(keys) or rules.setdefault(keys, AccessRule(document))
    chunks = frozenset(document.chunks) if document.chunks else _NO_CHUNKS
    return Entry(
        document.id,
        document.trusted,
        document.tags,
        chunks,
        document.secrets,
        document.derived_from,
        rule,
        document.fingerprinted,
    )


class AccessIndex:
    """Speaks in the manifest's own names: tokens, for every index that `Manifests` hands out.

    This one is for a manifest that says the same at every moment. `history.index_of` takes any.
    """

    since_ns = -(2**63)
    is_stale = False
    pending: set[tuple[int, str]] = set()  # noqa: RUF012

    def __init__(self, manifest: Manifest) -> None:
        self.manifest = manifest
        self.lists_users = manifest.users is not None
        self._describe(manifest)
        self._known: dict[Hashable, Any] = {}

    def _describe(self, manifest: Manifest) -> None:
        self.head = manifest
        self.key_id = manifest.key_id
        self.corpus_version = manifest.corpus_version
        self.snapshot = manifest.snapshot
        self._in_doubt = bool(manifest.doubts)
        self._derived: dict[tuple[Reader, str], Decision] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return AccessIndex, (self.manifest,)

    @cached_property
    def valid_from_ns(self) -> int | None:
        return to_ns(datetime.fromisoformat(self.head.valid_from)) if self.head.valid_from else None

    def as_of(self, at_ns: int) -> "AccessIndex":
        return self

    def alternatives(self) -> Iterator["AccessIndex"]:
        """What may have held instead, as far as the questions asked so far go."""
        return iter(())

    @property
    def written(self) -> Manifest:
        """With its timed and inherited entries as they were given."""
        return self.manifest

    @cached_property
    @collection_paused()
    def documents(self) -> Mapping[str, Entry]:
        """By token, and by each alias's token."""
        rules: dict[object, AccessRule] = {}
        entries = {}
        for document in self.manifest.documents:
            entries[document.id] = entry = entry_of(document, rules)
            for alias in document.aliases:
                entries[alias] = entry
        return entries

    @cached_property
    @collection_paused()
    def doubts(self) -> Doubts:
        return Doubts(self.head.doubts, self.documents, self.within)

    @cached_property
    def secret_holders(self) -> Mapping[str, tuple[str, ...]]:
        return self._holders(lambda entry: entry.secrets)

    @cached_property
    def chunk_owners(self) -> Mapping[str, tuple[str, ...]]:
        return self._holders(lambda entry: entry.chunks)

    @cached_property
    def text_owners(self) -> Mapping[str, tuple[str, ...]]:
        """Of a history, the documents that have had the text in any version so far."""
        return self._holders(lambda entry: filter(None, [entry.text]))

    def without_fingerprints(self, indexes: Sequence[FingerprintIndex]) -> list[str]:
        """The documents whose text none of the indexes has."""
        return self._remembered((tuple(map(id, indexes)),), AccessIndex._lacking, indexes)[0]

    def entry(self, name: str) -> Entry | None:
        return self.documents.get(name)

    def document(self, name: str) -> Document | None:
        """As it was written. `name` may be an alias."""
        return self._documents.get(entry.token) if (entry := self.entry(name)) else None

    def user(self, name: str) -> User | None:
        return self._users.get(name)

    def names(self, kind: type[Document | User]) -> Iterable[str]:
        """With the aliases. Of a history, all that it ever had."""
        return self.documents if kind is Document else self._users

    def in_effect(self, document: Document) -> Document:
        """With its timed and inherited entries worked into plain lists."""
        return document

    def lineage(self, document: Document) -> tuple[list[Document], list[str]]:
        """The document and all that it inherits from, and the names among those that are not listed."""
        found, unlisted, seen = [document], [], {document.id}
        for each in found:
            for name in each.inherits:
                if name not in seen:
                    seen.add(name)
                    parent = self.document(name)
                    # Of a deleted folder, only the name may be left.
                    if parent is None or (parent.deleted and parent.allow is None):
                        unlisted.append(name)
                    else:
                        found.append(parent)
        return found, unlisted

    def reader(
        self, user: str, claimed_tenant: str | None = None, claimed_groups: Sequence[str] | None = None
    ) -> Reader:
        """Claims count only for a manifest with no `users`, and `anonymous` has the claimed tenant."""
        if user == ANONYMOUS:
            key: Hashable = (user, claimed_tenant)
        elif self.lists_users:
            key = (user,)  # a bare name is the key of a document's entry
        elif claimed_groups is None:
            return _UNCLAIMED
        else:
            key = (user, claimed_tenant, *claimed_groups)
        return self._remembered(key, AccessIndex._new_reader, user, claimed_tenant, claimed_groups or ())

    def users_in(self, group: str) -> list[str]:
        """Nested members count, and disabled ones do not."""
        members = closure([GROUP + group], lambda each: self._members_of(each) if each.startswith(GROUP) else ())
        users = (self.user(each.removeprefix(USER)) for each in sorted(members) if each.startswith(USER))
        return [user.id for user in users if user and not user.disabled]

    def decide_for_group(self, group: str, documents: tuple[str, ...]) -> Decision:
        """Whether every member may read one of the documents."""
        entry = self.entry(documents[0])
        if entry and len(documents) == 1 and not (entry.sources or self._in_doubt):
            return self._remembered((GROUP, None, None, group, entry.rule), AccessIndex._by_rule, group, entry.rule)
        return self._remembered((GROUP, None, None, group, documents), AccessIndex._for_group, group, documents)

    def decide(self, reader: Reader, document: str) -> Decision:
        entry = self.entry(document)
        if entry is None:
            return (self._in_doubt and self.doubts.unlisted(document)) or NOT_LISTED
        if not entry.sources:
            return self.doubts.decide(reader, entry) if self._in_doubt else entry.rule.decide(reader)
        return self._derived.get((reader, entry.token)) or self._decide_derived(reader, entry)

    def decide_each(self, reader: Reader, documents: Iterable[str]) -> Iterator[tuple[str, Entry | None, Decision]]:
        """As `entry` and `decide`. Documents that are used together often share a rule, which is then asked once."""
        rule, by_rule, in_doubt, entry_of = None, NOT_LISTED, self._in_doubt, self._entry_finder()
        for name in documents:
            entry = entry_of(name)
            if entry is None or entry.sources or in_doubt:
                yield name, entry, self.decide(reader, name)
                continue
            if entry.rule is not rule:
                rule, by_rule = entry.rule, entry.rule.decide(reader)
            yield name, entry, by_rule

    def _entry_finder(self) -> Callable[[str], Entry | None]:
        return self.documents.get

    def _decide_derived(self, reader: Reader, start: Entry) -> Decision:
        """Sources first, with a stack of its own, since a chain may be longer than Python's."""
        # Kept apart from the shared table, which another thread may empty at any time.
        found: dict[tuple[Reader, str], Decision] = {}
        stack, opened = [start], set()
        while stack:
            entry = stack[-1]
            if (reader, entry.token) in found:
                stack.pop()
                continue
            opened.add(entry.token)
            decisions = []
            for name in entry.sources:
                source = self.entry(name)
                if source is None or not source.sources:
                    decisions.append(self.decide(reader, name))
                elif known := found.get((reader, source.token)) or self._derived.get((reader, source.token)):
                    decisions.append(known)
                elif source.token in opened:
                    # Only a log can have one, between two changes of which one may not have happened yet.
                    decisions.append(CYCLE)
                else:
                    stack.append(source)
            if len(decisions) == len(entry.sources):
                own = self.doubts.decide(reader, entry) if self._in_doubt else entry.rule.decide(reader)
                found[reader, entry.token] = with_sources(own, decisions, reader)
        if len(self._derived) + len(found) > MAX_DERIVED_DECISIONS:
            self._derived.clear()
        self._derived.update(found)
        return found[reader, start.token]

    def within(self, principals: Iterable[str]) -> frozenset[str]:
        """With the groups that these are in, at any depth."""
        return frozenset(closure(principals, self.parents_of))

    def _remembered(self, key: Hashable, make: Callable[..., T], *arguments: Any) -> T:
        """`make` is given an index, and then the arguments."""
        found: T | None = self._known.get(key)
        if found is None:
            if len(self._known) >= MAX_READERS:
                self._known.clear()
            found = self._known[key] = make(self, *arguments)
        return found

    def _lacking(self, indexes: Sequence[FingerprintIndex]) -> tuple[list[str], object]:
        """With the indexes, so that their ids are not used again while the result is remembered."""
        documents = filter(None, map(self.document, self.names(Document)))
        return [each.id for each in documents if not any(each.fingerprinted in it.digests for it in indexes)], indexes

    def _new_reader(self, name: str, claimed_tenant: str | None, claimed_groups: Sequence[str]) -> Reader:
        tenant = () if claimed_tenant is None else (claimed_tenant,)
        if name == ANONYMOUS:
            return Reader(frozenset({PUBLIC, USER + ANONYMOUS}), frozenset(tenant))
        user = self.user(name) if self.lists_users else User(name, tenant, tuple(claimed_groups))
        if user is None:
            return _UNLISTED
        groups = [GROUP + group for group in user.groups]
        nested = frozenset(filter(self.parents_of, groups))
        above = self._remembered(nested, AccessIndex._groups_above, nested)
        direct = frozenset({PUBLIC, AUTHENTICATED, USER + name, *groups})
        tenants = self._shared(frozenset(user.tenant))
        return Reader(direct, tenants, user.reads_all, None, user.disabled, user.service, inherited=above)

    def _groups_above(self, groups: frozenset[str]) -> frozenset[str]:
        return self._shared(self.within(parent for group in groups for parent in self.parents_of(group)))

    def _shared(self, names: frozenset[str]) -> frozenset[str]:
        """One object for all sets that are equal, since thousands of users may have the same."""
        return self._remembered((None, names), lambda _: names)

    def _for_group(self, group: str, documents: tuple[str, ...]) -> Decision:
        return least_open(
            most_open(self.decide(each, doc) for doc in documents) for each in self._members_as_readers(group)
        )

    def _by_rule(self, group: str, rule: AccessRule) -> Decision:
        return least_open(map(rule.decide, self._members_as_readers(group)))

    def _members_as_readers(self, group: str) -> list[Reader]:
        return self._remembered((GROUP, None, None, group), AccessIndex._readers_in, group)

    def _readers_in(self, group: str) -> list[Reader]:
        return [self.reader(user) for user in self.users_in(group)] or [_NO_MEMBER]

    def parents_of(self, principal: str) -> Sequence[str]:
        return self._parents.get(principal, ())

    def _members_of(self, principal: str) -> Iterable[str]:
        return self._members.get(principal, ())

    @cached_property
    def _documents(self) -> dict[str, Document]:
        return {document.id: document for document in self.manifest.documents}

    @cached_property
    def _users(self) -> dict[str, User]:
        return {user.id: user for user in self.manifest.users or ()}

    @cached_property
    def _parents(self) -> dict[str, tuple[str, ...]]:
        return {GROUP + each.id: tuple(GROUP + name for name in each.member_of) for each in self.manifest.groups}

    @cached_property
    def _members(self) -> dict[str, list[str]]:
        members: dict[str, list[str]] = {}
        of_users = ((USER + user.id, [GROUP + name for name in user.groups]) for user in self._users.values())
        for member, groups in (*of_users, *self._parents.items()):
            for group in groups:
                members.setdefault(group, []).append(member)
        return members

    @collection_paused()
    def _holders(self, held: Callable[[Entry], Iterable[str]]) -> dict[str, tuple[str, ...]]:
        holders: dict[str, dict[str, None]] = {}
        for entry in self.documents.values():
            for item in held(entry):
                holders.setdefault(item, {})[entry.token] = None
        return {item: tuple(documents) for item, documents in holders.items()}


def closure(starts: Iterable[str], following: Callable[[str], Iterable[str]]) -> set[str]:
    found = set(starts)
    waiting = list(found)
    while waiting:
        for each in following(waiting.pop()):
            if each not in found:
                found.add(each)
                waiting.append(each)
    return found
