"""Exact match and token F1, as SQuAD defines them."""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence

from ragtrace.language.markup import given_answer
from ragtrace.language.spelling import UNSPACED

_ARTICLES = frozenset(("a", "an", "the"))
_TOKEN = re.compile(rf"[{UNSPACED}]|[^\s{UNSPACED}]+")
# SQuAD drops these too, which makes 2.5 equal to 25 and -4 to 4.
_PART_OF_NUMBER = re.compile(r"(?<=\d)\.(?=\d)|(?<!\w)-(?=\d)")


def answer_overlap(answer: str, golds: Sequence[str]) -> tuple[bool, float]:
    """Whether the answer is one of the golds, and its best F1. In scripts without spaces, a character is a token."""
    given = _tokens(given_answer(answer, tuple(golds)))
    expected = [_tokens(gold) for gold in golds]
    return bool(given) and given in expected, max((_f1(given, gold) for gold in expected), default=0.0)


def _tokens(text: str) -> list[str]:
    text = unicodedata.normalize("NFKC", text).casefold()
    kept = "".join(
        character
        for at, character in enumerate(text)
        if not _is_punctuation(character) or _PART_OF_NUMBER.match(text, at)
    )
    tokens = _TOKEN.findall(kept)
    # "A" and "The The" are answers too.
    return [token for token in tokens if token not in _ARTICLES] or tokens


def _is_punctuation(character: str) -> bool:
    category = unicodedata.category(character)
    return category[0] == "P" or category == "Cf" or (character.isascii() and category[0] == "S")


def _f1(given: list[str], gold: list[str]) -> float:
    shared = (Counter(given) & Counter(gold)).total()
    return 2 * shared / (len(given) + len(gold)) if shared else 0.0
