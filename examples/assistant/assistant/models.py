"""Stand-ins for an embedding model, a reranker and a chat model, so that the example needs no API key.

They go by shared words. Put real ones here: nothing else depends on how they work.
"""

import asyncio
import random
import re
from collections.abc import AsyncIterator
from typing import NamedTuple

Message = dict[str, str]

_DIMENSIONS = 4096
_SECONDS_A_WORD = 0.005
_DOCUMENT_ID = re.compile(r"\b[a-z]+/[a-z0-9-]+")
_COMMON = {"about", "does", "have", "many", "much", "that", "what", "when", "where", "which", "with"}


class ToolCall(NamedTuple):
    tool: str
    argument: str


def _words(text: str) -> set[str]:
    return set(re.findall(r"\w{4,}", text.lower())) - _COMMON


def embed(text: str) -> str:
    """A vector, written as pgvector reads it. Each word sets several places, so that two words seldom look alike."""
    places = {place for word in _words(text) for place in random.Random(word).sample(range(_DIMENSIONS), 6)}
    return str([int(place in places) for place in range(_DIMENSIONS)])


def relevance(question: str, text: str) -> int:
    return len(_words(question) & _words(text))


def _this_turn(messages: list[Message]) -> list[Message]:
    return messages[max(place for place, message in enumerate(messages) if message["role"] == "user") :]


async def next_call(messages: list[Message]) -> ToolCall | None:
    """Searches once, and then fetches each document that the question or a result names. None: ready to answer."""
    turn = _this_turn(messages)
    named = [name for message in turn for name in _DOCUMENT_ID.findall(message["content"])]
    wanted = [ToolCall("search", turn[0]["content"]), *(ToolCall("fetch", name) for name in named)]
    made = {message["content"] for message in turn if message["role"] == "assistant"}
    return next((call for call in wanted if f"{call.tool}: {call.argument}" not in made), None)


async def write_answer(messages: list[Message]) -> AsyncIterator[str]:
    """Quotes what the tools found, a word at a time."""
    results = [message["content"] for message in _this_turn(messages) if message["role"] == "tool"]
    passages = dict.fromkeys(passage for result in results for passage in result.split("\n\n") if passage)
    for word in re.findall(r"\S+\s*", " ".join(passages) or "I found nothing on that."):
        await asyncio.sleep(_SECONDS_A_WORD)
        yield word
