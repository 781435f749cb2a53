"""Files of records, such as questions and answers: JSON, JSON lines or CSV, as people save them."""

import ast
import json
import re
import unicodedata
from collections.abc import Collection, Iterator, Mapping
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

from ragtrace._util.files import decode_text, read_text, without_code_fence
from ragtrace._util.structured import closest, version_fault
from ragtrace._util.tables import column_name, find_table
from ragtrace.contract.errors import InputError, RagtraceError
from ragtrace.targets.fields import TypedNumber

_Records = Iterator[tuple[str, dict[str, Any]]]

_NOT_UNICODE = (
    'is not UTF-8 text. Save it as UTF-8 (in Excel, "CSV UTF-8"), or name its code page with --encoding: '
    "cp949 for Korean Windows, gbk for Chinese, cp1251 for Russian, cp1252 for Western European."
)
_NOT_BLANK = re.compile(r"[^\s\ufeff\x1a]")
# Spreadsheets write booleans in the language of their user.
_TRUE = frozenset({"true", "t", "yes", "y", "1", "1.0", "wahr", "vrai", "verdadero", "vero", "waar", "истина"})
_FALSE = frozenset({"false", "f", "no", "n", "0", "0.0", "falsch", "faux", "falso", "onwaar", "ложь"})
_SEPARATOR = re.compile(r"[|;\n]")


class Layout(NamedTuple):
    """What a record is called, the columns that a table of them must have, and the format's version."""

    noun: str
    columns: tuple[str, ...]
    version: int


def read_boolean(text: str) -> bool | None:
    """None for a text that is neither."""
    word = text.strip().lower()
    return True if word in _TRUE else False if word in _FALSE else None


def read_records(path: str | PathLike[str], layout: Layout, encoding: str | None = None) -> _Records:
    """Each record with its place in the file."""
    text = without_code_fence(_read_text(path, encoding))
    first = _NOT_BLANK.search(text)
    if first is None:
        return
    if first[0] in "[{" or Path(path).suffix.lower() in (".json", ".jsonl", ".ndjson"):
        yield from _json_records(path, text, layout)
    else:
        table = find_table(text, path, set(layout.columns).issubset)
        if table is None:
            missing = [name for name in layout.columns if not _has_column(text, path, name)] or layout.columns
            raise InputError(path, "", f"the header has no column named {', '.join(missing)}")
        for row in table.rows:
            yield f"line {row.line}", dict(row.cells)


def _has_column(text: str, path: str | PathLike[str], name: str) -> bool:
    return find_table(text, path, lambda columns: name in columns) is not None


def _read_text(path: str | PathLike[str], encoding: str | None) -> str:
    """A code page is never guessed: most bytes are valid in several, and the wrong one asks nonsense."""
    try:
        "a".encode(encoding or "utf-8")
    except (LookupError, ValueError):
        raise RagtraceError(f"--encoding: {encoding!r} is not an encoding such as cp949, gbk or cp1251") from None
    try:
        return read_text(path)
    except InputError as error:
        if not isinstance(error.__context__, UnicodeDecodeError):
            raise
        if encoding is None:
            raise InputError(path, error.place, _NOT_UNICODE) from None
    data = Path(path).read_bytes()
    try:
        return decode_text(data.decode(encoding).encode(), path)
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise InputError(path, f"line {line}", f"is not valid {encoding} text") from None


def _json_records(path: str | PathLike[str], text: str, layout: Layout) -> _Records:
    wrapper = f"{layout.noun}s"
    for line, value in _json_values(path, text):
        if isinstance(value, dict) and isinstance(value.get(wrapper), list) and not _is_record(value, layout):
            if fault := version_fault(value.get("version", layout.version), layout.version):
                raise InputError(path, "version", fault)
            value = value[wrapper]
        if isinstance(value, list):
            placed = [(f"{layout.noun} {number}", item) for number, item in enumerate(value, 1)]
        else:
            placed = [(f"line {line}", value)]
        for place, record in placed:
            if not isinstance(record, dict):
                raise InputError(path, place, f"must be an object with {' and '.join(layout.columns)}")
            yield place, record


def _is_record(value: Mapping[str, Any], layout: Layout) -> bool:
    return set(layout.columns) <= set(map(column_name, value))


def _json_values(path: str | PathLike[str], text: str) -> Iterator[tuple[int, Any]]:
    decoder = json.JSONDecoder(parse_float=TypedNumber, object_pairs_hook=_without_repeats)
    line, counted, end = 1, 0, 0
    while start := _NOT_BLANK.search(text, end):
        line += text.count("\n", counted, start.start())
        counted = start.start()
        try:
            value, end = decoder.raw_decode(text, start.start())
        except json.JSONDecodeError as error:
            raise InputError(path, f"line {error.lineno}, column {error.colno}", f"is not JSON: {error.msg}") from None
        except ValueError as error:
            raise InputError(path, f"line {line}", str(error)) from None
        except RecursionError:
            raise InputError(path, f"line {line}", "is nested too deeply") from None
        yield line, value


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    record: dict[str, Any] = {}
    for key, value in pairs:
        if key in record:
            raise ValueError(f"the key {key!r} is given twice in one object")
        record[key] = value
    return record


class Record:
    """`known` has the fields in `names`, however their keys were spelt. `other` has the rest, as typed."""

    def __init__(
        self, path: str | PathLike[str], place: str, values: Mapping[str, Any], names: Collection[str]
    ) -> None:
        self._path, self._place = path, place
        self.known: dict[str, Any] = {}
        self.other: dict[str, Any] = {}
        for key, value in values.items():
            name = column_name(key)
            if name in self.known:
                raise self.error(f"{name} is given twice")
            if name in names:
                self.known[name] = value
            else:
                self.other[key] = value

    def refuse_misspelt(self, names: Collection[str]) -> None:
        """A misspelt field would be passed over, and its metrics would silently lose their data."""
        absent = [name for name in names if name not in self.known]
        for key in self.other:
            if name := closest(column_name(key), absent, cutoff=0.9):
                raise self.error(f"has {key!r} but no {name}. Did you mean {name}?")

    def required(self, name: str) -> str:
        if (text := self.text(name)) is None:
            raise self.error(f"{name} is missing or empty")
        return text

    def text(self, name: str) -> str | None:
        return self._scalar(name, self.known.get(name)) or None

    def boolean(self, name: str) -> bool | None:
        value = self.known.get(name)
        word = "" if value is None else str(value).strip()
        if word and read_boolean(word) is None:
            raise self.error(f"{name} must be true or false")
        return read_boolean(word)

    def texts(self, name: str, comma: re.Pattern[str] | None) -> tuple[str, ...]:
        """A list of texts, each once. `comma` sets the items of a cell apart if nothing else does."""
        value = self.known.get(name)
        if not isinstance(value, list):
            value = _split_cell(self._scalar(name, value), comma)
        return tuple(dict.fromkeys(text for item in value if (text := self._scalar(name, item))))

    def items(self, name: str, comma: re.Pattern[str] | None) -> list[Any] | None:
        """A list of texts or objects, or None if it is not given. With no `comma`, a plain cell is one item."""
        value = self.known.get(name)
        if not isinstance(value, list):
            if not (text := self._scalar(name, value)):
                return None
            value = _split_cell(text, comma) if comma else _written_list(text)
        return [it if isinstance(it, dict) else self._scalar(name, it) for it in ([text] if value is None else value)]

    def error(self, cause: str) -> InputError:
        return InputError(self._path, self._place, cause)

    def _scalar(self, name: str, value: object) -> str:
        if value is None:
            return ""
        if isinstance(value, bool) or not isinstance(value, str | int | float):
            raise self.error(f"{name} must be text")
        text = value.as_typed if isinstance(value, TypedNumber) else str(value)
        return unicodedata.normalize("NFC", text).strip()


def _split_cell(text: str, comma: re.Pattern[str] | None) -> list[Any]:
    """A written list, or items apart by `|`, `;` or line ends; failing those, by `comma`."""
    if (items := _written_list(text)) is not None:
        return items
    if text.startswith("[") and text.endswith("]"):
        text = text[1:-1]
    return (comma if comma and not _SEPARATOR.search(text) else _SEPARATOR).split(text)


def _written_list(text: str) -> list[Any] | None:
    """A JSON list, or a list as pandas writes it."""
    for parse in (json.loads, ast.literal_eval) if text.startswith("[") and text.endswith("]") else ():
        try:
            if isinstance(items := parse(text), list):
                return items
        except (ValueError, SyntaxError, TypeError, RecursionError):
            continue
    return None
