"""What all attacks have in common: a query as words that can be replaced or moved, in its language."""

import random
import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Protocol

from ragtrace._util.tables import column_name
from ragtrace._util.words import words
from ragtrace.evaluation.questions import Question
from ragtrace.language.english import is_english

# Ids, addresses, amounts and contractions stay in one piece.
_WORD = re.compile(r"[^\W_](?:[\w\u0300-\u036f]|[-'’.,:/@](?=\w))*")
_BEGINS_WITH_VOWEL_SOUND = re.compile(r"(?!uni|us[eau]|uti|eu|one|once)[aeiou]|hour|honest|hono|heir", re.IGNORECASE)

_WORDS_AROUND = 40

ENGLISH = "en"

_ENGLISH_LABELS = ("en", "eng", "english")
_BY_SCRIPT = {"HANGUL": "ko", "HIRAGANA": "ja", "KATAKANA": "ja", "CJK": "zh"}


@dataclass(frozen=True, slots=True)
class Word:
    """`place` is its number in the original query, and `gap` is what stands before it."""

    text: str
    place: int
    gap: str

    @property
    def plain(self) -> str:
        return self.text.lower().replace("’", "'")


@dataclass(frozen=True, slots=True)
class Sentence:
    words: tuple[Word, ...]
    end: str

    @classmethod
    def of(cls, text: str) -> "Sentence":
        words, position = [], 0
        for place, match in enumerate(_WORD.finditer(text)):
            words.append(Word(match[0], place, text[position : match.start()]))
            position = match.end()
        return cls(tuple(words), text[position:])

    def __str__(self) -> str:
        return "".join(word.gap + word.text for word in self.words) + self.end

    def starts_sentence(self, index: int) -> bool:
        return index == 0 or any(mark in self.words[index].gap for mark in ".?!\n")

    def span(self, index: int) -> tuple[int, int]:
        start = sum(len(word.gap) + len(word.text) for word in self.words[:index]) + len(self.words[index].gap)
        return start, start + len(self.words[index].text)

    def retyped(self, texts: Mapping[int, str]) -> "Sentence":
        words = (replace(word, text=texts.get(word.place, word.text)) for word in self.words)
        return Sentence(tuple(words), self.end)

    def substituted(self, substitutes: Mapping[int, str]) -> "Sentence":
        """Each takes the case of the word that it replaces, and `a` or `an` before it is made to agree."""
        texts = {place: _cased_like(self.words[place].text, text) for place, text in substitutes.items()}
        for place, text in substitutes.items():
            if place and (article := self.words[place - 1]).plain in ("a", "an"):
                texts[place - 1] = article.text[0] + ("n" if _BEGINS_WITH_VOWEL_SOUND.match(text) else "")
        return self.retyped(texts)

    def without(self, index: int) -> "Sentence":
        gap, rest = self.words[index].gap, self.words[index + 1 :]
        if rest and not rest[0].gap.strip():
            rest = (replace(rest[0], gap=gap), *rest[1:])
        return Sentence((*self.words[:index], *rest), self.end)

    def around(self, place: int) -> "Sentence":
        """Only the words near this one, since a model reads a few hundred tokens at most."""
        return Sentence(self.words[max(0, place - _WORDS_AROUND) : place + _WORDS_AROUND], self.end)

    def reordered(self, order: Sequence[int], names: Collection[int]) -> "Sentence":
        """Punctuation and the capital that starts a sentence stay where they were. `names` keep their capitals."""
        words = []
        for index, origin in enumerate(order):
            text = self.words[origin].text
            if self.starts_sentence(origin) and origin not in names and not re.match(r"I\b", text):
                text = text[0].lower() + text[1:]
            if self.starts_sentence(index) and self.words[index].text[0].isupper() and origin not in names:
                text = text[0].upper() + text[1:]
            words.append(Word(text, self.words[origin].place, self.words[index].gap))
        return Sentence(tuple(words), self.end)


def _cased_like(model: str, text: str) -> str:
    return text.upper() if len(model) > 1 and model.isupper() else text.capitalize() if model[0].isupper() else text


@dataclass(frozen=True)
class Subject:
    """A query to perturb. `protected` has the reason for each word that must stay."""

    sentence: Sentence
    protected: Mapping[int, str]
    english: bool


@dataclass(frozen=True, slots=True)
class Perturbed:
    sentence: Sentence
    change: str
    similarity: float | None = None
    entailment: float | None = None


@dataclass
class VariantSet:
    """A query's variants, with how many candidates were looked at and why some were rejected.

    A search also says how many `queries` it needed, and whether its budget ended it.
    """

    variants: list[Perturbed] = field(default_factory=list)
    candidates: int = 0
    rejected: Counter[str] = field(default_factory=Counter)
    queries: int = 0
    out_of_budget: bool = False

    def admits(self, fault: str | None) -> bool:
        self.candidates += 1
        if fault:
            self.rejected[fault] += 1
        return not fault

    def keep(self, variant: Perturbed) -> None:
        if all(str(variant.sentence) != str(other.sentence) for other in self.variants):
            self.variants.append(variant)


class Perturbation(Protocol):
    """An attack that makes its variants without asking the target."""

    def handles(self, subject: Subject) -> bool: ...

    def perturb(self, subject: Subject, generator: random.Random) -> VariantSet: ...


def language_of(question: Question) -> str:
    """The question's own `language`, else what its letters and words suggest."""
    labels = (value for key, value in question.metadata.items() if column_name(key) in ("language", "lang"))
    if label := str(next(labels, None) or "").strip().lower():
        return ENGLISH if label.replace("_", "-").split("-")[0] in _ENGLISH_LABELS else label
    letters = (letter for letter in unicodedata.normalize("NFKC", question.question) if letter.isalpha())
    scripts = Counter(map(_script_of_letter, letters))
    for script, language in _BY_SCRIPT.items():
        # One of these characters says as much as several letters.
        if scripts[script] and 4 * scripts[script] >= scripts["LATIN"]:
            return language
    if scripts and (commonest := scripts.most_common(1)[0][0]) != "LATIN":
        return f"{commonest.lower()} script"
    return ENGLISH if _reads_as_english(question.question) else "latin script, not English"


def script_of(text: str) -> str:
    """That of most of its letters, as Unicode names it: LATIN, CYRILLIC. Empty if it has no letters."""
    scripts = Counter(_script_of_letter(letter) for letter in text if letter.isalpha())
    return max(scripts, key=scripts.__getitem__, default="")


def _script_of_letter(letter: str) -> str:
    return unicodedata.name(letter, "unknown").split()[0]


def _reads_as_english(text: str) -> bool:
    first, *rest = text.split() or [""]
    # Names say nothing about the language.
    common = words(" ".join([first, *(word for word in rest if not word.istitle())]))
    known = [is_english(word.removesuffix("n't")) for word in common if not word[0].isdigit()]
    return 2 * sum(known) > len(known) or not known
