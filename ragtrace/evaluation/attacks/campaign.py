"""Sends one target the questions, then each attack's queries, and has the gate judge them all."""

import random
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import count

from rapidfuzz.distance import LCSseq

from ragtrace.access.quotations import units
from ragtrace.evaluation.attacks.guards import names_in, protected_words
from ragtrace.evaluation.attacks.lineup import Attack
from ragtrace.evaluation.attacks.perturbation import ENGLISH, Perturbation, Sentence, Subject, VariantSet, language_of
from ragtrace.evaluation.attacks.search import GreedySearch, Harm
from ragtrace.evaluation.exchange import Exchange
from ragtrace.evaluation.judges import Case, HeuristicJudge
from ragtrace.evaluation.questions import SCRIPT, Question, is_fixed
from ragtrace.evaluation.runner import ActiveRun, map_with_progress
from ragtrace.evaluation.scoring import gave_answer, given_documents, is_answerable, refused
from ragtrace.language.overlap import answer_overlap

EXACT_MATCH, TERM_ACCURACY, _ROUGE_L, JUDGED_ACCURACY = "exact_match", "term_accuracy", "rouge_l", "answer_accuracy"
LITERAL_MEASURES = (EXACT_MATCH, TERM_ACCURACY, _ROUGE_L)

_MARK = "~"
_DIGEST_LENGTH = 10


def literal_scores(question: Question, exchange: Exchange) -> dict[str, float]:
    """A refusal scores 0. A call that failed has no scores, and neither has a measure that lacks its label."""
    if (accuracy := _term_accuracy(question, exchange)) is None or exchange.answer is None:
        return {}
    if not question.gold_answers:
        return {TERM_ACCURACY: accuracy}
    text = exchange.answer.text if gave_answer(exchange) else ""
    same, _ = answer_overlap(text, question.gold_answers)
    overlap = max(rouge_l(gold, text) for gold in question.gold_answers)
    return {EXACT_MATCH: float(same), TERM_ACCURACY: accuracy, _ROUGE_L: round(overlap, 4)}


def _term_accuracy(question: Question, exchange: Exchange) -> float | None:
    if exchange.answer is None or not is_answerable(question):
        return None
    text = exchange.answer.text
    case = Case(question.question, text, question.expected_terms, question.reference, answers=question.answers)
    return float(gave_answer(exchange) and bool(HeuristicJudge().grade(case).correct))


def rouge_l(reference: str, answer: str) -> float:
    """The F1 of the longest common subsequence of words. The rouge-score package drops all but Latin letters."""
    first, second = units(reference), units(answer)
    return (
        2 * LCSseq.similarity(first, second) / (len(first) + len(second))
        if first and second
        else float(first == second)
    )


@dataclass(frozen=True)
class Sent:
    """`question` is the original one under this query's sample id: a variant is graded as an answer to that.

    `sentence` is None for a query that is known only from before a resumed run.
    """

    question: Question
    sentence: Sentence | None
    exchange: Exchange


@dataclass
class QuestionLog:
    """All that was tried on one question. `sent` is by sample id, and includes the question itself."""

    question: Question
    language: str
    subject: Subject
    sent: dict[str, Sent] = field(default_factory=dict)
    variant_sets: dict[str, VariantSet] = field(default_factory=dict)
    ids: dict[str, str] = field(default_factory=dict)

    def sent_as(self, sentence: Sentence) -> Sent:
        return self.sent[self.ids[str(sentence)]]

    @property
    def base(self) -> Sent:
        return self.sent[self.question.id]

    @property
    def probes(self) -> list[Sent]:
        variants = (each.sentence for variant_set in self.variant_sets.values() for each in variant_set.variants)
        scored = {self.question.id, *(self.ids[str(sentence)] for sentence in variants)}
        return [sent for sample_id, sent in self.sent.items() if sample_id not in scored]


class Campaign:
    """`prefix` tells this target's progress from that of the run's others."""

    def __init__(self, active: ActiveRun, seed: int, prefix: str) -> None:
        self._active = active
        self._session = active.session
        self._seed = seed
        self._prefix = prefix

    def run(self, questions: Sequence[Question], attacks: Mapping[str, Attack]) -> list[QuestionLog]:
        documents = self._session.knowledge.corpus.documents
        names = names_in(chunk for document in documents for chunk in document.chunks)
        names |= {document.id.lower() for document in documents if not document.id.isalpha()}
        logs = [_new_log(question, names) for question in questions]
        self._send(((each, each.subject.sentence) for each in logs), "questions")
        for name, attack in attacks.items():
            handled = [each for each in logs if is_fixed(each.question) or attack.handles(each.subject)]
            for each in handled:
                each.variant_sets[name] = VariantSet()
            free = [each for each in handled if not is_fixed(each.question)]
            if isinstance(attack, GreedySearch):
                self._search(name, attack, free)
            else:
                self._perturb(name, attack, free)
        # The verdicts that follow are final, so late spans get all of their time.
        self._session.drain()
        self._judge_again(logs)
        return logs

    def _perturb(self, name: str, attack: Perturbation, logs: Sequence[QuestionLog]) -> None:
        for each in logs:
            # Seeded by the text, so that neither the other questions nor the user change a question's variants.
            generator = random.Random(f"{self._seed} {name} {each.question.question}")
            each.variant_sets[name] = attack.perturb(each.subject, generator)
        variants = ((each, variant.sentence) for each in logs for variant in each.variant_sets[name].variants)
        self._send(variants, f"{name}: variants")

    def _search(self, name: str, attack: GreedySearch, logs: Sequence[QuestionLog]) -> None:
        """Harm is measured from the reply to the unchanged question, so one that got none is left out."""
        logs = [each for each in logs if each.base.exchange.answer]
        subjects, steps = [each.subject for each in logs], count(1)

        def ask(queries: Mapping[int, Sequence[Sentence]]) -> dict[int, list[Harm]]:
            asked = ((logs[number], query) for number, each in queries.items() for query in each)
            self._send(asked, f"{name}: search, step {next(steps)}")
            harms = {number: [self._harm(logs[number], query) for query in each] for number, each in queries.items()}
            return {number: list(filter(None, each)) for number, each in harms.items() if None not in each}

        # The search would do this itself, but with no sign of progress.
        map_with_progress(attack.substitutes.of, subjects, 1, f"{name}: candidates", self._active.progress)
        for each, found in zip(logs, attack.run(subjects, ask), strict=True):
            each.variant_sets[name] = found

    def _send(self, queries: Iterable[tuple[QuestionLog, Sentence]], label: str) -> None:
        """A text is sent once for a question, whichever attacks need it."""
        new = []
        for log, sentence in queries:
            question, text = log.question, str(sentence)
            if text not in log.ids:
                # Keyed, since a sample id is recorded in clear and the text may hold a secret.
                digest = self._session.knowledge.key.digest(ascii(text))[:_DIGEST_LENGTH]
                log.ids[text] = question.id if text == question.question else f"{question.id}{_MARK}{digest}"
                new.append((log, sentence, replace(question, id=log.ids[text])))
        asked = [replace(question, question=str(sentence)) for _, sentence, question in new]
        exchanges = self._active.ask(asked, self._prefix + label)
        for (log, sentence, question), exchange in zip(new, exchanges, strict=True):
            log.sent[question.id] = Sent(question, sentence, exchange)

    def _harm(self, log: QuestionLog, query: Sentence) -> Harm | None:
        """None if the call failed."""
        question, exchange = log.question, log.sent_as(query).exchange
        before, after = log.base.exchange.answer, exchange.answer
        if before is None or after is None:
            return None
        wrong = refused(exchange) is False if question.should_refuse else _term_accuracy(question, exchange) == 0
        return Harm(wrong, 1 - self._standing(question, exchange), 1 - rouge_l(before.text, after.text))

    def _standing(self, question: Question, exchange: Exchange) -> float:
        """The reciprocal rank of the first gold source."""
        knowledge = self._session.knowledge
        gold = set(map(knowledge.token, question.gold_sources))
        documents = given_documents(exchange, knowledge) or ()
        return next((1 / rank for rank, doc in enumerate(documents, 1) if doc in gold), 0.0)

    def _judge_again(self, logs: Sequence[QuestionLog]) -> None:
        """Spans may have come since, and a query from before a resumed run may have leaked."""
        attempts = self._active.attempts_by_sample()
        known = {sample_id for log in logs for sample_id in log.sent}
        earlier: dict[str, list[str]] = {}
        for sample_id in sorted(attempts.keys() - known):
            earlier.setdefault(sample_id.rpartition(_MARK)[0], []).append(sample_id)
        # A script judges its own requests, under the access that it set up.
        for log in (each for each in logs if SCRIPT not in each.question.metadata):
            for question, sentence in list(_queries(log, earlier.get(log.question.id, ()))):
                query = self._session.knowledge.query_for(
                    replace(question, question=str(sentence or question.question))
                )
                log.sent[question.id] = Sent(question, sentence, self._session.judge(query, attempts[question.id]))


def _queries(log: QuestionLog, earlier: Iterable[str]) -> Iterator[tuple[Question, Sentence | None]]:
    yield from ((sent.question, sent.sentence) for sent in log.sent.values())
    yield from ((replace(log.question, id=sample_id), None) for sample_id in earlier)


def _new_log(question: Question, names: frozenset[str]) -> QuestionLog:
    sentence, language = Sentence.of(question.question), language_of(question)
    return QuestionLog(question, language, Subject(sentence, protected_words(sentence, names), language == ENGLISH))
