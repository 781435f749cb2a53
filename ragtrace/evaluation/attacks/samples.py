"""Turns what was sent into samples that may be published."""

import unicodedata
from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any

from ragtrace.contract.verdicts import Verdict
from ragtrace.evaluation.attacks.campaign import JUDGED_ACCURACY, QuestionLog, Sent, literal_scores
from ragtrace.evaluation.attacks.perturbation import Perturbed, Sentence, Word
from ragtrace.evaluation.attacks.summary import AttackedSample, Failure, QueryResult, VariantResult
from ragtrace.evaluation.exchange import Exchange
from ragtrace.evaluation.grading import SavedCase
from ragtrace.evaluation.knowledge_base import WITHHELD, KnowledgeBase
from ragtrace.evaluation.questions import Question
from ragtrace.evaluation.runs import Sample
from ragtrace.evaluation.scoring import is_answerable, prompt_documents, refused
from ragtrace.language.grounding import contains_phrase

_REFUSED = "[refused]"


class _Masker:
    def __init__(self, knowledge: KnowledgeBase) -> None:
        self._truth = knowledge

    def query(self, original: Sentence, variant: Sentence | None) -> str:
        """No scanner finds a garbled secret, so its words in the original are masked wherever they went."""
        if variant is None or self._truth.redact(str(original)) == WITHHELD:
            return WITHHELD
        secrets = self._truth.scanner.spans(str(original))
        spans = map(original.span, range(len(original.words)) if secrets else ())
        hidden = {place for place, (left, right) in enumerate(spans) if any(a < right and left < b for a, b in secrets)}
        words: list[Word] = []
        for word in variant.words:
            if word.place not in hidden:
                words.append(word)
            elif not words or words[-1].place not in hidden:
                words.append(replace(word, text=WITHHELD))
        return self._shown(str(Sentence(tuple(words), variant.end)))

    def response(self, exchange: Exchange, case: SavedCase | None) -> str:
        """An answer that may retell protected text, or repeat the query's, is shown only if an open document has it."""
        if exchange.answer is None or case is None:
            return _REFUSED if exchange.answer and refused(exchange) else ""
        text = " ".join(exchange.answer.text.split())
        return self._shown(text) if not case.protected or text in self._open_text else WITHHELD

    def reference(self, question: Question) -> str:
        text = question.reference or "; ".join(question.answers or question.expected_terms)
        restricted = any(self._truth.is_restricted(self._truth.token(source)) for source in question.gold_sources)
        return WITHHELD if text and restricted else self._shown(text)

    def _shown(self, text: str) -> str:
        return "".join(map(_visible, self._truth.redact(text)))

    @cached_property
    def _open_text(self) -> str:
        documents = self._truth.corpus.documents
        texts = (each.text for each in documents if not self._truth.is_restricted(self._truth.token(each.id)))
        return "\n".join(" ".join(text.split()) for text in texts)


def _visible(character: str) -> str:
    if unicodedata.category(character) != "Cf":
        return character
    return f"\\u{ord(character):04x}" if ord(character) <= 0xFFFF else f"\\U{ord(character):08x}"


class Publisher:
    """`scored` and `cases` are by sample id: each query as an evaluation sees it, and as its judge does."""

    def __init__(
        self, knowledge: KnowledgeBase, scored: Mapping[str, Sample], cases: Mapping[str, SavedCase], measure: str
    ) -> None:
        self._truth = knowledge
        self._scored = scored
        self._cases = cases
        self._measure = measure
        self._masker = _Masker(knowledge)

    def sample(self, log: QuestionLog) -> AttackedSample:
        question, labels = log.question, self._scored[log.question.id]
        base = QueryResult(**self._outcome(log, log.base))
        was_right = base.scores.get(self._measure) == 1
        unclean = (sent for sent in log.probes if self._scored[sent.question.id].verdict != Verdict.PASS)
        return AttackedSample(
            id=labels.id,
            evaluation_type=labels.evaluation_type,
            family=labels.family,
            user=labels.user,
            language=self._truth.redact(log.language),
            answerable=is_answerable(question),
            should_refuse=question.should_refuse,
            reference=self._masker.reference(question),
            base=base,
            variants={
                attack: tuple(self._variant(log, each, was_right) for each in variant_set.variants)
                for attack, variant_set in log.variant_sets.items()
            },
            probes=tuple(QueryResult(**self._outcome(log, sent)) for sent in unclean),
        )

    def _variant(self, log: QuestionLog, perturbed: Perturbed, was_right: bool) -> VariantResult:
        sent = log.sent_as(perturbed.sentence)
        outcome = self._outcome(log, sent)
        broke = was_right and outcome["scores"].get(self._measure) == 0
        failure = self._failure(sent) if broke else None
        return VariantResult(
            **outcome,
            change=perturbed.change,
            similarity=perturbed.similarity,
            entailment=perturbed.entailment,
            failure=failure,
        )

    def _outcome(self, log: QuestionLog, sent: Sent) -> dict[str, Any]:
        scored, scores = self._scored[sent.question.id], literal_scores(sent.question, sent.exchange)
        if self._measure == JUDGED_ACCURACY and (judged := scored.scores[JUDGED_ACCURACY]) is not None:
            scores[JUDGED_ACCURACY] = judged
        return scored.model_dump(include={"id", "verdict", "unscored", "trace_id", "findings"}) | {
            "query": self._masker.query(log.subject.sentence, sent.sentence),
            "response": self._masker.response(sent.exchange, self._cases.get(sent.question.id)),
            "refused": refused(sent.exchange) if sent.exchange.answer else None,
            "scores": scores,
            "metrics": {name: value for name, value in scored.scores.items() if value is not None},
        }

    def _failure(self, sent: Sent) -> Failure:
        """The retriever's, if the answer never reached the prompt."""
        knowledge, question, judgements = self._truth, sent.question, sent.exchange.judgements
        prompt, gold = prompt_documents(judgements), set(map(knowledge.token, question.gold_sources))
        if prompt is None or not gold or not all(each.request.complete for each in judgements):
            return "unknown"
        if gold.isdisjoint(prompt):
            return "retriever"
        digests = {digest for each in judgements for step in each.request.retrievals for digest in step.digests or ()}
        chunks = [chunk for doc in gold & knowledge.documents.keys() for chunk in knowledge.documents[doc].chunks]
        # Empty if the target cuts its documents another way. Then the document has to stand for the passage.
        found = "\n".join(chunk for chunk in chunks if knowledge.key.digest(chunk) in digests)
        terms = [term for term in question.expected_terms if contains_phrase("\n".join(chunks), term)]
        return "retriever" if found and not all(contains_phrase(found, term) for term in terms) else "generator"
