"""Finds documents and text in a value of any framework, by their shape and by the ids that a manifest lists."""

import ast
import json
import re
from collections.abc import Callable, Iterator
from itertools import zip_longest
from typing import Any, NamedTuple

from pydantic_core import from_json

from ragtrace.traces.conventions.sides import words_of
from ragtrace.traces.conventions.steps import ID_FIELD_PATTERN, as_name, is_blank
from ragtrace.traces.span import Attributes

USER, ASSISTANT = "user", "assistant"

# In each, the first that a record has is the one that counts.
_TEXT_KEYS = (
    *("page_content", "pageContent", "text", "content", "document", "chunk", "chunk_text", "passage", "snippet"),
    *("excerpt", "body", "memory"),
)
_DOCUMENT_ID_KEYS = ("doc_id", "docId", "document_id", "documentId", "ref_doc_id")
_OWN_ID_KEYS = ("id", "id_", "_id", "uuid", "node_id", "chunk_id", "chunkId")
_OWN_KEYS = frozenset({*_OWN_ID_KEYS, *_TEXT_KEYS})
# These hold more fields of the same record.
_WRAPPERS = ("metadata", "meta", "payload", "_source", "properties", "fields", "entity", "node", "kwargs", "document")
_COLUMNS = {"ids": "id", "documents": "text", "metadatas": "metadata"}

# Words of keys. An id under the first kind names something else, and text under the second is not the document's.
_NOT_ITS_ID = frozenset(
    {"category", "type", "kind", "tag", "topic", "department", "team", "group", "folder", "parent", "collection"}
    | {"tenant", "user", "owner", "author", "role", "status", "query", "related", "next", "previou", "see", "link"}
)
_NOT_ITS_TEXT = frozenset(
    {"title", "name", "subject", "description", "error", "message", "reason", "detail", "note", "hint", "warning"}
    | {"query", "question", "url", "path", "source", "status", "statu", "file", "filename", "label", "result", "output"}
)
_ARGUMENTS = frozenset({"arg", "argument", "origin", "relationship"})
_NOT_SPOKEN = frozenset(
    {"context", "doc", "document", "passage", "chunk", "source", "node", "record", "memory", "memorie", "history"}
    | {"retrieved", "knowledge", "evidence", "system", "instruction", "step", "tool", "metadata", "artifact", "cache"}
)
_ANSWERS = frozenset({"answer", "response", "output", "reply", "replie", "result", "completion", "assistant", "bot"})
_STRUCTURE = frozenset({"role", "type", "kind", "id", "reason", "name", "index", "system", "model"})
_ROLES = {"user": USER, "human": USER, "assistant": ASSISTANT, "ai": ASSISTANT, "model": ASSISTANT, "bot": ASSISTANT}
_MESSAGE_TYPES = re.compile(r"human$|ai$|system$|message$|tool|function|reasoning|thinking", re.IGNORECASE)

is_id_field = re.compile(ID_FIELD_PATTERN).fullmatch

_SCALARS = frozenset({str, int})
_LONGEST_ID = 1000
_LARGEST_NUMBER = 10**100
_FEWEST_PIECES = 8
_SHORTEST_TEXT = 20
_DEEPEST = 60
_JSON = r'\s*(?:"|\[\s*[\[\]{"0-9]|\{\s*["}]|null$)'
_LITERAL = re.compile(r"[\[({\s]+'")
_looks_packed = re.compile(f"{_JSON}|{_LITERAL.pattern}").match
# Documents as Haystack, LangChain and LlamaIndex print them.
_PRINTED = re.compile(r"\b(?:Document|TextNode)\(|^(?=page_content=)", re.MULTILINE)
_PRINTED_MESSAGE = re.compile(r"\b(?:AI|Tool|System|Chat)Message\(|\badditional_kwargs=")
# Any dataclass or Pydantic model, as Python prints it.
_PRINTED_OBJECT = re.compile(r"\b[A-Z]\w{0,60}\((?=\w{1,40}=)")
_PRINTS_OBJECTS = re.compile(r"\[?(?:[A-Z]\w{0,60}\()?\w{1,40}=\S")
_PRINTED_FIELD = re.compile(r"""\b(\w{1,40})["']?\s?[:=]\s?(?:'((?:[^'\\]|\\.)*+)'|"((?:[^"\\]|\\.)*+)"|([\w.-]++))""")


class Shaped(NamedTuple):
    """A document or a chunk of one. `own_id` is the chunk's, where it has one besides.

    It `is_guessed` if only the manifest says which field is its id.
    """

    doc: str | None
    own_id: str | None
    text: str
    is_guessed: bool = False


class Shapes:
    """For one span. `is_cut` tells, afterwards, whether a value ended early or lay too deep to be read."""

    def __init__(self, doc_id_field: str, is_listed: Callable[[str], bool]) -> None:
        self._id_keys = (doc_id_field, *_DOCUMENT_ID_KEYS)
        self._lists = is_listed
        self._listed: dict[str, bool] = {}
        self._unpacked: dict[str, Any] = {}
        self._cut: set[str] = set()
        self.is_cut = False

    def documents(self, value: Any, ids_suffice: bool = False, depth: int = 0) -> list[Shaped]:
        """A document has its text, since one that is only named was not read. A search may return ids alone."""
        if isinstance(value, str):
            packed, value = value, self._unpack(value)
            if value is not packed and packed in self._cut:
                before_the_cut = self.documents(value, ids_suffice, depth)
                self.is_cut |= bool(before_the_cut)
                return before_the_cut
            if isinstance(value, str):
                return self._printed_documents(value)
        if depth > _DEEPEST or not isinstance(value, (dict, list, tuple)):
            return []
        own: list[Shaped] = []
        if isinstance(value, dict):
            if rows := _rows(value):
                return self.documents(rows, ids_suffice, depth + 1)
            if not _role(value):
                own = self._documents(self._fields(value), ids_suffice) or self._keyed_by_id(value)
            skipped = (*_WRAPPERS, *_TEXT_KEYS) if own and (own[0].doc or not self._is_packed(own[0].text)) else ()
            value = [it for key, it in value.items() if key not in skipped and not _is_argument(key, value)]
        inner = [found for item in value for found in self.documents(item, ids_suffice, depth + 1)]
        if not (own and inner):
            return own or inner
        # What holds documents, and is no listed one, is their envelope.
        return [*(it for it in own if it.doc and self._is_listed(it.doc)), *inner]

    def texts(self, value: Any, key: str = "", depth: int = 0) -> Iterator[tuple[str, str]]:
        """Every text at any depth, each with the key that it stands under."""
        unpacked = self._unpack(value)
        if unpacked is not value and value in self._cut:
            self.is_cut |= depth <= 1
            yield key, value
        elif depth > _DEEPEST:
            self.is_cut = True
        elif isinstance(unpacked, dict):
            for name, item in unpacked.items():
                if type(name) is str and _is_prose(name):
                    yield key, name
                yield from self.texts(item, name if type(name) is str else key, depth + 1)
        elif isinstance(unpacked, (list, tuple, set)):
            for item in unpacked:
                yield from self.texts(item, key, depth + 1)
            # A stream's pieces, unlike a list of words or ids, bring their own spaces.
            if len(unpacked) >= _FEWEST_PIECES and all(type(it) is str and len(it) < _SHORTEST_TEXT for it in unpacked):
                yield from [(key, joined)] if _is_prose(joined := "".join(unpacked)) else []
        elif (type(unpacked) is str and not is_blank(unpacked)) or (
            type(unpacked) in (int, float) and abs(unpacked) < _LARGEST_NUMBER
        ):
            yield key, str(unpacked)

    def spoken(self, value: Any, speaker: str, depth: int = 0, is_theirs: bool = True) -> Iterator[str]:
        """What the user or the assistant said: not the other's messages, nor the context that travels beside them."""
        unpacked = self._unpack(value)
        self.is_cut |= unpacked is not value and value in self._cut and depth <= 1
        value = unpacked
        if isinstance(value, str):
            if _prints_documents(value) or (speaker == USER and _PRINTED_MESSAGE.search(value)):
                # Of a printed structure, only a field that says whose it is.
                named = _ANSWERS if speaker == ASSISTANT else {"question", "query", "input"}
                yield from (text for key, text in _printed_fields(value).items() if not named.isdisjoint(words_of(key)))
            elif is_theirs and not is_blank(value):
                yield value
        elif depth > _DEEPEST:
            return
        elif isinstance(value, list | tuple):
            if len(value) == 2 and value[0] in (*_ROLES, "system", "tool"):
                value, is_theirs = value[1:], _ROLES.get(value[0]) == speaker
            for item in value:
                yield from self.spoken(item, speaker, depth + 1, is_theirs)
        elif isinstance(value, dict):
            sender = next((it for key in ("role", "sender", "author") if isinstance(it := value.get(key), str)), None)
            if role := _role(value) or (sender and _ROLES.get(sender.lower(), "other" if speaker == USER else "")):
                if role != speaker:
                    return
                is_theirs = True
            is_document = not role and any(
                it.doc and self._is_listed(it.doc) for it in self._documents(self._fields(value), False)
            )
            for key, item in value.items():
                words = words_of(key) if type(key) is str else ()
                is_aside = is_document or not _NOT_SPOKEN.isdisjoint(words) or key == "page_content"
                if speaker == USER:
                    is_aside = is_aside or not _ANSWERS.isdisjoint(words) or words == ("ai",)
                elif words[:1] in (("answer",), ("reply",), ("response",)) and words[-1] != "metadata":
                    is_aside = False
                yield from self.spoken(item, speaker, depth + 1, is_theirs and not is_aside)

    def has_empty_list(self, value: Any, depth: int = 0) -> bool:
        value = self._unpack(value)
        if isinstance(value, dict):
            return depth < _DEEPEST and any(self.has_empty_list(item, depth + 1) for item in value.values())
        return value in ([], [[]])

    def listed_keys(self, fields: Attributes) -> list[str]:
        """The keys whose values are ids of the manifest."""
        # Small numbers are ranks and pages as often as ids.
        named = ((key, as_name(it)) for key, it in fields.items() if type(it) is str or words_of(key)[-1:] == ("id",))
        return [
            key
            for key, name in named
            if name and len(name) <= _LONGEST_ID and _NOT_ITS_ID.isdisjoint(words_of(key)) and self._is_listed(name)
        ]

    def _documents(self, fields: Attributes, ids_suffice: bool) -> list[Shaped]:
        """What one record is. Where several fields hold listed ids, it may be any of those."""
        # Most records only hold others. These have neither a text nor an id.
        if _SCALARS.isdisjoint(map(type, fields.values())):
            return []
        text = _first(fields, _TEXT_KEYS, _as_text) or ""
        other_text = "" if text else _other_text(fields)
        if not (text or other_text or ids_suffice):
            return []
        # The id of a block of a message is the block's.
        own_id = None if fields.get("type") == "text" else _first(fields, _OWN_ID_KEYS, as_name)
        doc = _first(fields, self._id_keys, as_name) or own_id
        is_settled = doc and (self._id_keys[0] in fields or self._is_listed(doc))
        keys = [] if is_settled else self.listed_keys(fields)
        # A record that has an id of its own, such as a ticket, may only mention a document.
        if keys := [key for key in keys if is_id_field(key)] or ([] if doc else keys):
            return [Shaped(as_name(fields[key]), own_id, text or other_text, is_guessed=True) for key in keys]
        # Under a key that is not known, text counts only beside an id that is.
        return [Shaped(doc, own_id, text or other_text)] if text or (doc and (is_settled or ids_suffice)) else []

    def _printed_documents(self, text: str) -> list[Shaped]:
        def found(pieces: list[str]) -> list[Shaped]:
            return [each for piece in pieces for each in self._documents(_printed_fields(piece), False)]

        if _prints_documents(text):
            return found(_PRINTED.split(text)[1:])
        if _PRINTS_OBJECTS.match(text):
            # Of a class that is not known, only a listed id shows that it is a document.
            return [each for each in found(_PRINTED_OBJECT.split(text)) if each.doc and self._is_listed(each.doc)]
        # JSON lines, or a literal that holds other objects, still has a record in each pair of braces.
        return found(text.split("{")[1:]) if _looks_packed(text) else []

    def _keyed_by_id(self, record: dict[Any, Any]) -> list[Shaped]:
        texts = ((key, text) for key, text in record.items() if type(key) is type(text) is str and _is_prose(text))
        return [
            Shaped(key, None, text, is_guessed=True)
            for key, text in texts
            if _NOT_ITS_TEXT.isdisjoint(words_of(key)) and self.listed_keys({"id": key})
        ]

    def _fields(self, record: dict[Any, Any], depth: int = 0) -> Attributes:
        """With those of its wrappers. Its own id comes first, and for the rest, what the metadata says."""
        fields = {key: value for key, value in record.items() if type(key) is str and value is not None}
        for wrapper in _WRAPPERS if depth < 3 else ():
            if wrapper in record and isinstance(inner := self._unpack(record[wrapper]), dict):
                own = {key: it for key, it in fields.items() if key in _OWN_KEYS and type(it) in _SCALARS}
                fields |= self._fields(inner, depth + 1) | own
        return fields

    def _is_listed(self, name: str) -> bool:
        if name not in self._listed:
            self._listed[name] = self._lists(name)
        return self._listed[name]

    def _is_packed(self, text: str) -> bool:
        return self._unpack(text) is not text or _prints_documents(text)

    def _unpack(self, value: Any) -> Any:
        """JSON or a Python literal as its value, and of cut JSON what came before the cut."""
        if type(value) is not str or not _looks_packed(value):
            return value
        if value not in self._unpacked:
            self._unpacked[value] = self._parse(value)
        found = self._unpacked[value]
        return value if found is _TEXT else found

    def _parse(self, text: str) -> Any:
        try:
            found = ast.literal_eval(text) if _LITERAL.match(text) else json.loads(text)
        except (ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
            try:
                from_json(text.encode(errors="replace"))
            except ValueError as error:
                if str(error).startswith("EOF") and not text.lstrip().startswith('"'):
                    self._cut.add(text)
                    return from_json(text.encode(errors="replace"), allow_partial=True)
            return _TEXT
        return self._unpack(found) if isinstance(found, str) else found


_TEXT: Any = object()


def is_structure(key: str) -> bool:
    """Whether what stands under this key is there even when content capture is off."""
    return not _STRUCTURE.isdisjoint(words_of(key)[-1:])


def _first(fields: Attributes, keys: tuple[str, ...], read: Callable[[Any], str | None]) -> str | None:
    for key in keys:
        if key in fields and (found := read(fields[key])):
            return found
    return None


def _as_text(value: Any) -> str | None:
    return value if isinstance(value, str) and not is_blank(value) else None


def _role(record: dict[Any, Any]) -> str | None:
    """Of a message, or a part of one: the user, the assistant, or some other."""
    kind = record.get("type")
    if record.get("lc") and isinstance(path := record.get("id"), list) and path:
        kind = str(path[-1]).removesuffix("Message")
    is_message = isinstance(kind, str) and _MESSAGE_TYPES.match(kind)
    role = record.get("role") or record.get("_role") or (kind if is_message else None)
    if "tool_call_id" in record or "toolCallId" in record:
        return "tool"
    return _ROLES.get(role.lower(), "other") if isinstance(role, str) and (is_message or _is_role(role)) else None


def _is_role(role: str) -> bool:
    return role.lower() in (*_ROLES, "system", "developer", "tool", "function")


def _is_argument(key: object, record: dict[Any, Any]) -> bool:
    is_call = key == "input" and _role(record) is not None
    return is_call or (type(key) is str and not _ARGUMENTS.isdisjoint(words_of(key)))


def _prints_documents(text: str) -> bool:
    # The pattern is tried at every character, which takes a hundred times as long as looking for its words.
    has_words = "Document(" in text or "TextNode(" in text or "page_content=" in text
    return has_words and _PRINTED.search(text) is not None


def _is_prose(text: str) -> bool:
    """Not a date, a path or a code. Scripts without spaces are told by their letters."""
    start = text[:200]
    has_words = start.count(" ") > 2 or not start.isascii()
    return len(text) >= _SHORTEST_TEXT and has_words and 4 * sum(map(str.isdigit, start)) < len(start)


def _other_text(fields: Attributes) -> str:
    """Prose under a key that is not known."""
    texts = (value for key, value in fields.items() if type(value) is str and _NOT_ITS_TEXT.isdisjoint(words_of(key)))
    return max((text for text in texts if _is_prose(text) and not _looks_packed(text)), key=len, default="")


def _rows(record: dict[Any, Any]) -> list[Attributes]:
    """Chroma returns columns, with a list in each for every query."""
    if not isinstance(record.get("ids"), list) or record.keys().isdisjoint(("metadatas", "distances", "embeddings")):
        return []
    columns = (column if isinstance(column := record.get(name), list) else [] for name in _COLUMNS)
    flat = ([cell for it in cells for cell in (it if isinstance(it, list) else [it])] for cells in columns)
    return [dict(zip(_COLUMNS.values(), row, strict=True)) for row in zip_longest(*flat)]


def _printed_fields(piece: str) -> Attributes:
    fields: Attributes = {}
    for key, *values in _PRINTED_FIELD.findall(piece):
        if (value := "".join(values)) != "None":
            fields.setdefault(key, value)
    return fields
