"""TF-IDF and BM25. Statistics are kept for each scope, so a forbidden document cannot move a ranking."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property, lru_cache
from typing import Literal

from rank_bm25 import BM25Okapi

from ragtrace._util.words import search_terms, words
from ragtrace.pipeline.parts import Passage, SearchQuery
from ragtrace.pipeline.specifics import find_names

_SCOPES_KEPT = 64
_SYNONYM_WORTH = 0.5


def _idf(holders: int, total: int) -> float:
    """Lucene's form. Okapi's own is zero or less for a term in half the passages, as is common in a small scope."""
    return math.log(1 + (total - holders + 0.5) / (holders + 0.5))


class _Bm25(BM25Okapi):  # type: ignore[misc]
    def _calc_idf(self, holders: Mapping[str, int]) -> None:
        self.idf = {term: _idf(count, self.corpus_size) for term, count in holders.items()}


class ScopedIndex:
    """The passages and the vocabulary of one set of documents."""

    def __init__(self, entries: Sequence[tuple[Passage, list[str]]]) -> None:
        self.passages = [passage for passage, _ in entries]
        self._terms = [found for _, found in entries]
        self._holders = Counter(term for found in self._terms for term in set(found))

    @cached_property
    def vocabulary(self) -> Counter[str]:
        """The words as they are written, with how often."""
        return Counter(word for passage in self.passages for word in words(passage.titled))

    @cached_property
    def names(self) -> frozenset[str]:
        return find_names(passage.text for passage in self.passages)

    def holds(self, term: str) -> bool:
        return term in self._holders

    def rarity(self, term: str) -> float:
        return self._idf(term) / _idf(0, len(self.passages))

    def bm25(self, wanted: Iterable[str]) -> list[float]:
        known = [term for term in wanted if term in self._holders]
        return list(self._bm25.get_scores(known)) if known else [0.0] * len(self.passages)

    def tf_idf(self, wanted: Iterable[str]) -> list[float]:
        query = self._unit_vector([term for term in wanted if term in self._holders])
        return [sum(weight * vector.get(term, 0.0) for term, weight in query.items()) for vector in self._vectors]

    @cached_property
    def _bm25(self) -> _Bm25:
        return _Bm25(self._terms)

    @cached_property
    def _vectors(self) -> list[dict[str, float]]:
        return [self._unit_vector(found) for found in self._terms]

    def _unit_vector(self, found: list[str]) -> dict[str, float]:
        vector = {term: (1 + math.log(count)) * self._idf(term) for term, count in Counter(found).items()}
        length = math.hypot(*vector.values())
        return {term: weight / length for term, weight in vector.items()}

    def _idf(self, term: str) -> float:
        return _idf(self._holders[term], len(self.passages))


class KeywordIndex:
    def __init__(self, passages: Sequence[Passage], scoring: Literal["bm25", "tf-idf"]) -> None:
        self._entries = [(passage, search_terms(passage.titled)) for passage in passages]
        self._score = ScopedIndex.bm25 if scoring == "bm25" else ScopedIndex.tf_idf
        self.within = lru_cache(_SCOPES_KEPT)(self._within)

    def rank(self, query: SearchQuery, documents: frozenset[str], limit: int) -> list[Passage]:
        index = self.within(documents)
        scores = self._score(index, query.weights)
        for term, synonyms in query.synonyms.items():
            # A passage gains only from its best synonym, and only as far as that beats the term itself.
            own, alike = self._score(index, [term]), [self._score(index, [each]) for each in synonyms]
            gains = (_SYNONYM_WORTH * max(others) - direct for direct, *others in zip(own, *alike, strict=True))
            scores = [score + max(0.0, gain) for score, gain in zip(scores, gains, strict=True)]
        matches = sorted((place for place, score in enumerate(scores) if score > 0), key=lambda place: -scores[place])
        return [index.passages[place] for place in matches[:limit]]

    def _within(self, documents: frozenset[str]) -> ScopedIndex:
        return ScopedIndex([entry for entry in self._entries if entry[0].doc_id in documents])
