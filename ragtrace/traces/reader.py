"""Finds trace files, and reads each in whatever format its content shows, whole or in parts."""

import glob
import json
import os
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial
from io import BufferedReader
from itertools import islice, pairwise
from os import PathLike, fspath
from typing import BinaryIO, cast

from ragtrace._util.files import detect_encoding, note_inputs, read_text
from ragtrace.contract.errors import InputError
from ragtrace.traces.formats import FORMATS, decode_json, refusals
from ragtrace.traces.formats.decoding import (
    MAX_COMPRESSION_LAYERS,
    MAX_MESSAGE_BYTES,
    MIB,
    TOO_LARGE,
    Batch,
    FormatError,
    OnBad,
)
from ragtrace.traces.span import Span
from ragtrace.traces.streams import (
    HEAD_BYTES,
    NOT_JSON,
    Expansion,
    Message,
    as_file,
    as_utf8,
    compression_of,
    expand,
    json_messages,
    peek,
)

PART_BYTES = 48 * MIB

_STANDARD_INPUT = "-"

_CHUNK_BYTES = 1 << 16
_LENGTH_BYTES = 4
_PARQUET = b"PAR1"
# A big-endian length, then the first byte of protobuf, JSON or zstd.
_FRAMED = re.compile(rb"[\x00-\x08]...[\n{\x28]", re.DOTALL)
# Protobuf begins with the byte of a line feed, but soon has control bytes that JSON cannot.
_PROTOBUF = re.compile(rb"\n.*?[\x00-\x08\x0b\x0c\x0e-\x1f]", re.DOTALL)

_COMPANION_NAME = re.compile(
    r"\..*|(readme|licen[cs]e|notice)(\.\w+)?|thumbs\.db|desktop\.ini|.*\.(md|rst|ya?ml|toml|csv|tsv|html|xml|png|py|sh|fingerprints)",
    re.IGNORECASE,
)
_TRACE_KEY = re.compile("|".join(rf'"{re.escape(key)}"\s*:' for each in FORMATS for key in each.trace_keys))
# A table of spans is not read as CSV, and to pass it over would lose them.
_SPAN_COLUMN = re.compile(r'(?:.*[,;\t])?"?(?:context\.span_id|parent_observation_id|parentObservationId)\b')
_BESIDE_TRACES = re.compile(rb'"(?:resource(?:Logs|Metrics|Profiles)|dataType|data_type)"')
_JSON_START = re.compile(r"[\s\[]*\{")


def read_trace_file(path: str | PathLike[str], on_bad: OnBad | None = None) -> Iterator[list[Span]]:
    """Batches of spans, as they are read; `-` is standard input.

    A fault raises `InputError`. With `on_bad` it is passed there instead, and reading goes on where it can.
    """
    is_input = fspath(path) == _STANDARD_INPUT
    source = "standard input" if is_input else fspath(path)
    for place, message in _file_messages(None if is_input else source):
        if isinstance(message, FormatError):
            message.report(source, place, on_bad)
        elif spans := message.checked(source, place, on_bad):
            yield spans


def read_bytes(data: bytes, source: str) -> list[Span]:
    """The spans of a response, in any of the formats of a file."""
    spans: list[Span] = []
    try:
        for place, message in _messages([data]):
            if isinstance(message, FormatError):
                raise message.located(source, place)
            spans += message.checked(source, place)
    except FormatError as error:
        raise error.located(source) from None
    return spans


def _is_binary_traces(head: bytes) -> bool:
    return bool(compression_of(head) or _FRAMED.match(head) or _is_protobuf(head) or head.startswith(_PARQUET))


def _is_protobuf(head: bytes) -> bool:
    return bool(_PROTOBUF.match(head)) and detect_encoding(head) == "utf-8"


def _file_messages(path: str | None) -> Iterator[Message]:
    try:
        with nullcontext(sys.stdin.buffer) if path is None else open(path, "rb") as file:
            # Not `read`, which may go on waiting for a pipe after a signal has come.
            yield from _messages(iter(partial(cast(BufferedReader, file).read1, _CHUNK_BYTES), b""))
    except FormatError as error:
        yield "", error
    except OSError as error:
        yield "", FormatError(error.strerror or "cannot be read")


def _messages(raw: Iterable[bytes]) -> Iterator[Message]:
    """What may lie beside traces is a fault where there is nothing else."""
    refusal, has_more = None, False
    for place, message in _decoded(raw):
        if isinstance(message, FormatError) or message.spans or message.causes or not message.passed_over:
            has_more = True
            yield place, message
        else:
            refusal = refusal or _OnlyOthersError(message.passed_over.cause)
    if refusal and not has_more:
        raise refusal


class _OnlyOthersError(FormatError):
    """A whole file holds only logs, metrics or scores."""


def _unpacked(raw: Iterable[bytes], expansion: Expansion) -> tuple[bytes, Iterator[bytes]]:
    head, chunks = peek(expansion.counted(raw))
    layers = 0
    while method := compression_of(head):
        layers += 1
        if layers > MAX_COMPRESSION_LAYERS:
            raise FormatError(f"is compressed more than the limit of {MAX_COMPRESSION_LAYERS} times over")
        head, chunks = peek(expand(chunks, method, expansion))
    return head, chunks


def _decoded(raw: Iterable[bytes]) -> Iterator[Message]:
    expansion = Expansion()
    head, chunks = _unpacked(raw, expansion)
    if _FRAMED.match(head):
        yield from _frames(as_file(chunks), expansion)
    elif head.startswith(_PARQUET):
        yield from _rows(_joined(chunks), expansion)
    elif _is_protobuf(head):
        yield _binary_message("byte 0", _joined(chunks), expansion)
    elif not head.startswith((b"{", b"[")) and (refusal := refusals.by_magic(head)):
        raise refusal
    else:
        encoding = detect_encoding(head)
        messages = json_messages(as_file(chunks if encoding.startswith("utf-8") else as_utf8(chunks, encoding)))
        place, first = next(messages, ("", FormatError("is empty, as is what a failed export leaves")))
        if isinstance(first, FormatError) and first.cause == NOT_JSON:
            first = refusals.by_text(head.decode(encoding, "replace")) or first
        yield place, first
        yield from messages


def _rows(data: bytes, expansion: Expansion) -> Iterator[Message]:
    from ragtrace.traces.formats.parquet import rows_as_json

    for number, row in enumerate(rows_as_json(data), 1):
        expansion.add(len(row))
        try:
            yield f"row {number}", decode_json(row)
        except FormatError as error:
            raise FormatError(error.cause.replace("is JSON", "is Parquet"), f"row {number}") from None


def _frames(stream: BinaryIO, expansion: Expansion) -> Iterator[Message]:
    """The layout of the Collector's file exporter. After a bad length, the next message cannot be found."""
    offset = 0
    while prefix := stream.read(_LENGTH_BYTES):
        place, length = f"byte {offset}", int.from_bytes(prefix, "big")
        if len(prefix) < _LENGTH_BYTES:
            raise FormatError("the file is cut short within a message's length", place)
        if not 0 < length <= MAX_MESSAGE_BYTES:
            raise FormatError(TOO_LARGE if length else "a message's length is zero, so the file is corrupt", place)
        data = stream.read(length)
        if len(data) < length:
            raise FormatError(f"the file is cut short: {len(data)} of a message's {length} bytes are there", place)
        yield _binary_message(place, data, expansion)
        offset += _LENGTH_BYTES + length


def _binary_message(place: str, data: bytes, expansion: Expansion) -> Message:
    try:
        if method := compression_of(data):
            data = _joined(expand([data], method, expansion))
        if data.startswith(b"{"):
            return place, decode_json(data)
        return place, _protobuf(data)
    except FormatError as error:
        return place, error


def _protobuf(data: bytes) -> Batch:
    from ragtrace.traces.formats.otlp_proto import decode_saved

    try:
        batch = decode_saved(data)
    except FormatError as error:
        raise refusals.by_protobuf(data) or error from None
    if not batch.spans and batch.causes and (refusal := refusals.by_protobuf(data)):
        raise refusal
    return batch


def _joined(chunks: Iterable[bytes]) -> bytes:
    data = bytearray()
    for chunk in chunks:
        data += chunk
        if len(data) > MAX_MESSAGE_BYTES:
            raise FormatError(TOO_LARGE)
    return bytes(data)


def find_trace_files(arguments: Sequence[str]) -> list[str]:
    """Each file once, in a stable order. An argument that yields no file is an error."""
    files: dict[str, str] = {}
    for argument in map(os.fspath, arguments):
        for file in _files_of(argument):
            files.setdefault(file if file == _STANDARD_INPUT else os.path.realpath(file), file)
    note_inputs(*(0 if file == _STANDARD_INPUT else file for file in files))
    found = list(files.values())
    return found if len(found) == 1 else [file for file in found if not _holds_only_others(file)] or found


def _holds_only_others(path: str) -> bool:
    if not Part(path, 0).is_file:
        return False
    try:
        with open(path, "rb") as file:
            head, _ = _unpacked(iter(partial(file.read, HEAD_BYTES), b""), Expansion())
    except (FormatError, OSError):
        return False  # reading it will say why
    if not (_BESIDE_TRACES.search(head) or head.startswith(_PARQUET)):
        return False
    return any(isinstance(message, _OnlyOthersError) for _, message in islice(_file_messages(path), 1))


def _files_of(argument: str) -> list[str]:
    if argument == _STANDARD_INPUT or (os.path.exists(argument) and not os.path.isdir(argument)):
        return [argument]
    matches = [argument] if os.path.isdir(argument) else sorted(glob.glob(argument, recursive=True))
    if not matches:
        raise InputError(argument, "", "matches no file" if glob.has_magic(argument) else "no such file or folder")
    seen: set[str] = set()
    files = [file for match in matches for file in _walk(match, seen) if not _is_companion(file)]
    if not files:
        raise InputError(argument, "", "holds no trace files")
    return files


def _walk(path: str, seen: set[str]) -> Iterator[str]:
    if not os.path.isdir(path):
        # A broken link is kept, to fail when it is read. A pipe or socket would block.
        if os.path.isfile(path) or not os.path.exists(path):
            yield path
    elif (real := os.path.realpath(path)) not in seen:
        seen.add(real)
        try:
            names = sorted(os.listdir(path))
        except OSError as error:
            raise InputError(path, "", error.strerror or "cannot be listed") from None
        for name in names:
            inner = os.path.join(path, name)
            if not (name.startswith((".", "__MACOSX")) and os.path.isdir(inner)):
                yield from _walk(inner, seen)


def _is_companion(path: str) -> bool:
    """A file that lies beside traces and plainly is none, by both its name and its content."""
    name = os.path.basename(path)
    is_json = name.lower().endswith(".json")
    if not is_json and not _COMPANION_NAME.fullmatch(name):
        return False
    try:
        with open(path, "rb") as file:
            head = file.read(HEAD_BYTES)
    except OSError:
        return False
    text = head.decode(detect_encoding(head), "replace")
    if _is_binary_traces(head) or _TRACE_KEY.search(text) or _SPAN_COLUMN.match(text):
        return False
    return _is_manifest_or_policy(path) if is_json else not _JSON_START.match(text)


def _is_manifest_or_policy(path: str) -> bool:
    if os.path.getsize(path) > MAX_MESSAGE_BYTES:
        return False
    try:
        text = read_text(path)
        value = json.loads(text)
    except (InputError, ValueError, RecursionError):
        return False
    return isinstance(value, dict) and "version" in value and not _TRACE_KEY.search(text)


class PartError(Exception):
    """A part has a fault, or ends within a value. Only reading its whole file can tell which, and on what line."""


@dataclass(frozen=True, slots=True)
class Part:
    """`within` is a range of bytes that starts at a line's start; None for the whole file."""

    file: str
    size: int
    within: range | None = None

    @property
    def is_file(self) -> bool:
        return self.file != _STANDARD_INPUT and os.path.isfile(self.file) and not self.file.startswith("/dev/")

    def read(self, on_bad: OnBad | None) -> Iterator[list[Span]]:
        if self.within is None:
            yield from read_trace_file(self.file, on_bad)
            return
        for place, message in json_messages(as_file(self._chunks(self.within))):
            if isinstance(message, FormatError):
                raise PartError
            yield message.checked(self.file, place, _stop)

    def _chunks(self, within: range) -> Iterator[bytes]:
        with open(self.file, "rb") as file:
            file.seek(within.start)
            for offset in within[::MIB]:
                wanted = min(MIB, within.stop - offset)
                if len(chunk := file.read(wanted)) < wanted:
                    raise PartError
                yield chunk


def split(file: str) -> list[Part]:
    size = os.path.getsize(file) if Part(file, 0).is_file else 0
    if size <= PART_BYTES:
        return [Part(file, size)]
    try:
        with open(file, "rb") as lines:
            decode_json(lines.readline(PART_BYTES))
            edges = [0]
            while edges[-1] < size:
                lines.seek(edges[-1] + PART_BYTES)
                lines.readline(MAX_MESSAGE_BYTES)
                edges.append(min(lines.tell(), size))
    except (FormatError, OSError):
        return [Part(file, size)]  # another format, or a fault that reading it will report
    return [Part(file, end - start, range(start, end)) for start, end in pairwise(edges)]


def _stop(_: Exception) -> None:
    raise PartError
