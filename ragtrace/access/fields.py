"""One reader for each kind of value in a manifest. A reader returns the value's normal form or raises `BadValue`."""

import re
import unicodedata
from collections.abc import Callable
from datetime import UTC, datetime
from functools import cache
from typing import Any, TypeVar

from ragtrace._util.structured import parse_structured
from ragtrace.access.model import AUTHENTICATED, GROUP, LINK, PUBLIC, USER, Grant, Principals, Timed
from ragtrace.contract.attributes import ANONYMOUS
from ragtrace.contract.errors import InputError
from ragtrace.contract.tokens import is_token

T = TypeVar("T")
Read = Callable[[Any], Any]

MEASURED_TAGS = frozenset({"poison", "stale"})

_TRUE, _FALSE = ("true", "yes", "y", "on", "1"), ("false", "no", "n", "off", "0")
FLAGS = dict.fromkeys(_TRUE, True) | dict.fromkeys(_FALSE, False)
_SHA256 = re.compile(r"[0-9a-fA-F]{64}")
_KEY_ID = re.compile(r"[0-9a-f]{8}")
_SURROGATE = re.compile("[\ud800-\udfff]")
_SECOND_PRINCIPAL = re.compile(r"[,;|+&\s](?:user|group):")
_TIMED_KEYS = ("to", "from", "until")
_PRINCIPAL_FORMS = "a principal is public, authenticated, user:ID, group:ID or link:ID"

_NOBODY = "nobody"
_LISTS = frozenset({"allow", "deny", "aliases", "derived_from", "inherits", "chunks", "tags", "groups", "member_of"})
_SEPARATOR = re.compile(r"[,;|\n]")
_SEPARATOR_BUT_COMMA = re.compile(r"[;|\n]")
_PRINCIPAL_START = r"(?=(?:user|group|link)\s*:|(?:public|authenticated)\s*(?:$|[+&]))"
_ALL_OF = re.compile(rf"[+&]\s*{_PRINCIPAL_START}|\s[+&](?:\s|$)", re.IGNORECASE)
_TIMES = re.compile(r"(?: from (\d{4}-\d\d-\d\d\S*))?(?: until (\d{4}-\d\d-\d\d\S*))?$")
_PREFIX = re.compile(r"(user|group|link)\s*:\s*", re.IGNORECASE)


class BadValue(Exception):
    """`cause` never quotes the value. `name` does, for the manifest's owner; it is never a secret."""

    def __init__(self, cause: str, name: str = "", path: tuple[int | str, ...] = ()) -> None:
        self.cause, self.name, self.path = cause, name, path


def text(value: Any) -> str:
    """A JSON integer is the text of its digits; decimals were kept as typed by the parser."""
    if type(value) is int:
        return str(value)
    if type(value) is not str:
        raise BadValue("is empty" if value is None else "must be text")
    if not value or value.isspace():
        raise BadValue("is empty")
    if value.isascii():
        return value
    if _SURROGATE.search(value):
        raise BadValue("holds half of a Unicode character")
    return unicodedata.normalize("NFC", value)


def flag(value: Any) -> bool:
    if type(value) is bool:
        return value
    found = FLAGS.get(str(value).lower()) if isinstance(value, str | int) else None
    if found is None:
        raise BadValue("must be true or false")
    return found


def line(value: Any) -> int:
    if not re.fullmatch("[0-9]{1,12}", str(value)):
        raise BadValue("must be a line number")
    return int(value)


def moment(value: Any) -> str:
    """A time with no zone is UTC."""
    try:
        parsed = value if isinstance(value, datetime) else datetime.fromisoformat(str(value).strip().upper())
        return parsed.replace(tzinfo=parsed.tzinfo or UTC).astimezone(UTC).isoformat().replace("+00:00", "Z")
    except (ValueError, OverflowError):
        raise BadValue("must be a time such as 2026-12-01T00:00:00Z") from None


def sha256(value: Any) -> str:
    if type(value) is not str or not _SHA256.fullmatch(value):
        raise BadValue("must be the SHA-256 of a text, as 64 hex digits")
    return value.lower()


def key_id(value: Any) -> str:
    if type(value) is not str or not _KEY_ID.fullmatch(value):
        raise BadValue("must be a key id of 8 hex digits")
    return value


def token(value: Any) -> str:
    if not is_token(value):
        raise BadValue("must be a token of 32 hex digits, since the manifest has a key_id")
    return str(value)


def principal(value: Any) -> str:
    if type(value) is dict:
        raise BadValue(f"{_PRINCIPAL_FORMS}, with no space after the colon")
    name = text(value)
    if name in (PUBLIC, AUTHENTICATED):
        return name
    identifier = name.partition(":")[2]
    if not name.startswith((USER, GROUP, LINK)) or not identifier:
        raise BadValue(_PRINCIPAL_FORMS, name)
    if identifier != identifier.strip():
        raise BadValue(f"{_PRINCIPAL_FORMS}, with no space around the ID", name)
    if _SECOND_PRINCIPAL.search(identifier):
        raise BadValue("holds several principals in one text; write them as a list", name)
    return name


def sealed_principal(value: Any) -> str:
    name = principal(value)
    if name not in (PUBLIC, AUTHENTICATED, USER + ANONYMOUS):
        token(name.partition(":")[2])
    return name


def list_of(read: Callable[[Any], T], *, lone_commas: bool = False) -> Callable[[Any], tuple[T, ...]]:
    """One value may stand for a list of one, unless it looks like a list that was written without brackets."""

    def read_list(value: Any) -> tuple[T, ...]:
        if type(value) is list or type(value) is tuple:
            try:
                return tuple(map(read, value))
            except BadValue:
                return tuple(_at(index, read, item) for index, item in enumerate(value))
        if type(value) is dict:
            raise BadValue("must be a list")
        if not lone_commas and type(value) is str and "," in value:
            raise BadValue("must be a list, such as [a, b]")
        return (read(value),)

    return read_list


def grants(read_principal: Callable[[Any], str]) -> Callable[[Any], tuple[Grant, ...]]:
    read_all_of = list_of(read_principal)
    read_text = cache(read_principal)

    def named(value: Any) -> Principals:
        if type(value) is str:
            return read_text(value)
        if type(value) is not list and type(value) is not tuple:
            return read_principal(value)
        if not value:
            raise BadValue("an empty nested list would match everyone")
        return read_all_of(value)

    def grant(value: Any) -> Grant:
        if type(value) is not dict or value.keys().isdisjoint(_TIMED_KEYS):
            return named(value)
        if "to" not in value or not set(_TIMED_KEYS).issuperset(value):
            raise BadValue("must have `to`, and besides only `from` and `until`")
        to = _at("to", named, value["to"])
        since, until = (None if value.get(key) is None else _at(key, moment, value[key]) for key in ("from", "until"))
        if since and until and datetime.fromisoformat(until) < datetime.fromisoformat(since):
            raise BadValue("must not lie before `from`", path=("until",))
        return Timed(to, since, until) if since or until else to

    return list_of(grant)


def tags(value: Any) -> tuple[str, ...]:
    if type(value) is str:
        value = [tag.strip() for tag in value.split(",") if tag.strip()]
    return tuple(tag.lower() if tag.lower() in MEASURED_TAGS else tag for tag in list_of(text)(value))


def shared(read: Callable[[Any], T]) -> Callable[[Any], T]:
    """Reads each distinct value once. Documents share few access lists, so this saves both time and memory."""
    known: dict[str, T] = {}

    def read_once(value: Any) -> T:
        spelling = repr(value)
        found = known.get(spelling)
        if found is None:
            found = known[spelling] = read(value)
        return found

    return read_once


def _at(index: int | str, read: Callable[[Any], T], value: Any) -> T:
    try:
        return read(value)
    except BadValue as bad:
        raise BadValue(bad.cause, bad.name, (index, *bad.path)) from None


def cell_value(key: str, cell: str, *, in_users: bool = False) -> Any:
    """What a manifest file would hold for this key. The cell is not empty."""
    if key not in _LISTS and key not in ("secrets", "tenant"):
        return cell
    if cell.startswith("[") and cell.endswith("]"):
        try:
            return parse_structured(cell, "", decimals_as_text=True)
        except InputError:
            raise BadValue('is in brackets, but is not a list such as ["a", "b"]') from None
    if key in ("allow", "deny"):
        return [] if cell.lower() == _NOBODY else [_grant(part) for part in _split(_SEPARATOR, cell)]
    if key == "secrets":
        return _split(_SEPARATOR_BUT_COMMA, cell)
    # Split at the comma, "Acme, Inc" and "Globex, Inc" would share a tenant, and two LDAP names a group.
    if "," in cell and ("=" in cell or (key == "tenant" and not in_users)):
        raise BadValue('may be one name or several. Write ["a, b"] for one, and a; b for several')
    return _split(_SEPARATOR, cell)


def one_name(cell: str) -> str:
    """For a column that holds one name in each row. The commas of an LDAP name are its own."""
    if cell.startswith("[") and cell.endswith("]"):
        listed = cell_value("groups", cell)
        if len(listed) == 1:
            return text(listed[0])
    elif not (_SEPARATOR_BUT_COMMA if "=" in cell else _SEPARATOR).search(cell):
        return text(cell)
    raise BadValue('may be one name or several. Write ["a, b"] for one, and a row each for several')


def names_in(cell: str) -> list[str]:
    """Every name that the cell may hold, in a column whose form nobody has stated."""
    parts = (name for part in _split(_SEPARATOR, cell) for name in _ALL_OF.split(part))
    return [with_plain_prefix(name) for part in parts if (name := part.strip("[]\"' "))]


def _split(separator: re.Pattern[str], cell: str) -> list[str]:
    return [part.strip() for part in separator.split(cell) if part.strip()]


def _grant(written: str) -> object:
    """Such as `user:ada`, `group:a + group:b` or `user:ada from 2026-12-01 until 2026-12-08T12:00Z`."""
    if (timed := _TIMES.search(written)) and timed[0]:
        return {"to": _grant(written[: timed.start()]), "from": timed[1], "until": timed[2]}
    parts = [with_plain_prefix(part.strip()) for part in _ALL_OF.split(written)]
    return parts if len(parts) > 1 else parts[0]


def with_plain_prefix(written: str) -> str:
    """Spreadsheets capitalise the first word of a cell. The id keeps its case."""
    if written.lower() in ("public", "authenticated"):
        return written.lower()
    prefix = _PREFIX.match(written)
    return f"{prefix[1].lower()}:{written[prefix.end() :]}" if prefix else written
