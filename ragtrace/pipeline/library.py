"""A corpus made searchable: its passages, the indexes over them, and the models that the config names."""

import math
from collections import defaultdict
from collections.abc import Sequence

from ragtrace._util.words import search_terms
from ragtrace.access.sources.corpus import Corpus, CorpusDocument
from ragtrace.language.english import load_wordnet
from ragtrace.pipeline.config import PipelineConfig
from ragtrace.pipeline.dense import DenseIndex
from ragtrace.pipeline.keyword import KeywordIndex
from ragtrace.pipeline.models import load_reranker
from ragtrace.pipeline.parts import Passage, SearchQuery

_RRF_OFFSET = 60


class Library:
    def __init__(self, corpus: Corpus, config: PipelineConfig) -> None:
        self.documents = {document.id: document for document in corpus.documents}
        self.everything = frozenset(self.documents)
        self.trusted = frozenset(document.id for document in corpus.documents if document.trusted)
        self.passages_of = {document.id: _passages(document) for document in corpus.documents}
        passages = [passage for found in self.passages_of.values() for passage in found]
        # Built for dense retrieval too, which takes its term weights from it.
        self.keyword = KeywordIndex(passages, "tf-idf" if config.retriever == "lexical" else "bm25")
        self.dense = DenseIndex(passages, config.embedding, config.chroma_url) if config.uses_embeddings else None
        self.wordnet = load_wordnet() if config.expand else None
        self.reranker = load_reranker(config.reranker) if config.reranker else None


def _passages(document: CorpusDocument) -> list[Passage]:
    whole = "\n\n".join([document.text, document.publisher or "", *document.tenant])
    return [Passage(document.id, document.title, text, whole) for text in dict.fromkeys(document.chunks)]


def diversify(ranking: Sequence[Passage], query: SearchQuery) -> list[Passage]:
    """Moves a passage behind those of other documents, unless it holds more of the question than its siblings above.

    Without that exception answers are lost: vectors often find the right document and the wrong paragraph of it.
    """
    most: dict[str, float] = {}
    ahead, behind = list[Passage](), list[Passage]()
    for passage in ranking:
        held = math.fsum(query.weights.get(term, 0.0) for term in set(search_terms(passage.text)))
        if held > most.get(passage.doc_id, -1.0):
            most[passage.doc_id] = held
            ahead.append(passage)
        else:
            behind.append(passage)
    return ahead + behind


def fuse(rankings: Sequence[Sequence[Passage]]) -> list[Passage]:
    """Reciprocal rank fusion. In a tie, the earlier ranking wins."""
    scores: defaultdict[Passage, float] = defaultdict(float)
    for ranking in rankings:
        for rank, passage in enumerate(ranking, 1):
            scores[passage] += 1 / (_RRF_OFFSET + rank)
    return sorted(scores, key=lambda passage: -scores[passage])
