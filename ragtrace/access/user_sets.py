"""Decides for many users at once. A set of users is an integer with one bit for each.

This is the table of `AccessRule.decide` and `with_sources` again, on sets; a property test holds the two equal.
The users whom a doubt may touch are decided one by one.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache, reduce
from operator import and_, or_
from typing import NamedTuple

from ragtrace.access.decision import DELETED, OPEN, Access, AccessRule, Matcher
from ragtrace.access.doubts import PARENT, Slip
from ragtrace.access.index import AccessIndex, Entry
from ragtrace.access.model import PUBLIC, USER

_REMEMBERED_RULES = 4096


class Split(NamedTuple):
    """Who may read a document and who may not. For the rest it is unknown."""

    yes: int
    no: int

    def by_access(self, everyone: int) -> dict[Access, int]:
        return {Access.YES: self.yes, Access.NO: self.no, Access.UNKNOWN: everyone & ~(self.yes | self.no)}


class UserSets:
    def __init__(self, index: AccessIndex, users: Sequence[str]) -> None:
        self.everyone = (1 << len(users)) - 1
        self._documents = index.documents
        self._positions = {USER + user: position for position, user in enumerate(users)}
        self._members: dict[str, int] = defaultdict(int)
        self._tenants: dict[str, int] = defaultdict(int)
        self._doubts, self._readers = index.doubts, [index.reader(user) for user in users]
        self._known = self._reads_all = self._disabled = self._withheld = self._in_doubt = 0
        inheriting: dict[frozenset[str], int] = defaultdict(int)
        for position, (user, reader) in enumerate(zip(users, self._readers, strict=True)):
            bit = 1 << position
            slips = self._doubts.standing(reader).slips if index.head.doubts else ()
            self._withheld |= bit if any(map(_only_withholds, slips)) else 0
            self._in_doubt |= bit if reader.unknown or not all(map(_only_withholds, slips)) else 0
            self._disabled |= bit if reader.disabled else 0
            self._known |= 0 if reader.unknown else bit
            self._reads_all |= bit if reader.reads_all else 0
            for principal in reader.direct - {USER + user}:
                self._members[principal] |= bit
            inheriting[reader.inherited] |= bit
            for tenant in reader.tenants:
                self._tenants[tenant] |= bit
        for groups, members in inheriting.items():
            for group in groups:
                self._members[group] |= members
        self._with_tenant = _union(self._tenants.values())
        self._own = lru_cache(_REMEMBERED_RULES)(self._own_split)
        self._touched = lru_cache(_REMEMBERED_RULES)(self._touched_by)
        self._derived: dict[str, Split] = {}
        self._doubted: dict[tuple[object, ...], Split] | None = {} if index.manifest.doubts else None

    def split(self, document: str) -> Split:
        entry = self._documents.get(document)
        if entry is None:
            return Split(0, 0)
        if not entry.sources:
            return self._less_doubts(entry)
        if entry.token not in self._derived:
            self._derive(entry)
        return self._derived[entry.token]

    def _derive(self, start: Entry) -> None:
        stack = [start]
        while stack:
            entry = stack[-1]
            sources = (self._documents.get(name) for name in entry.sources)
            if waiting := [each for each in sources if each and each.sources and each.token not in self._derived]:
                stack += waiting
                continue
            yes, no = self._less_doubts(entry)
            for source in map(self.split, entry.sources):
                yes, no = yes & source.yes, no | (source.no & self._known)
            self._derived[stack.pop().token] = Split(yes, no)

    def _less_doubts(self, entry: Entry) -> Split:
        if self._doubted is None:
            return self._own(entry.rule)
        slips = self._doubts.of_document(entry.token)
        key = (entry.rule, *slips)
        if key not in self._doubted:
            yes, no = self._own(entry.rule)
            asked = self._in_doubt
            yes &= self.everyone if entry.rule.for_everyone is OPEN else ~self._withheld
            for slip in slips:
                if _only_withholds(slip):
                    yes &= ~self._touched(slip)
                else:
                    asked |= self._touched(slip) & self._changeable(slip, Split(yes, no))
            for position in positions(asked & (yes | no)):
                if self._doubts.decide(self._readers[position], entry).access is Access.UNKNOWN:
                    yes, no = yes & ~(1 << position), no & ~(1 << position)
            self._doubted[key] = Split(yes, no)
        return self._doubted[key]

    def _touched_by(self, slip: Slip) -> int:
        return (self._matched(slip.users) if slip.users else self.everyone) & ~self._matched(slip.unless)

    def _changeable(self, slip: Slip, own: Split) -> int:
        """A parent changes nothing for those whom it and all above it treat as the document does."""
        if slip.doubt.kind != PARENT:
            return self.everyone
        yes, admitted = own.yes & ~self._withheld, 0
        for entry in self._doubts.reached(slip.doubt.others, with_sources=True):
            if entry is None or entry.rule.allow is None or entry.rule.partial:
                return self.everyone
            plain = all(each.doubt.kind == PARENT for each in self._doubts.of_document(entry.token))
            yes &= self._own(entry.rule).yes if plain else 0
            admitted |= self._matched(entry.rule.allow)
        return ~(yes | (own.no & ~admitted))

    def _own_split(self, rule: AccessRule) -> Split:
        if rule.for_everyone is DELETED:
            return Split(0, self.everyone)
        if rule.for_everyone is OPEN:
            return Split(self.everyone, 0)
        no = self._matched(rule.deny) if rule.deny else 0
        yes = 0
        if rule.allow and not rule.is_orphan:
            yes = self._matched(rule.allow) | self._reads_all
            yes &= self.everyone if rule.allow.matches(frozenset({PUBLIC})) else ~self._disabled
            no |= 0 if rule.partial else self.everyone ^ yes
        if rule.tenants:
            sharing = _union(self._tenants.get(tenant, 0) for tenant in rule.tenants)
            yes, no = yes & sharing, no | (self._with_tenant ^ sharing)
        return Split(yes & self._known & ~no, no & self._known)

    def _matched(self, audience: Matcher) -> int:
        all_of = (reduce(and_, map(self._holding, parts)) for parts in audience.all_of)
        return _union(map(self._holding, audience.any_of)) | _union(all_of)

    def _holding(self, principal: str) -> int:
        position = self._positions.get(principal)
        return self._members.get(principal, 0) if position is None else 1 << position


def _only_withholds(slip: Slip) -> bool:
    return slip.is_blanket and not slip.lifts


def positions(users: int) -> Iterator[int]:
    bits, position = format(users, "b")[::-1], -1
    while (position := bits.find("1", position + 1)) >= 0:
        yield position


def _union(sets: Iterable[int]) -> int:
    return reduce(or_, sets, 0)
