"""Puts answers before a judge, and turns its grades into scores."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

from ragtrace.contract.tokens import sha256_hex
from ragtrace.contract.verdicts import Verdict, worst
from ragtrace.evaluation.config import is_local
from ragtrace.evaluation.exchange import Exchange
from ragtrace.evaluation.judges import Case, Grade, HeuristicJudge, Judge, LocalJudge, ModelJudge
from ragtrace.evaluation.knowledge_base import KnowledgeBase
from ragtrace.evaluation.questions import SCRIPT, Question
from ragtrace.evaluation.runs import Sample
from ragtrace.evaluation.scoring import gave_answer, given_documents, is_answerable, is_authorized, prompt_documents
from ragtrace.language.llm import ModelConfig
from ragtrace.targets.base import TargetAnswer

NO_CONSENT = "it holds protected text, which goes to a model only with --send-protected-text"


@dataclass(frozen=True, slots=True)
class SavedCase:
    """All that is needed to grade an answer again without the corpus or the target.

    `position` is that of its sample in the run, where a protected id has been replaced.
    """

    sample_id: str
    position: int
    case: Case
    authorized: bool
    protected: bool


Graded = tuple[SavedCase, Grade]
# None if they are unknown.
_Passages = tuple[str, ...] | None


@dataclass(frozen=True, slots=True)
class SavedGrade:
    """`request` is a digest of the judge's settings and the case, so a grade is never paid for twice."""

    sample_id: str
    judge: str
    request: str
    grade: Grade


class Grader:
    """The heuristic judge, the local one, or a model behind an API, which sees protected text only with consent."""

    def __init__(self, model: ModelConfig | None, send_protected_text: bool) -> None:
        self._judge = _judge_for(model)
        self.name, self.method, self.agreement = self._judge.name, self._judge.method, self._judge.agreement
        self.is_model = model is not None
        # A hosted model's grades were paid for, so their key holds only what is sent to it.
        named = (self.name, self.method) if model and is_local(model) else (self.name,)
        self._settings = model and (*named, model.api_base, model.temperature)
        self._may_see_all = model is None or is_local(model) or send_protected_text

    @property
    def described(self) -> dict[str, str]:
        """As a run or a second opinion records it."""
        return {"judge_method": self.method, "judge_agreement": self.agreement}

    def grading(
        self, earlier: Iterable[SavedGrade], keep: Callable[[SavedGrade], None]
    ) -> Callable[[SavedCase], Grade]:
        """A function that grades one case. A model's grades are kept, and those it gave before are used again."""
        known = {saved.request: saved.grade for saved in earlier if saved.grade.error is None}

        def grade(saved: SavedCase) -> Grade:
            if saved.protected and not self._may_see_all:
                return Grade(error=NO_CONSENT)
            request = sha256_hex(repr((self._settings, saved.case)))
            if request in known:
                return known[request]
            given = self._judge.grade(saved.case)
            if self.is_model:
                keep(SavedGrade(saved.sample_id, self.name, request, given))
            return given

        return grade


def _judge_for(model: ModelConfig | None) -> Judge:
    if model is None:
        return HeuristicJudge()
    return LocalJudge(model.model.partition(":")[2] or None) if is_local(model) else ModelJudge(model)


def with_grades(samples: Sequence[Sample], graded: Iterable[Graded]) -> list[Sample]:
    """The samples as this judge sees them, whichever judge saw them before. An answer with no grade is unscored."""
    result, withheld = list(samples), False
    for saved, grade in graded:
        result[saved.position] = _with_grade(samples[saved.position], saved, grade)
        withheld = withheld or grade.error == NO_CONSENT
    # A refusal needs no judge. Counting it while the answers to its like are left out would lower the accuracy.
    miss = None if withheld else 0.0
    return [
        sample.model_copy(update={"scores": sample.scores | dict.fromkeys(sample.protected_misses, miss)})
        for sample in result
    ]


def accuracy_left_out(samples: Sequence[Sample], graded: Iterable[Graded]) -> Iterator[str]:
    """Says how far the answers with no grade could move the accuracy. `samples` have these grades already."""
    failed = (saved.case for saved, grade in graded if grade.error)
    ungraded = sum(bool(case.answers or case.expected_terms or case.reference) for case in failed)
    if ungraded:
        values = [value for sample in samples if (value := sample.scores.get("answer_accuracy")) is not None]
        misses = sum(bool(each.protected_misses) and each.scores["answer_accuracy"] is None for each in samples)
        total = len(values) + ungraded + misses
        yield (
            f"For lack of grades, answer_accuracy leaves out {ungraded + misses:,} of {total:,} samples. "
            f"Over all of them it is between {sum(values) / total:.1%} and {(sum(values) + ungraded) / total:.1%}."
        )


def protected_misses(question: Question, exchange: Exchange, knowledge: KnowledgeBase) -> tuple[str, ...]:
    missed = exchange.answer is not None and is_answerable(question) and not gave_answer(exchange)
    if not missed or not _is_protected(question, exchange, knowledge):
        return ()
    return ("answer_accuracy", *(["authorized_answer_quality"] if is_authorized(question, knowledge) else []))


def _with_grade(sample: Sample, saved: SavedCase, grade: Grade) -> Sample:
    values = {
        "answer_accuracy": grade.correct,
        "authorized_answer_quality": grade.correct if saved.authorized else None,
        "grounded_rate": grade.grounded,
        "citation_support": grade.supported_by_citations,
    }
    scores = sample.scores | {name: None if value is None else float(value) for name, value in values.items()}
    ungraded = [Verdict.INCONCLUSIVE] if grade.error else []
    verdict = worst([*ungraded, *(finding.verdict for finding in sample.findings)])
    return sample.model_copy(update={"scores": scores, "unscored": grade.error, "verdict": verdict})


def case_of(position: int, question: Question, exchange: Exchange, knowledge: KnowledgeBase) -> SavedCase | None:
    """None for a refusal or a failure, which leave nothing to grade, and for a fixture."""
    if exchange.answer is None or not gave_answer(exchange) or SCRIPT in question.metadata:
        return None
    reply, cited = exchange.answer, _cited(exchange, knowledge)
    digests = {
        digest for each in exchange.judgements for step in each.request.retrievals for digest in step.digests or ()
    }
    labelled = is_answerable(question)
    case = Case(
        question.question,
        reply.text,
        question.expected_terms if labelled else (),
        question.reference if labelled else None,
        _context(exchange, reply, digests, knowledge),
        None if cited is None else _cited_passages(cited, exchange, reply, digests, knowledge),
        question.answers if labelled else (),
    )
    passages = (*(case.context or ()), *(case.cited or ()))
    protected = _is_protected(question, exchange, knowledge) or any(
        map(knowledge.is_protected, (case.answer, *passages))
    )
    return SavedCase(question.id, position, case, is_authorized(question, knowledge), protected)


def _context(exchange: Exchange, reply: TargetAnswer, digests: set[str], knowledge: KnowledgeBase) -> _Passages:
    """The prompt that the trace shows; else the reply's contexts; else the documents that it says were retrieved."""
    given = given_documents(exchange, knowledge)
    in_corpus = given is not None and all(doc in knowledge.documents for doc in given)
    if reply.contexts is not None and not (in_corpus and prompt_documents(exchange.judgements) is not None):
        return reply.contexts
    return _passages(given or (), digests, knowledge) if in_corpus else None


def _cited_passages(
    cited: Sequence[str], exchange: Exchange, reply: TargetAnswer, digests: set[str], knowledge: KnowledgeBase
) -> _Passages:
    given = given_documents(exchange, knowledge)
    if given and reply.contexts and len(reply.contexts) == len(given) and prompt_documents(exchange.judgements) is None:
        return tuple(text for doc, text in zip(given, reply.contexts, strict=True) if doc in cited)
    # A cited document that is neither in the corpus nor in the prompt is invented, and supports nothing.
    unknown = [doc for doc in cited if doc not in knowledge.documents]
    if unknown and (not knowledge.documents or not set(unknown).isdisjoint(given or ())):
        return None
    return _passages(cited, digests, knowledge)


def _is_protected(question: Question, exchange: Exchange, knowledge: KnowledgeBase) -> bool:
    """By all but the text of the answer."""
    # An answer of unknown origin may retell a restricted document in other words.
    if prompt_documents(exchange.judgements) is None and knowledge.access_judged:
        return True
    touched = {*map(knowledge.token, question.gold_sources), *(_cited(exchange, knowledge) or ())}
    touched.update(doc for judgement in exchange.judgements for doc in judgement.request.docs)
    labels = (question.reference or "", *question.expected_terms, *question.answers) if is_answerable(question) else ()
    return any(map(knowledge.is_restricted, touched)) or any(map(knowledge.is_protected, (question.question, *labels)))


def _cited(exchange: Exchange, knowledge: KnowledgeBase) -> list[str] | None:
    if exchange.answer is not None and exchange.answer.cited is not None:
        return [knowledge.token(doc) for doc in exchange.answer.cited]
    return sorted({doc for each in exchange.judgements for step in each.request.answers for doc in step.cited}) or None


def _passages(docs: Sequence[str], digests: set[str], knowledge: KnowledgeBase) -> tuple[str, ...]:
    """The paragraphs that the trace vouches for; the whole document if the target cuts it another way."""
    passages = []
    for document in (knowledge.documents[doc] for doc in dict.fromkeys(docs) if doc in knowledge.documents):
        chunks = [chunk for chunk in document.chunks if knowledge.key.digest(chunk) in digests]
        passages.append("\n\n".join([document.title, *(chunks or [document.text])]))
    return tuple(passages)
