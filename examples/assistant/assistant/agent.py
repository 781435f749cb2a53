"""Answers one question. Each way by which a document can reach the model is recorded as a step of the request."""

from collections.abc import AsyncIterator
from dataclasses import dataclass

from assistant import models
from assistant.database import Chunk, Session, Turn, User
from ragtrace.sdk import Request

_MAX_TOOL_CALLS = 4
_PASSAGES = 2
_ANSWERS_KEPT = 1000
_INSTRUCTIONS = "Answer from what the tools return, and from nothing else."


@dataclass(frozen=True)
class Question:
    """`links` are the hashes of the sharing links that the user presented. A follow-up names its conversation."""

    user: User
    links: list[str]
    text: str
    follows: str | None


_cache: dict[tuple[str, ...], Turn] = {}


class Agent:
    def __init__(self, request: Request, question: Question) -> None:
        self._request = request
        self._question = question
        self._cache_key = (question.user.id, *question.links, question.text)
        self._cached: Turn | None = None
        self._messages: list[models.Message] = [{"role": "system", "content": _INSTRUCTIONS}]
        self.sources: list[str] = []
        self.text = ""

    async def research(self, session: Session) -> None:
        """Gathers all that the answer needs. After it, no database connection is held while the answer streams."""
        with self._request.acl_check() as check:
            await session.act_as(self._question.user, self._question.links)
            check.allow()
        if await self._look_in_cache(session):
            return
        if self._question.follows:
            await self._recall(session, self._question.follows)
        self._messages.append({"role": "user", "content": self._question.text})
        tools = {"search": self._search, "fetch": self._fetch}
        for _ in range(_MAX_TOOL_CALLS):
            if (call := await self._next_call()) is None:
                break
            chunks = await tools[call.tool](session, call.argument)
            self._add_sources([chunk.doc_id for chunk in chunks])
            self._messages.append({"role": "assistant", "content": f"{call.tool}: {call.argument}"})
            self._messages.append({"role": "tool", "content": "\n\n".join(chunk.text for chunk in chunks)})

    async def answer(self) -> AsyncIterator[str]:
        with self._request.answer(context=self.sources, prompt=self._messages) as answer:
            pieces = _whole(self._cached.answer) if self._cached else models.write_answer(self._messages)
            async for piece in answer.stream(pieces):
                self.text += piece
                yield piece
            answer.said(cited=self.sources, refused=not self.sources)
        self._keep_in_cache()

    @property
    def turn(self) -> Turn:
        return Turn(self._question.text, self.text, self.sources)

    async def _look_in_cache(self, session: Session) -> bool:
        cached = None if self._question.follows else _cache.get(self._cache_key)
        # The user may have lost access since the answer was written.
        if cached is None or not await session.may_read(cached.sources):
            return False
        with self._request.retrieval(origin="cache") as retrieval:
            retrieval.found(cached.sources)
        self._cached = cached
        self._add_sources(cached.sources)
        return True

    def _keep_in_cache(self) -> None:
        # A follow-up depends on its conversation, and a question with no answer may get one by the next grant.
        if self.sources and not self._question.follows:
            _cache[self._cache_key] = self.turn
            if len(_cache) > _ANSWERS_KEPT:
                del _cache[next(iter(_cache))]

    async def _recall(self, session: Session, conversation: str) -> None:
        with self._request.retrieval(origin="history") as retrieval:
            turns = await session.turns(conversation)
            retrieval.found([doc_id for turn in turns for doc_id in turn.sources])
        for turn in turns:
            self._add_sources(turn.sources)
            self._messages.append({"role": "user", "content": turn.question})
            self._messages.append({"role": "assistant", "content": turn.answer})

    async def _next_call(self) -> models.ToolCall | None:
        # Every call of the model is an answer step, since its prompt holds documents.
        with self._request.answer(context=self.sources, prompt=self._messages) as answer:
            call = await models.next_call(self._messages)
            answer.said(call.argument if call else "")
        return call

    async def _search(self, session: Session, text: str) -> list[Chunk]:
        with self._request.retrieval() as retrieval:
            candidates = await session.search(text)
            retrieval.found(candidates)
        with self._request.rerank(candidates):
            ranked = sorted(candidates, key=lambda chunk: -models.relevance(text, chunk.text))
        return ranked[:_PASSAGES]

    async def _fetch(self, session: Session, doc_id: str) -> list[Chunk]:
        with self._request.retrieval(origin="tool") as retrieval:
            chunks = await session.fetch(doc_id)
            retrieval.found(chunks)
        return chunks

    def _add_sources(self, doc_ids: list[str]) -> None:
        self.sources = list(dict.fromkeys([*self.sources, *doc_ids]))


async def _whole(text: str) -> AsyncIterator[str]:
    yield text
