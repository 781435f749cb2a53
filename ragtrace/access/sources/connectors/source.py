"""What every connector has: its settings, one method that reads, and the listing that it gives."""

import os
import re
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from string import Formatter
from typing import Annotated, ClassVar, NamedTuple, Protocol, Self

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from ragtrace._util.settings import Duration
from ragtrace.access import fields
from ragtrace.access.indexing import Hashes, Indexer
from ragtrace.access.model import Document, Grant, Group, Principals, Timed, User
from ragtrace.access.sources.texts import Pieces
from ragtrace.contract.errors import RagtraceError

Progress = Callable[[str, int, int], None]


class SourceError(RagtraceError):
    """A read that failed. The message holds no secret and nothing that the source listed."""


# What a document inherits from when one of its denials cannot be mapped. Nothing lists it, so access stays unknown
# even where a folder above allows it, or a document below has grants of its own.
UNKNOWN_DENIAL = "(a denial that sync could not map)"


class Changed(NamedTuple):
    """When an entry last changed, by its source's own record, and when it changed before that."""

    last_ns: int
    previous_ns: int | None = None


@dataclass(slots=True)
class Listing:
    """Everything that a source says, under its own names. It is not changed once it has been given out."""

    documents: list[Document] = field(default_factory=list)
    users: list[User] = field(default_factory=list)
    outsiders: list[User] = field(default_factory=list)
    """Members of its groups who have no account in it. They count only if another source lists them."""
    groups: list[Group] = field(default_factory=list)
    """Those whose members are all known. A grant to any other group leaves the rest of the users unknown."""
    open_groups: list[Group] = field(default_factory=list)
    """Those that may have more members than are listed."""
    is_directory: bool = True
    """A user who leaves the list has lost the account, and has not merely ceased to be mentioned."""
    document_fields: dict[str, dict[str, str]] = field(default_factory=dict)
    """By id, what templates may use beside `id`."""
    user_fields: dict[str, dict[str, str]] = field(default_factory=dict)
    changed: dict[tuple[str, str], Changed] = field(default_factory=dict)
    """By `document` or `user` and id."""
    unknowns: Counter[str] = field(default_factory=Counter)
    """What could not be mapped, in words that hold no name, and how often."""
    unmatched_texts: int = 0


class Every:
    """Is due at first, and again each time that `seconds` have passed."""

    def __init__(self, seconds: float) -> None:
        self._seconds, self._next = seconds, float("-inf")

    def due(self) -> bool:
        if time.monotonic() < self._next:
            return False
        self._next = time.monotonic() + self._seconds
        return True


class Connector(Protocol):
    def read(self) -> Listing:
        """All that holds now, or `SourceError`. After a failure, the next read misses nothing."""

    def close(self) -> None: ...


@dataclass(frozen=True, slots=True)
class Session:
    """`folder` is that of the configuration. Once `stopping` is set, a read gives up as soon as it can."""

    folder: Path
    progress: Progress
    stopping: threading.Event
    fingerprint: Callable[[Pieces], Hashes] = field(default_factory=lambda: Indexer(()).add)
    """Takes texts as they are read, and gives what each document's `fingerprinted` is."""

    def pause(self, seconds: float = 0) -> None:
        if self.stopping.wait(seconds):
            raise SourceError("the read was stopped")


def one_or_many(value: object) -> object:
    if value is None or isinstance(value, dict):
        raise ValueError("must be a text or a list of texts. Put quotes around one that starts with a brace.")
    return (value,) if isinstance(value, str) else value


def _variable_name(name: str) -> str:
    # Capitals only, so that a secret pasted here is refused, and is not shown later as a variable that is not set.
    if not re.fullmatch(r"[A-Z_][A-Z0-9_]*", name):
        raise ValueError("must be the name of an environment variable, in capitals, and not its value")
    return name


Variable = Annotated[str, AfterValidator(_variable_name)]
Text = Annotated[str, Field(min_length=1)]
Texts = Annotated[tuple[Text, ...], BeforeValidator(one_or_many)]


class Strict(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, hide_input_in_errors=True, coerce_numbers_to_str=True)


class Ids(Strict):
    """Templates, which turn a source's names into those of the traces."""

    documents: Annotated[Texts, Field(min_length=1)] = ("{id}",)
    """The first gives the id, and the others aliases."""
    users: Text = "{id}"
    groups: Text | None = None
    links: Text = "{id}"
    user_aliases: dict[Text, Text] = {}


class Source(Strict):
    """One entry of `sources`."""

    DOCUMENT_FIELDS: ClassVar[tuple[str, ...]] = ("id",)
    USER_FIELDS: ClassVar[tuple[str, ...]] = ("id",)

    type: str
    ids: Ids = Ids()
    tenant: Text | None = None
    empty_groups: Texts = ()
    min_interval: Duration = 0
    lag: Duration = 0

    def has_text(self) -> bool:
        return False

    def connect(self, session: Session) -> Connector:
        """Reads secrets and imports libraries, but does not yet talk to the source."""
        raise NotImplementedError

    @model_validator(mode="after")
    def _templates_fit(self) -> Self:
        for key, templates, known in (
            ("documents", self.ids.documents, self.DOCUMENT_FIELDS),
            ("users", [self.ids.users], self.USER_FIELDS),
            ("groups", [self.ids.groups or "{id}"], ("id",)),
            ("links", [self.ids.links], ("id",)),
        ):
            if not all(_fits(template, known) for template in templates):
                choice = ", ".join(f"{{{name}}}" for name in known)
                raise ValueError(f"ids.{key} must be a template that uses only {choice}, each perhaps with :lower")
        return self


def _fits(template: str, known: tuple[str, ...]) -> bool:
    try:
        used = [part[1:] for part in Formatter().parse(template) if part[1] is not None]
    except ValueError:
        return False
    return bool(used) and all(name in known and form in ("", "lower") and not kind for name, form, kind in used)


def filler(template: str) -> Callable[[Mapping[str, str]], str | None]:
    """Fills a template that has been checked. A field that is missing or empty gives None."""
    parts = list(Formatter().parse(template))

    def pieces(values: Mapping[str, str]) -> Iterator[str]:
        for literal, name, form, _ in parts:
            yield literal
            if name:
                yield values[name].lower() if form else values[name]

    needed = [name for _, name, _, _ in parts if name]
    return lambda values: "".join(pieces(values)) if all(map(values.get, needed)) else None


def secret(variable: str) -> str:
    value = os.environ.get(variable, "").strip()
    if not value:
        raise SourceError(f"the environment variable {variable} is not set")
    return value


def secret_document(variable: str) -> str:
    """PEM or JSON, from the variable itself or from the file that it names."""
    value = secret(variable)
    if value.startswith("{") or "-----BEGIN" in value:
        return value
    try:
        return Path(value).read_text(encoding="utf-8-sig")
    except (OSError, ValueError):
        raise SourceError(f"{variable} holds neither a credential nor the path of a text file with one") from None


def reach(starts: Iterable[str], step: Callable[[str], Iterable[str]]) -> set[str]:
    """`starts`, and all that any number of steps leads to."""
    found = set(starts)
    waiting = list(found)
    while waiting:
        new = set(step(waiting.pop())) - found
        found |= new
        waiting += new
    return found


def grant(*parts: str, since: object = None, until: object = None) -> Grant:
    """All of `parts` must match. Raises `BadValue` for a time that cannot be read."""
    to: Principals = parts[0] if len(parts) == 1 else parts
    if since is None and until is None:
        return to
    return Timed(to, *(None if each is None else fields.moment(each) for each in (since, until)))
