"""A run's folder: the files that may be shared, and the journal, which alone may hold protected text."""

import io
import json
import os
import threading
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import msgspec

from ragtrace._util.files import refuse_overwriting, write_atomically
from ragtrace._util.keys import load_keys
from ragtrace._util.structured import version_fault
from ragtrace._util.tables import write_table
from ragtrace.contract import attributes as attr
from ragtrace.contract.errors import InputError
from ragtrace.contract.tokens import Key
from ragtrace.evaluation.config import EvalConfig
from ragtrace.evaluation.exchange import Attempt
from ragtrace.evaluation.grading import SavedCase, SavedGrade
from ragtrace.evaluation.knowledge_base import KnowledgeBase
from ragtrace.evaluation.metrics import SAMPLE_METRICS
from ragtrace.evaluation.reports.render import PLOT_FILE, REPORT_FILES, run_documents, side_by_side_documents
from ragtrace.evaluation.runs import (
    JOURNAL_FILE,
    LABEL_COLUMNS,
    REPEAT_COLUMNS,
    SCORES_FILE,
    SUMMARY_FILE,
    Run,
    summary_text,
)
from ragtrace.traces.coverage import is_checkpoint
from ragtrace.traces.formats import otlp_json
from ragtrace.traces.span import Span

JOURNAL_VERSION = 1

_OWNER_ONLY = 0o600

TRACES_FILE = "traces.jsonl"

_RESULTS = (SUMMARY_FILE, SCORES_FILE, TRACES_FILE, PLOT_FILE, *REPORT_FILES)


@dataclass(frozen=True, slots=True)
class Header:
    """`subject` is what a resumed run must share with its start. `made_key` is never a key that the user gave."""

    subject: dict[str, Any]
    made_key: str | None = field(default=None, repr=False)
    version: int = JOURNAL_VERSION


@dataclass(frozen=True, slots=True)
class Overdue:
    """Attempts whose traces were waited for in vain."""

    trace_ids: tuple[str, ...]


Record = Header | Attempt | Overdue | SavedCase | SavedGrade | list[Span]
_KINDS: dict[str, type] = {
    "header": Header,
    "attempt": Attempt,
    "overdue": Overdue,
    "case": SavedCase,
    "grade": SavedGrade,
}
_NAMES = {kind: name for name, kind in _KINDS.items()}


class Journal:
    """RUN/answers.jsonl, which is appended to as the run goes. `append` is thread-safe.

    It reads what the folder has, but for a last line that a crash cut short. A `fresh` one reads nothing, and replaces
    the file at its first append.
    """

    def __init__(self, folder: Path, fresh: bool = False) -> None:
        self.path = folder / JOURNAL_FILE
        self.header: Header | None = None
        self.attempts: list[Attempt] = []
        self.overdue: set[str] = set()
        self.spans: list[Span] = []
        self.cases: dict[str, SavedCase] = {}
        self.grades: list[SavedGrade] = []
        self._lock = threading.Lock()
        self._whole_bytes: int | None = self._read() if self.path.exists() and not fresh else 0

    def append(self, record: Record) -> None:
        if isinstance(record, list):
            entry = {"spans": json.loads(otlp_json.encode(record))}
        else:
            entry = {_NAMES[type(record)]: msgspec.to_builtins(record)}
        with self._lock:
            if self._whole_bytes is not None:
                self._prepare(self._whole_bytes)
            with open(self.path, "a", encoding="ascii", newline="\n") as file:
                file.write(json.dumps(entry) + "\n")
            self._remember(record)

    def _prepare(self, whole_bytes: int) -> None:
        ignore = self.path.with_name(".gitignore")
        ignored = ignore.read_bytes() if ignore.exists() else b""
        if JOURNAL_FILE.encode() not in ignored.split():
            write_atomically(ignore, ignored + f"\n# It may hold protected text.\n{JOURNAL_FILE}\n".encode())
        os.close(os.open(self.path, os.O_WRONLY | os.O_CREAT, _OWNER_ONLY))
        os.chmod(self.path, _OWNER_ONLY)
        os.truncate(self.path, whole_bytes)
        self._whole_bytes = None

    def _read(self) -> int:
        whole_bytes = 0
        with open(self.path, "rb") as file:
            for number, line in enumerate(file, 1):
                if not line.endswith(b"\n"):
                    break
                try:
                    self._remember(self._decode(line, first=number == 1))
                except (ValueError, KeyError, AttributeError, msgspec.ValidationError):
                    raise InputError(self.path, f"line {number}", "is damaged. Run again with --overwrite.") from None
                whole_bytes += len(line)
        return whole_bytes

    def _decode(self, line: bytes, first: bool) -> Record:
        entry = json.loads(line)
        if first and (fault := version_fault(entry.get("header", {})["version"], JOURNAL_VERSION)):
            raise InputError(self.path, "version", fault)
        ((name, value),) = entry.items()
        if name == "spans":
            return otlp_json.decode(json.dumps(value).encode(), str(self.path))
        record: Record = msgspec.convert(value, _KINDS[name])
        return record

    def _remember(self, record: Record) -> None:
        if isinstance(record, Header):
            self.header = record
        elif isinstance(record, Attempt):
            self.attempts.append(record)
            # A new attempt replaces the answer that was there to be graded.
            self.cases.pop(record.sample_id or "", None)
        elif isinstance(record, Overdue):
            self.overdue.update(record.trace_ids)
        elif isinstance(record, SavedCase):
            self.cases[record.sample_id] = record
        elif isinstance(record, SavedGrade):
            self.grades.append(record)
        else:
            self.spans += record


def refuse_used(folder: Path, others: Sequence[str] = ()) -> None:
    if folder.is_file():
        raise InputError(folder, "", "is a file, and a run needs a folder")
    for name in (JOURNAL_FILE, *_RESULTS, *others):
        if (folder / name).exists():
            raise InputError(folder, "", f"already holds {name}. Go on with --resume, or replace it with --overwrite.")


def spare_inputs(*folders: Path, others: Sequence[str] = ()) -> None:
    """`--overwrite` is meant for an earlier run, not for questions or a manifest that have the name of a result."""
    refuse_overwriting(*{folder / name for folder in folders for name in (JOURNAL_FILE, *_RESULTS, *others)})


def clear_results(*folders: Path, others: Sequence[str] = ()) -> None:
    """So that a run that is cut short cannot be taken for a finished one."""
    for folder in folders:
        for name in (*_RESULTS, *others):
            (folder / name).unlink(missing_ok=True)


def write_run(folder: Path, run: Run) -> None:
    scores = io.StringIO()
    labels = (*LABEL_COLUMNS, *REPEAT_COLUMNS) if run.repeats > 1 else LABEL_COLUMNS
    rows = (
        [
            *(getattr(sample, column.removeprefix("sample_")) for column in labels),
            *(_as_written(sample.scores.get(name)) for name in SAMPLE_METRICS),
        ]
        for sample in run.samples
    )
    write_table(scores, [*labels, *SAMPLE_METRICS], rows)
    for name, text in ({SCORES_FILE: scores.getvalue()} | run_documents(run)).items():
        write_atomically(folder / name, text)
    # Last, since it marks the run as finished.
    write_atomically(folder / SUMMARY_FILE, summary_text(run))


def write_side_by_side(folder: Path, runs: Sequence[Run]) -> None:
    for name, text in side_by_side_documents(runs).items():
        write_atomically(folder / name, text)


def write_traces(folder: Path, traces: Iterable[list[Span]]) -> None:
    lines = [otlp_json.encode(spans).rstrip() + b"\n" for spans in map(_unnumbered, traces) if spans]
    if lines:
        write_atomically(folder / TRACES_FILE, b"".join(lines))


def _unnumbered(spans: list[Span]) -> list[Span]:
    """The target's process may have served others too, and the gate would take their numbers for lost requests."""

    def stripped(span: Span) -> Span:
        kept = {name: value for name, value in span.attributes.items() if not name.startswith(attr.SEQUENCE_PREFIX)}
        return msgspec.structs.replace(span, attributes=kept)

    return [stripped(span) for span in spans if not is_checkpoint(span)]


def _as_written(value: float | None) -> float | None:
    return int(value) if value is not None and value.is_integer() else value


def document_names(config: EvalConfig, folders: Iterable[Path]) -> dict[str, str]:
    """The ids behind the tokens of these runs, also those of a key that was made for one."""
    journals = list(map(Journal, folders))
    made = {each.header.made_key for each in journals if each.header and each.header.made_key}
    keys = [*load_keys(config.key_file), *map(Key, made)]
    # A reply may give ids that the corpus lacks.
    replies = (attempt.answer for journal in journals for attempt in journal.attempts if attempt.answer)
    given = {doc for reply in replies for doc in (*(reply.retrieved or ()), *(reply.cited or ()))}
    names = {key.token("doc", doc): doc for key in keys for doc in given}
    return names | dict(KnowledgeBase(config.read_corpus(), keys, config.manifest).manifests.names())
