"""One row a judged request, indexed for filtering, paging and counting. It can be rebuilt from the spans."""

import hashlib
import itertools
import os
import sqlite3
import zlib
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache, lru_cache, partial
from operator import itemgetter
from pathlib import Path
from typing import Any, Self

import msgspec

from ragtrace.contract.errors import InputError, RagtraceError
from ragtrace.contract.verdicts import Verdict
from ragtrace.store import coverage
from ragtrace.store.checksums import AlteredError, SummedTable, has_table, keep_checksums
from ragtrace.store.database import Database, clamp
from ragtrace.store.layout import DamageError, newer_format
from ragtrace.store.query import Query

_VERSION = 1
_CODES = {Verdict.PASS: 0, Verdict.FAIL: 1, Verdict.INCONCLUSIVE: 2, Verdict.PENDING: 3, Verdict.WARN: 4}
_ENOUGH_TO_COMPARE = 50_000
# A row is a MessagePack array, whose first byte grows with its length. Earlier releases wrote fewer than 15 fields.
_IS_UNFILLED = "substr(content, 1, 1) < x'9f'"
_FILLED = "filled"
_SCHEMA = (
    """CREATE TABLE requests (
        id INTEGER PRIMARY KEY, trace INTEGER NOT NULL, start_ns INTEGER NOT NULL, verdict INTEGER NOT NULL,
        content BLOB NOT NULL)""",
    "CREATE INDEX by_trace ON requests (trace)",
    "CREATE INDEX by_start ON requests (start_ns)",
    "CREATE INDEX by_verdict ON requests (verdict, start_ns)",
    # A term is what a filter asks for, or a profile. It and `trace` are 64-bit hashes, to save room.
    """CREATE TABLE postings (
        term INTEGER, start_ns INTEGER, id INTEGER, verdict INTEGER NOT NULL, PRIMARY KEY (term, start_ns, id)
    ) WITHOUT ROWID""",
    f"PRAGMA user_version = {_VERSION}",
)
# Only a writer's methods need these, so an index without them is of the same version.
_ADDITIONS = (
    "CREATE TABLE IF NOT EXISTS profiles (term INTEGER PRIMARY KEY, content BLOB NOT NULL)",
    "CREATE TABLE IF NOT EXISTS marks (name TEXT PRIMARY KEY, value INTEGER)",
    *coverage.SCHEMA,
)
# Triggers would slow the two large tables. A row has a checksum of its own, and its postings follow from it.
_SUMMED = (SummedTable("profiles", "term, content"), SummedTable("marks", "name, value"), *coverage.TABLES)
_CRC_BYTES = 4

_DELETE_POSTINGS = "DELETE FROM postings WHERE (term, start_ns, id) IN (SELECT * FROM (VALUES {}))"
# When an earlier release drops a request, it leaves the kinds of posting that it does not know.
_IS_LEFT_BEHIND = "NOT EXISTS (SELECT 1 FROM requests WHERE id = postings.id AND start_ns = postings.start_ns)"
_TRACES_AT_ONCE = 1024
# Statements are prepared once for each of these numbers of rows.
_ROWS_AT_ONCE = (2048, 128, 8, 1)

_WIDE = "*"
# As a tenant in a query: the requests that name none and did not pass.
NO_TENANT = "-"

# A user, a document, its code, and how many fingerprints and chunks matched if it was found by content.
AlsoSeen = tuple[str, str, int, tuple[int, int] | None]
# A place in the order of requests: a start, and a row's number.
Position = tuple[int, int]


class RequestRow(msgspec.Struct, frozen=True, array_like=True, gc=False):
    """`user` and `docs` are tokens. `summary` is the caller's own, and is not searched.

    So is `profile`, but equal ones are stored once, and their requests can be counted.
    """

    trace_id: str
    span_id: str
    start_ns: int
    verdict: Verdict
    service: str = ""
    user: str = ""
    docs: tuple[str, ...] = ()
    rules: tuple[str, ...] = ()
    leak_stages: tuple[str, ...] = ()
    summary: bytes = b""
    profile: bytes = b""
    others: tuple[str, ...] = ()  # tokens of its audience, claimed groups and secrets, on which its verdict rests too
    tenant: str = ""
    incident: str = ""
    leaks: tuple[tuple[str, str], ...] = ()  # each leaked document, with each stage that it reached
    reached: bytes | None = None  # for each of `docs`, a code for its access and farthest stage; None in older rows
    also_seen: tuple[AlsoSeen, ...] | None = ()  # by an audience, or by content; None if there is too much to keep
    tenants: tuple[str, ...] = ()  # in place of `tenant`, if it claims none and its user has several
    crc: bytes = b""  # set only on disk, where it ends the row and covers the bytes before it


class ProfileCount(msgspec.Struct, frozen=True, gc=False):
    """With the starts of the oldest and the newest of its requests."""

    profile: bytes
    requests: int
    first_ns: int
    last_ns: int


_DECODER = msgspec.msgpack.Decoder(RequestRow)


class VerdictIndex:
    """Lives in a store, or alone in any file. Safe to share between threads."""

    def __init__(self, file: str | os.PathLike[str], read_only: bool = False) -> None:
        self._database = Database(Path(file), read_only=read_only)
        self.coverage = coverage.CoverageIndex(self._database)
        try:
            with self._database.reading() if read_only else self._database.writing() as connection:
                self._version = connection.execute("PRAGMA user_version").fetchone()[0]
                if self._version > _VERSION:
                    raise InputError(file, "", newer_format("verdict index", self._version, _VERSION))
                for statement in () if self._version or read_only else _SCHEMA:
                    connection.execute(statement)
                for statement in () if read_only else _ADDITIONS:
                    connection.execute(statement)
                if not read_only:
                    keep_checksums(connection, _SUMMED)
                if not self._version and not read_only:
                    connection.execute("INSERT INTO marks VALUES (?, 1)", (_FILLED,))
        except BaseException:
            self._database.close()
            raise

    @classmethod
    def open_existing(cls, file: Path) -> Self | None:
        """For reading. None if there is no index, or none yet."""
        index = cls(file, read_only=True) if file.exists() else None
        if index and not index._version:
            index.close()
            return None
        return index

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._database.close()

    def size_bytes(self) -> int:
        return self._database.size_bytes()

    def purge(self) -> bool:
        with self._database.writing() as connection:
            connection.execute(f"DELETE FROM postings WHERE {_IS_LEFT_BEHIND}")
        return self._database.purge()

    def check_whole(self) -> None:
        """Reads everything. Rows of earlier releases have no checksum, and may have fewer postings."""
        self._database.check_whole(_SUMMED)
        with self._database.checking() as connection:
            if not has_table(connection, "requests"):
                return
            if not connection.execute("PRAGMA user_version").fetchone()[0]:
                raise AlteredError("it names no version")
            profile = cache(lambda term: self._profile(connection, term))
            unchecked, balance = set(), 0
            for stored in connection.execute("SELECT id, trace, start_ns, verdict, content FROM requests"):
                row = self._decode(connection, stored[-1], profile)
                if stored[:-1] != _request(stored[0], row)[:-1]:
                    raise AlteredError("a request is filed in the wrong place")
                if _DECODER.decode(stored[-1]).crc:
                    balance += sum(map(hash, _postings([(stored[0], row)])))
                else:
                    unchecked.add(stored[0])
            postings = connection.execute(
                f"SELECT term, start_ns, id, verdict FROM postings WHERE NOT {_IS_LEFT_BEHIND}"
            )
            if balance != sum(hash(each) for each in postings if each[2] not in unchecked):
                raise AlteredError("its index does not match its requests")

    def traces_holding(self, tokens: Iterable[str]) -> set[str]:
        """Reads every row, since not every place of a token is indexed."""
        query = """SELECT content FROM requests WHERE instr(content, ?1) OR id IN (
            SELECT id FROM postings WHERE term IN (SELECT term FROM profiles WHERE instr(content, ?1)))"""
        with self._database.reading() as connection:
            rows = (content for token in tokens for (content,) in connection.execute(query, (token.encode(),)))
            return {self._decode(connection, content).trace_id for content in rows}

    def replace(self, rows: Iterable[RequestRow], trace_ids: Iterable[str] = ()) -> None:
        """Drops all earlier rows of these rows' traces and of `trace_ids`: a late span can regroup requests."""
        rows = list(rows)
        with self._database.writing() as connection:
            old = self._of_traces(connection, {*trace_ids, *(row.trace_id for row in rows)})
            _for_all(connection, "DELETE FROM requests WHERE id IN (VALUES {})", [(number,) for number, _ in old])
            _for_all(connection, _DELETE_POSTINGS, [posting[:3] for posting in _postings(old)])
            first = connection.execute("SELECT coalesce(max(id), 0) + 1 FROM requests").fetchone()[0]
            new = list(enumerate(rows, first))
            _for_all(connection, "INSERT INTO requests VALUES {}", list(itertools.starmap(_request, new)))
            _for_all(connection, "INSERT OR REPLACE INTO postings VALUES {}", _postings(new))
            connection.executemany(
                "INSERT OR IGNORE INTO profiles VALUES (?, ?)",
                [(_profile_term(profile), profile) for profile in {row.profile for row in rows} if profile],
            )
            connection.executemany(
                "DELETE FROM profiles WHERE term = ?1 AND NOT EXISTS (SELECT 1 FROM postings WHERE term = ?1)",
                [(_profile_term(profile),) for profile in {row.profile for _, row in old}],
            )

    def of_traces(self, trace_ids: Iterable[str]) -> list[RequestRow]:
        with self._database.reading() as connection:
            return [row for _, row in self._of_traces(connection, dict.fromkeys(trace_ids))]

    def unfilled(self, page: int) -> Iterator[list[str]]:
        """Pages of the traces whose rows lack `tenant`, `incident` and `leaks`, failures first. Replace each page."""
        if self.marks().get(_FILLED):
            return
        query = f"""SELECT start_ns, id, iif({_IS_UNFILLED}, content, NULL) FROM requests
            WHERE verdict = ? AND (start_ns, id) < (?, ?) ORDER BY start_ns DESC, id DESC LIMIT ?"""
        for verdict in sorted(_CODES, key=lambda each: each is not Verdict.FAIL):
            place = [clamp(2**63)] * 2
            while True:
                with self._database.reading() as connection:
                    found = connection.execute(query, (_CODES[verdict], *place, page)).fetchall()
                if not found:
                    break
                place = found[-1][:2]
                yield list({self._checked(content).trace_id: None for *_, content in found if content})
        self.mark({_FILLED: 1})

    def traces_starting_with(self, digits: str, limit: int) -> set[str]:
        """Reads every row, since the index holds only a hash of the id."""
        found: set[str] = set()
        with self._database.reading() as connection:
            holding = connection.execute("SELECT content FROM requests WHERE instr(content, ?)", (digits.encode(),))
            for (content,) in holding:
                if (trace_id := self._decode(connection, content).trace_id).startswith(digits):
                    found.add(trace_id)
                if len(found) == limit:
                    break
        return found

    def holds(self, kind: str, token: str) -> bool:
        """Whether any request has this user, doc or tenant."""
        terms = (_hash(kind, token), _hash(f"seen {kind}", token))
        with self._database.reading() as connection:
            return bool(connection.execute("SELECT 1 FROM postings WHERE term IN (?, ?) LIMIT 1", terms).fetchone())

    def tokens_starting_with(self, kind: str, digits: str) -> set[str]:
        """Reads every row, since the index holds only a hash of a token."""
        query = "SELECT DISTINCT substr(content, instr(content, ?1), 32) FROM requests WHERE instr(content, ?1)"
        with self._database.reading() as connection:
            found = [each.decode("latin-1") for (each,) in connection.execute(query, (digits.encode(),))]
        return {token for token in found if self.holds(kind, token)}

    def exposing(self, kind: str, tokens: Collection[str], query: Query) -> Iterator[RequestRow]:
        """The matching requests in which one of these users may have seen something, or these docs been seen."""
        terms = [_hash(each, token) for token in tokens for each in (kind, f"seen {kind}")] + [_hash("seen", _WIDE)]
        with self._database.reading() as connection:
            matching, values = _matching(query, [terms, *_terms_rarest_first(connection, query)], distinct=False)
            rows = f"SELECT content FROM requests WHERE id IN (SELECT id FROM ({matching}))"
            profile = cache(lambda term: self._profile(connection, term))
            for (content,) in connection.execute(rows, values):
                yield self._decode(connection, content, profile)

    def has_rows_without_sightings(self) -> bool:
        """A row that is written again gets the highest number, so the oldest tells."""
        with self._database.reading() as connection:
            found = connection.execute("SELECT content FROM requests ORDER BY id")
            rows = (self._decode(connection, content) for (content,) in found)
            return next((row.reached is None for row in rows if row.profile), False)

    def traces_of_period(self, since_ns: int, until_ns: int, tokens: Collection[str] | None = None) -> list[str]:
        """With `tokens`, only those whose user, documents or `others` are among them."""
        period, ends = "start_ns >= ? AND start_ns < ?", (clamp(since_ns), clamp(until_ns))
        with self._database.reading() as connection:
            if tokens is None:
                found = connection.execute(f"SELECT content FROM requests WHERE {period}", ends)
                return list({self._checked(content).trace_id: None for (content,) in found})
            query = f"SELECT content FROM requests WHERE id IN (SELECT id FROM postings WHERE term = ? AND {period})"
            terms = (_hash(kind, token) for token in tokens for kind in ("user", "doc", "other"))
            rows = (content for term in terms for (content,) in connection.execute(query, (term, *ends)))
            return list({self._checked(content).trace_id: None for content in rows})

    def find(self, query: Query, limit: int = 50, offset: int = 0) -> list[RequestRow]:
        """Newest first."""
        return [row for _, row in self.page(query, limit, offset)]

    def page(
        self, query: Query, limit: int, offset: int = 0, beyond: Position | None = None, newer: bool = False
    ) -> list[tuple[Position, RequestRow]]:
        """Newest first: the requests next to `beyond` on its older side, or else on its `newer` one."""
        if beyond and newer:
            query = replace(query, since_ns=max(query.since_ns or 0, beyond[0]))
        elif beyond and (query.until_ns is None or query.until_ns > beyond[0]):
            query = replace(query, until_ns=beyond[0] + 1)
        side, order = (">", "start_ns, id") if newer else ("<", "start_ns DESC, id DESC")
        where = f"WHERE (start_ns, id) {side} (?, ?)" if beyond else ""
        with self._database.reading() as connection:
            matching, values = _matching(query, _terms_rarest_first(connection, query))
            page = f"SELECT id FROM ({matching}) {where} ORDER BY {order} LIMIT ? OFFSET ?"
            found = connection.execute(
                f"SELECT start_ns, id, content FROM requests WHERE id IN ({page}) ORDER BY start_ns DESC, id DESC",
                (*values, *map(clamp, (*(beyond or ()), limit, offset))),
            )
            return [((start, number), self._decode(connection, content)) for start, number, content in found]

    def all_profiles(self) -> list[bytes]:
        with self._database.reading() as connection:
            return [content for (content,) in connection.execute("SELECT content FROM profiles")]

    def counts(self, query: Query) -> dict[Verdict, int]:
        """How many requests match, for each verdict that any has."""
        with self._database.reading() as connection:
            return _counts(connection, query, _terms_rarest_first(connection, query))

    def timeline(self, query: Query, edges_ns: Sequence[int]) -> list[dict[Verdict, int]]:
        """The counts from each edge up to the next."""
        since, until = query.since_ns or 0, query.until_ns
        periods = [
            replace(query, since_ns=max(start, since), until_ns=end if until is None else min(end, until))
            for start, end in itertools.pairwise(edges_ns)
        ]
        with self._database.reading() as connection:
            terms = _terms_rarest_first(connection, query)
            return [_counts(connection, period, terms) for period in periods]

    def profiles(
        self, since_ns: int | None, until_ns: int | None, tenants: tuple[str, ...] = ()
    ) -> tuple[list[ProfileCount], dict[Verdict, int]]:
        """The profiles of a period and, of the same moment, its counts. Those include rows without a profile."""
        if tenants:
            return self._profiles_matching(Query(since_ns, until_ns, tenants=tenants))
        period = "FROM postings WHERE term = profiles.term AND start_ns >= ?1 AND start_ns <= ?2"
        columns = ", ".join(f"(SELECT {value} {period})" for value in ("count(*)", "min(start_ns)", "max(start_ns)"))
        ends = (clamp(since_ns or 0), clamp(2**63) if until_ns is None else clamp(until_ns) - 1)
        with self._database.reading() as connection:
            found = connection.execute(f"SELECT content, {columns} FROM profiles", ends)
            return [ProfileCount(*each) for each in found if each[1]], _counts(
                connection, Query(since_ns, until_ns), []
            )

    @property
    def judged_from_ns(self) -> int | None:
        """Kept for the writer: it has judged, or will judge, whatever was received from this time on."""
        return self.marks().get("judged")

    @judged_from_ns.setter
    def judged_from_ns(self, time_ns: int | None) -> None:
        self.mark({"judged": time_ns})

    def marks(self) -> dict[str, int | None]:
        """Numbers that the writer keeps for itself."""
        with self._database.reading() as connection:
            return dict(connection.execute("SELECT name, value FROM marks"))

    def mark(self, values: Mapping[str, int | None]) -> None:
        with self._database.writing() as connection:
            connection.executemany("INSERT OR REPLACE INTO marks VALUES (?, ?)", values.items())

    def time_range(self) -> tuple[int, int] | None:
        """The starts of the oldest and the newest request."""
        with self._database.reading() as connection:
            query = "SELECT (SELECT min(start_ns) FROM requests), (SELECT max(start_ns) FROM requests)"
            first, last = connection.execute(query).fetchone()
        return None if first is None else (first, last)

    def _profiles_matching(self, query: Query) -> tuple[list[ProfileCount], dict[Verdict, int]]:
        found = []
        with self._database.reading() as connection:
            for (content,) in connection.execute("SELECT content FROM profiles").fetchall():
                narrowed = replace(query, profiles=(content,))
                matching, values = _matching(narrowed, _terms_rarest_first(connection, narrowed))
                sums = f"SELECT count(*), min(start_ns), max(start_ns) FROM ({matching})"
                found.append(ProfileCount(content, *connection.execute(sums, values).fetchone()))
            counts = _counts(connection, query, _terms_rarest_first(connection, query))
        return [each for each in found if each.requests], counts

    def _of_traces(self, connection: sqlite3.Connection, trace_ids: Collection[str]) -> list[tuple[int, RequestRow]]:
        """In the order of `trace_ids`."""
        # As one value, since every row that is fetched hands the interpreter to another thread.
        query = """SELECT json_group_array(json_array(id, hex(content))) FROM requests
            WHERE trace IN (SELECT value FROM json_each(?))"""
        profile = cache(lambda term: self._profile(connection, term))
        found: dict[str, list[tuple[int, RequestRow]]] = {trace_id: [] for trace_id in trace_ids}
        hashes = list({_hash("trace", trace_id) for trace_id in trace_ids})
        for first in range(0, len(hashes), _TRACES_AT_ONCE):
            (stored,) = connection.execute(query, (str(hashes[first : first + _TRACES_AT_ONCE]),)).fetchone()
            for number, content in sorted(msgspec.json.decode(stored)):
                row = self._decode(connection, bytes.fromhex(content), profile)
                found.get(row.trace_id, []).append((number, row))
        return list(itertools.chain.from_iterable(found.values()))

    def _profile(self, connection: sqlite3.Connection, term: bytes) -> bytes:
        (profile,) = connection.execute("SELECT content FROM profiles WHERE term = ?", (int(term),)).fetchone()
        return bytes(profile)

    def _decode(
        self, connection: sqlite3.Connection, content: bytes, remembered: Callable[[bytes], bytes] | None = None
    ) -> RequestRow:
        row = self._checked(content)
        look_up = remembered or partial(self._profile, connection)
        try:
            profile = row.profile and look_up(row.profile)
        except (TypeError, ValueError):
            raise DamageError(self._database.file, "", "is damaged") from None
        return msgspec.structs.replace(row, profile=profile, crc=b"")

    def _checked(self, content: bytes) -> RequestRow:
        with suppress(msgspec.DecodeError, TypeError, ValueError):
            row = _DECODER.decode(content)
            if not row.crc or row.crc == _crc(content[:-_CRC_BYTES]):
                return row
        raise DamageError(self._database.file, "", "is damaged")


def _for_all(connection: sqlite3.Connection, statement: str, rows: Sequence[tuple[object, ...]]) -> None:
    """Many rows to a statement. `executemany` would wait for the interpreter after each, while spans are coming in."""
    done = 0
    for size in _ROWS_AT_ONCE:
        while len(rows) - done >= size:
            values = ", ".join([f"({_placeholders(rows[0])})"] * size)
            connection.execute(statement.format(values), list(itertools.chain.from_iterable(rows[done : done + size])))
            done += size


def _hash(kind: str, value: str) -> int:
    digest = hashlib.blake2b(f"{kind}\0{value}".encode("utf-8", "surrogatepass"), digest_size=8).digest()
    return int.from_bytes(digest, "big", signed=True)


@lru_cache(maxsize=4096)
def _profile_term(profile: bytes) -> int:
    return _hash("profile", profile.hex())


def _request(number: int, row: RequestRow) -> tuple[int, int, int, int, bytes]:
    profile = row.profile and b"%d" % _profile_term(row.profile)
    content = msgspec.msgpack.encode(msgspec.structs.replace(row, profile=profile, crc=bytes(_CRC_BYTES)))[:-_CRC_BYTES]
    return number, _hash("trace", row.trace_id), clamp(row.start_ns), _CODES[row.verdict], content + _crc(content)


def _crc(content: bytes) -> bytes:
    return zlib.crc32(content).to_bytes(_CRC_BYTES)


def _postings(rows: list[tuple[int, RequestRow]]) -> list[tuple[int, int, int, int]]:
    """Sorted, so that the B-tree is walked once."""
    postings, term = [], cache(_hash)
    for number, row in rows:
        terms = {term("doc", doc) for doc in row.docs if doc}
        terms.update([term(kind, value) for kind, value in _other_terms(row) if value])
        if row.profile:
            terms.add(_profile_term(row.profile))
        start_ns, code = clamp(row.start_ns), _CODES[row.verdict]
        postings += [(each, start_ns, number, code) for each in terms]
    return sorted(postings, key=itemgetter(0))


def _other_terms(row: RequestRow) -> list[tuple[str, str]]:
    has_tenant = row.tenant or row.tenants or row.verdict is Verdict.PASS
    terms = [("user", row.user), ("tenant", row.tenant if has_tenant else NO_TENANT), ("incident", row.incident)]
    for kind, values in (
        ("tenant", row.tenants),
        ("rule", row.rules),
        ("stage", row.leak_stages),
        ("other", row.others),
    ):
        if values:
            terms += [(kind, value) for value in values]
    if row.leaks or row.leak_stages:
        # If a row does not say which document leaked, any may have.
        terms += [("leak", " ".join(each)) for each in row.leaks or itertools.product(row.docs, row.leak_stages)]
    if row.also_seen is None:
        terms.append(("seen", _WIDE))
    for user, doc, *_ in row.also_seen or ():
        terms += ("seen user", user), ("seen doc", doc)
    return terms


def _has_unfilled(connection: sqlite3.Connection, query: Query, failing: bool = False, term: int | None = None) -> bool:
    """Among the rows of the query's period, or only those that fail or have a term."""
    has_marks = has_table(connection, "marks")
    if has_marks and connection.execute("SELECT 1 FROM marks WHERE name = ?", (_FILLED,)).fetchone():
        return False
    among = Query(query.since_ns, query.until_ns, verdict=Verdict.FAIL if failing else query.verdict)
    matching, values = _matching(among, [] if term is None else [[term]])
    probe = f"SELECT 1 FROM ({matching}) CROSS JOIN requests USING (id) WHERE {_IS_UNFILLED} LIMIT 1"
    return connection.execute(probe, values).fetchone() is not None


def _terms_rarest_first(connection: sqlite3.Connection, query: Query) -> list[list[int]]:
    """A list of alternatives for each filter."""
    filters = {"user": query.users, "doc": query.docs, "rule": (query.rule,), "stage": (query.leak_stage,)}
    filters |= {"tenant": query.tenants, "incident": (query.incident,)}
    if (query.tenants or query.incident) and _has_unfilled(connection, query, failing=not query.tenants):
        raise RagtraceError(
            "requests that an earlier release judged cannot be filtered by tenant or incident yet. "
            "`ragtrace serve --manifest` indexes them in the background."
        )
    # That document must be the one that got so far. An unfilled row does not say which did, and must not be missed.
    if query.docs and query.leak_stage and not _has_unfilled(connection, query, term=_hash("stage", query.leak_stage)):
        filters |= {"doc": (), "stage": (), "leak": tuple(f"{doc} {query.leak_stage}" for doc in query.docs)}
    hashed = ([_hash(kind, value) for value in values if value is not None] for kind, values in filters.items())
    terms = [sorted(set(alternatives)) for alternatives in hashed if alternatives]
    terms += [sorted(map(_profile_term, query.profiles))] if query.profiles else []

    def frequency(alternatives: list[int]) -> Any:
        sample = f"SELECT 1 FROM postings WHERE term IN ({_placeholders(alternatives)}) LIMIT {_ENOUGH_TO_COMPARE}"
        return connection.execute(f"SELECT count(*) FROM ({sample})", alternatives).fetchone()[0]

    return sorted(terms, key=frequency) if len(terms) > 1 else terms


def _matching(query: Query, terms: list[list[int]], distinct: bool = True) -> tuple[str, list[int]]:
    """SQL for the id, start and verdict of each matching request. The first term drives it; the others are probed."""
    conditions, values = ["start_ns >= ?"], [clamp(query.since_ns or 0)]
    if query.until_ns is not None:
        conditions.append("start_ns < ?")
        values.append(clamp(query.until_ns))
    if query.verdict is not None:
        conditions.append("verdict = ?")
        values.append(_CODES[query.verdict])
    for place, alternatives in enumerate(terms):
        condition = f"term IN ({_placeholders(alternatives)})"
        probe = f"EXISTS (SELECT 1 FROM postings WHERE {condition} AND start_ns = driver.start_ns AND id = driver.id)"
        conditions.append(probe if place else condition)
        values += alternatives
    if query.profiles and _profile_term(query.profiles[0]) in terms[0]:
        distinct = False  # A request has one profile.
    select = "SELECT DISTINCT" if distinct and terms and len(terms[0]) > 1 else "SELECT"
    table = "postings" if terms else "requests"
    return f"{select} id, start_ns, verdict FROM {table} AS driver WHERE {' AND '.join(conditions)}", values


def _counts(connection: sqlite3.Connection, query: Query, terms: list[list[int]]) -> dict[Verdict, int]:
    verdicts = [query.verdict] if query.verdict else list(_CODES)
    # Neither way groups, which would sort a million rows.
    if terms:
        matching, values = _matching(query, terms)
        columns = ", ".join(f"count(*) FILTER (WHERE verdict = {_CODES[verdict]})" for verdict in verdicts)
        counts = connection.execute(f"SELECT {columns} FROM ({matching})", values).fetchone()
    else:
        each = (_matching(replace(query, verdict=verdict), terms) for verdict in verdicts)
        counts = [connection.execute(f"SELECT count(*) FROM ({sql})", values).fetchone()[0] for sql, values in each]
    return {verdict: count for verdict, count in zip(verdicts, counts, strict=True) if count}


def _placeholders(values: Sequence[object]) -> str:
    return ", ".join("?" * len(values))
