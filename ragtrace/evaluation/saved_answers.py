"""Answers that were made elsewhere, read from a file. They stand in for a target."""

import re
from collections.abc import Collection, Mapping
from pathlib import Path

from ragtrace._util.tables import column_name
from ragtrace.contract.errors import InputError, RagtraceError
from ragtrace.contract.tokens import sha256_hex
from ragtrace.evaluation.records import Layout, Record, read_records
from ragtrace.targets.base import Query, TargetAnswer, TargetError
from ragtrace.targets.fields import REPLY_FIELDS, Fields, value_at

NO_ANSWER = "the file of answers has none for it"

_FIELDS = ("id", *REPLY_FIELDS)
_COMMA = re.compile(",")
_WHOLE_NUMBER = re.compile(r"0*(\d+?)(?:\.0+)?")


class SavedAnswers:
    """`question_ids` are those of every split. `unknown_ids` are the file's ids that are none of them."""

    def __init__(
        self, path: Path, question_ids: Collection[str], fields: Mapping[str, str], encoding: str | None
    ) -> None:
        if unknown := sorted(fields.keys() - set(_FIELDS)):
            raise RagtraceError(f"{unknown[0]!r} is not a field of an answer. The fields are {', '.join(_FIELDS)}.")
        self._lines: dict[str, tuple[TargetAnswer, bool]] = {}
        places: dict[str, str] = {}
        matched = _IdMatcher(question_ids)
        columns = tuple(column_name(fields.get(name, name)) for name in ("id", "answer"))
        records = list(read_records(path, Layout("answer", columns, 1), encoding))
        for name, where in fields.items():
            if where and not where.endswith("?") and all(_mapped(values, where) is None for _, values in records):
                raise InputError(path, "", f"no line has {where!r}; correct --field {name}")
        for place, values in records:
            own = {key: value for key, value in values.items() if column_name(key) not in fields}
            record = Record(path, place, own | {name: _mapped(values, at) for name, at in fields.items()}, _FIELDS)
            sample_id = matched(record.required("id"))
            if sample_id in places:
                raise record.error(f"its id is already used at {places[sample_id]}. Give one answer to a question.")
            places[sample_id], self._lines[sample_id] = place, _read_answer(record)
        self.unknown_ids = [sample_id for sample_id in self._lines if sample_id not in question_ids]
        if len(self.unknown_ids) == len(self._lines):
            raise InputError(path, "", "none of its ids is that of a question" if records else "holds no answers")
        # A flag that is false on every line is an exporter's default, and says nothing.
        self.flags_refusals = len(records) == 1 or any(each.refused is not False for each, _ in self._lines.values())
        texts = [(name, each.text, each.contexts, each) for name, (each, _) in sorted(self._lines.items())]
        self.identity = {"kind": "saved answers", "answers_sha256": sha256_hex(ascii(texts))}

    def ask(self, query: Query, traceparent: str) -> TargetAnswer:
        answer, is_given = self._lines.get(query.sample_id or "", (TargetAnswer(""), False))
        if not is_given:
            raise TargetError(NO_ANSWER, partial=answer)
        return answer

    def close(self) -> None:
        pass


class _IdMatcher:
    """A spreadsheet or a data frame may have turned the id 007 into 7 or 7.0."""

    def __init__(self, ids: Collection[str]) -> None:
        self._ids = ids
        self._by_number: dict[str, list[str]] = {}
        for each in ids:
            if number := _WHOLE_NUMBER.fullmatch(each):
                self._by_number.setdefault(number[1], []).append(each)

    def __call__(self, written: str) -> str:
        number = None if written in self._ids else _WHOLE_NUMBER.fullmatch(written)
        alike = self._by_number.get(number[1], []) if number else []
        return alike[0] if len(alike) == 1 else written


def _mapped(values: Mapping[str, object], path: str) -> object:
    found = value_at(values, path)
    return values.get(column_name(path)) if found is None else found


def _read_answer(record: Record) -> tuple[TargetAnswer, bool]:
    """With whether the line has an answer at all: null stands for a call that failed."""
    record.refuse_misspelt(("contexts", "retrieved", "refused"))
    refused = record.boolean("refused")
    if "answer" not in record.known and not refused:
        raise record.error("answer is missing. If it has another name, map it with --field answer=NAME.")
    reply = {
        "answer": record.text("answer") or "",
        "refused": refused,
        "usage": record.known.get("usage"),
        "contexts": record.items("contexts", None),
        "retrieved": record.items("retrieved", _COMMA),
        "cited": record.items("cited", _COMMA),
    }
    try:
        answer = Fields({name: name for name in reply}).answer(reply)
    except TargetError as error:
        raise record.error(error.reason.removeprefix("the reply's ")) from None
    return answer, bool(refused) or record.known["answer"] is not None
