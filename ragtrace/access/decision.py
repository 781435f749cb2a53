"""The answer to "may this user read that document", and the part of it that one document's own keys give."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from enum import StrEnum

from ragtrace.access.model import LINK, PUBLIC, Document, Grant, Timed


class Access(StrEnum):
    YES = "yes"
    NO = "no"
    UNKNOWN = "unknown"


@dataclass(frozen=True, slots=True)
class Decision:
    access: Access
    reason: str
    """A phrase that holds no user, document, group or tenant."""
    remedy: str = ""
    """How to settle it, where a slip in a table left it unknown."""


NOT_LISTED = Decision(Access.UNKNOWN, "the document is not in the manifest")
DELETED = Decision(Access.NO, "the document is deleted")
OPEN = Decision(Access.YES, "the document is open to all")
USER_NOT_LISTED = Decision(Access.UNKNOWN, "the user is not in the manifest")
GROUPS_NOT_CLAIMED = Decision(Access.UNKNOWN, "the manifest lists no users, and the request gives no groups")
OTHER_TENANT = Decision(Access.NO, "the document belongs to another tenant")
DENIED = Decision(Access.NO, "the document's deny list matches the user")
NOT_ALLOWED = Decision(Access.NO, "the document's allow list does not match the user")
DISABLED = Decision(Access.NO, "the user is disabled")
SOURCE_FORBIDDEN = Decision(Access.NO, "the user may not read a source of the document")
NO_ALLOW = Decision(Access.UNKNOWN, "the document has no allow list")
NO_ROW = Decision(Access.UNKNOWN, "the manifest has no decision for this user and document")
NO_TENANT = Decision(Access.UNKNOWN, "the document has a tenant and the user has none")
SOURCE_UNKNOWN = Decision(Access.UNKNOWN, "access to a source of the document is unknown")
OUTSIDE_TENANT = Decision(Access.NO, "the document belongs to another tenant than the request")
PARENT_NOT_LISTED = Decision(Access.UNKNOWN, "the document inherits from one that is not in the manifest")
CYCLE = Decision(Access.UNKNOWN, "the document is among its own sources")
EMPTY_GROUP = Decision(Access.UNKNOWN, "the manifest has no member of the group")
OWNED = Decision(Access.YES, "the user owns the document")
OWNED_BY_ANOTHER = Decision(Access.NO, "the document is not in the manifest, and another user owns it")
ALLOWED = Decision(Access.YES, "the document's allow list matches the user")
READS_ALL = Decision(Access.YES, "the user has reads_all")


@dataclass(frozen=True, slots=True, eq=False)
class Reader:
    """A user as one manifest knows them."""

    direct: frozenset[str] = frozenset()
    """Their principals, but for those that are `inherited`."""
    tenants: frozenset[str] = frozenset()
    reads_all: bool = False
    unknown: Decision | None = None
    """Why the user is unknown, if so."""
    disabled: bool = False
    service: bool = False
    confined_to: str | None = None
    """The only tenant whose documents they may read in this request."""
    inherited: frozenset[str] = frozenset()
    """The groups that their groups are in. There may be hundreds, so users share this set."""

    @property
    def principals(self) -> frozenset[str]:
        return self.direct | self.inherited if self.inherited else self.direct

    @property
    def admitted_as(self) -> frozenset[str]:
        """The principals that count in an `allow`."""
        return _ONLY_PUBLIC if self.disabled else self.principals

    def presenting(self, links: Iterable[str], confined_to: str | None) -> "Reader":
        """The same user in one request."""
        return replace(self, direct=self.direct.union(LINK + link for link in links), confined_to=confined_to)


class Matcher:
    """Whom an `allow` or a `deny` matches, at any time."""

    __slots__ = ("all_of", "any_of")

    def __init__(self, grants: tuple[Grant, ...]) -> None:
        named = [grant.to if isinstance(grant, Timed) else grant for grant in grants]
        self.any_of = frozenset(each for each in named if isinstance(each, str))
        self.all_of = [frozenset(each) for each in named if not isinstance(each, str)]

    def matches(self, principals: frozenset[str]) -> bool:
        if not self.any_of.isdisjoint(principals):
            return True
        return any(map(principals.issuperset, self.all_of)) if self.all_of else False

    def matches_reader(self, reader: Reader) -> bool:
        """As `matches` of their principals, which it does not have to put together."""
        if not (self.any_of.isdisjoint(reader.direct) and self.any_of.isdisjoint(reader.inherited)):
            return True
        return any(parts - reader.direct <= reader.inherited for parts in self.all_of) if self.all_of else False


class AccessRule:
    """A document's own access keys, without its sources. Documents that agree in these share one."""

    __slots__ = ("allow", "deny", "for_everyone", "is_orphan", "partial", "tenants")

    def __init__(self, document: Document) -> None:
        self.tenants = frozenset(document.tenant)
        self.allow = None if document.allow is None else Matcher(document.allow)
        self.deny = Matcher(document.deny) if document.deny else None
        self.partial = document.partial
        # What a document still inherits from, once the lists of its parents are in its own, is not listed.
        self.is_orphan = bool(document.inherits)
        self.for_everyone = DELETED if document.deleted else OPEN if self._is_open() else None

    def _is_open(self) -> bool:
        is_limited = self.tenants or self.deny or self.is_orphan
        return not is_limited and self.allow is not None and self.allow.matches(_ONLY_PUBLIC)

    def decide(self, reader: Reader) -> Decision:
        if self.for_everyone:
            return self.for_everyone
        if reader.confined_to and self.tenants and reader.confined_to not in self.tenants:
            return OUTSIDE_TENANT
        if reader.unknown:
            return reader.unknown
        if self.tenants and reader.tenants and self.tenants.isdisjoint(reader.tenants):
            return OTHER_TENANT
        if self.deny and self.deny.matches_reader(reader):
            return DENIED
        if self.is_orphan:
            return PARENT_NOT_LISTED
        if self.allow is None:
            return NO_ALLOW
        matched = self.allow.matches(_ONLY_PUBLIC) if reader.disabled else self.allow.matches_reader(reader)
        if not matched and reader.disabled:
            return NO_ROW if self.partial else DISABLED
        if not matched and not reader.reads_all:
            return NO_ROW if self.partial else NOT_ALLOWED
        if self.tenants and not reader.tenants:
            return NO_TENANT
        return ALLOWED if matched else READS_ALL


_ONLY_PUBLIC = frozenset({PUBLIC})


_OPENNESS = {Access.YES: 0, Access.UNKNOWN: 1, Access.NO: 2}


def most_open(decisions: Iterable[Decision]) -> Decision:
    return min(decisions, key=lambda decision: _OPENNESS[decision.access])


def least_open(decisions: Iterable[Decision]) -> Decision:
    return max(decisions, key=lambda decision: _OPENNESS[decision.access])


def with_sources(own: Decision, sources: list[Decision], reader: Reader) -> Decision:
    """A derived document is readable only with all of its sources."""
    if own.access is Access.NO or all(source is OPEN for source in sources):
        return own
    if reader.unknown:
        return reader.unknown
    if any(source.access is Access.NO for source in sources):
        return SOURCE_FORBIDDEN
    if own.access is Access.YES and any(source.access is Access.UNKNOWN for source in sources):
        return next((source for source in sources if source.remedy), SOURCE_UNKNOWN)
    return ALLOWED if own is OPEN else own
