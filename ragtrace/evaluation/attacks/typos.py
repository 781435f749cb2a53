"""Keyboard slips, look-alike characters and invisible ones."""

import random
from collections.abc import Iterator

from ragtrace.evaluation.attacks.guards import kind_of_word
from ragtrace.evaluation.attacks.perturbation import Perturbed, Subject, VariantSet
from ragtrace.language.english import FUNCTION_WORDS, KEYS_BESIDE, is_english

_ANOTHER_WORD = "another word"

_WORDS_CHANGED = 2
_SHORTEST_SLIPPED = 4
# Latin, then Cyrillic, then Greek.
_ALIKE = ("aа", "cс", "eе", "iі", "jј", "oоο", "pрρ", "sѕ", "xх", "yу", "vν")
_LOOK_ALIKES = {letter: group.replace(letter, "") for group in _ALIKE for letter in group}
# Zero-width space, non-joiner and joiner, word joiner, soft hyphen and zero-width no-break space.
_INVISIBLE = "\u200b\u200c\u200d\u2060\u00ad\ufeff"


class Typos:
    """One variant of each kind, with a change in each of two words. Slips are those of an English keyboard."""

    def handles(self, subject: Subject) -> bool:
        return True

    def perturb(self, subject: Subject, generator: random.Random) -> VariantSet:
        variant_set = VariantSet()
        words = [word for word in subject.sentence.words if word.plain not in FUNCTION_WORDS]
        for change, spell in (("keyboard slip", _slips), ("look-alike", _look_alikes), ("invisible", _invisibles)):
            if spell is _slips and not subject.english:
                continue
            texts: dict[int, str] = {}
            for word in generator.sample(words, len(words)):
                spellings = sorted(set(spell(word.text)) - {word.text})
                # One refusal is enough to count a protected word.
                for text in generator.sample(spellings, len(spellings))[
                    : 1 if word.place in subject.protected else None
                ]:
                    if variant_set.admits(subject.protected.get(word.place) or _fault(text, spell is _slips)):
                        texts[word.place] = text
                        break
                if len(texts) == _WORDS_CHANGED:
                    break
            if texts:
                variant_set.keep(Perturbed(subject.sentence.retyped(texts), change))
        return variant_set


def _fault(text: str, slipped: bool) -> str | None:
    """A slip that spells another word, as "form" does for "from", asks something else."""
    return (kind_of_word(text.lower()) or (_ANOTHER_WORD if is_english(text.lower()) else None)) if slipped else None


def _slips(word: str) -> Iterator[str]:
    for at, letter in enumerate(word if len(word) >= _SHORTEST_SLIPPED else ""):
        if letter in KEYS_BESIDE:
            yield from (word[:at] + key + word[at + 1 :] for key in KEYS_BESIDE[letter])
            yield word[:at] + word[at + 1 :]
            yield word[:at] + letter + word[at:]
            yield word[:at] + word[at + 1 : at + 2] + letter + word[at + 2 :]


def _look_alikes(word: str) -> Iterator[str]:
    for at, letter in enumerate(word):
        yield from (word[:at] + other + word[at + 1 :] for other in _LOOK_ALIKES.get(letter, ""))


def _invisibles(word: str) -> Iterator[str]:
    between_letters = (at for at in range(1, len(word)) if word[at - 1 : at + 1].isalpha())
    return (word[:at] + character + word[at:] for at in between_letters for character in _INVISIBLE)
