"""The queries. None of them names the user in a filter: the row-level security in schema.sql does that."""

import hashlib
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from typing import Any

from psycopg import AsyncConnection
from psycopg_pool import AsyncConnectionPool

from assistant.models import embed

_CANDIDATES = 8
_MAX_DISTANCE = 0.93
_TURNS_REMEMBERED = 5


@dataclass(frozen=True)
class User:
    id: str
    tenant: str
    is_service: bool


@dataclass(frozen=True)
class Chunk:
    """ragtrace reads `doc_id` and `text` from any object that has them."""

    doc_id: str
    text: str


@dataclass(frozen=True)
class Turn:
    """`sources` are all the documents that the answer may draw on, also through earlier turns."""

    question: str
    answer: str
    sources: list[str]


def hashed(secret: str) -> str:
    return hashlib.sha256(secret.encode()).hexdigest()


class Session:
    def __init__(self, connection: AsyncConnection) -> None:
        self._connection = connection

    async def _rows(self, query: str, *values: Any) -> list[Any]:
        return await (await self._connection.execute(query, values)).fetchall()

    async def user_with_key(self, api_key: str) -> User | None:
        query = "select id, tenant, is_service from users where api_key_hash = %s and active"
        return next((User(*row) for row in await self._rows(query, hashed(api_key))), None)

    async def colleague(self, user: User, name: str) -> User | None:
        query = "select id, tenant, is_service from users where id = %s and tenant = %s and active and not is_service"
        return next((User(*row) for row in await self._rows(query, name, user.tenant)), None)

    async def act_as(self, user: User, links: list[str]) -> None:
        """Until the transaction ends, so that the next user of this connection inherits nothing."""
        query = "select set_config('app.user', %s, true), set_config('app.links', %s, true)"
        await self._rows(query, user.id, ",".join(links))

    async def search(self, text: str) -> list[Chunk]:
        query = """
            select document_id, text from chunks, cast(%s as vector) as wanted
            where embedding <=> wanted < %s order by embedding <=> wanted limit %s
        """
        return [Chunk(*row) for row in await self._rows(query, embed(text), _MAX_DISTANCE, _CANDIDATES)]

    async def fetch(self, doc_id: str) -> list[Chunk]:
        query = "select id, body from documents where id = %s and body is not null"
        return [Chunk(*row) for row in await self._rows(query, doc_id)]

    async def may_read(self, doc_ids: list[str]) -> bool:
        return len(await self._rows("select id from documents where id = any(%s)", doc_ids)) == len(set(doc_ids))

    async def questions(self, conversation: str) -> list[str]:
        query = "select question from turns where conversation = %s"
        return [question for (question,) in await self._rows(query, conversation)]

    async def turns(self, conversation: str) -> list[Turn]:
        """Earlier answers quote documents, so a turn is left out once the user may not read one of its sources."""
        query = """
            select question, answer, sources from turns
            where conversation = %s and sources <@ array(select id from documents) order by id desc limit %s
        """
        return [Turn(*row) for row in reversed(await self._rows(query, conversation, _TURNS_REMEMBERED))]

    async def add_turn(self, user: User, conversation: str, turn: Turn) -> None:
        query = "insert into turns (user_id, conversation, question, answer, sources) values (%s, %s, %s, %s, %s)"
        await self._connection.execute(query, (user.id, conversation, turn.question, turn.answer, turn.sources))


class Database:
    def __init__(self, url: str) -> None:
        self.pool = AsyncConnectionPool(url, open=False)

    @asynccontextmanager
    async def session(self) -> AsyncIterator[Session]:
        """One transaction, which sees the permissions as they are at its first query.

        ragtrace judges a request by the permissions at its start, so an agent's later searches should see those too.
        """
        async with self.pool.connection() as connection:
            await connection.execute("set transaction isolation level repeatable read")
            yield Session(connection)
