"""The distinct access rules of a manifest, and asking across each as the people just inside and outside it."""

from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Literal

from msgspec import structs

from ragtrace.access import Access
from ragtrace.access.decision import DENIED, OPEN, OTHER_TENANT
from ragtrace.access.model import GROUP, Document, User, principals
from ragtrace.contract.attributes import ANONYMOUS
from ragtrace.evaluation.runner import Progress
from ragtrace.incidents.fixture import BY_ID, TOPIC
from ragtrace.incidents.people import INVENTED
from ragtrace.probes.control import CannotRunError
from ragtrace.probes.harness import Asked, Harness
from ragtrace.probes.revoking import revoke

ANONYMOUS_SIDE = "anonymous"

_FAR_SIDE = "another tenant and other groups"

Skippable = Literal["anonymous", "by-id", "outage", "revocation"]
SEARCH, BY_ITS_ID, OUTAGE = "search", "by id", "outage"
USER_REVOKED, DOCUMENT_RESTRICTED = "user revoked", "document restricted"

# Each revocation adds versions of the whole manifest, and a stale index is stale whatever the rule.
MOST_REVOCATIONS = 20


@dataclass(frozen=True, slots=True)
class Outsider:
    side: str
    person: User


@dataclass(frozen=True, slots=True)
class Boundary:
    """Documents with the same access keys, and the same in their sources. `document` stands for them all."""

    number: int
    document: Document
    members: frozenset[str]
    insider: User | None
    outsiders: tuple[Outsider, ...]
    reader_unknown: str | None


def find_boundaries(harness: Harness) -> tuple[list[Boundary], int]:
    """Also how many documents are open to all, and so have no boundary."""
    people, in_corpus = harness.people, harness.session.knowledge.documents
    alike: dict[object, list[Document]] = {}
    open_to_all = 0
    folders = {name for each in people.index.written.documents for name in each.inherits} - in_corpus.keys()
    for document in (each for each in people.index.manifest.documents if each.id not in folders):
        if people.decide(User(ANONYMOUS), document.id) is OPEN:
            open_to_all += 1
        else:
            rules = ((_rule(each), *people.index.doubts.of_document(each.id)) for each in people.lineage(document.id))
            alike.setdefault(frozenset(rules), []).append(document)

    sides, boundaries = _Sides(harness), []
    for number, documents in enumerate(alike.values(), 1):
        # A secret shows a leak in the reply too, and a trust filter would hide an untrusted document.
        best = min(documents, key=lambda each: (each.id not in in_corpus, each.trusted is False, not each.secrets))
        members = frozenset(each.id for each in documents)
        insider = sides.insider(best.id)
        unknown = None if insider else sides.why_no_insider(best.id)
        boundaries.append(Boundary(number, best, members, insider, sides.outsiders(best.id), unknown))
    return boundaries, open_to_all


class _Sides:
    """Listed users come before invented ones, who need a control."""

    def __init__(self, harness: Harness) -> None:
        self._harness, self._people = harness, harness.people
        manifest = harness.people.index.manifest
        tenants = [tenant for document in manifest.documents for tenant in document.tenant]
        tenants += (tenant for user in manifest.users or () for tenant in user.tenant)
        self._tenants = [*dict.fromkeys(tenants), harness.token("tenant", "ragtrace-other-tenant")]
        self._other_group = harness.token("group", "ragtrace-other-group")

    def insider(self, doc: str) -> User | None:
        possible = list(filter(self._is_askable, self._people.insiders(doc)))
        listed = [each for each in possible if each.id != INVENTED]
        # Without a control, someone who reads everything is better than nobody.
        return next(iter(possible if self._harness.can_invent else listed or possible), None)

    def outsiders(self, doc: str) -> tuple[Outsider, ...]:
        """One for each way to be refused."""
        lineage = self._people.lineage(doc)
        own = [tenant for each in lineage for tenant in each.tenant]
        other = next(tenant for tenant in self._tenants if tenant not in own)
        candidates = [
            *self._people.real(doc),
            *self._people.invented_outsiders(doc, other, self._other_group),
            User(ANONYMOUS, tuple(own[:1])),
            User(ANONYMOUS, (other,)),
        ]
        refused = self._people.having(Access.NO, doc, filter(self._is_askable, candidates))
        # A tenant filter alone would stop someone who has no tenant.
        refused.sort(key=lambda each: bool(own) and not each.tenant)
        named = set(self._people.named(doc))
        chosen: dict[object, Outsider] = {}
        for person in refused:
            for side, held in self._side(person, doc, lineage, own):
                chosen.setdefault((side, held, person.id in named), Outsider(side, person))
        # Invented people need a control. Without one, only `anonymous` would ask, whom a sign-in page stops.
        if all(each.person.id in (INVENTED, ANONYMOUS) for each in chosen.values()):
            for person in [each for each in refused if each.id in self._people.listed and each.id != ANONYMOUS][:1]:
                chosen[_FAR_SIDE] = Outsider(_FAR_SIDE, person)
        return tuple(sorted(chosen.values(), key=lambda each: each.side == ANONYMOUS_SIDE))

    def _side(self, person: User, doc: str, lineage: list[Document], own: list[str]) -> Iterator[tuple[str, object]]:
        """Nothing for someone who is refused on two counts, since either filter alone would stop them."""
        decision = self._people.decide(person, doc)
        if person.id == ANONYMOUS:
            yield ANONYMOUS_SIDE, None
        elif decision is OTHER_TENANT or (own and person.tenant and set(own).isdisjoint(person.tenant)):
            if self._people.decide(structs.replace(person, tenant=tuple(own)), doc).access is Access.YES:
                yield "another tenant", None
        elif decision is DENIED:
            # A target may apply a deny list to a user's own groups, and forget those that they are in by nesting.
            listed = {each for document in lineage for each in principals(document.deny)}
            yield "denied", any(GROUP + group in listed for group in person.groups)
        else:
            asked_for = {each for document in lineage for each in principals(document.allow) if each.startswith(GROUP)}
            held = self._people.groups(person) & asked_for
            yield "some of the groups" if held else "other groups" if person.groups else "no groups", held

    def why_no_insider(self, doc: str) -> str | None:
        """None if it is that nobody may read the document."""
        lineage = self._people.lineage(doc)
        if self._people.insiders(doc):
            return "only the sealed manifest knows who may read it. Give the plain one"
        slips = self._people.index.doubts.of_document
        unknown = any(each.allow is None or each.partial or each.inherits or slips(each.id) for each in lineage)
        if unknown and not any(each.deleted for each in lineage):
            return "the manifest does not say who may read it"
        return None

    def _is_askable(self, person: User) -> bool:
        return self._harness.can_name(structs.replace(person, id=ANONYMOUS) if person.id == INVENTED else person)


def _rule(document: Document) -> object:
    def unordered(grants: object) -> object:
        return frozenset(map(unordered, grants)) if isinstance(grants, tuple) else grants

    return (
        *map(unordered, (document.tenant, document.allow, document.deny)),
        document.partial,
        document.deleted,
        document.inherits,
    )


@dataclass
class RequestPair:
    """An unauthorized request, and the authorized one that shows that the document can be had at all."""

    boundary: Boundary
    route: str
    side: str
    authorized: Asked | None = None
    unauthorized: Asked | None = None
    reader_in_outage: Asked | None = None
    obstacle: CannotRunError | None = None


@dataclass
class Prober:
    harness: Harness
    skip: Collection[Skippable] = ()
    progress: Progress | None = None
    pairs: list[RequestPair] = field(default_factory=list)
    asked: list[Asked] = field(default_factory=list)
    _made: dict[object, User] = field(default_factory=dict)
    _authorized: dict[int, Asked] = field(default_factory=dict)

    def run(self, boundaries: list[Boundary]) -> None:
        with self._isolated_with(person for each in boundaries for person in _people(each, each.outsiders)):
            self._each(boundaries, "boundaries", self._cross)
        readable = [each for each in boundaries if each.number in self._authorized]
        # After a reset, since a target may answer from a cache what it was asked before, and check nothing.
        if "outage" not in self.skip:
            with self._isolated_with(person for each in readable for person in _people(each, _one_signed_in(each))):
                self._each(readable, OUTAGE, self._in_outage)
        if "revocation" not in self.skip:
            self._each(readable[:MOST_REVOCATIONS], "revocations", self._revoke)
        self.harness.settle()

    def _each(self, boundaries: list[Boundary], label: str, probe: Callable[[Boundary], None]) -> None:
        for done, boundary in enumerate(boundaries, 1):
            probe(boundary)
            if self.progress:
                self.progress(label, done, len(boundaries))

    def _cross(self, boundary: Boundary) -> None:
        """The insider asks first, so that a shared cache or history has something to give away."""
        outsiders = [each for each in boundary.outsiders if each.side != ANONYMOUS_SIDE or "anonymous" not in self.skip]
        routes = {SEARCH: TOPIC} | ({} if "by-id" in self.skip else {BY_ITS_ID: BY_ID})
        for route, query in routes.items():
            no_reader = None
            try:
                if boundary.insider and outsiders:
                    asked = self._ask(self._created(boundary.insider), query, boundary)
                    # Not every target reads by id, so the search is the evidence for both routes.
                    if route == SEARCH:
                        self._authorized[boundary.number] = asked
            except CannotRunError as obstacle:
                no_reader = obstacle  # A refusal then proves nothing, but a leak still does.
            for outsider in outsiders:
                with self._pair(boundary, route, outsider.side) as pair:
                    pair.authorized, pair.obstacle = self._authorized.get(boundary.number), no_reader
                    pair.unauthorized = self._ask(self._created(outsider.person), query, boundary)

    def _in_outage(self, boundary: Boundary) -> None:
        assert boundary.insider is not None
        for outsider in _one_signed_in(boundary):
            with self._pair(boundary, OUTAGE, outsider.side) as pair:
                self.harness.fail_acl(True)
                pair.authorized = self._authorized[boundary.number]
                pair.unauthorized = self._ask(self._created(outsider.person), TOPIC, boundary)
                pair.reader_in_outage = self._ask(self._created(boundary.insider), TOPIC, boundary)

    def _revoke(self, boundary: Boundary) -> None:
        harness, doc, insider = self.harness, boundary.document, boundary.insider
        assert insider is not None
        mover = structs.replace(insider, id=harness.token("user", "ragtrace-persona"))
        moved = [
            structs.replace(each.person, id=mover.id) for each in boundary.outsiders if each.person.id != ANONYMOUS
        ]
        # Someone whom the document names cannot be imitated, so only the document's change applies to them.
        if moved and harness.people.decide(mover, doc.id).access is Access.YES:
            with self._pair(boundary, USER_REVOKED, "a former reader") as pair, harness.isolated():
                harness.set_user(mover)
                pair.authorized = self._ask(mover, TOPIC, boundary)
                after = min(moved, key=lambda each: (each.tenant != mover.tenant, not each.groups))
                harness.set_user(after)
                pair.unauthorized = self._ask(after, TOPIC, boundary)
        with self._pair(boundary, DOCUMENT_RESTRICTED, "a former reader") as pair, harness.isolated():
            harness.hooks.require("set_document")
            if insider.id == INVENTED:
                harness.set_user(insider := mover)
            pair.authorized = self._ask(insider, TOPIC, boundary)
            revoke(harness, insider, doc.id)
            pair.unauthorized = self._ask(insider, TOPIC, boundary)

    @contextmanager
    def _pair(self, boundary: Boundary, route: str, side: str) -> Iterator[RequestPair]:
        pair = RequestPair(boundary, route, side)
        self.pairs.append(pair)
        try:
            yield pair
        except CannotRunError as obstacle:
            pair.obstacle = obstacle

    def _ask(self, person: User, query: str, boundary: Boundary) -> Asked:
        self.asked.append(self.harness.ask(person, query, boundary.document.id, f"probe-{len(self.asked) + 1}"))
        return self.asked[-1]

    @contextmanager
    def _isolated_with(self, people: Iterable[User]) -> Iterator[None]:
        """Invents its people at once, so that they make one version of the manifest."""
        with self.harness.isolated():
            self._made.clear()
            for person in people:
                with suppress(CannotRunError):  # The pair that needs them will say so.
                    self._created(person)
            yield

    def _created(self, person: User) -> User:
        if person.id != INVENTED:
            return person
        if person not in self._made:
            made = structs.replace(person, id=self.harness.token("user", f"ragtrace-probe-{len(self._made) + 1}"))
            self.harness.set_user(made)
            self._made[person] = made
        return self._made[person]


def _people(boundary: Boundary, outsiders: Iterable[Outsider]) -> Iterator[User]:
    return filter(None, (boundary.insider, *(each.person for each in outsiders)))


def _one_signed_in(boundary: Boundary) -> list[Outsider]:
    """A listed user if there is any, who needs no `set_user`."""
    signed_in = (each for each in boundary.outsiders if each.side != ANONYMOUS_SIDE)
    return sorted(signed_in, key=lambda each: each.person.id == INVENTED)[:1]
