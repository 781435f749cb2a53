"""Takes a document away from its readers: by a deny list where the target has those, and else by narrowing `allow`."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import partial

from msgspec import structs

from ragtrace.access import Access
from ragtrace.access.decision import Matcher
from ragtrace.access.model import GROUP, LINK, USER, Document, Grant, User, parts_of, renamed
from ragtrace.access.seal import Sealer
from ragtrace.contract.attributes import ANONYMOUS
from ragtrace.probes.control import CannotRunError, DeclinedError
from ragtrace.probes.harness import Harness

Grants = tuple[Grant, ...]

# The members of a group that is taken off a list are put on it one by one, and a group may hold a whole company.
MOST_KEPT_READERS = 1000

_NOT_BY_ALLOW = "no change of allow takes the document from its reader, and the target is not known to have deny lists"


def revoke(harness: Harness, reader: User, doc: str) -> None:
    """By `allow` first, unless the manifest shows that the target has deny lists.

    A hook may accept `deny` and ignore it, which would look like a leak.
    """
    ways: list[Callable[[], None]] = [partial(_by_allow, harness, reader, doc), partial(_by_deny, harness, reader, doc)]
    first, second = ways[::-1] if any(each.deny for each in harness.people.index.written.documents) else ways
    try:
        first()
    except DeclinedError:
        second()


def change_access(
    harness: Harness, doc: str, allow: Grants | None, deny: Grants | None, deleted: bool | None, cast: Sequence[User]
) -> bool:
    """A fixture's step, with lists in names. True if its deny list had to be carried out by narrowing `allow`.

    It is tried as it is written first, since the fault may be in how the target applies a deny list.
    """
    try:
        harness.set_document(doc, allow, deny, deleted)
    except DeclinedError:
        before = harness.people.index.document(doc)
        # Capture writes every key, also those that change nothing and that the hook may not know.
        if before is None or (deny is None and deleted != before.deleted):
            raise
        deleted = None if deleted == before.deleted else deleted
        if allow is not None or deleted is not None:
            harness.set_document(doc, allow, deleted=deleted)
        sealed = Sealer(harness.session.knowledge.key).document(Document("", deny=deny or ())).deny
        if denied := tuple(grant for grant in sealed if grant not in before.deny):
            _narrow(harness, doc, denied, cast)
        return bool(denied)
    return False


def close_inherited(harness: Harness, doc: str, person: User, cast: Sequence[User]) -> None:
    """Takes `person` off what the document inherits, if only that still admits them.

    A fixture has a document's list with the inherited entries worked in, so an entry that it drops may be a folder's.
    """
    people = harness.people
    own = people.index.document(doc)
    is_listed = own is None or Matcher(own.allow or ()).matches(people.reader(person).admitted_as)
    if not is_listed and people.decide(person, doc).access is Access.YES:
        _narrow(harness, doc, (USER + person.id,), cast)


def _by_deny(harness: Harness, reader: User, doc: str) -> None:
    document = harness.people.lineage(doc)[0]
    harness.set_document(doc, deny=_in_names(harness, (*document.deny, USER + reader.id)))


def _by_allow(harness: Harness, reader: User, doc: str) -> None:
    people, cast = harness.people, [reader]
    if reader.reads_all:
        raise CannotRunError(_NOT_BY_ALLOW)
    others = (each for each in people.listed.values() if each.id != reader.id and not each.reads_all)
    if not any(people.decide(each, doc).access is Access.YES for each in others):
        # Someone who keeps access, so that a fixture that is captured from this has a control.
        with suppress(CannotRunError):
            harness.set_user(colleague := structs.replace(reader, id=harness.token("user", "ragtrace-colleague")))
            cast.append(colleague)
    _narrow(harness, doc, (USER + reader.id,), cast)
    if harness.people.decide(reader, doc).access is not Access.NO:
        raise CannotRunError(_NOT_BY_ALLOW)


def _narrow(harness: Harness, doc: str, denied: Grants, cast: Sequence[User]) -> None:
    """Takes off each entry that admits someone who is `denied`, and names the others whom it admitted instead.

    An entry that the document inherits is changed where it stands. `cast` are people whom the manifest may not list.
    """
    people, is_denied = harness.people, Matcher(denied).matches
    everyone = {each.id: each for each in cast} | people.listed
    readers = {user: people.reader(each) for user, each in everyone.items()}
    losing = [each.admitted_as for each in readers.values() if is_denied(each.principals)]
    written = people.index.document(doc)
    for document in people.index.lineage(written)[0] if written else ():
        entries = people.index.in_effect(structs.replace(document, inherits=())).allow or ()
        dropped = tuple(grant for grant in entries if any(each.issuperset(parts_of(grant)) for each in losing))
        if not dropped:
            continue
        was_admitted = Matcher(dropped).matches
        keeping = [
            USER + user
            for user, each in readers.items()
            if was_admitted(each.admitted_as) and not is_denied(each.principals) and user in harness.names
            if people.index.decide(each, doc).access is Access.YES
        ]
        # A manifest never gives a link's id away, so its entry cannot be sent back.
        kept = (it for it in entries if it not in dropped and not any(part.startswith(LINK) for part in parts_of(it)))
        harness.set_document(document.id, allow=_in_names(harness, (*kept, *keeping[:MOST_KEPT_READERS])))


def _in_names(harness: Harness, grants: Iterable[Grant]) -> Grants:
    def named(principal: str) -> str:
        kind, _, token = principal.partition(":")
        return f"{kind}:{harness.name(token)}" if kind + ":" in (USER, GROUP) and token != ANONYMOUS else principal

    return tuple(dict.fromkeys(renamed(grant, named) for grant in grants))
