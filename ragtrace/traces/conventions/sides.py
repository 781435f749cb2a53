"""What went into a span and what came out, told by the words in the names of its attributes and events."""

import re
from functools import lru_cache
from typing import Any, NamedTuple

from ragtrace.contract import attributes as attr
from ragtrace.traces.span import Attributes, Span

_INPUT, _OUTPUT = 0, 1
# The first line that has one of a name's words decides: `llm.output_messages` is output, `ai.prompt.messages` input.
_SIDES = (
    (_OUTPUT, {"output", "result", "response", "completion", "choice", "answer"}),
    (_INPUT, {"input", "prompt", "arg", "argument", "query", "question", "instruction", "request", "message", "event"}),
    (_OUTPUT, {"document", "record", "context"}),
)
# A name must end in one of these, which `ai.response.finishReason` does not.
_LAST_WORDS = {"value", "data", "text", "content", "body", "object", "variable", "call"}.union(
    *(words for _, words in _SIDES)
)
# Metadata, such as `langsmith.metadata.LANGSMITH_HIDE_INPUTS`, is copied to every span and went into no call.
_NO_TEXT = {"usage", "token", "schema", "error", "exception", "metadata"}
_WORDS = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_INDEXED = re.compile(r"\.(?=[0-9]{1,9}(?:\.|$))")
_MOST_PARTS = 20
_LONGEST_NAME = 200


class Sides(NamedTuple):
    """Each by the attribute's name. What was flattened under an index, as `messages.0.role`, is nested again."""

    input: Attributes
    output: Attributes


def sides_of(span: Span) -> Sides:
    sides = Sides({}, {})
    _add(span.attributes, sides)
    for number, event in enumerate(span.events):
        if (side := _side(event.name)) is not None:
            fields = {name.removeprefix(f"{event.name}."): value for name, value in event.attributes.items()}
            _put(sides[side], [event.name, f"event {number}"], fields)
        else:
            _add(event.attributes, sides, f"event {number}")
    return sides


@lru_cache(4096)
def words_of(name: str) -> tuple[str, ...]:
    """In the singular."""
    return tuple(word.lower().removesuffix("s") for word in _WORDS.findall(name[:_LONGEST_NAME]))


def _add(attributes: Attributes, sides: Sides, *place: str) -> None:
    for name, value in attributes.items():
        if isinstance(value, (str, list, dict)):
            side, head, rest = _remembered_path(name) if len(name) <= _LONGEST_NAME else _path(name)
            if side is not None:
                _put(sides[side], [head, *place, *rest], value)


def _path(name: str) -> tuple[int | None, str, list[str]]:
    """An attribute's side, its name up to the first index, and the parts from there on."""
    head, *rest = _INDEXED.split(name, 1)
    return None if name.startswith(attr.PREFIX) else _side(head), head, rest[0].split(".", _MOST_PARTS) if rest else []


_remembered_path = lru_cache(4096)(_path)


def _put(tree: Attributes, path: list[str], value: Any) -> None:
    for part in path[:-1]:
        if type(tree.get(part)) is not _Branch:
            tree[part] = _Branch({"": tree[part]} if part in tree else {})
        tree = tree[part]
    if type(branch := tree.get(path[-1])) is _Branch:
        branch[""] = value
    else:
        tree[path[-1]] = value


class _Branch(dict[str, Any]):
    """Made here, unlike a span's own values, which must not be changed."""


def _side(name: str) -> int | None:
    words = words_of(name)
    if not words or words[-1] not in _LAST_WORDS or not _NO_TEXT.isdisjoint(words):
        return None
    return next((side for side, telling in _SIDES if not telling.isdisjoint(words)), None)
