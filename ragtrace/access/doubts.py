"""What a slip in a table leaves unknown. A decision stands only if it is the same however the slip is settled."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

from ragtrace._util.tables import column_name
from ragtrace.access.decision import DELETED, OPEN, Access, AccessRule, Decision, Matcher, Reader
from ragtrace.access.model import Doubt, principals

if TYPE_CHECKING:
    from ragtrace.access.index import Entry

LIMIT, STATUS, TENANT, MEMBERSHIP, MERGED = "limit", "status", "tenant", "membership", "merged"
PARENT, UNLISTED_PARENT, ID = "parent", "unlisted-parent", "id"
SPELLING, CLAIM = "spelling", "claim"

_SAY = "Say what it means under `columns` in a tables.yaml given with the tables: "
_OR_IGNORE = ", or `{column}: ignore` if it means nothing."
# For each kind, the cause and the remedy.
KINDS = {
    LIMIT: (
        "is not read, and may limit who can read",
        _SAY + "`{column}: deny` if it lists who may not read, `only` if it lists who alone may (for bare names, "
        "`deny_users`, `only_groups` and so on), `{{holds: [VALUE]}}` if other values shut all out" + _OR_IGNORE,
    ),
    STATUS: (
        "is not read, and may say that its row no longer holds",
        _SAY + "the values of rows that hold, as in `{column}: {{holds: [Active]}}`" + _OR_IGNORE,
    ),
    TENANT: ("is not read, and may name a tenant", _SAY + "`{column}: tenant`" + _OR_IGNORE),
    MEMBERSHIP: ("is not read, and may name a group that is denied", _SAY + "`{column}: member_of`" + _OR_IGNORE),
    MERGED: (
        "is not read, and differs between rows of one name, which may be two things",
        "Give each a name of its own. " + _SAY.replace("Say", "Or say") + "`{column}: scope` for groups" + _OR_IGNORE,
    ),
    PARENT: (
        "names a parent, which may widen or restrict access",
        _SAY + "`{column}: widens`, `{column}: restricts`" + _OR_IGNORE,
    ),
    UNLISTED_PARENT: ("names a parent whose access is not listed", "Give the parent a row, with its allow list."),
    ID: ("may be the id that traces use, in place of the column that was read", _SAY + "`{column}: id`" + _OR_IGNORE),
    SPELLING: (
        "has a name that nearly matches another, which a restriction may miss",
        "Spell it the same way in every table. If they are two, give each its own row in a table of users, groups or "
        "documents. `ragtrace manifest check` shows the line and the names.",
    ),
    CLAIM: (
        "denies a name that nearly matches one that the request claims",
        "Spell it as the application does, or add a table of users.",
    ),
}
_PARENTS = (PARENT, UNLISTED_PARENT)
_REMEMBERED_READERS = 50_000


def unknown_by(doubt: Doubt, *, with_line: bool = False) -> Decision:
    """Without the line, a report shows all rows of a column as one cause."""
    line = f"line {doubt.line}, " if with_line and doubt.line else ""
    place = f"{doubt.file or 'a table'}: {line}" + (f"column {doubt.column}" if doubt.column else "a column")
    cause, remedy = KINDS[doubt.kind]
    column = "HEADER" if doubt.column.isdigit() else column_name(doubt.column) or "HEADER"
    return Decision(Access.UNKNOWN, f"{place} {cause}", remedy.format(column=column))


def undated(files: Sequence[str]) -> Decision:
    return Decision(
        Access.UNKNOWN,
        f"{', '.join(files)}: the tables have no valid_from, and a dated manifest differs from them",
        "Date them: write `valid_from` in a tables.yaml given with the tables, or use `manifest build --valid-from`.",
    )


class Slip:
    """A doubt, ready to be asked. `within` adds the groups that groups are in."""

    __slots__ = ("decision", "doubt", "gains", "is_blanket", "lifts", "loses", "unless", "users")

    def __init__(self, doubt: Doubt, within: Callable[[Iterable[str]], frozenset[str]]) -> None:
        self.doubt, self.decision = doubt, unknown_by(doubt)
        self.users = None if doubt.users is None else Matcher(doubt.users)
        self.unless = Matcher(doubt.unless)
        self.gains, self.loses = within(doubt.gains), within(doubt.loses)
        self.is_blanket = not (doubt.gains or doubt.loses or doubt.others)
        # Whether it can turn a no into a yes.
        self.lifts = bool(doubt.loses) or doubt.kind in (*_PARENTS, ID)


class Standing(NamedTuple):
    """The principals that a user may have beside their own, and the slips that touch them on any document."""

    gained: frozenset[str]
    slips: tuple[Slip, ...]


class Doubts:
    """The doubts of one manifest, by document and by principal."""

    def __init__(
        self,
        doubts: Iterable[Doubt],
        documents: Mapping[str, "Entry"],
        within: Callable[[Iterable[str]], frozenset[str]],
    ) -> None:
        self.documents = documents
        self._by_document: dict[str, list[Slip]] = {}
        self._by_principal: dict[str | None, list[Slip]] = {}
        self._standings: dict[tuple[frozenset[str], frozenset[str]], Standing] = {}
        for doubt in doubts:
            slip = Slip(doubt, within)
            for name in doubt.documents or ():
                self._by_document.setdefault(documents[name].token if name in documents else name, []).append(slip)
            if doubt.documents is None:
                for principal in [None] if doubt.users is None else principals(doubt.users):
                    self._by_principal.setdefault(principal, []).append(slip)

    def of_document(self, document: str) -> Sequence[Slip]:
        return self._by_document.get(document, ())

    def standing(self, reader: Reader) -> Standing:
        # In parts, or each user would keep a copy of the groups that they share.
        key = reader.direct, reader.inherited
        found = self._standings.get(key)
        if found is None:
            if len(self._standings) >= _REMEMBERED_READERS:
                self._standings.clear()
            found = self._standings[key] = self._standing(reader)
        return found

    def touching(self, reader: Reader, document: str) -> list[Slip]:
        gained, slips = self.standing(reader)
        return [*(slip for slip in self.of_document(document) if _touches(slip, reader, gained)), *slips]

    def unlisted(self, document: str) -> Decision | None:
        """Why a document may be missing from the manifest."""
        return next((slip.decision for slip in self.of_document(document)), None)

    def decide(self, reader: Reader, entry: "Entry") -> Decision:
        """The part of the decision that the document's own keys give, as `AccessRule.decide` does."""
        decision = entry.rule.decide(reader)
        slips = self.touching(reader, entry.token)
        if not slips:
            return decision
        if decision.access is Access.YES:
            slip = self._refusing(reader, entry.rule, slips) or self._refusing_elsewhere(reader, slips)
        elif decision.access is Access.NO:
            slip = self._granting(reader, entry.rule, slips)
        else:
            # It is unknown either way, but the slip may be why, and it says what to do.
            slip = next((each for each in slips if each.is_blanket or each.doubt.others), None)
        return slip.decision if slip else decision

    def _standing(self, reader: Reader) -> Standing:
        """One slip may lead to the next: a user under another spelling is in a group under another."""
        own, gained, found = reader.principals, frozenset[str](), dict[Slip, None]()
        waiting: list[str | None] = [*sorted(own), None]
        while waiting:
            for slip in self._by_principal.get(waiting.pop(), ()):
                if slip not in found and _touches(slip, reader, gained):
                    found[slip] = None
                    waiting += sorted(slip.gains - own - gained)
                    gained |= slip.gains - own
        # In an order that tokens do not decide, so that every key gives the same finding.
        ordered = sorted(found, key=lambda slip: slip.decision.reason)
        return Standing(gained, tuple(ordered))

    def _refusing(self, reader: Reader, rule: AccessRule, slips: list[Slip]) -> Slip | None:
        """A slip that could turn the rule's yes into a no."""
        for slip in slips:
            # Whatever is in doubt about a user, they may read what is open to all.
            if slip.is_blanket and (rule.for_everyone is not OPEN or slip.doubt.documents is not None):
                return slip
        if rule.deny and rule.deny.matches(reader.principals.union(*(slip.gains for slip in slips))):
            return _changing(rule.deny, ((slip, slip.gains - reader.principals) for slip in slips))
        kept = reader.principals.difference(*(slip.loses for slip in slips))
        if rule.allow and rule.for_everyone is not OPEN and not reader.reads_all and not rule.allow.matches(kept):
            return _changing(rule.allow, ((slip, slip.loses) for slip in slips))
        return None

    def _refusing_elsewhere(self, reader: Reader, slips: list[Slip]) -> Slip | None:
        """A slip that points at other documents, of which one is not certainly readable."""
        for slip in slips:
            for other in self.reached(slip.doubt.others, with_sources=True):
                if other is None or other.rule.decide(reader).access is not Access.YES:
                    return slip
                if self._refusing(reader, other.rule, self.touching(reader, other.token)):
                    return slip
        return None

    def _granting(self, reader: Reader, rule: AccessRule, slips: list[Slip]) -> Slip | None:
        """A slip that could turn the rule's no into a yes. Each reason for the no needs one."""
        lifting = [slip for slip in slips if slip.lifts]
        for slip in lifting:
            if slip.doubt.kind == ID and self._may_be_another(reader, rule, slip):
                return slip
        if not lifting or rule.for_everyone is DELETED:
            return None
        if rule.tenants and reader.tenants and rule.tenants.isdisjoint(reader.tenants):
            return None
        needed: list[Slip | None] = []
        if rule.deny and rule.deny.matches(reader.principals):
            stays = rule.deny.matches(reader.principals.difference(*(slip.loses for slip in lifting)))
            needed.append(None if stays else _changing(rule.deny, ((slip, slip.loses) for slip in lifting)))
        if rule.allow and not rule.partial and not _admits(rule.allow, reader):
            parents = (slip for slip in lifting if slip.doubt.kind in _PARENTS)
            needed.append(next((slip for slip in parents if self._may_allow(reader, slip)), None))
        return needed[0] if needed and all(needed) else None

    def _may_be_another(self, reader: Reader, rule: AccessRule, slip: Slip) -> bool:
        if slip.is_blanket:
            return rule.for_everyone is not DELETED or slip.doubt.documents is not None
        rivals = map(self.documents.get, slip.doubt.others)
        return any(rival is None or rival.rule.decide(reader).access is not Access.NO for rival in rivals)

    def _may_allow(self, reader: Reader, slip: Slip) -> bool:
        rules = (each and each.rule for each in self.reached(slip.doubt.others, with_sources=False))
        return any(not (each and each.allow) or each.partial or _admits(each.allow, reader) for each in rules)

    def reached(self, names: Sequence[str], *, with_sources: bool) -> Iterator["Entry | None"]:
        """These documents, and their possible parents at any depth. None for one that is not listed."""
        seen, waiting = set(names), list(names)
        while waiting:
            entry = self.documents.get(waiting.pop())
            yield entry
            if entry:
                slips = self.of_document(entry.token)
                above = [name for slip in slips if slip.doubt.kind in _PARENTS for name in slip.doubt.others]
                for name in (*above, *(entry.sources if with_sources else ())):
                    if name not in seen:
                        seen.add(name)
                        waiting.append(name)


def _admits(allow: Matcher, reader: Reader) -> bool:
    return allow.matches(reader.admitted_as) or (reader.reads_all and not reader.disabled)


def _touches(slip: Slip, reader: Reader, gained: frozenset[str]) -> bool:
    """An unknown user may be anyone."""
    named = slip.users is None or reader.unknown is not None or slip.users.matches(reader.principals | gained)
    return named and not slip.unless.matches_reader(reader)


def _changing(audience: Matcher, changes: Iterable[tuple[Slip, frozenset[str]]]) -> Slip | None:
    named = audience.any_of.union(*audience.all_of)
    return next((slip for slip, changed in changes if not named.isdisjoint(changed)), None)
