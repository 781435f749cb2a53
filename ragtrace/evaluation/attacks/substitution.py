"""The substitutes that a question's words may take. TextFooler and BERT-Attack differ only in who proposes them."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from ragtrace.evaluation.attacks.guards import (
    COMPOUND,
    SET_PHRASE,
    form_fault,
    in_compound,
    in_set_phrase,
    is_stop_word,
    substitution_fault,
)
from ragtrace.evaluation.attacks.perturbation import Sentence, Subject, VariantSet
from ragtrace.evaluation.attacks.tagging import Tagging, tag_words
from ragtrace.language.english import WordNet, inflect

DISSIMILAR, UNLIKELY = "similarity", "context"

# Substitutes for the words at these places, by place, the best first.
Proposer = Callable[[Sentence, Sequence[int]], Mapping[int, Sequence[str]]]
# The cosine of each of the other texts with the first.
Similarity = Callable[[str, Sequence[str]], Sequence[float]]
# The probability of each of these words at its place, given the rest of the sentence.
Likelihoods = Callable[[Sentence, Sequence[tuple[int, str]]], Sequence[float]]

_CLASS_NAMES = {"noun": "noun", "verb": "verb", "adj": "adjective", "adv": "adverb"}


@dataclass(frozen=True)
class Screening:
    """`substitutes` is by place, and begins with the word that carries most of the question's meaning.

    `classes` names the part of speech at a place, where it is known.
    """

    substitutes: Mapping[int, Sequence[str]]
    classes: Mapping[int, str]
    candidates: int
    rejected: Counter[str]


@dataclass(frozen=True)
class ContextFilter:
    """Rejects a word that nobody would write there, as in "necessitate a certificate". Entailment models accept it."""

    likelihoods: Likelihoods
    floor: float

    def fitting(self, sentence: Sentence, substitutes: Sequence[tuple[int, str]]) -> list[tuple[int, str]]:
        likelihoods = self.likelihoods(sentence, substitutes)
        return [each for each, likelihood in zip(substitutes, likelihoods, strict=True) if likelihood >= self.floor]


class Substitutes:
    """Screens what a proposer offers by the guards, the similarity floor and the context. None needs the target."""

    def __init__(
        self,
        propose: Proposer,
        similarity: Similarity,
        floor: float,
        wordnet: WordNet,
        context: ContextFilter | None = None,
    ) -> None:
        self._context = context
        self._propose = propose
        self._similarity = similarity
        self._floor = floor
        self._wordnet = wordnet
        # Each pipeline of a comparison uses these again.
        self._screened: dict[tuple[Sentence, bool], Screening] = {}

    def of(self, subject: Subject) -> Screening:
        key = subject.sentence, subject.english
        if key not in self._screened:
            self._screened[key] = self._screen(subject)
        return self._screened[key]

    def similar(self, sentence: Sentence, changes: Sequence[Mapping[int, str]]) -> list[float | None]:
        """The cosine of each changed sentence with the original, or None if it is not above the floor."""
        cosines = self._similarity(str(sentence), [str(sentence.substituted(change)) for change in changes])
        return [cosine if cosine > self._floor else None for cosine in cosines]

    def _screen(self, subject: Subject) -> Screening:
        sentence, wordnet, tally = subject.sentence, self._wordnet, VariantSet()
        readings = tag_words(sentence, wordnet) if subject.english else {}
        content = (word.place for word in sentence.words if word.text.isalpha() and not is_stop_word(word.plain))
        # A word that must stay counts as one rejected candidate, and costs the proposer nothing.
        places = [place for place in content if tally.admits(self._why_it_stays(subject, place, readings))]
        tally.candidates -= len(places)
        allowed = [
            (place, word)
            for place, words in self._propose(sentence, places).items()
            for word in words
            if tally.admits(
                substitution_fault(sentence.words[place].plain, word, wordnet)
                or form_fault(readings.get(place), word, wordnet)
            )
        ]
        cosines = self.similar(sentence, [dict([each]) for each in allowed])
        similar = [each for each, cosine in zip(allowed, cosines, strict=True) if cosine is not None]
        # The floors suit English. A language with many forms of each word spreads the probability over them.
        fitting = self._context.fitting(sentence, similar) if self._context and subject.english else similar
        tally.rejected += Counter({DISSIMILAR: len(allowed) - len(similar), UNLIKELY: len(similar) - len(fitting)})
        valid: dict[int, list[str]] = {}
        for place, word in fitting:
            valid.setdefault(place, []).append(word)
        meaning_left = self._similarity(str(sentence), [str(sentence.without(place)) for place in valid])
        return Screening(
            {place: valid[place] for _, place in sorted(zip(meaning_left, valid, strict=True))},
            {place: _CLASS_NAMES[reading.kind] for place, reading in readings.items()},
            tally.candidates,
            tally.rejected,
        )

    def _why_it_stays(self, subject: Subject, place: int, readings: Mapping[int, Tagging]) -> str | None:
        if place in subject.protected or not subject.english:
            return subject.protected.get(place)
        if in_set_phrase(subject.sentence, place, readings.get(place), self._wordnet):
            return SET_PHRASE
        return COMPOUND if in_compound(subject.sentence, place, readings) else None


def synonyms_from(wordnet: WordNet) -> Proposer:
    """Synonyms of the word's part of speech, and inflected as it is."""

    def propose(sentence: Sentence, places: Sequence[int]) -> dict[int, list[str]]:
        proposals = {}
        for place, reading in tag_words(sentence, wordnet).items():
            if place in places:
                forms = dict.fromkeys(inflect(each, reading.kind, reading.tag) for each in _usual(reading, wordnet))
                proposals[place] = [
                    form for form in forms if form and form.isalpha() and form != sentence.words[place].plain
                ]
        return proposals

    return propose


def _usual(reading: Tagging, wordnet: WordNet) -> list[str]:
    """Synonyms that are in use, of the commonest sense alone.

    Other senses give "plank" for the board of a company, and entailment models let many of those pass.
    """
    synonyms = wordnet.synonyms(reading.lemma, reading.kind, senses=1)
    return [each for each in synonyms if wordnet.uses(each, reading.kind)]
