"""Reads document ids and text from what retrievers return. It goes by shape and imports no framework."""

from collections.abc import Callable, Collection, Iterator, Mapping
from decimal import Decimal
from enum import Enum
from functools import partial
from math import isnan
from numbers import Integral, Real
from os import PathLike, fspath
from typing import Any
from uuid import UUID

DocId = str | Callable[[Any], object]
_Get = Callable[[str, Any], Any]

_DEFAULT_FIELD = "doc_id"
_METADATA_FIELDS = ("metadata", "meta", "payload")
_TEXT_FIELDS = ("text", "page_content", "content", "document")
_GUESSED_FIELDS = ("ref_doc_id", "id")
_is_flat = frozenset(_METADATA_FIELDS).isdisjoint
_ABSENT: Any = object()


def plain_id(value: object) -> str | None:
    """The id as a manifest would spell it. None for anything else: `str()` of an object identifies nothing."""
    if type(value) is str:
        return value or None
    if value is None or isinstance(value, bool):
        return None
    if isinstance(value, Enum):
        return plain_id(value.value)
    if isinstance(value, str | Integral | UUID):
        return str(value) or None
    if isinstance(value, PathLike):
        return plain_id(fspath(value))
    if isinstance(value, bytes):
        return value.decode("utf-8", "surrogateescape") or None
    return None


def as_list(items: Any) -> list[Any] | None:
    """The members of a result, or a single thing as a list of one. None for an iterator, which reading would use up."""
    if type(items) is list and len(items) != 2:
        return items
    if _is_scored(items) and not _may_be_two_ids(items):
        return [items]
    if type(items) is list:
        return items
    if isinstance(items, Iterator):
        return None
    if isinstance(items, Mapping):
        return _chroma_rows(items) if items.get("ids") is not None else [items]
    if isinstance(items, Collection) and not isinstance(items, str | bytes) and not _is_record(items):
        return list(items)
    return [items]


def _is_scored(items: Any) -> bool:
    """Whether this is one `(chunk, score)` and not two chunks. Where the number could be an id, it is taken for one."""
    if type(items) not in (tuple, list) or len(items) != 2 or not isinstance(items[1], Real | Decimal):
        return False
    if isinstance(items[1], Integral):
        return type(items) is tuple and plain_id(items[0]) is None
    return not isinstance(items[0], Real) or isinstance(items[0], Integral)


def _may_be_two_ids(pair: Any) -> bool:
    """A column of ids with a gap turns into floats. Were `[3, 7.0]` a chunk and its score, document 7 would vanish."""
    first, number = pair[0], float(pair[1])
    is_bound_of_a_score = type(pair) is tuple and number in (0, 1)
    return plain_id(first) is not None and (isnan(number) or number.is_integer()) and not is_bound_of_a_score


def _is_record(items: object) -> bool:
    return isinstance(items, tuple) and hasattr(items, "_fields")


def _chroma_rows(result: Mapping[str, Any]) -> list[Any]:
    """`get` returns columns, and `query` returns a list of columns for each query."""
    ids, metadatas, documents = (_flatten(result.get(name)) for name in ("ids", "metadatas", "documents"))
    blank = [None] * len(ids)
    return [
        {"id": chunk_id, "metadata": metadata, "document": document}
        for chunk_id, metadata, document in zip(ids, metadatas or blank, documents or blank, strict=True)
    ]


def _flatten(column: Any) -> list[Any]:
    if column is None:
        return []
    return [cell for entry in column for cell in (entry if isinstance(entry, list) else (entry,))]


class ChunkReader:
    def __init__(self, doc_id: DocId | None) -> None:
        self._function = doc_id if callable(doc_id) else None
        self.takes_ids = self._function is None  # whether a string is its own document's id
        self._field = doc_id if isinstance(doc_id, str) else _DEFAULT_FIELD
        self._own_fields = (self._field, *(_GUESSED_FIELDS if doc_id is None else ()))

    def read(self, item: Any) -> tuple[str | None, str | None]:
        """A chunk's document id and text, each None if it has none. One that raises must not hide the others."""
        if self.takes_ids:
            if type(item) is str:
                return item or None, None
            if type(item) is dict and type(stated := item.get(self._field)) is str and _is_flat(item):
                return stated or None, _text(item.get)
        doc_id = None
        try:
            chunk = item if type(item) is dict else _without_score(item)
            get = _getter(chunk)
            doc_id = plain_id(
                self._stated_id(chunk, get) if self._function is None else _call(self._function, item, chunk)
            )
            return doc_id, _text(get)
        except Exception:
            return doc_id, None

    def named(self, item: Any) -> str | None:
        """A member of a list of documents, where a plain id is the document's own and needs no `doc_id` function."""
        return (type(item) is not dict and plain_id(item)) or self.read(item)[0]

    @staticmethod
    def owner(item: Any, owner: DocId) -> object:
        """`owner` names a field of the chunk or of its metadata, or is a function of it. Raises if there is none."""
        chunk = _without_score(item)
        if callable(owner):
            return owner(chunk)
        get = _getter(chunk)
        places = (*(_getter(get(name, None)) for name in _METADATA_FIELDS), get)
        return next(found for place in places if (found := place(owner, _ABSENT)) is not _ABSENT)

    def _stated_id(self, chunk: Any, get: _Get) -> object:
        """The first field that is there, usable or not. A later one may number chunks, and name another document."""
        # Metadata first: a LlamaIndex Document has a `doc_id` of its own, which is random unless it was set.
        for name in _METADATA_FIELDS:
            metadata = get(name, None)
            if metadata is None:
                continue
            if isinstance(metadata, str | bytes | list):
                # Still serialised, as a database's column is, or a list of pairs.
                if self._field in str(metadata):
                    return None
            elif (found := _getter(metadata)(self._field, _ABSENT)) is not _ABSENT:
                return found
        for name in self._own_fields:
            if (found := get(name, _ABSENT)) is not _ABSENT:
                return found
        return chunk


def _getter(record: Any) -> _Get:
    return record.get if isinstance(record, (dict, Mapping)) else partial(getattr, record)


def _without_score(item: Any) -> Any:
    if type(item) in (tuple, list):
        scored = type(item) is tuple and len(item) == 2 and isinstance(item[1], Real)
        return item[0] if scored or _is_scored(item) else item
    node = getattr(item, "node", None)
    return node if node is not None and hasattr(item, "score") else item


def _call(function: Callable[[Any], object], item: Any, chunk: Any) -> object:
    """A plain id stands for itself if the function is for another shape, but not if it looked the id up in vain."""
    failure = None
    for candidate in (item,) if chunk is item else (item, chunk):
        try:
            return function(candidate)
        except Exception as error:
            failure = type(error)
    return chunk if failure in (AttributeError, TypeError) else None


def _text(get: _Get) -> str | None:
    for name in _TEXT_FIELDS:
        text = get(name, None)
        if isinstance(text, str) and text:
            return text
    # A LlamaIndex Node keeps its text one level down.
    text = getattr(get("text_resource", None), "text", None)
    return text if isinstance(text, str) and text else None
