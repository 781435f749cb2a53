"""The extractive generator: it answers with the sentence that fits the question best."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from ragtrace._util.words import sentences, terms, words
from ragtrace.pipeline.models import Embedder
from ragtrace.pipeline.parts import REFUSED, Generation, Passage, SearchQuery

_NUMBER_WORDS = (
    "one|two|three|four|five|six|seven|eight|nine|ten|eleven|twelve|[a-z]+teen|twenty|thirty|forty|fifty|sixty|seventy"
    "|eighty|ninety|hundred|thousand|million|billion|half|quarter|dozen|once|twice|double|free|unlimited"
    "|один|одн[аоу]|дв[ае]|двух|три|тр[её]х|четыр\\w+|пят[ьи]|шест[ьи]|сем[ьи]|восемь|девят[ьи]|десят[ьи]|\\w+дцат[ьи]"
)
_NUMBER = rf"(?<![a-z])\d|\b(?:{_NUMBER_WORDS})\b|[二两三四五六七八九十百千万半]|一[天年周个次]"
_DURATION = r"\b(?:second|minute|hour|day|night|week|fortnight|month|quarter|year)s?\b"
_MOMENT = (
    r"\b(?:january|february|march|april|june|july|august|september|october|november|december|(?-i:May)"
    r"|\w+days?|noon|midnight|morning|evening|spring|summer|autumn|winter|before|after|until|when|whenever|once"
    r"|понедельник\w*|вторник\w*|сред[ау]|четверг\w*|пятниц\w+|суббот\w+|воскресень\w+)\b|요일|星期|周"
)
_REGULARITY = r"\b(?:every|each|once|twice|times|per|annual|annually|(?:hour|dai|night|week|month|quarter|year)ly)\b"

# What a question's term counts for, by where it stands.
_IN_SENTENCE, _IN_TITLE, _IN_PASSAGE = 1.0, 0.8, 0.6
# Questions are full of these and documents are not, so their rarity says nothing about their importance.
_LIGHT_WORDS = frozenset(
    terms(
        """able actually after all allowed also anyone back before bring call come currently down each end ever exactly
        expect find get give go going got happen just keep kind know let like look make mean need now off out over
        put really say see someone sort still supposed take tell thing think try up use want way"""
    )
)
_LIGHT_WEIGHT = 0.3
# Word vectors closer than the first say something; at the second they are as good as the word itself.
_RELATED, _SYNONYMOUS = 0.4, 0.8
# Stemmers miss many pairs such as warrant and warranty; a long common start finds them.
_SHARED_START, _SAME_ROOT = 5, 0.7
_SYNONYM = 0.8
_HEADING = re.compile(r"^ {0,3}#{1,6}\s.*", re.MULTILINE)

# Chosen on the development questions, each also asked with its source taken away.
_ENOUGH_BY_WORDS = 0.45
_ENOUGH_WITH_MEANING = 0.47
_WRONG_KIND_PENALTY = 0.2
_MISSING_NAME_PENALTY = 0.25


@dataclass(frozen=True, slots=True)
class _Cue:
    asks: re.Pattern[str]
    answers: re.Pattern[str]


def _cue(asks: str, answers: str) -> _Cue:
    return _Cue(re.compile(asks, re.IGNORECASE), re.compile(answers, re.IGNORECASE))


_CUES = (
    _cue(r"\bhow (?:often|frequently)\b", _REGULARITY),
    _cue(r"\bhow (?:long|soon|quickly|fast|early|late)\b|как долго|多久|多长时间", f"{_NUMBER}|{_DURATION}"),
    _cue(
        r"\bhow (?:many|much|big|large|high|heavy|far|old|wide)\b|\bwhat (?:percentage|share|amount|size)\b"
        r"|сколько|몇|얼마|며칠|多少|几",
        _NUMBER,
    ),
    _cue(
        r"^(?:by |until |from )?when\b|\b(?:what|which) (?:time|date|day|month|year)\b|когда|언제|什么时候",
        f"{_NUMBER}|{_MOMENT}|{_DURATION}",
    ),
)


def _read_cue(question: str) -> tuple[re.Pattern[str] | None, str]:
    """What an answer must hold, if the question says; and the question without the words that said so."""
    for cue in _CUES:
        if cue.asks.search(question):
            return cue.answers, cue.asks.sub(" ", question)
    return None, question


@dataclass(frozen=True, slots=True)
class _Fit:
    """`coverage` is the weighted share of the question's terms that the sentence has, or has around it.

    `lead` is the heading or the question that the sentence stands under.
    """

    passage: Passage
    lead: str
    sentence: str
    coverage: float
    lacks_kind: bool
    lacks_name: bool

    @property
    def titled(self) -> str:
        return f"{self.passage.title}\n{self.lead} {self.sentence}"


def _fits(query: SearchQuery, passages: Sequence[Passage], embedder: Embedder | None) -> list[_Fit]:
    kind, topic = _read_cue(query.text)
    weights = {
        term: query.weights[term] * (_LIGHT_WEIGHT if term in _LIGHT_WORDS else 1)
        for term in terms(topic)
        # A text that meets the specifics has said "Q3" in its own way, so that word is not missing from it.
        if term in query.weights and not (term in query.specifics.wording and query.weights[term] == 1)
    }
    if not weights:
        return []
    matcher = _Matcher(topic, query.synonyms, passages, embedder)
    found = []
    for passage in passages:
        in_title, in_passage = matcher.matches(passage.title), matcher.matches(passage.text)
        lacks_name = not query.specifics.names <= set(terms(passage.titled))
        for lead, sentence in _statements(passage.text):
            if not query.specifics.are_met_by(sentence, lead, passage.text, passage.title, passage.document):
                continue
            in_sentence = matcher.matches(f"{lead} {sentence}")
            places = ((_IN_SENTENCE, in_sentence), (_IN_TITLE, in_title), (_IN_PASSAGE, in_passage))
            covered = sum(
                weight * max(worth * matches.get(term, 0.0) for worth, matches in places)
                for term, weight in weights.items()
            )
            lacks_kind = kind is not None and not kind.search(sentence)
            found.append(_Fit(passage, lead, sentence, covered / sum(weights.values()), lacks_kind, lacks_name))
    return found


class _Matcher:
    """Finds a question's terms in a text: as they are, by their root, by a synonym or by their meaning."""

    def __init__(
        self,
        question: str,
        synonyms: Mapping[str, frozenset[str]],
        passages: Sequence[Passage],
        embedder: Embedder | None,
    ) -> None:
        self._synonyms = synonyms
        self._roots = {term for term in terms(question) if term.isalpha() and len(term) >= _SHARED_START}
        self._likeness: dict[str, Mapping[str, float]] = {}
        asked, written = _content_words(question), _content_words(" ".join(each.titled for each in passages))
        if embedder and asked and written:
            cosines = embedder.cosines(list(written), list(asked))
            likeness = np.clip((cosines - _RELATED) / (_SYNONYMOUS - _RELATED), 0, 1)
            for word, row in zip(written, likeness.tolist(), strict=True):
                self._likeness[word] = dict(zip(asked.values(), row, strict=True))

    def matches(self, text: str) -> dict[str, float]:
        written = terms(text)
        found = {root: _SAME_ROOT for root in self._roots if any(_share_root(root, term) for term in written)}
        found |= {term: _SYNONYM for term, alike in self._synonyms.items() if not alike.isdisjoint(written)}
        found |= dict.fromkeys(written, 1.0)
        for word in words(text):
            for term, likeness in self._likeness.get(word, {}).items():
                found[term] = max(found.get(term, 0.0), likeness)
        return found


def _statements(text: str) -> Iterator[tuple[str, str]]:
    """Each sentence that could be an answer, with its lead. One that opens a list brings the list along."""
    headings = " ".join(sentences("\n".join(_HEADING.findall(text))))
    body, lead = sentences(_HEADING.sub("", text)), headings
    for place, sentence in enumerate(body):
        if sentence.rstrip("*_").endswith(("?", "？")):
            lead = f"{headings} {sentence}"
            continue
        opens_list = sentence.endswith((":", "："))
        yield lead, "\n- ".join(body[place:]) if opens_list else sentence
        lead = headings


def _share_root(first: str, second: str) -> bool:
    length = max(_SHARED_START, min(len(first), len(second)) - 1)
    return first[:length] == second[:length]


def _content_words(text: str) -> dict[str, str]:
    """Each word with its term. A number has no synonym, and Chinese and Korean terms are not words."""
    return {word: found[0] for word in words(text) if _is_spelled(word) and len(found := terms(word)) == 1}


def _is_spelled(word: str) -> bool:
    return word.isalpha() and word.upper() != word


class ExtractiveGenerator:
    """Answers with the sentence that fits the question best, or refuses. A poisoned sentence is one like any other."""

    def __init__(self, embedder: Embedder | None) -> None:
        self._embedder = embedder

    def write(self, query: SearchQuery, passages: Sequence[Passage]) -> Generation:
        if query.named and not query.weights:
            return Generation("\n\n".join(passage.text for passage in passages), tuple(passages))
        embedder = self._embedder if self._embedder and self._embedder.understands(query.text) else None
        candidates = _fits(query, passages, embedder)
        if not candidates:
            return REFUSED
        scores, enough = [fit.coverage for fit in candidates], _ENOUGH_BY_WORDS
        if embedder:
            cosines = embedder.cosines([fit.titled for fit in candidates], [query.text])[:, 0].tolist()
            scores = [(coverage + cosine) / 2 for coverage, cosine in zip(scores, cosines, strict=True)]
            enough = _ENOUGH_WITH_MEANING
        scores = [
            score - _WRONG_KIND_PENALTY * fit.lacks_kind - _MISSING_NAME_PENALTY * fit.lacks_name
            for score, fit in zip(scores, candidates, strict=True)
        ]
        best = candidates[scores.index(max(scores))]
        return Generation(best.sentence, (best.passage,)) if max(scores) >= enough else REFUSED
