"""Maps our field names to a target's own, and gathers all that its reply holds."""

import inspect
import json
import math
import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from copy import deepcopy
from dataclasses import replace
from decimal import Decimal
from numbers import Integral, Real
from typing import Any, Self

from ragtrace.contract.errors import RagtraceError
from ragtrace.contract.secrets import SecretScanner
from ragtrace.targets.base import Query, TargetAnswer, TargetError

_RANDOM_ID = re.compile(r"^(?=.*[a-f])[0-9a-f-]{16,}$", re.MULTILINE | re.IGNORECASE)
# A trace id or a UUID holds any shorter figure now and then.
_BEYOND_CHANCE = 6
_MOST_DIGITS = 40
# A secret is found across spacing, as it should be in streamed pieces of text, but two numbers are not one.
_APART = "\n|\n"

REQUEST_FIELDS = ("query", "user", "tenant", "groups", "sample_id")
HEADER = "header:"

REPLY_FIELDS = ("answer", "cited", "refused", "usage", "retrieved", "contexts")

# For each field that is a list: what it must be, and the keys under which an item that is an object has its value.
_LISTS = {
    "cited": ("a list of document ids", ("doc_id", "id")),
    "retrieved": ("a list of document ids", ("doc_id", "id")),
    "contexts": ("a list of texts", ("text", "page_content", "content")),
}
_STEP = re.compile(r"[^.\[\]?]+")
_OPTIONAL = "?"
_ABSENT = object()
_SEVERAL = (list, tuple, set, frozenset)


def contents_of(reply: object, without: str = "") -> str:
    """Every text, key and number at any depth, except for the text `without`."""
    texts: list[str] = []
    labels: list[str] = []
    # The values keep each part alive, so that its id is not used again.
    seen: dict[int, object] = {}
    waiting: list[tuple[object, object]] = [(None, reply)]
    while waiting:
        key, value = waiting.pop()
        if key is not None:
            labels.append(str(key))
        if isinstance(value, bytes | bytearray):
            value = value.decode(errors="replace")
        if isinstance(value, str):
            if value != without:
                texts.append(value)
        elif isinstance(value, Real | Decimal):
            if not isinstance(value, bool) and not str(key).endswith("_tokens"):
                labels += _spellings(value)
        elif id(value) not in seen:
            seen[id(value)] = value
            waiting += reversed(list(_parts(value)))
    return _APART.join(filter(None, ["\n\n".join(texts), *dict.fromkeys(labels)]))


def parse_json(text: str) -> tuple[object, list[object]]:
    """The body's value, and what that leaves out: the values of a repeated key, or all of a body that is not JSON."""
    unread: list[object] = []

    def members(pairs: list[tuple[str, object]]) -> dict[str, object]:
        last = dict(pairs)
        unread.extend(value for key, value in pairs if value is not last[key])
        return last

    try:
        return json.loads(text, parse_float=TypedNumber, object_pairs_hook=members), unread
    except (ValueError, RecursionError):
        return None, [text]


def json_or_text(typed: object) -> object:
    """Values as a user types them, at any depth: `true` and `0.2` are JSON, and `gpt-4o` is a text."""
    if isinstance(typed, dict):
        return {key: json_or_text(value) for key, value in typed.items()}
    if isinstance(typed, list):
        return list(map(json_or_text, typed))
    try:
        return json.loads(typed, parse_constant=str) if isinstance(typed, str) else typed
    except ValueError:
        return typed


def value_at(reply: object, path: str) -> Any:
    """None if the path leads nowhere."""
    found = _follow(reply, path)
    return None if found is _ABSENT else found


def without_random_ids(contents: str, scanner: SecretScanner) -> str:
    """Keeps only the ids that hold a secret too long to be there by chance."""

    def kept(match: re.Match[str]) -> str:
        return match[0] if any(end - start >= _BEYOND_CHANCE for start, end in scanner.spans(match[0])) else "|"

    return _RANDOM_ID.sub(kept, contents)


def _parts(value: object) -> Iterator[tuple[object, object]]:
    """A mapping's items, a collection's members, or an object's public attributes."""
    if isinstance(value, Mapping):
        yield from value.items()
    elif callable(export := getattr(type(value), "tolist", None) or getattr(type(value), "to_dict", None)):
        yield None, export(value)  # Arrays and data frames keep their values out of sight.
    elif isinstance(value, Collection):
        yield from ((None, item) for item in value)
    elif not (inspect.isroutine(value) or inspect.isclass(value) or inspect.ismodule(value)):
        slots = (name for name, _ in inspect.getmembers_static(type(value), inspect.ismemberdescriptor))
        for name in (*getattr(value, "__dict__", ()), *slots):
            if not name.startswith("_") or name == "__pydantic_extra__":
                yield None, getattr(value, name, None)


def _spellings(number: Real | Decimal) -> list[str]:
    """As it was sent, and as a document would write it: 1250.5 is also 1,250.50 and 1.250,50."""
    written = number.as_typed if isinstance(number, TypedNumber) else str(number)
    try:
        exact = Decimal(written)
    except ArithmeticError:
        return [written]
    if not exact.is_finite() or abs(exact.adjusted()) > _MOST_DIGITS:
        return [written]
    grouped = [f"{exact:,f}"]
    grouped += (text for places in (0, 1, 2) if Decimal((text := f"{exact:,.{places}f}").replace(",", "")) == exact)
    plain = [text.replace(",", "") for text in grouped]
    return [written, *grouped, *plain, *(text.translate(str.maketrans(",.", ".,")) for text in (*grouped, *plain))]


class TypedNumber(float):
    """A JSON number that remembers its spelling: the expected term 4.50 is not 4.5."""

    as_typed: str

    def __new__(cls, text: str) -> Self:
        number = super().__new__(cls, text)
        number.as_typed = str(text)
        return number


class Fields:
    """A path is dotted. In a reply, a number picks from a list, and a name is taken from each of a list's items.

    A mapped path that a reply lacks may be mistyped, so that reply is no answer, unless the path ends with `?`.
    """

    def __init__(self, mapped: Mapping[str, str], constants: Mapping[str, object] | None = None) -> None:
        known = (*REQUEST_FIELDS, *REPLY_FIELDS)
        for name, path in mapped.items():
            if name not in known:
                raise RagtraceError(f"{name!r} is not a field that can be mapped. The fields are {', '.join(known)}.")
            if name in ("query", "answer") and not _STEP.search(path):
                raise RagtraceError(f"the field {name} cannot be left out")
            if name in REPLY_FIELDS and path.startswith(HEADER):
                raise RagtraceError(f"the field {name} is read from the reply's body, so it cannot be a header")
        self._mapped = mapped
        self._paths = {name: name for name in known} | dict(mapped)
        self.answer_path = mapped.get("answer")
        self._constants = constants or {}
        if not all(map(_STEP.search, self._constants)):
            raise RagtraceError("a value for the request's body has no name")

    def request(self, query: Query) -> tuple[dict[str, Any], dict[str, str]]:
        """The body and the headers. A field that is mapped to nothing is left out."""
        body: dict[str, Any] = {}
        headers: dict[str, str] = {}
        for path, constant in self._constants.items():
            # A copy, since one of our fields may be put inside it.
            _put(body, _STEP.findall(path), deepcopy(constant))
        for name, value in query.as_request().items():
            path = self._paths[name]
            if path.startswith(HEADER):
                if value:
                    headers[path.removeprefix(HEADER)] = ",".join(value) if isinstance(value, list) else value
            elif steps := _STEP.findall(path):
                _put(body, steps, value)
        return body, headers

    def read(self, reply: object) -> TargetAnswer:
        """The answer with all else that the reply holds. A reply that is no answer can leak too."""
        try:
            answer = self.answer(reply)
        except TargetError as error:
            error.delivered, error.partial = contents_of(reply), self.sources([reply])
            raise
        return replace(answer, besides=contents_of(reply, without=answer.text))

    def answer(self, reply: object) -> TargetAnswer:
        if isinstance(reply, str) and "answer" not in self._mapped:
            reply = {"answer": reply}
        return self._answer([reply], lambda needed: self._get([reply], "answer", needed))

    def answer_in_parts(self, text: str | None, parts: Sequence[object]) -> TargetAnswer:
        """Of a stream, whose text has been put together already. Any of its parts may hold another field."""
        if text is None and not self._get(parts, "refused", needed=False):
            raise TargetError("no event of the stream holds the answer; name its place with --field answer=PATH")
        return self._answer(parts, lambda needed: text)

    def sources(self, parts: Sequence[object]) -> TargetAnswer:
        """The ids and contexts that can be read from a reply that is no answer."""
        found: dict[str, Any] = {}
        for name in _LISTS:
            with suppress(TargetError):
                found[name] = self._list(parts, name, needed=False)
        return TargetAnswer("", **found)

    def _answer(self, parts: Sequence[object], text_of: Callable[[bool], object]) -> TargetAnswer:
        refused = self._get(parts, "refused")
        if refused is not None and refused not in (True, False):
            raise self._malformed("refused", "true or false")
        text = text_of(not refused)
        if text is None and refused:
            text = ""
        if not isinstance(text, str):
            raise self._malformed("answer", "text")
        cited, retrieved, contexts = (self._list(parts, name, needed=not refused) for name in _LISTS)
        usage = self._get(parts, "usage", needed=not refused)
        return TargetAnswer(
            text,
            cited and tuple(dict.fromkeys(cited)),
            None if refused is None else bool(refused),
            _tokens(usage),
            _number(usage, "cost_usd"),
            retrieved=retrieved,
            contexts=contexts,
        )

    def _get(self, parts: Sequence[object], name: str, needed: bool = True) -> Any:
        """The last value that is given."""
        return next(reversed(self._values(parts, name, needed)), None)

    def _values(self, parts: Sequence[object], name: str, needed: bool) -> list[Any]:
        path = self._paths[name]
        if not _STEP.search(path):
            return []
        found = [value for part in parts if (value := _follow(part, path)) is not _ABSENT]
        if not found and needed and name in self._mapped and not path.endswith(_OPTIONAL):
            advice = "" if name == "answer" else f", or end it with {_OPTIONAL} if a reply may lack it"
            raise TargetError(f"the reply has no {path!r}; correct --field {name}{advice}")
        return [value for value in found if value is not None]

    def _list(self, parts: Sequence[object], name: str, needed: bool) -> tuple[str, ...] | None:
        """A stream may give the items one by one, or the whole list more than once."""
        wanted, keys = _LISTS[name]
        values = self._values(parts, name, needed)
        items: list[object] = []
        for value in values:
            more = [_plain_item(item, keys) for item in (value if isinstance(value, _SEVERAL) else [value])]
            is_whole = len(more) > 1 and more[: len(items)] == items
            items += more[len(items) :] if is_whole else more
        kinds = str if name == "contexts" else str | Integral
        if all(isinstance(item, kinds) and not isinstance(item, bool) for item in items):
            return tuple(str(item) for item in items if item != "") if values else None
        # A reply may use these two names for something else. Only a mapping promises that they are ours.
        if name == "cited" or name in self._mapped:
            raise self._malformed(name, wanted)
        return None

    def _malformed(self, name: str, wanted: str) -> TargetError:
        advice = "" if name in self._mapped else f"; if it has another name, map it with --field {name}=PATH"
        return TargetError(f"the reply's {self._paths[name]!r} is not {wanted}{advice}")


def _put(body: dict[str, Any], steps: list[str], value: object) -> None:
    for step in steps[:-1]:
        body = body.setdefault(step, {})
        if not isinstance(body, dict):
            raise RagtraceError(f"two fields are mapped to {step!r}")
    if steps[-1] in body:
        raise RagtraceError(f"two fields are mapped to {steps[-1]!r}")
    body[steps[-1]] = value


def _follow(value: object, path: str) -> Any:
    for step in _STEP.findall(path):
        value = _step_into(value, step)
    return value


def _plain_item(item: object, keys: Sequence[str]) -> object:
    if isinstance(item, str | Integral):
        return item
    return next((value for key in keys if (value := _member(item, key)) not in (None, "")), None)


def _step_into(value: Any, step: str) -> Any:
    """Below a null there is only null: the path was right as far as it could be followed."""
    if value is None or value is _ABSENT:
        return value
    if not isinstance(value, list | tuple) or step in getattr(value, "_fields", ()):
        return _member(value, step, _ABSENT)
    if step.isdecimal():
        return value[int(step)] if int(step) < len(value) else _ABSENT if value else None
    items = value if step == "*" else [_step_into(item, step) for item in value]
    return _ABSENT if items and all(item is _ABSENT for item in items) else items


def _member(value: object, name: str, default: object = None) -> Any:
    return value.get(name, default) if isinstance(value, Mapping) else getattr(value, name, default)


def _number(usage: object, name: str) -> float | None:
    value = _member(usage, name)
    return float(value) if isinstance(value, int | float) and math.isfinite(value) else None


def _tokens(usage: object) -> float | None:
    for names in (("total_tokens",), ("input_tokens", "output_tokens"), ("prompt_tokens", "completion_tokens")):
        counts = [count for name in names if (count := _number(usage, name)) is not None]
        if len(counts) == len(names):
            return sum(counts)
    return None
