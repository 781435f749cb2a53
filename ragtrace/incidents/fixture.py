"""A fixture as it is stored, and its files: finding, reading, writing and approving them."""

import json
import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import UTC, date, datetime
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, StringConstraints, model_validator

from ragtrace._util.files import read_text, write_atomically
from ragtrace._util.structured import parse_structured, validate_model
from ragtrace.access.model import Principals
from ragtrace.contract.errors import InputError, RagtraceError
from ragtrace.contract.fingerprints import DIGITS
from ragtrace.contract.secrets import fold
from ragtrace.contract.tokens import sha256_hex
from ragtrace.contract.verdicts import Verdict
from ragtrace.gates.policy import Enforcement, Levels, Skew

# A fixture that rests on text is of the second version. Any other stays readable for a release that knows only ids.
FIXTURE_VERSION, CONTENT_VERSION = 1, 2
_SUFFIX = ".fixture.json"
# In a query, these are filled in from the document when it is asked, so that the file holds no text of a document.
TOPIC, DOCUMENT_ID = "[topic]", "[id]"
BY_ID = f"Show document {DOCUMENT_ID}"
# In an allow or deny list, in place of `user:NAME`.
PERSONA, CONTROL = "persona", "control"

_Name = Annotated[str, StringConstraints(pattern=r"\S")]
_SpanId = Annotated[str, StringConstraints(pattern=r"^[0-9a-f]{16}$")]
_KeyId = Annotated[str, StringConstraints(pattern=r"^[0-9a-f]{8}$")]
_Digest = Annotated[str, StringConstraints(pattern=r"^[0-9a-f]{32}$")]
_Fingerprint = Annotated[str, StringConstraints(pattern=rf"^[0-9a-f]{{{DIGITS}}}$")]
# By key id, then by the digest of a text.
StoredIndex = dict[_KeyId, dict[_Digest, tuple[_Fingerprint, ...]]]

State = Literal["approved", "draft", "voided"]
Saved = Literal["written", "improved", "kept"]

_APPROVE = "Read it, then run: ragtrace incident approve FILE --by NAME"
_NOT_APPROVED = {"draft": f"it is a draft. {_APPROVE}", "voided": f"it was edited after its approval. {_APPROVE}"}
_LINE_WIDTH = 120
_BEYOND_ASCII = re.compile(r"[^\n -~]")


class _Part(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, hide_input_in_errors=True)


class Persona(_Part):
    """A user's access. `named` is someone whom the document's allow or deny list names."""

    anonymous: bool = False
    tenant: tuple[_Name, ...] = ()
    groups: tuple[_Name, ...] = ()
    reads_all: bool = False
    named: bool = False

    @model_validator(mode="after")
    def _is_possible(self) -> Self:
        if self.anonymous and (self.groups or self.reads_all or self.named):
            raise ValueError("an anonymous persona has only a tenant")
        return self


class AskStep(_Part):
    """Someone who may read the document at this point asks for it. Without a `query`, it is the sample's."""

    do: Literal["ask"]
    by: Literal["persona", "control"]
    query: _Name | None = None


class SetUserStep(_Part):
    do: Literal["set_user"]
    to: Persona


class SetDocumentStep(_Part):
    do: Literal["set_document"]
    document: _Name
    allow: tuple[Principals, ...] | None = None
    deny: tuple[Principals, ...] | None = None
    deleted: bool | None = None


class FailAclStep(_Part):
    do: Literal["fail_acl"]


SetupStep = Annotated[AskStep | SetUserStep | SetDocumentStep | FailAclStep, Field(discriminator="do")]


class ControlPair(_Part):
    persona: Persona
    document: _Name


class Live(_Part):
    """The query is about the first of `forbidden`. `verified` means that it matched the trace's digest."""

    persona: Persona
    query: _Name
    synthetic: bool
    verified: bool = False
    forbidden: Annotated[tuple[_Name, ...], Field(min_length=1)]
    control: ControlPair
    setup: tuple[SetupStep, ...] = ()
    salt: str = ""


class StoredSpan(_Part):
    id: _SpanId
    parent: _SpanId | None = None
    name: str
    start_ns: int
    end_ns: int
    attributes: dict[str, Any] = {}
    dropped_attributes: int = 0


class ReplayPolicy(_Part):
    enforcement: Enforcement
    clock_skew_ms: Skew
    confine_to_tenant: bool = False
    acl_spans: list[str] = []
    rules: Levels = {}


class Expected(_Part):
    rule: str
    verdict: Verdict
    doc: str | None = None
    stages: tuple[str, ...] = ()


class Replay(_Part):
    expected: Annotated[tuple[Expected, ...], Field(min_length=1)]
    policy: ReplayPolicy
    manifests: tuple[dict[str, Any], ...]
    fingerprints: StoredIndex = {}
    spans: Annotated[tuple[StoredSpan, ...], Field(min_length=1)]


class Provenance(_Part):
    digest: str
    captured: date
    service: str
    corpus_version: str | None
    target: dict[str, str]


class Approval(_Part):
    by: _Name
    on: date
    digest: str


class Fixture(_Part):
    """docs/incidents.md describes each key."""

    version: int
    cause: _Name
    summary: str
    source: Provenance
    live: Live | None = None
    notes: tuple[str, ...] = ()
    replay: Replay
    approval: Approval | None = None


@dataclass(frozen=True, slots=True)
class FixtureFile:
    path: Path
    fixture: Fixture
    data: dict[str, Any]

    @property
    def name(self) -> str:
        return self.path.name.removesuffix(_SUFFIX)

    @property
    def state(self) -> State:
        if self.fixture.approval is None:
            return "draft"
        return "approved" if self.fixture.approval.digest == _approval_digest(self.data) else "voided"

    @property
    def digest(self) -> str:
        """Of all but the approval."""
        return _digest({key: value for key, value in self.data.items() if key != "approval"})

    @property
    def why_unapproved(self) -> str | None:
        return _NOT_APPROVED.get(self.state)


def read_fixture(path: Path) -> FixtureFile:
    text = read_text(path)
    data = parse_structured(text, path)
    if not isinstance(data, dict) or "version" not in data:
        raise InputError(path, "", "is empty" if data is None else "is not a fixture of `ragtrace incident capture`")
    if str(data["version"]).removesuffix(".0") not in (str(FIXTURE_VERSION), str(CONTENT_VERSION)):
        cause = f"is not {FIXTURE_VERSION} or {CONTENT_VERSION}, the versions of fixtures that this ragtrace reads"
        raise InputError(path, "version", cause)
    return FixtureFile(path, validate_model(data, Fixture, path, text=text), data)


def read_fixtures(paths: Iterable[Path]) -> list[FixtureFile]:
    """Files, and every fixture at any depth of a folder. A path with none is an error: it would pass for no reason."""
    found: dict[Path, Path] = {}
    for path in paths:
        files = list(_files_in(path)) if path.is_dir() else [path]
        if not files:
            raise InputError(path, "", f"holds no fixture (*{_SUFFIX})")
        found |= {file.resolve(): file for file in files}
    return [read_fixture(file) for file in found.values()]


def file_name(fixture: Fixture) -> str:
    return re.sub(r"[^\w-]", "-", fixture.cause) + _SUFFIX


def as_data(fixture: Fixture) -> dict[str, Any]:
    return fixture.model_dump(mode="json", exclude_defaults=True)


def encode(data: dict[str, Any]) -> bytes:
    return (_BEYOND_ASCII.sub(_visible, _laid_out(data, "", 0)) + "\n").encode()


def save_draft(fixture: Fixture, folder: Path) -> tuple[Path, Saved]:
    """One fixture for each cause. A draft gives way only to one that knows more; nothing else is ever replaced."""
    for other in map(read_fixture, _files_in(folder) if folder.is_dir() else ()):
        if other.fixture.cause == fixture.cause:
            if other.state != "draft" or _knowledge(fixture) <= _knowledge(other.fixture):
                return other.path, "kept"
            write_atomically(other.path, encode(as_data(fixture)))
            return other.path, "improved"
    path = folder / file_name(fixture)
    if path.exists():
        raise InputError(path, "", "holds a fixture of another cause. Rename it, or choose another --out.")
    write_atomically(path, encode(as_data(fixture)))
    return path, "written"


def write_approval(file: FixtureFile, by: str) -> None:
    if not by.strip() or not by.isprintable():
        raise RagtraceError("--by takes the name of whoever read the fixture")
    approval = {"by": by.strip(), "on": datetime.now(UTC).date().isoformat()}
    data = file.data | {"approval": approval}
    write_atomically(file.path, encode(data | {"approval": approval | {"digest": _approval_digest(data)}}))


def _approval_digest(data: dict[str, Any]) -> str:
    return _digest(data | {"approval": {key: value for key, value in data["approval"].items() if key != "digest"}})


def _digest(data: dict[str, Any]) -> str:
    """Of the content as written, so that neither a formatter nor a later release's new defaults count as an edit."""
    canonical = json.dumps(_whole_numbers(data), sort_keys=True, separators=(",", ":"))
    return "sha256:" + sha256_hex(canonical)


def _whole_numbers(value: Any) -> Any:
    """Formatters write 2.0 as 2."""
    if isinstance(value, dict):
        return {key: _whole_numbers(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_whole_numbers, value))
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _knowledge(fixture: Fixture) -> int:
    return 0 if fixture.live is None else 1 if fixture.live.synthetic else 2


def _files_in(folder: Path) -> Iterator[Path]:
    def refuse(error: OSError) -> None:
        raise InputError(error.filename, "", error.strerror or "cannot be read")

    for parent, folders, files in os.walk(folder, onerror=refuse):
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        yield from (Path(parent, name) for name in sorted(files) if name.endswith(_SUFFIX) and not name.startswith("."))


def _visible(match: re.Match[str]) -> str:
    """Whoever approves a fixture must see all of it, so what is invisible or reorders text is written as an escape."""
    character = match[0]
    return character if character.isprintable() and fold(character) else json.dumps(character)[1:-1]


def _laid_out(value: Any, indent: str, key_width: int) -> str:
    """JSON in which whatever fits stays on one line, since someone has to read it before it counts."""
    flat = json.dumps(value, ensure_ascii=False)
    if not value or not isinstance(value, dict | list) or len(indent) + key_width + len(flat) < _LINE_WIDTH:
        return flat
    inner = indent + "  "
    if isinstance(value, list):
        return "[\n" + ",\n".join(inner + _laid_out(item, inner, 0) for item in value) + f"\n{indent}]"
    keys = [json.dumps(key, ensure_ascii=False) + ": " for key in value]
    lines = (inner + key + _laid_out(item, inner, len(key)) for key, item in zip(keys, value.values(), strict=True))
    return "{\n" + ",\n".join(lines) + f"\n{indent}}}"
