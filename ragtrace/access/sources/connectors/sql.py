"""Permissions from the user's own queries, which run read-only in one snapshot."""

import dataclasses
import os
import re
import sqlite3
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from datetime import UTC, datetime
from decimal import Decimal
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, NamedTuple, Self
from uuid import UUID

from msgspec.structs import replace
from pydantic import Field, model_validator

from ragtrace._util.files import note_inputs
from ragtrace._util.settings import Duration, beside
from ragtrace._util.structured import unknown_key
from ragtrace.access import fields
from ragtrace.access.fields import BadValue
from ragtrace.access.indexing import NO_MATCH, Hashes
from ragtrace.access.model import GROUP, LINK, USER, Document, Grant, Group, User, principals
from ragtrace.access.parse import record_readers
from ragtrace.access.sources.connectors.source import (
    UNKNOWN_DENIAL,
    Changed,
    Listing,
    Session,
    Source,
    SourceError,
    Text,
    Texts,
    Variable,
    grant,
    secret,
)
from ragtrace.access.sources.texts import Pieces, ScatteredError, ids_by_name
from ragtrace.contract.errors import MissingExtraError
from ragtrace.contract.times import to_ns

if TYPE_CHECKING:
    from sqlalchemy import Connection, CursorResult, Engine

Row = dict[str, Any]

_DOCUMENT_LISTS = ("tenant", "aliases", "inherits", "derived_from", "chunks", "secrets", "tags")
_TIMES = ("changed_at", "previously_changed_at")
_GRANTEES = {"principal": "", "user_id": USER, "group_id": GROUP, "link_id": LINK}
# For each query: the column that it needs, those of which it needs one, and the others.
_COLUMNS = {
    "documents": ("id", (), (*_DOCUMENT_LISTS, "deleted", "partial", "trusted", *_TIMES)),
    "grants": ("document_id", tuple(_GRANTEES), ("deny", "starts_at", "expires_at")),
    "users": ("id", (), ("mail", "tenant", "reads_all", "disabled", "service", *_TIMES)),
    "memberships": ("group_id", ("user_id", "member_group_id"), ()),
}
_TEXT_ROWS_AT_ONCE = 100
_TEXT_QUERY = "the query text"
# By dialect: the isolation level, then the statements that begin a read-only snapshot.
_MYSQL = ("REPEATABLE READ", ["START TRANSACTION WITH CONSISTENT SNAPSHOT, READ ONLY"])
_SNAPSHOTS: dict[str, tuple[str | None, list[str]]] = {
    "postgresql": (None, ["SET TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY"]),
    "sqlite": (None, ["PRAGMA query_only = ON", "BEGIN"]),
    "mysql": _MYSQL,
    "mariadb": _MYSQL,
    "oracle": (None, ["SET TRANSACTION READ ONLY"]),
    "mssql": ("SNAPSHOT", []),
}
# A driver's own message may quote the URL or a row, so it is only searched.
_CAUSES = {
    "password": "the password was refused or is missing",
    "access denied": "the password was refused or is missing",
    "connection refused": "nothing listens at its address",
    "timeout": "it took too long",
    "interrupted": "it took too long",
    "resolve": "its host is not known",
    "translate host": "its host is not known",
    "unable to open": "the file cannot be opened",
    "does not exist": "the database or the role does not exist",
    "read-only": "a query may only read",
    "readonly": "a query may only read",
    "not authorized": "a query may only read",
    "one statement": "a query must be one statement",
}
_SQLITE_FAULTS = ("no such ", "near ", "ambiguous column", "incomplete input", "database is locked", "file is not")


class SqlSource(Source):
    USER_FIELDS: ClassVar[tuple[str, ...]] = ("id", "mail")

    url_env: Variable | None = None
    file: Text | None = None
    documents: Texts = ()
    grants: Texts = ()
    users: Texts = ()
    memberships: Texts = ()
    text: Text | None = None
    revision: Text | None = None
    timeout: Annotated[Duration, Field(gt=0)] = 300
    row_security: bool = False

    @model_validator(mode="after")
    def _complete(self) -> Self:
        if (self.url_env is None) == (self.file is None):
            raise ValueError("needs either url_env, or file for SQLite")
        if bool(self.documents) != bool(self.grants):
            raise ValueError("needs both of the queries documents and grants, or neither")
        if not (self.documents or self.users or self.memberships):
            raise ValueError("needs a query: documents and grants, users, or memberships")
        if self.text and not self.documents:
            raise ValueError("needs the query documents for its query text")
        return self

    def has_text(self) -> bool:
        return self.text is not None

    def connect(self, session: Session) -> "_Database":
        return _Database(self, session)


class _Result(NamedTuple):
    kind: str
    label: str
    columns: tuple[str, ...]
    rows: list[tuple[Any, ...]]


class _Database:
    def __init__(self, source: SqlSource, session: Session, url: str | None = None) -> None:
        self._source, self._session = source, session
        self._engine = _engine(source, session.folder, url)
        self._revision: _Result | None = None
        self._results: list[_Result] | None = None
        self._without_text = self._listing = Listing()
        self._hashes: Hashes | None = None

    def read(self) -> Listing:
        from sqlalchemy.exc import SQLAlchemyError

        source, label = self._source, "connecting"
        queries = [
            (kind, f"the query {kind}" + (f" no. {number}" if len(getattr(source, kind)) > 1 else ""), query)
            for kind in _COLUMNS
            for number, query in enumerate(getattr(source, kind), 1)
        ]
        try:
            # Leaving the block rolls back.
            with self._engine.connect() as connection:
                self._begin(connection)
                label = "the query revision"
                revision = self._run(connection, "", label, source.revision) if source.revision else None
                if revision and revision.rows and revision == self._revision:
                    return self._listing
                results: list[_Result] = []
                for kind, label, query in queries:
                    self._session.progress("queries", len(results), len(queries))
                    results.append(self._run(connection, kind, label, query))
                plain = self._without_text if results == self._results else _listing(results)
                label, hashes = _TEXT_QUERY, None
                if source.text:
                    hashes = self._session.fingerprint(
                        self._texts(connection, source.text, ids_by_name(plain.documents))
                    )
                    if plain.documents and not hashes.by_document:
                        raise SourceError(f"{label}: {NO_MATCH}")
        except SQLAlchemyError as error:
            raise SourceError(f"{label}: {_cause(error)}") from None
        except ScatteredError as error:
            raise SourceError(f"{label}: {error}") from None
        if plain is not self._without_text or hashes != self._hashes:
            self._listing = _with_hashes(plain, hashes) if hashes else plain
        self._revision, self._results, self._without_text, self._hashes = revision, results, plain, hashes
        return self._listing

    def texts(self, query: str, ids: dict[str, str]) -> Pieces:
        from sqlalchemy.exc import SQLAlchemyError

        try:
            with self._engine.connect() as connection:
                self._begin(connection)
                yield from self._texts(connection, query, ids)
        except SQLAlchemyError as error:
            raise SourceError(f"{_TEXT_QUERY}: {_cause(error)}") from None
        finally:
            self.close()

    def close(self) -> None:
        self._engine.dispose()

    def _begin(self, connection: "Connection") -> None:
        dialect = self._engine.dialect.name
        level, statements = _SNAPSHOTS.get(dialect, ("SERIALIZABLE", []))
        if level:
            connection.execution_options(isolation_level=level)
        if dialect == "postgresql":
            # With row_security off, a policy that would hide rows is an error, where it would look like a revocation.
            statements = [
                *statements,
                f"SET LOCAL statement_timeout = {min(max(1, round(self._source.timeout * 1000)), 2**31 - 1)}",
                f"SET LOCAL row_security = {'on' if self._source.row_security else 'off'}",
            ]
        for statement in statements:
            connection.exec_driver_sql(statement)

    def _run(self, connection: "Connection", kind: str, label: str, query: str) -> _Result:
        columns, result = self._execute(connection, label, query)
        return _Result(kind, label, columns, [tuple(row) for part in result.partitions(10_000) for row in part])

    def _texts(self, connection: "Connection", query: str, ids: dict[str, str]) -> Pieces:
        columns, result = self._execute(connection, _TEXT_QUERY, query)
        if sorted(columns) != ["id", "text"]:
            raise SourceError(f"{_TEXT_QUERY}: must have the columns id and text, and no others")
        for number, values in enumerate((row for part in self._parts(connection, result) for row in part), 1):
            row = dict(zip(columns, map(_plain, values), strict=True))
            try:
                if row["text"] is not None:
                    yield ids.get(_cell(row, "id", fields.text)), _cell(row, "text", _as_text)
            except BadValue as bad:
                raise SourceError(f"{_TEXT_QUERY}: row {number:,}, column {bad.path[0]}: {bad.cause}") from None

    def _parts(self, connection: "Connection", result: "CursorResult[Any]") -> Iterator[Any]:
        for part in result.partitions(_TEXT_ROWS_AT_ONCE):
            yield part
            # The time that went into fingerprints is not the query's.
            self._start_clock(connection)

    def _start_clock(self, connection: "Connection") -> None:
        self._session.pause()
        driver = connection.connection.driver_connection
        if isinstance(driver, sqlite3.Connection):
            _confine(driver, self._source.timeout)

    def _execute(self, connection: "Connection", label: str, query: str) -> tuple[tuple[str, ...], "CursorResult[Any]"]:
        self._start_clock(connection)
        # A cursor on the server takes a single SELECT, so a query cannot end the read-only transaction.
        result = connection.exec_driver_sql(query, execution_options={"no_parameters": True, "stream_results": True})
        if not result.returns_rows:
            raise SourceError(f"{label}: must be a SELECT")
        return tuple(name.lower() for name in result.keys()), result  # noqa: SIM118 - a result iterates over its rows


def query_texts(database: str, query: str, ids: dict[str, str]) -> Pieces:
    """`database` is a SQLite file, a URL with no password, or the name of a variable that holds a URL."""
    url = None
    if os.path.isfile(database):
        source = SqlSource.model_construct(type="sql", file=database)
    elif re.fullmatch(r"[A-Z_][A-Z0-9_]*", database):
        source = SqlSource.model_construct(type="sql", url_env=database)
    elif "://" in database and not re.search(r"://[^/@]*:.*@|password|pwd", database, re.IGNORECASE):
        source, url = SqlSource.model_construct(type="sql"), database
    else:
        raise SourceError(
            "--text must be a SQLite file that exists, a URL with no password, or the name of a variable with a URL"
        )
    return _Database(source, Session(Path(), lambda *_: None, threading.Event()), url).texts(query, ids)


def _as_text(value: Any) -> str:
    try:
        text = bytes(value).decode() if isinstance(value, bytes | memoryview) else value
    except UnicodeDecodeError:
        raise BadValue("is not valid UTF-8 text") from None
    if not isinstance(text, str):
        raise BadValue("must be text")
    return text


def _with_hashes(listing: Listing, hashes: Hashes) -> Listing:
    documents = [replace(each, fingerprinted=hashes.by_document.get(each.id)) for each in listing.documents]
    return dataclasses.replace(listing, documents=documents, unmatched_texts=hashes.unmatched)


def _engine(source: SqlSource, folder: Path, address: str | None) -> "Engine":
    try:
        import sqlalchemy
    except ImportError:
        raise MissingExtraError("A SQL source", "sync") from None
    try:
        url = sqlalchemy.make_url(secret(source.url_env) if source.url_env else address or "sqlite://")
        if url.get_backend_name() == "sqlite":
            file = beside(folder, source.file) if source.file else Path(url.database or "")
            note_inputs(file)
            # A connection for each read, since the file may have been replaced. mode=ro never creates it.
            return sqlalchemy.create_engine(
                "sqlite://",
                creator=lambda: sqlite3.connect(f"{file.absolute().as_uri()}?mode=ro", uri=True, isolation_level=None),
                poolclass=sqlalchemy.NullPool,
            )
        if url.drivername in ("postgres", "postgresql"):
            url = url.set(drivername="postgresql+psycopg")
        if url.drivername.startswith("postgresql+psycopg") and "connect_timeout" not in url.query:
            url = url.update_query_dict({"connect_timeout": "10"})
        return sqlalchemy.create_engine(url, pool_pre_ping=True)
    except ImportError as error:
        missing = 'psycopg: pip install "psycopg[binary]"' if "psycopg" in str(error) else error.name
        raise SourceError(f"the database's driver is not installed. It needs {missing}") from None
    except (sqlalchemy.exc.SQLAlchemyError, ValueError):
        given = source.url_env or "--text"
        raise SourceError(f"{given} is not a URL such as postgresql://USER:PASSWORD@HOST/DATABASE") from None


def _confine(driver: sqlite3.Connection, timeout: float) -> None:
    """SQLite has no timeout, and its read-only mode still lets a query end the snapshot or write another file."""
    deadline = time.monotonic() + timeout
    driver.set_progress_handler(lambda: time.monotonic() > deadline, 100_000)
    refused = (sqlite3.SQLITE_ATTACH, sqlite3.SQLITE_PRAGMA)
    driver.set_authorizer(
        lambda action, word, *_: (
            sqlite3.SQLITE_DENY
            if action in refused or (action == sqlite3.SQLITE_TRANSACTION and word == "COMMIT")
            else sqlite3.SQLITE_OK
        )
    )


def _cause(error: Exception) -> str:
    original = getattr(error, "orig", None) or error
    text = str(original)
    state = getattr(original, "sqlstate", None) or getattr(original, "pgcode", None) or ""
    # These speak of the query's own text, and of nothing else.
    if state.startswith("42") or (isinstance(original, sqlite3.Error) and text.startswith(_SQLITE_FAULTS)):
        return text.splitlines()[0]
    cause = next((cause for word, cause in _CAUSES.items() if word in text.lower()), "the database reported an error")
    return f"{cause} ({type(original).__name__}{f', SQLSTATE {state}' if state else ''})"


def _listing(results: list[_Result]) -> Listing:
    for result in results:
        _check_columns(result)
    rows = _Rows({result.kind for result in results})
    for result in results:
        add: Callable[[Row], None] = getattr(rows, f"add_to_{result.kind}")
        for number, row in enumerate(result.rows, 1):
            try:
                add({name: _plain(value) for name, value in zip(result.columns, row, strict=True) if value is not None})
            except BadValue as bad:
                place = "".join(f", column {step}" for step in bad.path[:1])
                raise SourceError(f"{result.label}: row {number:,}{place}: {bad.cause}") from None
    return rows.listing()


def _check_columns(result: _Result) -> None:
    needed, one_of, optional = _COLUMNS[result.kind]
    known = [needed, *one_of, *optional]
    for place, name in enumerate(result.columns):
        # A column that is passed over might have withdrawn the row.
        if name not in known:
            raise SourceError(f"{result.label}: column {name}: {unknown_key(name, known).replace('key', 'column')}")
        if name in result.columns[:place]:
            raise SourceError(f"{result.label}: has two columns {name}")
    for choice in ((needed,), one_of):
        if choice and set(choice).isdisjoint(result.columns):
            raise SourceError(f"{result.label}: needs a column {' or '.join(choice)}")


def _plain(value: Any) -> Any:
    if isinstance(value, list):
        return [_plain(item) for item in value if item is not None]
    return str(value) if isinstance(value, UUID | Decimal) else value


def _cell(row: Row, column: str, read: Callable[[Any], Any]) -> Any:
    try:
        return read(row.get(column))
    except BadValue as bad:
        raise BadValue(bad.cause, path=(column,)) from None


def _moment(value: Any) -> str:
    """A number is seconds since 1970."""
    if isinstance(value, str) and value.replace(".", "", 1).isdecimal() and len(value.partition(".")[0]) > 8:
        value = float(value)
    try:
        return fields.moment(datetime.fromtimestamp(value, UTC) if type(value) in (int, float) else value)
    except (ValueError, OverflowError, OSError):
        raise BadValue("must be a time, or seconds since 1970") from None


def _ns(moment: str) -> int:
    return to_ns(datetime.fromisoformat(moment))


class _Rows:
    def __init__(self, kinds: set[str]) -> None:
        self._kinds = kinds
        self._readers = record_readers(sealed=False)
        self._made = Listing(is_directory="users" in kinds)
        self._documents: dict[str, Document] = {}
        self._users: dict[str, User] = {}
        self._lists: dict[tuple[str, bool], list[Grant | None]] = defaultdict(list)
        self._groups_of_user: dict[str, list[str]] = defaultdict(list)
        self._groups_of_group: dict[str, list[str]] = defaultdict(list)

    def add_to_documents(self, row: Row) -> None:
        document = Document(**self._values("document", row, self._documents))
        self._documents[document.id] = document

    def add_to_users(self, row: Row) -> None:
        mail = row.pop("mail", "")
        user = User(**self._values("user", row, self._users))
        self._users[user.id] = user
        self._made.user_fields[user.id] = {"mail": str(mail)}

    def add_to_grants(self, row: Row) -> None:
        denies = "deny" in row and _cell(row, "deny", fields.flag)
        entries = self._lists[_cell(row, "document_id", fields.text), denies]
        try:
            parts = [fields.principal(kind + fields.text(row[name])) for name, kind in _GRANTEES.items() if name in row]
            since, until = (_moment(row[name]) if name in row else None for name in ("starts_at", "expires_at"))
        except BadValue:
            parts = []
        if not parts:
            self._made.unknowns["grants whose grantee or time cannot be read"] += 1
            entries.append(None)
        elif not (since and until and _ns(until) <= _ns(since)):
            entries.append(grant(*parts, since=since, until=until))

    def add_to_memberships(self, row: Row) -> None:
        group = _cell(row, "group_id", fields.text)
        self._groups_of_group.setdefault(group, [])
        for column, groups in (("user_id", self._groups_of_user), ("member_group_id", self._groups_of_group)):
            if column in row:
                groups[_cell(row, column, fields.text)].append(group)

    def listing(self) -> Listing:
        made = self._made
        made.documents = [self._with_lists(document) for document in self._documents.values()]
        users = self._users.values() if made.is_directory else map(User, self._groups_of_user)
        made.users = [replace(user, groups=tuple(self._groups_of_user.get(user.id, ()))) for user in users]
        if made.is_directory:
            strangers = self._groups_of_user.items()
            made.outsiders = [User(name, groups=tuple(groups)) for name, groups in strangers if name not in self._users]
        if "memberships" in self._kinds:
            # The memberships are all that there are, so a group that has none is empty.
            for name in self._granted_groups():
                self._groups_of_group.setdefault(name, [])
        made.groups = [Group(name, tuple(outer)) for name, outer in self._groups_of_group.items()]
        return made

    def _granted_groups(self) -> Iterator[str]:
        named = principals(tuple({entry: None for entries in self._lists.values() for entry in entries if entry}))
        return (name.removeprefix(GROUP) for name in named if name.startswith(GROUP))

    def _with_lists(self, document: Document) -> Document:
        allow, deny = (self._lists.get((document.id, denies), []) for denies in (False, True))
        return replace(
            document,
            allow=None if None in deny else tuple(filter(None, allow)),
            deny=tuple(filter(None, deny)),
            partial=document.partial or None in allow,
            inherits=(*document.inherits, UNKNOWN_DENIAL) if None in deny else document.inherits,
        )

    def _values(self, kind: str, row: Row, earlier: dict[str, Any]) -> dict[str, Any]:
        readers = self._readers[f"{kind}s"]
        name = _cell(row, "id", fields.text)
        if name in earlier:
            raise BadValue("is that of an earlier row", path=("id",))
        last, previous = (_ns(_cell(row, column, _moment)) if column in row else None for column in _TIMES)
        if last:
            self._made.changed[kind, name] = Changed(last, previous)
        row = {column: value for column, value in row.items() if column not in _TIMES}
        for column in row.keys() & _DOCUMENT_LISTS:
            row[column] = _cell(row, column, _as_list)
        return {column: _cell(row, column, readers[column]) for column in row}


def _as_list(value: Any) -> Any:
    """An array, a JSON list in a text, or one value, whose commas are its own."""
    if isinstance(value, str) and value.startswith("[") and value.endswith("]"):
        return _plain(fields.cell_value("aliases", value))
    return value if isinstance(value, list) else [value] if value != "" else []
