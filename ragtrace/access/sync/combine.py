"""Makes one manifest of several sources' listings, under the names that traces use."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cache
from unicodedata import normalize

from msgspec.structs import replace

from ragtrace._util.structured import describe_place
from ragtrace.access import fields
from ragtrace.access.model import (
    GROUP,
    LINK,
    USER,
    Document,
    Grant,
    Group,
    Manifest,
    User,
    parts_of,
    principals,
    renamed,
)
from ragtrace.access.parse import Draft, KeyPath, examine
from ragtrace.access.sources.connectors.source import UNKNOWN_DENIAL, Changed, Listing, Source, filler, reach
from ragtrace.access.sync.config import Config
from ragtrace.contract.errors import InputError

_READS_ALL = "(reads all)"


@dataclass(frozen=True, slots=True)
class Combined:
    manifest: Manifest
    times: dict[tuple[str, str], Changed]
    """By kind and id, where a source gave the true time of the last change."""
    notes: list[str]
    """What is left unknown. They hold no name."""
    open_groups: list[tuple[str, str]]
    """The source and its own name of each group that is granted to, and whose members are not all known."""


class _Named:
    """One source's listing, and what its names are in the traces."""

    def __init__(self, name: str, source: Source, listing: Listing, alone: bool) -> None:
        self.name, self.source, self.listing, self.alone = name, source, listing, alone
        self.unknowns = Counter(listing.unknowns)
        self._documents = [filler(template) for template in source.ids.documents]
        self._user = filler(source.ids.users)
        self._group = filler(source.ids.groups or ("{id}" if alone else f"{name}/{{id}}"))
        self._link = filler(source.ids.links)
        self.users = self._distinct_users()
        self.principal = cache(self._principal)

    def document(self, own: str) -> list[str | None]:
        """Its id, then its aliases."""
        values = {"id": own} | self.listing.document_fields.get(own, {})
        return [_normal(fill(values)) for fill in self._documents]

    def group(self, own: str) -> str:
        return _normal(self._group({"id": own})) or own

    def _user_name(self, own: str) -> tuple[str | None, str | None]:
        """Before and after the table of aliases."""
        filled = _normal(self._user({"id": own} | self.listing.user_fields.get(own, {})))
        return filled, filled and _normal(self.source.ids.user_aliases.get(filled, filled))

    def _distinct_users(self) -> dict[str, str | None]:
        """Two accounts with one address are not one person. Only the table of aliases may say that they are."""
        names = {user.id: self._user_name(user.id) for user in self.listing.users}
        uses = Counter(filled for filled, _ in names.values())
        users = {own: name if uses[filled] == 1 else None for own, (filled, name) in names.items()}
        self.unknowns["users for whom ids.users gives no name of their own"] += sum(not name for name in users.values())
        return users

    def _principal(self, own: str) -> str | None:
        kind, colon, rest = own.partition(":")
        name: str | None = rest
        if own.startswith(USER):
            name = self.users[rest] if rest in self.users else self._user_name(rest)[1]
        elif own.startswith(GROUP):
            name = self.group(rest)
        elif own.startswith(LINK):
            name = self._link({"id": rest})
        try:
            return None if name is None else fields.principal(kind + colon + name)
        except fields.BadValue:
            return None


def combine(config: Config, sources: Mapping[str, Source], listings: Mapping[str, Listing], file: str) -> Combined:
    """`file` is the configuration, which errors name."""
    named = [_Named(name, sources[name], listing, len(listings) == 1) for name, listing in listings.items()]
    _refuse_merging(named, config, file)
    groups, whole = _groups(named)
    users = _users(named)
    if not users and not config.believe_requests:
        cause = "no source lists a user. Add one that does, or set believe_requests to take each request's own groups"
        raise InputError(file, "sources", cause)

    documents: list[Document] = []
    places: list[tuple[str, int]] = []
    times: dict[tuple[str, str], Changed] = {}
    open_groups: set[tuple[str, str]] = set()
    for each in named:
        lists = _Lists(each, None if config.believe_requests else whole)
        for number, own in enumerate(each.listing.documents, 1):
            if (document := lists.document(own)) is None:
                each.unknowns["documents for which ids.documents gives no name"] += 1
                continue
            documents.append(document)
            places.append((each.name, number))
            if changed := each.listing.changed.get(("document", own.id)):
                times["document", document.id] = changed
        open_groups |= {(each.name, group) for group in lists.open_groups}
    # One source's time says nothing of what another changed about the same user.
    accounts = Counter(name for each in named for name in each.users.values())
    for each in named:
        for own_name, name in each.users.items():
            if name and accounts[name] == 1 and (changed := each.listing.changed.get(("user", own_name))):
                times["user", name] = changed

    manifest = Manifest(documents=tuple(documents), users=None if config.believe_requests else users, groups=groups)
    notes = [f"{each.name}: {what}: {count:,}" for each in named for what, count in (+each.unknowns).items()]
    return Combined(_checked(manifest, places, file), times, notes, sorted(open_groups))


class _Lists:
    """Translates one source's documents. `whole` are the groups whose members are all known; None is all of them."""

    def __init__(self, named: _Named, whole: set[str] | None) -> None:
        self._named, self._whole = named, whole
        self.open_groups: set[str] = set()
        self._translated = cache(self._translate)
        confined = not named.alone and any(user.reads_all for user in named.listing.users)
        self._readers_of_all = (GROUP + _readers_of_all(named),) if confined else ()

    def document(self, own: Document) -> Document | None:
        named = self._named
        name, *aliases = named.document(own.id)
        if name is None:
            return None
        (allow, allow_whole), (deny, deny_whole) = self._translated(own.allow or ()), self._translated(own.deny)
        if not (allow_whole and deny_whole):
            named.unknowns["documents that name a user or a group that is not wholly known"] += 1

        def others(names: tuple[str, ...]) -> tuple[str, ...]:
            # One that has no name must stay unlisted, which leaves access unknown.
            return names and _ordered(named.document(other)[0] or f"{named.name}/(no name)/{other}" for other in names)

        return replace(
            own,
            id=name,
            aliases=_ordered({*own.aliases, *filter(None, aliases)} - {name}),
            tenant=_ordered(own.tenant or filter(None, [named.source.tenant])),
            # Whom a `deny` shuts out must be known before anyone is let in.
            allow=allow + self._readers_of_all if own.allow is not None and deny_whole else None,
            deny=deny,
            partial=own.partial or not allow_whole,
            inherits=others(own.inherits if deny_whole else (*own.inherits, UNKNOWN_DENIAL)),
            derived_from=others(own.derived_from),
            chunks=_ordered(own.chunks),
            secrets=_ordered(own.secrets),
            tags=_ordered(own.tags),
        )

    def _translate(self, entries: tuple[Grant, ...]) -> tuple[tuple[Grant, ...], bool]:
        """In a fixed order, so that a source that shuffles its rows changes nothing; and whether that is all."""
        principal = self._named.principal
        kept = [entry for entry in entries if all(map(principal, parts_of(entry)))]
        granted = {name.removeprefix(GROUP) for name in principals(entries) if name.startswith(GROUP)}
        unsure = {name for name in granted if self._whole is not None and self._named.group(name) not in self._whole}
        self.open_groups |= unsure
        translated = {renamed(entry, lambda name: principal(name) or name) for entry in kept}
        return tuple(sorted(translated, key=repr)), len(kept) == len(entries) and not unsure


def _groups(named: list[_Named]) -> tuple[tuple[Group, ...], set[str]]:
    """All groups, and the names of those whose members are all known."""
    outer: dict[str, set[str]] = defaultdict(set)
    unsure: set[str] = set()
    for each in named:
        listing, empty = each.listing, each.source.empty_groups
        for group in (*listing.groups, *listing.open_groups, *map(Group, empty)):
            outer[each.group(group.id)].update(map(each.group, group.member_of))
        unsure.update(each.group(group.id) for group in listing.open_groups if group.id not in empty)
        if not each.alone:
            # A user who has no name here is unknown, unless another source lists the same person.
            nameless = (user for user in (*listing.users, *listing.outsiders) if not each.principal(USER + user.id))
            unsure.update(each.group(name) for user in nameless for name in user.groups)
            if any(user.reads_all for user in listing.users):
                outer.setdefault(_readers_of_all(each), set())
    unsure = reach(unsure, lambda name: outer.get(name, ()))
    return tuple(Group(name, _ordered(outer[name])) for name in sorted(outer)), outer.keys() - unsure


def _users(named: list[_Named]) -> tuple[User, ...]:
    users: dict[str, User] = {}
    for each in named:
        for own in each.listing.users:
            if (name := each.users[own.id]) is None:
                continue
            groups = [*map(each.group, own.groups)]
            # Who reads all of one source does not read all of another.
            if own.reads_all and not each.alone:
                groups.append(_readers_of_all(each))
            known = users.get(name, User(name))
            users[name] = User(
                name,
                _ordered({*known.tenant, *(own.tenant or filter(None, [each.source.tenant]))}),
                _ordered({*known.groups, *groups}),
                reads_all=known.reads_all or (own.reads_all and each.alone),
                disabled=known.disabled or own.disabled,
                service=known.service or own.service,
            )
    for each in named:
        for own in each.listing.outsiders:
            if listed := users.get((each.principal(USER + own.id) or "").removeprefix(USER)):
                users[listed.id] = replace(listed, groups=_ordered({*listed.groups, *map(each.group, own.groups)}))
    return tuple(users.values())


def _refuse_merging(named: list[_Named], config: Config, file: str) -> None:
    """Two groups or links under one name would each open the other's documents."""
    owners: dict[str, tuple[str, str]] = {}
    for each in named:
        listing = each.listing
        lists = {entries for document in listing.documents for entries in (document.allow, document.deny)}
        used = {name for entries in lists for name in principals(entries) if name.startswith((GROUP, LINK))}
        used.update(GROUP + group.id for group in (*listing.groups, *listing.open_groups))
        for own in sorted(used):
            name = each.principal(own)
            other, other_own = owners.setdefault(name, (each.name, own)) if name else (each.name, own)
            kind = own.partition(":")[0]
            if other == each.name and other_own != own:
                raise InputError(file, f"source {other}", f"ids.{kind}s gives two {kind}s the same name")
            if other != each.name and not (kind == "group" and config.shared_groups):
                remedy = ", or set shared_groups if they are the same groups" if kind == "group" else ""
                cause = f"has a {kind} of the same name as source {other}. Give each its own ids.{kind}s{remedy}"
                raise InputError(file, f"source {each.name}", cause)


def _checked(manifest: Manifest, places: list[tuple[str, int]], file: str) -> Manifest:
    """As the log's reader will see it. A line that it refuses could never be taken back."""

    def locate(path: KeyPath) -> tuple[str, str]:
        if path[0] != "documents":
            return file, describe_place(path)
        source, number = places[int(path[1])]
        return file, ", ".join(filter(None, (f"source {source}, document {number:,}", describe_place(path[2:]))))

    draft = Draft(manifest.to_data(), file, locate)
    manifests, faults = examine(draft)
    if faults:
        _, place, cause = draft.describe(faults[0])
        raise InputError(file, place, cause + (". Tell them apart with ids.documents" if faults[0].other else ""))
    return manifests[0]


def _readers_of_all(named: _Named) -> str:
    return f"{named.name}/{_READS_ALL}"


def _normal(name: str | None) -> str | None:
    return normalize("NFC", name) if name and not name.isspace() else None


def _ordered(names: Iterable[str]) -> tuple[str, ...]:
    return tuple(sorted(set(names)))
