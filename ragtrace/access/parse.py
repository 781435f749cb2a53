"""Turns raw data into checked manifests. Whatever would fail open is a fault."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import repeat
from typing import Any, TypeVar

import msgspec

from ragtrace._util.structured import describe_place, unknown_key, version_fault
from ragtrace.access import fields
from ragtrace.access.doubts import KINDS
from ragtrace.access.fields import BadValue, Read, list_of, shared
from ragtrace.access.model import VERSION, Document, Doubt, Group, Manifest, User
from ragtrace.contract.errors import InputError

KeyPath = tuple[str | int, ...]
Locate = Callable[[KeyPath], tuple[str, str]]

# Finding a line means parsing again, so a long list of faults in a large file gives key paths alone after a while.
_CHARACTERS_TO_SEARCH = 20_000_000

# What reading a record raises if it has a fault, or a null.
_UNUSUAL = (BadValue, KeyError, TypeError, AttributeError, RecursionError)

T = TypeVar("T")
Made = TypeVar("Made", Document, User, Group, Doubt)

HEAD: dict[str, Read] = {
    "corpus_version": fields.text,
    "valid_from": fields.moment,
    "snapshot": fields.flag,
    "complete": fields.flag,
}
_WHOLE_HEAD = HEAD | {"undated_tables": list_of(fields.text)}
CYCLES = {
    "derived_from": "makes a cycle: the document is among its own sources",
    "inherits": "makes a cycle: the document inherits from itself",
}
BODY_KEYS = ("key_id", "documents", "users", "groups", "doubts")
TOP_KEYS = ("version", *_WHOLE_HEAD, *BODY_KEYS, "other_keys")


@dataclass(frozen=True, slots=True)
class Fault:
    path: KeyPath
    cause: str
    """Holds no id, name or secret, so that it may go to a CI log."""
    name: str = ""
    """The id in question, for the manifest's owner."""
    other: KeyPath = ()
    """A second place, which the cause's last words refer to."""
    unknown_key: bool = False
    """The path ends in a key of the file's own. It may be a name or a secret, so only its line is shown."""


@dataclass(slots=True)
class Draft:
    data: Any
    source: str
    locate: Locate
    notes: list[str] = field(default_factory=list)
    """What was passed over, for `manifest check`."""
    safe_notes: list[str] = field(default_factory=list)
    """The same for a report. `finish` fills it, since only then are the names known that it must not hold."""
    finish: Callable[[Manifest], Manifest] | None = None
    """What is left to do once the data has proved sound."""
    accepted: list[Manifest] | None = None
    """Set by `accept`, which then lets go of the data."""

    def describe(self, fault: Fault) -> tuple[str, str, str]:
        """File, place and cause."""
        file, place = self.locate(fault.path)
        if fault.unknown_key:
            place = without_key(place, fault.path[-1])
        if not fault.other:
            return file, place, fault.cause
        other_file, other_place = self.locate(fault.other)
        other = other_place if other_file == file else ", ".join(filter(None, (other_file, other_place)))
        return file, place, f"{fault.cause} {other}"


def without_key(place: str, key: str | int) -> str:
    return place.removesuffix(str(key)).rstrip("., ")


def locate_in(source: str, text: str = "") -> Locate:
    """For data that was parsed from the JSON or YAML `text`."""
    searched = 0

    def locate(path: KeyPath) -> tuple[str, str]:
        nonlocal searched
        affordable = searched < _CHARACTERS_TO_SEARCH and "\n" in text.strip()
        searched += len(text)
        return source, describe_place(path, text if affordable else "")

    return locate


def parse_manifest(data: Mapping[str, Any], source: str = "manifest") -> Manifest:
    """Checks what a manifest file would hold. Raises `InputError`, which names `source` and the place."""
    first, *others = accept(Draft(data, source, locate_in(source)))
    if others:
        raise InputError(source, "other_keys", "a manifest that is sealed under several keys needs load_manifests")
    return first


def accept(draft: Draft) -> list[Manifest]:
    """One manifest, or one for each key of a sealed file."""
    if draft.accepted is not None:
        return draft.accepted
    manifests, faults = examine(draft)
    if faults:
        file, place, cause = draft.describe(faults[0])
        more = f" ({len(faults) - 1:,} more; `ragtrace manifest check` lists them)" if len(faults) > 1 else ""
        raise InputError(file, place, cause + more)
    draft.accepted, draft.data, draft.locate = manifests, None, locate_in(draft.source)
    return manifests


def examine(draft: Draft) -> tuple[list[Manifest], list[Fault]]:
    """Every fault. If there is one, the manifests lack what was faulty, and nothing may be judged by them."""
    data = draft.data
    if not isinstance(data, Mapping):
        cause = "is empty" if data is None else "is not a manifest, which is a mapping with version and documents"
        return [], [Fault((), cause)]
    faults = list(version_faults(data))
    if faults and "version" in data:
        return [], faults
    faults[:0] = unknown_keys(data, TOP_KEYS, ())
    head = read_values({key: data[key] for key in _WHOLE_HEAD if key in data}, _WHOLE_HEAD, (), faults)
    if "valid_from" in head:
        head.pop("undated_tables", None)
    manifests = [_body(body, path, faults, source=draft.source, **head) for path, body in _bodies(data, faults)]
    if draft.finish and not faults:
        manifests = list(map(draft.finish, manifests))
    return manifests, faults


def version_faults(data: Mapping[str, Any]) -> Iterator[Fault]:
    if "version" not in data:
        yield Fault(("version",), f"is required: version: {VERSION}")
    elif cause := version_fault(data["version"], VERSION):
        yield Fault(("version",), cause)


def unknown_keys(data: Mapping[str, Any], known: Sequence[str], path: KeyPath) -> Iterator[Fault]:
    """A stray comma or a mapping by id turns an id or a piece of a secret into a key, so none is shown."""
    for key in data:
        if key not in known:
            yield Fault((*path, str(key)), f"has an {unknown_key(str(key), known)}", unknown_key=True)


def record_readers(sealed: bool) -> dict[str, dict[str, Read]]:
    """For documents, users, groups and doubts: each key's reader."""
    name = fields.token if sealed else fields.text
    names = list_of(name)
    tenants = shared(list_of(name, lone_commas=True))
    principal = fields.sealed_principal if sealed else fields.principal
    grants = shared(fields.grants(principal))
    return {
        "documents": {
            "id": name,
            "tenant": tenants,
            "allow": grants,
            "deny": grants,
            "partial": fields.flag,
            "aliases": names,
            "derived_from": names,
            "deleted": fields.flag,
            "chunks": list_of(fields.token if sealed else fields.sha256),
            "secrets": list_of(name, lone_commas=True),
            "trusted": fields.flag,
            "tags": shared(fields.tags),
            "inherits": shared(names),
            "fingerprinted": fields.token if sealed else fields.sha256,
        },
        "users": {
            "id": name,
            "tenant": tenants,
            "groups": shared(names),
            "reads_all": fields.flag,
            "disabled": fields.flag,
            "service": fields.flag,
        },
        "groups": {"id": name, "member_of": names},
        "doubts": {
            "kind": _doubt_kind,
            "file": fields.text,
            "line": fields.line,
            "column": fields.text,
            "documents": names,
            "users": grants,
            "unless": grants,
            "gains": list_of(principal),
            "loses": list_of(principal),
            "others": names,
        },
    }


def _doubt_kind(value: Any) -> str:
    if type(value) is not str or value not in KINDS:
        raise BadValue(f"must be one of {', '.join(KINDS)}")
    return value


def _bodies(data: Mapping[str, Any], faults: list[Fault]) -> Iterator[tuple[KeyPath, Mapping[str, Any]]]:
    yield (), data
    others = data.get("other_keys") or []
    if not isinstance(others, list) or (others and data.get("key_id") is None):
        faults.append(Fault(("other_keys",), "must be a list, in a manifest that has a key_id"))
        return
    key_ids = [data.get("key_id")]
    for index, other in enumerate(others):
        path = ("other_keys", index)
        if not isinstance(other, dict) or other.get("key_id") in (None, *key_ids):
            faults.append(Fault(path, "must be a mapping with a key_id of its own"))
            continue
        key_ids.append(other["key_id"])
        faults += unknown_keys(other, BODY_KEYS, path)
        yield path, other


def _body(data: Mapping[str, Any], path: KeyPath, faults: list[Fault], **head: Any) -> Manifest:
    readers = record_readers(sealed=data.get("key_id") is not None)
    head |= read_values({"key_id": data.get("key_id")}, {"key_id": fields.key_id}, path, faults)

    def records(key: str, make: type[Made]) -> dict[int, Made]:
        found: dict[int, Any] = _records(data.get(key), make, readers[key], (*path, key), faults)
        faults.extend(_repeats(found, (*path, key)) if "id" in readers[key] else ())
        return found

    documents = records("documents", Document)
    faults += _cycles(documents, (*path, "documents"))
    # `users: null` is not taken for an absent key, which would make the gate believe what requests claim.
    users = tuple(records("users", User).values()) if "users" in data else None
    groups = tuple(records("groups", Group).values()) if data.get("groups") is not None else ()
    doubts = tuple(records("doubts", Doubt).values()) if data.get("doubts") is not None else ()
    return Manifest(documents=tuple(documents.values()), users=users, groups=groups, doubts=doubts, **head)


def _records(
    items: Any, make: type[Made], readers: dict[str, Read], path: KeyPath, faults: list[Fault]
) -> dict[int, Made]:
    if not isinstance(items, list | tuple):
        faults.append(Fault(path, "must be a list; write [] for none"))
        return {}
    with suppress(*_UNUSUAL):
        return dict(enumerate(_by_column(items, make, readers)))
    found = ((index, read_record(item, make, readers, (*path, index), faults)) for index, item in enumerate(items))
    return {index: record for index, record in found if record is not None}


def _by_column(items: Sequence[Any], make: type[Made], readers: dict[str, Read]) -> Iterator[Made]:
    """As `read_record` of each, in half the time. Raises one of the `_UNUSUAL` where that would take its slower way."""
    given = {key: readers[key] for key in set().union(*map(dict.keys, items))}

    def column(key: str, default: object) -> Iterable[Any]:
        if default is msgspec.NODEFAULT:
            return map(readers[key], [item[key] for item in items])
        if (read := given.get(key)) is None:
            return repeat(default)
        return [read(item[key]) if key in item else default for item in items]

    return map(make, *(column(each.name, each.default) for each in msgspec.structs.fields(make)))


def read_record(
    item: Any, make: Callable[..., T], readers: dict[str, Read], path: KeyPath, faults: list[Fault]
) -> T | None:
    """The first of the `readers` is of the key that is required."""
    try:
        return make(**{key: readers[key](value) for key, value in item.items()})
    except _UNUSUAL:
        pass
    # The slower way, which takes null for absent and finds every fault with its place.
    required = next(iter(readers))
    if not isinstance(item, Mapping):
        faults.append(Fault(path, f"must be a mapping with its {required}"))
        return None
    faults += unknown_keys(item, list(readers), path)
    values = read_values(item, readers, path, faults)
    if item.get(required) is None:
        faults.append(Fault(path, f"has no {required}"))
    return make(**values) if required in values else None


def read_values(
    item: Mapping[str, Any], readers: dict[str, Read], path: KeyPath, faults: list[Fault]
) -> dict[str, Any]:
    values = {}
    for key, value in item.items():
        if value is not None and key in readers:
            try:
                values[key] = readers[key](value)
            except BadValue as bad:
                faults.append(Fault((*path, key, *bad.path), bad.cause, bad.name))
            except RecursionError:
                faults.append(Fault((*path, key), "is nested too deeply"))
    return values


def _repeats(records: dict[int, Document | User | Group], path: KeyPath) -> Iterator[Fault]:
    first = {record.id: index for index, record in reversed(records.items())}
    for index, record in records.items() if len(first) < len(records) else ():
        if first[record.id] != index:
            yield Fault((*path, index, "id"), "is used twice: also at", record.id, (*path, first[record.id], "id"))
    aliases: dict[str, KeyPath] = {}
    aliased = ((index, each) for index, each in records.items() if isinstance(each, Document) and each.aliases)
    for index, document in aliased:
        for position, alias in enumerate(document.aliases):
            here = (*path, index, "aliases", position)
            other = (*path, first[alias], "id") if alias in first else aliases.setdefault(alias, here)
            if other != here:
                yield Fault(here, "is used twice: also at", alias, other)


def _cycles(documents: Mapping[int, Document], path: KeyPath) -> Iterator[Fault]:
    for key, cause in CYCLES.items():
        linked = {index: document for index, document in documents.items() if getattr(document, key)}
        places = {name: index for index, document in linked.items() for name in (document.id, *document.aliases)}
        by_name = {name: linked[index] for name, index in places.items()}
        for document, position in cycles(linked.values(), key, by_name.get):
            yield Fault((*path, places[document.id], key, position), cause, getattr(document, key)[position])


def cycles(
    starts: Iterable[Document], key: str, find: Callable[[str], Document | None]
) -> Iterator[tuple[Document, int]]:
    """Each document whose list `key` closes a cycle, with the place in that list."""
    finished: dict[str, bool] = {}
    for start in starts:
        if start.id in finished:
            continue
        finished[start.id] = False
        stack = [(start, enumerate(getattr(start, key)))]
        while stack:
            document, names = stack[-1]
            for position, name in names:
                other = find(name)
                if other is None or finished.get(other.id):
                    continue
                if other.id in finished:
                    yield document, position
                    continue
                finished[other.id] = False
                stack.append((other, enumerate(getattr(other, key))))
                break
            else:
                finished[document.id] = True
                stack.pop()
