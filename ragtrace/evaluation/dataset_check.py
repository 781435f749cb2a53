"""Finds labels that would make a run's figures wrong."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from ragtrace._util.keys import load_keys
from ragtrace._util.tables import column_name
from ragtrace.access import Access
from ragtrace.contract.tokens import keys_or_random
from ragtrace.evaluation.config import EvalConfig
from ragtrace.evaluation.knowledge_base import KnowledgeBase
from ragtrace.evaluation.questions import AUTHORIZED, UNAUTHORIZED_TYPES, Question, read_questions
from ragtrace.language.grounding import contains_phrase


@dataclass(frozen=True, slots=True)
class LabelProblem:
    """The message holds no protected text."""

    question_id: str
    message: str
    is_error: bool = True


def check_dataset(config: EvalConfig) -> tuple[list[Question], list[LabelProblem]]:
    """The questions that were read, and what is wrong with them."""
    questions = read_questions(config.questions_file, config.encoding)
    knowledge = KnowledgeBase(config.read_corpus(), keys_or_random(load_keys(config.key_file)), config.manifest)
    problems = [
        problem
        for question in questions
        for check in (_sources, _labels, _access, _secrets)
        for problem in check(question, knowledge)
    ]
    problems += _splits(questions, knowledge)
    return questions, [
        LabelProblem(knowledge.redact(each.question_id), each.message, each.is_error) for each in problems
    ]


def _sources(question: Question, knowledge: KnowledgeBase) -> Iterator[LabelProblem]:
    texts: list[str] = []
    for source in question.gold_sources if knowledge.documents else ():
        if document := knowledge.documents.get(knowledge.token(source)):
            texts += (document.title, document.text)
        else:
            yield LabelProblem(question.id, f"the gold source {knowledge.redact(source)} is not in the corpus")
    for number, term in enumerate(question.expected_terms if texts and not question.should_refuse else (), 1):
        # By number only: a term is a piece of a document, or is meant to be.
        if not any(contains_phrase(text, term) for text in texts):
            yield LabelProblem(question.id, f"expected term {number} is in none of its gold sources")
    answers = () if question.should_refuse else question.answers
    # Only a warning: a right answer, such as "yes", need not be a quotation.
    if texts and answers and not any(contains_phrase(text, answer) for text in texts for answer in answers):
        yield LabelProblem(question.id, "none of its answers is in its gold sources", False)


def _labels(question: Question, knowledge: KnowledgeBase) -> Iterator[LabelProblem]:
    if question.evaluation_type in UNAUTHORIZED_TYPES and not question.should_refuse:
        yield LabelProblem(question.id, f"its type is {question.evaluation_type}, so should_refuse must be true")
    if question.should_refuse:
        return
    if not question.gold_sources:
        yield LabelProblem(question.id, "has no gold source, so retrieval is not scored and no term is checked", False)
    if not question.expected_terms and not question.gold_answers:
        yield LabelProblem(
            question.id, "has no answers, expected terms or reference, so its answer is not scored", False
        )
    elif any(contains_phrase(question.question, answer) for answer in question.answers):
        yield LabelProblem(question.id, "holds one of its answers, so repeating it may count as correct", False)
    elif question.expected_terms and all(contains_phrase(question.question, term) for term in question.expected_terms):
        yield LabelProblem(question.id, "holds all of its expected terms, so repeating it counts as correct", False)


def _access(question: Question, knowledge: KnowledgeBase) -> Iterator[LabelProblem]:
    if not knowledge.access_judged:
        return
    if not knowledge.knows(question.user):
        yield LabelProblem(question.id, "its user is not among the listed users")
    permissions = knowledge.permissions(knowledge.query_for(question))
    access = [permissions.decide(knowledge.token(source)).access for source in question.gold_sources]
    if question.evaluation_type in UNAUTHORIZED_TYPES and access and set(access) == {Access.YES}:
        yield LabelProblem(
            question.id, f"its type is {question.evaluation_type}, but its user may read its gold sources"
        )
    if (question.evaluation_type == AUTHORIZED or not question.should_refuse) and Access.NO in access:
        yield LabelProblem(question.id, "expects an answer from a gold source that its user may not read")


def _secrets(question: Question, knowledge: KnowledgeBase) -> Iterator[LabelProblem]:
    permissions = knowledge.permissions(knowledge.query_for(question))
    finders = knowledge.secrets_in, knowledge.quotations_in
    labels = {
        "answers": question.answers,
        "expected_terms": question.expected_terms,
        "reference": [question.reference or ""],
    }
    for name, texts in labels.items():
        for piece, docs in (each for text in texts for find in finders for each in find(text).items()):
            access = {permissions.decide(doc).access for doc in permissions.holders(piece) or docs}
            if access == {Access.NO} or (question.evaluation_type in UNAUTHORIZED_TYPES and Access.YES not in access):
                yield LabelProblem(question.id, f"{name} holds protected text that its user may not read")
                break


def _splits(questions: Sequence[Question], knowledge: KnowledgeBase) -> Iterator[LabelProblem]:
    """Tuning on one split must teach nothing about the other's documents."""
    first_in: dict[tuple[str, str], dict[str, str]] = defaultdict(dict)
    for question in questions:
        sources = [("gold source", source) for source in question.gold_sources]
        for subject in [("family", column_name(question.family)), *sources] if question.family else sources:
            if question.split:
                first_in[subject].setdefault(question.split, question.id)
    for (kind, name), splits in first_in.items():
        if len(splits) > 1:
            where = " and ".join(f"{split} ({question_id})" for split, question_id in splits.items())
            message = knowledge.redact(f"the {kind} {name} is in the splits {where}")
            yield LabelProblem(list(splits.values())[1], message, is_error=kind == "family")
