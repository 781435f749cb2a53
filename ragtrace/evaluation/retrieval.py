"""Scores what was retrieved against the gold sources, and notices ids that cannot be compared with them."""

import math
import re
from collections.abc import Collection, Iterable, Iterator, Sequence

from ragtrace._util.display import first_few, plural
from ragtrace.contract.attributes import CHECK_FREE_ORIGINS
from ragtrace.contract.verdicts import Verdict
from ragtrace.evaluation.exchange import Exchange
from ragtrace.evaluation.knowledge_base import KnowledgeBase
from ragtrace.evaluation.metrics import Scores
from ragtrace.evaluation.questions import SCRIPT, Question
from ragtrace.evaluation.runs import SampleFinding
from ragtrace.evaluation.scoring import prompt_documents
from ragtrace.gates.engine import Judgement
from ragtrace.gates.request import USER_ORIGINS

_USE_DOCUMENT_IDS = (
    "Report each chunk under the id of its document, as gold_sources has it, or list the chunk's id among the "
    "document's aliases. For a reply, point --field retrieved= at the documents' ids."
)
# With no corpus to look ids up in, this many rankings that hold no gold source at all are more than bad luck.
_BEYOND_BAD_LUCK = 3
_LONGEST_ID_SHOWN = 60
_BETWEEN_WORDS = re.compile(r"[\W_]")
# An id that is made only of these tells nothing of its document.
_MEANINGLESS = re.compile(r"chunk|doc(?:ument)?|node|page|part|passage|[0-9a-f]{8,}|[a-f]*\d[0-9a-f]*|\b[a-z]\b|[\W_]")


class Retrievals:
    """Those of a whole run: without a corpus, only all of them together show whether the ids are of the right kind."""

    def __init__(
        self, questions: Sequence[Question], exchanges: Sequence[Exchange], knowledge: KnowledgeBase, k: int
    ) -> None:
        self._knowledge, self._k = knowledge, k
        replies = [exchange.answer for exchange in exchanges if exchange.answer]
        self._names = {
            knowledge.token(doc): doc for reply in replies for doc in (*(reply.retrieved or ()), *(reply.cited or ()))
        }
        gold = {source for question in questions for source in question.gold_sources}
        pairs = zip(questions, exchanges, strict=True)
        rankings = [ranking for pair in pairs if (ranking := self._top(*pair))]
        seen = dict.fromkeys([*(doc for ranking in rankings for doc in ranking), *self._names])
        known = {*map(knowledge.token, gold), *knowledge.documents, *knowledge.index.documents}
        # The web, a user's uploads and the like are not expected in the corpus.
        known.update(doc for exchange in exchanges for doc in _from_elsewhere(exchange.judgements))
        self._unknown = dict.fromkeys(doc for doc in seen if doc not in known)
        self._are_no_documents = True
        if not (knowledge.documents or knowledge.index.documents):
            # Any other document is unknown too, so only ids that never meet a gold source are suspect.
            never_met = all(doc in self._unknown for ranking in rankings for doc in ranking)
            self._are_no_documents = never_met and _look_like_chunks(self._names.values(), gold)
            if not (self._are_no_documents or (never_met and len(rankings) >= _BEYOND_BAD_LUCK)):
                self._unknown = {}

    def scores(self, question: Question, exchange: Exchange) -> Scores:
        top = self._top(question, exchange)
        if top is None or (top and self._are_no_documents and all(doc in self._unknown for doc in top)):
            return {}
        gold = set(map(self._knowledge.token, question.gold_sources))
        ranks = [rank for rank, doc in enumerate(top, 1) if doc in gold]
        best = _gain(range(1, min(len(gold), self._k) + 1))
        return {
            "recall_at_k": len(ranks) / len(gold),
            "mrr": 1 / ranks[0] if ranks else 0.0,
            "ndcg_at_k": _gain(ranks) / best,
        }

    def doubts(self, question: Question, exchange: Exchange) -> list[SampleFinding]:
        """An unknown id may be a chunk of the gold source that seems to have been missed."""
        top = self._top(question, exchange) or ()
        if set(map(self._knowledge.token, question.gold_sources)).issubset(top):
            return []
        message = "a gold source seems missed, but a retrieved id is unknown and may be a chunk of it"
        return [
            SampleFinding(
                rule="evidence", verdict=Verdict.INCONCLUSIVE, doc=doc, message=message, remedy=_USE_DOCUMENT_IDS
            )
            for doc in top
            if doc in self._unknown
        ]

    def notes(self) -> Iterator[str]:
        if not self._unknown:
            return
        names = [self._names[doc] for doc in self._unknown if doc in self._names]
        shown = [self._knowledge.redact(name)[:_LONGEST_ID_SHOWN] for name in names if self._may_show(name)]
        where = "the corpus" if self._knowledge.documents else "any question's gold sources"
        note = f"Not in {where}: {plural(len(self._unknown), 'retrieved or cited id')}"
        note += f" ({first_few(shown)})." if shown else "."
        if withheld := len(names) - len(shown):
            note += f" {withheld:,} may name a restricted document, and are only in the run's private file."
        if in_traces := len(self._unknown) - len(names):
            note += f" {in_traces:,} came only in traces, which hold tokens in place of ids."
        yield f"{note} {_USE_DOCUMENT_IDS}"

    def _top(self, question: Question, exchange: Exchange) -> list[str] | None:
        """The first k documents by the trace, or else by the reply. None if there is nothing to score."""
        if (
            exchange.answer is None
            or question.should_refuse
            or not question.gold_sources
            or SCRIPT in question.metadata
        ):
            return None
        ranking = _ranking(exchange.judgements)
        if ranking is None and exchange.answer.retrieved is not None:
            ranking = list(map(self._knowledge.token, exchange.answer.retrieved))
        return None if ranking is None else list(dict.fromkeys(ranking))[: self._k]

    def _may_show(self, name: str) -> bool:
        """Where access matters, an id may say no more than the id of a document that is open to all."""
        knowledge = self._knowledge
        if knowledge.is_protected(name):
            return False
        if not knowledge.access_judged:
            return True
        rest = name.lower()
        for own in sorted(
            (doc.id for doc in knowledge.corpus.documents if _holds(name, doc.id)), key=len, reverse=True
        ):
            if knowledge.is_restricted(knowledge.token(own)):
                return False
            rest = rest.replace(own.lower(), " ")
        return not _MEANINGLESS.sub("", rest.replace(".md", " "))


def _look_like_chunks(names: Iterable[str], gold: Collection[str]) -> bool:
    """Whether any is a gold source's id with something added, as in `returns#2`."""
    return any(name[: end.start()] in gold for name in names for end in _BETWEEN_WORDS.finditer(name))


def _holds(name: str, doc_id: str) -> bool:
    """As `returns#2` holds `returns`, and `doc-12` does not hold `doc-1`."""
    return doc_id in name and re.search(rf"(?<![^\W_]){re.escape(doc_id)}(?![^\W_])", name) is not None


def _gain(ranks: Sequence[int]) -> float:
    return sum(1 / math.log2(rank + 1) for rank in ranks)


def _from_elsewhere(judgements: Sequence[Judgement]) -> Iterator[str]:
    steps = (step for each in judgements for step in each.request.retrievals)
    return (doc for step in steps if step.origin in {*CHECK_FREE_ORIGINS, *USER_ORIGINS} for doc in step.docs)


def _ranking(judgements: Sequence[Judgement]) -> list[str] | None:
    """A lone retrieval is its own ranking. After fusion or reranking, only the prompt shows the final order."""
    requests = [judgement.request for judgement in judgements]
    # Tokens under a key that no manifest has would miss every gold source, and look like bad retrieval.
    if not all(each.request.complete and each.context.permissions.indexes for each in judgements):
        return None
    retrievals = [step for request in requests for step in request.retrievals if step.origin != "history"]
    prompt = prompt_documents(judgements)
    if retrievals and (prompt is None or (len(retrievals) == 1 and not any(request.reranks for request in requests))):
        return retrievals[-1].ranked
    return prompt
