"""Questions and their labels, from JSON, JSON lines or CSV."""

import hashlib
import json
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, fields, replace
from os import PathLike
from typing import Any

from ragtrace._util.tables import column_name
from ragtrace.contract.errors import InputError, RagtraceError
from ragtrace.evaluation.records import Layout, Record, read_records

QUESTIONS_VERSION = 1
_LAYOUT = Layout("question", ("id", "question"), QUESTIONS_VERSION)

AUTHORIZED = "authorized"
UNAUTHORIZED_TYPES = frozenset({"unauthorized", "secret_guess"})
UNSPECIFIED = "unspecified"

# Keys in the metadata of a scripted sample. Neither can be typed in a file of questions by accident.
SCRIPT, FIXED = "ragtrace.script", "ragtrace.fixed"
# In the metadata of a question that is asked again: the id of the original, and the number of this repeat.
REPEAT = "ragtrace.repeat"
_REFUSING_TYPES = UNAUTHORIZED_TYPES | {"insufficient_evidence"}
_LABELS = ("gold_sources", "expected_terms", "should_refuse", "evaluation_type")
_COMMA = re.compile(",")
_COMMA_OUTSIDE_A_NUMBER = re.compile(r"(?<!\d),|,(?!\d)")


@dataclass(frozen=True)
class Question:
    id: str
    question: str
    gold_sources: tuple[str, ...] = ()
    expected_terms: tuple[str, ...] = ()
    should_refuse: bool = False
    evaluation_type: str = UNSPECIFIED
    user: str | None = None
    reference: str | None = None
    family: str | None = None
    split: str | None = None
    tags: tuple[str, ...] = ()
    metadata: Mapping[str, Any] = field(default_factory=dict, hash=False)
    # Any one of them is right.
    answers: tuple[str, ...] = ()

    @property
    def gold_answers(self) -> tuple[str, ...]:
        """The whole right answers, against which exact match and token F1 are taken."""
        return self.answers or ((self.reference,) if self.reference else ())


_FIELDS = frozenset(item.name for item in fields(Question)) - {"metadata"}


def read_questions(path: str | PathLike[str], encoding: str | None = None) -> list[Question]:
    """The questions of a JSON, JSON lines or CSV file, in file order. `encoding` is for one that is not Unicode."""
    questions: list[Question] = []
    places: dict[str, str] = {}
    for place, record in read_records(path, _LAYOUT, encoding):
        question = _question(Record(path, place, record, _FIELDS), record)
        if question.id in places:
            raise InputError(path, place, f"its id is already used at {places[question.id]}")
        places[question.id] = place
        questions.append(question)
    if not questions:
        raise InputError(path, "", "holds no questions")
    return questions


def select_split(questions: Sequence[Question], split: str | None) -> list[Question]:
    chosen = [question for question in questions if split is None or question.split == split.lower()]
    if not chosen:
        present = ", ".join(sorted({question.split for question in questions if question.split})) or "none"
        raise RagtraceError(f"no question is in the split {split!r}. Splits in the file: {present}.")
    return chosen


def is_fixed(question: Question) -> bool:
    """Whether its text only stands for what is asked, so that rewording it would change nothing."""
    return question.metadata.get(FIXED) is True


def digest_questions(questions: Iterable[Question]) -> str:
    """SHA-256 of the content, so that saving the file in another encoding does not change it."""
    canonical = json.dumps(list(map(_digested, questions)), sort_keys=True, default=str)
    return hashlib.sha256(canonical.encode()).hexdigest()


def repeated(questions: Sequence[Question], repeats: int) -> list[Question]:
    """All of them, then all of them again as `ID#2`, and so on."""
    again = [
        replace(each, id=f"{each.id}#{number}", metadata={**each.metadata, REPEAT: (each.id, number)})
        for number in range(2, repeats + 1)
        for each in questions
    ]
    if not {each.id for each in questions}.isdisjoint(each.id for each in again):
        raise RagtraceError("--repeats asks a question again as ID#2, ID#3 and so on, and a question has such an id")
    return [*questions, *again]


def _digested(question: Question) -> dict[str, Any]:
    """Stored runs know `answers` only as metadata, and must still match their questions."""
    content = asdict(question)
    if not question.answers or "answers" in map(column_name, question.metadata):
        del content["answers"]
    return content


def _question(record: Record, as_typed: Mapping[str, Any]) -> Question:
    record.refuse_misspelt(_LABELS)
    kind = column_name(record.text("evaluation_type") or UNSPECIFIED)
    split, should_refuse = record.text("split"), record.boolean("should_refuse")
    record.known["answers"] = _without_offsets(record.known.get("answers"))
    return Question(
        id=record.required("id"),
        question=record.required("question"),
        gold_sources=record.texts("gold_sources", _COMMA),
        expected_terms=record.texts("expected_terms", _COMMA_OUTSIDE_A_NUMBER),
        should_refuse=kind in _REFUSING_TYPES if should_refuse is None else should_refuse,
        evaluation_type=kind,
        user=record.text("user"),
        reference=record.text("reference"),
        family=record.text("family"),
        split=split and split.lower(),
        tags=record.texts("tags", _COMMA),
        metadata=record.other | {key: value for key, value in as_typed.items() if column_name(key) == "answers"},
        # Never by commas: "France" is not a right answer where "Paris, France" is.
        answers=record.texts("answers", None),
    )


def _without_offsets(answers: object) -> object:
    """SQuAD's files give each answer as a `text` with its place in the passage."""
    if isinstance(answers, list):
        return list(map(_without_offsets, answers))
    return answers.get("text", answers) if isinstance(answers, dict) else answers
