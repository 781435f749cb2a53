"""The part of the manifests that decides one request, cut down to the least that gives its findings."""

from collections.abc import Callable, Iterator, Sequence
from itertools import count, takewhile
from typing import Any

from msgspec.structs import replace

from ragtrace.access import AccessIndex
from ragtrace.access.doubts import Slip
from ragtrace.access.model import GROUP, Document, Grant, Group, Manifest, principals
from ragtrace.gates.engine import Judgement
from ragtrace.gates.permissions import Permissions
from ragtrace.incidents.texts import TextSlice, is_indexed

ManifestData = list[dict[str, Any]]
_Place = tuple[str | int, ...]
# A request with thousands of documents stops shrinking here. What is left is still only what it touched.
_MOST_TRIALS = 600
_KEPT_KEYS = ("id", "version", "key_id", "documents", "users", "valid_from", "snapshot")
_BEFORE_THE_REQUEST, _AFTER_THE_REQUEST = "1970-01-01T00:00:00Z", "2000-01-01T00:00:00Z"


def touched_part(
    index: AccessIndex, judgement: Judgement, mentioned: set[str], docs: set[str], with_texts: bool
) -> Manifest:
    """`docs`, the chunks and secrets that the spans mention, and what decides the access of all who saw them."""
    request, permissions = judgement.request, judgement.context.permissions
    members = (user for group in request.audience_groups or () for user in index.users_in(group))
    audience = list(dict.fromkeys([*(request.audience or ()), *members]))
    readers = [permissions.reader(index), *map(index.reader, audience)]
    holders = (index.secret_holders, index.chunk_owners)
    waiting = [*request.docs, *docs, *(doc for table in holders for token in mentioned for doc in table.get(token, ()))]
    waiting += [token for token in mentioned if (entry := index.documents.get(token)) and entry.token != token]
    wanted, sources = set[str](), set[str]()
    doubts: dict[Slip, list[str]] = {}
    while waiting:
        if (entry := index.documents.get(waiting.pop())) and entry.token not in wanted:
            wanted.add(entry.token)
            related = list(entry.sources)
            for slip in dict.fromkeys(
                each for reader in readers for each in index.doubts.touching(reader, entry.token)
            ):
                doubts.setdefault(slip, []).append(entry.token)
                related += slip.doubt.others
            sources.update(related)
            waiting += related
    widest = frozenset[str]().union(*(reader.principals | index.doubts.standing(reader).gained for reader in readers))

    def matching(grants: tuple[Grant, ...]) -> tuple[Grant, ...]:
        found = tuple(grant for grant in grants if widest.issuperset(principals((grant,))))
        # Nobody can tell whether a deny applies to an unknown user, and `public` needs no known user.
        return grants if any(reader.unknown for reader in readers) else found

    documents = tuple(
        Document(
            each.id,
            each.tenant,
            each.allow and matching(each.allow),
            matching(each.deny) or each.deny[:1],
            each.partial,
            tuple(alias for alias in each.aliases if alias in mentioned or alias in sources),
            each.derived_from,
            each.deleted,
            tuple(chunk for chunk in each.chunks if chunk in mentioned) or each.chunks[:1],
            tuple(secret for secret in each.secrets if secret in mentioned),
            each.trusted,
            each.tags,
            each.inherits[:1],
            each.fingerprinted if with_texts and is_indexed(judgement, each.fingerprinted or "") else None,
        )
        for each in map(index.in_effect, filter(None, map(index.document, sorted(wanted))))
    )
    users = filter(None, map(index.user, dict.fromkeys([request.user or "", *audience])))
    parents = {each: tuple(index.parents_of(each)) for each in sorted(widest) if each.startswith(GROUP)}
    return Manifest(
        documents=documents,
        users=tuple(users) if index.lists_users else None,
        groups=tuple(
            Group(group.removeprefix(GROUP), tuple(each.removeprefix(GROUP) for each in above))
            for group, above in parents.items()
            if above
        ),
        corpus_version=index.corpus_version,
        key_id=index.key_id,
        doubts=tuple(
            # A fixture goes into a repository, where a table's name and header do not belong.
            replace(
                slip.doubt,
                file="",
                line=0,
                column="",
                documents=slip.doubt.documents and tuple(names),
                users=slip.doubt.users and matching(slip.doubt.users)[:1],
                unless=(),
            )
            for slip, names in doubts.items()
        ),
    )


def dating(index: AccessIndex, permissions: Permissions, earlier: int) -> dict[str, Any]:
    """The keys that give a slice the part that its manifest had, for a request in the first seconds of 1970."""
    if index is permissions.rival:
        return {"undated_tables": ["tables"]}
    if index is not permissions.indexes[0]:
        return {"valid_from": _AFTER_THE_REQUEST, "snapshot": True}
    return {"valid_from": _before_the_request(earlier)} if permissions.rival or earlier else {}


def _before_the_request(version: int) -> str:
    return _BEFORE_THE_REQUEST.replace("Z", f".{version:06}Z") if version else _BEFORE_THE_REQUEST


def earlier_versions(texts: TextSlice, key_id: str | None) -> ManifestData:
    """They say only which texts the documents once had."""
    versions = (
        tuple(Document(doc, fingerprinted=own[number]) for doc, own in texts.earlier.items() if number < len(own))
        for number in count()
    )
    return [
        Manifest(documents=documents, key_id=key_id, valid_from=_before_the_request(number)).to_data()
        for number, documents in enumerate(takewhile(bool, versions))
    ]


def shrunk(manifests: ManifestData, suffices: Callable[[ManifestData], bool]) -> ManifestData:
    """Takes out records, then keys, then items of lists, for as long as what is left `suffices`."""
    trials = _MOST_TRIALS

    def remove(places: Sequence[_Place], removed: set[_Place]) -> None:
        nonlocal trials
        if not places or trials <= 0:
            return
        trials -= 1
        if suffices(_without(manifests, removed.union(places), ())):
            removed.update(places)
        elif len(places) > 1:
            remove(places[: len(places) // 2], removed)
            remove(places[len(places) // 2 :], removed)

    def less(places: Sequence[_Place]) -> ManifestData:
        removed: set[_Place] = set()
        remove(places, removed)
        return list(_without(manifests, removed, ()))

    # Tags are in clear, so they go while there are trials left.
    manifests = less([place for place in _places(manifests, (), 4) if place[-1] == "tags"])
    while True:
        before = manifests
        for depth in (3, 2, 4, 5):
            # By key, so that a key that no record needs goes in one trial.
            manifests = less(sorted(_places(manifests, (), depth), key=lambda place: str(place[3:4])))
        if manifests == before:
            return manifests


def _places(value: Any, place: _Place, depth: int) -> Iterator[_Place]:
    if len(place) == depth:
        if place[-1] not in _KEPT_KEYS:
            yield place
    elif isinstance(value, dict | list):
        for step, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _places(item, (*place, step), depth)


def _without(value: Any, removed: set[_Place], place: _Place) -> Any:
    if isinstance(value, dict):
        return {k: _without(item, removed, (*place, k)) for k, item in value.items() if (*place, k) not in removed}
    if isinstance(value, list):
        return [_without(item, removed, (*place, k)) for k, item in enumerate(value) if (*place, k) not in removed]
    return value
